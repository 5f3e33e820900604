//! The panic that poisoned a lock, or that ended a thread, where the last panic only met what it left behind.

use super::case::Case;
use super::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::runtime::{Aftermath, EarlierPanic};

reasons! {
    pub enum Rejected {
        NoAftermath => "No recorded process panicked over a poisoned lock or a failed thread.",
        NotRecorded => "No earlier panic that fits is on record.",
    }
}

const MAX_LEADS: usize = 3;

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let earlier = case.inspection.runtime.earlier_panics.as_ref().ok_or(Rejected::NoAftermath)?;
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoAftermath)?;
    // A panic over poison is itself an aftermath, and no thread joins itself.
    let fits = |panic: &&EarlierPanic| {
        !panic.met_poison && (earlier.aftermath == Aftermath::Poison || panic.call.tid != lane.inner_tid)
    };
    let mut clues: Vec<Clue> = Vec::new();
    for clue in earlier.panics.iter().filter(fits).map(|panic| case.clue_of("panicked first", &panic.call)) {
        if !clues.iter().any(|known| known.has_same_doer(&clue)) {
            clues.push(clue);
        }
    }
    let is_whole = earlier.unrecorded == 0;
    let is_only = is_whole && earlier.panics.len() == 1 && !case.inspection.history.has_unwatched_module;
    let last = case.final_clue("panicked", lane);
    let finding = |clue: &Clue| {
        let (title, met) = match earlier.aftermath {
            Aftermath::Poison => ("an earlier panic poisoned the lock", "met a lock that a panic had poisoned"),
            Aftermath::FailedThread => ("a thread had panicked", "met the failure of a thread that had panicked"),
        };
        let which = if is_only { "The only earlier panic" } else { "An earlier panic" };
        Finding {
            kind: FindingKind::EarlierPanic,
            // The error of a join may be made by hand, and poison cannot.
            certainty: if is_only && earlier.aftermath == Aftermath::Poison {
                Certainty::Certain
            } else {
                Certainty::Suspect
            },
            title: title.into(),
            message: format!("{} {met}. {which} was that of {}.", last.function(), case.account(clue)),
            evidence: vec![clue.clone(), last.clone()],
        }
    };
    let lead =
        |clue| Conclusion::Lead(Lead::with_doubt(finding(clue), "It may have been another panic that did this."));
    match &clues[..] {
        [] => Err(Rejected::NotRecorded),
        [only] if is_whole => Ok(vec![Conclusion::Finding(finding(only))]),
        several => Ok(several.iter().take(MAX_LEADS).map(lead).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::runtime::EarlierPanics;

    fn outcome(panics: &[(&str, bool)], unrecorded: u64) -> String {
        let mut sketch = Sketch::crashed_in(&["total"]);
        let panic =
            |&(name, met_poison): &(&str, bool)| EarlierPanic { call: sketch.recorded(2, -900, &[name]), met_poison };
        let panics = panics.iter().map(panic).collect();
        let earlier = EarlierPanics { aftermath: Aftermath::Poison, panics, unrecorded };
        sketch.capture.inspection.runtime.earlier_panics = Some(earlier);
        let outlines: Vec<String> = find(&sketch.case()).unwrap().iter().map(Conclusion::outline).collect();
        outlines.join("; ").replace(", panicked: total", "").replace("panicked first: ", "")
    }

    #[test]
    fn the_only_panic_must_have_poisoned_the_lock() {
        assert_eq!(outcome(&[("update", false)], 0), "certain: update");
    }

    #[test]
    fn a_thread_that_met_the_poison_first_is_innocent() {
        assert_eq!(outcome(&[("update", false), ("report", true)], 0), "suspect: update");
    }

    #[test]
    fn an_unrelated_panic_cannot_be_told_from_the_one_that_held_the_lock() {
        assert_eq!(outcome(&[("parse", false), ("update", false)], 0), "lead: parse; lead: update");
        assert_eq!(outcome(&[("parse", false)], 1), "lead: parse");
    }
}
