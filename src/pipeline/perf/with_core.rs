//! A perf.data with the core of the same run.

use super::{Core, Source};
use crate::base::diagnostic::{NO_RINGS, TRACE_ABSENT};
use crate::base::error::{Error, Result};
use crate::model::capture::Capture;
use crate::model::ids::Pid;
use crate::read::image::{Image, Module};
use crate::read::pt::Reach;
use crate::read::target::Target;

impl Source<'_> {
    /// Adds the trace to the capture of a core.
    pub(super) fn join(
        &self,
        capture: &mut Capture,
        image: &mut Image,
        target: &Target,
        wanted: Option<Pid>,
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
            let recorded = self.list_processes(&wanted.map_or(pids, |pid| vec![pid]));
            return Err(another_run(format!(
                "it is of process {}, and not of {recorded}",
                capture.pid.unwrap_or_default()
            )));
        }
        let mut decoded =
            self.decode(pid, image, Some(Core { memory: &*target.memory, threads: &capture.threads }), reach);
        let program = decoded.life.mappings.first().map(|mapping| mapping.file.range.start);
        if program.is_some_and(|start| decoded.space.in_image(start, 0) != start) {
            return Err(another_run("it has another program, or has it at another address".into()));
        }
        for thread in &mut decoded.threads {
            let stopped = target.process.threads.iter().find(|each| each.tid == thread.history.tid.assume_outer());
            stopped.and_then(|each| each.registers.pc).into_iter().for_each(|address| thread.end_at(address));
        }
        let crashed =
            decoded.threads.iter().find(|thread| Some(thread.history.tid.assume_outer()) == capture.crashed_tid);
        let end = crashed.and_then(|thread| Some(thread.stop.as_ref()?.ticks));
        capture.modules = decoded.space.image.modules().iter().map(Module::facts).collect();
        if decoded.is_empty() {
            capture.diagnostics.push(TRACE_ABSENT.because(format!("{name} has no trace of process {pid}.")));
        } else {
            capture.diagnostics.retain(|diagnostic| !NO_RINGS.is_kind_of(diagnostic));
            let recording = self.finish(decoded, end, &mut capture.diagnostics);
            capture.recordings.insert(0, recording);
        }
        Ok(())
    }
}
