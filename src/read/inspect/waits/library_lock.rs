//! The locks that glibc keeps for itself. A stream's names its owner. The others are a bare word, and only a signal
//! handler that has interrupted their holder shows who that is.

use super::holds::Holds;
use super::way_in::WayIn;
use super::{Awaited, Waiter, primitives};
use crate::base::bytes::Fields;
use crate::base::runtime_code::is_c_library;
use crate::model::ids::InnerTid;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;
use crate::read::inspect::history::code::is_allocators;

const CONTENDED: u32 = 2;
const MAX_FRAMES: usize = 64;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (thread, futex) =
        waiter.blocked.filter(|(_, futex)| futex.command == libc::FUTEX_WAIT && !futex.has_timeout)?;
    let (scene, way, address) = (holds.scene, holds.way_in(thread.tid)?, futex.address);
    let is_in_libc = is_c_library(&scene.image.module_at(thread.registers.pc?)?.name());
    if futex.expected != CONTENDED || !is_in_libc || way.has(&["syscall"]) {
        return None;
    }
    // A mutex whose memory names no owner, as one that was overwritten.
    if way.has(primitives::MUTEX.waits) {
        return Some(Awaited { kind: ResourceKind::Mutex, address, holdings: Vec::new() });
    }
    if let Some(tid) = owner_of_stream(scene, address) {
        let holding = Holding { tid, is_confirmed: true, ..Holding::default() };
        return Some(Awaited { kind: ResourceKind::StreamLock, address, holdings: vec![holding] });
    }
    let index = scene.index_of(thread.tid)?;
    let kind =
        if is_in_allocator(scene, index, 0, &way) { ResourceKind::AllocatorLock } else { ResourceKind::LibraryLock };
    Some(Awaited { kind, address, holdings: interrupted_holder(holds, index, kind, &way).into_iter().collect() })
}

/// A stream's lock is the word, a count, and the owner's thread pointer.
fn owner_of_stream(scene: &Scene, lock: u64) -> Option<InnerTid> {
    let owner = scene.memory.read(lock, 16).ok()?.u64_at(8).filter(|&owner| owner != 0)?;
    let live = scene.process.threads.iter().find(|thread| thread.registers.thread_pointer == Some(owner));
    let mut recorded = scene.history.iter().flat_map(|roots| &roots.threads);
    live.map(|thread| scene.inner_tid(thread))
        .or_else(|| Some(InnerTid(recorded.find(|block| block.thread_pointer == owner)?.tid)))
}

/// The code addresses of the frames from `first` up to the program's own.
fn library_frames(scene: &Scene, thread: usize, first: usize, way: &WayIn) -> Vec<u64> {
    let frames = scene.stacks[thread].stack.frames.iter().take(way.own_frame.unwrap_or(first)).skip(first);
    frames.map(|frame| frame.code_address()).collect()
}

fn is_in_allocator(scene: &Scene, thread: usize, first: usize, way: &WayIn) -> bool {
    way.has(&["malloc*", "calloc", "realloc", "free", "cfree"])
        || library_frames(scene, thread, first, way).into_iter().any(|address| is_allocators(scene, address))
}

/// The waiter itself, if a signal has interrupted it in the allocator, or in the very function in which it now waits.
fn interrupted_holder(holds: &Holds, thread: usize, kind: ResourceKind, way: &WayIn) -> Option<Holding> {
    let scene = holds.scene;
    let frames = &scene.stacks[thread].stack.frames;
    let first = frames.iter().take(MAX_FRAMES).position(|frame| frame.is_signal)? + 1;
    let interrupted = holds.ways.out_of_frame(thread, first);
    let functions = |first, way| {
        library_frames(scene, thread, first, way).into_iter().filter_map(|at| scene.image.function_around(at))
    };
    let is_same_lock = match kind {
        ResourceKind::AllocatorLock => is_in_allocator(scene, thread, first, &interrupted),
        _ => functions(first, &interrupted).any(|outer| functions(0, way).any(|inner| inner == outer)),
    };
    if !is_same_lock {
        return None;
    }
    let (tid, frame) = (scene.inner_tid(&scene.process.threads[thread]), frames.get(first)?);
    Some(Holding { tid, frame: Some(frame.pc), ..Holding::default() })
}
