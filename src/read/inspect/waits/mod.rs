//! What blocked threads wait for, and who is in their way. Each kind of resource has one reader.

mod cleanups;
mod condition;
mod event;
mod frames;
mod given_up;
mod holds;
mod kernel;
mod library_lock;
mod loops;
mod mutex;
mod once;
mod primitives;
mod python;
mod read_write_lock;
mod rust_lock;
mod system_call;
mod thread_exit;
mod unlocking;
mod uses;
mod way_in;

pub use kernel::MAX_AWAITED_FILES;

use super::Scene;
use super::history::record::Record;
use super::spelling::Namer;
use crate::format::ring::history::{ObjectCall, TAG_SHIFT, address_in};
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::peers::Opening;
use crate::model::inspection::waits::{Holding, Resource, Timeout, Variable, Wait, WaitDetails, Waiting};
use crate::model::waiting::{ResourceKind, SystemCall};
use crate::read::target::StoppedThread;
use holds::Holds;
use system_call::FutexWait;

type Reader = fn(&Holds, &Waiter) -> Option<Awaited>;

/// The first reader that recognises a wait is taken.
const READERS: [fn(&Holds, &Waiter) -> Option<Awaited>; 3] = [mutex::read, read_write_lock::read, thread_exit::read];
/// These go by the library functions on the stack, and are asked next. The last takes any wait.
const READERS_OF_STACKS: [Reader; 4] = [rust_lock::read, once::read, library_lock::read, event::read];
/// A process's first descriptors are those that it shares with its children.
const MAX_OPENINGS: usize = 64;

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
        let in_kernel: Vec<Wait> =
            self.process.threads.iter().filter_map(|thread| kernel::read(self, thread)).collect();
        let record = if blocked.is_empty() && self.crashed.is_some() { None } else { Record::read(self) };
        let noted = |thread| Some(record.as_ref()?.thread(self.inner_tid(thread))?.history.awaited);
        let waiters = blocked.iter().map(|&(thread, futex)| Waiter {
            tid: thread.tid,
            blocked: Some((thread, futex)),
            noted: noted(thread).unwrap_or(0),
        });
        let mut namer = Namer::new(self);
        let missed = |&(thread, futex): &_| condition::missed_signal(record.as_ref()?, &mut namer, thread, futex);
        let missed_signals = blocked.iter().filter_map(missed).collect();
        let holds = Holds::new(self, record.as_ref());
        let mut waits = self.waits_of(waiters, &holds);
        let has_lock_wait = waits.iter().any(|wait| wait.resource.kind.is_lock());
        // An event loop that is attached to has many descriptors, and its pause must be short.
        let needs_openings =
            self.crashed.is_none() && !self.is_paused || in_kernel.iter().any(kernel::is_for_one_thing);
        let openings = if needs_openings { record.iter().flat_map(openings).collect() } else { Vec::new() };
        waits.extend(in_kernel);
        Waiting {
            missed_signals,
            waits,
            is_standstill: self.is_standstill(),
            is_suspended: self.process.is_suspended,
            openings,
            fork: if has_lock_wait { record.as_ref().and_then(Record::fork) } else { None },
            shared_holds: holds.shared(),
            ..Waiting::default()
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
        let mut waits = self.waits_of(waiters, &Holds::new(self, Some(&record)));
        waits.retain(|wait| !wait.holdings.is_empty());
        Waiting { waits, ..Waiting::default() }
    }

    fn waits_of<'b>(&self, waiters: impl Iterator<Item = Waiter<'b>>, holds: &Holds) -> Vec<Wait> {
        let mut namer = Namer::new(self);
        let wait_of = |waiter: Waiter| {
            let mut readers = READERS.iter().chain(&READERS_OF_STACKS);
            let Awaited { kind, address, holdings } = readers.find_map(|read| read(holds, &waiter))?;
            let futex = waiter.blocked.map(|(_, futex)| futex);
            // Idle threads are no part of a crash, and naming what they wait for would delay its report.
            let is_idle =
                kind.is_event() && self.crashed.is_some() && self.signal.is_none_or(|signal| signal.sender.is_none());
            let variable = if is_idle { Variable { address, name: None } } else { namer.variable(waiter.tid, address) };
            let mut details = WaitDetails::default();
            match (kind, holds.way_in(waiter.tid).zip(futex)) {
                (ResourceKind::Barrier, Some((way, futex))) if way.has(&["pthread_barrier_wait"]) => {
                    details.arrivals = event::arrivals(self, futex);
                }
                (ResourceKind::LibraryLock, Some((mut way, _))) => {
                    details.library_call = way.names.pop().filter(|name| !name.is_empty())
                }
                _ => {}
            }
            Some(Wait {
                tid: waiter.tid,
                resource: Resource { kind, variable, is_shared: futex.is_some_and(|futex| futex.is_shared) },
                // The recorder notes only the waits for a lock that have no timeout.
                timeout: if futex.is_some_and(|futex| futex.has_timeout) { Timeout::Set } else { Timeout::Never },
                holdings,
                details,
            })
        };
        let mut waits: Vec<Wait> = waiters.filter_map(wait_of).collect();
        self.queue_readers_behind_writers(&mut waits);
        python::add_to(&mut waits, self);
        waits
    }

    /// A reader that no writer's hold keeps out is waiting its turn behind a writer that waits.
    fn queue_readers_behind_writers(&self, waits: &mut [Wait]) {
        let is_for = |wait: &Wait, kind| wait.resource.kind == kind && wait.timeout == Timeout::Never;
        let queued = |wait: &Wait| {
            let tid = self.inner_tid(&self.process.threads[self.index_of(wait.tid)?]);
            // Without a holder in the writer's way, an unseen writer may have the lock.
            let holding = Holding { tid, is_queued: true, is_confirmed: true, ..Holding::default() };
            (!wait.holdings.is_empty()).then_some((wait.resource.variable.address, holding))
        };
        let writers: Vec<_> =
            waits.iter().filter(|wait| is_for(wait, ResourceKind::WriteLock)).filter_map(queued).collect();
        for wait in waits.iter_mut().filter(|wait| is_for(wait, ResourceKind::ReadLock) && wait.holdings.is_empty()) {
            let first = writers.iter().find(|(lock, _)| *lock == wait.resource.variable.address);
            wait.holdings.extend(first.map(|(_, holding)| holding.clone()));
        }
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

/// The calls that opened the process's lowest descriptors.
fn openings(record: &Record) -> Vec<Opening> {
    // An entry has one more than the number, and a tag if the call closed it.
    let open =
        record.descriptor_calls().into_iter().filter(|entry| entry.object != 0 && entry.object >> TAG_SHIFT == 0);
    let opening = |entry: ObjectCall| Opening {
        descriptor: (entry.object - 1) as i32,
        call: record.call_at(InnerTid(entry.tid), entry.site),
    };
    open.take(MAX_OPENINGS).map(opening).collect()
}
