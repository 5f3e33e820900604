//! One run of the command, with its traps.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::Inquiry;
use super::streams::{self, Input};
use crate::base::error::Result;
use crate::launch::record::Guard;
use crate::launch::supervise::{CommandEnd, Plan, Start, Supervisor, Watcher};
use crate::model::facts::Ending;
use crate::model::timeline::Timeline;
use crate::pipeline::Readout;

/// How many crashes of a later run are kept, to find the reported process among them.
const MAX_CRASHES_KEPT: usize = 8;

#[derive(Clone, Default)]
pub struct Setup {
    /// Only the first run's output is shown.
    pub is_first: bool,
    pub is_unrecorded: bool,
    /// Whether the run is to repeat a hang, so that its timeout is what is wanted.
    pub expects_hang: bool,
    pub has_random_addresses: bool,
    /// Whether the program has a Python that would refuse to start without its own allocator.
    pub needs_python_pools: bool,
    pub guard: Option<Guard>,
    pub plan: Option<Plan>,
    pub timeout: Option<Duration>,
}

pub struct Attempt {
    pub outcome: CommandEnd,
    pub crashes: Vec<Crash>,
    /// How many deaths were not expected.
    pub deaths: usize,
    pub duration: Duration,
    pub is_refused: bool,
    pub interruption: Option<i32>,
}

pub struct Crash {
    pub readout: Readout,
    pub timeline: Timeline,
    pub start: Option<Start>,
    pub lifetime: Duration,
}

/// Where the system refuses, as Docker does, words are found again by their distances from what moves.
fn fix_addresses(command: &mut Command) {
    const ONLY_ASK: libc::c_ulong = 0xffff_ffff;
    // SAFETY: `personality` is a bare system call that takes no pointer, and so is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::personality((libc::personality(ONLY_ASK) | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
            Ok(())
        })
    };
}

fn set_unless_given(command: &mut Command, name: &str, value: &str) {
    if std::env::var_os(name).is_none() {
        command.env(name, value);
    }
}

impl Inquiry<'_> {
    fn prepare(&self, setup: &Setup) -> Result<Command> {
        let mut command = (self.command)(!setup.is_unrecorded, false)?;
        command.env("CORETRACE_ANNOUNCE", "1");
        // Python's hashes, and so the order of its allocations, are random unless this is set.
        set_unless_given(&mut command, "PYTHONHASHSEED", "1");
        match &setup.guard {
            Some(guard) => {
                guard.apply_to(&mut command);
                // Python's own allocator hides its objects from the guard.
                if !setup.needs_python_pools {
                    set_unless_given(&mut command, "PYTHONMALLOC", "malloc");
                }
            }
            None => Guard::remove_from(&mut command),
        }
        if !setup.has_random_addresses {
            fix_addresses(&mut command);
        }
        Ok(command)
    }

    /// With `wanted`, only the crashes of processes like it are kept. Otherwise the first death is, of any kind.
    pub(super) fn attempt(&self, setup: &Setup, input: &Input, wanted: Option<&Start>) -> io::Result<Attempt> {
        let mut command = self.prepare(setup).map_err(io::Error::other)?;
        let _feeding = input.connect(&mut command)?;
        if !setup.is_first {
            streams::discard_output(&mut command)?;
        }
        let (mut kept, mut deaths, mut errors) = (Vec::new(), 0, Vec::new());
        let (is_expected, is_first, expects_hang) = (self.is_expected, setup.is_first, setup.expects_hang);
        let mut found = |death: Result<Readout>| {
            let readout = match death {
                Ok(readout) => readout,
                Err(error) => return errors.push(error),
            };
            let capture = readout.capture();
            let is_crash = capture.crashed_tid.is_some() && capture.ending != Ending::TimedOut;
            let is_other_program =
                wanted.is_some_and(|wanted| capture.program.as_deref() != Some(&*wanted.program.to_string_lossy()));
            let is_hang = expects_hang && capture.ending == Ending::TimedOut;
            if is_other_program || !is_crash && !is_hang && !is_first {
                return;
            }
            let timeline = readout.survey();
            if wanted.is_none() && is_expected(&timeline) {
                return;
            }
            deaths += 1;
            if kept.len() < if wanted.is_some() { MAX_CRASHES_KEPT } else { 1 } {
                kept.push((readout, timeline));
            }
        };
        let (mut watcher, began) = (Watcher::new(setup.plan.clone()), Instant::now());
        let supervisor =
            Supervisor { read_options: self.read_options, found: &mut found, warn: self.warn, watcher: &mut watcher };
        let outcome = supervisor.run(command, setup.timeout)?;
        errors.into_iter().filter(|_| is_first).for_each(self.warn);
        let crash_of = |(readout, timeline): (Readout, Timeline)| {
            let start = readout.capture().pid.and_then(|pid| watcher.start_of(pid)).cloned();
            let lifetime = start.as_ref().map(|start| start.lifetime).unwrap_or_default();
            Crash { readout, timeline, start, lifetime }
        };
        let is_wanted =
            |crash: &Crash| wanted.is_none_or(|wanted| crash.start.as_ref().is_some_and(|start| start.is_like(wanted)));
        let crashes = kept.into_iter().map(crash_of).filter(is_wanted).collect();
        Ok(Attempt {
            outcome,
            crashes,
            deaths,
            duration: began.elapsed(),
            is_refused: watcher.is_refused,
            interruption: watcher.interruption,
        })
    }
}
