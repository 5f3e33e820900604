//! Reads one process of a perf.data, alone or with the core of the same run.

mod alone;
mod fate;
mod recording;
mod with_core;

use std::path::Path;
use std::time::Duration;

use super::capture::{Circumstances, capture};
use super::{Input, ReadOptions, Readout};
use crate::base::count::count_of;
use crate::base::diagnostic::{Diagnostic, INPUT_CUT, RECORDS_LOST, TRACE_ABSENT, TRACE_TOO_LONG};
use crate::base::error::{Error, Result};
use crate::base::files::Contents;
use crate::base::limits::MAX_SAMPLES;
use crate::model::capture::{CapturedThread, Recording};
use crate::model::ids::{Pid, Tid};
use crate::read::image::{Image, Locator};
use crate::read::perf::{Census, Life, PerfFile};
use crate::read::pt::{self, Rates, Reach, Space, Subject, TracedThread};
use crate::read::target::Memory;
use recording::{recording, ticks_at};

/// This many steps are decoded even beyond the window, since findings and a quiet thread's last calls need them.
const LEAST_STEPS: usize = 1 << 20;

/// What to read of a perf.data.
#[derive(Clone, Copy, Default)]
pub struct PerfOptions<'a> {
    /// The process to read. `None` picks the one that crashed, or else the one that ended last.
    pub pid: Option<u32>,
    pub core: Option<&'a Path>,
    /// How far back to decode. `None` decodes as much as the limits allow.
    pub last: Option<Duration>,
}

struct Source<'a> {
    name: String,
    file: PerfFile<'a>,
    census: Census,
    /// `None` if the file has no Intel PT trace.
    rates: Option<Rates>,
}

/// What a core of the same run adds to the decoding.
struct Core<'a, 'b> {
    memory: &'a dyn Memory,
    threads: &'b [CapturedThread],
}

/// One process, decoded.
struct Decoded<'a> {
    life: Life,
    space: Space<'a>,
    threads: Vec<TracedThread>,
    diagnostics: Vec<Diagnostic>,
}

pub fn read_perf_data(bytes: &dyn Contents, input: &Input, options: ReadOptions) -> Result<Readout> {
    let name = input.name();
    let file = PerfFile::open(bytes)
        .ok_or_else(|| Error::new(format!("the header of {name} is cut or damaged"), "copy the whole file again"))?;
    let rates = if file.buffers.is_empty() { None } else { Rates::of(&file) };
    let source = Source { name, census: Census::of(&file), file, rates };
    let window = input.perf.last.zip(rates.and_then(|rates| rates.ticks_per_second()));
    let window = window.map_or(u64::MAX, |(last, rate)| (last.as_secs_f64() * rate as f64) as u64);
    let (reach, locator) = (Reach { steps: LEAST_STEPS, window }, Locator::new(options.search)?);
    let Some(path) = input.perf.core else { return source.read_alone(input.perf.pid.map(Pid), reach, &locator) };

    let (target, trouble) = Input { path, ..*input }.open_core()?;
    let mut image = Image::of_target(&target, locator)?;
    let (mut capture, privacy) = capture(&target, &mut image, &options.layouts, Circumstances::default());
    capture.diagnostics.splice(..0, trouble);
    source.join(&mut capture, &mut image, &target, input.perf.pid.map(Pid), reach)?;
    Ok(Readout { privacy, ..Readout::new(capture, image) })
}

impl Source<'_> {
    fn list_processes(&self, pids: &[Pid]) -> String {
        self.list(&pids.iter().map(|pid| pid.first_thread()).collect::<Vec<_>>())
    }

    /// Lists threads with their names for a message, such as `12 (server), 11 (sh)`.
    fn list(&self, tids: &[Tid]) -> String {
        const MAX_LISTED: usize = 12;
        let describe = |&tid: &Tid| self.census.name_of(tid).map_or(tid.to_string(), |name| format!("{tid} ({name})"));
        let listed: Vec<String> = tids.iter().take(MAX_LISTED).map(describe).collect();
        listed.join(", ") + if tids.len() > MAX_LISTED { " and more" } else { "" }
    }

    fn decode<'a>(&self, pid: Pid, image: &'a mut Image, core: Option<Core<'a, '_>>, reach: Reach) -> Decoded<'a> {
        let life = Life::of(&self.file, &self.census, pid);
        let (memory, in_core) = core.map_or((None, &[][..]), |core| (Some(core.memory), core.threads));
        let shifts = image.add_recorded(&life.mappings);
        let space = Space::new(image, memory, &life.mappings, &shifts, |time| ticks_at(self.rates, time));
        let subject = |rates| Subject { file: &self.file, census: &self.census, space: &space, rates, pid };
        let (threads, diagnostics) =
            self.rates.map(|rates| pt::read(&subject(rates), &life, in_core, reach)).unwrap_or_default();
        Decoded { life, space, threads, diagnostics }
    }

    fn finish(&self, decoded: Decoded, end: Option<u64>, diagnostics: &mut Vec<Diagnostic>) -> Recording {
        let (name, Decoded { life, space, threads, diagnostics: of_trace }) = (&self.name, decoded);
        let cut = (!self.file.is_whole || !self.census.is_whole).then(|| {
            let note = INPUT_CUT
                .because(format!("{name} is cut or damaged, and is read up to there. What came later is missing."));
            note.with_remedy("Copy the whole file. perf leaves it cut if it is killed, or if the disk is full.")
        });
        let lost = (self.census.has_lost_records).then(|| {
            RECORDS_LOST
                .because("The kernel dropped some records, so libraries, samples and context switches may be missing.")
        });
        let untraced = threads.is_empty().then(|| {
            TRACE_ABSENT.because(format!("{name} has samples of this process and no trace, so there are no calls."))
        });
        let limited = life.has_more_samples.then(|| {
            let note = TRACE_TOO_LONG.because(format!("Only the last {} are read.", count_of(MAX_SAMPLES, "sample")));
            note.with_remedy("Read them all with `perf report`.")
        });
        diagnostics.extend([cut, lost, untraced, limited].into_iter().flatten().chain(of_trace));
        recording(threads, &life, &self.census, &space, self.rates, end)
    }
}

impl Decoded<'_> {
    fn is_empty(&self) -> bool {
        self.threads.is_empty() && self.life.samples.is_empty()
    }
}
