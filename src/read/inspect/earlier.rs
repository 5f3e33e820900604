//! A stack as it was at an earlier moment, from a copy of its top.

use std::borrow::Cow;

use super::Scene;
use crate::model::facts::FoundBy;
use crate::read::target::{Fault, Memory, Registers};
use crate::read::unwind::{Unwinder, Unwound};

const MAX_FRAMES: usize = 48;

/// The process's memory, with one piece as it was.
pub struct Earlier<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub memory: &'a dyn Memory,
}

impl Memory for Earlier<'_> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        match self.bytes.get(address.wrapping_sub(self.start) as usize..) {
            Some(rest) if !rest.is_empty() => Ok(rest[..length.min(rest.len())].into()),
            _ => self.memory.read_some(address, length),
        }
    }
}

impl Earlier<'_> {
    /// The frames that the copy of a stack proves. Beyond it, the memory has moved on.
    pub fn unwind(&self, scene: &Scene, registers: &Registers) -> Unwound {
        let mut unwound = Unwinder::new(scene.process, self, scene.image).stack(registers, MAX_FRAMES);
        let is_in_copy = |stack_pointer: u64| stack_pointer.wrapping_sub(self.start) <= self.bytes.len() as u64;
        let known = unwound.stack.frames.iter().take_while(|frame| {
            matches!(frame.found_by, FoundBy::Registers | FoundBy::Cfi | FoundBy::SignalFrame)
                && frame.stack_pointer.is_some_and(is_in_copy)
        });
        let count = known.count();
        unwound.stack.frames.truncate(count);
        unwound.states.truncate(count);
        unwound
    }

    /// The same for a copy that the recorder took, in a function to which `return_address` leads.
    pub fn unwind_from_call(&self, scene: &Scene, return_address: u64, frame_pointer: u64) -> Unwound {
        let mut registers = Registers::default();
        registers.pc = Some(return_address.wrapping_sub(1));
        registers.set(scene.process.arch.stack_pointer(), Some(self.start));
        registers.set(scene.process.arch.frame_pointer(), Some(frame_pointer));
        self.unwind(scene, &registers)
    }
}
