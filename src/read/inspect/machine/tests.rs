//! The bytes in these tests are the GNU assembler's for the instructions beside them.

use super::*;

const START: u64 = 0x1_0000;
const RAX: u16 = 0;
const RBX: u16 = 3;
const RDI: u16 = 5;

fn decoded(arch: Arch, hex: &str) -> Vec<Instruction> {
    decode(arch, &hex::decode(hex.replace(' ', "")).unwrap(), START).collect()
}

fn register(number: u16) -> Operand {
    Operand::Register(Register::whole(number))
}

fn walk(walker: &mut Walker, arch: Arch, hex: &str) {
    decoded(arch, hex).iter().for_each(|instruction| walker.step(instruction));
}

#[test]
fn the_same_sum_gives_the_same_value_on_each_cpu() {
    // lea 8(%rdi), %rax, and add x0, x0, #8
    for (arch, code) in [(Arch::X86_64, "488d4708"), (Arch::Aarch64, "00200091")] {
        let mut walker = Walker::new(arch, None);
        walker.set(convention(arch).arguments[0], 100);
        walk(&mut walker, arch, code);
        assert_eq!(walker.number_in(register(convention(arch).results[0])), Some(108));
    }
}

#[test]
fn a_tracked_value_survives_a_call_on_the_stack_and_in_saved_registers() {
    let mut walker = Walker::new(Arch::X86_64, None);
    walker.track(RAX);
    // mov %rax, %rbx; mov %rax, 8(%rsp); mov %rax, 0x100(%rip)
    walk(&mut walker, Arch::X86_64, "4889c3 4889442408 48890500010000");
    walker.pass_over_call();
    // push %rcx; mov 16(%rsp), %rdi
    walk(&mut walker, Arch::X86_64, "51 488b7c2410");
    assert_eq!([RAX, RBX, RDI].map(|number| walker.is_tracked(register(number))), [false, true, true]);
    assert_eq!(walker.tracked_globals(), [START + 15 + 0x100]);
    // add $8, %rbx
    walk(&mut walker, Arch::X86_64, "4883c308");
    assert!(!walker.is_tracked(register(RBX)));
}

#[test]
fn a_setter_is_known_only_if_every_path_agrees() {
    // mov %rdi, %rbx; test %esi, %esi; je 1f; mov %rdx, %rax; 1: ret
    let code = Code::new(Arch::X86_64, START, decoded(Arch::X86_64, "4889fb 85f6 7403 4889d0 c3"));
    let setter = |number| code.setter_of(Slot::Register(number), 4).map(|reach| reach.setter);
    assert_eq!([RBX, RDI, RAX].map(setter), [Some(Setter::Instruction(0)), Some(Setter::Caller), None]);
}

#[test]
fn the_branches_of_aarch64() {
    // bl .-8; b.eq .+8; cbnz x1, .-4; tbz w0, #3, .+16; br x17; blr x2; ret; retaa; brk #1000; mul x0, x0, x0
    let code = "feffff97 40000054 e1ffffb5 80001836 20021fd6 40003fd6 c0035fd6 ff0b5fd6 007d20d4 007c009b";
    let flows: Vec<Flow> = decoded(Arch::Aarch64, code).iter().map(|instruction| instruction.flow).collect();
    let branch = |target, is_if_equal| Flow::Branch { target, is_if_equal };
    let expected = [
        Flow::Call(Operand::Constant(START - 8)),
        branch(START + 12, true),
        branch(START + 4, false),
        branch(START + 28, false),
        Flow::Jump(register(17)),
        Flow::Call(register(2)),
        Flow::Return,
        Flow::Return,
        Flow::Stop,
        Flow::Next,
    ];
    assert_eq!(flows, expected);
}
