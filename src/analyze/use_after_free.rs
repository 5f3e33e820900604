//! The thread faulted on a freed heap block, or on a pointer that it had read from one. Or the allocator found that
//! one had been written to.

use super::case::Case;
use super::freed_block::{UNCONFIRMED, tell, tell_earlier};
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::history::{FreedMemory, Usage};
use crate::model::inspection::{Holder, Operation};

pub fn find(case: &Case) -> Vec<Finding> {
    let memory = case.inspection.history.freed_memory.as_ref().filter(|memory| memory.usage != Usage::Release);
    let memory = memory.filter(|memory| was_freed_after_load(case, memory) != Some(true));
    memory.and_then(|memory| finding(case, memory)).into_iter().collect()
}

/// The variable or field that was loaded from the block.
fn holder_in<'a>(case: &Case<'a>, memory: &FreedMemory) -> Option<&'a Holder> {
    let operand = case.inspection.instruction.as_ref()?.operand.as_ref().filter(|_| memory.usage == Usage::Load)?;
    operand.holders.iter().find(|holder| holder.address == Some(memory.address))
}

/// Whether the block was freed only after the value had been loaded from it, which is no use after free. In
/// `work(job->settings)` the load comes before `work` starts, and another thread may free the job while that runs.
fn was_freed_after_load(case: &Case, memory: &FreedMemory) -> Option<bool> {
    let loader = &case.places_at(holder_in(case, memory)?.code_address).last()?.function;
    let frames = &case.timeline.crashed_thread()?.stack.as_ref()?.frames;
    let callees = &frames[..frames.iter().position(|frame| case.timeline.place(frame).function == *loader)?];
    let (called, _) =
        callees.iter().rev().filter(|frame| !case.timeline.place(frame).is_inlined).find_map(|frame| frame.running)?;
    Some(case.time_of(memory.blocks.first()?.released.as_ref()?.call.ticks)? > called)
}

/// The start of the message, such as ``port_of read `session->peer` from``. The words for the block come next.
fn what_it_did(case: &Case, memory: &FreedMemory, used: &Clue) -> String {
    let (instruction, holder) = (case.inspection.instruction.as_ref(), holder_in(case, memory));
    let reader = holder.and_then(|holder| case.places_at(holder.code_address).iter().find(|place| case.is_own(place)));
    let function = reader.map_or_else(|| used.function(), |place| short_name(&place.function));
    let offset = memory.address.wrapping_sub(memory.blocks[0].address);
    match (memory.usage, holder.and_then(|holder| holder.expression.as_ref())) {
        (Usage::Load, Some(expression)) => format!("{function} read `{expression}` from"),
        (Usage::Load, None) => format!("{function} read its bad operand from offset {offset} of"),
        (Usage::Overwrite, _) => "Some code wrote over the allocator's links in".into(),
        (Usage::Match, _) => format!("{function} faulted on a pointer that is also at offset {offset} of"),
        _ if instruction.is_some_and(|each| each.operation == Operation::Write) => {
            format!("{function} wrote at offset {offset} of")
        }
        _ => format!("{function} used offset {offset} of"),
    }
}

fn finding(case: &Case, memory: &FreedMemory) -> Option<Finding> {
    let (latest, earlier) = memory.blocks.split_first()?;
    let used = case
        .final_clue(if memory.usage == Usage::Overwrite { "noticed" } else { "used" }, case.timeline.crashed_thread()?);
    let did = what_it_did(case, memory, &used);
    let mut evidence = vec![used];
    let message = if latest.released.is_some() {
        let story = tell(case, latest);
        evidence.extend(story.evidence);
        let doubt = match memory.usage {
            Usage::Overwrite => {
                " The write may have come through a stale pointer, or from an index past another block."
            }
            _ if memory.is_confirmed => "",
            _ => UNCONFIRMED,
        };
        let others = tell_earlier(case, earlier, &mut evidence);
        format!("{did} {} that had been freed. {}{doubt}{others}", story.block, story.sentences)
    } else {
        let reused = case.clue_of("reused", latest.allocated.as_ref()?);
        let (freed, earlier) = earlier.split_first()?;
        let story = tell(case, freed);
        let contents = match memory.text.as_deref() {
            Some("") => ", and that now holds text".into(),
            Some(text) => format!(", and that now holds the text \"{text}\""),
            None => String::new(),
        };
        let now = format!("{did} memory that {} has allocated{contents}.", reused.function_and_caller());
        evidence.extend([reused].into_iter().chain(story.evidence));
        let others = tell_earlier(case, earlier, &mut evidence);
        format!("{now} The pointer may be left from {} that was there before. {}{others}", story.block, story.sentences)
    };
    let is_proven = memory.is_confirmed && !matches!(memory.usage, Usage::Match | Usage::Overwrite);
    Some(Finding {
        kind: FindingKind::UseAfterFree,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: "use after free".into(),
        message,
        evidence,
    })
}
