//! Small questions about the threads and their frames.

use std::ops::Range;

use crate::base::bytes::words;
use crate::model::capture::UnwoundFrame;
use crate::read::inspect::Scene;

/// How much of a stack is searched for a value.
const MAX_SEARCH: u64 = 16 << 10;

impl Scene<'_> {
    pub(super) fn is_in_a_frame(&self, address: u64) -> bool {
        self.stacks.iter().any(|unwound| {
            let stack_pointer = |frame: Option<&UnwoundFrame>| frame?.stack_pointer;
            let ends = stack_pointer(unwound.stack.frames.first()).zip(stack_pointer(unwound.stack.frames.last()));
            ends.is_some_and(|(low, high)| (low..high).contains(&address))
        })
    }

    /// Whether some of a thread's frames have `value` in a register, or the inner ones of those have it in memory.
    pub(super) fn has_in_frames(&self, thread: usize, frames: Range<usize>, value: u64) -> bool {
        let Some(states) = self.stacks[thread].states.get(frames) else { return false };
        if states.iter().any(|state| (0..32).any(|number| state.registers.get(number) == Some(value))) {
            return true;
        }
        let stack_pointer = self.process.arch.stack_pointer();
        let ends = states.first().zip(states.last());
        let ends =
            ends.and_then(|(inner, outer)| inner.registers.get(stack_pointer).zip(outer.registers.get(stack_pointer)));
        let bytes =
            ends.and_then(|(low, high)| self.memory.read(low, high.checked_sub(low)?.min(MAX_SEARCH) as usize).ok());
        bytes.is_some_and(|bytes| words(&bytes).any(|word| word == value))
    }
}
