//! Runs the stages that need the process's memory, and gathers their results in a capture.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::first_fault::{self, Prospect};
use super::privacy::{Privacy, environment_of, secrets_of, whole_command};
use super::{ReadOptions, Readout, ctest};
use crate::base::diagnostic::NOT_ANALYSED;
use crate::base::error::Result;
use crate::base::limits::{MAX_FRAMES, MAX_FRAMES_OF_OTHERS};
use crate::format::ring::SanitizerError;
use crate::model::capture::{Capture, CapturedThread, Shadow};
use crate::model::facts::Signal;
use crate::model::ids::InnerTid;
use crate::model::inspection::{Inspection, LaterFault};
use crate::model::waiting::SystemCall;
use crate::read::image::{Image, Locator, Module};
use crate::read::inspect::python::Python;
use crate::read::inspect::{Scene, Strings, sanitizer};
use crate::read::ring::{self, Crash, LayoutFile, Rings};
use crate::read::target::startup::Startup;
use crate::read::target::watch_log::WatchLog;
use crate::read::target::{Memory, Process, StoppedThread, Target};
use crate::read::unwind::{Unwinder, Unwound};

pub fn read_target(target: &Target, ReadOptions { search, layouts, .. }: ReadOptions) -> Result<Readout> {
    let mut image = Image::of_target(target, Locator::new(search)?)?;
    let (capture, privacy) = capture(target, &mut image, &layouts, Circumstances::default());
    Ok(Readout { privacy, ..Readout::new(capture, image) })
}

/// What is known of a live process besides its memory.
#[derive(Clone, Copy, Default)]
pub struct Circumstances<'a> {
    /// A sanitizer's error that the process sent to `coretrace run`, which it may have had no registry to keep in.
    pub told: Option<SanitizerError>,
    /// Whether the process carries on afterwards, so that the pause must be short.
    pub is_paused: bool,
    pub prospect: Prospect,
    pub watch_log: Option<&'a WatchLog>,
    /// When the rings are to end, so that they line up with those of a process that was read earlier.
    pub end_ticks: Option<u64>,
}

/// Reads the rings, the stacks and the facts for findings. Libraries that the process had unloaded join `image`, so
/// that their events get names.
pub fn capture(
    target: &Target,
    image: &mut Image,
    layouts: &[LayoutFile],
    Circumstances { told, is_paused, prospect, watch_log, end_ticks }: Circumstances,
) -> (Capture, Privacy) {
    let process = &target.process;
    let memory = image.fill(&*target.memory);
    let (mut rings, mut stacks) = rayon::join(
        || ring::read(&ring::Source { process, memory: &memory, image, layouts }),
        || unwind_all(process, &memory, image),
    );
    // The recorder's handler is no part of the program's stack, so start again from what the signal interrupted.
    let mut leave_handler = |crash: Crash| {
        let index = thread_with_tid(process, &rings, crash.tid)?;
        let (registers, mut unwinder) = (&process.threads[index].registers, Unwinder::new(process, &memory, image));
        stacks[index] = unwinder.interrupted_stack(registers, crash.context?, MAX_FRAMES)?;
        Some(index)
    };
    let (crash, later_crashes) =
        (rings.crash(), rings.notes.as_ref().map_or(Vec::new(), |notes| notes.later_crashes.clone()));
    let mut in_recorder = crash.and_then(&mut leave_handler);
    later_crashes.iter().for_each(|&later| _ = leave_handler(later));
    mend_stacks(process, &mut Unwinder::new(process, &memory, image), &rings, &mut stacks);

    let noted_error = told.or(rings.notes.as_ref().and_then(|notes| notes.sanitizer_error));
    let mut sanitizer_error = noted_error.as_ref().map(sanitizer::noted);
    if let Some(error) = &mut sanitizer_error {
        // A sanitizer that let the process run on ends it at its exit, which the first thread usually makes. A thread
        // that faulted before then is the dying one instead.
        let faulted = stacks.iter().position(|unwound| unwound.stack.handled_fault.is_some());
        let dying = if error.is_earlier { faulted.or(Some(0)) } else { thread_with_tid(process, &rings, error.tid) };
        if let Some((index, thread)) = dying.and_then(|index| Some((index, process.threads.get(index)?)))
            && sanitizer::take_off_stack(error, &mut stacks[index], image)
        {
            sanitizer::prefer_fault(error, &stacks[index], thread.own_tid());
            in_recorder = Some(index);
        }
    }
    let failed_tid = sanitizer_error.as_ref().filter(|error| !error.is_earlier).map(|error| error.tid);
    let outer_tid = |tid: InnerTid| {
        thread_with_tid(process, &rings, tid).map_or(tid.assume_outer(), |index| process.threads[index].tid)
    };
    let recorded_tid = crash.map(|crash| crash.tid).or(failed_tid).map(outer_tid);
    let (signal, crashed_tid) = (fatal_signal(process, crash), process.crashed_tid.or(recorded_tid));
    let signalled = process.threads.iter().position(|thread| Some(thread.tid) == crashed_tid);
    let end = first_fault::End { process, rings: &rings, signal, signalled, prospect };
    end.recover_left_fault(&Unwinder::new(process, &memory, image), watch_log, &mut stacks);
    end.recover_handled_aborts(image, &mut stacks);
    let faulted = end.faulted_thread(&stacks);
    let fault_ticks = faulted.and_then(|index| end.ticks_of_fault(index, &stacks[index]));
    let (crashed, crashed_tid) =
        (faulted.or(signalled), faulted.map(|index| process.threads[index].tid).or(crashed_tid));
    let startup = Startup::read(process, &memory);
    let environment = environment_of(startup.as_ref(), &memory, image);
    let python = Python::read(process, &memory, image, &environment, &mut stacks);
    let scene = Scene {
        process,
        memory: &memory,
        image,
        stacks: &stacks,
        signal,
        crashed,
        is_paused,
        fault_ticks,
        history: rings.history.as_ref(),
        python: python.as_ref(),
    };
    let secrets = secrets_of(startup.as_ref(), &environment, image);
    let read_values = |strings| scene.values(secrets.as_ref().unwrap_or(&Default::default()), strings);
    // Only `attach` pauses a process, and it does not write for logs.
    let outlines = if is_paused { Vec::new() } else { read_values(Strings::Measured) };
    let mut inspection = Inspection {
        values: read_values(Strings::Quoted),
        sanitizer_error,
        later_faults: later_faults(&later_crashes),
        running_tests: scene.running_tests(&environment),
        ..scene.inspect()
    };
    inspection
        .running_tests
        .extend(startup.as_ref().and_then(|startup| ctest::test_of(process.pid, startup, &environment)));
    scene.name_unloaded_functions(&mut inspection.history, rings.notes.as_ref().map_or(&[], |notes| &notes.unloaded));
    inspection.writers = scene.writers(&inspection, &rings.recordings);
    let is_from_outside = signal.and_then(|signal| signal.sender).is_some_and(|sender| Some(sender) != process.pid);
    if faulted.is_none() && (matches!(prospect, Prospect::Kill) || is_from_outside) {
        scene.examine_hang(&mut inspection.waiting, &rings.recordings);
    }
    let guard = rings.notes.as_ref().and_then(|notes| notes.guard.as_deref());
    inspection.traps = scene.trap_facts(&inspection, guard, watch_log);
    let switched: Vec<u64> = rings.recordings.iter().flat_map(|each| &each.switches).map(|each| each.address).collect();
    inspection.history.unpatched = scene.unpatched_callees(&inspection, &switched);
    inspection.history.call_graph = scene.call_graph(&inspection, &switched);
    inspection.forwarders = scene.forwarders(&inspection, &switched);
    let not_analysed = scene.has_unanalysed_fault().then(|| {
        NOT_ANALYSED.because("On aarch64 the faulting instruction is not analysed, so no finding says which variable was bad, who stored to it, or whether it was read from freed memory.")
    });
    let waits = scene.system_calls(in_recorder);
    drop(memory);
    if let Some((index, ticks)) = faulted.zip(fault_ticks) {
        rings.rewind_to_fault(ticks, process.threads[index].registers.thread_pointer);
    }
    if let Some(ticks) = end_ticks {
        rings.rewind_to_fault(ticks, None);
    }
    rings.diagnostics.extend(faulted.map(|_| first_fault::note()));
    rings.diagnostics.extend(python.iter().flat_map(|python| python.diagnostics.clone()));
    rings.unloaded.into_iter().for_each(|identity| image.add(identity));
    let mut threads: Vec<_> = process.threads.iter().zip(stacks).zip(waits).map(captured_thread).collect();
    ring::tail_calls::reconcile(&mut rings.recordings, &mut threads);
    let capture = Capture {
        pid: process.pid,
        command: whole_command(process, startup.as_ref()),
        signal,
        crashed_tid,
        inspection,
        interpreter: python.map(|python| python.facts),
        threads,
        recordings: rings.recordings,
        diagnostics: process.diagnostics.iter().cloned().chain(rings.diagnostics).chain(not_analysed).collect(),
        ..capture_of_image(image)
    };
    (capture, Privacy { secrets, outlines, ..Privacy::default() })
}

/// A capture that holds only the program and its modules.
pub fn capture_of_image(image: &Image) -> Capture {
    Capture {
        program: image.program().map(|program| program.identity.path.display().to_string()),
        modules: image.modules().iter().map(Module::facts).collect(),
        ..Capture::default()
    }
}

pub fn later_faults(crashes: &[Crash]) -> Vec<LaterFault> {
    crashes.iter().filter_map(|crash| Some(LaterFault { tid: crash.tid, signal: crash.signal? })).collect()
}

fn captured_thread(((thread, unwound), blocked_in): ((&StoppedThread, Unwound), Option<SystemCall>)) -> CapturedThread {
    CapturedThread {
        tid: thread.tid,
        name: thread.name.clone(),
        thread_pointer: thread.registers.thread_pointer,
        inner_tid: thread.inner_tid,
        stack: unwound.stack,
        blocked_in,
    }
}

fn unwind_all(process: &Process, memory: &dyn Memory, image: &Image) -> Vec<Unwound> {
    let unwind = |unwinder: &mut Unwinder, thread: &StoppedThread| {
        unwinder.stack(&thread.registers, max_frames(process, thread))
    };
    process.threads.par_iter().map_init(|| Unwinder::new(process, memory, image), unwind).collect()
}

/// The rings are read while the stacks are unwound, so a stack that needs its thread's open calls is unwound twice.
fn mend_stacks(process: &Process, unwinder: &mut Unwinder, rings: &Rings, stacks: &mut [Unwound]) {
    let living = rings.recordings.iter().flat_map(|recording| &recording.histories).filter(|each| !each.has_exited);
    let shadows: FxHashMap<u64, &Shadow> =
        living.filter_map(|history| history.thread_pointer.zip(history.shadow.as_ref())).collect();
    for (thread, unwound) in process.threads.iter().zip(stacks) {
        if let Some(shadow) = thread.registers.thread_pointer.and_then(|pointer| shadows.get(&pointer)) {
            unwinder.mend(unwound, &shadow.calls, max_frames(process, thread));
        }
    }
}

fn max_frames(process: &Process, thread: &StoppedThread) -> usize {
    let share = (MAX_FRAMES_OF_OTHERS / process.threads.len().max(1)).min(MAX_FRAMES);
    if Some(thread.tid) == process.crashed_tid { MAX_FRAMES } else { share }
}

/// The index among the process's threads of the one for which the recorder stored this tid.
fn thread_with_tid(process: &Process, rings: &Rings, tid: InnerTid) -> Option<usize> {
    // The recorder stored the tid inside the PID namespace, so match the thread by its thread pointer.
    let mut histories = rings.recordings.iter().flat_map(|recording| &recording.histories);
    let history = histories.find(|history| history.tid == tid && !history.has_exited);
    let pointer = history.and_then(|history| history.thread_pointer);
    let has_pointer = |thread: &StoppedThread| pointer.is_some() && thread.registers.thread_pointer == pointer;
    let has_tid = |thread: &StoppedThread| thread.own_tid() == tid;
    process.threads.iter().position(has_pointer).or(process.threads.iter().position(has_tid))
}

/// The input's own signal, unless the recorder saw details of it that the input leaves out.
fn fatal_signal(process: &Process, crash: Option<Crash>) -> Option<Signal> {
    let adds_details =
        |signal: &Signal| process.signal.is_none_or(|known| known.code.is_none() && known.number == signal.number);
    crash.and_then(|crash| crash.signal).filter(adds_details).or(process.signal)
}
