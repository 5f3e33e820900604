//! The conclusions that a bundle of version 2 stored in place of facts. They cannot be judged again, so the finders
//! word them as they are. Nothing that reads a process makes these.

use serde::{Deserialize, Serialize};

use super::heap::{Occupancy, Usage};
use super::library_calls::{Failure, Withdrawal};
use super::recorded_call::RecordedCall;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Judged {
    pub freed_memory: Option<(Usage, Occupancy)>,
    /// The failed call whose result fits the fault, and then the one that made it fail, if any.
    pub failures: Vec<Failure>,
    pub withdrawal: Option<Withdrawal>,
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
