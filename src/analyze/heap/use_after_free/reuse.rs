//! A stale pointer to a block whose memory was allocated again. Nearly every block lies where another was, so reuse
//! alone proves nothing. It counts only if the present block cannot be what the pointer's type says.

use super::{Misuse, Rejected};
use crate::analyze::case::Case;
use crate::analyze::heap::freed_block::choose;
use crate::model::inspection::heap::{AllocatorSays, Block, Occupancy, TypedPointer, Usage};

const MAYBE_PRESENT: &str = "The pointer may just as well be to the present block.";

fn is_just(block: &Block, pointer: TypedPointer) -> bool {
    block.address == pointer.address && block.size == Some(pointer.size)
}

/// True also for a larger block, which may be an array, a derived class, or a struct with a flexible array member.
fn can_hold(block: &Block, pointer: TypedPointer) -> bool {
    let end = pointer.address.checked_sub(block.address).map(|offset| offset.saturating_add(pointer.size));
    end.is_some_and(|end| block.size.is_none_or(|size| end <= size))
}

pub fn judge<'a>(case: &Case, usage: Usage, memory: &'a Occupancy) -> Result<Misuse<'a>, Rejected> {
    let (present, earlier) = memory.blocks.split_first().ok_or(Rejected::NoBlock)?;
    let allocation = present.allocated.as_ref().ok_or(Rejected::NoBlock)?;
    let is_of_other_code = |block: &&Block| {
        let call = block.allocated.as_ref();
        call.is_none_or(|call| {
            (call.code_address, &call.open_calls) != (allocation.code_address, &allocation.open_calls)
        })
    };
    let mut earlier: Vec<&Block> = earlier.iter().filter(is_of_other_code).collect();
    if earlier.is_empty() {
        return Err(Rejected::NeverFreed);
    }
    if memory.allocator_says == AllocatorSays::Damaged {
        return Err(Rejected::Overflowed);
    }
    let is_other_object = match memory.pointer {
        Some(pointer) => {
            // Text in a struct that begins with an array of characters may be that array's own overflow.
            let is_string = memory.text.is_some() && !pointer.starts_with_text;
            if is_just(present, pointer) && !is_string && !memory.is_plain_data {
                return Err(Rejected::FitsLiveBlock);
            }
            earlier.retain(|block| is_just(block, pointer) || memory.text.is_some() && can_hold(block, pointer));
            is_string || memory.is_plain_data || !can_hold(present, pointer)
        }
        None if memory.text.is_some() => memory.text_fills_block,
        None => return Err(Rejected::FitsLiveBlock),
    };
    if earlier.is_empty() {
        return Err(Rejected::FitsLiveBlock);
    }
    let doubt = if is_other_object { None } else { Some(MAYBE_PRESENT) };
    Ok(Misuse { usage, memory, choice: choose(case, memory, earlier, None), doubt })
}
