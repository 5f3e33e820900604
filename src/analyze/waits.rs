//! What the findings about hangs share.

use super::case::Case;
use crate::model::facts::{MutexWait, Wait};
use crate::model::inspection::history::{Awaited, LockWait};
use crate::model::timeline::{Lane, Nanos, Timeline};

/// A wait that could still end is not called a hang before it has lasted this long.
const PATIENCE: Nanos = 1_000_000_000;

impl Case<'_> {
    pub(super) fn waiter(&self, wait: &LockWait) -> Option<&Lane> {
        self.timeline.lanes.iter().find(|lane| lane.tid == wait.tid && !lane.has_exited)
    }

    /// Whether what began at `time` has gone on for too long, or can no longer end since no thread can run.
    pub(super) fn is_overdue(&self, time: Option<Nanos>) -> bool {
        self.inspection.history.is_standstill || time.is_some_and(|time| time <= -PATIENCE)
    }
}

/// Gives a thread whose registers are unknown the wait that the recorder's history has for it.
pub fn attach_noted(timeline: &mut Timeline, lock_waits: &[LockWait]) {
    for wait in lock_waits {
        let Some(lane) = timeline.lanes.iter_mut().find(|lane| lane.tid == wait.tid && !lane.has_exited) else {
            continue;
        };
        // A thread that takes a recursive mutex again passes through the same state without waiting.
        let owner = wait.holdings.last().filter(|owner| wait.awaited == Awaited::Mutex && owner.tid != lane.inner_tid);
        let mutex = owner.map(|owner| MutexWait { address: wait.lock.address, owner_tid: owner.tid.0 });
        lane.wait.get_or_insert(Wait { system_call: "futex".into(), mutex });
    }
}

/// When the thread last logged anything, which is no later than when it began to wait.
pub fn last_event(lane: &Lane) -> Option<Nanos> {
    lane.coverage.as_ref()?.last_event
}

impl LockWait {
    pub(super) fn lock_name(&self) -> String {
        self.lock.called(if self.awaited == Awaited::Mutex { "mutex" } else { "read-write lock" })
    }

    /// The words that follow `waits` in a message, such as ``to write under the read-write lock `index` ``.
    pub(super) fn aim(&self) -> String {
        match self.awaited {
            Awaited::Mutex => format!("for {}", self.lock_name()),
            Awaited::ReadLock => format!("to read under {}", self.lock_name()),
            Awaited::WriteLock => format!("to write under {}", self.lock_name()),
            Awaited::Exit => "for the exit of".into(),
        }
    }
}
