//! Runs the stages that need the process's memory, and gathers their results in a capture.

use super::first_fault::{self, Prospect};
use super::privacy::{Privacy, environment_of, secrets_of, whole_command};
use super::stacks::{Death, Threads, unwind_all};
use super::{ReadOptions, Readout, ctest};
use crate::base::diagnostic::NOT_ANALYSED;
use crate::base::error::Result;
use crate::format::ring::SanitizerError;
use crate::model::capture::{Capture, CapturedThread};
use crate::model::inspection::{Inspection, LaterFault};
use crate::model::waiting::SystemCall;
use crate::read::image::{Image, Locator, Module};
use crate::read::inspect::python::Python;
use crate::read::inspect::{Scene, Strings};
use crate::read::ring::{self, Crash, LayoutFile};
use crate::read::target::startup::Startup;
use crate::read::target::watch_log::WatchLog;
use crate::read::target::{StoppedThread, Target};
use crate::read::unwind::Unwound;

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
    let mut threads = Threads { process, memory: &memory, image, rings: &rings, stacks: &mut stacks };
    let Death { signal, crashed, crashed_tid, in_recorder, faulted, fault_ticks, sanitizer_error } =
        threads.find_death(told, prospect, watch_log);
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
        later_faults: later_faults(rings.notes.as_ref().map_or(&[], |notes| &notes.later_crashes)),
        running_tests: scene.running_tests(&environment),
        ..scene.inspect()
    };
    inspection
        .running_tests
        .extend(startup.as_ref().and_then(|startup| ctest::test_of(process.pid, startup, &environment)));
    scene.name_unloaded_functions(&mut inspection.history, rings.notes.as_ref().map_or(&[], |notes| &notes.unloaded));
    inspection.writers = scene.writers(&inspection, &rings.recordings);
    let sender = signal.and_then(|signal| signal.sender);
    let own_tids = process.threads.iter().map(StoppedThread::own_tid);
    let is_from_outside = sender.is_some_and(|sender| !sender.is_same_process(process.pid, own_tids));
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
    let reused = ring::tail_calls::reused_return_points(
        &rings.recordings,
        stacks.iter().map(|unwound| &unwound.stack),
        |return_address, jump, callee| scene.may_have_called_again(return_address, jump, callee),
    );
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
    ring::tail_calls::reconcile(&mut rings.recordings, &mut threads, &reused);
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
