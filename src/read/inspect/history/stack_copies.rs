//! The true callers of a throw or of a large release, from the copy of the stack that the recorder took then.

use std::borrow::Cow;

use zerocopy::IntoBytes;

use super::code::is_watcher;
use super::record::Record;
use crate::format::ring::history::StackCopy;
use crate::model::facts::FoundBy;
use crate::model::inspection::history::RecordedCall;
use crate::read::inspect::Scene;
use crate::read::inspect::machine::Flow;
use crate::read::target::{Fault, Memory, Registers};
use crate::read::unwind::Unwinder;

const MAX_FRAMES: usize = 32;

/// The process's memory, with the top of one stack as it was.
struct Earlier<'a> {
    start: u64,
    bytes: &'a [u8],
    memory: &'a dyn Memory,
}

impl Memory for Earlier<'_> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        match self.bytes.get(address.wrapping_sub(self.start) as usize..) {
            Some(rest) if !rest.is_empty() => Ok(rest[..length.min(rest.len())].into()),
            _ => self.memory.read_some(address, length),
        }
    }
}

/// Adds the unwound callers to the latest call on an object, if there is a copy of its stack.
pub fn add_callers(record: &Record, object: u64, call: &mut RecordedCall) {
    if let Some(copy) = record.stack_copy_of(object).filter(|copy| copy.ticks >= call.ticks) {
        call.unwound_callers = callers(record.scene, &copy, call.code_address);
    }
}

/// An address in the call instruction of each frame outside the one at `code_address`, as far as the copy reaches.
pub fn callers(scene: &Scene, copy: &StackCopy, code_address: u64) -> Vec<u64> {
    let (arch, words) = (scene.process.arch, copy.words.get(..copy.count as usize).unwrap_or_default());
    let memory = Earlier { start: copy.sp, bytes: words.as_bytes(), memory: scene.memory };
    let mut registers = Registers::default();
    registers.pc = Some(copy.pc.wrapping_sub(1));
    registers.set(arch.stack_pointer(), Some(copy.sp));
    registers.set(arch.frame_pointer(), Some(copy.frame_pointer));
    let unwound = Unwinder::new(scene.process, &memory, scene.image).stack(&registers, MAX_FRAMES);
    let is_in_copy = |stack_pointer: u64| stack_pointer.wrapping_sub(copy.sp) <= memory.bytes.len() as u64;
    let frames = unwound.stack.frames.iter().skip(1);
    let known =
        frames.take_while(|frame| frame.found_by == FoundBy::Cfi && frame.stack_pointer.is_some_and(is_in_copy));
    let addresses: Vec<u64> = registers.pc.into_iter().chain(known.map(|frame| frame.code_address())).collect();
    // A function that jumped to the watcher has no frame.
    let watcher_after_jump = || {
        scene.instructions_from(code_address).next().filter(|instruction| matches!(instruction.flow, Flow::Jump(_)))?;
        addresses.iter().rposition(|&address| scene.image.symbols_at(address).into_iter().any(is_watcher))
    };
    let last_inside = addresses.iter().position(|&address| address == code_address).or_else(watcher_after_jump);
    last_inside.map(|index| addresses[index + 1..].to_vec()).unwrap_or_default()
}
