//! Whether the frame above a call can be the one that a tail call led to.

use super::Scene;
use super::machine::{Flow, Instruction, Operand};

impl Scene<'_> {
    /// Whether the call that returns to `return_address` may have been made again, unseen, since the function that it
    /// reached left by `jump`. A call through a pointer can reach another function each time, so that is likely if
    /// `callee`, an address in the frame above it, is not in the jump's target. The runtimes' functions are exempt,
    /// since they often jump on, as `operator delete` does to `free`.
    pub fn may_have_called_again(&self, return_address: u64, jump: u64, callee: u64) -> bool {
        let call = self.instruction_around(return_address.wrapping_sub(1));
        if call.is_none_or(|call| matches!(call.flow, Flow::Call(Operand::Constant(_)))) {
            return false;
        }
        let target = self.instruction_around(jump).and_then(|jump| self.fixed_target(&jump));
        let (Some(target), Some(code)) = (target, self.code_around(callee)) else { return false };
        let has_yet_to_jump = code.index_of(jump).is_some();
        self.is_in_own_module(callee) && code.entry != target && !has_yet_to_jump
    }

    fn instruction_around(&self, address: u64) -> Option<Instruction> {
        self.code_around(address)?.instructions.into_iter().find(|each| (each.address..each.next).contains(&address))
    }
}
