//! Which function overflowed an array or a block, out of those that have code to fill it.

use super::writer_calls::WriterCall;
use crate::analyze::case::Case;
use crate::model::findings::{Clue, FindingKind, Lead};
use crate::model::timeline::Nanos;

const MAX_LISTED: usize = 3;

pub enum Fillers {
    /// The only function that has such code and ran, with a sentence that says so.
    One(String, Clue),
    Some(Lead),
    None,
}

/// `since` is when the memory began to exist, and `memory` is what the sentences call it.
pub fn of(case: &Case, kind: FindingKind, since: Nanos, memory: &str) -> Fillers {
    let Some(overrun) = &case.inspection.writers.overrun else { return Fillers::None };
    let runs = case.runs_of(overrun.fillers.iter());
    let has_timeline = case.timeline.lanes.iter().any(|lane| !lane.calls.is_empty());
    let mut clues = Vec::new();
    for site in &overrun.fillers {
        let is_own = |run: &&WriterCall| Some(run.call().function) == case.function_of(site) && run.call().end >= since;
        let latest = runs.iter().filter(is_own).copied().max_by_key(WriterCall::time);
        if latest.is_some() || !has_timeline || case.may_have_run_unseen(site, since) {
            let mut clue = case.clue_of_write("may fill", site, latest);
            // The start of a call that is still open says little about when it wrote.
            if latest.is_some_and(|run| run.is_open()) {
                clue.time = None;
            }
            clues.push(clue);
        }
    }
    let doer = |clue: &Clue| clue.doer().map(|place| place.function_id);
    clues.sort_by_key(|clue| (doer(clue), std::cmp::Reverse(clue.time)));
    clues.dedup_by_key(|clue| doer(clue));
    if clues.len() == 1 && has_timeline && !overrun.may_fill_others {
        let clue = Clue { role: "fills".into(), ..clues.remove(0) };
        let function = clue.function_and_caller();
        return Fillers::One(format!(" {function} is the one recorded function with code that fills {memory}."), clue);
    }
    if clues.is_empty() || clues.len() > 2 * MAX_LISTED {
        return Fillers::None;
    }
    clues.sort_by_key(|clue| std::cmp::Reverse(clue.time));
    let names = clues.iter().map(Clue::function).collect::<Vec<_>>().join(", ");
    let message = format!("Code that may fill {memory}, with no constant bound, is in {names}.");
    clues.truncate(MAX_LISTED);
    Fillers::Some(Lead { kind, title: "who may have overflowed it".into(), message, evidence: clues })
}
