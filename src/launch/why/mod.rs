//! Runs a command until its crash is explained. `analyze` says what each run should find out, and this turns that into a
//! trap and a run. What a trap saw becomes more facts in the readout of the first crash.

mod aim;
mod attempt;
mod streams;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use super::record::Guard;
use super::supervise::{CommandEnd, Plan, Start, without_signals};
use crate::base::error::{Error, Result};
use crate::model::capture::Capture;
use crate::model::facts::Ending;
use crate::model::findings::Signature;
use crate::model::inspection::runs::{Guarding, Outcome, Question, Reach, Run};
use crate::model::inspection::watch::Part;
use crate::model::interpreter::ObjectAllocator;
use crate::model::timeline::Timeline;
use crate::pipeline::{ReadOptions, Readout};
use attempt::{Attempt, Crash, Setup};
use streams::Input;

/// Traps slow a program down, and a server whose crash has vanished never ends.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_IN_FIRST_RUNS: u32 = 30;

pub struct Inquiry<'a> {
    /// Makes the command, given whether to record it and whether this is its first run.
    pub command: &'a dyn Fn(bool, bool) -> Result<Command>,
    pub read_options: &'a dyn Fn() -> Result<ReadOptions>,
    /// Whether the user has listed a death as expected.
    pub is_expected: &'a (dyn Fn(&Timeline) -> bool + Sync),
    /// Whether to pass over the deaths in a run that succeeds.
    pub ignores_success: bool,
    pub first_guard: Option<Guard>,
    pub timeout: Option<Duration>,
    pub most_runs: u32,
    /// Whether to go on running a command that has not crashed yet.
    pub waits_for_crash: bool,
    /// Gets each run's number and question as it begins.
    pub announce: &'a dyn Fn(u32, &Question),
    pub warn: &'a dyn Fn(Error),
}

pub struct Answer {
    /// The first crash or hang, with what the other runs showed.
    pub death: Option<Readout>,
    /// How the run of that death ended, or else the first run.
    pub outcome: CommandEnd,
    pub runs: u32,
    /// How many other processes died in that run.
    pub other_deaths: usize,
    /// The question that no run was left for.
    pub open_question: Option<Question>,
    /// The signal with which the user ended a later run.
    pub interruption: Option<i32>,
}

/// What it takes to repeat a run that crashed.
struct Basis {
    setup: Setup,
    start: Option<Start>,
    lifetime: Duration,
    signature: Signature,
}

impl Basis {
    fn of(setup: Setup, crash: &Crash) -> Self {
        Self {
            setup,
            start: crash.start.clone(),
            lifetime: crash.lifetime,
            signature: crash.timeline.signature.clone(),
        }
    }
}

impl Inquiry<'_> {
    /// Call it before any other thread starts. The inner error says why the command could not be started at all.
    pub fn run(&self) -> Result<std::io::Result<Answer>> {
        (self.command)(true, true)?;
        // This process goes on between runs, and a thread that began then would take the signals meant for the next.
        without_signals(|| rayon::ThreadPoolBuilder::new().build_global()).ok();
        Ok(self.until_crash())
    }

    fn until_crash(&self) -> std::io::Result<Answer> {
        let input = Input::new()?;
        let (mut runs, mut first_outcome) = (Vec::new(), None);
        loop {
            let number = runs.len() as u32 + 1;
            let (question, setup) = self.before_crash(number);
            (self.announce)(number, &question);
            let mut attempt = self.attempt(&setup, &input, None)?;
            let has_succeeded = matches!(attempt.outcome, CommandEnd::Finished { status, .. } if status.success());
            let crash = attempt.crashes.pop().filter(|_| !(has_succeeded && self.ignores_success));
            let outcome = if crash.is_some() { Outcome::Reported } else { Outcome::NoCrash };
            runs.push(Run { number, question, outcome, traps: Default::default() });
            if let Some(crash) = crash {
                return Ok(self.explain(crash, attempt, setup, runs, &input));
            }
            let last = if self.waits_for_crash { self.most_runs } else { self.most_runs.min(2) };
            let is_over =
                number >= last || attempt.interruption.is_some() || matches!(attempt.outcome, CommandEnd::TimedOut);
            let outcome = first_outcome.take().unwrap_or(attempt.outcome);
            if is_over {
                let interruption = attempt.interruption.filter(|_| number > 1);
                return Ok(Answer {
                    death: None,
                    outcome,
                    runs: number,
                    other_deaths: 0,
                    open_question: None,
                    interruption,
                });
            }
            first_outcome = Some(outcome);
        }
    }

    /// The second run looks for latent errors. Of the later ones every other has random addresses, which a crash may need.
    fn before_crash(&self, number: u32) -> (Question, Setup) {
        let setup = Setup { is_first: number == 1, timeout: self.timeout, ..Setup::default() };
        if number != 2 {
            let guard = self.first_guard.clone().map(|guard| guard.for_reruns(None));
            return (
                Question::DoesItCrash,
                Setup { guard, has_random_addresses: number > 1 && number % 2 == 1, ..setup },
            );
        }
        let guarding = Guarding { reach: Reach::Many, ..Guarding::default() };
        let guard = Guard::new(&guarding, &Capture::default()).for_reruns(None);
        (Question::WhichAccess(guarding), Setup { guard: Some(guard), ..setup })
    }

    fn explain(&self, crash: Crash, first: Attempt, setup: Setup, runs: Vec<Run>, input: &Input) -> Answer {
        let (reported, mut number) = (runs.len() as u32, runs.len() as u32);
        let patience = self.timeout.unwrap_or(LEAST_PATIENCE.max(first.duration * PATIENCE_IN_FIRST_RUNS));
        let mut bases = BTreeMap::from([(
            reported,
            Basis::of(Setup { is_first: false, timeout: Some(patience), ..setup }, &crash),
        )]);
        let (mut readout, mut interruption) = (crash.readout, first.interruption);
        runs.into_iter().for_each(|run| readout.add_run(run, None));
        // A process that did not announce itself has no preloaded library, so no trap can be set in it.
        let mut open_question = readout.survey().question.filter(|_| crash.start.is_some());
        while let Some(question) = open_question.take_if(|_| number < self.most_runs && interruption.is_none()) {
            number += 1;
            (self.announce)(number, &question);
            let basis = &bases[if let Question::WhoWrote { run, .. } = &question { run } else { &reported }];
            let setup = setup_for(&question, basis, readout.capture());
            let attempt = match self.attempt(&setup, input, basis.start.as_ref()) {
                Ok(attempt) => attempt,
                Err(error) => {
                    let cause = format!("the command could not be run again: {error}");
                    (self.warn)(Error::new(cause, "make it leave its own files in place"));
                    break;
                }
            };
            let is_same = |crash: &&Crash| crash.timeline.signature == basis.signature;
            let crash = attempt.crashes.iter().find(is_same).or(attempt.crashes.first());
            let outcome = match (crash, &attempt.outcome) {
                _ if attempt.is_refused => Outcome::Refused,
                (Some(crash), _) if is_same(&crash) => Outcome::SameCrash,
                (Some(_), _) => Outcome::OtherCrash,
                (None, CommandEnd::Finished { .. }) if attempt.interruption.is_none() => Outcome::NoCrash,
                (None, _) => Outcome::TimedOut,
            };
            let crash = crash.filter(|_| !attempt.is_refused);
            readout.add_run(
                Run { number, question, outcome, traps: Default::default() },
                crash.map(|crash| (&crash.readout, &crash.timeline)),
            );
            // Its watchpoints made it slow, so the lifetime that counts is still that of its own basis.
            let lifetime = setup.plan.as_ref().map(|plan| plan.lifetime);
            bases.extend(crash.map(|crash| {
                (number, Basis { lifetime: lifetime.unwrap_or(crash.lifetime), ..Basis::of(setup, crash) })
            }));
            (open_question, interruption) = (readout.survey().question, attempt.interruption);
        }
        let interruption = interruption.filter(|_| number > 1);
        Answer {
            death: Some(readout),
            outcome: first.outcome,
            runs: number,
            other_deaths: first.deaths - 1,
            open_question,
            interruption,
        }
    }
}

/// `first` is the capture whose code addresses the question has.
fn setup_for(question: &Question, basis: &Basis, first: &Capture) -> Setup {
    let needs_python_pools = first.interpreter.as_ref().is_some_and(|each| each.allocator == ObjectAllocator::Fixed);
    let plain = Setup { guard: None, plan: None, needs_python_pools, ..basis.setup.clone() };
    match (question, &basis.start) {
        (Question::WhichAccess(guarding), start) => {
            let program = start.as_ref().map(|start| start.program.as_path());
            Setup { guard: Some(Guard::new(guarding, first).for_reruns(program)), ..plain }
        }
        (Question::WhoWrote { words, may_be_kernel, .. }, Some(start)) => {
            let aims: Vec<_> = words.iter().map(|word| aim::at(word, start, words.len())).collect();
            let guard = basis.setup.guard.clone().map(|guard| guard.telling_of(aim::blocks_of(&aims)));
            let plan = Plan {
                process: start.clone(),
                aims,
                follows_system_calls: *may_be_kernel,
                lifetime: basis.lifetime,
                interpreter: first.interpreter.as_ref().and_then(|each| each.state.clone()),
            };
            // The recorder may run a copy of an instruction in its place, and a breakpoint would then never be reached.
            let is_unrecorded = plain.is_unrecorded || words.iter().any(|word| word.part == Part::Load);
            let expects_hang = first.ending == Ending::TimedOut;
            Setup { guard, plan: Some(plan), is_unrecorded, expects_hang, ..plain }
        }
        (Question::DoesItCrashUnrecorded, _) => Setup { is_unrecorded: true, ..plain },
        (Question::DoesItCrash | Question::WhoWrote { .. }, _) => plain,
    }
}
