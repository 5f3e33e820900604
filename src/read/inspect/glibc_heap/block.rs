//! Asks glibc's own bookkeeping whether memory is free. The recorder cannot see every allocation, and this can.

use std::ops::Range;

use super::layout::{
    CACHE_LAYOUTS, FLAGS, HEADER, HEAP_ALIGNMENT, IS_MAPPED_ALONE, MIN_CHUNK, PREVIOUS_IN_USE, size_word, unmasked,
};
use crate::base::bytes::words;
use crate::read::inspect::Scene;
use crate::read::target::PAGE;

const MAX_FAST_CHUNK: u64 = 176;
/// How far back to look for the start of a free chunk that has swallowed its neighbours.
const MAX_MERGED: u64 = 1 << 20;

fn chunk_size(word: u64) -> Option<u64> {
    Some(word & !FLAGS).filter(|size| (MIN_CHUNK..1 << 47).contains(size) && size % HEADER == 0)
}

/// How many bytes the chunk at `block` can hold, if its header is intact.
pub fn capacity(scene: &Scene, block: u64) -> Option<u64> {
    Some(chunk_size(size_word(scene.memory, block)?)? - 8)
}

/// Whether a block begins with the link of a free list. A chunk in a thread's cache or a fast bin begins with a link to
/// the next. Since glibc 2.32 that is masked with the link's own address, which no pointer of the program is.
fn has_masked_link(scene: &Scene, block: u64) -> bool {
    let Ok(link) = scene.memory.read_u64(block) else { return false };
    let next = unmasked(link, block);
    let same_size = |next| capacity(scene, next).is_some_and(|size| Some(size) == capacity(scene, block));
    next == 0 || next.is_multiple_of(HEADER) && (same_size(next) || same_size(next.wrapping_add(HEADER)))
}

/// The second word of a cached chunk, which is the same in all of them, and which malloc clears.
fn cache_key(scene: &Scene, block: u64) -> Option<u64> {
    let key = scene.memory.read_u64(block.wrapping_add(8)).ok().filter(|&key| key != 0)?;
    // Up to glibc 2.33, the key is the address of the cache, which then has one of the first two layouts.
    let is_cache = CACHE_LAYOUTS[..2].iter().any(|(size, _)| capacity(scene, key) == Some(size - 8));
    (is_cache || has_masked_link(scene, block)).then_some(key)
}

/// Where the heap that holds `block` ends, if it is one of a thread's arena. Trimming such a heap discards its pages and
/// leaves them mapped, so it may end before its mapping does.
fn end_of_arena_heap(scene: &Scene, block: u64, mapping: &Range<u64>) -> Option<u64> {
    let start = block - block % HEAP_ALIGNMENT;
    let [size, mapped] = [16, 24].map(|offset| scene.memory.read_u64(start + offset).ok());
    let (size, mapped) = (size?, mapped?);
    let is_heap = mapping.contains(&start) && size > 0 && size.is_multiple_of(PAGE) && size <= mapped;
    (is_heap && mapped <= mapping.end - start).then(|| start + size)
}

/// Whether `address` is in a chunk of an ordinary bin, which the next header confirms, or in the heap's unused top.
fn is_in_free_chunk(scene: &Scene, block: u64, address: u64) -> bool {
    let Some(region) = scene.process.region_at(block) else { return false };
    let heap_end = end_of_arena_heap(scene, block, &region.range).unwrap_or(region.range.end);
    if address >= heap_end {
        return true;
    }
    let start = block.saturating_sub(MAX_MERGED).max(region.range.start.saturating_add(HEADER)).min(block) - HEADER;
    let Ok(bytes) = scene.memory.read(start, (block - start) as usize) else { return false };
    let sizes = words(&bytes).skip(1).step_by(2).zip((start..).step_by(HEADER as usize));
    sizes.filter(|(word, _)| word & (PREVIOUS_IN_USE | IS_MAPPED_ALONE) == PREVIOUS_IN_USE).any(|(word, chunk)| {
        let Some(end) = chunk_size(word).map(|size| chunk + size).filter(|&end| end + 8 > address) else {
            return false;
        };
        let is_confirmed = || {
            scene.memory.read_u64(end) == Ok(end - chunk)
                && size_word(scene.memory, end + HEADER).is_some_and(|next| next & PREVIOUS_IN_USE == 0)
        };
        end == heap_end || end < heap_end && is_confirmed()
    })
}

/// Whether glibc still counts `block`, which held `address` and was released, as free. `peers` are other released
/// blocks. They reveal the key of the thread caches, in case the program has written over this block's link.
pub fn is_free(scene: &Scene, block: u64, address: u64, mut peers: impl Iterator<Item = u64>) -> bool {
    if scene.process.region_at(address).is_none() {
        return true;
    }
    if !block.is_multiple_of(HEADER) || !(HEADER..1 << 56).contains(&block) {
        return false;
    }
    let is_fast = capacity(scene, block).is_some_and(|size| size < MAX_FAST_CHUNK);
    let second_word = scene.memory.read_u64(block + 8).ok().filter(|word| word >> 48 != 0);
    is_fast && has_masked_link(scene, block)
        || cache_key(scene, block).is_some()
        || second_word.is_some() && peers.any(|peer| peer != block && cache_key(scene, peer) == second_word)
        || is_in_free_chunk(scene, block, address)
}

/// Whether the chunk at `chunk` has the size at both of its ends that a chunk in an ordinary bin has.
fn is_in_bin(scene: &Scene, chunk: u64) -> bool {
    if !chunk.is_multiple_of(HEADER) {
        return false;
    }
    let size = size_word(scene.memory, chunk.wrapping_add(HEADER)).and_then(chunk_size);
    size.is_some_and(|size| {
        let end = chunk.wrapping_add(size);
        scene.memory.read_u64(end) == Ok(size)
            && size_word(scene.memory, end.wrapping_add(HEADER)).is_some_and(|next| next & PREVIOUS_IN_USE == 0)
    })
}

/// The address of a link that was written over, in a block that lies in one of the doubly linked bins. The header
/// before the links is intact, so the write was no plain overrun of the block before.
pub fn overwritten_link(scene: &Scene, block: u64) -> Option<u64> {
    if !is_in_bin(scene, block.wrapping_sub(HEADER)) {
        return None;
    }
    // A link that could lead to a chunk is not judged: if that chunk does not link back, it may be the damaged one.
    let is_wild = |link: u64| !link.is_multiple_of(HEADER) || scene.process.region_at(link).is_none();
    [block, block.wrapping_add(8)].into_iter().find(|&at| scene.memory.read_u64(at).is_ok_and(is_wild))
}

/// Whether glibc wrote the word at `address` when it took `block` back. It writes nothing into a block that it merges
/// with the one before it or with the heap's top.
pub fn is_link(scene: &Scene, block: u64, address: u64) -> bool {
    let has_two_links = || cache_key(scene, block).is_some() || is_in_bin(scene, block.wrapping_sub(HEADER));
    match address.wrapping_sub(block) {
        0 => has_masked_link(scene, block) || has_two_links(),
        8 => has_two_links(),
        _ => false,
    }
}
