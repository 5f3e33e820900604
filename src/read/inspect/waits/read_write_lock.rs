//! A pthread read-write lock. Only the recorder knows its readers, and glibc's memory can confirm them.

use super::holds::{Hold, Holds};
use super::{Awaited, Waiter};
use crate::base::bytes::Fields;
use crate::format::ring::history::{READ_LOCK, WRITE_LOCK};
use crate::model::ids::InnerTid;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind;

const MAX_READERS: usize = 16;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let to_write = waiter.noted_lock(WRITE_LOCK).map(|address| (ResourceKind::WriteLock, address));
    let noted = to_write.or_else(|| Some((ResourceKind::ReadLock, waiter.noted_lock(READ_LOCK)?)));
    let (kind, address) = noted.or_else(|| unnoted(holds, waiter))?;
    Some(Awaited { kind, address, holdings: in_the_way(holds, address, kind) })
}

/// glibc's waiters sleep on the small numbers at offsets 8 and 12, or as readers on the state at the lock's start.
fn unnoted(holds: &Holds, waiter: &Waiter) -> Option<(ResourceKind, u64)> {
    const ONE_READER: u32 = 8;
    let (thread, futex) = waiter.blocked?;
    let way = holds.way_in(thread.tid)?;
    let kinds =
        [("pthread_rwlock_*rdlock", ResourceKind::ReadLock), ("pthread_rwlock_*wrlock", ResourceKind::WriteLock)];
    let (_, kind) = kinds.into_iter().find(|&(function, _)| way.has(&[function]))?;
    holds.scene.image.module_at(thread.registers.pc?).filter(|module| module.name().starts_with("libc.so.6"))?;
    Some((kind, if futex.expected >= ONE_READER { futex.address } else { (futex.address & !7).wrapping_sub(8) }))
}

/// glibc's `pthread_rwlock_t` starts with eight times its number of readers, and has its writer's tid at offset 24.
fn in_the_way(holds: &Holds, lock: u64, wanted: ResourceKind) -> Vec<Holding> {
    let bytes = holds.scene.memory.read(lock, 28).unwrap_or_default();
    let (reader_count, writer) = (bytes.u32_at(0).map(|state| state >> 3), bytes.u32_at(24).map(InnerTid));
    let is_the_writer = |hold: &&Hold| !hold.is_for_reading && Some(hold.tid) == writer;
    if let Some(hold) = holds.on(lock).iter().rfind(is_the_writer) {
        return vec![holds.holding(hold, true)];
    }
    let is_live =
        |tid: &InnerTid| holds.scene.process.threads.iter().any(|thread| holds.scene.inner_tid(thread) == *tid);
    if let Some(tid) = writer.filter(is_live) {
        return vec![Holding { tid, is_confirmed: true, ..Holding::default() }];
    }
    let noted_writer = holds.latest_exclusive(lock).map(|hold| holds.holding(hold, false));
    if wanted == ResourceKind::ReadLock {
        return noted_writer.into_iter().collect();
    }
    let are_confirmed = noted_writer.is_none() && reader_count == Some(holds.on(lock).len() as u32);
    let readers = holds.on(lock).iter().filter(|hold| hold.is_for_reading).take(MAX_READERS);
    readers.map(|hold| holds.holding(hold, are_confirmed)).chain(noted_writer).collect()
}
