//! A handler may restore the default action, raise its signal again and return. The signal is blocked until then, so it
//! kills the thread back at the faulting instruction, and says only that the process sent it. The handler's frame is no
//! longer on the stack, but its bytes are still in memory, and they describe the fault.

use super::{Unwinder, Unwound, signal_frame};
use crate::model::facts::Signal;
use crate::read::target::{Arch, Registers};

/// The kernel's frame, with the largest register state, lies within this many bytes below the stack pointer.
const FRAME_REACH: u64 = 16 << 10;
/// A signal stack is a global, a heap block or a mapping of its own. These bound the search for it.
const MAX_REGION: u64 = 16 << 20;
const MAX_REGIONS: usize = 64;

impl Unwound {
    /// Says that the innermost frame has had this fault.
    pub fn set_fault_at(&mut self, frame: usize, fault: Signal) {
        if let Some(state) = self.states.get_mut(frame) {
            state.has_faulted = true;
            self.stack.handled_fault = Some(fault);
        }
    }
}

impl Unwinder<'_> {
    /// The fault, if any, that the `ucontext_t` at this address shows.
    pub fn fault_in_context(&self, context: u64) -> Option<Signal> {
        signal_frame::read(self, signal_frame::frame_of(self.process.arch, context)).ok()?.1
    }

    /// The fault that a handler has dealt with, and then returned to these registers.
    pub fn fault_in_left_frame(&self, registers: &Registers) -> Option<Signal> {
        // In both CPUs' contexts the pc follows the stack pointer.
        let offset_in_context = match self.process.arch {
            Arch::X86_64 => 160,
            Arch::Aarch64 => 432,
        };
        let stack_pointer = registers.get(self.process.arch.stack_pointer())?;
        let pair = [stack_pointer, registers.pc?].map(u64::to_le_bytes).concat();
        let stack_start = self.process.region_at(stack_pointer).map_or(stack_pointer, |region| region.range.start);
        let beneath = stack_pointer.saturating_sub(FRAME_REACH).max(stack_start)..stack_pointer;
        let writable = self.process.regions.iter().filter(|region| region.writable).map(|region| region.range.clone());
        let small = writable.filter(|range| range.end - range.start <= MAX_REGION).take(MAX_REGIONS);
        for range in std::iter::once(beneath).chain(small) {
            let Ok(bytes) = self.memory.read(range.start, (range.end - range.start) as usize) else { continue };
            let mut contexts = memchr::memmem::find_iter(&bytes, &pair).map(|at| range.start + at as u64);
            if let Some(fault) = contexts.find_map(|at| self.fault_in_context(at.wrapping_sub(offset_in_context))) {
                return Some(fault);
            }
        }
        None
    }
}
