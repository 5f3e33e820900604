//! What the guard caught.

use serde::{Deserialize, Serialize};

use super::sighting::Sighting;

/// A use of a guarded block that the guard did not let pass.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GuardCatch {
    pub misuse: Misuse,
    pub block: GuardedBlock,
    /// From the block's start to the address that faulted, was changed or was released.
    pub offset: i64,
    /// Whether that address is in one of the pages that hold the block.
    pub is_in_blocks_pages: bool,
    /// Whether the faulting instruction added an index to a pointer that leads to this block. `None` if it used no index.
    pub is_indexed_from_block: Option<bool>,
    /// Where the thread was stopped.
    pub stopped: Sighting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Misuse {
    Read,
    Write,
    /// A read or a write, where the CPU does not tell which.
    Access,
    /// The bytes beside the block had changed when it was released, or when the process exited.
    ChangedSlack,
    /// The same, in a block that was found after a crash of another kind.
    ChangedSlackAtCrash,
    SecondRelease,
    /// The pointer that was released is not the block's start.
    InnerRelease,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardedBlock {
    pub size: u64,
    /// An address in the call of the allocator, as the recorder's history would have it.
    pub call_site: u64,
    pub allocated: Sighting,
    pub released: Option<Sighting>,
    pub is_zeroed: bool,
    /// Whether `realloc` released it.
    pub is_reallocated: bool,
    /// Whether other blocks have had its address, so that a very old pointer may be to one of those.
    pub is_address_reused: bool,
}

impl GuardedBlock {
    pub(super) fn sightings(&mut self) -> impl Iterator<Item = &mut Sighting> {
        [&mut self.allocated].into_iter().chain(&mut self.released)
    }
}

impl GuardCatch {
    pub(super) fn sightings(&mut self) -> impl Iterator<Item = &mut Sighting> {
        self.block.sightings().chain([&mut self.stopped])
    }

    pub fn is_changed_slack(&self) -> bool {
        matches!(self.misuse, Misuse::ChangedSlack | Misuse::ChangedSlackAtCrash)
    }
}
