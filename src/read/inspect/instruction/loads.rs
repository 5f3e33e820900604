//! Where on a stack one of the crashed thread's loads read, and where its pointer came from.

use super::origin::{Point, Tracer};
use crate::read::inspect::Scene;
use crate::read::inspect::machine::Operand;
use crate::read::target::Registers;

#[derive(Default)]
pub struct Load {
    pub address: Option<u64>,
    pub size: usize,
    /// The address from which the load's pointer had itself been loaded.
    pub pointer_from: Option<u64>,
}

impl Scene<'_> {
    /// The load at `code_address`, in the innermost of the crashed thread's frames whose function has it.
    pub(in crate::read::inspect) fn load_at(&self, code_address: u64) -> Option<Load> {
        let (stack, code) = (self.stacks.get(self.crashed?)?, self.code_around(code_address)?);
        let index = code.index_of(code_address)?;
        let memory = code.instructions[index].memory_operand?;
        let entry_of = |address| self.image.function_around(address).map(|function| function.start);
        let frames = stack.stack.frames.iter().zip(&stack.states).enumerate().skip(stack.faulting_frame().unwrap_or(0));
        let found = frames.into_iter().find(|(_, (frame, _))| entry_of(frame.code_address()) == entry_of(code_address));
        let Some((frame, (_, state))) = found else { return Some(Load { size: memory.size, ..Load::default() }) };
        // Any other register may have changed since the load. The frame pointer may be a register like the rest.
        let (arch, mut registers) = (self.process.arch, Registers::default());
        let stack_pointer = state.registers.get(arch.stack_pointer());
        let is_in_frame =
            |&pointer: &u64| stack_pointer.zip(state.cfa).is_some_and(|(low, high)| (low..high).contains(&pointer));
        registers.set(arch.stack_pointer(), stack_pointer);
        registers.set(arch.frame_pointer(), state.registers.get(arch.frame_pointer()).filter(is_in_frame));
        let point = Point { frame, cfa: state.cfa, code: code.into(), index, registers: registers.clone() };
        let pointer =
            memory.base.and_then(|base| Tracer { scene: self, stack }.trail_of(&point, Operand::Register(base)));
        let pointer = pointer.unwrap_or_default();
        if let Some(base) = memory.base {
            registers.set(base.number, pointer.value);
        }
        let pointer_from = pointer.stops.iter().rev().find_map(|stop| stop.address);
        Some(Load { address: memory.value_in(&registers), size: memory.size, pointer_from })
    }
}
