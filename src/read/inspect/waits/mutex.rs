//! A pthread mutex. glibc's holds its owner's tid, so it needs no recorder.

use super::holds::Holds;
use super::system_call::FutexWait;
use super::{Awaited, Waiter};
use crate::base::bytes::Fields;
use crate::format::ring::history::MUTEX;
use crate::model::ids::InnerTid;
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;
use crate::read::target::StoppedThread;

const CONTENDED: u32 = 2;
const HAS_WAITERS: u32 = 1 << 31;
const MAX_TID: u32 = 1 << 22;
/// glibc's kinds of mutex and their flags all lie below this.
const MAX_KIND: u32 = 1 << 10;
/// The bits of the kinds that use the count: recursive, robust, and those that inherit or protect a priority.
const COUNTING_KINDS: u32 = 1 | 16 | 32 | 64;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    if let Some((thread, futex)) = waiter.blocked
        && let Some(owner) = owner(holds.scene, thread, futex)
    {
        let holding = holds.of_owner(futex.address, owner);
        let is_loaders =
            holds.scene.image.module_at(futex.address).is_some_and(|module| module.name().starts_with("ld-linux"));
        let kind = if is_loaders { ResourceKind::LoaderLock } else { ResourceKind::Mutex };
        return Some(Awaited { kind, address: futex.address, holdings: vec![holding] });
    }
    let address = waiter.noted_lock(MUTEX)?;
    let holdings = holds.latest_exclusive(address).map(|hold| holds.holding(hold, false)).into_iter().collect();
    Some(Awaited { kind: ResourceKind::Mutex, address, holdings })
}

/// The owner of the mutex that a futex call waits for, if it is one of glibc's. `pthread_mutex_t` is the futex word, a
/// count, the owner, the number of users and the kind.
pub fn owner(scene: &Scene, thread: &StoppedThread, futex: FutexWait) -> Option<InnerTid> {
    if !futex.address.is_multiple_of(8) || is_programs_own_call(scene, thread) {
        return None;
    }
    let mutex = scene.memory.read(futex.address, 20).ok()?;
    let (word, owner, users, kind) = (mutex.u32_at(0)?, mutex.u32_at(8)?, mutex.u32_at(12)?, mutex.u32_at(16)?);
    let names_owner = word == HAS_WAITERS | owner;
    let is_contended = word == futex.expected && (word == CONTENDED || names_owner);
    let is_glibcs_way = match futex.command {
        libc::FUTEX_WAIT => is_contended,
        // glibc uses this command only for a deadline. Rust's locks use it always.
        libc::FUTEX_WAIT_BITSET => is_contended && futex.has_timeout,
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => names_owner,
        _ => false,
    };
    let fields_fit = (1..=MAX_TID).contains(&owner) && (1..=MAX_TID).contains(&users) && kind < MAX_KIND;
    let count_fits = mutex.u32_at(4)? == 0 || kind & COUNTING_KINDS != 0;
    (is_glibcs_way && fields_fit && count_fits).then_some(InnerTid(owner))
}

/// Whether the futex call is known to be the program's own. Any lock that is one word has the same value when it is
/// contended, and the data that follows it may look like an owner. glibc's mutexes never go through `syscall`.
fn is_programs_own_call(scene: &Scene, thread: &StoppedThread) -> bool {
    thread.registers.pc.is_some_and(|pc| scene.image.symbols_at(pc).contains(&"syscall"))
}
