//! What a method such as `what()` would return, read from its instructions. Nothing runs: only loads, moves and
//! address arithmetic are followed, and the first instruction of any other kind ends the attempt.
//!
//! On aarch64 the getter must be optimised and not traced.

use super::Scene;
use crate::read::inspect::machine::{Effect, Flow, Instruction, Operand, Register, Walker};

const MAX_STEPS: usize = 200;
/// The recorders' hooks leave a function's arguments and its result as they are.
const HOOKS: &[&str] = &["__fentry__", "__return__", "__cyg_profile_func_enter", "__cyg_profile_func_exit"];
/// Stands for the method's caller. No code has this address.
const CALLER: u64 = u64::MAX;

/// Whether a getter may have the instruction: it does no more than move a value, and stores only to the stack.
fn is_harmless(instruction: &Instruction, walker: &Walker) -> bool {
    let computes = matches!(
        instruction.effect,
        Effect::ShiftLeft { .. } | Effect::Compare { .. } | Effect::Divide { .. } | Effect::Fill { .. } | Effect::Other
    );
    !computes && instruction.stores().all(|address| walker.is_on_stack(address))
}

impl Scene<'_> {
    pub(super) fn returned_by_getter(&self, entry: u64, this: u64) -> Option<u64> {
        let mut walker = Walker::new(self.process.arch, Some(self.memory));
        walker.set(self.convention().arguments[0], this);
        walker.enter(CALLER);
        let mut next = entry;
        for _ in 0..MAX_STEPS {
            if next == CALLER {
                return walker.number_in(Operand::Register(Register::whole(self.convention().results[0])));
            }
            let is_in_hook = self.image.symbols_at(next).iter().any(|symbol| HOOKS.contains(symbol));
            next = if is_in_hook { walker.leave()? } else { self.step_through_getter(&mut walker, next)? };
        }
        None
    }

    /// Steps through the instruction at `address`, and gives the address of the one that would run next.
    fn step_through_getter(&self, walker: &mut Walker, address: u64) -> Option<u64> {
        let instruction = self.instructions_from(address).next()?;
        if !is_harmless(&instruction, walker) {
            return None;
        }
        walker.step(&instruction);
        match instruction.flow {
            Flow::Next => Some(instruction.next),
            Flow::Jump(target) => walker.number_in(target),
            Flow::Call(target) => {
                let callee = walker.number_in(target)?;
                walker.enter(instruction.next);
                Some(callee)
            }
            Flow::Return => walker.leave(),
            Flow::Branch { .. } | Flow::Stop => None,
        }
    }
}
