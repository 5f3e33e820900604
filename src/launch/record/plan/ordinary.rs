//! Decides which functions are known to be ordinary compiled code on an ordinary stack. Only those are patched.
//!
//! Other code cannot be told by a list. A runtime may copy its assembly routines elsewhere, where a jump leads astray, or
//! run its own language's code on a stack that has no room for a hook. docs/record.md states the rules for users.
//!
//! Without debug information, a function whose address is taken and whose copy would run anywhere is left alone, since
//! a runtime may copy it. In a module whose every function keeps the C calling convention, all count as ordinary.

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use rayon::prelude::*;

use super::code::{Code, direct_target, is_call};
use super::debug_info::DebugInfo;
use super::pieces::Function;
use super::survey::Survey;
use super::unwind_info::PRESERVED;

/// What a function's own instructions and unwind rules show.
#[derive(Default)]
struct Conduct {
    /// It moves to another stack, or uses a register that belongs to its caller without saving it.
    breaks_convention: bool,
    /// It saves a register for its caller, which only the C convention asks for. Many languages save rbp, so that one
    /// does not count.
    saves_registers: bool,
    /// It refers to nothing outside itself by a distance, so a copy of it would run anywhere.
    is_self_contained: bool,
    /// Where its direct calls and jumps lead.
    callees: Vec<u64>,
}

fn registers_of(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let operands = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    operands.chain([instruction.memory_base(), instruction.memory_index()]).map(Register::full_register)
}

fn is_stack_pointer(instruction: &Instruction, operand: u32) -> bool {
    instruction.op_register(operand) == Register::RSP
}

/// If the instruction puts an address on the stack into another register, that register.
fn copy_of_stack_pointer(instruction: &Instruction) -> Option<Register> {
    let is_copy = match instruction.mnemonic() {
        Mnemonic::Mov => is_stack_pointer(instruction, 1),
        Mnemonic::Lea => instruction.memory_base() == Register::RSP,
        _ => false,
    };
    is_copy.then(|| instruction.op0_register())
}

/// If the instruction replaces the stack pointer, the register that gives the value. Memory counts as `Register::None`.
fn source_of_stack_pointer(instruction: &Instruction) -> Option<Register> {
    match instruction.mnemonic() {
        Mnemonic::Xchg if is_stack_pointer(instruction, 1) => Some(Register::None),
        _ if !is_stack_pointer(instruction, 0) => None,
        Mnemonic::Xchg | Mnemonic::Pop => Some(Register::None),
        Mnemonic::Mov => Some(instruction.op1_register()),
        Mnemonic::Lea => Some(instruction.memory_base()),
        _ => None,
    }
}

fn conduct_of(function: &Function, code: &Code) -> Conduct {
    let is_saved = |register: Register| function.pieces.iter().any(|piece| piece.saves(register));
    let is_own = |address: u64| function.pieces.iter().any(|piece| piece.range.contains(&address));
    let unsaved: Vec<Register> = PRESERVED.into_iter().filter(|&register| !is_saved(register)).collect();
    let mut conduct = Conduct { is_self_contained: true, ..Conduct::default() };
    let (mut uses_unsaved_register, mut returns) = (false, false);
    let (mut new_stacks, mut own_stacks) = (Vec::new(), vec![Register::RSP]);
    for piece in &function.pieces {
        for instruction in code.decoder(&piece.range) {
            if instruction.mnemonic() == Mnemonic::Nop {
                continue;
            }
            // Unless another register holds the frame, a compiler gives the stack pointer only a value that it has had.
            if !piece.has_frame_register_at(instruction.ip()) {
                new_stacks.extend(source_of_stack_pointer(&instruction));
            }
            own_stacks.extend(copy_of_stack_pointer(&instruction).filter(|&copy| copy != Register::None));
            // A push may only be there to align the stack.
            if !unsaved.is_empty() && instruction.mnemonic() != Mnemonic::Push {
                uses_unsaved_register |= registers_of(&instruction).any(|register| unsaved.contains(&register));
            }
            let callee = direct_target(&instruction).filter(|&target| !is_own(target));
            conduct.is_self_contained &= callee.is_none() && !instruction.is_ip_rel_memory_operand();
            conduct.callees.extend(callee);
            returns |= matches!(instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch);
            returns |= callee.is_some() && !is_call(&instruction);
        }
    }
    conduct.breaks_convention = new_stacks.iter().any(|source| !own_stacks.contains(source));
    // A function that never returns owes its caller nothing.
    conduct.breaks_convention |= uses_unsaved_register && returns;
    conduct.saves_registers = PRESERVED.iter().any(|&register| register != Register::RBP && is_saved(register));
    conduct
}

/// For each of `functions`, which are sorted by their entries, whether it may be patched.
pub fn are_ordinary(functions: &[Function], code: &Code, survey: &Survey, debug_info: &DebugInfo) -> Vec<bool> {
    let conducts: Vec<Conduct> = functions.par_iter().map(|function| conduct_of(function, code)).collect();
    let is_compiled = |index: usize| debug_info.is_compiled_function(functions[index].entry());
    let is_eligible = |index: usize| {
        let (function, conduct) = (&functions[index], &conducts[index]);
        let may_be_copied = conduct.is_self_contained && survey.is_pointed_at(function.entry()) && !is_compiled(index);
        function.is_decodable && !conduct.breaks_convention && !may_be_copied
    };
    let has_only_c_convention = conducts.iter().all(|conduct| !conduct.breaks_convention);
    let is_vouched_for = |index: usize| has_only_c_convention || conducts[index].saves_registers || is_compiled(index);

    // What ordinary code calls directly runs in place, and on the same stack.
    let mut is_ordinary = vec![false; functions.len()];
    let mut pending: Vec<usize> = (0..functions.len()).filter(|&index| is_vouched_for(index)).collect();
    while let Some(index) = pending.pop() {
        if is_ordinary[index] || !is_eligible(index) {
            continue;
        }
        is_ordinary[index] = true;
        let callees = conducts[index].callees.iter();
        pending.extend(callees.filter_map(|callee| functions.binary_search_by_key(callee, Function::entry).ok()));
    }
    is_ordinary
}
