//! The frame that the kernel pushes for a signal handler: `struct rt_sigframe`.

use super::Unwinder;
use crate::base::bytes::Fields;
use crate::model::facts::Signal;
use crate::read::image::machine_code::SIGRETURN;
use crate::read::target::{Arch, Fault, Memory, Process, Registers};

/// The code that a handler returns to.
pub fn trampoline(arch: Arch) -> &'static [u8] {
    match arch {
        Arch::X86_64 => SIGRETURN,
        Arch::Aarch64 => b"\x68\x11\x80\xd2\x01\x00\x00\xd4",
    }
}

/// Where the frame with this `ucontext_t` starts. On aarch64 the `siginfo_t` comes first.
pub fn frame_of(arch: Arch, context: u64) -> u64 {
    match arch {
        Arch::X86_64 => context,
        Arch::Aarch64 => context.wrapping_sub(128),
    }
}

/// The interrupted registers, and the signal if it was a fault.
pub fn read(unwinder: &Unwinder, stack_pointer: u64) -> Result<(Registers, Option<Signal>), Fault> {
    let &Unwinder { process, memory, .. } = unwinder;
    let (context_offset, context_size, info_offset) = match process.arch {
        Arch::X86_64 => (40, 184, 304),
        Arch::Aarch64 => (304, 272, 0),
    };
    let context = memory.read(stack_pointer.wrapping_add(context_offset), context_size)?;
    let info = memory.read(stack_pointer.wrapping_add(info_offset), 24)?;
    let mut registers = Registers::from_sigcontext(process.arch, &context);
    if let Some(state) = floating_point_state(process.arch, memory, stack_pointer.wrapping_add(context_offset)) {
        registers.set_vectors(process.arch, &state);
    }
    let fault = match process.arch {
        Arch::X86_64 => x86_fault(memory, &context),
        Arch::Aarch64 => aarch64_fault(unwinder, &context, &registers),
    };
    Ok((registers, fault.map(|(number, address)| with_details(process, number, address, &info))))
}

/// The saved floating-point registers. x86-64's `sigcontext` points to them. In aarch64's they are the first of the
/// records that follow the general registers.
fn floating_point_state(arch: Arch, memory: &dyn Memory, context: u64) -> Option<Vec<u8>> {
    const FPSIMD_MAGIC: u32 = 0x4650_8001;
    let address = match arch {
        Arch::X86_64 => memory.read_u64(context.wrapping_add(184)).ok()?,
        Arch::Aarch64 => {
            let record = context.wrapping_add(288);
            (memory.read_as::<u32>(record).ok()? == FPSIMD_MAGIC).then_some(record.wrapping_add(16))?
        }
    };
    Some(memory.read(address, 512).ok()?.into_owned())
}

/// The signal and address of the fault for which a handler runs. The frame names no signal unless the handler asked for
/// `siginfo_t`, but it has the trap number of the thread's last fault. The resume flag shows whether that fault caused
/// this signal.
fn x86_fault(memory: &dyn Memory, context: &[u8]) -> Option<(i32, Option<u64>)> {
    const RESUME_FLAG: u64 = 1 << 16;
    let pc = context.u64_at(128)?;
    if context.u64_at(136)? & RESUME_FLAG == 0 {
        return None;
    }
    match context.u64_at(160)? {
        0 => is_division(&memory.read(pc, 4).ok()?).then_some((libc::SIGFPE, Some(pc))),
        6 => Some((libc::SIGILL, Some(pc))),
        12 | 17 => Some((libc::SIGBUS, None)),
        13 => Some((libc::SIGSEGV, None)),
        14 => Some((libc::SIGSEGV, context.u64_at(176))),
        _ => None,
    }
}

/// The signal and address of the fault for which a handler runs. The frame has the address of the thread's last fault,
/// or 0 if there was none. So it counts only if the interrupted instruction can have caused it, and for 0 only if that
/// instruction used a null pointer.
fn aarch64_fault(unwinder: &Unwinder, context: &[u8], registers: &Registers) -> Option<(i32, Option<u64>)> {
    const SYSTEM_CALL: u32 = 0xd400_0001;
    let (address, pc) = (context.u64_at(0)?, registers.pc?);
    let instruction_at = |address: u64| unwinder.code(address, 4)?.u32_at(0);
    let has_faulted = match instruction_at(pc) {
        _ if address == pc => true,
        _ if instruction_at(pc.wrapping_sub(4)) == Some(SYSTEM_CALL) => false,
        Some(instruction) => {
            base_register(instruction).is_some_and(|base| address != 0 || registers.get(base) == Some(0))
        }
        None => address != 0,
    };
    has_faulted.then_some((libc::SIGSEGV, Some(address)))
}

/// The register that holds the address, if the instruction is a load, a store, one of SVE's, or `dc zva`.
fn base_register(instruction: u32) -> Option<u16> {
    let (is_load_or_store, is_vector_access) = (instruction >> 25 & 0b101 == 0b100, instruction >> 25 & 0x4f == 0x42);
    match instruction & !31 {
        0xd50b_7420 => Some(instruction as u16 & 31),
        _ => (is_load_or_store || is_vector_access).then_some((instruction >> 5) as u16 & 31),
    }
}

/// Whether the code starts with `div` or `idiv`. Trap number 0 is a division error, but also what a thread has before
/// any fault, so the instruction must confirm it.
fn is_division(code: &[u8]) -> bool {
    let mut bytes = code.iter().skip_while(|&&byte| byte == 0x66 || byte & 0xf0 == 0x40);
    matches!((bytes.next(), bytes.next()), (Some(0xf6 | 0xf7), Some(operand)) if operand >> 3 & 7 >= 6)
}

/// Completes a fault from the frame's `siginfo_t`. That holds stale stack bytes unless the handler asked for it, so it
/// counts only where it agrees with the CPU.
fn with_details(process: &Process, number: i32, address: Option<u64>, info: &[u8]) -> Signal {
    let told = info.i32_at(0).zip(info.i32_at(8)).filter(|&(told, code)| {
        (told == number || told == libc::SIGBUS) && (1..16).contains(&code) && info.u64_at(16) == address
    });
    match told {
        Some((number, code)) => Signal { number, code: Some(code), address, sender: None },
        None => {
            // A page fault on a writable page of a file is past the end of that file.
            let past_file = address.is_some_and(|address| {
                process.file_at(address).is_some() && process.region_at(address).is_some_and(|region| region.writable)
            });
            Signal {
                address,
                ..Signal::plain(if past_file && number == libc::SIGSEGV { libc::SIGBUS } else { number })
            }
        }
    }
}
