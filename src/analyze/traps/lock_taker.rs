//! Who took a lock that names no owner, by a watchpoint on its word in a run that hung in the same way.

use super::runs::Trapped;
use crate::analyze::case::Case;
use crate::analyze::verdict::reasons;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::watch::{Part, WatchedWord};

reasons! {
    pub enum Rejected {
        NotWatched => "No run that hung in the same way had a watchpoint on a lock.",
        NoTaking => "The watchpoint saw nobody take the lock, or change the word.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let repeats = case.trapped().into_iter().filter(|run| run.is_same_crash);
    let watched = repeats.flat_map(|run| run.facts.watched.iter().map(move |watched| (run, watched)));
    let of_hang = watched.filter(|(_, watched)| [Part::Lock, Part::Polled].contains(&watched.word.part));
    of_hang
        .map(|(run, watched)| judge(case, run, watched))
        .min_by_key(Result::is_err)
        .unwrap_or(Err(Rejected::NotWatched))
}

fn judge(case: &Case, run: Trapped, watched: &WatchedWord) -> Result<Finding, Rejected> {
    let write = watched.writes.last().filter(|write| !write.by.code.is_empty()).ok_or(Rejected::NoTaking)?;
    let is_lock = watched.word.part == Part::Lock;
    let clue = case.clue_of_access(if is_lock { "took" } else { "changed" }, run, &write.by);
    let (word, taker) = (watched.word.description(), clue.function_and_caller());
    let (kind, title, deed) = if is_lock {
        (FindingKind::UnreleasedLock, "a lock was never released", "take")
    } else {
        (FindingKind::EndlessLoop, "a loop that has not ended", "change")
    };
    // A word that is written all the time makes the watchpoint rest.
    let seen = if watched.has_last_write { "" } else { " that was seen" };
    let message = format!(
        "A watchpoint{} showed that {taker} was the last{seen} to {deed} {word} before the same hang.",
        run.in_run()
    );
    Ok(Finding { kind, certainty: Certainty::Suspect, title: title.into(), message, evidence: vec![clue] })
}
