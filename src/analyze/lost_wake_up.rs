//! A thread waits on a condition variable whose last signal came before the wait, and was heard by nobody.

use rustc_hash::FxHashSet;

use super::case::Case;
use crate::base::duration::duration;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::history::MissedSignal;

fn finding(case: &Case, missed: &MissedSignal) -> Option<Finding> {
    let (signal, wait) = (case.clue_of("signalled", &missed.signal), case.clue_of("waits", &missed.wait));
    // A loop on a predicate cannot miss a signal, as long as the signaller changes the predicate under the mutex.
    let is_hang = match missed.is_in_loop {
        true => !missed.signaller_locks && case.inspection.history.is_standstill,
        false => case.is_overdue(wait.time),
    };
    let lead = signal.time.zip(wait.time).map(|(signal, wait)| format!("{} ", duration(wait.abs_diff(signal))));
    is_hang.then(|| Finding {
        kind: FindingKind::LostWakeUp,
        certainty: Certainty::Suspect,
        title: "the signal came before the wait".into(),
        message: format!(
            "{} in {} waits on {}. {} in {} last signalled it {}before that wait began, and woke nobody.",
            wait.function(),
            wait.thread(),
            missed.condition.called("condition variable"),
            signal.function_and_caller(),
            signal.thread(),
            lead.unwrap_or_default()
        ),
        evidence: vec![signal, wait],
    })
}

pub fn find(case: &Case) -> Vec<Finding> {
    let mut seen = FxHashSet::default();
    let signals = case.inspection.history.missed_signals.iter();
    signals.filter(|missed| seen.insert(missed.condition.address)).filter_map(|missed| finding(case, missed)).collect()
}
