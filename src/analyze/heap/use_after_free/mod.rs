//! The thread faulted on a freed heap block, or on a pointer that it had read from one. Or the allocator found that
//! one had been written to.

mod order;
mod reuse;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;

use super::former_owner::{OTHER_OWNER, Owner, owner};
use super::freed_block::{Choice, choose, is_still_free, makers_of};
use super::neighbours::{Approach, MAYBE_OVERRUN, approach};
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::model::inspection::Operand;
use crate::model::inspection::heap::{Load, Occupancy, PointerCopy, Usage};
use order::Order;

reasons! {
    pub enum Rejected {
        NoBlock => "No block on record has held the faulting address, or the memory that the bad value came from.",
        InsideAllocator => "The fault is in the allocator, which is entitled to read freed blocks.",
        NotFree => "The block is in use, or may have been allocated again where the recorder did not see it.",
        InMapping => "The pointer is to a mapping that lay at the address, and not to a heap block that did.",
        Indexed => "The freed block was reached by an index or an offset from a pointer to other memory.",
        LoadedBeforeRelease => "The bad value may have been loaded before the same thread freed the block.",
        FreedAfterLoad => "The block was freed only after the bad value had been loaded from it.",
        NeverFreed => "The bad value came from a block in use, where no other code had freed a block before.",
        Overflowed => "The header of the block with the bad value is damaged, so the block before it has overflowed.",
        NullInLiveBlock => "A null pointer in a block in use says nothing of the blocks that were there before.",
        FitsLiveBlock => "The bad value came from a block in use that fits the pointer's type.",
        ManyCopies => "Several blocks hold the bad pointer, and nothing shows which one it was read from.",
        ManyBrokenLinks => "The links of several free blocks are damaged.",
    }
}

/// A use of memory that had been freed.
struct Misuse<'a> {
    usage: Usage,
    memory: &'a Occupancy,
    choice: Choice<'a>,
    /// Why an innocent program may give the same facts. With this, the misuse is only a lead.
    doubt: Option<&'static str>,
}

pub fn find(case: &Case) -> Vec<Result<Conclusion, Rejected>> {
    let Some(lane) = case.timeline.crashed_thread() else { return vec![Err(Rejected::NoBlock)] };
    let candidates = candidates(case);
    let Some(best) = candidates.iter().flatten().min_by_key(|misuse| misuse.doubt.is_some()) else {
        return candidates.into_iter().filter_map(Result::err).map(Err).collect();
    };
    words::conclusions(case, lane, best).into_iter().map(Ok).collect()
}

/// Whether the faulting address itself is in a freed block that the pointer was to.
pub fn is_access_to_freed_block(case: &Case) -> bool {
    candidates(case).iter().flatten().any(|misuse| misuse.usage == Usage::Access && misuse.doubt.is_none())
}

/// The verdict on each way in which the crash touches the heap, the most direct first.
fn candidates<'a>(case: &Case<'a>) -> Vec<Result<Misuse<'a>, Rejected>> {
    let (history, heap) = (&case.inspection.history, &case.inspection.history.heap);
    if let Some((usage, memory)) = &history.judged.freed_memory {
        return vec![as_judged(case, *usage, memory)];
    }
    if heap.is_inside_allocator || !heap.broken_links.is_empty() {
        let mut candidates = vec![written_after_release(case)];
        // The pointer that the allocator refused may itself have been read from a freed block.
        if case.inspection.bad_release.is_some() && !super::double_free::is_the_crash(case) {
            let is_still_freed = |misuse: &Misuse| misuse.memory.release().is_some();
            candidates
                .extend(sources_of_value(case).into_iter().filter(|each| each.as_ref().map_or(true, is_still_freed)));
        }
        return candidates;
    }
    let mut candidates = Vec::from_iter(heap.accessed.iter().map(|memory| accessed(case, memory)));
    candidates.extend(sources_of_value(case));
    if candidates.is_empty() {
        candidates.push(Err(Rejected::NoBlock));
    }
    candidates
}

/// The verdict on each block that the bad value may have been read from.
fn sources_of_value<'a>(case: &Case<'a>) -> Vec<Result<Misuse<'a>, Rejected>> {
    let heap = &case.inspection.history.heap;
    let copy = (!heap.copies.is_empty()).then(|| only_copy(case, &heap.copies));
    heap.loads.iter().map(|load| loaded(case, load)).chain(copy).collect()
}

impl<'a> Misuse<'a> {
    /// A misuse of memory whose latest block is free. `pointer` is the stale pointer's value, if that is known.
    fn of_free_memory(
        case: &Case,
        usage: Usage,
        memory: &'a Occupancy,
        pointer: Option<u64>,
    ) -> Result<Self, Rejected> {
        if !is_still_free(case, memory) {
            return Err(Rejected::NotFree);
        }
        Ok(Self { usage, memory, choice: choose(case, memory, memory.blocks.iter().collect(), pointer), doubt: None })
    }
}

fn as_judged<'a>(case: &Case, usage: Usage, memory: &'a Occupancy) -> Result<Misuse<'a>, Rejected> {
    if usage == Usage::Release {
        return Err(Rejected::InsideAllocator);
    }
    if let (Usage::Load, Some(holder), Some(release)) = (usage, case.holder_at(memory.address), memory.release())
        && order::is_released_during_callee(case, holder.code_address, &release.call)
    {
        return Err(Rejected::FreedAfterLoad);
    }
    let mut released = memory.blocks.iter().filter(|block| block.released.is_some());
    let choice = Choice { block: Some(released.next().ok_or(Rejected::NeverFreed)?), rivals: released.collect() };
    Ok(Misuse { usage, memory, choice, doubt: None })
}

/// The addresses of the block that starts at `pointer`, or else of the latest. If its size is unknown, they end with
/// `memory`'s address.
fn extent(memory: &Occupancy, pointer: Option<u64>) -> Range<u64> {
    let block = memory.blocks.iter().find(|block| Some(block.address) == pointer).or(memory.blocks.first());
    let (start, size) = block.map_or((memory.address, 0), |block| (block.address, block.size.unwrap_or(0)));
    start..start.saturating_add(size).max(memory.address.saturating_add(1))
}

fn accessed<'a>(case: &Case, memory: &'a Occupancy) -> Result<Misuse<'a>, Rejected> {
    let access = case.inspection.history.access.as_ref().ok_or(Rejected::NoBlock)?;
    let misuse = Misuse::of_free_memory(case, Usage::Access, memory, access.pointer)?;
    let doubt = match (owner(case, access), approach(access, &extent(memory, access.pointer))) {
        (Owner::Mapping, _) => return Err(Rejected::InMapping),
        (_, Approach::Indexed) => return Err(Rejected::Indexed),
        (_, Approach::MaybeOverrun) => Some(MAYBE_OVERRUN),
        (Owner::Either, Approach::Stale) => Some(OTHER_OWNER),
        (Owner::Block, Approach::Stale) => None,
    };
    Ok(Misuse { doubt, ..misuse })
}

fn loaded<'a>(case: &Case, load: &'a Load) -> Result<Misuse<'a>, Rejected> {
    let memory = &load.memory;
    let pointer = load.indexed_from.or(load.base).or(memory.pointer.map(|typed| typed.address));
    let block = extent(memory, pointer);
    // A pointer to the end of a block may have a negative offset added, and is still the block's own.
    if pointer.is_some_and(|pointer| !(block.start..=block.end).contains(&pointer)) {
        return Err(Rejected::Indexed);
    }
    let Some(release) = memory.release() else {
        if case.operand().is_some_and(Operand::is_null) {
            return Err(Rejected::NullInLiveBlock);
        }
        return reuse::judge(case, Usage::Load, memory);
    };
    let misuse = Misuse::of_free_memory(case, Usage::Load, memory, pointer)?;
    if load.starts_in_live_block || load.may_step_from_live_block && pointer != Some(block.start) {
        return Ok(Misuse { doubt: Some(MAYBE_OVERRUN), ..misuse });
    }
    match order::of(case, load, &release.call) {
        Order::ReleaseFirst => Ok(misuse),
        Order::LoadFirst => Err(Rejected::FreedAfterLoad),
        Order::Unknown if case.timeline.crashed_thread().is_some_and(|lane| lane.inner_tid == release.call.tid) => {
            Err(Rejected::LoadedBeforeRelease)
        }
        Order::Unknown => Ok(Misuse { doubt: Some("The read may have come before the release."), ..misuse }),
    }
}

/// For a bad pointer of unknown source. Allocators write the same links into many free blocks, and leave them in the
/// blocks that they hand out, so an equal word counts only if it is the only one that the thread can have read.
fn only_copy<'a>(case: &Case, copies: &'a [PointerCopy]) -> Result<Misuse<'a>, Rejected> {
    let is_in_reach = |copy: &&PointerCopy| {
        copy.memory.release().is_none() || copy.memory.pointer.is_some() || copy.is_linked_to || copy.has_pointers_size
    };
    let in_reach: Vec<&PointerCopy> = copies.iter().filter(is_in_reach).collect();
    let (memory, is_reachable) = match (&in_reach[..], copies) {
        ([only], _) => (&only.memory, true),
        ([first, ..], _) if have_one_releaser(case, &in_reach) => (&first.memory, true),
        ([], [only]) => (&only.memory, false),
        _ => return Err(Rejected::ManyCopies),
    };
    if memory.release().is_none() {
        return reuse::judge(case, Usage::Match, memory);
    }
    let misuse = Misuse::of_free_memory(case, Usage::Match, memory, None)?;
    // glibc masks a block's first word with the block's address, and gives every cached block the same second word.
    let is_distinctive = memory.address == extent(memory, None).start;
    if !is_reachable && !is_distinctive {
        return Ok(Misuse { doubt: Some("The allocator writes the same word into other blocks."), ..misuse });
    }
    Ok(misuse)
}

/// Whether all are free and the same function freed them, as the nodes of a container. It then makes no difference which
/// one the thread read.
fn have_one_releaser(case: &Case, copies: &[&PointerCopy]) -> bool {
    let releaser = |copy: &PointerCopy| Some(makers_of(case, &copy.memory.release()?.call));
    releaser(copies[0]).is_some() && copies.iter().all(|copy| releaser(copy) == releaser(copies[0]))
}

fn written_after_release<'a>(case: &Case<'a>) -> Result<Misuse<'a>, Rejected> {
    if super::double_free::is_the_crash(case) {
        return Err(Rejected::InsideAllocator);
    }
    let link = match &case.inspection.history.heap.broken_links[..] {
        [] => return Err(Rejected::InsideAllocator),
        [link] => link,
        _ => return Err(Rejected::ManyBrokenLinks),
    };
    let misuse = Misuse::of_free_memory(case, Usage::Overwrite, &link.memory, None)?;
    if link.neighbours.iter().any(|block| block.is_within_a_stride_of(link.memory.address)) {
        return Ok(Misuse { doubt: Some(MAYBE_OVERRUN), ..misuse });
    }
    Ok(misuse)
}
