//! Tells a stale pointer from an overrun of live memory that reached freed memory by chance.

use std::ops::Range;

use crate::base::platform::PAGE;
use crate::model::inspection::history::{Access, Neighbour};

/// A cursor that is kept in memory and moves by bytes or small records faults within this distance of its buffer.
const SHORT_STEP: u64 = 256;

pub const MAYBE_OVERRUN: &str = "An overrun of the live memory beside it may have led there by chance.";

/// How the thread came to a faulting address in memory that had been given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approach {
    /// Its pointer was one to that memory.
    Stale,
    /// It may have walked there from live memory nearby.
    MaybeOverrun,
    /// It added an index to a pointer to other memory.
    Indexed,
}

impl Neighbour {
    /// How many bytes lie between this memory and `address`.
    fn distance_to(&self, address: u64) -> u64 {
        if address < self.range.start { self.range.start - address - 1 } else { address.saturating_sub(self.range.end) }
    }

    /// Whether a walk through this memory can reach `address` with its first step outside. A walk of two steps or more
    /// has a stride of at most half the memory's size.
    pub(in crate::analyze) fn is_within_a_stride_of(&self, address: u64) -> bool {
        self.distance_to(address) <= self.range.end.saturating_sub(self.range.start) / 2
    }
}

pub fn approach(access: &Access, memory: &Range<u64>) -> Approach {
    let pointer = access.pointer.unwrap_or(access.address);
    if access.is_jump {
        return Approach::Stale;
    }
    if access.is_indexed && !memory.contains(&pointer) {
        return Approach::Indexed;
    }
    // Without the instruction, an address in the first page may be a member of an object at the start.
    let is_at_start = pointer == memory.start || access.pointer.is_none() && pointer.wrapping_sub(memory.start) < PAGE;
    let may_be_overrun = |neighbour: &Neighbour| {
        let distance = neighbour.distance_to(access.address);
        if is_at_start {
            // A walk can land just on the start of other memory only if that memory follows within a page.
            let is_just_below = neighbour.range.end <= access.address && distance < PAGE;
            return is_just_below && (distance == 0 || !access.has_known_source && !access.is_outside_loops);
        }
        // A pointer whose source is known was not stepped by a loop. It can still be a cursor that other code moved.
        let may_be_cursor = distance < SHORT_STEP || neighbour.is_pointed_to;
        neighbour.is_within_a_stride_of(access.address) && (!access.has_known_source || may_be_cursor)
    };
    if access.neighbours.iter().any(may_be_overrun) { Approach::MaybeOverrun } else { Approach::Stale }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREED: Range<u64> = 0x20_0010..0x30_0000;

    /// An access through a pointer that a loop may have moved, between two live mappings.
    fn at(address: u64) -> Access {
        let neighbours =
            [0x10_0000..0x20_0000, 0x30_0000..0x40_0000].map(|range| Neighbour { range, is_pointed_to: false });
        Access { address, pointer: Some(address), neighbours: neighbours.into(), ..Access::default() }
    }

    #[test]
    fn a_walk_may_come_forwards_backwards_or_by_a_stride() {
        for address in [FREED.start, FREED.start + 0x8000, FREED.end - 1, FREED.end - 0x8000] {
            assert_eq!(approach(&at(address), &FREED), Approach::MaybeOverrun, "{address:#x}");
            let alone = Access { neighbours: Vec::new(), ..at(address) };
            assert_eq!(approach(&alone, &FREED), Approach::Stale, "{address:#x}");
        }
    }

    #[test]
    fn an_offset_from_the_start_is_no_walk() {
        assert_eq!(approach(&Access { pointer: Some(FREED.start), ..at(FREED.end - 1) }, &FREED), Approach::Stale);
    }

    #[test]
    fn a_buffer_that_grew_lies_just_above_its_successor_and_only_a_loop_steps_onto_its_start() {
        assert_eq!(approach(&Access { is_outside_loops: true, ..at(FREED.start) }, &FREED), Approach::Stale);
    }

    #[test]
    fn a_stored_pointer_is_stale_unless_it_looks_like_a_cursor() {
        let stored = |address| Access { has_known_source: true, ..at(address) };
        assert_eq!(approach(&stored(FREED.start), &FREED), Approach::Stale);
        assert_eq!(approach(&stored(FREED.end - 1), &FREED), Approach::MaybeOverrun);
        assert_eq!(approach(&stored(0x20_0000), &(0x20_0000..FREED.end)), Approach::MaybeOverrun);
        let mut inside = stored(FREED.start + 0x8000);
        assert_eq!(approach(&inside, &FREED), Approach::Stale);
        inside.neighbours[0].is_pointed_to = true;
        assert_eq!(approach(&inside, &FREED), Approach::MaybeOverrun);
    }

    #[test]
    fn an_index_belongs_to_its_own_pointer() {
        let indexed = Access { pointer: Some(0x10_0000), is_indexed: true, ..at(FREED.start + 0x8000) };
        assert_eq!(approach(&indexed, &FREED), Approach::Indexed);
    }
}
