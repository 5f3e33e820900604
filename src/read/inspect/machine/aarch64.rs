//! Decodes aarch64's branches, and the few instructions that an entry of the PLT or an optimised getter is made of.
//! Any other instruction may have changed every register, and its accesses to memory are unknown.

use super::Convention;
use super::instruction::{Access, Address, Effect, Flow, Instruction, Operand, Register, RegisterSet};

const LINK: u16 = 30;

pub const CONVENTION: Convention = Convention {
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
    results: &[0, 1],
    link_register: Some(LINK),
    stub_registers: &[16, 17],
    call_size: 4,
};

pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let words = bytes.as_chunks().0.iter().map(|&word| Word(u32::from_le_bytes(word)));
    words.zip(0u64..).map(move |(word, index)| translate(word, address.wrapping_add(4 * index)))
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn field(self, lowest: u32, width: u32) -> u64 {
        u64::from(self.0 >> lowest) & ((1 << width) - 1)
    }

    fn signed_field(self, lowest: u32, width: u32) -> i64 {
        (self.field(lowest, width) as i64) << (64 - width) >> (64 - width)
    }

    fn register(self, lowest: u32) -> Register {
        Register::whole(self.field(lowest, 5) as u16)
    }
}

fn translate(word: Word, address: u64) -> Instruction {
    let flow = flow(word, address);
    let effect = if flow == Flow::Next { effect(word, address) } else { Effect::Nothing };
    let (written, memory_operand) = match effect {
        Effect::Copy { to: Operand::Register(to), from: Operand::Memory(from) } => (Some(to.number), Some(from)),
        Effect::Copy { to: Operand::Register(to), .. } => (Some(to.number), None),
        Effect::AddressOf { to, .. } => (Some(to.number), None),
        _ => (matches!(flow, Flow::Call(_)).then_some(LINK), None),
    };
    Instruction {
        address,
        next: address.wrapping_add(4),
        effect,
        flow,
        written: if effect == Effect::Other { RegisterSet::ALL } else { written.into_iter().collect() },
        is_atomic_exchange: false,
        changes_flags: effect == Effect::Other,
        memory_operand,
        accesses: memory_operand.map(|address| Access { address, is_write: false }).into_iter().collect(),
    }
}

fn effect(word: Word, address: u64) -> Effect {
    let (to, base, immediate) = (word.register(0), word.register(5), word.field(10, 12));
    // As a target, register 31 is the stack pointer for `add`, and discards the result for the others.
    let keeps_result = to.number != 31;
    match word {
        // nop
        Word(0xd503_201f) => Effect::Padding,
        // Another hint, such as bti or paciasp.
        _ if word.is(0xffff_f01f, 0xd503_201f) => Effect::Nothing,
        // ldr to, [base, #immediate]
        _ if word.is(0xffc0_0000, 0xf940_0000) && keeps_result => {
            Effect::Copy { to: Operand::Register(to), from: Operand::Memory(Address::at(base, immediate * 8, 8)) }
        }
        // add to, base, #immediate
        _ if word.is(0xffc0_0000, 0x9100_0000) => Effect::AddressOf { to, of: Address::at(base, immediate, 0) },
        // adrp to, page
        _ if word.is(0x9f00_0000, 0x9000_0000) && keeps_result => {
            let pages = word.signed_field(5, 19) << 2 | word.field(29, 2) as i64;
            let page = (address & !0xfff).wrapping_add_signed(pages << 12);
            Effect::Copy { to: Operand::Register(to), from: Operand::Constant(page) }
        }
        _ => Effect::Other,
    }
}

fn flow(word: Word, address: u64) -> Flow {
    let target = |lowest, width| address.wrapping_add_signed(word.signed_field(lowest, width) * 4);
    match word {
        // bl and b
        _ if word.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Operand::Constant(target(0, 26))),
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(Operand::Constant(target(0, 26))),
        // b.cond, whose condition 0 is "equal"
        _ if word.is(0xff00_0000, 0x5400_0000) => {
            Flow::Branch { target: target(5, 19), is_if_equal: word.field(0, 4) == 0 }
        }
        // cbz and cbnz, and then tbz and tbnz
        _ if word.is(0x7e00_0000, 0x3400_0000) => Flow::Branch { target: target(5, 19), is_if_equal: false },
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch { target: target(5, 14), is_if_equal: false },
        // br, blr and ret, each also in its forms that check a pointer's signature
        _ if word.is(0xfeff_f000, 0xd61f_0000) => Flow::Jump(Operand::Register(word.register(5))),
        _ if word.is(0xfeff_f000, 0xd63f_0000) => Flow::Call(Operand::Register(word.register(5))),
        _ if word.is(0xffff_f000, 0xd65f_0000) => Flow::Return,
        // brk and udf
        _ if word.is(0xffe0_001f, 0xd420_0000) || word.is(0xffff_0000, 0) => Flow::Stop,
        _ => Flow::Next,
    }
}
