//! The watched words of one process: where they are, and the log of their changes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use super::debug_registers::{COUNT, Watched};
use super::interpreted::Interpreter;
use super::pace::Pace;
use super::system_calls::may_have_filled;
use super::{Aim, Base, Plan, Start};
use crate::launch::supervise::mappings::start_of_mapping;
use crate::model::facts::Signal;
use crate::model::ids::{Pid, Tid};
use crate::model::interpreter::InterpreterState;
use crate::read::target::live::{HOST, clocks, registers_of};
use crate::read::target::watch_log::{Seen, WatchLog, WordLog, Writer};

const STACK_COPY_SIZE: usize = 32 << 10;
/// A function that calls no other may keep values in this many bytes below the stack pointer.
const RED_ZONE: u64 = 128;

pub struct Words {
    pid: Pid,
    memory: File,
    start: Start,
    aims: Vec<Aim>,
    /// For each of the log's words, the index of its aim.
    owners: Vec<usize>,
    pub log: WatchLog,
    pub pace: Pace,
    /// The interpreter that the process is expected to have, and the same once it has been found there.
    expected_interpreter: Option<InterpreterState>,
    interpreter: Option<Interpreter>,
}

impl Words {
    /// A forked child goes on from its parent's log, since it has its parent's memory.
    pub fn new(pid: Pid, plan: &Plan, start: &Start, parent: Option<&Self>) -> io::Result<Self> {
        let (owners, words) =
            parent.map(|parent| (parent.owners.clone(), parent.log.words.clone())).unwrap_or_default();
        Ok(Self {
            pid,
            memory: File::open(format!("/proc/{pid}/mem"))?,
            start: start.clone(),
            aims: plan.aims.clone(),
            owners,
            log: WatchLog { words, ..WatchLog::default() },
            pace: Pace::new(plan.lifetime),
            expected_interpreter: plan.interpreter.clone(),
            interpreter: None,
        })
    }

    /// Finds the words that are in no guarded block. A library's can be found only once it is loaded. Returns whether
    /// any is new.
    pub fn find(&mut self) -> bool {
        if self.interpreter.is_none() {
            self.interpreter = self.expected_interpreter.as_ref().and_then(|state| Interpreter::find(self.pid, state));
        }
        let mut is_any_new = false;
        for (index, aim) in self.aims.clone().into_iter().enumerate() {
            let base = match &aim.base {
                Base::Zero => Some(0),
                Base::FirstStack => Some(self.start.first_stack),
                Base::Break => Some(self.start.first_break),
                Base::Module(path) => start_of_mapping(self.pid, path.as_ref()),
                Base::Blocks { .. } => None,
            };
            if let Some(base) = base {
                is_any_new |= self.add(index, base.wrapping_add(aim.offset), 1);
            }
        }
        is_any_new
    }

    /// Takes in a guarded block that has just been allocated. Returns whether it has a word to watch.
    pub fn follow_block(&mut self, address: u64, of_site: u32, ordinal: u32) -> bool {
        let mut is_any_new = false;
        for (index, aim) in self.aims.clone().into_iter().enumerate() {
            if matches!(aim.base, Base::Blocks { site, ordinals } if site == of_site && ordinals.contains(&ordinal)) {
                let word = address.wrapping_add(aim.offset);
                self.remove_first(|log, _| log.address == word);
                is_any_new |= self.add(index, word, (COUNT / self.aims.len()).max(1));
            }
        }
        is_any_new
    }

    /// `is_it` gets each word's log and the index of its aim.
    fn remove_first(&mut self, mut is_it: impl FnMut(&WordLog, usize) -> bool) {
        if let Some(index) = self.log.words.iter().zip(&self.owners).position(|(log, &owner)| is_it(log, owner)) {
            self.log.words.remove(index);
            self.owners.remove(index);
        }
    }

    /// An aim may have `room` words, and loses its oldest to make room for another. Returns whether the word is new.
    fn add(&mut self, aim: usize, address: u64, room: usize) -> bool {
        if self.log.words.iter().any(|log| log.address == address) {
            return false;
        }
        if self.owners.iter().filter(|&&owner| owner == aim).count() >= room {
            self.remove_first(|_, owner| owner == aim);
        }
        let size = self.aims[aim].size;
        let mut log = WordLog::new(address, size, self.look_at(address, size));
        (log.has_every_change, log.has_last_change) = (self.pace.is_watching(), self.pace.is_watching());
        self.log.words.push(log);
        self.owners.push(aim);
        self.count_stop();
        true
    }

    /// What every thread's debug registers should hold now.
    pub fn to_watch(&self) -> Watched {
        let words = if self.pace.is_watching() { &self.log.words[..] } else { &[] };
        std::array::from_fn(|index| words.get(index).map(|log| (log.address, log.size)))
    }

    fn look_at(&self, address: u64, size: u8) -> Seen {
        let mut bytes = [0; 8];
        let value =
            self.memory.read_exact_at(&mut bytes[..size.into()], address).ok().map(|()| u64::from_le_bytes(bytes));
        let leads_to_memory =
            size == 8 && value.is_some_and(|value| self.memory.read_exact_at(&mut [0], value).is_ok());
        Seen { value, leads_to_memory }
    }

    fn writer(&self, tid: Tid, is_system_call: bool) -> Writer {
        let (ticks, registers) = (clocks::ticks_now(), registers_of(tid));
        let stack_pointer = registers.get(HOST.stack_pointer()).unwrap_or(0);
        let copy_from = |start: u64| {
            let mut stack = vec![0; STACK_COPY_SIZE];
            let size = self.memory.read_at(&mut stack, start).ok()?;
            stack.truncate(size);
            Some((start, stack))
        };
        let copy = copy_from(stack_pointer.wrapping_sub(RED_ZONE)).or_else(|| copy_from(stack_pointer));
        let (stack_start, stack) = copy.unwrap_or_default();
        let lines = self.interpreter.as_ref().map(|each| each.lines_of(tid, &registers, &self.memory));
        Writer { tid, ticks, registers, stack_start, stack, is_system_call, interpreted: lines.unwrap_or_default() }
    }

    /// Counts one more stop of the process. If the watchpoints rest after it, the log will miss changes.
    fn count_stop(&mut self) {
        if self.pace.count_hit(Instant::now()) {
            for log in &mut self.log.words {
                (log.has_every_change, log.has_last_change) = (false, false);
            }
        }
    }

    /// `hits` has the address and the size of each word that the thread has just written.
    pub fn note_hits(&mut self, tid: Tid, hits: Watched) {
        for (address, size) in hits.into_iter().flatten() {
            let (now, writer) = (self.look_at(address, size), self.writer(tid, false));
            if let Some(log) = self.log.words.iter_mut().find(|log| log.address == address) {
                log.add(now, Some(writer));
                log.has_last_change &= self.pace.is_watching();
            }
        }
        self.count_stop();
    }

    pub fn note_system_call(&mut self, tid: Tid) {
        self.note_unseen_changes(Some(tid));
        self.count_stop();
    }

    /// `fault` is `None` for a signal that was sent.
    pub fn note_fault(&mut self, tid: Tid, fault: Option<Signal>) {
        self.note_unseen_changes(None);
        self.log.note_fault(tid, registers_of(tid), fault);
    }

    /// Notes the changes that no watchpoint saw. `caller` is a thread that is leaving a system call, which may have
    /// made them.
    pub fn note_unseen_changes(&mut self, caller: Option<Tid>) {
        for index in 0..self.log.words.len() {
            let WordLog { address, size, now: before, .. } = self.log.words[index];
            let now = self.look_at(address, size);
            if now.value.is_none_or(|value| value == before.value.unwrap_or(0)) {
                continue;
            }
            let writer = caller.map(|tid| self.writer(tid, true));
            // A change that the call cannot have made may be another thread's, whose stop is still to be collected.
            if writer.as_ref().is_none_or(|writer| may_have_filled(&writer.registers, address)) {
                self.log.words[index].add(now, writer);
            }
        }
    }
}
