//! A thread waits on a condition variable whose last signal came before the wait, and was heard by nobody.
//!
//! A waiter that tests a predicate learns from that what the signal had to tell, so only one that tests none has
//! surely missed it.

use rustc_hash::FxHashSet;

use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::base::duration::duration;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead, Role};
use crate::model::inspection::waits::MissedSignal;

reasons! {
    pub enum Rejected {
        NoEarlierSignal => "No thread waits on a condition variable whose last signal came earlier and went unheard.",
        NotOverdue => "The wait has not lasted long.",
        PredicateUnderMutex => "The waiter loops on a predicate, and the signaller uses the mutex.",
        MayBeIdle => "The waiter tests a predicate, and the process may be idle.",
    }
}

/// Concludes at most once for each condition variable.
pub fn find(case: &Case) -> Vec<Result<Conclusion, Rejected>> {
    let signals = &case.inspection.waiting.missed_signals;
    if signals.is_empty() {
        return vec![Err(Rejected::NoEarlierSignal)];
    }
    let mut told = FxHashSet::default();
    let judge_once = |missed: &MissedSignal| {
        let verdict = judge(case, missed);
        (verdict.is_err() || told.insert(missed.condition.address)).then_some(verdict)
    };
    signals.iter().filter_map(judge_once).collect()
}

fn judge(case: &Case, missed: &MissedSignal) -> Result<Conclusion, Rejected> {
    let (signal, wait) = (case.clue_of("signalled", &missed.signal), case.clue_of(Role::Waits, &missed.wait));
    if !case.is_overdue(wait.time) {
        return Err(Rejected::NotOverdue);
    }
    if missed.is_in_loop && missed.signaller_locks {
        return Err(Rejected::PredicateUnderMutex);
    }
    let has_predicate = missed.is_in_loop || missed.can_skip_wait;
    if has_predicate && !case.is_known_to_hang() {
        return Err(Rejected::MayBeIdle);
    }
    let earlier = signal.time.zip(wait.time).map(|(signal, wait)| format!("{} ", duration(wait.abs_diff(signal))));
    let account = format!(
        "{} in {} waits on {}. {} in {} last signalled it {}before that wait began, and woke nobody.",
        wait.function(),
        wait.thread(),
        missed.condition.called("condition variable"),
        signal.function_and_caller(),
        signal.thread(),
        earlier.unwrap_or_default()
    );
    let wait = Clue { aim: Some(format!("on {}", missed.condition.called("condition variable"))), ..wait };
    let signaller_lives = case.lane_of(missed.signal.tid).is_some_and(|lane| !lane.has_exited);
    let (kind, title, evidence) =
        (FindingKind::LostWakeUp, "the signal came before the wait".into(), vec![signal, wait]);
    let doubt = if has_predicate {
        "The waiter tests something first, so it may have seen what the signal was about."
    } else if signaller_lives && !case.is_known_to_hang() {
        "That thread may signal it again."
    } else {
        return Ok(Conclusion::Finding(Finding {
            kind,
            certainty: Certainty::Suspect,
            title,
            message: account,
            evidence,
        }));
    };
    Ok(Conclusion::Lead(Lead { kind, title, message: format!("{account} {doubt}"), evidence }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::inspection::waits::Variable;

    /// Thread 2 signalled three seconds ago, and thread 1 has waited for two.
    fn verdict(is_standstill: bool, change: impl FnOnce(&mut MissedSignal)) -> Result<Conclusion, Rejected> {
        let mut sketch = Sketch::new();
        sketch.thread(1, &["await_doors"]);
        sketch.thread(2, &["idle"]);
        let mut missed = MissedSignal {
            condition: Variable { address: 0x1000, name: None },
            signal: sketch.recorded(2, -3_000_000_000, &["open_doors"]),
            wait: sketch.recorded(1, -2_000_000_000, &["await_doors"]),
            is_in_loop: false,
            can_skip_wait: false,
            signaller_locks: true,
        };
        change(&mut missed);
        sketch.capture.inspection.waiting.missed_signals.push(missed);
        sketch.capture.inspection.waiting.is_standstill = is_standstill;
        find(&sketch.case()).remove(0)
    }

    #[test]
    fn a_wait_with_no_predicate_has_missed_the_signal() {
        let Ok(Conclusion::Finding(finding)) = verdict(true, |_| {}) else { panic!() };
        assert_eq!(roles(&finding.evidence), ["signalled: open_doors", "waits: await_doors"]);
    }

    #[test]
    fn a_signaller_that_runs_may_signal_again() {
        assert!(matches!(verdict(false, |_| {}), Ok(Conclusion::Lead(_))));
    }

    #[test]
    fn a_worker_that_loops_on_its_queue_has_missed_nothing() {
        assert_eq!(verdict(true, |missed| missed.is_in_loop = true).unwrap_err(), Rejected::PredicateUnderMutex);
    }

    #[test]
    fn a_signal_that_may_have_been_consumed_is_never_a_finding() {
        let changes: [fn(&mut MissedSignal); 2] = [
            |missed| missed.can_skip_wait = true,
            |missed| (missed.is_in_loop, missed.signaller_locks) = (true, false),
        ];
        for change in changes {
            assert_eq!(verdict(false, change).unwrap_err(), Rejected::MayBeIdle);
            assert!(matches!(verdict(true, change), Ok(Conclusion::Lead(_))));
        }
    }
}
