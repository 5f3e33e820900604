//! The finders of hangs, the graph of waits that they work from, and when a wait has lasted too long.

pub mod deadlock;
pub mod endless_loop;
pub mod endless_wait;
mod last_users;
pub mod lost_wake_up;
pub mod process_groups;
mod roots;
mod thread_words;
pub mod unreleased_lock;
pub mod wait_graph;
mod wait_words;

use super::case::Case;
use crate::model::timeline::Nanos;
use wait_graph::{Thread, WaitGraph};

/// A wait that could still end is not called a hang before it has lasted this long.
const PATIENCE: Nanos = 1_000_000_000;

impl Case<'_> {
    pub(super) fn wait_graph(&self) -> WaitGraph<'_> {
        WaitGraph::new(self)
    }

    /// Whether what began at `time` has gone on for too long, or can no longer end since no thread can run.
    pub(super) fn is_overdue(&self, time: Option<Nanos>) -> bool {
        self.inspection.waiting.is_standstill || time.is_some_and(|time| time <= -PATIENCE)
    }

    /// Whether the process is known to hang: no thread can run, or a timeout or a watchdog gave up on it. One that was
    /// merely attached to, or that crashed, may have been at work.
    pub(super) fn is_known_to_hang(&self) -> bool {
        self.inspection.waiting.is_standstill || self.is_given_up()
    }

    /// Whether a timeout or a watchdog ended the process, which had not crashed.
    pub(super) fn is_given_up(&self) -> bool {
        self.cause_of_end.may_be_for_a_hang()
    }
}

impl Thread<'_> {
    /// Whether the thread has recorded nothing for long, as far as is known. Half the patience is enough in a process that
    /// has been given up on, whose whole timeout may have been a second.
    pub fn has_been_silent(self) -> bool {
        let last_event = self.lane.coverage.as_ref().and_then(|coverage| coverage.last_event);
        self.case.inspection.waiting.is_standstill || last_event.is_none_or(|time| time <= -PATIENCE / 2)
    }
}

#[cfg(test)]
mod sketching {
    use crate::analyze::sketch::Sketch;
    use crate::model::facts::Ending;
    use crate::model::ids::{InnerTid, Pid, Tid};
    use crate::model::inspection::peers::{AwaitedFile, FileKind, Peer, Want};
    use crate::model::inspection::waits::{Holding, Resource, Timeout, Variable, Wait};
    use crate::model::timeline::Blocked;
    use crate::model::waiting::{ResourceKind, SystemCall};

    impl Sketch {
        /// Process 1, with no threads yet.
        pub fn timed_out() -> Self {
            let mut sketch = Self::new();
            (sketch.timeline.ending, sketch.timeline.pid) = (Ending::TimedOut, Some(Pid(1)));
            sketch
        }

        /// A process with only its main thread.
        pub fn of_process(pid: u32, stack: &[&str]) -> Self {
            let mut sketch = Self::new();
            sketch.thread(pid, stack);
            (sketch.timeline.pid, sketch.capture.pid) = (Some(Pid(pid)), Some(Pid(pid)));
            sketch
        }

        /// Makes a thread wait for ever for a resource of its own, whose memory confirms each of `holders`.
        pub fn waits(&mut self, tid: u32, kind: ResourceKind, holders: &[u32]) -> &mut Wait {
            let holding = |&tid: &u32| Holding { tid: InnerTid(tid), is_confirmed: true, ..Holding::default() };
            let variable = Variable { address: 0x1000 * u64::from(tid), name: Some(format!("lock{tid}")) };
            let waits = &mut self.capture.inspection.waiting.waits;
            waits.push(Wait {
                tid: Tid(tid),
                resource: Resource { kind, variable, is_shared: false },
                timeout: Timeout::Never,
                holdings: holders.iter().map(holding).collect(),
                details: Default::default(),
            });
            waits.last_mut().unwrap()
        }

        /// The same as `waits`, and the thread's lane is blocked too.
        pub fn blocks(&mut self, tid: u32, kind: ResourceKind, holders: &[u32]) -> &mut Wait {
            self.lane(tid).wait = Some(Blocked::of(SystemCall::Futex));
            self.waits(tid, kind, holders)
        }

        /// Makes the main thread wait for a child, or for a pipe, given by its own descriptor and then the peer's.
        pub fn waits_for_process(&mut self, pipe: Option<(Want, i32, i32)>, peer: u32) {
            let kind = if pipe.is_some() { ResourceKind::Descriptor } else { ResourceKind::Child };
            let details = &mut self.blocks(self.timeline.pid.unwrap().0, kind, &[]).details;
            let file = |(want, descriptor, _)| AwaitedFile { descriptor, want, kind: Some(FileKind::Pipe), name: None };
            details.files.extend(pipe.map(file));
            let descriptor = pipe.map(|(.., descriptor)| descriptor);
            details.peers = Some(vec![Peer { pid: Pid(peer), name: "peer".into(), descriptor }]);
            details.has_lasted = true;
        }
    }
}
