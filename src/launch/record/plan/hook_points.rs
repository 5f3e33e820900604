//! Where the hook of an entry or an exit may run. It need not be at the function's first instruction or at its `ret`:
//! any point will do that every call passes once, and from which the return address can be found.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::survey::Survey;

/// How many instructions may lie between a hook and its entry or exit.
const MAX_DISTANCE: usize = 24;

/// The registers that the hooks leave out of the hash by which they tell a tail call, besides those of the stack.
const UNHASHED: [Register; 4] = [Register::RAX, Register::RDI, Register::R10, Register::R11];

/// The moment before one instruction.
#[derive(Clone, Copy)]
pub struct Point {
    pub index: usize,
    /// How far the return address lies above the stack pointer, or above rbp.
    pub return_slot: i32,
    pub is_from_frame_pointer: bool,
    /// Whether the function has done more than build its frame. A hook here cannot tell a tail call by its registers,
    /// and misses a call that faults earlier.
    pub is_late: bool,
}

impl Point {
    pub fn at(index: usize) -> Self {
        Self { index, return_slot: 0, is_from_frame_pointer: false, is_late: false }
    }
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    instruction.op0_register().full_register() == register && instruction.mnemonic() != Mnemonic::Push
}

fn copies(instruction: &Instruction, from: Register, to: Register) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && (instruction.op1_register(), instruction.op0_register()) == (from, to)
}

pub fn sets_frame_pointer(instruction: &Instruction) -> bool {
    copies(instruction, Register::RSP, Register::RBP)
}

/// By how much the instruction raises the stack pointer, if that is a constant.
fn rise_of_stack(instruction: &Instruction) -> Option<i32> {
    if matches!(instruction.mnemonic(), Mnemonic::Leave | Mnemonic::Enter) {
        return None;
    }
    if !writes(instruction, Register::RSP) {
        return Some(instruction.stack_pointer_increment());
    }
    let amount = i32::try_from(instruction.try_immediate(1).ok()? as i64).ok()?;
    match instruction.mnemonic() {
        Mnemonic::Add => Some(amount),
        Mnemonic::Sub => amount.checked_neg(),
        _ => None,
    }
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

/// Whether the instruction's memory operand is at a fixed distance from the stack pointer, or from rbp if that is known
/// to hold the frame.
fn is_in_frame(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    let base = instruction.memory_base();
    instruction.memory_index() == Register::None
        && (base == Register::RSP || has_frame_pointer && base == Register::RBP)
}

/// Whether the instruction cannot fault, and leaves alone the registers by which a hook tells a tail call.
fn only_builds_frame(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test => !has_memory_operand(instruction),
        Mnemonic::Add | Mnemonic::Sub if writes(instruction, Register::RSP) => true,
        Mnemonic::Mov | Mnemonic::Movsd | Mnemonic::Movss if instruction.op0_kind() == OpKind::Memory => {
            is_in_frame(instruction, has_frame_pointer)
        }
        _ if UNHASHED.iter().any(|&register| writes(instruction, register)) => {
            cannot_fault(instruction, has_frame_pointer)
        }
        _ => sets_frame_pointer(instruction),
    }
}

fn cannot_fault(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    use Mnemonic::{Add, And, Cdqe, Lea, Leave, Mov, Movsx, Movsxd, Movzx, Neg, Nop, Not, Or, Pop, Sar, Sete, Setne};
    use Mnemonic::{Shl, Shr, Sub, Xor};
    match instruction.mnemonic() {
        Lea | Nop | Leave | Cdqe => true,
        Pop | Mov | Movzx | Movsx | Movsxd | Add | Sub | And | Or | Xor | Not | Neg | Shl | Shr | Sar | Sete
        | Setne => {
            let reads_global = instruction.is_ip_rel_memory_operand() && instruction.op0_kind() == OpKind::Register;
            !has_memory_operand(instruction) || reads_global || is_in_frame(instruction, has_frame_pointer)
        }
        _ => false,
    }
}

/// The points of the straight code that starts at the index `first`, in order.
pub fn after_entry(instructions: &[Instruction], first: usize, survey: &Survey) -> Vec<Point> {
    let (mut points, mut has_frame_pointer) = (vec![Point::at(first)], false);
    for (passed, next) in instructions[first..].iter().zip(&instructions[first + 1..]).take(MAX_DISTANCE) {
        let last = points[points.len() - 1];
        if passed.flow_control() != FlowControl::Next || survey.is_target(next.ip()) {
            break;
        }
        let Some(return_slot) = rise_of_stack(passed).and_then(|rise| last.return_slot.checked_sub(rise)) else {
            break;
        };
        let is_late = last.is_late || !only_builds_frame(passed, has_frame_pointer);
        has_frame_pointer |= sets_frame_pointer(passed);
        points.push(Point { index: last.index + 1, return_slot, is_late, ..last });
    }
    points
}

/// The point before `instruction`, given the one after it.
fn point_before(instruction: &Instruction, after: Point) -> Option<Point> {
    let point = Point { index: after.index - 1, ..after };
    let above_frame_pointer = |distance: i32| {
        Some(Point { return_slot: after.return_slot.checked_add(distance)?, is_from_frame_pointer: true, ..point })
    };
    let is_leave = instruction.mnemonic() == Mnemonic::Leave;
    if after.is_from_frame_pointer {
        return (!is_leave && !writes(instruction, Register::RBP)).then_some(point);
    }
    if is_leave {
        return above_frame_pointer(8);
    }
    if copies(instruction, Register::RBP, Register::RSP) {
        return above_frame_pointer(0);
    }
    Some(Point { return_slot: after.return_slot.checked_add(rise_of_stack(instruction)?)?, ..point })
}

/// The points from which the `ret` at this index is sure to be reached, the nearest first. Every way to that `ret`
/// passes them all.
pub fn before_return(instructions: &[Instruction], index: usize, survey: &Survey) -> Vec<Point> {
    let mut points = vec![Point::at(index)];
    for passed in instructions[..index].iter().rev().take(MAX_DISTANCE) {
        let after = points[points.len() - 1];
        if survey.is_target(passed.next_ip()) || !cannot_fault(passed, after.is_from_frame_pointer) {
            break;
        }
        let Some(point) = point_before(passed, after) else { break };
        points.push(point);
    }
    points
}
