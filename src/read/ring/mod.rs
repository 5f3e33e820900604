//! Finds each recorder's rings and reads them into one neutral event type.

mod clocks;
pub mod funtrace;
mod jumps;
pub mod layout;
mod native;
mod rewind;
mod slots;
pub mod tail_calls;
pub mod xray;

use std::fmt::Display;

use crate::base::diagnostic::{Diagnostic, NO_RINGS, RING_NOT_SAVED};
use crate::format::ring::history::Roots;
use crate::format::ring::{SanitizerError, guard};
use crate::model::capture::Recording;
use crate::model::facts::Signal;
use crate::model::ids::{InnerTid, Pid};
use crate::read::image::{Identity, Image};
use crate::read::target::{Fault, FaultCause, Memory, Moment, Process};

pub use layout::LayoutFile;

/// The reader of each recorder. Their order is that of a thread's lanes, and decides nothing else.
const RECORDERS: &[fn(&Source) -> Rings] = &[native::read, funtrace::read, xray::read, layout::read];

pub struct Source<'a> {
    pub process: &'a Process,
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
    pub layouts: &'a [LayoutFile],
}

/// What one recorder's reader found, or all of them together.
#[derive(Default)]
pub struct Rings {
    pub recordings: Vec<Recording>,
    /// What the recorder noted about its process. Only coretrace's own recorder keeps notes.
    pub notes: Option<ProcessNotes>,
    pub history: Option<Roots>,
    /// Libraries that were unloaded, at the made-up addresses that their events now have.
    pub unloaded: Vec<Identity>,
    pub diagnostics: Vec<Diagnostic>,
    /// Says that the recorder is built in and not running. That is only worth saying if no other recorder is running.
    pub idle: Option<Diagnostic>,
}

/// What a recorder knows of its process. A ring file holds nothing else about the process.
#[derive(Default)]
pub struct ProcessNotes {
    pub pid: Option<Pid>,
    pub command: Option<String>,
    pub crash: Option<Crash>,
    pub crash_pc: Option<u64>,
    /// The fatal signals that other threads took while the first was being handled.
    pub later_crashes: Vec<Crash>,
    /// Each thread's latest fault, if a handler of the program has been at work on it ever since.
    pub handled_faults: Vec<HandledFault>,
    pub sanitizer_error: Option<SanitizerError>,
    pub guard: Option<Box<guard::Notes>>,
    /// Whether the process died of SIGTERM.
    pub was_terminated: bool,
    pub snapshot: Option<Snapshot>,
    /// The moment of the crash or of the snapshot.
    pub end: Option<Moment>,
    pub loaded: Vec<Identity>,
    /// The libraries that were unloaded, at their real addresses, each with the ticks of its unloading.
    pub unloaded: Vec<(u64, Identity)>,
}

impl Rings {
    /// The result of a reader that found its recorder and could read nothing.
    fn unreadable(why: Diagnostic) -> Self {
        Self { diagnostics: vec![why], ..Self::default() }
    }

    pub fn crash(&self) -> Option<Crash> {
        self.notes.as_ref()?.crash
    }
}

/// The moment and the window of a snapshot. Only the file that `coretrace_snapshot` writes has them.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub ticks: u64,
    pub window_ns: Option<u64>,
}

/// The fatal signal, as a recorder saw it.
#[derive(Clone, Copy)]
pub struct Crash {
    pub ticks: u64,
    pub tid: InnerTid,
    /// The signal, or `None` for a Rust panic.
    pub signal: Option<Signal>,
    /// The address of its `ucontext_t`, if the thread is still in the recorder's handler.
    pub context: Option<u64>,
}

/// A fault that the recorder saw on its way to a handler of the program.
#[derive(Clone, Copy)]
pub struct HandledFault {
    pub ticks: u64,
    pub tid: InnerTid,
    pub pc: u64,
    pub signal: Signal,
    /// Whether the handler has returned, as the thread's last recorded act.
    pub has_returned: bool,
}

/// Runs every recorder's reader, each by itself, and then relates their clocks.
pub fn read(source: &Source) -> Rings {
    let mut all = Rings::default();
    for rings in RECORDERS.iter().map(|read| read(source)) {
        all.recordings.extend(rings.recordings);
        all.unloaded.extend(rings.unloaded);
        all.diagnostics.extend(rings.diagnostics);
        all.history = all.history.or(rings.history);
        (all.notes, all.idle) = (all.notes.or(rings.notes), all.idle.or(rings.idle));
    }
    let end = all.notes.as_ref().and_then(|notes| notes.end).unwrap_or(source.process.stopped);
    let crash = all.crash();
    clocks::share(&mut all.recordings, end, crash);
    // A process that `coretrace run` only watches has a registry, which lists no module and no thread.
    let is_only_watched = all.notes.as_ref().is_some_and(|notes| notes.loaded.is_empty())
        && all.recordings.iter().all(|each| each.is_native() && each.histories.is_empty());
    let has_no_rings = all.recordings.is_empty() || is_only_watched;
    all.diagnostics.extend(all.idle.take().filter(|_| has_no_rings));
    if has_no_rings && all.diagnostics.is_empty() {
        all.diagnostics.push(without_rings(source, is_only_watched));
    }
    all
}

fn without_rings(source: &Source, is_only_watched: bool) -> Diagnostic {
    let note = NO_RINGS.because("No trace rings were found, so there are stacks but no calls.");
    let symbols = [native::REGISTRY_SYMBOL, funtrace::STATE_SYMBOL];
    let mut holders = symbols.iter().flat_map(|symbol| source.image.variables(symbol)).map(|(module, _)| module);
    // The library that `coretrace run` preloads has a recorder too, which is not meant to start.
    if let Some(module) = holders.find(|module| !(is_only_watched && module.is_language_runtime())) {
        note.with_remedy(match module.identity.is_program || module.is_language_runtime() {
            true => "The program has a recorder, which had not started yet or found no memory. Go by the stacks.",
            false => "A library has a recorder that did not start. If dlmopen loads it, build the program with `coretrace cc` too.",
        })
    } else if source.image.program().is_some_and(|program| program.binary().is_none()) {
        let remedy =
            format!("If the program has a recorder, its missing file would lead to the rings. {}", note.remedy);
        note.with_remedy(remedy)
    } else {
        note
    }
}

/// Says that `what` cannot be read, with the remedy for the reason.
fn not_saved(what: impl Display, fault: Fault) -> Diagnostic {
    let note = RING_NOT_SAVED.because(format!("{what}: {fault}."));
    if fault.cause == FaultCause::Cut { note.with_remedy("Use the whole core.") } else { note }
}

/// The rate, unless it must be damage: counters run between a megahertz and a hundred gigahertz.
fn plausible_rate(ticks_per_second: u64) -> Option<u64> {
    (1_000_000..100_000_000_000).contains(&ticks_per_second).then_some(ticks_per_second)
}
