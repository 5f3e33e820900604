//! Any wait on a futex that no other reader knows: a condition variable, a semaphore, a barrier, a future or a channel.

use super::cleanups::Dropped;
use super::holds::Holds;
use super::system_call::FutexWait;
use super::{Awaited, Waiter, primitives};
use crate::base::bytes::Fields;
use crate::format::ring::history::{CONDITION, TAG_SHIFT, TIMED_CONDITION, address_in};
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;

/// glibc's barrier is the number of arrivals ever, that number when this round began, and the count. The second is the
/// futex.
const FUTEX_IN_BARRIER: u64 = 4;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (thread, futex) = waiter.blocked?;
    let (index, way) = (holds.scene.index_of(thread.tid)?, holds.way_in(thread.tid)?);
    let kind = match primitives::event_of(&way) {
        Some(kind) => kind,
        // A sleep that was stopped once goes on as `restart_syscall` too.
        None if futex.is_restarted || ![libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&futex.command) => {
            return None;
        }
        None => ResourceKind::Word,
    };
    let address = match kind {
        ResourceKind::Condition if matches!(waiter.noted >> TAG_SHIFT, CONDITION | TIMED_CONDITION) => {
            address_in(waiter.noted)
        }
        // These wait on a word of the thread's own.
        ResourceKind::Message | ResourceKind::Room | ResourceKind::Scope | ResourceKind::Unpark => 0,
        _ if way.has(&["parking_lot*"]) => super::rust_lock::parking_key(holds.scene, futex).unwrap_or(0),
        _ => futex.address,
    };
    let other_end = match kind {
        ResourceKind::Message => Dropped::Sender,
        ResourceKind::Room => Dropped::Receiver,
        _ => return Some(Awaited { kind, address, holdings: Vec::new() }),
    };
    let library_frames = 0..way.own_frame.map_or(0, |own| own + 1);
    let holdings = holds.cleanups().of_channel(other_end, |channel| {
        holds.scene.has_in_frames(index, library_frames.clone(), channel) && lists_waiter(holds.scene, channel, futex)
    });
    Some(Awaited { kind, address, holdings })
}

/// Whether a channel has a list of waiters that leads to this futex. A frame may also have a stale pointer to another
/// channel. Each entry of such a list has a context, which points to the thread's record with the futex in it.
fn lists_waiter(scene: &Scene, channel: u64, futex: FutexWait) -> bool {
    const SIZE_OF_CHANNEL: u64 = 512;
    const SIZE_OF_ENTRY: u64 = 24;
    const SIZE_OF_CONTEXT: u64 = 48;
    const SIZE_OF_THREAD: u64 = 128;
    const MAX_WAITERS: u64 = 256;
    let words_at = |address: u64, size: u64| {
        Vec::from_iter(
            (0..size).step_by(8).map_while(|offset| scene.memory.read_u64(address.wrapping_add(offset)).ok()),
        )
    };
    let is_waiters = |context: u64| {
        words_at(context, SIZE_OF_CONTEXT).iter().any(|&thread| futex.address.wrapping_sub(thread) < SIZE_OF_THREAD)
    };
    let members = words_at(channel, SIZE_OF_CHANNEL);
    // A `Vec` has its length after its pointer.
    let mut lists = members.windows(2).filter(|pair| (1..=MAX_WAITERS).contains(&pair[1]));
    lists.any(|list| words_at(list[0], list[1] * SIZE_OF_ENTRY).into_iter().any(is_waiters))
}

/// How many threads have come to one of glibc's barriers in this round, and how many it needs.
pub fn arrivals(scene: &Scene, futex: FutexWait) -> Option<(u32, u32)> {
    let barrier = scene.memory.read(futex.address.wrapping_sub(FUTEX_IN_BARRIER), 12).ok()?;
    let (arrived, count) = (barrier.u32_at(0)?.checked_sub(barrier.u32_at(4)?)?, barrier.u32_at(8)?);
    (barrier.u32_at(4)? == futex.expected && (1..count).contains(&arrived)).then_some((arrived, count))
}
