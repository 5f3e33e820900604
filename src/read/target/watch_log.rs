//! The writes that watchpoints saw in a live process, each with its thread's registers and a copy of its stack.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Registers;
use crate::model::facts::Signal;
use crate::model::ids::Tid;
use crate::model::interpreter::InterpretedLine;

/// How many changes of one word are kept.
const MAX_CHANGES: usize = 8;
/// A crash handler that raises the signal again makes two faults of one crash, and an abort inside it three.
const MAX_FAULTS: usize = 4;

#[derive(Clone, Default)]
pub struct WatchLog {
    pub words: Vec<WordLog>,
    /// The words as they were at each of the latest faults. A signal handler goes on to write to the stack.
    pub at_faults: VecDeque<AtFault>,
}

#[derive(Clone)]
pub struct AtFault {
    pub tid: Tid,
    pub registers: Registers,
    /// `None` for a signal that was sent.
    pub fault: Option<Signal>,
    pub words: Vec<WordLog>,
}

#[derive(Clone)]
pub struct WordLog {
    pub address: u64,
    pub size: u8,
    pub now: Seen,
    pub changes: VecDeque<Arc<Change>>,
    /// The last write, if it left the word as it was.
    pub idle_write: Option<Arc<Change>>,
    /// Whether `changes` goes back to when the watchpoint was set.
    pub has_every_change: bool,
    /// Whether `changes` ends with the word's latest change. It may not after a time without the watchpoint.
    pub has_last_change: bool,
}

/// What a word held, and whether that was a mapped address. `value` is `None` if the word itself was not mapped.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub value: Option<u64>,
    pub leads_to_memory: bool,
}

pub struct Change {
    pub before: Seen,
    pub after: Seen,
    /// `None` if the word was only found to have changed.
    pub writer: Option<Writer>,
}

/// A thread just after its write.
pub struct Writer {
    pub tid: Tid,
    pub ticks: u64,
    pub registers: Registers,
    pub stack_start: u64,
    pub stack: Vec<u8>,
    pub is_system_call: bool,
    /// Innermost first.
    pub interpreted: Vec<InterpretedLine>,
}

impl Change {
    pub fn changed_bits(&self) -> u64 {
        self.before.value.unwrap_or(0) ^ self.after.value.unwrap_or(0)
    }

    /// Whether this writes other bytes of the word than `earlier` by the same instruction, as a loop of `memset` does.
    fn goes_on_from(&self, earlier: &Self) -> bool {
        let (Some(one), Some(other)) = (&self.writer, &earlier.writer) else { return false };
        let bytes = self.changed_bits().to_le_bytes().into_iter().zip(earlier.changed_bits().to_le_bytes());
        let is_same_call =
            (one.tid, one.stack_start, one.registers.pc) == (other.tid, other.stack_start, other.registers.pc);
        is_same_call && bytes.into_iter().all(|(now, then)| now == 0 || then == 0)
    }
}

impl WordLog {
    pub fn new(address: u64, size: u8, now: Seen) -> Self {
        Self {
            address,
            size,
            now,
            changes: VecDeque::new(),
            idle_write: None,
            has_every_change: true,
            has_last_change: true,
        }
    }

    pub fn add(&mut self, after: Seen, writer: Option<Writer>) {
        let mut change = Change { before: std::mem::replace(&mut self.now, after), after, writer };
        if change.changed_bits() == 0 {
            if change.writer.is_some() {
                self.idle_write = Some(change.into());
            }
            return;
        }
        self.has_last_change |= change.writer.is_some();
        if let Some(earlier) = self.changes.back()
            && change.goes_on_from(earlier)
        {
            change.before = earlier.before;
            self.changes.pop_back();
        }
        self.idle_write = None;
        self.changes.push_back(change.into());
        if self.changes.len() > MAX_CHANGES {
            self.changes.pop_front();
            self.has_every_change = false;
        }
    }
}

impl WatchLog {
    /// The fault at the instruction where the thread's last signal arrived, if that signal was sent.
    pub fn fault_raised_again(&self, tid: Tid) -> Option<&AtFault> {
        let mut own = self.at_faults.iter().rev().filter(|each| each.tid == tid);
        let sent = own.next().filter(|last| last.fault.is_none())?;
        own.find(|each| each.fault.is_some() && each.registers.pc == sent.registers.pc)
    }

    pub fn note_fault(&mut self, tid: Tid, registers: Registers, fault: Option<Signal>) {
        self.at_faults.push_back(AtFault { tid, registers, fault, words: self.words.clone() });
        if self.at_faults.len() > MAX_FAULTS {
            self.at_faults.pop_front();
        }
    }
}

#[test]
fn a_loop_over_a_words_bytes_is_one_change_and_two_calls_of_a_setter_are_two() {
    let seen = |value| Seen { value: Some(value), leads_to_memory: false };
    let writer = || {
        let registers = Registers::default();
        Some(Writer {
            tid: Tid(1),
            ticks: 0,
            registers,
            stack_start: 0,
            stack: Vec::new(),
            is_system_call: false,
            interpreted: Vec::new(),
        })
    };
    let changes_of = |values: &[u64]| {
        let mut log = WordLog::new(8, 8, seen(values[0]));
        values[1..].iter().for_each(|&value| log.add(seen(value), writer()));
        Vec::from_iter(log.changes.iter().map(|change| [change.before, change.after].map(|each| each.value.unwrap())))
    };
    assert_eq!(changes_of(&[0x112233, 0x112200, 0x110000, 0, 0]), [[0x112233, 0]]);
    assert_eq!(changes_of(&[0, 0x112233, 0]), [[0, 0x112233], [0x112233, 0]]);
}
