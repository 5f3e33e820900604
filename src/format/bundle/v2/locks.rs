//! Waits for locks and missed signals, as version 2 stores them.

use super::history::RecordedCall;
use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection::history;

released!(struct LockWait for history::LockWait {
    tid: u32,
    awaited: Awaited,
    lock: Variable,
    has_timeout: bool,
    is_shared: bool,
    holdings: Vec<Holding>,
});

released!(enum Awaited for history::Awaited { Mutex as Mutex, ReadLock as ReadLock, WriteLock as WriteLock, Exit as Exit });

released!(struct Variable for history::Variable { address: u64, name: Option<String> });

released!(struct Holding for history::Holding { tid: u32, taken: Option<RecordedCall>, is_confirmed: bool, taker_can_unlock: bool });

released!(struct MissedSignal for history::MissedSignal {
    condition: Variable,
    signal: RecordedCall,
    wait: RecordedCall,
    is_in_loop: bool,
    signaller_locks: bool,
});
