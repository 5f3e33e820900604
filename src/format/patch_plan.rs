//! A plan for patching one module, field for field as in `recorder/preload/plan.h`, which explains it.
//!
//! Cached plans belong to one build of the preloaded library. What a reader needs of a plan in a core is promised:
//! `magic`, `size`, `bias` and `places`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::layouts::layouts;

pub const MAGIC: u64 = 0x6e61_6c70_6374_c0de;
pub const NO_SITE: u32 = u32::MAX;
pub const PLACE_OFFSET_BITS: u32 = 27;

/// FNV-1a, which the preloaded library works out too.
pub fn checksum(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

layouts! {
    struct Plan is "coretrace_plan" {
        magic: u64,
        size: u32,
        verdict: u32,
        bias: u64,
        entry_hook: u64,
        exit_hook: u64,
        module_addresses: Table,
        own_addresses: Table,
        function_counts: [u32; 5],
        may_confine_itself: u32,
        functions: Table,
        sites: Table,
        places: Table,
        distances: Table,
        slots: Table,
        debugger_file: Table,
        islands: [[u8; 16]; 32],
        slot_calls: Table,
    }

    struct SlotCall is "coretrace_plan_slot_call" {
        slot: u32,
        address: u32,
    }

    struct Table is "coretrace_plan_table" {
        offset: u32,
        count: u32,
    }

    struct Function is "coretrace_plan_function" {
        address: u32,
        first_site: u32,
    }

    struct Site is "coretrace_plan_site" {
        address: u32,
        jump_address: u32,
        trampoline: u32,
        next: u32,
        checksum: u32,
        span: u8,
        skip: u8,
        original: [u8; 5],
        reserved: u8,
    }

    struct HookData is "coretrace_hook_data" {
        place: u64,
        function: i32,
        late_target: i32,
        return_slot: i32,
        is_from_frame_pointer: u8,
        may_end_unseen: u8,
        may_loop: u8,
        is_tail_call: u8,
    }

    struct Origin is "coretrace_plan_place" {
        offset: u32,
        address: u32,
    }
}

#[test]
fn every_field_and_constant_is_as_in_plan_h() {
    use std::mem::offset_of;
    let constants = [
        ("CORETRACE_PLAN_MAGIC", MAGIC),
        ("CORETRACE_NO_SITE", NO_SITE.into()),
        ("CORETRACE_PLACE_OFFSET_BITS", PLACE_OFFSET_BITS.into()),
        ("CORETRACE_HOOK_FUNCTION", offset_of!(HookData, function) as u64),
        ("CORETRACE_HOOK_RETURN_SLOT", offset_of!(HookData, return_slot) as u64),
        ("CORETRACE_HOOK_IS_FROM_FRAME_POINTER", offset_of!(HookData, is_from_frame_pointer) as u64),
        ("sizeof(struct coretrace_plan_site)", size_of::<Site>() as u64),
    ];
    assert_eq!(super::layouts::disagreements("preload/plan.h", FIELDS, &constants), "");
}
