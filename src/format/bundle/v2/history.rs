//! The heap's blocks and the watched calls that bear on the crash, as version 2 stores them.

use std::ops::Range;

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection::history;

released!(struct RecordedCall for history::RecordedCall { tid: u32, ticks: u64, tail_caller: Option<u64>, call as code_address: u64, open_calls: Vec<u64> });

released!(struct FreedMemory for history::FreedMemory {
    usage: Usage,
    address: u64,
    blocks: Vec<Block>,
    is_confirmed: bool,
    text: Option<String>,
});

released!(enum Usage for history::Usage { Release as Release, Access as Access, Load as Load, Match as Match, Overwrite as Overwrite });

released!(struct Block for history::Block { address: u64, size: Option<u64>, allocated: Option<RecordedCall>, released: Option<Release> });

released!(struct Release for history::Release { deed as call: RecordedCall, by: Releaser });

released!(enum Releaser for history::Releaser { Free as Free, Delete as Delete, Realloc as Realloc });

released!(struct Failure for history::Failure {
    deed as call: RecordedCall,
    function: String,
    subject: Option<String>,
    size: Option<u64>,
    errno: Option<i32>,
});

released!(struct Withdrawal for history::Withdrawal {
    deed as call: RecordedCall,
    function: String,
    loss: Loss,
    path: Option<String>,
    address: u64,
    mapped: Option<RecordedCall>,
    is_sure: bool,
});

released!(enum Loss for history::Loss {
    Unmapped(range: Range<u64>) as Unmapped,
    Unloaded as Unloaded,
    Truncated(length: u64) as Truncated,
});
