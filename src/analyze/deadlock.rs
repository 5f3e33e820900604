//! Cycles among threads that wait for one another's locks, or for one another's exit.

use super::case::Case;
use super::verdict::reasons;
use super::wait_graph::{Cycle, Edge};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::waits::Timeout;
use crate::model::waiting::ResourceKind;

const MAX_SIDES_TOLD: usize = 6;

reasons! {
    pub enum Rejected {
        NoCycle => "No threads are known to wait for one another.",
        TimeoutUnknown => "The input does not say whether the waits of the cycle have timeouts.",
        WillTimeOut => "A wait of the cycle has a timeout, and has not lasted long.",
        MayBeRecursive => "A thread may only be taking a recursive lock again, and has not been at it for long.",
    }
}

pub fn find(case: &Case) -> Vec<Result<Finding, Rejected>> {
    let cycles = case.wait_graph().cycles();
    if cycles.is_empty() {
        return vec![Err(Rejected::NoCycle)];
    }
    cycles.iter().map(|cycle| judge(case, cycle)).collect()
}

fn judge(case: &Case, cycle: &Cycle) -> Result<Finding, Rejected> {
    let Cycle(edges) = cycle;
    if edges.iter().any(|edge| edge.wait.timeout == Timeout::Unknown) {
        return Err(Rejected::TimeoutUnknown);
    }
    // A thread's last event is no later than the start of its wait.
    let last_event = |edge: &Edge| edge.waiter.coverage.as_ref()?.last_event;
    let is_overdue = edges.iter().all(|edge| case.is_overdue(last_event(edge)));
    if cycle.has_timeout() && !is_overdue {
        return Err(Rejected::WillTimeOut);
    }
    if cycle.may_be_recursion() && !is_overdue {
        return Err(Rejected::MayBeRecursive);
    }
    let mut evidence = Vec::new();
    let sides = edges.iter().zip(edges.iter().cycle().skip(1));
    let mut sentences: Vec<String> = sides.map(|(edge, next)| tell_side(case, edge, next, &mut evidence)).collect();
    if edges.len() > MAX_SIDES_TOLD {
        sentences.truncate(MAX_SIDES_TOLD);
        sentences.push(format!("The cycle has {} threads in all.", edges.len()));
    }
    if cycle.has_timeout() {
        sentences.push("A timeout will end one of these waits.".into());
    }
    let is_proven = !cycle.has_timeout() && edges.iter().all(|edge| edge.holding.is_confirmed);
    Ok(Finding {
        kind: FindingKind::Deadlock,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: "deadlock".into(),
        message: sentences.join(" "),
        evidence,
    })
}

/// A sentence on one thread's wait for the thread of `next`. It adds where the one waits, and where the other took the
/// lock, to `evidence`.
fn tell_side(case: &Case, edge: &Edge, next: &Edge, evidence: &mut Vec<Clue>) -> String {
    let (waits, resource) = (case.final_clue("waits", edge.waiter), &edge.wait.resource);
    let taken = edge.holding.taken.as_ref().map(|call| case.clue_of("locked", call));
    let is_own_holder = edge.holding.tid == edge.waiter.inner_tid;
    let other = if is_own_holder { "that same thread".into() } else { case.final_clue("", next.waiter).thread() };
    let (aim, obstacle) = match (resource.kind, &taken) {
        (ResourceKind::Exit, _) => (format!("{} of {other}", resource.aim()), String::new()),
        (_, Some(taken)) => (resource.aim(), format!(", which {other} took in {}", taken.function_and_caller())),
        (_, None) => (resource.aim(), format!(", which {other} holds")),
    };
    let sentence = format!("{} in {} waits {aim}{obstacle}.", waits.function_and_caller(), waits.thread());
    evidence.extend([Clue { aim: Some(aim), ..waits }].into_iter().chain(taken));
    sentence
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::inspection::waits::Wait;

    /// Thread 1 waits for a mutex of thread 2's, and thread 2 for a write lock of `holder`'s.
    fn two_threads(holder: u32, change: impl FnOnce(&mut Wait)) -> Sketch {
        let mut sketch = Sketch::new();
        sketch.thread(1, &["debit"]);
        sketch.thread(2, &["credit"]);
        sketch.thread(3, &["audit"]);
        let taken = sketch.recorded(2, -900, &["open_account"]);
        sketch.waits(1, ResourceKind::Mutex, &[2]).holdings[0].taken = Some(taken);
        change(sketch.waits(2, ResourceKind::WriteLock, &[holder]));
        sketch
    }

    fn only(sketch: &Sketch) -> Result<Finding, Rejected> {
        let [verdict] = find(&sketch.case()).try_into().unwrap();
        verdict
    }

    #[test]
    fn a_confirmed_cycle_is_certain() {
        let finding = only(&two_threads(1, |_| {})).unwrap();
        assert_eq!(finding.certainty, Certainty::Certain);
        assert_eq!(roles(&finding.evidence), ["waits: debit", "locked: open_account", "waits: credit"]);
    }

    #[test]
    fn a_hold_that_only_the_recorder_knows_makes_it_a_suspect() {
        let sketch = two_threads(1, |wait| wait.holdings[0].is_confirmed = false);
        assert_eq!(only(&sketch).unwrap().certainty, Certainty::Suspect);
    }

    #[test]
    fn a_queue_behind_a_thread_that_runs_is_none() {
        assert_eq!(only(&two_threads(3, |_| {})).unwrap_err(), Rejected::NoCycle);
    }

    #[test]
    fn threads_that_back_off_are_in_none() {
        assert_eq!(only(&two_threads(1, |wait| wait.timeout = Timeout::Set)).unwrap_err(), Rejected::WillTimeOut);
    }

    #[test]
    fn taking_a_recursive_mutex_again_is_none() {
        let sketch = two_threads(2, |wait| wait.holdings[0].is_confirmed = false);
        assert_eq!(only(&sketch).unwrap_err(), Rejected::MayBeRecursive);
    }
}
