//! Picks the damaged word that bears on the crash, and gathers what lies around it.

use super::{Allocator, spill};
use crate::model::inspection::heap_damage::{Bearing, DamagedWord, HeapBlock, HeapDamage, Spill};
use crate::read::inspect::glibc_heap::arenas::Heap;
use crate::read::inspect::glibc_heap::chunks::{Chunk, Flaw};
use crate::read::inspect::glibc_heap::free_lists::BadLink;
use crate::read::inspect::glibc_heap::layout::{FLAGS, HEADER, MIN_CHUNK};
use crate::read::target::PAGE;

/// A heap up to this size is walked for any bad value that came from it.
const SMALL_HEAP: u64 = 16 << 20;

impl Allocator<'_> {
    /// The damage in the heap from which a bad value was loaded.
    pub(super) fn damage_around(&self, address: u64) -> Option<HeapDamage> {
        let heap = self.heap_at(address)?;
        if heap.range.end - heap.range.start > SMALL_HEAP && self.is_after_intact_header(heap, address) {
            return None;
        }
        let flaws = self.flaws_of(heap);
        let covers = |flaw: &&Flaw| (flaw.word..flaw.resumes.unwrap_or(heap.range.end) + 8).contains(&address);
        match flaws.iter().filter(|flaw| flaw.word < flaw.chunk + HEADER).find(covers) {
            Some(flaw) => Some(self.of_flaw(flaw, Bearing::HoldsBadValue(address))),
            None => Some(self.of_flaw(flaws.first()?, Bearing::Elsewhere)),
        }
    }

    fn is_after_intact_header(&self, heap: &Heap, address: u64) -> bool {
        let nearest = address.saturating_sub(HEADER) & !(HEADER - 1);
        let starts = (nearest.saturating_sub(16 * PAGE).max(heap.range.start)..=nearest).rev();
        self.walk(heap, |walk| starts.step_by(HEADER as usize).any(|start| walk.is_in_order_from(start, address)))
    }

    /// The damage on which the allocator failed. `released` is the block that it had been given, if any.
    pub(super) fn damage_anywhere(&self, released: Option<u64>) -> Option<HeapDamage> {
        let mut flaws: Vec<Flaw> = self.settled_heaps().flat_map(|heap| self.flaws_of(heap)).collect();
        // A release that fails has already told the next chunk that this one is free.
        flaws.retain(|flaw| !self.is_half_released(flaw, released));
        let is_near_release = |flaw: &Flaw| {
            let from = flaw.before[0].map_or(flaw.chunk, |before| before.start);
            released.is_some_and(|block| (from..=flaw.resumes.unwrap_or(flaw.chunk) + HEADER).contains(&block))
        };
        // An overflow reaches a header before it reaches the links behind that.
        flaws.sort_by_key(|flaw| (flaw.word >= flaw.chunk + HEADER, !is_near_release(flaw)));
        match flaws.first() {
            Some(flaw) => Some(self.of_flaw(flaw, Bearing::AllocatorFailed)),
            None => Some(self.of_link(self.free_lists().bad_links.iter().min_by_key(|link| !link.is_head)?)),
        }
    }

    fn is_half_released(&self, flaw: &Flaw, released: Option<u64>) -> bool {
        let size = self.scene.memory.read_u64(flaw.word).unwrap_or(0) & !FLAGS;
        flaw.kind == DamagedWord::Size
            && flaw.before[0].is_some_and(|before| Some(before.block()) == released)
            && flaw.resumes == flaw.chunk.checked_add(size)
            && self.spill_of(flaw).is_none()
    }

    fn flaws_of(&self, heap: &Heap) -> Vec<Flaw> {
        let flaws = self.walk(heap, |walk| walk.run(|_| true));
        flaws.into_iter().map(|flaw| self.traced_back(heap, flaw)).collect()
    }

    fn spill_of(&self, flaw: &Flaw) -> Option<Spill> {
        spill::into(self.scene.memory, flaw.before[0]?.block(), flaw.chunk + 8)
    }

    /// The size of the chunk that the record's latest block at a chunk's start must have had at least.
    fn recorded_size(&self, chunk: Chunk) -> Option<u64> {
        Some((self.history.as_ref()?.exact_size_in_use(chunk.block())? + 8).next_multiple_of(HEADER).max(MIN_CHUNK))
    }

    /// A size that was overwritten with another plausible one leads the walk into some block's data, where it finds no
    /// header. The flaw is then one chunk earlier.
    fn traced_back(&self, heap: &Heap, flaw: Flaw) -> Flaw {
        let (DamagedWord::Size, [Some(last), earlier]) = (flaw.kind, flaw.before) else { return flaw };
        let at_last = Flaw { word: last.start + 8, chunk: last.start, before: [earlier, None], ..flaw };
        let is_misled = match self.recorded_size(last) {
            Some(size) => !(size..size + MIN_CHUNK).contains(&last.size),
            None if self.is_known_block(flaw.chunk + HEADER) => false,
            None => {
                let has_spill = |flaw| self.spill_of(flaw).is_some_and(|spill| spill != Spill::Series { after: 1 });
                let mut inner = (last.start + MIN_CHUNK..flaw.chunk).step_by(HEADER as usize).take(PAGE as usize);
                !has_spill(&flaw)
                    && (has_spill(&at_last)
                        || self.walk(heap, |walk| inner.any(|start| walk.is_in_order_from(start, flaw.chunk))))
            }
        };
        if is_misled { at_last } else { flaw }
    }

    fn is_known_block(&self, block: u64) -> bool {
        self.released == Some(block)
            || self.free_lists().blocks.contains(&block)
            || self.history.as_ref().is_some_and(|history| history.exact_size_in_use(block).is_some())
    }

    fn of_flaw(&self, flaw: &Flaw, bearing: Bearing) -> HeapDamage {
        let is_header = flaw.word < flaw.chunk + HEADER;
        let chunk = match flaw.resumes {
            Some(end) if !is_header => self.block(Chunk { start: flaw.chunk, size: end - flaw.chunk, is_free: true }),
            _ => {
                let is_free = flaw.kind == DamagedWord::TopSize;
                HeapBlock { capacity: None, ..self.block(Chunk { start: flaw.chunk, size: 0, is_free }) }
            }
        };
        HeapDamage {
            word: flaw.word,
            kind: flaw.kind,
            chunk: Some(chunk),
            before: flaw.before[0].map(|before| self.block(before)),
            spill: if is_header { self.spill_of(flaw) } else { None },
            next_intact: flaw.resumes.map(|start| start + 8),
            is_confirmed: flaw.kind != DamagedWord::Size
                || self.is_known_block(flaw.chunk + HEADER)
                || flaw.before[0].is_some_and(|before| self.recorded_size(before).is_some()),
            bearing,
        }
    }

    fn of_link(&self, link: &BadLink) -> HeapDamage {
        // A call that fails on a fast bin has taken the block itself, which no record shows.
        let history = if link.kind == DamagedWord::CacheLink { self.history.as_ref() } else { None };
        let source = || history?.last_taken_from_list(link.chunk_size);
        let (block, recorded) = if link.is_head {
            source().map_or((None, None), |memory| (Some(memory.address), Some(memory)))
        } else {
            (Some(link.word), None)
        };
        let block = block.filter(|&block| self.heap_at(block).is_some());
        let chunk = block.map(|block| {
            let own = self.block(Chunk { start: block - HEADER, size: link.chunk_size, is_free: !link.is_head });
            HeapBlock { recorded: recorded.or(own.recorded), type_name: None, ..own }
        });
        let before = block.and_then(|block| self.walk(self.heap_at(block)?, |walk| walk.chunk_at(block))?.1);
        HeapDamage {
            word: block.unwrap_or(link.word),
            kind: link.kind,
            chunk,
            before: before.map(|before| self.block(before)),
            spill: None,
            next_intact: block.map(|block| block + link.chunk_size - 8),
            is_confirmed: true,
            bearing: Bearing::AllocatorFailed,
        }
    }
}
