//! Follows glibc's singly linked lists of free chunks: each thread's cache, and each arena's fast bins.

use rustc_hash::FxHashSet;

use super::arenas::{Arena, FAST_BINS};
use super::layout::{CACHE_LAYOUTS, FLAGS, HEADER, MIN_CHUNK, size_word, unmasked};
use crate::base::bytes::words;
use crate::model::inspection::heap_damage::DamagedWord;
use crate::read::image::{Module, ThreadLocals};
use crate::read::inspect::Scene;

const CACHE_BINS: u64 = 64;
const MAX_THREAD_LOCAL_BYTES: u64 = 64 << 10;
/// Bounds the memory for the set of free blocks.
const MAX_BLOCKS: usize = 1 << 20;

/// A link that leads to no chunk.
pub struct BadLink {
    pub word: u64,
    pub kind: DamagedWord,
    /// Whether the word is a list's head, to which malloc copied it from a block that it handed out.
    pub is_head: bool,
    pub chunk_size: u64,
}

#[derive(Default)]
pub struct FreeLists {
    pub blocks: FxHashSet<u64>,
    /// Those of the crashed thread's cache come first.
    pub bad_links: Vec<BadLink>,
}

struct Reader<'a> {
    scene: &'a Scene<'a>,
    arenas: &'a [Arena],
    are_links_masked: bool,
    lists: FreeLists,
}

pub fn read(scene: &Scene, glibc: &Module, arenas: &[Arena]) -> FreeLists {
    let are_links_masked = !glibc.variables("__libc_single_threaded").is_empty();
    let mut reader = Reader { scene, arenas, are_links_masked, lists: FreeLists::default() };
    let locals = ThreadLocals::of(glibc, scene.image, scene.memory, scene.process.arch);
    let others = (0..scene.process.threads.len()).filter(|&thread| Some(thread) != scene.crashed);
    for thread in scene.crashed.into_iter().chain(others) {
        let pointer = scene.process.threads[thread].registers.thread_pointer;
        let start = locals.as_ref().zip(pointer).and_then(|(locals, at)| locals.start(at, scene.memory).ok()?);
        if let Some(heads) = start.and_then(|start| reader.cache_in(start, glibc.thread_local_size())) {
            (0..CACHE_BINS).for_each(|bin| reader.follow(heads, bin, DamagedWord::CacheLink));
        }
    }
    for heads in arenas.iter().filter_map(|arena| arena.fast_bins) {
        (0..FAST_BINS).for_each(|bin| reader.follow(heads, bin, DamagedWord::FastBinLink));
    }
    reader.lists
}

impl Reader<'_> {
    fn is_in_heap(&self, address: u64) -> bool {
        self.arenas.iter().flat_map(|arena| &arena.heaps).any(|heap| heap.range.contains(&address))
    }

    /// Whether a block can be there. Some heaps may be unknown, so any memory will do that has a header of that size.
    fn is_block(&self, block: u64, chunk_size: u64) -> bool {
        block.is_multiple_of(HEADER) && (self.is_in_heap(block) || self.size_of(block) == Some(chunk_size))
    }

    fn size_of(&self, block: u64) -> Option<u64> {
        Some(size_word(self.scene.memory, block)? & !FLAGS)
    }

    /// The heads of the cache to which one of glibc's thread-local variables points.
    fn cache_in(&self, start: u64, size: u64) -> Option<u64> {
        let bytes = self.scene.memory.read(start, size.min(MAX_THREAD_LOCAL_BYTES) as usize).ok()?;
        let heads_in = |block: u64| {
            let size = self.size_of(block)?;
            let heads = block + CACHE_LAYOUTS.iter().find(|&&(known, _)| known == size)?.1;
            // A static program's own variable may point to another block of that size.
            let all: [u64; CACHE_BINS as usize] = self.scene.memory.read_as(heads).ok()?;
            let sizes = (MIN_CHUNK..).step_by(HEADER as usize);
            let odd = all.iter().zip(sizes).filter(|&(&head, size)| head != 0 && self.size_of(head) != Some(size));
            (odd.count() <= 2).then_some(heads)
        };
        words(&bytes).filter(|&word| word.is_multiple_of(HEADER) && self.is_in_heap(word)).find_map(heads_in)
    }

    fn follow(&mut self, heads: u64, bin: u64, kind: DamagedWord) {
        let (head, chunk_size) = (heads.wrapping_add(8 * bin), MIN_CHUNK + HEADER * bin);
        let mut word = head;
        while let Ok(link) = self.scene.memory.read_u64(word) {
            let target = if word != head && self.are_links_masked { unmasked(link, word) } else { link };
            if target == 0 || self.lists.blocks.len() >= MAX_BLOCKS {
                return;
            }
            // A cache links blocks, and a fast bin their chunks.
            let block = if kind == DamagedWord::CacheLink { target } else { target.wrapping_add(HEADER) };
            if !self.is_block(block, chunk_size) {
                return self.lists.bad_links.push(BadLink { word, kind, is_head: word == head, chunk_size });
            }
            if !self.lists.blocks.insert(block) {
                return;
            }
            word = block;
        }
    }
}
