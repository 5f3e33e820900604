//! Reads a live process with the shortest pause.

use std::time::Duration;

use super::capture::{Circumstances, capture};
use super::first_fault::Prospect;
use super::{ReadOptions, Readout};
use crate::base::diagnostic::TIMED_OUT;
use crate::base::error::Result;
use crate::format::ring::SanitizerError;
use crate::model::capture::{Capture, CapturedThread};
use crate::model::facts::{Ending, Signal};
use crate::model::ids::Pid;
use crate::read::image::{Image, Locator};
use crate::read::inspect::rehearse;
use crate::read::target::live::Live;

/// Why a live process is read.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The user asked, and the process carries on afterwards.
    Attach,
    /// The process waits in the recorder's handler for a fatal signal.
    Crash,
    /// The process waits in the recorder at the start of a Rust panic that is likely to end it.
    Panic,
    /// The process waits in the recorder, and a sanitizer will then end it for this error.
    Sanitizer(SanitizerError),
    /// The process is exiting with this status, perhaps in its handler for a fault.
    Failure(i32),
    /// Another process waits in the recorder, and will then send this one the signal.
    Kill(Signal),
    /// The process has outlived this timeout, and is about to be killed.
    Timeout(Duration),
}

pub fn read_process(
    pid: u32,
    ReadOptions { mut search, layouts, watch_log }: ReadOptions,
    occasion: Occasion,
) -> Result<Readout> {
    let live = Live::open(Pid(pid))?;
    let running = live.running()?;
    search.fallbacks = live.file_handles(&running.process);
    let is_attach = matches!(occasion, Occasion::Attach);
    search.defers_downloads = !is_attach;
    let mut image = Image::of_target(&running, Locator::new(search)?)?;
    // A rehearsal while the process still runs loads the symbols, and the memory that the copies will need.
    // A process that is about to die is better stopped at once, before its other threads change more.
    if is_attach {
        capture(&running, &mut image, &layouts, Circumstances::default());
        rehearse(&*running.memory, &image, &live.stack_pointers_of_blocked());
    }
    let told = if let Occasion::Sanitizer(error) = occasion { Some(error) } else { None };
    let prospect = match occasion {
        Occasion::Failure(_) => Prospect::Exit,
        Occasion::Kill(_) | Occasion::Timeout(_) => Prospect::Kill,
        _ => Prospect::Unknown,
    };
    let circumstances = Circumstances { told, is_paused: is_attach, prospect, watch_log: watch_log.as_ref() };
    let ((mut stopped, privacy), pause) =
        live.while_stopped(|stopped| capture(stopped, &mut image, &layouts, circumstances))?;

    // Names are read only now, since they do not need the process stopped.
    let with_name = |thread: CapturedThread| {
        let (name, inner_tid) = Live::describe_thread(thread.tid);
        CapturedThread { name, inner_tid, ..thread }
    };
    let paused_ns = Some(pause.as_nanos() as u64);
    let (ending, paused_ns, note) = match occasion {
        Occasion::Attach => (Ending::Evident, paused_ns, None),
        Occasion::Crash => (Ending::Evident, None, None),
        Occasion::Panic => (Ending::Panicked, None, None),
        Occasion::Sanitizer(_) => (Ending::Sanitized, None, None),
        Occasion::Failure(status) => (Ending::Exited(status as u8), None, None),
        Occasion::Kill(signal) => {
            stopped.signal.get_or_insert(signal);
            (Ending::Evident, None, None)
        }
        Occasion::Timeout(timeout) => {
            let message =
                format!("It was still running after {}, and was killed.", humantime::format_duration(timeout));
            (Ending::TimedOut, paused_ns, Some(TIMED_OUT.because(message)))
        }
    };
    let threads = stopped.threads.into_iter().map(with_name).collect();
    let diagnostics = note.into_iter().chain(stopped.diagnostics).collect();
    let capture = Capture { ending, paused_ns, threads, diagnostics, ..stopped };
    Ok(Readout { privacy, ..Readout::new(capture, image) })
}
