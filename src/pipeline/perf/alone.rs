//! A perf.data without a core: which process is meant, and what its trace alone says of its end.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fate::{Fate, fate, suspects};
use super::{Decoded, Source};
use crate::base::diagnostic::{MORE_PROCESSES, TRACE_ALONE};
use crate::base::error::{Error, Result};
use crate::model::capture::{Capture, CapturedThread, History};
use crate::model::facts::Ending;
use crate::model::ids::{InnerTid, Pid, Tid};
use crate::pipeline::Readout;
use crate::pipeline::capture::capture_of_image;
use crate::read::image::{Image, Locator};
use crate::read::pt::Reach;

/// Other threads run on for less than this after a system call has begun to end their process.
const LONG_WAIT_MS: u64 = 10;
/// How many processes are looked at, from the one that ended last, to find one that crashed.
const MAX_CANDIDATES: usize = 64;
const RECORD_COMMAND: &str = "record with `perf record -e intel_pt/cyc/u --snapshot=e -- COMMAND`";

impl Source<'_> {
    fn nothing_to_read(&self, pid: Option<Pid>) -> Error {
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

    /// How a process ended, and the tids of the threads that may have ended it.
    fn fate_of(&self, pid: Pid, Decoded { threads, space, .. }: &Decoded) -> (Fate, Vec<Tid>) {
        if self.census.end_of(pid).is_none() || !self.file.is_whole {
            return (Fate::Unknown, Vec::new());
        }
        let rate = self.rates.and_then(|rates| rates.ticks_per_second()).unwrap_or(u64::MAX);
        let last_step = threads.iter().map(|thread| thread.last_ticks).max().unwrap_or(0);
        let suspects = suspects(threads, pid, last_step.saturating_sub(rate / 1000 * LONG_WAIT_MS), space.image);
        (fate(&suspects, space.image), suspects.iter().map(|&(tid, _)| tid).collect())
    }

    /// Picks the process to show: the last to die by a signal, or else the last to end. One with neither a trace nor
    /// samples is passed over.
    fn choose(&self, pids: &[Pid], locator: &Arc<Locator>) -> Result<Pid> {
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
            // If the user named a BINARY, only a process of that program is meant.
            if decoded.is_empty() || decoded.space.image.check_named_binary().is_err() {
                continue;
            } else if let (Fate::Died { .. }, _) = self.fate_of(pid, &decoded) {
                return Ok(pid);
            }
            first = first.or(Some(pid));
        }
        first.or(pids.first().copied()).ok_or_else(|| self.nothing_to_read(None))
    }

    pub(super) fn read_alone(&self, wanted: Option<Pid>, reach: Reach, locator: &Arc<Locator>) -> Result<Readout> {
        let mut pids = self.census.processes();
        let pid = wanted.map_or_else(|| self.choose(&pids, locator), Ok)?;
        if !pids.contains(&pid) {
            return Err(Error::new(
                format!("{} has no process {pid}", self.name),
                format!("give --pid one of {}", self.list_processes(&pids)),
            ));
        }
        let mut image = Image::of_identities(Vec::new(), locator.clone())?;
        let decoded = self.decode(pid, &mut image, None, reach);
        decoded.space.image.check_named_binary()?;
        if decoded.is_empty() {
            return Err(self.nothing_to_read(Some(pid)));
        }
        let mut capture = Capture { pid: Some(pid), ..capture_of_image(decoded.space.image) };
        let (fate, suspects) = self.fate_of(pid, &decoded);
        let dying = if let Fate::Died { thread } = fate { thread } else { None };
        if let Some(message) = self.doubt_about_end(pid, &fate, &suspects) {
            capture.diagnostics.push(TRACE_ALONE.because(message));
            capture.ending = Ending::Unexplained;
        }
        let end;
        (capture.crashed_tid, end) = dying.unzip();
        pids.retain(|&other| other != pid);
        if wanted.is_none() && !pids.is_empty() {
            let others =
                if pids.len() == 1 { "another process".into() } else { format!("{} other processes", pids.len()) };
            capture.diagnostics.push(MORE_PROCESSES.because(format!(
                "{} has {others} too: {}.",
                self.name,
                self.list_processes(&pids)
            )));
        }
        let mut stacks: BTreeMap<InnerTid, _> =
            decoded.threads.iter().map(|each| (each.history.tid, each.stack(&decoded.space))).collect();
        let recording = self.finish(decoded, end, &mut capture.diagnostics);
        for History { tid, .. } in recording.histories.iter().filter(|history| !history.has_exited) {
            let thread = |stack| CapturedThread {
                tid: tid.assume_outer(),
                name: None,
                thread_pointer: None,
                inner_tid: None,
                stack,
                blocked_in: None,
            };
            capture.threads.extend(stacks.remove(tid).map(thread));
        }
        capture.recordings.push(recording);
        Ok(Readout::new(capture, image))
    }

    fn doubt_about_end(&self, pid: Pid, fate: &Fate, suspects: &[Tid]) -> Option<String> {
        let died = "The process died without calling exit";
        match fate {
            Fate::Died { thread: Some((tid, _)) } => {
                Some(format!("{died}, probably of a signal in thread {}.", self.list(&[*tid])))
            }
            Fate::Died { thread: None } => Some(format!(
                "{died}, and the trace does not show which thread took the signal. These were running: {}.",
                self.list(suspects)
            )),
            Fate::Unknown if self.rates.is_some() && self.census.end_of(pid).is_some() => {
                Some("The trace does not show how the process ended.".into())
            }
            Fate::Unknown | Fate::Exited => None,
        }
    }
}
