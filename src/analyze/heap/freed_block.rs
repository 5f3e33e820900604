//! What a use after free and a double free share: whether a block is free, which of the blocks at an address a stale
//! pointer is to, and the words for a block's life.
//!
//! With an allocator other than glibc's, a block counts as free only if the recorder sees every allocation.

use crate::analyze::case::Case;
use crate::analyze::verdict::Conclusion;
use crate::model::findings::{Clue, FindingKind, Lead, Role};
use crate::model::inspection::heap::{AllocatorSays, Block, Occupancy, ROUNDED_SIZE, Releaser, TypedPointer};
use crate::model::inspection::history::RecordedCall;
use crate::model::timeline::FunctionId;

const MAX_LEADS: usize = 3;

/// Whether the latest block was released, and is still free for all that can be told.
pub fn is_still_free(case: &Case, memory: &Occupancy) -> bool {
    let Some(release) = memory.release() else { return false };
    match memory.allocator_says {
        AllocatorSays::Free => true,
        AllocatorSays::InUse | AllocatorSays::Damaged => false,
        AllocatorSays::Unknown => is_whole_since(case, &release.call),
    }
}

fn is_whole_since(case: &Case, call: &RecordedCall) -> bool {
    case.inspection.history.heap.is_whole_since.is_some_and(|since| since <= call.ticks)
}

/// Why the record does not prove that the latest recorded release is the one that matters, as a sentence for the message.
pub fn doubt_about_release(case: &Case, memory: &Occupancy) -> Option<&'static str> {
    if memory.allocator_says != AllocatorSays::Free {
        return Some(" No later allocation of it was recorded.");
    }
    // An earlier version's bundle has a verdict, and no word of the holes.
    let is_judged = case.inspection.history.judged.freed_memory.is_some();
    let is_reused_often = memory.blocks.iter().any(|block| block.repeats > 0);
    let has_forgotten = case.inspection.history.heap.is_whole_since.is_some_and(|since| since > 0);
    if !is_judged && is_reused_often && has_forgotten {
        return Some(" That memory is reused often, so the pointer may be to a block that is too old to be on record.");
    }
    if is_judged || memory.release().is_none_or(|release| is_whole_since(case, &release.call)) {
        return None;
    }
    Some(" Some allocations are not on record, so the memory may have been allocated and freed again since.")
}

/// Which block a stale pointer is to. Memory is used again and again, and the pointer may date from any of its blocks.
pub struct Choice<'a> {
    /// `None` if the facts favour no block, so that naming one would accuse its releaser by chance.
    pub block: Option<&'a Block>,
    /// The other blocks that the pointer may be to, latest first.
    pub rivals: Vec<&'a Block>,
}

fn prefer(blocks: &mut Vec<&Block>, is_better: impl Fn(&Block) -> bool) {
    if blocks.iter().any(|block| is_better(block)) {
        blocks.retain(|block| is_better(block));
    }
}

/// A larger block may be an array, a derived class, or a struct that begins with the pointer's type. So a block of the
/// exact size does not rule out a later and larger one, unless that is routine.
fn prefer_fitting(case: &Case, blocks: &mut Vec<&Block>, typed: TypedPointer) {
    let is_exact = |block: &Block| block.size.is_none_or(|size| size == typed.size);
    let later = &blocks[..blocks.iter().position(|block| is_exact(block)).unwrap_or(0)].to_vec();
    let may_be_larger = |block: &Block| {
        let is_later = later.iter().any(|&each| std::ptr::eq(each, block));
        typed.is_polymorphic || is_later && !is_routine(case, block)
    };
    prefer(blocks, |block| is_exact(block) || block.size > Some(typed.size) && may_be_larger(block));
}

/// Chooses among released blocks, given latest first. `pointer` is the stale pointer's value, if that is known.
pub fn choose<'a>(case: &Case, memory: &Occupancy, mut blocks: Vec<&'a Block>, pointer: Option<u64>) -> Choice<'a> {
    let typed = memory.pointer;
    prefer(&mut blocks, |block| Some(block.address) == typed.map(|typed| typed.address).or(pointer));
    if let Some(typed) = typed {
        prefer_fitting(case, &mut blocks, typed);
    }
    let Some((&latest, earlier)) = blocks.split_first() else { return Choice { block: None, rivals: Vec::new() } };
    let has_other_releaser = |block: &&Block| releaser_of(case, block) != releaser_of(case, latest);
    let mut rivals: Vec<&Block> = earlier.iter().copied().filter(has_other_releaser).collect();
    let stands_out = !is_routine(case, latest) && rivals.iter().all(|block| is_routine(case, block));
    // The block that a temporary took the place of may be too old to be on record.
    let may_be_forgotten = case.inspection.history.heap.is_whole_since != Some(0)
        && is_temporary(case, latest)
        && typed.is_none_or(|typed| Some(typed.size) != latest.size);
    let has_unlisted_rival =
        memory.has_more_blocks && is_routine(case, latest) || may_be_forgotten && latest.repeats > 0;
    if has_unlisted_rival || !rivals.is_empty() && !stands_out {
        rivals.insert(0, latest);
        return Choice { block: None, rivals };
    }
    rivals.retain(|block| !is_temporary(case, block));
    Choice { block: Some(latest), rivals }
}

/// The function that made a call, and its caller.
pub fn makers_of(case: &Case, call: &RecordedCall) -> Vec<Option<FunctionId>> {
    let (clue, _) = case.past_wrappers(&case.places_of_recorded(call), Default::default());
    clue.places.iter().take(2).map(|place| place.function_id).collect()
}

fn releaser_of(case: &Case, block: &Block) -> Option<Vec<Option<FunctionId>>> {
    Some(makers_of(case, &block.released.as_ref()?.call))
}

/// A temporary, or a block like many before it, is what passes through memory by chance.
pub fn is_routine(case: &Case, block: &Block) -> bool {
    block.repeats > 0 || is_temporary(case, block)
}

/// Whether one function both allocated and released the block, under one caller.
fn is_temporary(case: &Case, block: &Block) -> bool {
    block.allocated.as_ref().is_some_and(|allocation| releaser_of(case, block) == Some(makers_of(case, allocation)))
}

pub struct Story {
    /// Such as `a block of 48 bytes`.
    pub block: String,
    /// Sentences on who released and who allocated it.
    pub sentences: String,
    pub evidence: Vec<Clue>,
}

impl Choice<'_> {
    pub fn is_sure(&self) -> bool {
        self.block.is_some() && self.rivals.is_empty()
    }

    pub fn story(&self, case: &Case) -> Story {
        let Some(block) = self.block else {
            let sentences = "Several blocks have lain there, and the record does not show which one the pointer is to.";
            return Story { block: "a block".into(), sentences: sentences.into(), evidence: Vec::new() };
        };
        let mut story = tell(case, block);
        if !self.rivals.is_empty() {
            story.sentences += " The pointer may also be to an earlier block there.";
        }
        story
    }

    /// A lead for each rival.
    pub fn leads(&self, case: &Case, kind: FindingKind) -> Vec<Conclusion> {
        let lead = |block: &&Block| {
            let Story { block, sentences, evidence } = tell(case, block);
            let message = format!("The stale pointer may be to {block} that once lay at that address. {sentences}");
            Conclusion::Lead(Lead { kind, title: "a block that lay there".into(), message, evidence })
        };
        self.rivals.iter().take(MAX_LEADS).map(lead).collect()
    }
}

fn tell(case: &Case, block: &Block) -> Story {
    let released = block.released.as_ref().map(|release| {
        let (role, verb) = match release.by {
            Releaser::Free => (Role::Freed, "freed"),
            Releaser::Delete => (Role::Deleted, "deleted"),
            Releaser::Realloc => (Role::Reallocated, "freed, through a realloc that moved it,"),
        };
        (verb, case.clue_of(role, &release.call))
    });
    let allocated = block.allocated.as_ref().map(|call| case.clue_of("allocated", call));
    let release = released.iter().map(|(verb, clue)| format!("It was {verb} by {}.", case.account(clue)));
    let allocation = allocated.iter().map(|clue| format!("{} had allocated it.", clue.function_and_caller()));
    Story {
        block: match block.size {
            Some(size @ ..ROUNDED_SIZE) => format!("a block of {size} bytes"),
            Some(size) => format!("a block of about {} KiB", size.div_ceil(1024)),
            None => "a block".into(),
        },
        sentences: release.chain(allocation).collect::<Vec<_>>().join(" "),
        evidence: released.map(|(_, clue)| clue).into_iter().chain(allocated).collect(),
    }
}
