//! Finds code that may install a seccomp filter by a system call of its own, which no wrapper would see.

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use memchr::memmem;

use super::code::{Code, direct_target};
use super::unwind_info::ranges_of_pieces;

const PRCTL: u64 = 157;
const SECCOMP: u64 = 317;
const PR_SET_SECCOMP: u64 = 22;
const SYSCALL_BYTES: [u8; 2] = [0x0f, 0x05];

fn constant_of(instruction: &Instruction) -> Option<u64> {
    if instruction.mnemonic() == Mnemonic::Mov { instruction.try_immediate(1).ok() } else { None }
}

/// The constant that `register` holds at the instruction with this index, if the straight code before that sets one.
fn constant_in(register: Register, instructions: &[Instruction], index: usize) -> Option<u64> {
    let is_target = |address: u64| instructions.iter().any(|each| direct_target(each) == Some(address));
    let mut factory = InstructionInfoFactory::new();
    for earlier in instructions[..index].iter().rev() {
        if is_target(earlier.next_ip()) || earlier.flow_control() != FlowControl::Next {
            return None;
        }
        let mut used = factory.info(earlier).used_registers().iter();
        if used.any(|each| each.register().full_register() == register && each.access() != OpAccess::Read) {
            let sets_whole_register = earlier.op0_register().size() >= 4;
            return if sets_whole_register { constant_of(earlier) } else { None };
        }
    }
    None
}

/// Whether a function has a `syscall` that may be `seccomp`, or `prctl` with the option that installs a filter.
pub fn may_install(instructions: &[Instruction]) -> bool {
    let loads = |number| instructions.iter().any(|each| constant_of(each) == Some(number));
    let may_be_one = |index: usize| {
        let number = constant_in(Register::RAX, instructions, index);
        let may_be = |wanted| number.map_or_else(|| loads(wanted), |number| number == wanted);
        let option = constant_in(Register::RDI, instructions, index);
        may_be(SECCOMP) || may_be(PRCTL) && option.is_none_or(|option| option == PR_SET_SECCOMP)
    };
    (0..instructions.len()).any(|index| instructions[index].mnemonic() == Mnemonic::Syscall && may_be_one(index))
}

/// The same for a whole module, of which only the functions with the right bytes are decoded.
pub fn may_install_in(code: &Code) -> bool {
    let has_number = |bytes: &[u8]| {
        [PRCTL, SECCOMP].iter().any(|&number| memmem::find(bytes, &(number as u32).to_le_bytes()).is_some())
    };
    let may_have_one = |range: &_| {
        code.bytes_in(range).is_some_and(|bytes| memmem::find(bytes, &SYSCALL_BYTES).is_some() && has_number(bytes))
    };
    if !code.ranges().any(|(range, is_code)| is_code && may_have_one(&range)) {
        return false;
    }
    let mut candidates = ranges_of_pieces(code).into_iter().filter(may_have_one);
    candidates.any(|range| may_install(&code.decoder(&range).into_iter().collect::<Vec<_>>()))
}

#[test]
fn only_a_call_that_can_install_a_filter_counts() {
    let judge = |bytes: &[&[u8]]| {
        let bytes = bytes.concat();
        may_install(&Vec::from_iter(iced_x86::Decoder::with_ip(64, &bytes, 0x1000, 0)))
    };
    let (number, option) = (|low, high| [0xb8, low, high, 0, 0], |option| [0xbf, option, 0, 0, 0]);
    assert!(judge(&[&option(22), &number(157, 0), &SYSCALL_BYTES]));
    assert!(judge(&[&number(157, 0), &SYSCALL_BYTES]));
    assert!(judge(&[&option(1), &number(61, 1), &SYSCALL_BYTES]));
    assert!(!judge(&[&option(4), &number(157, 0), &SYSCALL_BYTES]));
    assert!(!judge(&[&number(157, 0), &number(39, 0), &SYSCALL_BYTES]));
    // A jump passes over the harmless option.
    assert!(judge(&[&[0x74, 5], &option(4), &number(157, 0), &SYSCALL_BYTES]));
}
