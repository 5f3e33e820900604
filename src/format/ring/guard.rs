//! What the guard keeps of heap blocks, field for field as in `recorder/guard_layout.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::format::layouts::layouts;

pub const UNSET_BYTE: u8 = 0xc7;
pub const SLACK_BYTE: u8 = 0x9d;
pub const SLACK_SIZE: u64 = 256;
pub const SITE_BITS: u32 = 16;

/// Values of a block's `state`.
pub const LIVE: u32 = 2;
pub const FREED: u32 = 3;

/// Values of the notes' `error`.
pub const FAULT: u32 = 1;
pub const SLACK_CHANGED: u32 = 2;
pub const RELEASED_TWICE: u32 = 3;
pub const RELEASED_INSIDE: u32 = 4;

/// Values of the notes' `refusal`.
pub const ALLOCATOR_IS_BUILT_IN: u32 = 1;
pub const ALLOCATOR_IS_USED_BY_NAME: u32 = 2;
pub const STARTED_LATE: u32 = 3;

layouts! {
    struct Call is "coretrace_guard_call" {
        ticks: u64,
        pc: u64,
        sp: u64,
        frame_pointer: u64,
        tid: u32,
        count: u32,
        words: [u64; 119],
    }

    struct Block is "coretrace_guarded_block" {
        address: u64,
        size: u64,
        pages_start: u64,
        pages_end: u64,
        caller: u64,
        state: u32,
        uses: u32,
        site: u32,
        ordinal: u32,
        is_zeroed: u8,
        is_reallocated: u8,
        _private: [u8; 6],
        allocated: Call,
        released: Call,
    }

    struct Row is "coretrace_slot_row" {
        start: u64,
        slot_size: u64,
        gap_size: u64,
        blocks: u64,
        used: u32,
        _private: [u32; 5],
    }

    struct Table is "coretrace_guard_table" {
        site_counts: u64,
        row_count: u32,
        has_run_out: u32,
        rows: [Row; 19],
    }

    struct Notes is "coretrace_guard_notes" {
        table: u64,
        refusal: u32,
        error: u32,
        address: u64,
        is_write: u64,
        block: Block,
    }
}

#[cfg(test)]
pub(super) const CONSTANTS: &[(&str, u64)] = &[
    ("CORETRACE_UNSET_BYTE", UNSET_BYTE as u64),
    ("CORETRACE_SLACK_BYTE", SLACK_BYTE as u64),
    ("CORETRACE_SLACK_SIZE", SLACK_SIZE),
    ("CORETRACE_SITE_BITS", SITE_BITS as u64),
    ("CORETRACE_BLOCK_LIVE", LIVE as u64),
    ("CORETRACE_BLOCK_FREED", FREED as u64),
    ("CORETRACE_GUARD_FAULT", FAULT as u64),
    ("CORETRACE_SLACK_CHANGED", SLACK_CHANGED as u64),
    ("CORETRACE_RELEASED_TWICE", RELEASED_TWICE as u64),
    ("CORETRACE_RELEASED_INSIDE", RELEASED_INSIDE as u64),
    ("CORETRACE_ALLOCATOR_IS_BUILT_IN", ALLOCATOR_IS_BUILT_IN as u64),
    ("CORETRACE_ALLOCATOR_IS_USED_BY_NAME", ALLOCATOR_IS_USED_BY_NAME as u64),
    ("CORETRACE_STARTED_LATE", STARTED_LATE as u64),
];
