//! How glibc lays out its chunks, caches and heaps.
//!
//! A chunk starts with two words: the size of the chunk before it, if that is free, and its own size with three flags.
//! The program's block follows, and may use the first word of the next chunk.

use crate::read::target::Memory;

pub const HEADER: u64 = 16;
pub const MIN_CHUNK: u64 = 32;
pub const PREVIOUS_IN_USE: u64 = 1;
pub const IS_MAPPED_ALONE: u64 = 2;
pub const IS_OF_THREAD: u64 = 4;
pub const FLAGS: u64 = PREVIOUS_IN_USE | IS_MAPPED_ALONE | IS_OF_THREAD;
/// Each heap of a thread's arena starts at a multiple of this, with its arena, the heap before it and its size.
pub const HEAP_ALIGNMENT: u64 = 64 << 20;
/// The size of a thread cache's chunk in each release, oldest first, and where in its block the lists' heads start.
pub const CACHE_LAYOUTS: [(u64, u64); 3] = [(0x250, 64), (0x290, 128), (0x300, 152)];

/// The size of a block's chunk, with the flags.
pub fn size_word(memory: &dyn Memory, block: u64) -> Option<u64> {
    memory.read_u64(block.wrapping_sub(8)).ok()
}

/// Since glibc 2.32, a link of a cache or a fast bin is masked with its own address.
pub fn unmasked(link: u64, address: u64) -> u64 {
    link ^ address >> 12
}
