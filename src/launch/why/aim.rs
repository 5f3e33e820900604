//! How a word of one run is found again in the next.

use std::ops::Range;

use crate::launch::supervise::{Aim, Base, Start};
use crate::model::inspection::watch::{Home, Word};

const DEBUG_REGISTERS: u32 = 4;
/// Announcing a block holds its thread about as long as a few hits of a watchpoint do.
const MOST_BLOCKS_ANNOUNCED: u32 = 10_000;
/// No heap of `brk` is larger, and no mapping lies nearer above it.
const LARGEST_HEAP: u64 = 1 << 36;

/// `start` is that of the process that the word is in, and `word_count` says how many words share the registers.
pub fn at(word: &Word, start: &Start, word_count: usize) -> Aim {
    let above_break = word.address.wrapping_sub(start.first_break);
    let (base, offset) = match word.home {
        Home::Module { ref path, offset } => (Base::Module(path.clone()), offset),
        Home::Stack { is_first_threads: true } => (Base::FirstStack, word.address.wrapping_sub(start.first_stack)),
        Home::Guarded { site, ordinal, count, offset } => {
            let registers = (DEBUG_REGISTERS / word_count as u32).max(1);
            (Base::Blocks { site, ordinals: ordinals_around(ordinal, count, registers) }, offset as u64)
        }
        Home::Elsewhere if above_break < LARGEST_HEAP => (Base::Break, above_break),
        Home::Elsewhere | Home::Stack { .. } => (Base::Zero, word.address),
    };
    Aim { base, offset, size: word.size }
}

/// Threads and input can change how many blocks a site makes. One of its last blocks is then likely to be among the
/// last again, and any other to have about the same number.
fn ordinals_around(ordinal: u32, count: u32, registers: u32) -> Range<u32> {
    if count.saturating_sub(ordinal) <= registers && count <= MOST_BLOCKS_ANNOUNCED {
        return 0..2 * MOST_BLOCKS_ANNOUNCED;
    }
    let first = ordinal.saturating_sub((registers - 1) / 2);
    first..first.saturating_add(registers)
}

pub fn blocks_of(aims: &[Aim]) -> Vec<(u32, Range<u32>)> {
    let of_aim = |aim: &Aim| {
        if let Base::Blocks { site, ordinals } = &aim.base { Some((*site, ordinals.clone())) } else { None }
    };
    aims.iter().filter_map(of_aim).collect()
}
