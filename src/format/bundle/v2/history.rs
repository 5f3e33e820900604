//! What the recorder's history has on the crash, as version 2 stores it.

use std::ops::Range;

use crate::format::bundle::stored::{Stores, stored};
use crate::model::inspection::history;

stored!(struct Backstory for history::Backstory {
    freed_memory: Option<FreedMemory>,
    throw: Option<Deed>,
    failures: Vec<Failure>,
    withdrawal: Option<Withdrawal>,
    lock_waits: Vec<LockWait>,
    missed_signals: Vec<MissedSignal>,
    is_standstill: bool,
});

stored!(struct Deed for history::Deed { tid: u32, ticks: u64, tail_caller: Option<u64>, call: u64, open_calls: Vec<u64> });

stored!(struct FreedMemory for history::FreedMemory {
    usage: Usage,
    address: u64,
    blocks: Vec<Block>,
    is_confirmed: bool,
    text: Option<String>,
});

stored!(enum Usage for history::Usage { Release as Release, Access as Access, Load as Load, Match as Match, Overwrite as Overwrite });

stored!(struct Block for history::Block { address: u64, size: Option<u64>, allocated: Option<Deed>, released: Option<Release> });

stored!(struct Release for history::Release { deed: Deed, by: Releaser });

stored!(enum Releaser for history::Releaser { Free as Free, Delete as Delete, Realloc as Realloc });

stored!(struct Failure for history::Failure {
    deed: Deed,
    function: String,
    subject: Option<String>,
    size: Option<u64>,
    errno: Option<i32>,
});

stored!(struct Withdrawal for history::Withdrawal {
    deed: Deed,
    function: String,
    loss: Loss,
    path: Option<String>,
    address: u64,
    mapped: Option<Deed>,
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

stored!(struct Holding for history::Holding { tid: u32, taken: Option<Deed>, is_confirmed: bool, taker_can_unlock: bool });

stored!(struct MissedSignal for history::MissedSignal {
    condition: Variable,
    signal: Deed,
    wait: Deed,
    is_in_loop: bool,
    signaller_locks: bool,
});
