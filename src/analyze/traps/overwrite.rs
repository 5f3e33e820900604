//! Findings on a write that put a bad value in a watched word.

use super::runs::Trapped;
use super::sightings::spelled;
use super::subject::{Rejected, Subject};
use crate::analyze::verdict::Conclusion;
use crate::analyze::words::names::function_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::Pattern;
use crate::model::inspection::guard::Misuse;
use crate::model::inspection::runs::{Question, Reach};
use crate::model::inspection::watch::{Content, Home, Part, Write};

fn value_words(subject: Subject, content: Content) -> String {
    let is_number = matches!(subject.watched.word.part, Part::Index | Part::Divisor) || subject.watched.word.size < 8;
    if is_number && content.pattern == Pattern::Zero { "0".into() } else { spelled(content) }
}

fn clue_of(subject: Subject, write: &Write) -> Clue {
    subject.case.clue_of_access(&format!("wrote {}", value_words(subject, write.after)), subject.trapped, &write.by)
}

/// Such as `close_log (called by main) wrote null to X in thread "logger", 1.20 ms before the crash`.
fn deed(subject: Subject, write: &Write, clue: &Clue, target: &str) -> String {
    let (case, value) = (subject.case, value_words(subject, write.after));
    let verb = if write.is_system_call { "had the kernel write" } else { "wrote" };
    let when = clue.time.map(|time| format!(", {}", case.before_end(time))).unwrap_or_default();
    format!("{} {verb} {value} to {target} in {}{when}.", case.actor(clue, &write.by), clue.thread())
}

fn finding(subject: Subject, title: String, message: String, evidence: Vec<Clue>) -> Finding {
    let message = format!("{message} A watchpoint caught this{}.", subject.trapped.in_run());
    Finding { kind: FindingKind::Overwritten, certainty: Certainty::Certain, title, message, evidence }
}

fn suspect(finding: Finding, doubt: &str) -> Conclusion {
    Conclusion::Finding(Finding {
        certainty: Certainty::Suspect,
        message: format!("{} {doubt}", finding.message),
        ..finding
    })
}

/// Whether a repeat of the crash had every heap block guarded, so that it involves no freed one.
fn has_guard_cleared_heap(subject: Subject) -> bool {
    let is_thorough = |number| {
        let mut runs = subject.case.inspection.runs.iter();
        runs.any(|run| {
            Some(run.number) == number
                && matches!(&run.question, Question::WhichAccess(guarding) if guarding.reach == Reach::All)
        })
    };
    // The guard stops at the release of a pointer into a block, and so where the crash would have come.
    let has_reached_release = |run: &Trapped| {
        let misuse = run.facts.catch.as_ref().map(|catch| catch.misuse);
        subject.watched.word.part == Part::Released && misuse == Some(Misuse::InnerRelease)
    };
    let has_cleared = |run: &Trapped| run.is_same_crash && run.facts.is_guarded && is_thorough(run.later);
    subject.case.trapped().iter().any(|run| has_cleared(run) || has_reached_release(run))
}

/// `write` gave the word the value that played `part`. `earlier` is the write before it in the same block or frame.
pub fn of_value(subject: Subject, part: Part, write: &Write, earlier: Option<&Write>) -> Result<Conclusion, Rejected> {
    if write.frame_of_word.is_some_and(|frame| frame.is_innermost) && write.after.pattern != Pattern::Text {
        return Err(Rejected::OwnVariable);
    }
    let earlier = earlier.filter(|earlier| !earlier.is_by_allocator && !earlier.by.code.is_empty());
    let is_before_known = earlier.is_some() || matches!(subject.watched.word.home, Home::Module { .. });
    let was_good = is_before_known && was_fit_for(part, write.before);
    let finding = overwritten(subject, part, write, earlier, was_good);
    Ok(graded(subject, part, write, was_good, finding))
}

fn was_fit_for(part: Part, content: Content) -> bool {
    match part {
        Part::Index => true,
        Part::Divisor => content.pattern != Pattern::Zero,
        _ => content.is_address,
    }
}

/// `was_good` is whether the word is known to have held a value that fits its part until `write`.
fn overwritten(subject: Subject, part: Part, write: &Write, earlier: Option<&Write>, was_good: bool) -> Finding {
    let (name, clue) = (subject.name(), clue_of(subject, write));
    let mut message = deed(subject, write, &clue, &name);
    let mut evidence = vec![clue];
    if let Some(earlier) = earlier {
        evidence.push(clue_of(subject, earlier));
        message += &format!(" It had held {}, from {}.", value_words(subject, earlier.after), evidence[1].function());
    } else if was_good {
        message += &format!(" It had held {}.", value_words(subject, write.before));
    }
    if let Some(block) = &subject.watched.block {
        evidence.push(subject.case.clue_of_heap_call("allocated", subject.trapped, &block.allocated));
    }
    let what = match part {
        _ if write.after.pattern == Pattern::Zero => "was cleared",
        Part::Index => "was set out of range",
        _ if write.is_step => "was moved",
        _ => "was overwritten",
    };
    let title = format!("{} {what}", if subject.watched.word.expression.is_some() { &name } else { "a word" });
    finding(subject, title, message, evidence)
}

/// Lowers a finding as far as an innocent program could have made the same write.
fn graded(subject: Subject, part: Part, write: &Write, was_good: bool, finding: Finding) -> Conclusion {
    let is_cleared = write.after.pattern == Pattern::Zero;
    let is_plainly_wrong = !is_cleared && part != Part::Index && write.after.pattern != Pattern::Decimal;
    if !was_good && !is_plainly_wrong {
        let doubt = "That was its first value, so the fault may lie with the code that used it.";
        return Conclusion::Lead(Lead::with_doubt(finding, doubt));
    }
    if !was_good && subject.is_on_stack() {
        let doubt = "It had held nothing of the kind before, so a stale pointer may have led the crash there.";
        return Conclusion::Lead(Lead::with_doubt(finding, doubt));
    }
    if subject.watched.word.home == Home::Elsewhere && !subject.watched.has_had_one_block {
        let doubt = "The memory may have had another owner by then, if the crash used a stale pointer to it.";
        if is_cleared || has_guard_cleared_heap(subject) {
            return suspect(finding, doubt);
        }
        return Conclusion::Lead(Lead::with_doubt(finding, doubt));
    }
    match part {
        Part::Index => suspect(finding, "The index may be right, and the array wrong."),
        _ if write.source.is_some() => suspect(finding, "It had read that value from elsewhere."),
        _ => Conclusion::Finding(finding),
    }
}

/// Adds to the finding on a source that `write` copied its value to the subject.
pub fn copied_on(subject: Subject, write: &Write, mut finding: Finding) -> Finding {
    if write.frame_of_word.is_some_and(|frame| frame.is_innermost) {
        return finding;
    }
    let clue = subject.case.clue_of_access("copied it", subject.trapped, &write.by);
    finding.message += &format!(" {} later copied the value to {}.", clue.function(), subject.name());
    finding.evidence.insert(0, clue);
    finding
}

/// The allocator goes on changing the flags of a header that is already damaged.
pub fn of_bookkeeping(subject: Subject) -> Result<Conclusion, Rejected> {
    let writes = subject.writes_until(u64::MAX)?;
    let index = writes.iter().rposition(|write| !(write.is_by_allocator && write.changes_only_flags));
    let write = &writes[index.ok_or(Rejected::NeverWritten)?];
    if write.by.code.is_empty() {
        return Err(Rejected::Unseen);
    }
    if write.is_by_allocator {
        return Err(Rejected::AllocatorWrote);
    }
    let clue = clue_of(subject, write);
    let message = deed(subject, write, &clue, "the damaged word of the heap's bookkeeping");
    let finding = finding(subject, "the heap's bookkeeping was overwritten".into(), message, vec![clue]);
    // The walk of the heap may have taken a word of a block in use for a header.
    if writes.iter().any(|write| write.is_by_allocator) {
        Ok(Conclusion::Finding(finding))
    } else {
        Ok(Conclusion::Lead(Lead::with_doubt(finding, "The allocator was not seen to use that word.")))
    }
}

/// A canary and a return address are written once as their frame begins, so any later write is the culprit.
pub fn of_frame(subject: Subject) -> Result<Conclusion, Rejected> {
    let [.., _, write] = subject.writes_until(u64::MAX)? else { return Err(Rejected::NeverWritten) };
    let word =
        if subject.watched.word.part == Part::Canary { "the stack protector's word" } else { "the return address" };
    let owner = write.frame_of_word.and_then(|frame| subject.case.places_at(frame.code_address).last());
    let target = owner.map_or(word.into(), |owner| format!("{word} of {}", function_name(owner)));
    let clue = clue_of(subject, write);
    let message = deed(subject, write, &clue, &target);
    Ok(Conclusion::Finding(finding(subject, "a stack frame was overwritten".into(), message, vec![clue])))
}
