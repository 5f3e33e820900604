//! The few entries of the recorder's history that bear on this crash or hang.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::heap::HeapFacts;
use super::judged::Judged;
use super::library_calls::{FailedCalls, ShortFile, Unmapping};
use crate::model::ids::InnerTid;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryFacts {
    pub heap: HeapFacts,
    /// Whether a module is loaded whose calls the recorder did not see.
    pub has_unwatched_module: bool,
    /// How the thread came to the faulting address. It is kept only if some call on record concerns that address.
    pub access: Option<Access>,
    /// The calls that gave up the faulting address, latest first.
    pub unmappings: Vec<Unmapping>,
    pub short_file: Option<ShortFile>,
    pub failed_calls: FailedCalls,
    /// Where the exception that ended the program was first thrown.
    pub throw: Option<RecordedCall>,
    /// If the budget has switched functions off: what those call, and what the functions in the other facts call.
    pub call_graph: Vec<Callees>,
    pub judged: Judged,
}

/// A call that the program made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedCall {
    pub tid: InnerTid,
    /// When the call was made. A hot loop does not read the clock at every call, and gets the latest earlier reading.
    pub ticks: u64,
    pub is_time_estimated: bool,
    /// The entry of the function that made the call, if it did so by a tail call and so left no return address.
    pub tail_caller: Option<u64>,
    /// Whether the code leaves open that yet another function made the call by a jump, as after a call through a pointer.
    pub may_hide_tail_call: bool,
    /// Whether a signal handler made the call by a jump. The record does not say which handler.
    pub is_handlers_tail_call: bool,
    /// An address in the call instruction.
    pub code_address: u64,
    /// An address in the call instruction of each of the nearest callers, where the stack could be unwound.
    pub unwound_callers: Vec<u64>,
    /// An address in each of the traced functions that were running, innermost first. Those that were switched off are
    /// missing.
    pub open_calls: Vec<u64>,
}

/// What a function's code calls or jumps to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Callees {
    /// The function's entry.
    pub function: u64,
    /// The entries of those of its callees that are in the call graph too.
    pub targets: BTreeSet<u64>,
    pub has_other_targets: bool,
    /// Whether it calls through a pointer.
    pub has_unknown_targets: bool,
    pub has_tail_calls: bool,
}

/// The access that faulted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub address: u64,
    /// The pointer to which the code added an offset or an index to get the address, if the instruction was read.
    pub pointer: Option<u64>,
    /// Whether that pointer itself leads to mapped memory.
    pub is_indexed: bool,
    /// Whether the pointer was loaded from a global or the heap, or was returned by a call, with no loop in between.
    pub has_known_source: bool,
    pub is_jump: bool,
    pub is_near_stack_pointer: bool,
    /// The nearest mapping on each side, if it can hold a buffer.
    pub neighbours: Vec<Neighbour>,
}

/// Live memory beside an address.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbour {
    pub range: Range<u64>,
    /// Whether a register, or a word near where the bad pointer was kept, points into it.
    pub is_pointed_to: bool,
}

impl RecordedCall {
    /// An address in the function that made the call, and in each of its known callers.
    pub fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.open_calls.iter().chain(&self.unwound_callers).copied().chain(self.tail_caller).chain([self.code_address])
    }
}

impl HistoryFacts {
    fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        (self.heap.calls().chain(&self.throw))
            .chain(self.unmappings.iter().flat_map(Unmapping::calls))
            .chain(self.short_file.iter().flat_map(ShortFile::calls))
            .chain(self.failed_calls.recorded())
            .chain(self.judged.calls())
    }

    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.calls().flat_map(RecordedCall::code_addresses)
    }

    /// Every text that was copied from the process's memory.
    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        (self.heap.texts().chain(self.failed_calls.texts()).chain(self.judged.texts()))
            .chain(self.unmappings.iter_mut().flat_map(|unmapping| &mut unmapping.path))
            .chain(self.short_file.iter_mut().map(|file| &mut file.path))
    }

    /// Drops the text that came from the process's memory. The paths of libraries and mapped files stay, since the list
    /// of mappings is no secret.
    pub(super) fn forget_values(&mut self) {
        self.heap.texts().for_each(String::clear);
        self.failed_calls.forget_values();
        self.judged.forget_values();
    }
}
