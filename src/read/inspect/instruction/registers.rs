//! The decoder's registers and operands, in terms of a thread's saved registers.

use iced_x86::{Instruction, OpKind, Register};

use crate::read::target::Registers;

/// The general registers, each at the index that is its DWARF number.
pub const GENERAL: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// The DWARF number of a general register, or of the one that it is a part of.
pub fn number_of(register: Register) -> Option<u16> {
    GENERAL.iter().position(|&each| each == register.full_register()).map(|number| number as u16)
}

/// The lowest `size` bytes of a value.
pub fn low_bytes(value: u64, size: usize) -> u64 {
    if size < 8 { value & ((1 << (8 * size)) - 1) } else { value }
}

/// The value of a register, or the base address of a segment.
pub fn value_of(registers: &Registers, register: Register) -> Option<u64> {
    match register {
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        Register::FS => registers.thread_pointer,
        Register::AH | Register::BH | Register::CH | Register::DH => {
            Some(registers.get(number_of(register)?)? >> 8 & 0xff)
        }
        _ => Some(low_bytes(registers.get(number_of(register)?)?, register.size())),
    }
}

/// The address of an instruction's memory operand.
pub fn operand_address(registers: &Registers, instruction: &Instruction) -> Option<u64> {
    let operand = (0..instruction.op_count()).find(|&operand| instruction.op_kind(operand) == OpKind::Memory)?;
    instruction.virtual_address(operand, 0, |register, _, _| value_of(registers, register))
}

pub fn immediate(instruction: &Instruction, operand: u32) -> Option<u64> {
    instruction.try_immediate(operand).ok()
}
