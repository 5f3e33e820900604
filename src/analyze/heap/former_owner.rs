//! Whether a faulting address that is no longer mapped was a heap block's or a mapping's. The allocator and the
//! program's own mappings use the same addresses again and again, so the latest of them may have come by chance.

use super::freed_block::is_routine;
use crate::analyze::case::Case;
use crate::model::inspection::history::Access;
use crate::model::inspection::library_calls::Unmapping;

pub const OTHER_OWNER: &str = "Other memory has lain at that address too, and the pointer may be to that.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Block,
    Mapping,
    Either,
}

/// The program's own unmappings that fit the access best, latest first. An allocator unmaps what the program has freed,
/// and that release is then the cause.
pub fn unmappings<'a>(case: &Case<'a>, access: &Access) -> Vec<&'a Unmapping> {
    let mut own: Vec<_> = case.inspection.history.unmappings.iter().filter(|each| !each.is_by_allocator).collect();
    if own.iter().any(|unmapping| is_aimed_at(access, unmapping)) {
        own.retain(|unmapping| is_aimed_at(access, unmapping));
    }
    own
}

/// Whether the access has the mapping's own address, or is a jump into a library.
fn is_aimed_at(access: &Access, unmapping: &Unmapping) -> bool {
    access.pointer == Some(unmapping.range.start) || access.is_jump && unmapping.function == "dlclose"
}

pub fn owner(case: &Case, access: &Access) -> Owner {
    let Some(memory) = case.inspection.history.heap.accessed.as_ref() else { return Owner::Mapping };
    let Some(release) = memory.release() else { return Owner::Mapping };
    let unmappings = unmappings(case, access);
    let Some(latest) = unmappings.first() else { return Owner::Block };
    if memory.blocks.iter().any(|block| access.pointer == Some(block.address)) {
        return Owner::Block;
    }
    if is_aimed_at(access, latest) {
        return Owner::Mapping;
    }
    let is_mapping_later = latest.call.ticks >= release.call.ticks;
    if is_mapping_later && latest.repeats == 0 && memory.blocks.iter().all(|block| is_routine(case, block)) {
        return Owner::Mapping;
    }
    if !is_mapping_later && !is_routine(case, &memory.blocks[0]) && unmappings.iter().all(|each| each.repeats > 0) {
        return Owner::Block;
    }
    Owner::Either
}
