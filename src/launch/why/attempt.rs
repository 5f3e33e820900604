//! One run of the command, with its traps, and the crashes that it gave.

use std::io;
use std::time::{Duration, Instant};

use super::Client;
use super::setup::Setup;
use super::streams::{self, Input};
use crate::base::error::{Error, Result};
use crate::launch::supervise::{CommandEnd, Start, Supervisor, Watcher};
use crate::model::capture::Capture;
use crate::model::facts::Ending;
use crate::model::timeline::Timeline;
use crate::pipeline::Readout;

/// How many crashes of a later run are kept, to find the reported process among them.
const MAX_CRASHES_KEPT: usize = 8;

pub struct Attempt {
    pub end: CommandEnd,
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
    /// `None` for a process that did not announce itself, as one without the preloaded library does not.
    pub start: Option<Start>,
}

/// Keeps those of a run's deaths that the inquiry is about.
struct Sieve<'a> {
    client: &'a dyn Client,
    setup: &'a Setup,
    wanted: Option<&'a Start>,
    kept: Vec<(Readout, Timeline)>,
    deaths: usize,
    errors: Vec<Error>,
}

impl Sieve<'_> {
    fn is_of_interest(&self, capture: &Capture) -> bool {
        if self.wanted.is_some_and(|wanted| capture.program.as_deref() != Some(&*wanted.program.to_string_lossy())) {
            return false;
        }
        let is_wanted_kind =
            if capture.ending == Ending::TimedOut { self.setup.expects_hang } else { capture.crashed_tid.is_some() };
        is_wanted_kind || self.setup.is_first
    }

    fn take(&mut self, death: Result<Readout>) {
        let readout = match death {
            Ok(readout) => readout,
            Err(error) => return self.errors.push(error),
        };
        if !self.is_of_interest(readout.capture()) {
            return;
        }
        let timeline = readout.survey();
        if self.wanted.is_none() && self.client.is_expected(&timeline) {
            return;
        }
        self.deaths += 1;
        let room = if self.wanted.is_some() { MAX_CRASHES_KEPT } else { 1 };
        if self.kept.len() < room {
            self.kept.push((readout, timeline));
        }
    }
}

impl Attempt {
    /// With `wanted`, only the crashes of processes like it are kept. Otherwise the first death is, of any kind.
    pub fn make(client: &dyn Client, setup: &Setup, input: &Input, wanted: Option<&Start>) -> io::Result<Self> {
        let mut command = client.command(!setup.is_unrecorded).map_err(io::Error::other)?;
        setup.apply_to(&mut command);
        let _feeding = input.connect(&mut command)?;
        if !setup.is_first {
            streams::discard_output(&mut command)?;
        }
        let mut sieve = Sieve { client, setup, wanted, kept: Vec::new(), deaths: 0, errors: Vec::new() };
        let (mut watcher, began) = (Watcher::new(setup.plan.clone()), Instant::now());
        let end = Supervisor {
            read_options: &|| client.read_options(),
            found: &mut |death| sieve.take(death),
            warn: &|error| client.warn(error),
            watcher: &mut watcher,
        }
        .run(command, setup.limits)?;
        if setup.is_first {
            for error in sieve.errors {
                client.warn(error);
            }
        }
        let mut crashes = Vec::new();
        for (readout, timeline) in sieve.kept {
            let start = readout.capture().pid.and_then(|pid| watcher.start_of(pid)).cloned();
            if wanted.is_none_or(|wanted| start.as_ref().is_some_and(|start| start.is_like(wanted))) {
                crashes.push(Crash { readout, timeline, start });
            }
        }
        Ok(Self {
            end,
            crashes,
            deaths: sieve.deaths,
            duration: began.elapsed(),
            is_refused: watcher.is_refused,
            interruption: watcher.interruption,
        })
    }
}
