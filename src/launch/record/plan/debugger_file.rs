//! A small ELF file inside each plan, which tells gdb how to unwind from a trampoline. The preloaded library announces it
//! through gdb's interface for JIT compilers.
//!
//! Its rules call each trampoline a signal frame that has interrupted the patched function. That is the one kind of
//! frame without lines through which `next` and `step` go on stepping.

use gimli::DwOp;
use gimli::constants::*;
use goblin::elf::{header, section_header};

use super::linking::Linked;
use crate::format::patch_plan::{PLACE_OFFSET_BITS, Plan, Site, Table};

const RETURN_ADDRESS_COLUMN: u8 = 16;
const SECTION_NAMES: &[u8] = b"\0.text\0.eh_frame\0.shstrtab\0";
const HEADER_SIZE: u16 = 64;
const SECTION_HEADER_SIZE: u16 = 64;

/// Appends the file to the plan, whose trampolines end at the offset `code_end`.
pub fn append(plan: &mut Linked, code_end: usize, places: Table, sites: &[Site]) -> Table {
    plan.align();
    let start = plan.len();
    plan.bytes.resize(start + usize::from(HEADER_SIZE), 0);
    let names = plan.len();
    plan.put(SECTION_NAMES);
    plan.align();
    let rules = plan.len();
    write_rules(plan, code_end, places, sites);
    let rules_end = plan.len();
    plan.align();

    let section_headers = (plan.len() - start) as u64;
    let (loaded, runs) = (section_header::SHF_ALLOC, section_header::SHF_EXECINSTR);
    let sections = [
        (0u32, section_header::SHT_NULL, 0, start..start),
        (1, section_header::SHT_NOBITS, loaded | runs, size_of::<Plan>()..code_end),
        (7, section_header::SHT_PROGBITS, loaded, rules..rules_end),
        (17, section_header::SHT_STRTAB, 0, names..names + SECTION_NAMES.len()),
    ];
    for (name, kind, flags, place) in &sections {
        plan.put(&[name.to_le_bytes(), kind.to_le_bytes(), flags.to_le_bytes(), [0; 4]].concat());
        if flags & loaded != 0 {
            plan.put_own_address(place.start)
        } else {
            plan.put(&[0; 8])
        }
        let (offset_in_file, link_and_info, alignment, entry_size) = (place.start.saturating_sub(start), 0, 1, 0);
        for field in [offset_in_file, place.len(), link_and_info, alignment, entry_size] {
            plan.put(&(field as u64).to_le_bytes());
        }
    }
    let count = sections.len() as u16;
    let header = [
        &header::ELFMAG[..],
        &[header::ELFCLASS64, header::ELFDATA2LSB, header::EV_CURRENT],
        &[0; 9],
        &header::ET_EXEC.to_le_bytes(),
        &header::EM_X86_64.to_le_bytes(),
        &u32::from(header::EV_CURRENT).to_le_bytes(),
        &[0; 16], // No entry point, and no program headers.
        &section_headers.to_le_bytes(),
        &[0; 4],
        &[HEADER_SIZE, 0, 0, SECTION_HEADER_SIZE, count, count - 1].map(u16::to_le_bytes).concat(),
    ];
    plan.bytes[start..][..HEADER_SIZE.into()].copy_from_slice(&header.concat());
    Table { offset: start as u32, count: (plan.len() - start) as u32 }
}

/// Writes one entry of `.eh_frame`, which starts with its length.
fn write_entry(plan: &mut Linked, write: impl FnOnce(&mut Linked)) {
    let start = plan.len();
    plan.put(&[0; 4]);
    write(plan);
    plan.bytes.resize(plan.len().next_multiple_of(4), DW_CFA_nop.0);
    let length = (plan.len() - start - 4) as u32;
    plan.bytes[start..][..4].copy_from_slice(&length.to_le_bytes());
}

/// Writes a DWARF expression, which starts with its length. That fits in one byte.
fn write_expression(plan: &mut Linked, write: impl FnOnce(&mut Linked)) {
    let start = plan.len();
    plan.put(&[0]);
    write(plan);
    plan.bytes[start] = (plan.len() - start - 1) as u8;
}

fn write_rules(plan: &mut Linked, code_end: usize, places: Table, sites: &[Site]) {
    const STACK_POINTER_COLUMN: u8 = 7;
    let common = plan.len();
    write_entry(plan, |plan| {
        let (version, code_alignment, data_alignment) = (1, 1, 1);
        plan.put(&[0, 0, 0, 0, version]);
        plan.put(b"zRS\0");
        plan.put(&[code_alignment, data_alignment, RETURN_ADDRESS_COLUMN, 1, DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0]);
        plan.put(&[DW_CFA_def_cfa.0, STACK_POINTER_COLUMN, 0]);
    });
    let refer_to_common = |plan: &mut Linked| plan.put(&((plan.len() - common) as u32).to_le_bytes());
    let put_size = |plan: &mut Linked, size: usize| plan.put(&[&(size as u32).to_le_bytes()[..], &[0]].concat());

    write_entry(plan, |plan| {
        refer_to_common(plan);
        plan.put(&(size_of::<Plan>().wrapping_sub(plan.len()) as u32).to_le_bytes());
        put_size(plan, code_end - size_of::<Plan>());
        plan.put(&[DW_CFA_def_cfa_expression.0]);
        write_expression(plan, |plan| {
            find_place(plan, places);
            plan.put(&[DW_OP_deref_size.0, 4, DW_OP_const1u.0, PLACE_OFFSET_BITS as u8]);
            put_operations(plan, &[DW_OP_shr, DW_OP_lit3, DW_OP_shl]);
            plan.put(&[DW_OP_breg7.0, 0, DW_OP_plus.0]);
        });
        plan.put(&[DW_CFA_val_expression.0, RETURN_ADDRESS_COLUMN]);
        write_expression(plan, |plan| {
            find_place(plan, places);
            plan.put(&[DW_OP_plus_uconst.0, 4, DW_OP_deref_size.0, 4, DW_OP_const8u.0]);
            plan.put_module_address(0);
            plan.put(&[DW_OP_plus.0]);
        });
    });
    // A near jump in padding stands for the start of its site.
    for padding in sites.iter().filter(|site| site.span == 0) {
        write_entry(plan, |plan| {
            refer_to_common(plan);
            plan.put_distance(padding.address.into(), plan.len());
            put_size(plan, 1);
            plan.put(&[DW_CFA_val_expression.0, RETURN_ADDRESS_COLUMN]);
            write_expression(plan, |plan| {
                let to_site = padding.jump_address.wrapping_sub(padding.address) as u16;
                plan.put(&[DW_OP_breg16.0, 0, DW_OP_const2s.0]);
                plan.put(&to_site.to_le_bytes());
                plan.put(&[DW_OP_plus.0]);
            });
        });
    }
    plan.put(&[0; 4]);
}

fn put_operations(plan: &mut Linked, operations: &[DwOp]) {
    plan.bytes.extend(operations.iter().map(|operation| operation.0));
}

/// Leaves on DWARF's stack the address of the last of `places` that starts at or before the frame's pc. It is a binary
/// search, and the comments show the stack.
fn find_place(plan: &mut Linked, places: Table) {
    plan.put(&[DW_OP_const8u.0]);
    plan.put_own_address(places.offset as usize);
    plan.put(&[DW_OP_const4u.0]);
    plan.put(&places.count.to_le_bytes()); // low, count
    let top_of_loop = plan.len();
    put_operations(plan, &[DW_OP_dup, DW_OP_lit1, DW_OP_shr]); // low, count, half
    put_operations(plan, &[DW_OP_swap, DW_OP_over, DW_OP_minus, DW_OP_rot]); // rest, low, half
    put_operations(plan, &[DW_OP_lit3, DW_OP_shl, DW_OP_over, DW_OP_plus, DW_OP_dup]); // rest, low, middle, middle
    plan.put(&[DW_OP_deref_size.0, 4, DW_OP_const4u.0]);
    plan.put(&((1u32 << PLACE_OFFSET_BITS) - 1).to_le_bytes());
    put_operations(plan, &[DW_OP_and, DW_OP_const8u]);
    plan.put_own_address(0);
    plan.put(&[DW_OP_plus.0, DW_OP_breg16.0, 0, DW_OP_gt.0]); // rest, low, middle, whether the middle is past the pc
    plan.put(&[DW_OP_bra.0, 1, 0, DW_OP_swap.0, DW_OP_drop.0, DW_OP_swap.0]); // the new low, rest
    put_operations(plan, &[DW_OP_dup, DW_OP_lit1, DW_OP_gt, DW_OP_bra]);
    plan.put(&(top_of_loop.wrapping_sub(plan.len() + 2) as u16).to_le_bytes());
    plan.put(&[DW_OP_drop.0]);
}
