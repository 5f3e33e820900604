//! The constants that code has in its registers, such as the address of a literal or of a global.

use std::ops::Range;

use super::Scene;
use super::machine::{Code, Effect, Operand, Register, Setter, Slot, low_bytes};
use crate::read::image::Module;

/// How many copies from one register to another are followed.
const MAX_COPIES: usize = 4;

impl Scene<'_> {
    /// An argument of the call that returns to this address, if it is the same constant on every path.
    pub(super) fn constant_argument(&self, return_address: u64, position: usize) -> Option<u64> {
        let code = self.code_around(return_address.wrapping_sub(1))?;
        self.constant_argument_at(&code, code.call_before(return_address)?, position)
    }

    /// The same for the call or the jump with this index.
    pub(super) fn constant_argument_at(&self, code: &Code, index: usize, position: usize) -> Option<u64> {
        self.constant_in(code, index, Register::whole(*self.convention().arguments.get(position)?))
    }

    /// The value of a register before the instruction with this index, if it is the same on every path.
    pub(super) fn constant_in(&self, code: &Code, mut index: usize, register: Register) -> Option<u64> {
        let (mut number, mut size) = (register.number, 8);
        for _ in 0..MAX_COPIES {
            let Setter::Instruction(setter) = code.setter_of(Slot::Register(number), index)?.setter else {
                return None;
            };
            // A write to less than four bytes leaves the rest of the register as it was.
            let is_filled = |to: Register| to.number == number && to.size >= 4;
            let constant = match code.instructions[setter].effect {
                Effect::AddressOf { to, of } if is_filled(to) => of.fixed()?,
                Effect::Copy { to: Operand::Register(to), from } if is_filled(to) => match from {
                    Operand::Constant(constant) => constant,
                    Operand::Memory(slot) => self.slot_of_got(code.instructions[setter].address, slot.fixed()?)?,
                    Operand::Register(from) if from.size >= to.size => {
                        (number, index, size) = (from.number, setter, size.min(to.size));
                        continue;
                    }
                    Operand::Register(_) | Operand::Other => return None,
                },
                _ => return None,
            };
            return Some(low_bytes(constant, size));
        }
        None
    }

    /// The word at `slot`, if that is in the GOT of the module that holds `code_address`.
    pub(super) fn slot_of_got(&self, code_address: u64, slot: u64) -> Option<u64> {
        let is_in_got = self.got_of(self.image.module_at(code_address)?)?.contains(&slot);
        if is_in_got { self.memory.read_u64(slot).ok() } else { None }
    }

    pub(super) fn got_of(&self, module: &Module) -> Option<Range<u64>> {
        let section = module.binary()?.section(".got")?;
        let start = section.address.wrapping_add(module.identity.bias);
        Some(start..start.checked_add(section.bytes.len() as u64)?)
    }
}
