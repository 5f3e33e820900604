//! Finds the import slots that may be pointed at a watcher although they hold a function's address.
//!
//! Rust, and C built with `-fno-plt`, call their imports through such slots. A program that compared the address
//! with another module's could tell the difference, so only a slot that is never used as a value qualifies.
//! For any other slot, the calls themselves are changed.

use goblin::elf::{Elf, reloc};
use rustc_hash::FxHashSet;

use super::code::Code;
use super::survey::{Survey, Use};
use crate::format::patch_plan::SlotCall;

/// The sorted addresses of the import slots that the module uses only to make calls.
pub fn called_slots(elf: &Elf, code: &Code, survey: &Survey) -> Vec<u32> {
    // rustc loads a function's address into a register once, to call it from there many times.
    let constants = code.section(".rodata").and_then(|range| code.bytes_in(&range)).unwrap_or_default();
    let worst_allowed = if is_rust(constants) { Use::Kept } else { Use::Called };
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

/// The calls and jumps through the import slots that the module also uses in another way. The code is searched, not
/// decoded: four bytes after such an opcode that lead exactly to one of those slots are a call through it.
pub fn calls_through_other_slots(elf: &Elf, code: &Code, survey: &Survey) -> Vec<SlotCall> {
    const CALL_SIZE: u64 = 6;
    let only_called = called_slots(elf, code, survey);
    let relocations = elf.dynrelas.iter().filter(|relocation| relocation.r_type == reloc::R_X86_64_GLOB_DAT);
    let is_other = |slot: &u64| {
        only_called.binary_search(&(*slot as u32)).is_err()
            && survey.references.binary_search(&(*slot, Use::Called)).is_ok()
    };
    let slots: FxHashSet<u64> = relocations.map(|relocation| relocation.r_offset).filter(is_other).collect();
    let mut calls = Vec::new();
    for (range, _) in code.ranges().filter(|&(_, is_code)| is_code) {
        let bytes = code.bytes_in(&range).unwrap_or_default();
        for at in memchr::memchr_iter(0xff, bytes) {
            let Some(&[_, 0x15 | 0x25, a, b, c, d]) = bytes[at..].first_chunk() else { continue };
            let address = range.start + at as u64;
            let slot = (address + CALL_SIZE).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            if slots.contains(&slot) {
                calls.push(SlotCall { slot: slot as u32, address: address as u32 });
            }
        }
    }
    calls
}

/// Panic messages name the standard library's sources by a path that starts so, even in a stripped module.
fn is_rust(constants: &[u8]) -> bool {
    memchr::memmem::find(constants, b"/rustc/").is_some()
}
