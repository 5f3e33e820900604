//! The heap's blocks and the watched calls that bear on the crash, as version 2 stores them.

use std::ops::Range;

use serde::Deserialize;

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection::{heap, history, library_calls};

released!(struct RecordedCall for history::RecordedCall { tid: u32, ticks: u64, tail_caller: Option<u64>, call as code_address: u64, open_calls: Vec<u64> } lacks others);

#[derive(Deserialize)]
pub struct FreedMemory {
    usage: Usage,
    address: u64,
    blocks: Vec<Block>,
    is_confirmed: bool,
    text: Option<String>,
}

impl Upgrade<(heap::Usage, heap::Occupancy)> for FreedMemory {
    fn upgrade(self) -> (heap::Usage, heap::Occupancy) {
        let Self { usage, address, blocks, is_confirmed, text } = self;
        let allocator_says = if is_confirmed { heap::AllocatorSays::Free } else { heap::AllocatorSays::Unknown };
        (
            usage.upgrade(),
            heap::Occupancy { address, blocks: blocks.upgrade(), allocator_says, text, ..Default::default() },
        )
    }
}

released!(enum Usage for heap::Usage { Release as Release, Access as Access, Load as Load, Match as Match, Overwrite as Overwrite });

released!(struct Block for heap::Block { address: u64, size: Option<u64>, allocated: Option<RecordedCall>, released: Option<Release> } lacks { repeats });

released!(struct Release for heap::Release { deed as call: RecordedCall, by: Releaser });

released!(enum Releaser for heap::Releaser { Free as Free, Delete as Delete, Realloc as Realloc });

released!(struct Failure for library_calls::Failure {
    deed as call: RecordedCall,
    function: String,
    subject: Option<String>,
    size: Option<u64>,
    errno: Option<i32>,
});

released!(struct Withdrawal for library_calls::Withdrawal {
    deed as call: RecordedCall,
    function: String,
    loss: Loss,
    path: Option<String>,
    address: u64,
    mapped: Option<RecordedCall>,
    is_sure: bool,
});

released!(enum Loss for library_calls::Loss {
    Unmapped(range: Range<u64>) as Unmapped,
    Unloaded as Unloaded,
    Truncated(length: u64) as Truncated,
});
