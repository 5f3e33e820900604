//! Whether two registers held the same value at a call.

use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Effect, Operand, Setter, Slot};

impl Scene<'_> {
    /// Whether, on every path to the call, `copy` was last set from `original`, which has not changed since.
    pub(in crate::read::inspect) fn is_copy_at_call(&self, return_address: u64, copy: u16, original: u16) -> bool {
        self.source_at_call(return_address, copy) == Some(original)
    }

    fn source_at_call(&self, return_address: u64, copy: u16) -> Option<u16> {
        let code = self.code_around(return_address.wrapping_sub(1))?;
        let reach = code.setter_of(Slot::Register(copy), code.call_before(return_address)?)?;
        let Setter::Instruction(index) = reach.setter else { return None };
        let Effect::Copy { to: Operand::Register(to), from: Operand::Register(from) } = code.instructions[index].effect
        else {
            return None;
        };
        (to.size == from.size && !reach.changed.contains(from.number)).then_some(from.number)
    }
}
