//! Runs a command until its crash is explained. `analyze` says what each run should find out, and this turns that into a
//! trap and a run. What a trap saw becomes more facts in the readout of the first crash.

mod aim;
mod attempt;
mod basis;
mod setup;
mod streams;

use std::collections::BTreeMap;
use std::io;
use std::process::Command;
use std::time::Duration;

use super::record::Guard;
use super::supervise::{CommandEnd, Limits, without_signals};
use crate::base::error::{Error, Result};
use crate::model::capture::Capture;
use crate::model::inspection::runs::{Outcome, Question, Run};
use crate::model::timeline::Timeline;
use crate::pipeline::steering::before_crash::{self, GUARDED_RUN};
use crate::pipeline::{ReadOptions, Readout};
use attempt::{Attempt, Crash};
use basis::Basis;
use setup::Setup;
use streams::Input;

/// Traps slow a program down, and a server whose crash has vanished never ends.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_IN_FIRST_RUNS: u32 = 30;
/// Traps make no sleep longer, and no sleep on the way to the crash outlasted the first run. So a run that sleeps many
/// times as long has taken another way.
const LEAST_IDLE_PATIENCE: Duration = Duration::from_secs(2);
const IDLE_PATIENCE_IN_FIRST_RUNS: u32 = 10;

/// What an inquiry needs from the command line.
pub trait Client: Sync {
    fn command(&self, is_recorded: bool) -> Result<Command>;
    fn read_options(&self) -> Result<ReadOptions>;
    /// Whether the user has listed a death as expected.
    fn is_expected(&self, death: &Timeline) -> bool;
    /// Gets each run's number and question as it begins.
    fn announce(&self, number: u32, question: &Question);
    fn warn(&self, error: Error);
}

pub struct Inquiry<'a> {
    pub client: &'a dyn Client,
    /// Whether to pass over the deaths in a run that succeeds.
    pub ignores_success: bool,
    pub first_guard: Option<Guard>,
    pub timeout: Option<Duration>,
    pub most_runs: u32,
    /// Whether to go on running a command that has not crashed yet.
    pub waits_for_crash: bool,
}

pub struct Answer {
    /// The first crash or hang, with what the other runs showed.
    pub death: Option<Readout>,
    /// How the run of that death ended, or else the first run.
    pub end: CommandEnd,
    pub runs: u32,
    /// How many other processes died in that run.
    pub other_deaths: usize,
    /// The question that no run was left for.
    pub open_question: Option<Question>,
    /// The signal with which the user ended a later run.
    pub interruption: Option<i32>,
}

impl Inquiry<'_> {
    /// Call it before any other thread starts. It fails only if the command cannot be started.
    pub fn run(&self) -> io::Result<Answer> {
        // This process goes on between runs, and a thread that began then would take the signals meant for the next.
        without_signals(|| rayon::ThreadPoolBuilder::new().build_global()).ok();
        let mut answer = self.until_crash(&Input::new()?)?;
        // The first run's own end already tells what a signal did to it.
        if answer.runs == 1 {
            answer.interruption = None;
        }
        Ok(answer)
    }

    fn until_crash(&self, input: &Input) -> io::Result<Answer> {
        let last = if self.waits_for_crash { self.most_runs } else { self.most_runs.min(GUARDED_RUN) };
        let (mut runs, mut first_end) = (Vec::new(), None);
        loop {
            let number = runs.len() as u32 + 1;
            let question = before_crash::question(number);
            let setup = self.setup_before_crash(number, &question);
            self.client.announce(number, &question);
            let mut attempt = Attempt::make(self.client, &setup, input, None)?;
            if self.ignores_success && matches!(attempt.end, CommandEnd::Finished { status, .. } if status.success()) {
                attempt.crashes.clear();
            }
            let outcome = if attempt.crashes.is_empty() { Outcome::NoCrash } else { Outcome::Reported };
            runs.push(Run { number, question, outcome, traps: Default::default() });
            if let Some(crash) = attempt.crashes.pop() {
                return Ok(self.explain(crash, attempt, setup, runs, input));
            }
            let interruption = attempt.interruption;
            let is_over = number >= last || interruption.is_some() || matches!(attempt.end, CommandEnd::TimedOut);
            let end = first_end.take().unwrap_or(attempt.end);
            if is_over {
                return Ok(Answer {
                    death: None,
                    end,
                    runs: number,
                    other_deaths: 0,
                    open_question: None,
                    interruption,
                });
            }
            first_end = Some(end);
        }
    }

    fn setup_before_crash(&self, number: u32, question: &Question) -> Setup {
        let guard = match question {
            Question::WhichAccess(guarding) => Some(Guard::new(guarding, &Capture::default())),
            _ => self.first_guard.clone(),
        };
        Setup {
            is_first: number == 1,
            has_random_addresses: before_crash::has_random_addresses(number),
            guard: guard.map(|guard| guard.for_reruns(None)),
            limits: Limits { timeout: self.timeout, idle: None },
            ..Setup::default()
        }
    }

    fn limits_of_repeats(&self, first_run: Duration) -> Limits {
        if self.timeout.is_some() {
            return Limits { timeout: self.timeout, idle: None };
        }
        Limits {
            timeout: Some(LEAST_PATIENCE.max(first_run * PATIENCE_IN_FIRST_RUNS)),
            idle: Some(LEAST_IDLE_PATIENCE.max(first_run * IDLE_PATIENCE_IN_FIRST_RUNS)),
        }
    }

    /// Makes a run for each question that `crash` leaves open. It came in `first`, which is the last of `runs`.
    fn explain(&self, crash: Crash, first: Attempt, setup: Setup, runs: Vec<Run>, input: &Input) -> Answer {
        let reported = runs.len() as u32;
        let limits = self.limits_of_repeats(first.duration);
        let mut bases = BTreeMap::from([(reported, Basis::of(Setup { is_first: false, limits, ..setup }, &crash))]);
        let (mut readout, mut number, mut interruption) = (crash.readout, reported, first.interruption);
        for run in runs {
            readout.add_run(run, None);
        }
        // A process that did not announce itself has no preloaded library, so no trap can be set in it.
        let mut open_question = if crash.start.is_some() { readout.survey().question } else { None };
        while number < self.most_runs && interruption.is_none() {
            let Some(question) = open_question.take() else { break };
            number += 1;
            self.client.announce(number, &question);
            let basis = &bases[if let Question::WhoWrote { run, .. } = &question { run } else { &reported }];
            let setup = basis.setup_for(&question, readout.capture());
            let attempt = match Attempt::make(self.client, &setup, input, basis.start.as_ref()) {
                Ok(attempt) => attempt,
                Err(error) => {
                    let cause = format!("the command could not be run again: {error}");
                    self.client.warn(Error::new(cause, "make it leave its own files in place"));
                    break;
                }
            };
            let (outcome, crash) = basis.compare(&attempt);
            let run = Run { number, question, outcome, traps: Default::default() };
            readout.add_run(run, crash.map(|crash| (&crash.readout, &crash.timeline)));
            if let Some(crash) = crash {
                bases.insert(number, Basis::of(setup, crash));
            }
            (open_question, interruption) = (readout.survey().question, attempt.interruption);
        }
        let other_deaths = first.deaths - 1;
        Answer { death: Some(readout), end: first.end, runs: number, other_deaths, open_question, interruption }
    }
}
