//! One process whose threads are traced, and the log of its watched words.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::debug_registers::{self, COUNT, Watched};
use super::interpreted::Interpreter;
use super::pace::Pace;
use super::{Aim, Base, Plan, Start};
use crate::launch::supervise::tree;
use crate::model::facts::Signal;
use crate::model::ids::Tid;
use crate::model::interpreter::InterpreterState;
use crate::read::target::live::{HOST, clocks, registers_of, restart_interrupted_wait};
use crate::read::target::watch_log::{Seen, WatchLog, WordLog, Writer};

const STACK_COPY_SIZE: usize = 32 << 10;
/// A function that calls no other may keep values in this many bytes below the stack pointer.
const RED_ZONE: u64 = 128;
/// What `PTRACE_O_TRACESYSGOOD` makes of a stop at a system call.
const AT_SYSTEM_CALL: i32 = SIGTRAP | 0x80;
/// A thread in an uninterruptible wait never stops.
const TIME_TO_STOP: Duration = Duration::from_millis(500);

pub struct Traced {
    pid: u32,
    memory: File,
    start: Start,
    aims: Vec<Aim>,
    /// For each of the log's words, the index of its aim.
    owners: Vec<usize>,
    log: WatchLog,
    /// What each thread's registers watch at present. They can be set only while it is stopped.
    threads: BTreeMap<u32, Watched>,
    follows_system_calls: bool,
    pace: Pace,
    /// The interpreter that the process is expected to have, and the same once it has been found there.
    expected_interpreter: Option<InterpreterState>,
    interpreter: Option<Interpreter>,
    pub is_refused: bool,
}

/// Calls libc directly, since nix's signal type cannot hold a real-time signal.
fn resume(request: libc::c_uint, tid: u32, signal: i32) {
    // SAFETY: these requests ignore their address and take a signal number as their data, so they touch no memory.
    unsafe { libc::ptrace(request, tid, 0usize, signal as usize) };
}

pub fn let_go(tid: u32, signal: i32) {
    debug_registers::watch(tid, &Watched::default()).ok();
    resume(libc::PTRACE_DETACH, tid, signal);
}

/// The status of a thread that has stopped for its tracer. An exit is left for the supervisor to collect.
pub fn poll_stop(tid: u32) -> io::Result<Option<i32>> {
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    let mut status = 0;
    // SAFETY: all zeros is a valid `siginfo_t`, and both it and `status` outlive the calls that fill them.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        match (libc::waitid(libc::P_PID, tid, &mut info, options), info.si_pid(), info.si_code) {
            (0, 0, _) => return Ok(None),
            (0, _, libc::CLD_TRAPPED) => libc::waitpid(tid as i32, &mut status, libc::WNOHANG | libc::__WALL),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
    }
    Ok(Some(status))
}

impl Traced {
    /// A forked child goes on from its parent's log, since it has its parent's memory.
    pub fn begin(pid: u32, plan: &Plan, start: &Start, parent: Option<&Self>) -> io::Result<Self> {
        let mut traced = Self {
            pid,
            memory: File::open(format!("/proc/{pid}/mem"))?,
            start: start.clone(),
            aims: plan.aims.clone(),
            owners: parent.map(|parent| parent.owners.clone()).unwrap_or_default(),
            log: WatchLog {
                words: parent.map(|parent| parent.log.words.clone()).unwrap_or_default(),
                ..WatchLog::default()
            },
            threads: BTreeMap::new(),
            follows_system_calls: plan.follows_system_calls,
            pace: Pace::new(plan.lifetime),
            expected_interpreter: plan.interpreter.clone(),
            interpreter: None,
            is_refused: false,
        };
        traced.seize()?;
        traced.find_words();
        Ok(traced)
    }

    /// Each thread stops before it runs any more of the program, and gets its watchpoints then.
    pub fn seize(&mut self) -> io::Result<()> {
        let options = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD;
        let mut refusal = nix::errno::Errno::ESRCH;
        for tid in tree::tids_of(self.pid) {
            match ptrace::seize(Pid::from_raw(tid as i32), options) {
                Ok(()) => _ = self.threads.insert(tid, Watched::default()),
                Err(error) => refusal = error,
            }
        }
        self.interrupt_all();
        if self.threads.is_empty() { Err(refusal.into()) } else { Ok(()) }
    }

    fn interrupt_all(&self) {
        self.threads.keys().for_each(|&tid| _ = ptrace::interrupt(Pid::from_raw(tid as i32)));
    }

    pub fn tids(&self) -> impl Iterator<Item = u32> {
        self.threads.keys().copied()
    }

    pub fn has_thread(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    /// Finds the words that are in no guarded block. A library's can be found only once it is loaded.
    pub fn find_words(&mut self) {
        if self.interpreter.is_none() {
            self.interpreter = self.expected_interpreter.as_ref().and_then(|state| Interpreter::find(self.pid, state));
        }
        for (index, aim) in self.aims.clone().into_iter().enumerate() {
            let base = match &aim.base {
                Base::Zero => Some(0),
                Base::FirstStack => Some(self.start.first_stack),
                Base::Break => Some(self.start.first_break),
                Base::Module(path) => tree::start_of_mapping(self.pid, path.as_ref()),
                Base::Blocks { .. } => None,
            };
            base.into_iter().for_each(|base| self.watch(index, base.wrapping_add(aim.offset), 1));
        }
    }

    pub fn follow_block(&mut self, address: u64, of_site: u32, ordinal: u32) {
        for (index, aim) in self.aims.clone().into_iter().enumerate() {
            if matches!(aim.base, Base::Blocks { site, ordinals } if site == of_site && ordinals.contains(&ordinal)) {
                let word = address.wrapping_add(aim.offset);
                self.unwatch(|log, _| log.address == word);
                self.watch(index, word, (COUNT / self.aims.len()).max(1));
            }
        }
    }

    fn unwatch(&mut self, mut is_it: impl FnMut(&WordLog, usize) -> bool) {
        if let Some(index) = self.log.words.iter().zip(&self.owners).position(|(log, &owner)| is_it(log, owner)) {
            self.log.words.remove(index);
            self.owners.remove(index);
        }
    }

    /// An aim may have `room` words, and loses its oldest to make room for another.
    fn watch(&mut self, aim: usize, address: u64, room: usize) {
        if self.log.words.iter().any(|log| log.address == address) {
            return;
        }
        if self.owners.iter().filter(|&&owner| owner == aim).count() >= room {
            self.unwatch(|_, owner| owner == aim);
        }
        let size = self.aims[aim].size;
        let mut log = WordLog::new(address, size, self.look_at(address, size));
        (log.has_every_change, log.has_last_change) = (self.pace.is_watching(), self.pace.is_watching());
        self.log.words.push(log);
        self.owners.push(aim);
        self.count_stop();
        self.interrupt_all();
    }

    fn look_at(&self, address: u64, size: u8) -> Seen {
        let mut bytes = [0; 8];
        let value =
            self.memory.read_exact_at(&mut bytes[..size.into()], address).ok().map(|()| u64::from_le_bytes(bytes));
        let leads_to_memory =
            size == 8 && value.is_some_and(|value| self.memory.read_exact_at(&mut [0], value).is_ok());
        Seen { value, leads_to_memory }
    }

    fn wanted(&self) -> Watched {
        let words = if self.pace.is_watching() { &self.log.words[..] } else { &[] };
        std::array::from_fn(|index| words.get(index).map(|log| (log.address, log.size)))
    }

    fn writer(&self, tid: u32, is_system_call: bool) -> Writer {
        let (ticks, registers) = (clocks::ticks_now(), registers_of(Tid(tid)));
        let stack_pointer = registers.get(HOST.stack_pointer()).unwrap_or(0);
        let copy_from = |start: u64| {
            let mut stack = vec![0; STACK_COPY_SIZE];
            let size = self.memory.read_at(&mut stack, start).ok()?;
            stack.truncate(size);
            Some((start, stack))
        };
        let copy = copy_from(stack_pointer.wrapping_sub(RED_ZONE)).or_else(|| copy_from(stack_pointer));
        let (stack_start, stack) = copy.unwrap_or_default();
        let interpreted = self.interpreter.as_ref().map(|each| each.lines_of(Tid(tid), &registers, &self.memory));
        Writer {
            tid: Tid(tid),
            ticks,
            registers,
            stack_start,
            stack,
            is_system_call,
            interpreted: interpreted.unwrap_or_default(),
        }
    }

    fn count_stop(&mut self) {
        if self.pace.count_hit(Instant::now()) {
            self.log.words.iter_mut().for_each(|log| (log.has_every_change, log.has_last_change) = (false, false));
        }
    }

    fn note_hit(&mut self, tid: u32) {
        let watched = self.threads.get(&tid).copied().unwrap_or_default();
        let hit = watched
            .into_iter()
            .zip(debug_registers::take_hits(tid))
            .filter_map(|(word, is_hit)| word.filter(|_| is_hit));
        for (address, size) in hit {
            let (now, writer) = (self.look_at(address, size), self.writer(tid, false));
            let is_watching = self.pace.is_watching();
            if let Some(log) = self.log.words.iter_mut().find(|log| log.address == address) {
                log.add(now, Some(writer));
                log.has_last_change &= is_watching;
            }
        }
        self.count_stop();
    }

    /// Notes the changes that no watchpoint saw. `caller` is a thread that is leaving a system call, which may have
    /// made them.
    fn note_changes(&mut self, caller: Option<u32>) {
        for index in 0..self.log.words.len() {
            let WordLog { address, size, now: before, .. } = self.log.words[index];
            let now = self.look_at(address, size);
            if now.value.unwrap_or(0) == before.value.unwrap_or(0) || now.value.is_none() {
                continue;
            }
            let writer = caller.map(|tid| self.writer(tid, true));
            // Another thread's write may be waiting to be heard of.
            if writer.as_ref().is_none_or(|writer| may_have_filled(writer, address)) {
                self.log.words[index].add(now, writer);
            }
        }
    }

    /// Takes in why a thread has stopped, and returns the signal that it is still to get.
    fn take_in(&mut self, tid: u32, status: i32) -> i32 {
        let (signal, event) = (status >> 8 & 0xff, status >> 16);
        let code = || ptrace::getsiginfo(Pid::from_raw(tid as i32)).map_or(0, |info| info.si_code);
        match (event, signal) {
            (libc::PTRACE_EVENT_STOP, SIGTRAP) => restart_interrupted_wait(Tid(tid)),
            (1.., _) => {}
            (_, AT_SYSTEM_CALL) => {
                self.note_changes(Some(tid));
                self.count_stop();
            }
            (_, SIGTRAP) if code() == libc::TRAP_HWBKPT => self.note_hit(tid),
            (_, SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGABRT | SIGTRAP) => {
                self.note_changes(None);
                self.log.note_fault(Tid(tid), registers_of(Tid(tid)), fault_of(tid));
                return signal;
            }
            _ => {
                restart_interrupted_wait(Tid(tid));
                return signal;
            }
        }
        0
    }

    /// Lets a stopped thread go on. Returns false if the process has become another program, and is traced no longer.
    pub fn take_stop(&mut self, tid: u32, status: i32) -> bool {
        if status >> 16 == libc::PTRACE_EVENT_EXEC {
            let_go(tid, 0);
            return false;
        }
        if status >> 16 == libc::PTRACE_EVENT_CLONE
            && let Ok(new) = ptrace::getevent(Pid::from_raw(tid as i32))
            && tree::process_of(new as u32) == Some(self.pid)
        {
            self.threads.entry(new as u32).or_default();
        }
        let (signal, wanted) = (self.take_in(tid, status), self.wanted());
        let watched = self.threads.entry(tid).or_default();
        if *watched != wanted {
            *watched = wanted;
            self.is_refused |=
                debug_registers::watch(tid, &wanted).is_err_and(|error| error != nix::errno::Errno::ESRCH);
        }
        let is_group_stop = status >> 16 == libc::PTRACE_EVENT_STOP && status >> 8 & 0xff != SIGTRAP;
        let request = match self.follows_system_calls && self.pace.is_watching() {
            _ if is_group_stop => libc::PTRACE_LISTEN,
            true => libc::PTRACE_SYSCALL,
            false => libc::PTRACE_CONT,
        };
        resume(request, tid, signal);
        true
    }

    pub fn resting_until(&self) -> Option<Instant> {
        self.pace.resting_until()
    }

    pub fn wake(&mut self) {
        if self.pace.wake(Instant::now()) {
            self.note_changes(None);
            self.interrupt_all();
        }
    }

    /// Stops tracing every thread, and returns the log.
    pub fn release(&mut self) -> WatchLog {
        self.interrupt_all();
        let deadline = Instant::now() + TIME_TO_STOP;
        while let Some(&tid) = self.threads.keys().next().filter(|_| Instant::now() < deadline) {
            match poll_stop(tid) {
                Ok(Some(status)) => self.release_stopped(tid, status),
                Ok(None) if tree::stat_of(tid).is_some_and(|stat| stat.state != 'Z') => std::thread::yield_now(),
                _ => self.forget_thread(tid),
            }
        }
        self.note_changes(None);
        self.log.clone()
    }

    fn release_stopped(&mut self, tid: u32, status: i32) {
        let event = status >> 16;
        if event == libc::PTRACE_EVENT_CLONE {
            self.take_stop(tid, status);
            ptrace::interrupt(Pid::from_raw(tid as i32)).ok();
        } else if event == libc::PTRACE_EVENT_STOP && tree::has_pending(tid, SIGTRAP) {
            // The kernel tells of an interruption before a signal, and a watchpoint's would kill an untraced thread.
            resume(libc::PTRACE_CONT, tid, 0);
        } else {
            let signal = self.take_in(tid, status);
            let_go(tid, signal);
            self.forget_thread(tid);
        }
    }
}

/// Whether a system call was given a buffer that can reach the word, or a list of buffers.
fn may_have_filled(writer: &Writer, word: u64) -> bool {
    const ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];
    const WITH_LISTS: [i64; 5] =
        [libc::SYS_readv, libc::SYS_preadv, libc::SYS_preadv2, libc::SYS_recvmsg, libc::SYS_recvmmsg];
    const LARGEST_STRUCT: u64 = 4096;
    let result = writer.registers.get(0).unwrap_or(0) as i64;
    if result == -i64::from(libc::ENOSYS) {
        return false;
    }
    let reach = LARGEST_STRUCT.max(result.max(0) as u64);
    let mut arguments = ARGUMENTS.into_iter().filter_map(|number| writer.registers.get(number));
    arguments.any(|argument| word.wrapping_sub(argument) < reach)
        || writer.registers.system_call.is_some_and(|number| WITH_LISTS.contains(&(number as i64)))
}

/// The fault at which a thread has stopped, unless its signal was sent.
fn fault_of(tid: u32) -> Option<Signal> {
    let info = ptrace::getsiginfo(Pid::from_raw(tid as i32)).ok().filter(|info| info.si_code > 0)?;
    // SAFETY: the kernel has filled in the whole struct, and the address is only taken as a number.
    let address = unsafe { info.si_addr() } as u64;
    Some(Signal { number: info.si_signo, code: Some(info.si_code), address: Some(address), sender: None })
}
