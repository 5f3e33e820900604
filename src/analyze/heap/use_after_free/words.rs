//! Puts a use of freed memory into words.

use super::Misuse;
use crate::analyze::case::Case;
use crate::analyze::heap::freed_block::doubt_about_release;
use crate::analyze::verdict::Conclusion;
use crate::analyze::words::names::function_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::Operation;
use crate::model::inspection::heap::{Occupancy, Usage};
use crate::model::timeline::Lane;

/// The finding and a lead for each other block that the pointer may be to, or else the misuse as one lead.
pub fn conclusions(case: &Case, lane: &Lane, misuse: &Misuse) -> Vec<Conclusion> {
    let finding = finding(case, lane, misuse);
    if let Some(doubt) = misuse.doubt {
        return vec![Conclusion::Lead(Lead::with_doubt(finding, doubt))];
    }
    [Conclusion::Finding(finding)].into_iter().chain(misuse.choice.leads(case, FindingKind::UseAfterFree)).collect()
}

/// Whether the load from the memory was made by code that is not the program's own.
fn is_in_library(case: &Case, memory: &Occupancy) -> bool {
    let load = case.inspection.history.heap.loads.iter().find(|load| load.memory.address == memory.address);
    let places = load.map_or(&[][..], |load| case.places_at(load.code_address));
    !places.is_empty() && !places.iter().any(|place| case.is_own(place))
}

/// The start of the message, such as ``port_of read `session->peer` from``. The words for the block come next.
fn what_it_did(case: &Case, Misuse { usage, memory, choice, .. }: &Misuse, used: &Clue) -> String {
    let present = memory.blocks.first().filter(|block| block.released.is_none());
    let block = present.or(choice.block).or(memory.blocks.first());
    let (user, offset) = (used.function(), block.map_or(0, |block| memory.address.wrapping_sub(block.address)));
    let is_write = case.inspection.instruction.as_ref().is_some_and(|each| each.operation == Operation::Write);
    match usage {
        Usage::Load => {
            let holder = case.holder_at(memory.address);
            let places = holder.map_or(&[][..], |holder| case.places_at(holder.code_address));
            let reader = match places.iter().find(|place| case.is_own(place)) {
                Some(own) => function_name(own),
                None if is_in_library(case, memory) => format!("Library code under {user}"),
                None => user,
            };
            match holder.and_then(|holder| holder.expression.as_ref()) {
                Some(expression) => format!("{reader} read `{expression}` from"),
                None => format!("{reader} read its bad operand from offset {offset} of"),
            }
        }
        Usage::Overwrite => "Some code wrote over the allocator's links in".into(),
        Usage::Match if case.inspection.bad_release.is_some() => {
            format!("{user} released a pointer that is also at offset {offset} of")
        }
        Usage::Match => format!("{user} faulted on a pointer that is also at offset {offset} of"),
        Usage::Access if is_write => format!("{user} wrote at offset {offset} of"),
        Usage::Access | Usage::Release => format!("{user} used offset {offset} of"),
    }
}

fn finding(case: &Case, lane: &Lane, misuse: &Misuse) -> Finding {
    let Misuse { usage, memory, choice, .. } = misuse;
    let used = case.final_clue(if *usage == Usage::Overwrite { "noticed" } else { "used" }, lane);
    let (did, story) = (what_it_did(case, misuse, &used), choice.story(case));
    let release_doubt = doubt_about_release(case, memory);
    let present = memory.blocks.first().filter(|block| block.released.is_none());
    let reused = present.and_then(|block| block.allocated.as_ref()).map(|call| case.clue_of("reused", call));
    let message = if reused.is_some() {
        let contents = match memory.text.as_deref() {
            Some("") => ", and that now holds text".into(),
            Some(text) => format!(", and that now holds the text \"{text}\""),
            None => String::new(),
        };
        let now = format!("{did} memory that has been allocated again{contents}.");
        format!("{now} The pointer may be left from {} that was there before. {}", story.block, story.sentences)
    } else {
        let doubt = match usage {
            Usage::Overwrite if misuse.doubt.is_none() => {
                " The write may have come through a stale pointer, or from a wild index."
            }
            _ => release_doubt.unwrap_or_default(),
        };
        format!("{did} {} that had been freed. {}{doubt}", story.block, story.sentences)
    };
    // With no block chosen, nobody is named, and what is left of the message is proven.
    let names_no_rival = choice.is_sure() && !memory.has_more_blocks || choice.block.is_none();
    let is_proven = release_doubt.is_none() && matches!(usage, Usage::Access | Usage::Load) && names_no_rival;
    Finding {
        kind: FindingKind::UseAfterFree,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: "use after free".into(),
        message,
        evidence: [used].into_iter().chain(reused).chain(story.evidence).collect(),
    }
}
