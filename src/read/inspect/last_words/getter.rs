//! What a method such as `what()` would return, read from its instructions. Nothing runs: only loads, moves and
//! address arithmetic are followed, and the first instruction of any other kind ends the attempt.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::Scene;
use crate::base::bytes::Fields;
use crate::read::target::Arch;

const MAX_STEPS: usize = 200;
/// The recorders' hooks leave a function's arguments and its result as they are.
const HOOKS: &[&str] = &["__fentry__", "__return__", "__cyg_profile_func_"];
/// The method's own stack is put at an address that no process can have.
const STACK_TOP: u64 = 1 << 63;
const STACK_SIZE: u64 = 1 << 16;

impl Scene<'_> {
    pub(super) fn returned_by_getter(&self, entry: u64, this: u64) -> Option<u64> {
        match self.process.arch {
            Arch::X86_64 => self.follow_x86_64(entry, this),
            Arch::Aarch64 => self.follow_aarch64(entry, this),
        }
    }

    fn follow_x86_64(&self, mut pc: u64, this: u64) -> Option<u64> {
        let registers = FxHashMap::from_iter([(Register::RDI, Some(this)), (Register::RSP, Some(STACK_TOP))]);
        let mut known = Known { scene: self, registers, stack: FxHashMap::default() };
        for _ in 0..MAX_STEPS {
            let instruction = Decoder::with_ip(64, self.image.code_at(pc)?, pc, DecoderOptions::NONE).decode();
            let is_hook = self.function_holding(pc).mentions(HOOKS);
            pc = instruction.next_ip();
            match if is_hook { Mnemonic::Ret } else { instruction.mnemonic() } {
                Mnemonic::Nop | Mnemonic::Endbr64 => {}
                Mnemonic::Mov => known.write(&instruction, known.read(&instruction, 1))?,
                Mnemonic::Lea => known.write(&instruction, known.address(&instruction))?,
                Mnemonic::Add | Mnemonic::Sub => {
                    let combine =
                        if instruction.mnemonic() == Mnemonic::Add { u64::wrapping_add } else { u64::wrapping_sub };
                    let operands = known.read(&instruction, 0).zip(known.read(&instruction, 1));
                    known.write(&instruction, operands.map(|(one, other)| combine(one, other)))?
                }
                Mnemonic::Push => known.push(known.read(&instruction, 0))?,
                Mnemonic::Pop => {
                    let value = known.pop();
                    known.write(&instruction, value)?
                }
                Mnemonic::Leave => {
                    known.registers.insert(Register::RSP, known.register(Register::RBP));
                    let value = known.pop();
                    known.registers.insert(Register::RBP, value);
                }
                Mnemonic::Jmp => pc = known.read(&instruction, 0)?,
                Mnemonic::Call => {
                    let target = known.read(&instruction, 0)?;
                    known.push(Some(std::mem::replace(&mut pc, target)))?
                }
                Mnemonic::Ret if known.register(Register::RSP)? == STACK_TOP => return known.register(Register::RAX),
                Mnemonic::Ret => pc = known.pop()?,
                _ => return None,
            }
        }
        None
    }

    /// The result of an aarch64 getter. Only optimised ones are followed, which need no register but x0.
    fn follow_aarch64(&self, entry: u64, mut x0: u64) -> Option<u64> {
        for (pc, bytes) in (entry..).step_by(4).zip(self.image.code_at(entry)?.chunks_exact(4)).take(MAX_STEPS) {
            let code = u64::from(bytes.u32_at(0)?);
            let immediate = code >> 10 & 0xfff;
            x0 = match code {
                // ret
                0xd65f_03c0 => return Some(x0),
                // A hint, such as nop or bti.
                _ if code & 0xffff_f01f == 0xd503_201f => x0,
                // ldr x0, [x0, #immediate]
                _ if code & 0xffc0_03ff == 0xf940_0000 => self.memory.read_u64(x0.wrapping_add(immediate * 8)).ok()?,
                // add x0, x0, #immediate
                _ if code & 0xffc0_03ff == 0x9100_0000 => x0.wrapping_add(immediate),
                // adrp x0, page
                _ if code & 0x9f00_001f == 0x9000_0000 => {
                    let pages = ((code >> 5 & 0x7ffff) << 2 | code >> 29 & 3) as i64;
                    (pc & !0xfff).wrapping_add_signed(pages << 43 >> 31)
                }
                _ => return None,
            };
        }
        None
    }
}

/// What is known of the registers and the stack of an x86-64 method. Only whole 64-bit values are ever known.
struct Known<'a> {
    scene: &'a Scene<'a>,
    registers: FxHashMap<Register, Option<u64>>,
    stack: FxHashMap<u64, Option<u64>>,
}

fn is_on_stack(address: u64) -> bool {
    (STACK_TOP - STACK_SIZE..STACK_TOP).contains(&address)
}

impl Known<'_> {
    fn register(&self, register: Register) -> Option<u64> {
        *self.registers.get(&register)?
    }

    fn address(&self, instruction: &Instruction) -> Option<u64> {
        let is_flat = |register| [Register::DS, Register::SS].contains(&register);
        let operand = u32::from(instruction.op0_kind() != OpKind::Memory);
        instruction.virtual_address(
            operand,
            0,
            |register, _, _| if is_flat(register) { Some(0) } else { self.register(register) },
        )
    }

    fn read(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(instruction.op_register(operand)),
            OpKind::NearBranch64 => Some(instruction.near_branch64()),
            OpKind::Memory => match self.address(instruction).filter(|_| instruction.memory_size().size() == 8)? {
                address if is_on_stack(address) => *self.stack.get(&address)?,
                address => self.scene.memory.read_u64(address).ok(),
            },
            _ => instruction.try_immediate(operand).ok(),
        }
    }

    /// Writes to the first operand. Fails for a store outside the method's stack, since then it is no getter.
    fn write(&mut self, instruction: &Instruction, value: Option<u64>) -> Option<()> {
        let register = instruction.op0_register();
        if instruction.op0_kind() == OpKind::Memory {
            let address = self.address(instruction).filter(|&address| is_on_stack(address) && address % 8 == 0)?;
            self.stack.insert(address, value.filter(|_| instruction.memory_size().size() == 8));
        } else if register.is_gpr32() {
            self.registers.insert(register.full_register(), value.map(|value| u64::from(value as u32)));
        } else {
            self.registers.insert(register.full_register(), value.filter(|_| register.is_gpr64()));
        }
        Some(())
    }

    fn push(&mut self, value: Option<u64>) -> Option<()> {
        let top = self.register(Register::RSP)?.wrapping_sub(8);
        self.registers.insert(Register::RSP, Some(top));
        self.stack.insert(top, value);
        Some(())
    }

    fn pop(&mut self) -> Option<u64> {
        let top = self.register(Register::RSP)?;
        self.registers.insert(Register::RSP, Some(top.wrapping_add(8)));
        *self.stack.get(&top)?
    }
}
