//! The heap blocks that the facts on a crash involve. The guard watches all that are like them.

use crate::model::inspection::Inspection;
use crate::model::inspection::heap::{Block, Occupancy, ROUNDED_SIZE};
use crate::model::inspection::heap_damage::{HeapBlock, Pointee};
use crate::model::inspection::runs::{Guarding, Reach, SuspectBlocks};

/// The recorder has room for this many.
const MAX_SUSPECTS: usize = 16;
/// glibc rounds a size up by less than this, and to at least `LEAST_CAPACITY`.
const ROUNDING: u64 = 16;
const LEAST_CAPACITY: u64 = 24;

fn like_recorded(block: &Block) -> Option<SuspectBlocks> {
    let (call, size) = (block.allocated.as_ref()?, block.size?);
    let most = if size < ROUNDED_SIZE { size } else { size.saturating_add(size >> 9) };
    // After a tail call, the guard sees another return address than the history has.
    let is_exact = call.tail_caller.is_none() && !call.may_hide_tail_call;
    Some(SuspectBlocks { call_site: is_exact.then_some(call.code_address), sizes: size..=most })
}

fn like_occupants(memory: &Occupancy) -> impl Iterator<Item = SuspectBlocks> {
    memory.blocks.iter().filter_map(like_recorded)
}

fn like_found(block: &HeapBlock) -> Vec<SuspectBlocks> {
    let recorded: Vec<SuspectBlocks> = block.recorded.iter().flat_map(like_occupants).collect();
    if !recorded.is_empty() {
        return recorded;
    }
    let Some(capacity) = block.capacity else { return Vec::new() };
    let least = if capacity <= LEAST_CAPACITY { 0 } else { capacity - (ROUNDING - 1) };
    vec![SuspectBlocks { call_site: None, sizes: least..=capacity }]
}

pub fn of(inspection: &Inspection) -> Vec<SuspectBlocks> {
    let heap = &inspection.history.heap;
    let damaged = inspection.heap_damage.iter().flat_map(|damage| damage.before.iter().chain(&damage.chunk));
    let released = inspection.bad_release.iter().filter_map(|release| match &release.pointee {
        Pointee::Inside { block, .. } => Some(block),
        _ => None,
    });
    let touched = (heap.releasing.iter().chain(&heap.accessed))
        .chain(heap.loads.iter().map(|load| &load.memory))
        .chain(heap.copies.iter().map(|copy| &copy.memory))
        .chain(heap.broken_links.iter().map(|link| &link.memory));
    let mut suspects = Vec::new();
    for suspect in damaged.chain(released).flat_map(like_found).chain(touched.flat_map(like_occupants)) {
        if !suspects.contains(&suspect) && suspects.len() < MAX_SUSPECTS {
            suspects.push(suspect);
        }
    }
    suspects
}

/// How to guard a later run so that it explains this crash.
pub fn guarding_for(inspection: &Inspection, reach: Reach) -> Guarding {
    let catches: Vec<_> = inspection.trap_facts().filter_map(|facts| facts.catch.as_ref()).collect();
    let caught =
        catches.iter().map(|catch| SuspectBlocks { call_site: Some(catch.block.call_site), sizes: 0..=u64::MAX });
    let suspects = caught.chain(of(inspection)).take(MAX_SUSPECTS).collect();
    Guarding { reach, guards_start: reach == Reach::Some && catches.iter().any(|catch| catch.offset < 0), suspects }
}
