//! Decodes x86-64 instructions. No other file of `inspect` knows the decoder.

use iced_x86::{self as x86, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::Convention;
use super::instruction::{Access, Address, Effect, Flow, Instruction, Operand, Origin, Register};
use crate::model::inspection::runtime::RefusedInstruction;

const RAX: u16 = 0;
const RCX: u16 = 2;
const RDI: u16 = 5;
const XMM0: u16 = 17;

pub const CONVENTION: Convention = Convention {
    arguments: &[5, 4, 1, 2, 8, 9],
    results: &[RAX, 1],
    link_register: None,
    stub_registers: &[11],
    call_size: 5,
};

/// The DWARF numbers of the general registers, in the order in which instructions encode them.
const GENERAL: [u16; 16] = [RAX, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut factory = InstructionInfoFactory::new();
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    decoder.into_iter().map(move |decoded| translate(&decoded, &mut factory))
}

pub fn describe_refused(bytes: &[u8]) -> Option<RefusedInstruction> {
    use x86::CpuidFeature::*;
    let decoded = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let is_basic = |feature: &&x86::CpuidFeature| {
        matches!(feature, INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | FPU | SSE | SSE2)
    };
    let extensions = decoded.cpuid_features().iter().filter(|feature| !is_basic(feature));
    (!decoded.is_invalid()).then(|| RefusedInstruction {
        mnemonic: format!("{:?}", decoded.mnemonic()).to_lowercase(),
        is_trap: matches!(decoded.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2),
        extensions: extensions.map(|feature| format!("{feature:?}")).collect(),
    })
}

fn translate(decoded: &x86::Instruction, factory: &mut InstructionInfoFactory) -> Instruction {
    let info = factory.info(decoded);
    let written = info.used_registers().iter().filter(|used| is_write(used.access()));
    let result_of_kernel = (decoded.mnemonic() == Mnemonic::Syscall).then_some(RAX);
    let accesses = info.used_memory().iter().filter(|used| used.access() != OpAccess::NoMemAccess).map(|used| Access {
        address: address(
            used.segment(),
            [used.base(), used.index()],
            used.scale(),
            used.displacement(),
            used.memory_size(),
        ),
        is_write: is_write(used.access()),
    });
    Instruction {
        address: decoded.ip(),
        next: decoded.next_ip(),
        effect: effect(decoded),
        flow: flow(decoded),
        written: written.filter_map(|used| number_of(used.register())).chain(result_of_kernel).collect(),
        is_atomic_exchange: matches!(decoded.mnemonic(), Mnemonic::Xchg | Mnemonic::Cmpxchg | Mnemonic::Bts)
            && decoded.op0_kind() == OpKind::Memory,
        changes_flags: decoded.rflags_modified() != 0,
        memory_operand: decoded.op_kinds().any(|kind| kind == OpKind::Memory).then(|| memory_operand(decoded)),
        accesses: accesses.collect(),
    }
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The DWARF number of a general register or of one of the first 16 vector registers, or of the one that it is part of.
fn number_of(register: x86::Register) -> Option<u16> {
    if register.is_vector_register() {
        return (register.number() < 16).then(|| XMM0 + register.number() as u16);
    }
    register.is_gpr().then(|| GENERAL[register.full_register().number()])
}

fn register(register: x86::Register) -> Option<Register> {
    use x86::Register::{AH, BH, CH, DH};
    if matches!(register, AH | BH | CH | DH) {
        return None;
    }
    Some(Register { number: number_of(register)?, size: register.size() })
}

fn address(
    segment: x86::Register,
    [base, index]: [x86::Register; 2],
    scale: u32,
    displacement: u64,
    size: x86::MemorySize,
) -> Address {
    let is_plain = |part: x86::Register| matches!(part, x86::Register::None | x86::Register::RIP) || part.is_gpr64();
    let origin = match segment {
        _ if !is_plain(base) || !is_plain(index) => Origin::Unknown,
        x86::Register::FS => Origin::ThreadPointer,
        x86::Register::GS => Origin::Unknown,
        _ => Origin::Zero,
    };
    Address {
        origin,
        base: register(base),
        index: register(index),
        scale: scale.into(),
        displacement,
        size: size.size(),
    }
}

fn memory_operand(decoded: &x86::Instruction) -> Address {
    let (parts, scale) = ([decoded.memory_base(), decoded.memory_index()], decoded.memory_index_scale());
    address(decoded.memory_segment(), parts, scale, decoded.memory_displacement64(), decoded.memory_size())
}

fn operand(decoded: &x86::Instruction, index: u32) -> Operand {
    match decoded.op_kind(index) {
        OpKind::Register => register(decoded.op_register(index)).map_or(Operand::Other, Operand::Register),
        OpKind::Memory => Operand::Memory(memory_operand(decoded)),
        OpKind::NearBranch64 => Operand::Constant(decoded.near_branch64()),
        _ => decoded.try_immediate(index).map_or(Operand::Other, Operand::Constant),
    }
}

fn effect(decoded: &x86::Instruction) -> Effect {
    use Mnemonic::*;
    let [first, second, third] = [0, 1, 2].map(|index| operand(decoded, index));
    let zero = Operand::Constant(0);
    let is_masked = decoded.has_op_mask();
    match (decoded.mnemonic(), first, second) {
        (Nop | Int3, ..) => Effect::Padding,
        (Endbr64 | Call | Jmp | Ret, ..) => Effect::Nothing,
        (Mov | Movsx | Movsxd | Movzx, to, from) => Effect::Copy { to, from },
        (Cdqe, ..) => Effect::Copy {
            to: Operand::Register(Register::whole(RAX)),
            from: Operand::Register(Register { number: RAX, size: 4 }),
        },
        // The register that an exchange also changes is among those written, so it counts as lost.
        (
            Xchg | Movups | Movaps | Movdqu | Movdqa | Vmovups | Vmovaps | Vmovdqu | Vmovdqa,
            Operand::Memory(_),
            from,
        ) if !is_masked => Effect::Copy { to: first, from },
        (Xor | Pxor | Xorps, Operand::Register(_), _) if first == second => Effect::Copy { to: first, from: zero },
        (Vpxor | Vxorps, _, Operand::Register(_)) if second == third && !is_masked => {
            Effect::Copy { to: first, from: zero }
        }
        (And, to, Operand::Constant(0)) => Effect::Copy { to, from: zero },
        (Lea, Operand::Register(to), Operand::Memory(of)) => Effect::AddressOf { to, of },
        (Add, to, amount) => Effect::Add { to, amount },
        (Sub, from, amount) => Effect::Subtract { from, amount },
        (Shl, Operand::Register(register), Operand::Constant(bits)) => Effect::ShiftLeft { register, bits },
        (Imul, Operand::Register(to), from) if decoded.op_count() == 3 => {
            Effect::Multiply { to, from, factor: decoded.immediate(2) }
        }
        (Cmp, left, right) => Effect::Compare { left, right },
        (Test, left, right) => Effect::Compare { left, right: if left == right { zero } else { Operand::Other } },
        (Div | Idiv, divisor, _) => Effect::Divide { divisor },
        (Push, value, _) => Effect::Push(value),
        (Pop, to, _) => Effect::Pop(to),
        (Stosb | Stosd | Stosq, _, Operand::Register(value)) if decoded.has_rep_prefix() => {
            Effect::Fill { start: Register::whole(RDI), value, count: Register::whole(RCX) }
        }
        (Leave, ..) => Effect::LeaveFrame,
        _ => Effect::Other,
    }
}

fn flow(decoded: &x86::Instruction) -> Flow {
    match decoded.flow_control() {
        // The decoder counts a system call as a call too.
        FlowControl::Call | FlowControl::IndirectCall if decoded.mnemonic() == Mnemonic::Call => {
            Flow::Call(operand(decoded, 0))
        }
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Flow::Jump(operand(decoded, 0)),
        FlowControl::ConditionalBranch => {
            Flow::Branch { target: decoded.near_branch_target(), is_if_equal: decoded.mnemonic() == Mnemonic::Je }
        }
        FlowControl::Return => Flow::Return,
        FlowControl::Exception | FlowControl::Interrupt => Flow::Stop,
        _ => Flow::Next,
    }
}
