//! Works out how to patch one x86-64 module: which instructions give way to jumps, and the trampolines that run them.

mod code;
mod computed_jumps;
mod imports;
mod pieces;
mod sites;
mod survey;
mod trampolines;
mod unwind_info;

use goblin::elf::{Elf, header};
use rayon::prelude::*;
use zerocopy::{FromZeros, IntoBytes};

use super::exceptions::verdict_on;
use crate::format::patch_plan::{self as format, PLACE_OFFSET_BITS, Plan, Table};
use crate::format::patching::{Fate, Verdict};
use code::Code;
use sites::Draft;
use trampolines::Trampolines;

/// The bytes of the plan for the ELF file in `bytes`. For a module that must be left alone, the plan says why.
pub fn plan(bytes: &[u8]) -> Vec<u8> {
    let planned = Elf::parse(bytes).map_err(|_| Verdict::NoPlan).and_then(|elf| patches(&elf, bytes));
    planned.unwrap_or_else(|verdict| {
        let header = Plan {
            magic: format::MAGIC,
            size: size_of::<Plan>() as u32,
            verdict: verdict as u32,
            ..Plan::new_zeroed()
        };
        header.as_bytes().to_vec()
    })
}

fn patches(elf: &Elf, bytes: &[u8]) -> Result<Vec<u8>, Verdict> {
    verdict_on(elf, bytes).map_or(Ok(()), Err)?;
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
    let mut drafts: Vec<Result<Draft, Fate>> =
        functions.par_iter().map(|function| sites::draft(function, &code, &survey)).collect();
    sites::finish(&mut drafts, &survey);

    let mut header =
        Plan { magic: format::MAGIC, may_confine_itself: survey.may_confine_itself.into(), ..Plan::new_zeroed() };
    for draft in &drafts {
        header.function_counts[draft.as_ref().map_or_else(|&fate| fate, Draft::fate) as usize] += 1;
    }
    let drafts: Vec<Draft> = drafts.into_iter().flatten().collect();
    let Trampolines { mut bytes, functions, sites, places, fixups } = Trampolines::of(&drafts, &code);
    let mut append = |entries: &[u8], count: usize| {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let table = Table { offset: bytes.len() as u32, count: count as u32 };
        bytes.extend_from_slice(entries);
        table
    };
    let slots = imports::called_slots(elf, &code, &survey);
    header.functions = append(functions.as_bytes(), functions.len());
    header.sites = append(sites.as_bytes(), sites.len());
    header.places = append(places.as_bytes(), places.len());
    header.fixups = append(fixups.as_bytes(), fixups.len());
    header.slots = append(slots.as_bytes(), slots.len());
    header.size =
        u32::try_from(bytes.len()).ok().filter(|size| size >> PLACE_OFFSET_BITS == 0).ok_or(Verdict::NoRoomNearby)?;
    bytes[..size_of::<Plan>()].copy_from_slice(header.as_bytes());
    Ok(bytes)
}
