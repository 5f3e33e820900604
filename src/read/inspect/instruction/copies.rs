//! Whether two registers held the same value at a call.

use iced_x86::{Mnemonic, OpKind};

use super::code::{Code, Setter, Slot};
use super::registers::{GENERAL, number_of};
use crate::read::inspect::Scene;
use crate::read::target::Arch;

impl Scene<'_> {
    /// Whether, on every path to the call, `copy` was last set from `original`, which has not changed since.
    pub(in crate::read::inspect) fn is_copy_at_call(&self, return_address: u64, copy: u16, original: u16) -> bool {
        let find = || {
            let code = Code::around(self.image, self.memory, return_address.wrapping_sub(1))?;
            let reach =
                code.setter_of(Slot::Register(*GENERAL.get(usize::from(copy))?), code.call_before(return_address)?)?;
            let Setter::Instruction(index) = reach.setter else { return None };
            let setter = &code.instructions[index];
            let is_move = setter.mnemonic() == Mnemonic::Mov && setter.op1_kind() == OpKind::Register;
            Some(is_move && number_of(setter.op1_register()) == Some(original) && reach.changed >> original & 1 == 0)
        };
        match self.process.arch {
            Arch::X86_64 => find() == Some(true),
            Arch::Aarch64 => false,
        }
    }
}
