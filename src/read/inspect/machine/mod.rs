//! Reads the process's machine code. One file for each CPU decodes it into `Instruction`s, and the rest names no CPU.
//!
//! `Code` is a function as a graph, which tells what holds on every path. `Walker` carries values along one path.

mod aarch64;
mod code;
mod instruction;
#[cfg(test)]
mod tests;
mod walker;
mod x86_64;

pub use code::{Code, Reach, Setter, Slot};
pub use instruction::{Access, Address, Effect, Flow, Instruction, Operand, Origin, Register, RegisterSet, low_bytes};
pub use walker::Walker;

use super::Scene;
use crate::model::inspection::runtime::RefusedInstruction;
use crate::read::image::machine_code::PRESERVING_HOOKS;
use crate::read::target::Arch;

const MAX_INSTRUCTION_SIZE: usize = 15;
/// No linker's entry of the PLT has more instructions.
const MAX_STUB_LENGTH: usize = 6;

/// How functions call one another on a CPU. Registers are given by their DWARF numbers.
pub struct Convention {
    pub arguments: &'static [u16],
    /// The first is the one for a pointer or an integer.
    pub results: &'static [u16],
    /// Where a call leaves its return address. `None` if it pushes it.
    pub link_register: Option<u16>,
    /// The registers that an entry of the PLT may use.
    pub stub_registers: &'static [u16],
    /// The size in bytes of a call whose target is in the instruction.
    pub call_size: u64,
}

pub fn convention(arch: Arch) -> &'static Convention {
    match arch {
        Arch::X86_64 => &x86_64::CONVENTION,
        Arch::Aarch64 => &aarch64::CONVENTION,
    }
}

/// Whether the CPU's decoder tells every change to a register and every access to memory. Without that the paths
/// through a function are known, and a value cannot be followed far.
pub fn follows_values(arch: Arch) -> bool {
    match arch {
        Arch::X86_64 => true,
        Arch::Aarch64 => false,
    }
}

/// Names the instruction at the start of `bytes`, which the CPU has refused.
pub fn describe_refused(arch: Arch, bytes: &[u8]) -> Option<RefusedInstruction> {
    match arch {
        Arch::X86_64 => x86_64::describe_refused(bytes),
        // Only `udf` is known, whose upper half is zero.
        Arch::Aarch64 => (bytes.get(2..4)? == [0, 0]).then(|| RefusedInstruction {
            mnemonic: "udf".into(),
            is_trap: true,
            extensions: Vec::new(),
        }),
    }
}

fn decode(arch: Arch, bytes: &[u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + '_> {
    match arch {
        Arch::X86_64 => Box::new(x86_64::decode(bytes, address)),
        Arch::Aarch64 => Box::new(aarch64::decode(bytes, address)),
    }
}

impl<'a> Scene<'a> {
    pub(super) fn convention(&self) -> &'static Convention {
        convention(self.process.arch)
    }

    /// The instructions from an address onwards, as the module's file has them.
    pub(super) fn instructions_from(&self, address: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        decode(self.process.arch, self.image.code_at(address).unwrap_or_default(), address)
    }

    /// The instruction at an address of the process's memory, which need not lie in any file.
    pub(super) fn instruction_at(&self, address: u64) -> Option<Instruction> {
        let bytes = (1..=MAX_INSTRUCTION_SIZE).rev().find_map(|length| self.memory.read(address, length).ok())?;
        decode(self.process.arch, &bytes, address).next()
    }

    /// The function that a call or a jump reaches if its target is fixed, through an entry of the PLT or the GOT too.
    pub(super) fn fixed_target(&self, instruction: &Instruction) -> Option<u64> {
        match instruction.flow {
            Flow::Call(Operand::Constant(target))
            | Flow::Jump(Operand::Constant(target))
            | Flow::Branch { target, .. } => self.behind_stub(target),
            Flow::Call(Operand::Memory(slot)) | Flow::Jump(Operand::Memory(slot)) => {
                self.memory.read_u64(slot.fixed()?).ok()
            }
            _ => None,
        }
    }

    /// Where the entry of the PLT at `address` leads. Any other code there is itself the answer.
    fn behind_stub(&self, address: u64) -> Option<u64> {
        let (mut walker, mut next) = (Walker::new(self.process.arch, Some(self.memory)), address);
        for _ in 0..MAX_STUB_LENGTH {
            let instruction = self.instruction_at(next)?;
            if let Some(target) = instruction.indirect_target()
                && instruction.is_indirect_jump()
            {
                return walker.number_in(target);
            }
            let stays_in_stub_registers =
                instruction.written.numbers().all(|number| self.convention().stub_registers.contains(&number));
            if instruction.flow != Flow::Next || !stays_in_stub_registers || instruction.stores().next().is_some() {
                break;
            }
            walker.step(&instruction);
            next = instruction.next;
        }
        Some(address)
    }

    /// The symbols of the function that a call or a jump reaches. There are none if its target is not fixed.
    pub(super) fn symbols_of_target(&self, instruction: &Instruction) -> Vec<&'a str> {
        self.fixed_target(instruction).map(|target| self.image.symbols_at(target)).unwrap_or_default()
    }

    /// Whether the instruction calls one of the compiler's hooks that give every register back.
    pub(super) fn calls_preserving_hook(&self, instruction: &Instruction) -> bool {
        instruction.is_call() && self.symbols_of_target(instruction).iter().any(|name| PRESERVING_HOOKS.contains(name))
    }
}
