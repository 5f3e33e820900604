//! Findings on a watched word that nobody wrote since its block or frame began, or whose frame has ended.

use super::subject::{Rejected, Subject};
use crate::analyze::verdict::Conclusion;
use crate::analyze::words::names::function_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::watch::{Home, Part, Write};

fn finding(subject: Subject, kind: FindingKind, title: String, message: &str, evidence: Vec<Clue>) -> Finding {
    let message = format!("{message} A watchpoint showed this{}.", subject.trapped.in_run());
    Finding { kind, certainty: Certainty::Certain, title, message, evidence }
}

fn uninitialised(subject: Subject, message: &str, evidence: Vec<Clue>) -> Finding {
    let name = if subject.watched.word.expression.is_some() { subject.name() } else { "a word".into() };
    finding(subject, FindingKind::Uninitialised, format!("{name} was never set"), message, evidence)
}

fn function_at(subject: Subject, code_address: u64) -> Option<String> {
    let places = subject.case.places_at(code_address);
    Some(function_name(places.iter().find(|place| subject.case.is_own(place)).or(places.last())?))
}

/// The pointer that led to the word was the address of a local variable, whose function has returned.
pub fn use_after_return(subject: Subject) -> Option<Finding> {
    if !subject.is_on_stack() {
        return None;
    }
    let pointer = subject.other(|other| other.word.part == Part::PointerToStack)?;
    let mut write = pointer.writes_until(u64::MAX).ok()?.last()?;
    // A copy may be made at any later time, when another frame has the address.
    if let Some(source) = write.source {
        write = subject.other(|other| other.word.address == source)?.writes_until(write.by.ticks).ok()?.last()?;
    }
    let frame = write.frame_of_value.filter(|frame| frame.is_gone && write.source.is_none())?;
    let (owner, clue) = (
        function_at(subject, frame.code_address)?,
        subject.case.clue_of_access("kept its address", subject.trapped, &write.by),
    );
    let holder = if pointer.watched.word.expression.is_some() { pointer.name() } else { "a pointer".into() };
    let keeper = clue.function_and_caller();
    let message = format!(
        "{keeper} stored the address of a local variable of {owner} in {holder}. {owner} had returned when the crash followed that pointer."
    );
    Some(finding(subject, FindingKind::UseAfterReturn, "use after return".into(), &message, vec![clue]))
}

/// `idle` is a write that left the word as it was, and so did set it.
pub fn judge(subject: Subject, idle: Option<&Write>) -> Result<Conclusion, Rejected> {
    let (case, name) = (subject.case, subject.name());
    let lead = |message: String, evidence| {
        let doubt = "That may be as meant, and the fault lie with the code that used it.";
        Ok(Conclusion::Lead(Lead::with_doubt(uninitialised(subject, &message, evidence), doubt)))
    };
    if let Some(idle) = idle {
        let clue = case.clue_of_access("wrote", subject.trapped, &idle.by);
        return lead(
            format!("{} wrote {name} last, and it has never had another value.", clue.function_and_caller()),
            vec![clue],
        );
    }
    match (&subject.watched.word.home, &subject.watched.block) {
        (Home::Guarded { .. }, Some(block)) => {
            let allocated = case.clue_of_heap_call("allocated", subject.trapped, &block.allocated);
            let creator = allocated.function_and_caller();
            if block.is_zeroed || !subject.trapped.facts.has_unset_value {
                return lead(
                    format!("Nothing wrote {name} after {creator} allocated its block as zeros."),
                    vec![allocated],
                );
            }
            let mut message = format!("Nothing wrote {name} after {creator} allocated its block.");
            let sibling = subject.other(|other| other.word.part == Part::Sibling && other.has_every_write);
            let first = sibling.and_then(|sibling| sibling.watched.writes.first());
            let filler = first.filter(|write| !write.is_by_allocator && !write.by.code.is_empty());
            let filler = filler.map(|write| case.clue_of_access("set another field", subject.trapped, &write.by));
            let filler = filler.filter(|filler| !filler.has_same_doer(&allocated));
            message.extend(filler.iter().map(|filler| format!(" {} set the field beside it.", filler.function())));
            Ok(Conclusion::Finding(uninitialised(subject, &message, filler.into_iter().chain([allocated]).collect())))
        }
        (Home::Stack { .. }, _) => Ok(Conclusion::Finding(on_stack(subject, &name))),
        (Home::Module { .. }, _) => lead(format!("Nothing wrote {name} since its module was loaded."), Vec::new()),
        _ => Err(Rejected::NeverWritten),
    }
}

fn on_stack(subject: Subject, name: &str) -> Finding {
    let Some(owner) = subject.watched.frame.and_then(|code_address| function_at(subject, code_address)) else {
        let message = format!(
            "The crash read {name} from a part of a stack that no running function has, so the function whose variable it was has returned."
        );
        return finding(subject, FindingKind::UseAfterReturn, "use after return".into(), &message, Vec::new());
    };
    let message = format!(
        "Nothing wrote {name} since {owner} began, in whose frame it lies. It is uninitialised, or a stale pointer led there."
    );
    Finding { certainty: Certainty::Suspect, ..uninitialised(subject, &message, Vec::new()) }
}
