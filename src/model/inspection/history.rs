//! The few entries of the recorder's history that bear on this crash or hang.

use serde::{Deserialize, Serialize};

pub use super::access::{Access, Neighbour};
use super::heap::HeapFacts;
use super::judged::Judged;
use super::library_calls::{FailedCalls, ShortFile, Unmapping};
pub use super::recorded_call::{Callees, RecordedCall};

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
    /// If functions were switched off or not patched: what those call, and what the functions in the other facts call.
    pub call_graph: Vec<Callees>,
    /// The entries of the functions that `record` did not patch, among those that the functions in the other facts call.
    pub unpatched: Vec<u64>,
    pub judged: Judged,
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
        self.calls().flat_map(RecordedCall::code_addresses).chain(self.unpatched.iter().copied())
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
