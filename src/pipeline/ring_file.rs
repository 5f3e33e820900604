//! Reads a ring file or a snapshot.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::capture::{capture_of_image, later_faults};
use super::ring_folder::is_in_use;
use super::{Input, Readout, first_fault};
use crate::base::diagnostic::{DEATH_UNSEEN, Diagnostic, RING_FILE_IN_USE};
use crate::base::error::{Error, Result};
use crate::base::files::open_regular;
use crate::model::capture::Capture;
use crate::model::facts::{Ending, Signal};
use crate::model::ids::InnerTid;
use crate::model::inspection::Inspection;
use crate::read::image::{Image, Locator, Search};
use crate::read::inspect::{Scene, sanitizer};
use crate::read::ring::{self, Crash, HandledFault, ProcessNotes, Rings};
use crate::read::target::Target;

/// How a ring file came to be read. The file does not know how its process ended, but whoever found it may.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The user named the file, and may have picked that of a process that still runs.
    Named,
    /// A dead process left the file.
    Left(Witness),
}

/// What was seen of a death from outside.
#[derive(Clone, Copy, Default)]
pub struct Witness {
    pub status: Option<ExitStatus>,
    /// The CPU's counter when the process let go of its file.
    pub ticks: Option<u64>,
}

pub fn read_ring_file(mut target: Target, input: &Input, search: Search) -> Result<Readout> {
    if let Origin::Left(witness) = input.origin {
        target.process.stopped.cpu_ticks = witness.ticks;
    }
    let (process, memory) = (&target.process, &*target.memory);
    let locator = Locator::new(search)?;
    let no_modules = Image::of_identities(Vec::new(), locator.clone())?;
    let mut rings = ring::read(&ring::Source { process, memory, image: &no_modules, layouts: &[] });
    if rings.recordings.is_empty()
        && let Some(trouble) = rings.diagnostics.first()
    {
        return Err(Error::new(format!("cannot read {}: {}", input.name(), trouble.message), &trouble.remedy));
    }
    let mut notes = rings.notes.take().unwrap_or_default();
    prefer_handled_fault(&mut notes, &mut rings, input);
    let image = Image::of_identities(notes.loaded.into_iter().chain(rings.unloaded.drain(..)).collect(), locator)?;
    let sanitizer_error = notes.sanitizer_error.as_ref().map(sanitizer::noted);
    let (signal, ending, note) = match notes.crash {
        None if sanitizer_error.is_some() => (None, Ending::Sanitized, None),
        None if notes.was_terminated => (Some(Signal::plain(libc::SIGTERM)), Ending::Evident, None),
        None if notes.snapshot.is_none() => unrecorded_end(input),
        crash => (crash.and_then(|crash| crash.signal), Ending::Evident, None),
    };
    let failure = sanitizer_error.as_ref().filter(|error| !error.is_earlier);
    let crashed_tid = notes.crash.map(|crash| crash.tid).or(failure.map(|error| error.tid)).map(InnerTid::assume_outer);
    let history = rings.history.as_ref();
    let scene = Scene {
        process,
        memory,
        image: &image,
        stacks: &[],
        signal,
        crashed: None,
        is_paused: false,
        fault_ticks: None,
        history,
        python: None,
    };
    let has_status = matches!(input.origin, Origin::Left(Witness { status: Some(_), .. }));
    let may_be_killed =
        ending == Ending::Unexplained && !has_status || signal.is_some_and(|signal| signal.number == libc::SIGKILL);
    let inspection = Inspection {
        shortages: if may_be_killed { scene.shortages_at_kill() } else { Default::default() },
        final_address: failure.and_then(|error| error.call).or(notes.crash.and(notes.crash_pc)),
        later_faults: later_faults(&notes.later_crashes),
        waiting: scene.noted_waiting(),
        traps: scene.trap_facts(&Inspection::default(), notes.guard.as_deref(), None),
        sanitizer_error,
        ..Inspection::default()
    };
    ring::tail_calls::reconcile(&mut rings.recordings, &mut [], &[]);
    let capture = Capture {
        pid: notes.pid,
        window_ns: notes.snapshot.and_then(|snapshot| snapshot.window_ns),
        command: notes.command,
        signal,
        ending,
        crashed_tid,
        inspection,
        recordings: rings.recordings,
        diagnostics: note.into_iter().chain(rings.diagnostics).collect(),
        ..capture_of_image(&image)
    };
    Ok(Readout::new(capture, image))
}

/// Whether the user has named the ring file of a process that still runs.
fn is_still_written(input: &Input) -> bool {
    matches!(input.origin, Origin::Named) && open_regular(input.path).is_ok_and(|file| is_in_use(&file))
}

/// Makes a fault the crash if the process died in its handler, or of the signal that the handler raised again.
fn prefer_handled_fault(notes: &mut ProcessNotes, rings: &mut Rings, input: &Input) {
    if is_still_written(input) || notes.snapshot.is_some() {
        return;
    }
    let is_the_crash = |fault: &&HandledFault| match notes.crash {
        Some(crash) if crash.tid != fault.tid => false,
        Some(crash) => {
            !fault.has_returned
                || crash.signal.is_some_and(first_fault::is_raised_again)
                || notes.crash_pc == Some(fault.pc)
        }
        None => !fault.has_returned,
    };
    let Some(&HandledFault { ticks, tid, pc, signal, .. }) = notes.handled_faults.iter().find(is_the_crash) else {
        return;
    };
    (notes.crash, notes.crash_pc) = (Some(Crash { ticks, tid, signal: Some(signal), context: None }), Some(pc));
    // Without a stack, the open calls stand for the frames, so the handler's must go.
    rings.rewind_to_fault(ticks, None);
}

/// What can be said of a process whose recorder saw neither its end nor a snapshot.
fn unrecorded_end(input: &Input) -> (Option<Signal>, Ending, Option<Diagnostic>) {
    let status = match input.origin {
        Origin::Named if is_still_written(input) => {
            let message = "The process is still running, and wrote to its rings while they were read.";
            return (None, Ending::Evident, Some(RING_FILE_IN_USE.because(message)));
        }
        Origin::Named => None,
        Origin::Left(witness) => witness.status,
    };
    if let Some(number) = status.and_then(|status| status.signal()) {
        return (Some(Signal::plain(number)), Ending::Evident, None);
    }
    let message = match status.and_then(|status| status.code()) {
        Some(code) => format!("The process ended with status {code} without calling exit."),
        None => "The process ended unannounced, by a signal such as SIGKILL, SIGTERM or SIGPIPE.".into(),
    };
    (None, Ending::Unexplained, Some(DEATH_UNSEEN.because(message)))
}
