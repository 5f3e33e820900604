//! Who put the bad value where the crash found it, by a watchpoint. The last writer is not always guilty: this file sorts
//! the cases, and `overwrite.rs` and `unwritten.rs` judge them.

use super::runs::Trapped;
use super::subject::{Rejected, Subject};
use super::{overwrite, unwritten};
use crate::analyze::case::Case;
use crate::analyze::verdict::Conclusion;
use crate::model::findings::{Certainty, Lead};
use crate::model::inspection::watch::{Part, Write};

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let mut best = Err(Rejected::NotWatched);
    let rank = |verdict: &Result<Conclusion, Rejected>| match verdict {
        Ok(Conclusion::Finding(finding)) if finding.certainty == Certainty::Certain => 3,
        Ok(Conclusion::Finding(_)) => 2,
        Ok(Conclusion::Lead(_)) => 1,
        Err(_) => 0,
    };
    let all = case.trapped();
    // A later run that watched the same words and their sources knows better, even if it concludes less.
    let is_outdated = |run: &Trapped| {
        let knows_more = |other: &Trapped| {
            other.later > run.later
                && other.facts.is_guarded == run.facts.is_guarded
                && other.facts.watched.len() > run.facts.watched.len()
        };
        all.iter().any(knows_more)
    };
    for &trapped in all.iter().filter(|run| (run.is_same_crash || run.facts.has_unset_value) && !is_outdated(run)) {
        for watched in &trapped.facts.watched {
            let Some(verdict) = judge(Subject { case, trapped, watched }) else { continue };
            if rank(&verdict) >= rank(&best) {
                best = verdict.map(|conclusion| if trapped.is_same_crash { conclusion } else { untied(conclusion) });
            }
        }
    }
    best
}

fn untied(conclusion: Conclusion) -> Conclusion {
    let Conclusion::Finding(mut finding) = conclusion else { return conclusion };
    finding.certainty = Certainty::Suspect;
    finding.message += " That run crashed elsewhere, and nothing shows that this led to the reported crash.";
    Conclusion::Finding(finding)
}

/// `None` for a word that only helps to judge another.
fn judge(subject: Subject) -> Option<Result<Conclusion, Rejected>> {
    Some(match subject.watched.word.part {
        Part::Pointer | Part::Index | Part::Divisor | Part::Released => {
            of_value(subject, subject.watched.word.part, u64::MAX)
        }
        Part::Bookkeeping => overwrite::of_bookkeeping(subject),
        Part::Canary | Part::ReturnAddress => overwrite::of_frame(subject),
        Part::Slack | Part::PointerToStack | Part::Source | Part::Sibling | Part::Load => return None,
        Part::Lock | Part::Polled => return None,
    })
}

/// Judges how a word came by the value that it had at the time `ticks`, and that then played `part` in the crash.
pub fn of_value(subject: Subject, part: Part, ticks: u64) -> Result<Conclusion, Rejected> {
    if let Some(finding) = unwritten::use_after_return(subject) {
        return Ok(Conclusion::Finding(finding));
    }
    let writes = subject.writes_until(ticks)?;
    let idle = subject.watched.idle_write.as_ref().filter(|write| write.by.ticks <= ticks && !write.is_by_allocator);
    let is_of_this_life = |write: &Write| !write.frame_of_word.is_some_and(|frame| frame.is_gone);
    if !writes.last().is_some_and(is_of_this_life) {
        let idle = idle.filter(|write| is_of_this_life(write));
        // A null that is copied into fresh memory changes nothing there.
        if let Some((write, Ok(Conclusion::Finding(finding)))) =
            idle.and_then(|write| Some((write, of_source(subject, part, write, ticks)?)))
        {
            return Ok(Conclusion::Finding(overwrite::copied_on(subject, write, finding)));
        }
        return unwritten::judge(subject, idle);
    }
    // Arithmetic on a pointer that is already bad only passes the damage on.
    let passes_on = |write: &Write| part == Part::Pointer && write.is_step && !write.before.is_address;
    let index = writes.iter().rposition(|write| !passes_on(write)).ok_or(Rejected::OriginLost)?;
    let write = &writes[index];
    // A loop that moves a pointer along is one deed, and what matters is where the pointer began.
    let is_same_walk = |earlier: &&Write| {
        write.after.is_address && subject.case.doer_of(&earlier.by) == subject.case.doer_of(&write.by)
    };
    let earlier = writes[..index].iter().rfind(|earlier| !is_same_walk(earlier)).or(writes[..index].first());
    if write.by.code.is_empty() {
        return Err(Rejected::Unseen);
    }
    if write.is_by_allocator {
        return Err(Rejected::AllocatorWrote);
    }
    if part == Part::Pointer && write.after.is_address {
        return Err(Rejected::WasValid);
    }
    let own = overwrite::of_value(subject, part, write, earlier.filter(|earlier| is_of_this_life(earlier)));
    let Some(of_source) = of_source(subject, part, write, ticks) else { return own };
    match of_source {
        Ok(Conclusion::Finding(finding)) => Ok(Conclusion::Finding(overwrite::copied_on(subject, write, finding))),
        Ok(Conclusion::Lead(lead)) => Ok(Conclusion::Lead(lead)),
        // Whoever copied the value may only have passed it on.
        Err(_) => own.map(|own| match own {
            Conclusion::Finding(finding) => Conclusion::Lead(Lead::with_doubt(finding, "It only copied that value.")),
            lead => lead,
        }),
    }
}

/// The verdict on the word from which `write` copied its value, if that was watched too.
fn of_source(subject: Subject, part: Part, write: &Write, ticks: u64) -> Option<Result<Conclusion, Rejected>> {
    let address = write.source.filter(|&address| address != subject.watched.word.address && write.by.ticks < ticks)?;
    let source = subject.other(|other| other.word.address == address)?;
    Some(of_value(source, part, write.by.ticks))
}
