//! The `Mutex` and the `RwLock` of Rust's standard library and of parking_lot. Whoever has a live guard is the holder.

use super::holds::Holds;
use super::system_call::FutexWait;
use super::{Awaited, Waiter};
use crate::base::bytes::Fields;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind::{self, Mutex, ReadLock, WriteLock};
use crate::read::image::Module;
use crate::read::inspect::Scene;

/// The functions in which each kind of lock waits.
const WAITS: [(ResourceKind, &[&str]); 3] = [
    (Mutex, &["std::*Mutex::lock_contended", "parking_lot::*RawMutex::lock_slow"]),
    (
        ReadLock,
        &["std::*RwLock::read_contended", "parking_lot::*::lock_shared_slow", "parking_lot::*::lock_upgradable_slow"],
    ),
    (
        WriteLock,
        &["std::*RwLock::write_contended", "parking_lot::*::lock_exclusive_slow", "parking_lot::*::wait_for_readers"],
    ),
];
/// The standard `RwLock` is its state, and then the word on which writers wait.
const WRITERS_FUTEX: u64 = 4;
/// The low 30 bits of that state count the readers, and are all set under a writer.
const WRITE_LOCKED: u32 = (1 << 30) - 1;
/// parking_lot's state counts the readers above this many flags.
const PARKING_FLAGS: u32 = 4;
/// A parked thread's record starts with its key, a link and two tokens, and then has its futex.
const KEY_BEFORE_FUTEX: u64 = 32;
const MAX_THREADS_SEARCHED: usize = 64;
const FRAMES_SEARCHED: usize = 24;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (thread, futex) = waiter.blocked?;
    let (scene, way) = (holds.scene, holds.way_in(thread.tid)?);
    let &(kind, _) = WAITS.iter().find(|(_, functions)| way.has(functions))?;
    let is_parked = way.has(&["parking_lot*"]);
    let address = match kind {
        Mutex if is_parked => parking_key(scene, futex)?,
        // A writer that waits for readers adds 1 to the key.
        _ if is_parked => parking_key(scene, futex)? & !1,
        WriteLock => futex.address.wrapping_sub(WRITERS_FUTEX),
        _ => futex.address,
    };
    let has_readers = || {
        let state = scene.memory.read(address, 4).ok().and_then(|bytes| bytes.u32_at(0)).unwrap_or(0);
        if is_parked { state >> PARKING_FLAGS != 0 } else { state & WRITE_LOCKED != WRITE_LOCKED }
    };
    // Readers are not in a reader's way.
    if kind == ReadLock && has_readers() {
        return Some(Awaited { kind, address, holdings: Vec::new() });
    }
    let mut holdings = holds.cleanups().of_lock(address);
    if holdings.iter().any(|holding| holding.is_confirmed) {
        holdings.retain(|holding| holding.is_confirmed || kind == WriteLock);
    }
    if holdings.is_empty() {
        holdings = guards_in_scope(holds, address);
    }
    // Of two claims on a lock that only one thread can hold, one is false.
    if holdings.len() > 1 && (kind == Mutex || !has_readers()) {
        holdings.clear();
    }
    Some(Awaited { kind, address, holdings })
}

/// The address of what a thread has parked for.
pub fn parking_key(scene: &Scene, futex: FutexWait) -> Option<u64> {
    let key = scene.memory.read_u64(futex.address.wrapping_sub(KEY_BEFORE_FUTEX)).ok()?;
    scene.process.region_at(key).map(|_| key)
}

/// The threads with a variable that is a guard of the lock, in a frame that can have no landing pad. The debug
/// information does not say whether such a variable has been dropped.
fn guards_in_scope(holds: &Holds, lock: u64) -> Vec<Holding> {
    let scene = holds.scene;
    let can_unwind = scene.image.program().is_some_and(has_unwinder);
    let in_thread = |thread: usize| {
        let frames = &scene.stacks[thread].stack.frames;
        if holds.way_in(scene.process.threads[thread].tid)?.has(&["*Condvar::wait*"]) {
            return None;
        }
        let is_in_runtime = |index: usize| scene.is_in_runtime(frames[index].code_address());
        let lacks_pad =
            |&index: &usize| !can_unwind || frames[index].was_interrupted() || is_in_runtime(index.saturating_sub(1));
        let has_guard = |&index: &usize| {
            scene.own_variables(thread, index).into_iter().any(|(_, variable)| {
                let is_guard = variable.of_type.name().split('<').next().is_some_and(|name| name.ends_with("Guard"));
                if !is_guard {
                    return false;
                }
                let pointer = variable.of_type.find_member(&["lock", "inner_lock", "mutex", "rwlock"]);
                pointer
                    .is_some_and(|pointer| variable.word(scene.memory, pointer.offset).is_ok_and(|word| word == lock))
            })
        };
        let index = (0..frames.len().min(FRAMES_SEARCHED)).filter(lacks_pad).find(has_guard)?;
        Some(Holding {
            tid: scene.inner_tid(&scene.process.threads[thread]),
            frame: Some(frames[index].pc),
            ..Holding::default()
        })
    };
    (0..scene.stacks.len().min(MAX_THREADS_SEARCHED)).filter_map(in_thread).collect()
}

/// A program that is built with `panic=abort` never raises an exception.
fn has_unwinder(program: &Module) -> bool {
    const RAISE: &str = "_Unwind_RaiseException";
    program.defines_function(RAISE)
        || program.binary().is_some_and(|binary| binary.imports().values().any(|name| name == RAISE))
}
