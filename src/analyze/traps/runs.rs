//! How the runs of a command relate to the reported one, and what the report says of each.

use crate::analyze::case::Case;
use crate::base::diagnostic::{CRASH_VARIES, Diagnostic, ONLY_RECORDED, WATCH_REFUSED};
use crate::model::facts::Ending;
use crate::model::findings::RunSummary;
use crate::model::inspection::runs::{Outcome, Question, Run, TrapFacts};

/// A run that crashed, with what its traps saw.
#[derive(Clone, Copy)]
pub struct Trapped<'a> {
    /// The run's number, unless it is the reported one.
    pub later: Option<u32>,
    pub facts: &'a TrapFacts,
    /// Whether its crash is the reported one, or a repeat of it.
    pub is_same_crash: bool,
}

impl<'a> Case<'a> {
    /// The reported run, and then the later ones in their order.
    pub(super) fn trapped(&self) -> Vec<Trapped<'a>> {
        let mut all = vec![Trapped { later: None, facts: &self.inspection.traps, is_same_crash: true }];
        for run in &self.inspection.runs {
            let is_basis_same = match run.question {
                Question::WhoWrote { run: basis, .. } => {
                    all.iter().all(|each| each.later != Some(basis) || each.is_same_crash)
                }
                _ => true,
            };
            if matches!(run.outcome, Outcome::SameCrash | Outcome::OtherCrash) {
                let is_same_crash = run.outcome == Outcome::SameCrash && is_basis_same;
                all.push(Trapped { later: Some(run.number), facts: &run.traps, is_same_crash });
            }
        }
        all
    }

    pub(super) fn number_of(&self, trapped: Trapped) -> u32 {
        let reported = self.inspection.runs.iter().find(|run| run.outcome == Outcome::Reported);
        trapped.later.or(reported.map(|run| run.number)).unwrap_or(1)
    }
}

impl Trapped<'_> {
    /// Such as ` in run 2`, or nothing for the reported run.
    pub(super) fn in_run(self) -> String {
        self.later.map(|number| format!(" in run {number}")).unwrap_or_default()
    }
}

fn has_guard(case: &Case, run: &Run) -> bool {
    match run.question {
        Question::WhichAccess(_) => true,
        Question::WhoWrote { run: basis, .. } => case
            .inspection
            .runs
            .iter()
            .any(|each| each.number == basis && each.number < run.number && has_guard(case, each)),
        Question::DoesItCrash | Question::DoesItCrashUnrecorded => false,
    }
}

/// Whether a run that the guard had not changed ended without the crash.
pub(super) fn is_flaky(case: &Case) -> bool {
    let is_like_first = |run: &&Run| !has_guard(case, run) && run.question != Question::DoesItCrashUnrecorded;
    case.inspection.runs.iter().filter(is_like_first).any(|run| run.outcome == Outcome::NoCrash)
}

pub fn summaries(case: &Case) -> Vec<RunSummary> {
    let is_hang = case.timeline.ending == Ending::TimedOut;
    let summary = |run: &Run| {
        let outcome = match run.outcome {
            Outcome::Reported if is_hang => "the hang of this report",
            Outcome::SameCrash if is_hang => "the same hang",
            Outcome::OtherCrash if is_hang => "another hang",
            Outcome::NoCrash if is_hang => "no hang",
            Outcome::Reported => "the crash of this report",
            _ if run.traps.catch.is_some() && run.traps.watched.is_empty() => "the guard caught an error",
            Outcome::SameCrash if matches!(run.question, Question::WhoWrote { .. }) && run.traps.watched.is_empty() => {
                "the same crash, by way of another word"
            }
            Outcome::SameCrash => "the same crash",
            Outcome::OtherCrash => "another crash",
            Outcome::NoCrash => "no crash",
            Outcome::TimedOut => "no crash before it was stopped",
            Outcome::Refused => "no watchpoint was allowed",
        };
        RunSummary { number: run.number, purpose: run.question.purpose(), outcome }
    };
    case.inspection.runs.iter().map(summary).collect()
}

/// Notes on how the traps and the recorder bear on the crash itself.
pub fn notes(case: &Case) -> Vec<Diagnostic> {
    let runs = &case.inspection.runs;
    let mut notes = Vec::new();
    if runs.iter().any(|run| run.outcome == Outcome::Refused) {
        notes.push(WATCH_REFUSED.because("The system allows no watchpoint, so only the guard was used."));
    }
    let reported = runs.iter().position(|run| run.outcome == Outcome::Reported).unwrap_or(runs.len());
    let is_trap = |run: &&Run| matches!(run.question, Question::WhichAccess(_) | Question::WhoWrote { .. });
    for (outcomes, effect) in
        [(&[Outcome::NoCrash, Outcome::TimedOut][..], "did not come"), (&[Outcome::OtherCrash], "was another one")]
    {
        let affected = runs[reported..]
            .iter()
            .filter(is_trap)
            .filter(|run| outcomes.contains(&run.outcome) && run.traps.catch.is_none());
        let numbers: Vec<String> = affected.map(|run| run.number.to_string()).collect();
        if !numbers.is_empty() {
            let which = if numbers.len() == 1 { "run" } else { "runs" };
            notes.push(
                CRASH_VARIES.because(format!("The crash {effect} under the traps of {which} {}.", numbers.join(", "))),
            );
        }
    }
    let repeats = runs.iter().filter(|run| is_trap(run) && run.outcome == Outcome::SameCrash).count();
    let mut unrecorded = runs.iter().filter(|run| run.question == Question::DoesItCrashUnrecorded).peekable();
    if unrecorded.peek().is_some()
        && unrecorded.all(|run| run.outcome == Outcome::NoCrash)
        && repeats > 0
        && !is_flaky(case)
    {
        let message = format!("The crash came in {} recorded runs, and not without the recorder.", repeats + 1);
        notes.push(ONLY_RECORDED.because(message));
    }
    notes
}
