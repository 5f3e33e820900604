//! The conclusions that a bundle of version 2 stored in place of facts. They cannot be judged again, so the finders
//! word them as they are. Nothing that reads a process makes these.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::heap::Occupancy;
use super::library_calls::Failure;
use super::recorded_call::RecordedCall;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Judged {
    pub freed_memory: Option<(Usage, Occupancy)>,
    /// The failed call whose result fits the fault, and then the one that made it fail, if any.
    pub failures: Vec<Failure>,
    pub withdrawal: Option<Withdrawal>,
}

/// What the crashed thread did with a freed block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    /// The thread was releasing the block.
    Release,
    /// The address is the one that faulted.
    Access,
    /// The faulting instruction's bad operand was loaded from the address.
    Load,
    /// The address holds the bad pointer, and nothing shows that it was loaded from there.
    Match,
    /// The allocator keeps a link at the address, and some code wrote over it after the release.
    Overwrite,
}

/// The call that took away the memory at which the thread faulted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withdrawal {
    pub call: RecordedCall,
    pub function: String,
    pub loss: Loss,
    /// The library that was closed, or the file that was truncated.
    pub path: Option<String>,
    pub address: u64,
    pub mapped: Option<RecordedCall>,
    /// False if the call may have been about another file, or the address be wild by chance.
    pub is_sure: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Unmapped(Range<u64>),
    Unloaded,
    /// The file was given this length.
    Truncated(u64),
}

impl Judged {
    pub(super) fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        (self.freed_memory.iter().flat_map(|(_, memory)| memory.calls()))
            .chain(self.failures.iter().map(|failure| &failure.call))
            .chain(self.withdrawal.iter().flat_map(|each| each.mapped.iter().chain([&each.call])))
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        (self.freed_memory.iter_mut().flat_map(|(_, memory)| &mut memory.text))
            .chain(self.failures.iter_mut().flat_map(|failure| &mut failure.subject))
            .chain(self.withdrawal.iter_mut().flat_map(|withdrawal| &mut withdrawal.path))
    }

    pub(super) fn forget_values(&mut self) {
        self.freed_memory.iter_mut().for_each(|(_, memory)| memory.text.iter_mut().for_each(String::clear));
        self.failures.iter_mut().for_each(|failure| failure.subject = None);
    }
}
