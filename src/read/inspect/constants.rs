//! The constants that a call is given, such as the address of a literal or of a global.

use super::Scene;
use super::machine::{Code, Effect, Operand, Setter, Slot};

/// How many copies from one register to another are followed.
const MAX_COPIES: usize = 4;

impl Scene<'_> {
    /// An argument of the call that returns to this address, if it is the same constant on every path.
    pub(super) fn constant_argument(&self, return_address: u64, position: usize) -> Option<u64> {
        let code = self.code_around(return_address.wrapping_sub(1))?;
        self.constant_argument_at(&code, code.call_before(return_address)?, position)
    }

    /// The same for the call or the jump with this index.
    pub(super) fn constant_argument_at(&self, code: &Code, mut index: usize, position: usize) -> Option<u64> {
        let mut register = *self.convention().arguments.get(position)?;
        for _ in 0..MAX_COPIES {
            let Setter::Instruction(setter) = code.setter_of(Slot::Register(register), index)?.setter else { break };
            match code.instructions[setter].effect {
                Effect::AddressOf { of, .. } => return of.fixed(),
                Effect::Copy { from: Operand::Constant(constant), .. } => return Some(constant),
                Effect::Copy { from: Operand::Register(from), .. } => (register, index) = (from.number, setter),
                _ => break,
            }
        }
        None
    }
}
