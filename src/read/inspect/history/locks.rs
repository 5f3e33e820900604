//! What blocked threads wait for, and who is in their way. The owners of glibc's mutexes are known without a recorder.

use rustc_hash::FxHashMap;

use super::record::{Record, ThreadRecord};
use super::{code, pointers};
use crate::base::bytes::Fields;
use crate::format::ring::history::{
    CONDITION, CallSite, IS_ESTIMATE, MUTEX, READ_LOCK, RELEASE_BITS, TAG_SHIFT, WRITE_LOCK, address_in, slot_for,
};
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::history::{Awaited, Holding, LockWait, MissedSignal, Variable};
use crate::read::inspect::Scene;
use crate::read::inspect::wait::Futex;
use crate::read::target::{PAGE, StoppedThread};

/// No lock or condition variable of glibc or musl is larger.
const LOCK_BYTES: u64 = 56;
const MAX_HOLDERS: usize = 16;

fn blocked_threads<'a>(scene: &'a Scene) -> impl Iterator<Item = (&'a StoppedThread, Futex)> {
    scene.process.threads.iter().filter_map(|thread| Some((thread, scene.futex(&thread.registers)?)))
}

pub fn is_standstill(scene: &Scene) -> bool {
    let is_stuck = |thread: &StoppedThread| {
        scene.wait(&thread.registers).is_some_and(|wait| wait.system_call == "pause")
            || scene.futex(&thread.registers).is_some_and(|futex| !futex.has_timeout)
    };
    !scene.process.threads.is_empty() && scene.process.threads.iter().all(is_stuck)
}

/// Cuts a library's own members off an expression, since `savings.lock._M_mutex` is `savings.lock` to its author.
fn without_insides(expression: &str) -> String {
    let end = ["._M_", ".__"].iter().filter_map(|member| expression.find(member)).min();
    expression[..end.unwrap_or(expression.len())].into()
}

/// Names the lock or condition variable at `address`: as a global, or else through a pointer variable of the waiter.
fn variable(scene: &Scene, waiter: Tid, address: u64) -> Variable {
    let through_pointer = || {
        let thread = scene.process.threads.iter().position(|thread| thread.tid == waiter)?;
        let members = pointers::of_thread(scene, thread).into_iter().filter_map(|pointer| pointer.member_at(address));
        members.into_iter().find(|member| !member.starts_with('_') && !member.contains("->_"))
    };
    let name = scene.image.global_at(address).map(|global| global.expression_at(address)).or_else(through_pointer);
    Variable { address, name: name.as_deref().map(without_insides) }
}

struct Locks<'a> {
    scene: &'a Scene<'a>,
    record: Option<&'a Record<'a>>,
    /// For each lock: the thread, the kind of its hold, and where it took it. A thread's first hold comes first.
    holds: FxHashMap<u64, Vec<(InnerTid, u64, CallSite)>>,
    named: FxHashMap<u64, Variable>,
}

impl<'a> Locks<'a> {
    fn new(scene: &'a Scene<'a>, record: Option<&'a Record<'a>>) -> Self {
        let mut holds = FxHashMap::<_, Vec<_>>::default();
        for ThreadRecord { block, history, .. } in record.iter().flat_map(|record| &record.threads) {
            // A wait for a condition lets go of its mutex.
            let released = (history.awaited >> TAG_SHIFT == CONDITION).then_some(history.wait_mutex);
            let all = history.holds.iter().take(history.hold_count as usize);
            for hold in all.filter(|hold| Some(address_in(hold.lock)) != released) {
                holds.entry(address_in(hold.lock)).or_default().push((
                    InnerTid(block.tid),
                    hold.lock >> TAG_SHIFT,
                    hold.site,
                ));
            }
        }
        Self { scene, record, holds, named: FxHashMap::default() }
    }

    fn holding(&self, tid: InnerTid, site: Option<CallSite>, is_confirmed: bool) -> Holding {
        let taken = self.record.zip(site).map(|(record, site)| record.call_at(tid, site));
        let taker = taken.as_ref().map(|call| call.tail_caller.unwrap_or(call.code_address));
        let taker_can_unlock = taker.is_some_and(|address| code::can_unlock(self.scene, address));
        Holding { tid, taken, is_confirmed, taker_can_unlock }
    }

    fn recorded(&self, lock: u64) -> &[(InnerTid, u64, CallSite)] {
        self.holds.get(&lock).map_or(&[], Vec::as_slice)
    }

    /// How thread `tid` holds a mutex that glibc says it owns. The recorder misses an unlock that is made through a
    /// function pointer, so of several recorded holds the latest is the true one.
    fn owner(&self, mutex: u64, tid: InnerTid) -> Holding {
        let own = self.recorded(mutex).iter().rfind(|hold| hold.0 == tid);
        self.holding(tid, own.map(|hold| hold.2), true)
    }

    /// The recorded holders of a lock that are in a waiter's way, confirmed by the lock's memory where possible.
    /// glibc's `pthread_rwlock_t` starts with eight times its number of readers, and has its writer's tid at offset 24.
    fn holders(&self, lock: u64, awaited: u64) -> Vec<Holding> {
        let bytes = self.scene.memory.read(lock, 28).unwrap_or_default();
        let (state, writer) = (bytes.u32_at(0).unwrap_or(0), bytes.u32_at(24).unwrap_or(0));
        let holds = self.recorded(lock);
        if let Some(&(tid, _, site)) = holds.iter().rfind(|hold| hold.1 == WRITE_LOCK && hold.0 == InnerTid(writer)) {
            return vec![self.holding(tid, Some(site), true)];
        }
        let is_in_the_way = |hold: &&(InnerTid, u64, CallSite)| hold.1 != READ_LOCK || awaited == WRITE_LOCK;
        let readers_agree =
            !bytes.is_empty() && holds.iter().all(|hold| hold.1 == READ_LOCK) && state >> 3 == holds.len() as u32;
        let in_the_way = holds.iter().filter(is_in_the_way).take(MAX_HOLDERS);
        in_the_way.map(|&(tid, _, site)| self.holding(tid, Some(site), readers_agree)).collect()
    }

    /// The thread for whose exit a futex waits. `pthread_join` waits on the tid in the other thread's descriptor, which
    /// the kernel clears when that thread exits.
    fn joined(&self, futex: Futex) -> Option<Holding> {
        let is_its_tid = |thread: &&StoppedThread| {
            let pointer = thread.registers.thread_pointer;
            self.scene.inner_tid(thread) == InnerTid(futex.expected)
                && pointer.is_some_and(|each| each.abs_diff(futex.address) < PAGE)
        };
        self.scene.process.threads.iter().find(is_its_tid).map(|_| self.holding(InnerTid(futex.expected), None, true))
    }

    fn wait_of(&mut self, thread: &StoppedThread, futex: Futex) -> Option<LockWait> {
        let tid = thread.tid;
        let noted = self
            .record
            .and_then(|record| record.thread(self.scene.inner_tid(thread)))
            .map_or(0, |each| each.history.awaited);
        let (lock, kind) = (address_in(noted), noted >> TAG_SHIFT);
        let is_noted = futex.address.wrapping_sub(lock) < LOCK_BYTES;
        let (awaited, address, holdings) = match (self.scene.wait(&thread.registers)?.mutex, kind) {
            (Some(mutex), _) => {
                (Awaited::Mutex, mutex.address, vec![self.owner(mutex.address, InnerTid(mutex.owner_tid))])
            }
            (None, MUTEX) if is_noted => (Awaited::Mutex, lock, self.holders(lock, kind)),
            (None, READ_LOCK) if is_noted => (Awaited::ReadLock, lock, self.holders(lock, kind)),
            (None, WRITE_LOCK) if is_noted => (Awaited::WriteLock, lock, self.holders(lock, kind)),
            _ => (Awaited::Exit, 0, vec![self.joined(futex)?]),
        };
        let Futex { has_timeout, is_shared, .. } = futex;
        let unnamed = Variable { address, name: None };
        let lock = match awaited {
            Awaited::Exit => unnamed,
            _ => self.named.entry(address).or_insert_with(|| variable(self.scene, tid, address)).clone(),
        };
        Some(LockWait { tid, awaited, lock, has_timeout, is_shared, holdings })
    }
}

pub fn lock_waits(scene: &Scene, record: Option<&Record>) -> Vec<LockWait> {
    let mut locks = Locks::new(scene, record);
    blocked_threads(scene).filter_map(|(thread, futex)| locks.wait_of(thread, futex)).collect()
}

/// The waits that the recorder saw begin and not end, for locks that some thread is noted to hold.
pub fn noted_lock_waits(scene: &Scene, record: &Record) -> Vec<LockWait> {
    let locks = Locks::new(scene, Some(record));
    let wait_of = |thread: &ThreadRecord| {
        let (address, kind) = (address_in(thread.history.awaited), thread.history.awaited >> TAG_SHIFT);
        let awaited = match kind {
            MUTEX => Awaited::Mutex,
            READ_LOCK => Awaited::ReadLock,
            WRITE_LOCK => Awaited::WriteLock,
            _ => return None,
        };
        let (tid, holdings) = (Tid(thread.block.tid), locks.holders(address, kind));
        let lock = variable(scene, tid, address);
        (!holdings.is_empty()).then_some(LockWait {
            tid,
            awaited,
            lock,
            has_timeout: false,
            is_shared: false,
            holdings,
        })
    };
    record.threads.iter().filter(|thread| thread.block.exited_ticks == 0).filter_map(wait_of).collect()
}

fn missed_signal(record: &Record, thread: &StoppedThread, futex: Futex) -> Option<MissedSignal> {
    let waiter = record.thread(record.scene.inner_tid(thread))?;
    let history = &waiter.history;
    let condition = address_in(history.awaited);
    // musl's waiters sleep on their own stacks, so the futex's address says nothing.
    if history.awaited >> TAG_SHIFT != CONDITION || futex.has_timeout || futex.is_shared {
        return None;
    }
    let signal = record.last_signal_of(condition).filter(|signal| signal.ticks < history.wait_site.ticks)?;
    let last_release = |thread: &ThreadRecord| thread.history.release_ticks[slot_for(history.wait_mutex, RELEASE_BITS)];
    let may_have_heard = |thread: &ThreadRecord| {
        let is_later = last_release(thread) > signal.ticks || last_release(thread) & IS_ESTIMATE != 0;
        is_later && (thread.block.tid != signal.tid.0 || thread.block.tid == waiter.block.tid)
    };
    if record.lacks_threads || record.threads.iter().any(may_have_heard) {
        return None;
    }
    let (scene, returns_to) = (record.scene, address_in(history.wait_site.callers));
    let frames = &scene.stacks[scene.process.threads.iter().position(|each| each.tid == thread.tid)?].stack.frames;
    let callers = frames.iter().map(|frame| frame.pc).skip_while(|&pc| pc != returns_to).take(4);
    Some(MissedSignal {
        condition: variable(record.scene, thread.tid, condition),
        is_in_loop: code::waits_in_loop(scene, callers),
        signaller_locks: record.thread(signal.tid).is_none_or(|thread| last_release(thread) != 0),
        signal,
        wait: record.call_at(InnerTid(waiter.block.tid), history.wait_site),
    })
}

pub fn missed_signals(record: &Record) -> Vec<MissedSignal> {
    let missed = |(thread, futex)| missed_signal(record, thread, futex);
    blocked_threads(record.scene).filter_map(missed).collect()
}
