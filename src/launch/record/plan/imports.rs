//! Finds the import slots that may be pointed at a watcher although they hold a function's address.
//!
//! Rust, and C built with `-fno-plt`, call their imports through such slots. A program that compared the address
//! with another module's could tell the difference, so only a slot that is never used as a value qualifies.

use goblin::elf::{Elf, reloc};

use super::code::Code;
use super::survey::{Survey, Use};

/// The sorted addresses of the import slots that the module uses only to make calls.
pub fn called_slots(elf: &Elf, code: &Code, survey: &Survey) -> Vec<u32> {
    // rustc loads a function's address into a register once, to call it from there many times.
    let worst_allowed = if is_rust(code.section(".rodata").and_then(|range| code.bytes_in(&range)).unwrap_or_default())
    {
        Use::Kept
    } else {
        Use::Called
    };
    let is_only_called = |slot: &u64| {
        let uses = &survey.references[survey.references.partition_point(|(address, _)| address < slot)..];
        uses.iter()
            .take_while(|(address, _)| address == slot)
            .map(|&(_, how)| how)
            .max()
            .is_some_and(|worst| worst <= worst_allowed)
    };
    let addresses = elf.dynrelas.iter().filter(|relocation| relocation.r_type == reloc::R_X86_64_GLOB_DAT);
    let mut slots: Vec<u32> =
        addresses.map(|relocation| relocation.r_offset).filter(is_only_called).map(|slot| slot as u32).collect();
    slots.sort_unstable();
    slots
}

/// Panic messages name the standard library's sources by a path that starts so, even in a stripped module.
fn is_rust(constants: &[u8]) -> bool {
    const MARK: &[u8] = b"/rustc/";
    constants.windows(MARK.len()).any(|window| window == MARK)
}
