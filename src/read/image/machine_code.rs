//! Facts about x86-64 code that several readers need.

use iced_x86::{Instruction, Mnemonic};

/// The hooks that gcc calls on entry and before a return. They give every register back.
pub const PRESERVING_HOOKS: [&str; 2] = ["__fentry__", "__return__"];
/// `mov $15, %rax; syscall`, to which a signal handler returns, as every C library and Go spell it.
pub const SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
/// An XRay sled that is not patched: a jump over the no-op that fills the rest of it.
pub const XRAY_SLED_START: &[u8] = b"\xeb\x09\x66\x0f\x1f";
pub const XRAY_SLED_SIZE: u64 = 11;
/// The sections that hold the procedure linkage table.
pub const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.got", ".plt.sec", ".iplt"];

/// If `instructions` start with an entry of the procedure linkage table: the address of the slot that it jumps through.
pub fn slot_of_stub(instructions: impl IntoIterator<Item = Instruction>) -> Option<u64> {
    let jump = instructions.into_iter().find(|each| each.mnemonic() != Mnemonic::Endbr64)?;
    (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand()).then(|| jump.ip_rel_memory_address())
}
