//! Walks one heap from chunk to chunk, and finds the headers and links that cannot be glibc's own.
//!
//! The walk keeps one window of memory.

use std::borrow::Cow;

use super::arenas::Heap;
use super::layout::{FLAGS, HEADER, IS_MAPPED_ALONE, IS_OF_THREAD, MIN_CHUNK, PREVIOUS_IN_USE};
use crate::base::bytes::Fields;
use crate::model::inspection::heap_damage::DamagedWord;
use crate::read::target::{Memory, PAGE};

const WINDOW: usize = 64 << 10;
/// How far beyond a damaged header the next intact one is sought.
const MAX_SEARCH: u64 = 4 << 20;
/// Data does not look like this many chunks in a row by chance.
const CONVINCING_STEPS: usize = 16;
const MAX_FLAWS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chunk {
    pub start: u64,
    pub size: u64,
    /// Whether it is the top chunk or lies in a doubly linked bin. The caches and fast bins leave no such mark.
    pub is_free: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flaw {
    pub word: u64,
    pub kind: DamagedWord,
    /// The start of the chunk that the word belongs to.
    pub chunk: u64,
    /// The two chunks before that one, the nearer first.
    pub before: [Option<Chunk>; 2],
    /// The start of the next chunk from which the heap is in order.
    pub resumes: Option<u64>,
}

pub struct Walk<'a> {
    memory: &'a dyn Memory,
    heap: &'a Heap,
    /// Whether a link can lead to this address.
    is_mapped: &'a dyn Fn(u64) -> bool,
    window: (u64, Cow<'a, [u8]>),
}

/// What lies at a place where a chunk should start.
enum Step {
    Chunk(u64),
    /// The top chunk, the marker that closes a heap, or memory that was not saved.
    End,
    Damaged,
}

impl Chunk {
    pub fn block(&self) -> u64 {
        self.start + HEADER
    }

    pub fn capacity(&self) -> u64 {
        self.size.saturating_sub(8)
    }
}

impl<'a> Walk<'a> {
    pub fn new(memory: &'a dyn Memory, heap: &'a Heap, is_mapped: &'a dyn Fn(u64) -> bool) -> Self {
        Self { memory, heap, is_mapped, window: (0, Cow::default()) }
    }

    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.window.0) as usize;
        match self.window.1.get(offset..).and_then(<[u8]>::first_chunk) {
            Some(&bytes) => Some(u64::from_le_bytes(bytes)),
            None => self.move_window(address),
        }
    }

    fn move_window(&mut self, address: u64) -> Option<u64> {
        self.window = (address, self.memory.read_some(address, WINDOW).ok()?);
        self.window.1.u64_at(0)
    }

    fn step(&mut self, start: u64) -> Step {
        let end = self.heap.top.unwrap_or(self.heap.range.end.saturating_sub(HEADER));
        if start >= end {
            return Step::End;
        }
        let Some(word) = self.word(start + 8) else { return Step::End };
        let size = word & !FLAGS;
        // Two bare headers close a heap that could not grow in place.
        let is_bare = |next: u64| next & PREVIOUS_IN_USE != 0 && [0, HEADER].contains(&(next & !FLAGS));
        if size == HEADER && self.word(start + HEADER + 8).is_some_and(is_bare) {
            return Step::End;
        }
        let forbidden = if self.heap.is_main { IS_MAPPED_ALONE | IS_OF_THREAD } else { IS_MAPPED_ALONE };
        if word & forbidden != 0 || size < MIN_CHUNK || !size.is_multiple_of(HEADER) || size > end - start {
            return Step::Damaged;
        }
        Step::Chunk(size)
    }

    fn is_top_intact(&mut self, top: u64) -> bool {
        let Some(word) = self.word(top + 8) else { return true };
        let end = top.wrapping_add(word & !FLAGS);
        word & (PREVIOUS_IN_USE | IS_MAPPED_ALONE) == PREVIOUS_IN_USE
            && end == self.heap.range.end
            && end.is_multiple_of(PAGE)
    }

    /// Whether a convincing row of chunks starts here, and goes on beyond `past`.
    pub fn is_in_order_from(&mut self, mut start: u64, past: u64) -> bool {
        let mut steps = 0;
        while steps < CONVINCING_STEPS || start <= past {
            match self.step(start) {
                Step::Chunk(size) => (start, steps) = (start + size, steps + 1),
                Step::End => return steps > 0 || Some(start) == self.heap.top && self.is_top_intact(start),
                Step::Damaged => return false,
            }
        }
        true
    }

    fn next_in_order(&mut self, damaged: u64) -> Option<u64> {
        let end = self.heap.range.end.min(damaged + MAX_SEARCH);
        (damaged + MIN_CHUNK..end).step_by(HEADER as usize).find(|&start| self.is_in_order_from(start, 0))
    }

    /// The first of a binned chunk's two links that cannot lead to a chunk. One that can is not judged: a failing call
    /// of the allocator leaves its lists half changed.
    fn wild_link(&mut self, start: u64) -> Option<u64> {
        [start + HEADER, start + HEADER + 8]
            .into_iter()
            .find(|&at| self.word(at).is_some_and(|link| !link.is_multiple_of(8) || !(self.is_mapped)(link)))
    }

    /// Whether the chunk's neighbour in its bin links back to it.
    fn is_linked(&mut self, start: u64) -> bool {
        let backward = self.word(start + HEADER).map(|forward| forward.wrapping_add(HEADER + 8));
        backward.is_some_and(|at| self.memory.read_u64(at) == Ok(start))
    }

    /// Judges the chunk before `start`, which the header at `start` calls free.
    fn flaw_of_free(&mut self, start: u64, before: [Option<Chunk>; 2]) -> Option<Flaw> {
        let free = before[0]?;
        let of_free =
            |word, kind| Flaw { word, kind, chunk: free.start, before: [before[1], None], resumes: Some(start) };
        if self.word(start)? == free.size {
            return Some(of_free(self.wild_link(free.start)?, DamagedWord::BinLink));
        }
        if self.is_linked(free.start) {
            return Some(of_free(start, DamagedWord::PreviousSize));
        }
        // The chunk is in use, so the flag is what was overwritten.
        let before = [Some(Chunk { is_free: false, ..free }), before[1]];
        Some(self.flaw_of_size(start, before))
    }

    fn flaw_of_size(&mut self, start: u64, before: [Option<Chunk>; 2]) -> Flaw {
        let kind = if Some(start) == self.heap.top { DamagedWord::TopSize } else { DamagedWord::Size };
        Flaw { word: start + 8, kind, chunk: start, before, resumes: self.next_in_order(start) }
    }

    /// Shows `visit` each intact chunk, until it returns false. Returns the first few flaws.
    pub fn run(&mut self, mut visit: impl FnMut(Chunk) -> bool) -> Vec<Flaw> {
        let (mut flaws, mut start, mut before) = (Vec::new(), self.heap.range.start, [None::<Chunk>; 2]);
        while flaws.len() < MAX_FLAWS {
            let (step, is_top) = (self.step(start), Some(start) == self.heap.top);
            let mut flaw = None;
            if matches!(step, Step::Damaged) || is_top && !self.is_top_intact(start) {
                // The flag that would tell is lost with the size.
                if let Some(chunk) = &mut before[0] {
                    chunk.is_free = self.is_linked(chunk.start);
                }
                flaw = Some(self.flaw_of_size(start, before));
            } else if let Some(chunk) = &mut before[0]
                && self.word(start + 8).is_some_and(|word| word & PREVIOUS_IN_USE == 0)
            {
                chunk.is_free = true;
                flaw = self.flaw_of_free(start, before);
            }
            flaws.extend(flaw);
            let lost_header = flaw.filter(|flaw| flaw.chunk == start);
            if lost_header.map_or(before[0], |flaw| flaw.before[0]).is_some_and(|chunk| !visit(chunk)) {
                break;
            }
            (start, before) = match (lost_header, step) {
                (Some(Flaw { resumes: Some(next), .. }), _) => (next, [None; 2]),
                (None, Step::Chunk(size)) => (start + size, [Some(Chunk { start, size, is_free: false }), before[0]]),
                (None, _) if is_top => {
                    visit(Chunk { start, size: self.heap.range.end - start, is_free: true });
                    break;
                }
                _ => break,
            };
        }
        flaws
    }

    /// The intact chunk that holds an address, with the one before it.
    pub fn chunk_at(&mut self, address: u64) -> Option<(Chunk, Option<Chunk>)> {
        let mut latest = [None::<Chunk>; 2];
        self.run(|chunk| {
            latest = [Some(chunk), latest[0].filter(|before| before.start + before.size == chunk.start)];
            chunk.start + chunk.size + 8 <= address
        });
        let chunk = latest[0].filter(|chunk| (chunk.start + 8..chunk.start + chunk.size + 8).contains(&address))?;
        Some((chunk, latest[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::target::{Fault, FaultCause};

    const START: u64 = 0x10_0000;
    const SIZE: u64 = 2 * PAGE;

    struct Bytes(Vec<u8>);

    impl Memory for Bytes {
        fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
            let rest = self.0.get(address.wrapping_sub(START) as usize..).filter(|rest| !rest.is_empty());
            rest.map(|rest| rest[..length.min(rest.len())].into()).ok_or(Fault { address, cause: FaultCause::Absent })
        }
    }

    /// The kind and the offset of each flaw in a heap of four chunks of 0x110 bytes, once these words are changed.
    fn flaws(changes: &[(u64, u64)]) -> Vec<(DamagedWord, u64)> {
        let mut bytes = vec![0; SIZE as usize];
        let headers = [(0x8, 0x111), (0x118, 0x111), (0x228, 0x111), (0x338, 0x111), (0x448, SIZE - 0x440 + 1)];
        for &(offset, word) in headers.iter().chain(changes) {
            bytes[offset as usize..][..8].copy_from_slice(&word.to_le_bytes());
        }
        let heap = Heap { range: START..START + SIZE, top: Some(START + 0x440), is_main: true };
        let flaws = Walk::new(&Bytes(bytes), &heap, &|address| heap.range.contains(&address)).run(|_| true);
        flaws.iter().map(|flaw| (flaw.kind, flaw.word - START)).collect()
    }

    /// The second chunk as the only one in its bin.
    const FREED: [(u64, u64); 4] = [(0x120, START + 0x110), (0x128, START + 0x110), (0x220, 0x110), (0x228, 0x110)];

    #[test]
    fn a_sound_heap_has_no_flaw() {
        assert_eq!((flaws(&[]), flaws(&FREED)), (vec![], vec![]));
    }

    #[test]
    fn each_kind_of_word_is_told_apart() {
        let after_free = |change| flaws(&[&FREED[..], &[change]].concat());
        assert_eq!(flaws(&[(0x118, 0x4141_4141)]), [(DamagedWord::Size, 0x118)]);
        assert_eq!(flaws(&[(0x448, 7)]), [(DamagedWord::TopSize, 0x448)]);
        assert_eq!(after_free((0x128, 0)), [(DamagedWord::BinLink, 0x128)]);
        assert_eq!(after_free((0x220, 9)), [(DamagedWord::PreviousSize, 0x220)]);
    }

    #[test]
    fn a_terminator_that_leaves_a_plausible_size_is_found_where_it_is() {
        assert_eq!(flaws(&[(0x118, 0x100)]), [(DamagedWord::Size, 0x118)]);
    }

    #[test]
    fn the_walk_goes_on_after_damage() {
        let found = flaws(&[(0x118, 0), (0x448, 0)]);
        assert_eq!(found, [(DamagedWord::Size, 0x118), (DamagedWord::TopSize, 0x448)]);
    }
}
