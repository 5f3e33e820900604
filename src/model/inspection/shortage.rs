//! Who holds the memory or the descriptors that the process ran out of.

use serde::{Deserialize, Serialize};

use super::library_calls::Failure;
use super::recorded_call::RecordedCall;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shortages {
    pub memory: Option<MemoryShortage>,
    pub descriptors: Option<DescriptorTrouble>,
}

/// What one chain of callers took and still holds. For memory the amounts may be estimated from a sample.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Unreleased {
    /// One of its latest calls.
    pub call: RecordedCall,
    pub count: u64,
    /// 0 for descriptors.
    pub bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MemoryShortage {
    /// The crashed thread's latest allocation that failed. `None` if the process was killed.
    pub failure: Option<Failure>,
    /// The largest holders of blocks that were allocated from `since_ticks` on.
    pub holdings: Vec<Unreleased>,
    /// From this time on, every thread's allocations and releases are on record.
    pub since_ticks: u64,
    pub started_ticks: u64,
    /// How many blocks from before that time were released after it.
    pub older_releases: u64,
    /// The size of the process's writable mappings, if the input has them.
    pub mapped_bytes: Option<u64>,
}

/// The crashed thread's latest call that failed with `EMFILE`, or with `EBADF` for a descriptor that had been closed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DescriptorTrouble {
    pub failure: Failure,
    /// For `EBADF`: the descriptor, and the call that had closed it.
    pub closed: Option<(i32, RecordedCall)>,
    /// For `EMFILE`: the largest holders.
    pub holdings: Vec<Unreleased>,
    /// How many descriptors the table has room for, up to the highest that is open.
    pub numbers_in_use: u64,
}

impl Shortages {
    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        let (memory, descriptors) = (self.memory.iter(), self.descriptors.iter());
        let failures = memory.clone().flat_map(|it| &it.failure).chain(descriptors.clone().map(|it| &it.failure));
        let holdings = memory.flat_map(|it| &it.holdings).chain(descriptors.clone().flat_map(|it| &it.holdings));
        let closings = descriptors.flat_map(|it| &it.closed).map(|(_, call)| call);
        let calls = failures.map(|failure| &failure.call).chain(holdings.map(|holding| &holding.call)).chain(closings);
        calls.flat_map(RecordedCall::code_addresses)
    }
}
