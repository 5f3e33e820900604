//! Reads one process of a perf.data, alone or with the core of the same run.

mod fate;
mod recording;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::capture::{capture, capture_of_image};
use super::{Evidence, Input, ReadOptions};
use crate::base::count::count_of;
use crate::base::diagnostic::{
    Diagnostic, INPUT_CUT, MORE_PROCESSES, RECORDS_LOST, TRACE_ABSENT, TRACE_ALONE, TRACE_TOO_LONG,
};
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_SAMPLES;
use crate::model::capture::{Capture, CapturedThread, History, Recording};
use crate::model::facts::Ending;
use crate::read::image::{Image, Locator, Module};
use crate::read::perf::{Census, Life, PerfFile};
use crate::read::pt::{self, Rates, Reach, Space, Subject, TracedThread};
use crate::read::target::{Memory, Target};
use fate::{Fate, fate};
use recording::{recording, ticks_at};

/// This much is decoded even if it is older than the window, since findings and a quiet thread's last calls need it.
const LEAST_STEPS: usize = 1 << 20;
/// How many processes are looked at, from the one that ended last, to find one that crashed.
const MAX_CANDIDATES: usize = 64;
const RECORD_COMMAND: &str = "record with `perf record -e intel_pt/cyc/u --snapshot=e -- COMMAND`";

/// What to read of a perf.data.
#[derive(Clone, Copy, Default)]
pub struct PerfOptions<'a> {
    /// `None` is the process that crashed, or else the one that ended last.
    pub pid: Option<u32>,
    pub core: Option<&'a Path>,
    /// The window. `None` is as much as the limits allow.
    pub last: Option<Duration>,
}

struct Source<'a> {
    name: String,
    file: PerfFile<'a>,
    census: Census,
    /// `None` if the file has no Intel PT trace.
    rates: Option<Rates>,
}

/// One process, decoded.
struct Decoded<'a> {
    life: Life,
    space: Space<'a>,
    threads: Vec<TracedThread>,
    diagnostics: Vec<Diagnostic>,
}

pub fn read_perf_data(bytes: &[u8], input: &Input, options: ReadOptions) -> Result<Evidence> {
    let name = input.name();
    let file = PerfFile::open(bytes)
        .ok_or_else(|| Error::new(format!("the header of {name} is cut or damaged"), "copy the whole file again"))?;
    let rates = Rates::of(&file).filter(|_| !file.buffers.is_empty());
    let source = Source { name, census: Census::of(&file), file, rates };
    let window = input.perf.last.zip(rates.and_then(|rates| rates.ticks_per_second()));
    let window = window.map_or(u64::MAX, |(last, rate)| (last.as_secs_f64() * rate as f64) as u64);
    let (reach, locator) = (Reach { steps: LEAST_STEPS, window }, Locator::new(options.search)?);
    let Some(path) = input.perf.core else { return source.read_alone(input.perf.pid, reach, &locator) };

    let (target, trouble) = Input { path, ..*input }.open_core()?;
    let mut image = Image::of_target(&target, locator)?;
    let mut capture = capture(&target, &mut image, &options.layouts, None);
    capture.diagnostics.splice(..0, trouble);
    source.join(&mut capture, &mut image, &target, input.perf.pid, reach)?;
    Ok(Evidence::new(capture, image))
}

impl Source<'_> {
    /// Such as `12 (server), 11 (sh)`.
    fn list(&self, pids: &[u32]) -> String {
        const MAX_LISTED: usize = 12;
        let describe = |&pid: &u32| self.census.name_of(pid).map_or(pid.to_string(), |name| format!("{pid} ({name})"));
        let listed: Vec<String> = pids.iter().take(MAX_LISTED).map(describe).collect();
        listed.join(", ") + if pids.len() > MAX_LISTED { ", ..." } else { "" }
    }

    fn nothing_to_read(&self, pid: Option<u32>) -> Error {
        let name = &self.name;
        match (self.rates, pid) {
            _ if !self.file.is_whole || !self.census.is_whole => Error::new(
                format!("{name} is cut or damaged before anything that can be shown"),
                "copy the whole file again",
            ),
            (None, _) => Error::new(
                format!("{name} has no Intel PT trace, no last branch records and no samples of misses or faults"),
                RECORD_COMMAND,
            ),
            (Some(_), Some(pid)) => Error::new(
                format!("{name} has no trace of process {pid} in user code"),
                "pick another with --pid, or record with a larger buffer, as in -m,16M",
            ),
            (Some(_), None) => {
                Error::new(format!("the trace in {name} is of no process that the file describes"), RECORD_COMMAND)
            }
        }
    }

    fn decode<'a>(&self, pid: u32, image: &'a mut Image, memory: Option<&'a dyn Memory>, reach: Reach) -> Decoded<'a> {
        let life = Life::of(&self.file, &self.census, pid);
        let shifts = image.add_recorded(&life.mappings);
        let space = Space::new(image, memory, &life.mappings, &shifts, |time| ticks_at(self.rates, time));
        let subject = |rates| Subject { file: &self.file, census: &self.census, space: &space, rates, pid };
        let (threads, diagnostics) =
            self.rates.map(|rates| pt::read(&subject(rates), &life, reach)).unwrap_or_default();
        Decoded { life, space, threads, diagnostics }
    }

    fn fate_of(&self, pid: u32, decoded: &Decoded) -> Fate {
        fate(&decoded.threads, self.census.end_of(pid).is_some() && self.file.is_whole, decoded.space.image)
    }

    /// The last to die by a signal, or else the last to end, of those that left anything to show.
    fn choose(&self, pids: &[u32], locator: &Arc<Locator>) -> Result<u32> {
        if let [only] = pids {
            return Ok(*only);
        }
        let mut first = None;
        for &pid in pids.iter().take(MAX_CANDIDATES) {
            if first.is_some() && (self.rates.is_none() || self.census.end_of(pid).is_none()) {
                break;
            }
            let mut image = Image::of_identities(Vec::new(), locator.clone())?;
            let decoded = self.decode(pid, &mut image, None, Reach { steps: 1, window: 0 });
            // BINARY says which program is meant.
            if decoded.is_empty() || decoded.space.image.check_named_binary().is_err() {
                continue;
            } else if let Fate::Died(_) = self.fate_of(pid, &decoded) {
                return Ok(pid);
            }
            first = first.or(Some(pid));
        }
        first.or(pids.first().copied()).ok_or_else(|| self.nothing_to_read(None))
    }

    fn read_alone(&self, wanted: Option<u32>, reach: Reach, locator: &Arc<Locator>) -> Result<Evidence> {
        let mut pids = self.census.processes();
        let pid = wanted.map_or_else(|| self.choose(&pids, locator), Ok)?;
        if !pids.contains(&pid) {
            return Err(Error::new(
                format!("{} has no process {pid}", self.name),
                format!("give --pid one of {}", self.list(&pids)),
            ));
        }
        let mut image = Image::of_identities(Vec::new(), locator.clone())?;
        let decoded = self.decode(pid, &mut image, None, reach);
        decoded.space.image.check_named_binary()?;
        if decoded.is_empty() {
            return Err(self.nothing_to_read(Some(pid)));
        }
        let mut capture = Capture { pid: Some(pid), ..capture_of_image(decoded.space.image) };
        let mut end = None;
        match self.fate_of(pid, &decoded) {
            Fate::Died(stops) => {
                let tids: Vec<u32> = stops.iter().map(|&(tid, _)| tid).collect();
                let which = if tids.len() == 1 { "thread" } else { "one of the threads" };
                let message = format!(
                    "The process died without calling exit, probably of a signal in {which} {}.",
                    self.list(&tids)
                );
                capture.diagnostics.push(TRACE_ALONE.because(message));
                capture.ending = Ending::Unexplained;
                if let [(tid, stop)] = &stops[..] {
                    (capture.crashed_tid, end) = (Some(*tid), Some(stop.ticks));
                }
            }
            Fate::Unknown if self.rates.is_some() && self.census.end_of(pid).is_some() => {
                capture.diagnostics.push(TRACE_ALONE.because("The trace does not show how the process ended."));
                capture.ending = Ending::Unexplained;
            }
            Fate::Unknown | Fate::Exited => {}
        }
        pids.retain(|&other| other != pid);
        if wanted.is_none() && !pids.is_empty() {
            let others =
                if pids.len() == 1 { "another process".into() } else { format!("{} other processes", pids.len()) };
            capture.diagnostics.push(MORE_PROCESSES.because(format!(
                "{} has {others} too: {}.",
                self.name,
                self.list(&pids)
            )));
        }
        let mut stacks: BTreeMap<u32, _> =
            decoded.threads.iter().map(|each| (each.history.tid, each.stack(&decoded.space))).collect();
        let recording = self.finish(decoded, end, &mut capture.diagnostics);
        for History { tid, .. } in recording.histories.iter().filter(|history| !history.has_exited) {
            let thread = |stack| CapturedThread {
                tid: *tid,
                name: None,
                thread_pointer: None,
                inner_tid: None,
                stack,
                wait: None,
            };
            capture.threads.extend(stacks.remove(tid).map(thread));
        }
        capture.recordings.push(recording);
        Ok(Evidence::new(capture, image))
    }

    /// Adds the trace to the capture of a core.
    fn join(
        &self,
        capture: &mut Capture,
        image: &mut Image,
        target: &Target,
        wanted: Option<u32>,
        reach: Reach,
    ) -> Result<()> {
        let (name, pids) = (&self.name, self.census.processes());
        let another_run = |why: String| {
            Error::new(
                format!("the core is not of the run that {name} recorded: {why}"),
                "give that run's core, or leave out --core",
            )
        };
        let pid = wanted.or(capture.pid).unwrap_or_default();
        if !pids.contains(&pid) || capture.pid != Some(pid) {
            let recorded = self.list(&wanted.map_or(pids, |pid| vec![pid]));
            return Err(another_run(format!(
                "it is of process {}, and not of {recorded}",
                capture.pid.unwrap_or_default()
            )));
        }
        let mut decoded = self.decode(pid, image, Some(&*target.memory), reach);
        let program = decoded.life.mappings.first().map(|mapping| mapping.file.range.start);
        if program.is_some_and(|start| decoded.space.in_image(start, 0) != start) {
            return Err(another_run("it has another program, or has it at another address".into()));
        }
        for thread in &mut decoded.threads {
            let stopped = target.process.threads.iter().find(|each| each.tid == thread.history.tid);
            stopped.and_then(|each| each.registers.pc).into_iter().for_each(|address| thread.end_at(address));
        }
        let crashed = decoded.threads.iter().find(|thread| Some(thread.history.tid) == capture.crashed_tid);
        let end = crashed.and_then(|thread| Some(thread.stop.as_ref()?.ticks));
        capture.modules = decoded.space.image.modules().iter().map(Module::facts).collect();
        if decoded.is_empty() {
            capture.diagnostics.push(TRACE_ABSENT.because(format!("{name} has no trace of process {pid}.")));
        } else {
            capture.diagnostics.retain(|diagnostic| diagnostic.code != "no-rings");
            let recording = self.finish(decoded, end, &mut capture.diagnostics);
            capture.recordings.insert(0, recording);
        }
        Ok(())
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
