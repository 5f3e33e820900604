//! A stack overflow for which the kernel gave no address.
//!
//! If a program handles SIGSEGV without an alternate stack, the kernel finds no room for the handler's frame. It then
//! kills the process with a second SIGSEGV, which looks just like the one for a wild pointer.

use super::Scene;

/// Code may use this many bytes below its stack pointer.
const RED_ZONE: u64 = 128;
/// How many of the innermost frames may lie beyond the end of the stack.
const MAX_FRAMES_BEYOND: usize = 3;

impl Scene<'_> {
    /// Whether the crashed thread's stack pointer has reached the end of the memory that its callers' frames are in.
    pub(super) fn has_full_stack(&self) -> bool {
        let is_from_kernel =
            self.signal.is_some_and(|signal| (signal.number, signal.code) == (libc::SIGSEGV, Some(libc::SI_KERNEL)));
        let frames =
            self.crashed.filter(|_| is_from_kernel).map_or(&[][..], |thread| &self.stacks[thread].stack.frames);
        let mut pointers = frames.iter().take(MAX_FRAMES_BEYOND).filter_map(|frame| frame.stack_pointer).peekable();
        let Some(&tip) = pointers.peek() else { return false };
        let Some(stack) = pointers.find_map(|pointer| self.process.region_at(pointer).filter(|region| region.writable))
        else {
            return false;
        };
        let is_at_edge = tip < stack.range.start.saturating_add(RED_ZONE);
        is_at_edge && self.process.region_at(stack.range.start.wrapping_sub(1)).is_none_or(|below| !below.writable)
    }
}
