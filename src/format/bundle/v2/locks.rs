//! Waits for locks and missed signals, as version 2 stores them.

use serde::Deserialize;

use super::history::RecordedCall;
use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection::{history, waits};
use crate::model::waiting::ResourceKind;

pub fn take_waiting(stored: &mut super::HistoryFacts) -> waits::Waiting {
    waits::Waiting {
        waits: std::mem::take(&mut stored.lock_waits).upgrade(),
        missed_signals: std::mem::take(&mut stored.missed_signals).upgrade(),
        is_standstill: stored.is_standstill,
        ..Default::default()
    }
}

#[derive(Deserialize)]
pub struct LockWait {
    tid: u32,
    awaited: Awaited,
    lock: Variable,
    has_timeout: bool,
    is_shared: bool,
    holdings: Vec<Holding>,
}

impl Upgrade<waits::Wait> for LockWait {
    fn upgrade(self) -> waits::Wait {
        let (kind, variable) = (self.awaited.upgrade(), self.lock.upgrade());
        waits::Wait {
            tid: self.tid.upgrade(),
            resource: waits::Resource { kind, variable, is_shared: self.is_shared },
            timeout: if self.has_timeout { waits::Timeout::Set } else { waits::Timeout::Never },
            holdings: self.holdings.upgrade(),
            details: Default::default(),
        }
    }
}

released!(enum Awaited for ResourceKind { Mutex as Mutex, ReadLock as ReadLock, WriteLock as WriteLock, Exit as Exit });

released!(struct Variable for waits::Variable { address: u64, name: Option<String> });

#[derive(Deserialize)]
struct Holding {
    tid: u32,
    taken: Option<RecordedCall>,
    is_confirmed: bool,
    taker_can_unlock: bool,
}

impl Upgrade<waits::Holding> for Holding {
    fn upgrade(self) -> waits::Holding {
        let taken: Option<history::RecordedCall> = self.taken.upgrade();
        let taker = taken.iter().map(|call| call.tail_caller.unwrap_or(call.code_address));
        let unlockers = if self.taker_can_unlock { taker.collect() } else { Vec::new() };
        waits::Holding {
            tid: self.tid.upgrade(),
            is_confirmed: self.is_confirmed,
            taken,
            unlockers,
            ..Default::default()
        }
    }
}

released!(struct MissedSignal for waits::MissedSignal {
    condition: Variable,
    signal: RecordedCall,
    wait: RecordedCall,
    is_in_loop: bool,
    signaller_locks: bool,
} lacks { can_skip_wait });
