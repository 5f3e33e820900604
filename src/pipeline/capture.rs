//! Runs the stages that need the process's memory, and gathers their results in a capture.

use rayon::prelude::*;

use super::{Evidence, ReadOptions};
use crate::base::error::Result;
use crate::base::limits::{MAX_FRAMES, MAX_FRAMES_OF_OTHERS};
use crate::model::capture::{Capture, CapturedThread};
use crate::model::facts::{Signal, Wait};
use crate::read::image::{Image, Locator, Module};
use crate::read::inspect::Scene;
use crate::read::ring::{self, Crash, LayoutFile, Rings};
use crate::read::target::{Memory, Process, StoppedThread, Target};
use crate::read::unwind::{Unwinder, Unwound};

pub fn read_target(target: &Target, ReadOptions { search, layouts }: ReadOptions) -> Result<Evidence> {
    let mut image = Image::of_target(target, Locator::new(search)?)?;
    let capture = capture(target, &mut image, &layouts);
    Ok(Evidence::new(capture, image))
}

/// Libraries that the process had unloaded join `image`, so that their events get names.
pub fn capture(target: &Target, image: &mut Image, layouts: &[LayoutFile]) -> Capture {
    let process = &target.process;
    let memory = image.fill(&*target.memory);
    let (mut rings, mut stacks) = rayon::join(
        || ring::read(&ring::Source { process, memory: &memory, image, layouts }),
        || unwind_all(process, &memory, image),
    );
    let crash = rings.crash();
    let recorded = crash.and_then(|crash| thread_that_crashed(process, &rings, crash));
    let mut in_handler = None;
    // The recorder's handler is no part of the program's stack, so start again from what the signal interrupted.
    if let Some((index, context)) = recorded.zip(crash.and_then(|crash| crash.context))
        && let Some(stack) = Unwinder::new(process, &memory, image).interrupted_stack(
            &process.threads[index].registers,
            context,
            MAX_FRAMES,
        )
    {
        (stacks[index], in_handler) = (stack, Some(index));
    }
    let recorded_tid = recorded.map(|index| process.threads[index].tid).or(crash.map(|crash| crash.tid));
    let (signal, crashed_tid) = (fatal_signal(process, crash), process.crashed_tid.or(recorded_tid));
    let crashed = process.threads.iter().position(|thread| Some(thread.tid) == crashed_tid);
    let scene =
        Scene { process, memory: &memory, image, stacks: &stacks, signal, crashed, history: rings.history.as_ref() };
    let (inspection, waits) = (scene.inspect(), scene.waits(in_handler));
    drop(memory);
    rings.unloaded.into_iter().for_each(|identity| image.add(identity));
    let mut threads: Vec<_> = process.threads.iter().zip(stacks).zip(waits).map(captured_thread).collect();
    ring::tail_calls::reconcile(&mut rings.recordings, &mut threads);
    Capture {
        pid: process.pid,
        command: process.command.clone(),
        signal,
        crashed_tid,
        inspection,
        threads,
        recordings: rings.recordings,
        diagnostics: process.diagnostics.iter().cloned().chain(rings.diagnostics).collect(),
        ..capture_of_image(image)
    }
}

/// A capture that holds only the program and its modules.
pub fn capture_of_image(image: &Image) -> Capture {
    Capture {
        program: image.program().map(|program| program.identity.path.display().to_string()),
        modules: image.modules().iter().map(Module::facts).collect(),
        ..Capture::default()
    }
}

fn captured_thread(((thread, unwound), wait): ((&StoppedThread, Unwound), Option<Wait>)) -> CapturedThread {
    CapturedThread {
        tid: thread.tid,
        name: thread.name.clone(),
        thread_pointer: thread.registers.thread_pointer,
        inner_tid: thread.inner_tid,
        stack: unwound.stack,
        wait,
    }
}

fn unwind_all(process: &Process, memory: &dyn Memory, image: &Image) -> Vec<Unwound> {
    let share = (MAX_FRAMES_OF_OTHERS / process.threads.len().max(1)).min(MAX_FRAMES);
    let unwind = |unwinder: &mut Unwinder, thread: &StoppedThread| {
        unwinder.stack(&thread.registers, if Some(thread.tid) == process.crashed_tid { MAX_FRAMES } else { share })
    };
    process.threads.par_iter().map_init(|| Unwinder::new(process, memory, image), unwind).collect()
}

/// The index among the process's threads of the one in which the recorder saw the fatal signal.
fn thread_that_crashed(process: &Process, rings: &Rings, crash: Crash) -> Option<usize> {
    // The recorder stored the tid inside the PID namespace, so match the crashed thread by its thread pointer.
    let mut histories = rings.recordings.iter().flat_map(|recording| &recording.histories);
    let history = histories.find(|history| history.tid == crash.tid && !history.has_exited);
    let pointer = history.and_then(|history| history.thread_pointer);
    let has_pointer = |thread: &StoppedThread| pointer.is_some() && thread.registers.thread_pointer == pointer;
    process.threads.iter().position(has_pointer).or(process.threads.iter().position(|thread| thread.tid == crash.tid))
}

/// The input's own signal, unless the recorder saw details of it that the input leaves out.
fn fatal_signal(process: &Process, crash: Option<Crash>) -> Option<Signal> {
    let adds_details =
        |signal: &Signal| process.signal.is_none_or(|known| known.code.is_none() && known.number == signal.number);
    crash.and_then(|crash| crash.signal).filter(adds_details).or(process.signal)
}
