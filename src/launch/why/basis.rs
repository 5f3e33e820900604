//! What it takes to repeat a run that crashed, with the trap that a question needs.

use std::time::Duration;

use super::aim;
use super::attempt::{Attempt, Crash};
use super::setup::Setup;
use crate::launch::record::Guard;
use crate::launch::supervise::{CommandEnd, Plan, Start};
use crate::model::capture::Capture;
use crate::model::facts::Ending;
use crate::model::findings::Signature;
use crate::model::inspection::runs::{Outcome, Question};
use crate::model::inspection::watch::Part;
use crate::model::interpreter::ObjectAllocator;

pub struct Basis {
    setup: Setup,
    pub start: Option<Start>,
    /// How long the process takes to crash when no watchpoint holds it up.
    lifetime: Duration,
    signature: Signature,
}

impl Basis {
    pub fn of(setup: Setup, crash: &Crash) -> Self {
        let lifetime = match (&setup.plan, &crash.start) {
            (Some(watchpoints), _) => watchpoints.lifetime,
            (None, Some(start)) => start.lifetime,
            (None, None) => Duration::ZERO,
        };
        Self { setup, start: crash.start.clone(), lifetime, signature: crash.timeline.signature.clone() }
    }

    /// `first` is the capture whose code addresses the question has.
    pub fn setup_for(&self, question: &Question, first: &Capture) -> Setup {
        let needs_python_pools =
            first.interpreter.as_ref().is_some_and(|each| each.allocator == ObjectAllocator::Fixed);
        let plain = Setup { guard: None, plan: None, needs_python_pools, ..self.setup.clone() };
        match (question, &self.start) {
            (Question::WhichAccess(guarding), start) => {
                let program = start.as_ref().map(|start| start.program.as_path());
                Setup { guard: Some(Guard::new(guarding, first).for_reruns(program)), ..plain }
            }
            (Question::WhoWrote { words, may_be_kernel, .. }, Some(start)) => {
                let aims: Vec<_> = words.iter().map(|word| aim::at(word, start, words.len())).collect();
                let guard = self.setup.guard.clone().map(|guard| guard.telling_of(aim::blocks_of(&aims)));
                let plan = Plan {
                    process: start.clone(),
                    aims,
                    follows_system_calls: *may_be_kernel,
                    lifetime: self.lifetime,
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

    /// How a repeat of this run went, and the crash of it whose traps count.
    pub fn compare<'a>(&self, repeat: &'a Attempt) -> (Outcome, Option<&'a Crash>) {
        if repeat.is_refused {
            return (Outcome::Refused, None);
        }
        if let Some(same) = repeat
            .crashes
            .iter()
            .find(|crash| crash.timeline.signature.without_reason() == self.signature.without_reason())
        {
            return (Outcome::SameCrash, Some(same));
        }
        if let Some(other) = repeat.crashes.first() {
            return (Outcome::OtherCrash, Some(other));
        }
        let was_stopped = matches!(repeat.end, CommandEnd::TimedOut) || repeat.interruption.is_some();
        (if was_stopped { Outcome::TimedOut } else { Outcome::NoCrash }, None)
    }
}
