//! One call that the recorder watched, and the code that may lie between it and its recorded callers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::ids::InnerTid;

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

impl RecordedCall {
    /// An address in the function that made the call, and in each of its known callers.
    pub fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.open_calls.iter().chain(&self.unwound_callers).copied().chain(self.tail_caller).chain([self.code_address])
    }
}
