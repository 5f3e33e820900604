//! Works out how to patch one x86-64 module: which instructions give way to jumps, and the trampolines that run them.

mod address_set;
mod code;
mod computed_jumps;
mod debug_info;
mod debugger_file;
mod filters;
mod hook_points;
mod imports;
mod linking;
mod ordinary;
mod pieces;
mod placement;
mod sites;
mod survey;
mod trampolines;
mod unwind_info;

use goblin::elf::{Elf, header};
use rayon::prelude::*;
use zerocopy::{FromZeros, IntoBytes};

use super::exceptions::verdict_on;
use crate::format::patch_plan::{self as format, PLACE_OFFSET_BITS, Plan};
use crate::format::patching::{Fate, Verdict};
use code::Code;
use debug_info::DebugInfo;
use trampolines::Trampolines;

/// The bytes of the plan for the ELF file in `bytes`. For a module that must be left alone, the plan says why.
pub fn plan(bytes: &[u8]) -> Vec<u8> {
    let planned = Elf::parse(bytes).map_err(|_| Verdict::NoPlan).and_then(|elf| patches(&elf, bytes));
    planned.unwrap_or_else(|verdict| bare_header(verdict, false))
}

/// The plan for a module that is not to be patched. It has only what the recorder must know of every module.
pub fn sketch(bytes: &[u8]) -> Vec<u8> {
    let Ok(elf) = Elf::parse(bytes) else { return bare_header(Verdict::NoPlan, false) };
    let may_confine_itself = elf.header.e_machine == header::EM_X86_64
        && Code::of(&elf, bytes).is_some_and(|code| filters::may_install_in(&code));
    bare_header(verdict_on(&elf, bytes).unwrap_or(Verdict::NoPlan), may_confine_itself)
}

fn bare_header(verdict: Verdict, may_confine_itself: bool) -> Vec<u8> {
    let (size, verdict, may_confine_itself) = (size_of::<Plan>() as u32, verdict as u32, may_confine_itself.into());
    Plan { magic: format::MAGIC, size, verdict, may_confine_itself, ..Plan::new_zeroed() }.as_bytes().to_vec()
}

fn patches(elf: &Elf, bytes: &[u8]) -> Result<Vec<u8>, Verdict> {
    if let Some(verdict) = verdict_on(elf, bytes) {
        return Err(verdict);
    }
    if elf.header.e_machine != header::EM_X86_64 || !elf.is_64 {
        return Err(Verdict::OtherCpu);
    }
    let code = Code::of(elf, bytes).ok_or(Verdict::NoRoomNearby)?;
    let pieces = unwind_info::described_ranges(&code);
    if pieces.is_empty() {
        return Err(Verdict::NoUnwindInfo);
    }
    let survey = survey::Survey::of(elf, &code, &pieces);
    let functions = pieces::functions(elf, &pieces, &survey);
    let debug_info = DebugInfo::of(bytes);
    let are_ordinary = ordinary::are_ordinary(&functions, &code, &survey, &debug_info);
    let ordinary = functions.par_iter().zip(are_ordinary).filter(|&(_, is_ordinary)| is_ordinary);
    let choices: Vec<_> = ordinary.map(|(function, _)| sites::choices(function, &code, &survey, &debug_info)).collect();
    let patches = placement::patches(&choices, &survey);

    let mut header =
        Plan { magic: format::MAGIC, may_confine_itself: survey.may_confine_itself.into(), ..Plan::new_zeroed() };
    let whole = patches.iter().filter(|patch| patch.has_every_exit).count();
    for (fate, count) in [
        (Fate::Patched, whole),
        (Fate::EndUnseen, patches.len() - whole),
        (Fate::NoRoomAtEntry, choices.len() - patches.len()),
        (Fate::NotOrdinary, functions.len() - choices.len()),
    ] {
        header.function_counts[fate as usize] = count as u32;
    }
    let Trampolines { mut plan, functions, sites, places, .. } = Trampolines::of(&patches, &code);
    let code_end = plan.len();
    header.functions = plan.put_table(&functions);
    header.sites = plan.put_table(&sites);
    header.places = plan.put_table(&places);
    header.slots = plan.put_table(&imports::called_slots(elf, &code, &survey));
    header.slot_calls = plan.put_table(&imports::calls_through_other_slots(elf, &code, &survey));
    header.debugger_file = debugger_file::append(&mut plan, code_end, header.places, &sites);
    header.distances = plan.put_table(&plan.distances.clone());
    header.module_addresses = plan.put_table(&plan.module_addresses.clone());
    header.own_addresses = plan.put_table(&plan.own_addresses.clone());
    let mut bytes = plan.bytes;
    header.size =
        u32::try_from(bytes.len()).ok().filter(|size| size >> PLACE_OFFSET_BITS == 0).ok_or(Verdict::NoRoomNearby)?;
    bytes[..size_of::<Plan>()].copy_from_slice(header.as_bytes());
    Ok(bytes)
}
