//! What the recorder's history has on the crash, as version 2 stores it.

use std::ops::Range;

use crate::format::bundle::stored::{Stores, stored};
use crate::model::inspection::history;

stored!(struct HistoryFacts for history::HistoryFacts {
    freed_memory: Option<FreedMemory>,
    throw: Option<RecordedCall>,
    failures: Vec<Failure>,
    withdrawal: Option<Withdrawal>,
    lock_waits: Vec<LockWait>,
    missed_signals: Vec<MissedSignal>,
    is_standstill: bool,
});

stored!(struct RecordedCall for history::RecordedCall { tid: u32, ticks: u64, tail_caller: Option<u64>, call as code_address: u64, open_calls: Vec<u64> });

stored!(struct FreedMemory for history::FreedMemory {
    usage: Usage,
    address: u64,
    blocks: Vec<Block>,
    is_confirmed: bool,
    text: Option<String>,
});

stored!(enum Usage for history::Usage { Release as Release, Access as Access, Load as Load, Match as Match, Overwrite as Overwrite });

stored!(struct Block for history::Block { address: u64, size: Option<u64>, allocated: Option<RecordedCall>, released: Option<Release> });

stored!(struct Release for history::Release { deed as call: RecordedCall, by: Releaser });

stored!(enum Releaser for history::Releaser { Free as Free, Delete as Delete, Realloc as Realloc });

stored!(struct Failure for history::Failure {
    deed as call: RecordedCall,
    function: String,
    subject: Option<String>,
    size: Option<u64>,
    errno: Option<i32>,
});

stored!(struct Withdrawal for history::Withdrawal {
    deed as call: RecordedCall,
    function: String,
    loss: Loss,
    path: Option<String>,
    address: u64,
    mapped: Option<RecordedCall>,
    is_sure: bool,
});

stored!(enum Loss for history::Loss {
    Unmapped(range: Range<u64>) as Unmapped,
    Unloaded as Unloaded,
    Truncated(length: u64) as Truncated,
});

stored!(struct LockWait for history::LockWait {
    tid: u32,
    awaited: Awaited,
    lock: Variable,
    has_timeout: bool,
    is_shared: bool,
    holdings: Vec<Holding>,
});

stored!(enum Awaited for history::Awaited { Mutex as Mutex, ReadLock as ReadLock, WriteLock as WriteLock, Exit as Exit });

stored!(struct Variable for history::Variable { address: u64, name: Option<String> });

stored!(struct Holding for history::Holding { tid: u32, taken: Option<RecordedCall>, is_confirmed: bool, taker_can_unlock: bool });

stored!(struct MissedSignal for history::MissedSignal {
    condition: Variable,
    signal: RecordedCall,
    wait: RecordedCall,
    is_in_loop: bool,
    signaller_locks: bool,
});
