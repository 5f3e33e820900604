//! What the findings about hangs share.

use super::case::Case;
use super::wait_graph::WaitGraph;
use crate::model::facts::Ending;
use crate::model::inspection::waits::{Resource, Variable};
use crate::model::timeline::Nanos;
use crate::model::waiting::ResourceKind;

/// A wait that could still end is not called a hang before it has lasted this long.
const PATIENCE: Nanos = 1_000_000_000;

impl<'a> Case<'a> {
    pub(super) fn wait_graph(&self) -> WaitGraph<'a> {
        WaitGraph::new(self.timeline, &self.inspection.waiting.waits)
    }

    /// Whether what began at `time` has gone on for too long, or can no longer end since no thread can run.
    pub(super) fn is_overdue(&self, time: Option<Nanos>) -> bool {
        self.inspection.waiting.is_standstill || time.is_some_and(|time| time <= -PATIENCE)
    }

    /// Whether the process is known to hang: no thread can run, or a timeout or a watchdog gave up on it. One that was
    /// merely attached to, or that crashed, may have been at work.
    pub(super) fn is_known_to_hang(&self) -> bool {
        let timeline = self.timeline;
        let was_killed = timeline.signal.is_some() && !super::silence::has_crashed(timeline);
        self.inspection.waiting.is_standstill || timeline.ending == Ending::TimedOut || was_killed
    }
}

impl Resource {
    /// Such as ``the mutex `ledger` ``.
    pub(super) fn name(&self) -> String {
        match self.kind {
            ResourceKind::Mutex => self.variable.called("mutex"),
            ResourceKind::ReadLock | ResourceKind::WriteLock => self.variable.called("read-write lock"),
            ResourceKind::Exit => "the exit".into(),
            ResourceKind::Gil => "the GIL".into(),
            ResourceKind::PythonLock => self.variable.called("lock"),
        }
    }

    /// The words that follow `waits` in a message, such as ``to write under the read-write lock `index` ``.
    pub(super) fn aim(&self) -> String {
        match self.kind {
            ResourceKind::Mutex | ResourceKind::Exit | ResourceKind::Gil | ResourceKind::PythonLock => {
                format!("for {}", self.name())
            }
            ResourceKind::ReadLock => format!("to read under {}", self.name()),
            ResourceKind::WriteLock => format!("to write under {}", self.name()),
        }
    }
}

impl Variable {
    /// Such as ``the mutex `ledger` `` or `the mutex at 0x5a10`.
    pub(super) fn called(&self, what: &str) -> String {
        match &self.name {
            Some(name) => format!("the {what} `{name}`"),
            None => format!("the {what} at {:#x}", self.address),
        }
    }
}

#[cfg(test)]
impl super::sketch::Sketch {
    /// Makes a thread wait for ever for a resource of its own, whose memory confirms each of `holders`.
    pub fn waits(
        &mut self,
        tid: u32,
        kind: ResourceKind,
        holders: &[u32],
    ) -> &mut crate::model::inspection::waits::Wait {
        use crate::model::ids::{InnerTid, Tid};
        use crate::model::inspection::waits::{Holding, Timeout, Wait};
        let holding = |&tid: &u32| Holding { tid: InnerTid(tid), is_confirmed: true, ..Holding::default() };
        let variable = Variable { address: 0x1000 * u64::from(tid), name: Some(format!("lock{tid}")) };
        let resource = Resource { kind, variable, is_shared: false };
        let waits = &mut self.capture.inspection.waiting.waits;
        waits.push(Wait {
            tid: Tid(tid),
            resource,
            timeout: Timeout::Never,
            holdings: holders.iter().map(holding).collect(),
        });
        waits.last_mut().unwrap()
    }
}
