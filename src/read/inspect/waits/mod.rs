//! What blocked threads wait for, and who is in their way. Each kind of resource has one reader.

mod condition;
mod holds;
mod mutex;
pub(super) mod naming;
mod python;
mod read_write_lock;
mod system_call;
mod thread_exit;
mod unlocking;

use super::Scene;
use super::history::record::Record;
use crate::format::ring::history::{TAG_SHIFT, address_in};
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::waits::{Holding, Resource, Timeout, Wait, Waiting};
use crate::model::waiting::{ResourceKind, SystemCall};
use crate::read::target::StoppedThread;
use holds::Holds;
use naming::Namer;
use system_call::FutexWait;

/// The first reader that recognises a wait is taken.
const READERS: [fn(&Holds, &Waiter) -> Option<Awaited>; 3] = [mutex::read, read_write_lock::read, thread_exit::read];

/// What is known of a thread that may wait for a resource. A ring file has only the recorder's note.
struct Waiter<'a> {
    tid: Tid,
    /// The thread and its wait in the kernel.
    blocked: Option<(&'a StoppedThread, FutexWait)>,
    /// The recorder's tagged word for the lock that the thread had begun to take, or 0.
    noted: u64,
}

/// What a reader made of a wait.
struct Awaited {
    kind: ResourceKind,
    address: u64,
    holdings: Vec<Holding>,
}

impl Waiter<'_> {
    /// The lock that the recorder noted with this tag, unless the kernel shows that the thread waits for another.
    fn noted_lock(&self, tag: u64) -> Option<u64> {
        /// No lock of glibc or musl is larger.
        const LOCK_BYTES: u64 = 56;
        let lock = address_in(self.noted);
        let is_its_futex =
            |(_, futex): (_, FutexWait)| !futex.is_restarted && futex.address.wrapping_sub(lock) < LOCK_BYTES;
        (self.noted >> TAG_SHIFT == tag && self.blocked.is_none_or(is_its_futex)).then_some(lock)
    }
}

impl<'a> Scene<'a> {
    pub(super) fn waiting(&self) -> Waiting {
        let with_futex = |thread: &'a StoppedThread| Some((thread, self.futex(&thread.registers)?));
        let blocked: Vec<_> = self.process.threads.iter().filter_map(with_futex).collect();
        let record = if blocked.is_empty() { None } else { Record::read(self) };
        let noted = |thread| Some(record.as_ref()?.thread(self.inner_tid(thread))?.history.awaited);
        let waiters = blocked.iter().map(|&(thread, futex)| Waiter {
            tid: thread.tid,
            blocked: Some((thread, futex)),
            noted: noted(thread).unwrap_or(0),
        });
        let mut namer = Namer::new(self);
        let missed = |&(thread, futex): &_| condition::missed_signal(record.as_ref()?, &mut namer, thread, futex);
        Waiting {
            missed_signals: blocked.iter().filter_map(missed).collect(),
            waits: self.waits_of(waiters, record.as_ref()),
            is_standstill: self.is_standstill(),
        }
    }

    /// The waits in a ring file: those that the recorder saw begin and not end, for locks that some thread is noted to
    /// hold. Such a file has neither registers nor the locks themselves.
    pub fn noted_waiting(&self) -> Waiting {
        let Some(record) = Record::read(self) else { return Waiting::default() };
        let waiters = record.threads.iter().filter(|thread| thread.block.exited_ticks == 0).map(|thread| Waiter {
            tid: InnerTid(thread.block.tid).assume_outer(),
            blocked: None,
            noted: thread.history.awaited,
        });
        let mut waits = self.waits_of(waiters, Some(&record));
        waits.retain(|wait| !wait.holdings.is_empty());
        Waiting { waits, ..Waiting::default() }
    }

    fn waits_of<'b>(&self, waiters: impl Iterator<Item = Waiter<'b>>, record: Option<&Record>) -> Vec<Wait> {
        let (holds, mut namer) = (Holds::new(self, record), Namer::new(self));
        let wait_of = |waiter: Waiter| {
            let Awaited { kind, address, holdings } = READERS.iter().find_map(|read| read(&holds, &waiter))?;
            let futex = waiter.blocked.map(|(_, futex)| futex);
            let variable = namer.variable(waiter.tid, address);
            Some(Wait {
                tid: waiter.tid,
                resource: Resource { kind, variable, is_shared: futex.is_some_and(|futex| futex.is_shared) },
                // The recorder notes only the waits for a lock that have no timeout.
                timeout: if futex.is_some_and(|futex| futex.has_timeout) { Timeout::Set } else { Timeout::Never },
                holdings,
            })
        };
        let mut waits = waiters.filter_map(wait_of).collect();
        python::add_to(&mut waits, self);
        waits
    }

    fn is_standstill(&self) -> bool {
        let is_stuck = |thread: &StoppedThread| {
            self.blocked_in(&thread.registers) == Some(SystemCall::Pause)
                || self.futex(&thread.registers).is_some_and(|futex| !futex.has_timeout)
        };
        !self.process.threads.is_empty() && self.process.threads.iter().all(is_stuck)
    }

    /// Whether the thread waits for one of glibc's mutexes.
    pub(super) fn waits_for_mutex(&self, thread: &StoppedThread) -> bool {
        self.futex(&thread.registers).is_some_and(|futex| mutex::owner(self, thread, futex).is_some())
    }
}
