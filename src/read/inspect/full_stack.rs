//! A stack overflow for which the kernel gave no address.
//!
//! If a program handles SIGSEGV without an alternate stack, the kernel finds no room for the handler's frame. It then
//! kills the process with a second SIGSEGV, which looks just like the one for a wild pointer.

use std::ops::Range;

use super::Scene;
use crate::base::bytes::words;
use crate::base::platform::{PAGE, RED_ZONE};

/// How many of the innermost frames may lie beyond the end of the stack.
const MAX_FRAMES_BEYOND: usize = 3;
/// glibc's `struct pthread` lies within this many bytes of the thread pointer: above it on x86-64, below on aarch64.
const DESCRIPTOR_REACH: u64 = 2304;
/// How far the end of a thread's stack block may lie above its thread pointer. On aarch64, its thread-locals are there.
const MAX_ABOVE_POINTER: u64 = 1 << 20;

impl Scene<'_> {
    /// Whether the crashed thread's stack pointer has reached the end of the memory that its callers' frames are in.
    pub(super) fn has_full_stack(&self) -> bool {
        let is_from_kernel =
            self.signal.is_some_and(|signal| (signal.number, signal.code) == (libc::SIGSEGV, Some(libc::SI_KERNEL)));
        if !is_from_kernel {
            return false;
        }
        let Some(thread) = self.crashed else { return false };
        let frames = self.stacks[thread].stack.frames.iter().take(MAX_FRAMES_BEYOND);
        let pointers: Vec<u64> = frames.filter_map(|frame| frame.stack_pointer).collect();
        let Some(&tip) = pointers.first() else { return false };
        let is_own = |stack: &Range<u64>| pointers.iter().any(|pointer| stack.contains(pointer));
        let bottom = self.stack_above_guard(thread).filter(is_own).map(|stack| stack.start);
        bottom.or_else(|| self.bottom_of_mapping(&pointers)).is_some_and(|bottom| tip < bottom.saturating_add(RED_ZONE))
    }

    /// The start of the writable mapping that the frames are in, if nothing writable lies directly below it.
    fn bottom_of_mapping(&self, pointers: &[u64]) -> Option<u64> {
        let writable_at = |address: u64| self.process.region_at(address).filter(|region| region.writable);
        let bottom = pointers.iter().find_map(|&pointer| writable_at(pointer))?.range.start;
        writable_at(bottom.wrapping_sub(1)).is_none().then_some(bottom)
    }

    /// The usable part of the stack that glibc made for a thread.
    ///
    /// Since glibc 2.42 and Linux 6.13, a guard is part of the stack's own mapping, and neighbouring stacks share one
    /// mapping. Only `struct pthread` then knows the bounds. It has the block's start, the block's size and the guard's
    /// size in a row, at an offset that differs between versions, so they are known by describing a block that ends
    /// just above the thread pointer.
    fn stack_above_guard(&self, thread: usize) -> Option<Range<u64>> {
        let pointer = self.process.threads[thread].registers.thread_pointer?;
        let described = |fields: &[u64]| {
            let &[start, size, guard] = fields else { return None };
            let end = start.checked_add(size)?;
            let is_in_pages = start % PAGE == 0 && guard % PAGE == 0 && (PAGE..size).contains(&guard);
            let holds_pointer = (start..end).contains(&pointer) && end - pointer <= MAX_ABOVE_POINTER;
            (is_in_pages && holds_pointer).then(|| start + guard..end)
        };
        [pointer, pointer.wrapping_sub(DESCRIPTOR_REACH)].into_iter().find_map(|start| {
            let bytes = self.memory.read_some(start, DESCRIPTOR_REACH as usize).ok()?;
            words(&bytes).collect::<Vec<_>>().windows(3).find_map(described)
        })
    }
}
