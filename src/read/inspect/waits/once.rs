//! An initialisation that runs once: `pthread_once`, `call_once`, Rust's `Once`, and a function's static variable in C++.
//! The thread that is running it is the holder.

use super::holds::Holds;
use super::{Awaited, Waiter};
use crate::model::capture::UnwoundFrame;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;
use crate::read::inspect::imports::Imports;
use crate::read::inspect::machine::Code;
use crate::read::target::StoppedThread;

const RUSTS_ONCE: &str = "std::sys::sync::once::*Once::*";
const ONCE: &[&str] = &["pthread_once", "__pthread_once*", "call_once", RUSTS_ONCE];
const ACQUIRE: &str = "__cxa_guard_acquire";
const RELEASE: &str = "__cxa_guard_release";
const MAX_THREADS_SEARCHED: usize = 64;
const MAX_FRAMES: usize = 64;

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (thread, futex) = waiter.blocked?;
    let (way, address) = (holds.way_in(thread.tid)?, futex.address);
    // The initialisation itself may wait for something else, in code that is the library's.
    if super::primitives::event_of(&way).is_some() {
        return None;
    }
    if way.has(&[ACQUIRE]) {
        return Some(Awaited { kind: ResourceKind::Static, address, holdings: initialisers(holds.scene, address) });
    }
    if !way.has(ONCE) {
        return None;
    }
    let running = if way.has(&[RUSTS_ONCE]) {
        // Only the frame that runs the initialisation has a pad that changes the word.
        holds.cleanups().of_lock(address).into_iter().next()
    } else {
        runner_in_libc(holds.scene, thread, address)
    };
    Some(Awaited {
        kind: ResourceKind::Once,
        address,
        holdings: Vec::from_iter(running.map(|each| Holding { is_confirmed: true, ..each })),
    })
}

/// The thread with a frame of the C library's function in which `waiter` waits, that has called back and has the word.
fn runner_in_libc(scene: &Scene, waiter: &StoppedThread, word: u64) -> Option<Holding> {
    let is_in_runtime = |frame: &UnwoundFrame| scene.is_in_runtime(frame.code_address());
    let function_of = |frame: &UnwoundFrame| scene.image.function_around(frame.code_address());
    let waiting_in =
        scene.stacks[scene.index_of(waiter.tid)?].stack.frames.iter().take_while(|frame| is_in_runtime(frame));
    let waiting_in: Vec<_> = waiting_in.filter_map(function_of).collect();
    let in_thread = |(index, thread): (usize, &StoppedThread)| {
        let frames = &scene.stacks[index].stack.frames;
        let called_back = frames.iter().take(MAX_FRAMES).position(|frame| !is_in_runtime(frame))?;
        let is_running = |&at: &usize| {
            function_of(&frames[at]).is_some_and(|function| waiting_in.contains(&function))
                && scene.has_in_frames(index, at..at + 2, word)
        };
        let at = (called_back..frames.len().min(MAX_FRAMES)).find(is_running)?;
        Some(Holding { tid: scene.inner_tid(thread), frame: Some(frames[at].pc), ..Holding::default() })
    };
    scene.process.threads.iter().enumerate().take(MAX_THREADS_SEARCHED).find_map(in_thread)
}

/// The thread that has a frame between the acquiring and the release of a static's guard.
fn initialisers(scene: &Scene, guard: u64) -> Vec<Holding> {
    let mut imports = Imports::default();
    for (thread, unwound) in scene.process.threads.iter().zip(scene.stacks).take(MAX_THREADS_SEARCHED) {
        for frame in unwound.stack.frames.iter().take(MAX_FRAMES) {
            if !scene.is_in_own_module(frame.code_address()) {
                continue;
            }
            let Some(code) = scene.code_around(frame.code_address()) else { continue };
            let here = if frame.was_interrupted() { code.index_of(frame.pc) } else { code.call_before(frame.pc) };
            if here.is_some_and(|here| is_initialising(scene, &mut imports, &code, here, guard)) {
                let (tid, frame) = (scene.inner_tid(thread), Some(frame.pc));
                return vec![Holding { tid, is_confirmed: true, frame, ..Holding::default() }];
            }
        }
    }
    Vec::new()
}

fn is_initialising(scene: &Scene, imports: &mut Imports, code: &Code, here: usize, guard: u64) -> bool {
    let mut calls_of = |function: &str| -> Vec<usize> {
        let is_it = |&index: &usize| {
            let call = &code.instructions[index];
            (call.is_call() || code.may_jump_out(index))
                && (imports.name_of(scene, call).is_some_and(|name| name == function)
                    || scene.symbols_of_target(call).contains(&function))
        };
        (0..code.instructions.len()).filter(is_it).collect()
    };
    let mut acquires = calls_of(ACQUIRE);
    acquires.retain(|&call| scene.constant_argument_at(code, call, 0) == Some(guard));
    if acquires.is_empty() || acquires.contains(&here) {
        return false;
    }
    let releases = calls_of(RELEASE);
    let releases: Vec<usize> = releases
        .into_iter()
        .filter(|&call| scene.constant_argument_at(code, call, 0).is_none_or(|each| each == guard))
        .collect();
    let ahead = code.reached_avoiding([here], &acquires);
    !code.reached_avoiding(code.index_of(code.entry), &acquires).contains(&here)
        && releases.iter().any(|release| ahead.contains(release))
}
