//! Finds each recorder's rings and reads them into one neutral event type.

mod clocks;
pub mod funtrace;
mod jumps;
mod layout;
mod native;
mod slots;
mod xray;

use crate::base::diagnostic::{Diagnostic, NO_RINGS};
use crate::model::capture::Recording;
use crate::model::facts::Signal;
use crate::read::image::{Identity, Image};
use crate::read::target::{Memory, Moment, Process};

pub use layout::LayoutFile;
pub use native::read_counts;

/// Adding a recorder takes a module and a line here.
const RECORDERS: &[fn(&Source, &mut Findings)] = &[native::read, funtrace::read, xray::read, layout::read];

pub struct Source<'a> {
    pub process: &'a Process,
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
    pub layouts: &'a [LayoutFile],
}

#[derive(Default)]
pub struct Findings {
    pub recordings: Vec<Recording>,
    pub crash: Option<Crash>,
    /// The crash, the snapshot or the stop.
    pub end: Moment,
    /// What the recorder knows of the process, for an input that holds nothing else.
    pub pid: Option<u32>,
    pub command: Option<String>,
    pub loaded: Vec<Identity>,
    pub snapshot: Option<Snapshot>,
    /// Libraries that were unloaded, at the made-up addresses that their events now have.
    pub unloaded: Vec<Identity>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Set in the file that `coretrace_snapshot` writes.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub ticks: u64,
    pub window_ns: Option<u64>,
}

/// The fatal signal, as a recorder saw it.
#[derive(Clone, Copy)]
pub struct Crash {
    pub ticks: u64,
    pub tid: u32,
    pub signal: Signal,
    /// The address of its `ucontext_t`, if the thread is still in the recorder's handler.
    pub context: Option<u64>,
}

pub fn read(source: &Source) -> Findings {
    let mut findings = Findings { end: source.process.stopped, ..Findings::default() };
    for read in RECORDERS {
        read(source, &mut findings);
    }
    clocks::share(&mut findings);
    if findings.recordings.is_empty() && findings.diagnostics.is_empty() {
        findings.diagnostics.push(NO_RINGS.because("No trace rings were found, so there are stacks but no calls."));
    }
    findings
}

/// Counters run between a megahertz and a hundred gigahertz.
fn plausible_rate(ticks_per_second: u64) -> Option<u64> {
    (1_000_000..100_000_000_000).contains(&ticks_per_second).then_some(ticks_per_second)
}
