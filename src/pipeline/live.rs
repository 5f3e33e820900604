//! Reads live processes at one moment, with the shortest pause.

use std::time::Duration;

use super::capture::{Circumstances, capture};
use super::first_fault::Prospect;
use super::peers::Machine;
use super::privacy::Privacy;
use super::{ReadOptions, Readout};
use crate::base::diagnostic::TIMED_OUT;
use crate::base::error::Result;
use crate::format::ring::SanitizerError;
use crate::model::capture::{Capture, CapturedThread};
use crate::model::facts::{Ending, Signal};
use crate::model::ids::Pid;
use crate::read::image::{Image, Locator};
use crate::read::inspect::rehearse;
use crate::read::target::Target;
use crate::read::target::live::{Live, system_calls, while_stopped};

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
    /// The process has sent the signal that kills another process, whose rings end at these ticks.
    Sender(Option<u64>),
}

/// A process whose files have been found, and which still runs.
struct Subject {
    image: Image,
    options: ReadOptions,
}

pub fn read_process(pid: u32, options: ReadOptions, occasion: Occasion) -> Result<Readout> {
    read_processes(vec![(pid, options)], occasion).remove(0)
}

/// No process is let go before all are read, since one that moves on may wake another. The results are in the order of
/// `processes`.
pub fn read_processes(processes: Vec<(u32, ReadOptions)>, occasion: Occasion) -> Vec<Result<Readout>> {
    let pids: Vec<Pid> = processes.iter().map(|&(pid, _)| Pid(pid)).collect();
    let (mut lives, mut subjects, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (pid, options)) in processes.into_iter().enumerate() {
        match prepare(pid, options, occasion) {
            Ok((live, subject)) => {
                lives.push(live);
                subjects.push(subject);
            }
            Err(error) => failures.push((index, error)),
        }
    }
    let seen_calls = if let Occasion::Timeout(_) = occasion { system_calls::watch(&pids) } else { Vec::new() };
    let add_peers = |captures: &mut [Result<(Capture, Privacy)>]| {
        let machine = Machine::default();
        captures.iter_mut().flatten().for_each(|(capture, _)| machine.add_peers(capture));
    };
    // The search for peers covers the whole machine, and a single process need not stand still for it.
    let is_alone = pids.len() == 1;
    let (mut captures, pause) = while_stopped(&Vec::from_iter(&lives), |targets| {
        let read = |(target, subject): (Result<Target>, &mut Subject)| {
            let mut target = target?;
            target.process.seen_calls.clone_from(&seen_calls);
            Ok(subject.capture(&target, occasion))
        };
        let mut captures: Vec<_> = targets.into_iter().zip(&mut subjects).map(read).collect();
        if !is_alone {
            add_peers(&mut captures);
        }
        captures
    });
    if is_alone && matches!(occasion, Occasion::Attach | Occasion::Kill(_) | Occasion::Timeout(_)) {
        add_peers(&mut captures);
    }
    let finish = |(read, subject): (Result<(Capture, Privacy)>, Subject)| {
        let (capture, privacy) = read?;
        Ok(Readout { privacy, ..Readout::new(with_ending(capture, occasion, pause), subject.image) })
    };
    let mut readouts: Vec<_> = captures.into_iter().zip(subjects).map(finish).collect();
    failures.into_iter().for_each(|(index, error)| readouts.insert(index, Err(error)));
    readouts
}

fn prepare(pid: u32, mut options: ReadOptions, occasion: Occasion) -> Result<(Live, Subject)> {
    let live = Live::open(Pid(pid))?;
    let running = live.running()?;
    let mut search = std::mem::take(&mut options.search);
    search.fallbacks = live.file_handles(&running.process);
    let is_attach = matches!(occasion, Occasion::Attach);
    search.defers_downloads = !is_attach;
    let mut image = Image::of_target(&running, Locator::new(search)?)?;
    // A rehearsal while the process still runs loads the symbols, and the memory that the copies will need.
    // A process that is about to die is better stopped at once, before its other threads change more.
    if is_attach {
        capture(&running, &mut image, &options.layouts, Circumstances::default());
        rehearse(&*running.memory, &image, &live.stack_pointers_of_blocked());
    }
    Ok((live, Subject { image, options }))
}

impl Subject {
    fn capture(&mut self, stopped: &Target, occasion: Occasion) -> (Capture, Privacy) {
        let prospect = match occasion {
            Occasion::Failure(_) => Prospect::Exit,
            Occasion::Kill(_) | Occasion::Timeout(_) => Prospect::Kill,
            _ => Prospect::Unknown,
        };
        let circumstances = Circumstances {
            told: if let Occasion::Sanitizer(error) = occasion { Some(error) } else { None },
            is_paused: matches!(occasion, Occasion::Attach | Occasion::Sender(_)),
            prospect,
            watch_log: self.options.watch_log.as_ref(),
            end_ticks: if let Occasion::Sender(ticks) = occasion { ticks } else { None },
        };
        capture(stopped, &mut self.image, &self.options.layouts, circumstances)
    }
}

fn with_ending(mut stopped: Capture, occasion: Occasion, pause: Duration) -> Capture {
    // Names are read only now, since they do not need the process stopped.
    let with_name = |thread: CapturedThread| {
        let (name, inner_tid) = Live::describe_thread(thread.tid);
        CapturedThread { name, inner_tid, ..thread }
    };
    let paused_ns = Some(pause.as_nanos() as u64);
    let (ending, paused_ns, note) = match occasion {
        Occasion::Attach => (Ending::Evident, paused_ns, None),
        Occasion::Crash | Occasion::Sender(_) => (Ending::Evident, None, None),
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
    Capture { ending, paused_ns, threads, diagnostics, ..stopped }
}
