//! Finds glibc's arenas and their heaps, with no symbol or debug information.
//!
//! Releases of glibc differ in what comes before an arena's `top`. From there on all have the same fields, so an arena
//! is found by its last bin, which is always empty and so points to itself.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::layout::{FLAGS, HEAP_ALIGNMENT};
use crate::base::bytes::word_pairs;
use crate::read::image::Module;
use crate::read::inspect::Scene;
use crate::read::target::PAGE;

/// The distances from an arena's `top` to its last bin's links, and to its pointer to the next arena.
const LAST_BIN: u64 = 16 + 126 * 16;
const NEXT: u64 = LAST_BIN + 16 + 16;
pub const FAST_BINS: u64 = 10;
const MAX_BEFORE_TOP: u64 = 16 + 8 * FAST_BINS;
/// No process has memory up here, and below it the walk's sums cannot overflow.
const MAX_ADDRESS: u64 = 1 << 56;
const MAX_ARENAS: usize = 4096;
/// The arena's flag for a main heap that `brk` could not extend, and that is therefore in pieces.
const IS_IN_PIECES: u64 = 2 << 32;

pub struct Arena {
    /// The heads of the fast bins, if this glibc has them.
    pub fast_bins: Option<u64>,
    pub is_locked: bool,
    pub heaps: Vec<Heap>,
}

/// A run of chunks.
#[derive(Clone)]
pub struct Heap {
    /// From the first chunk to the end of the memory.
    pub range: Range<u64>,
    /// The chunk that is the unused rest. Only an arena's newest heap has one.
    pub top: Option<u64>,
    pub is_main: bool,
}

pub fn glibc<'a>(scene: &Scene<'a>) -> Option<&'a Module> {
    let modules = scene.image.modules().iter();
    let mut candidates = modules.filter(|module| module.is_language_runtime()).chain(scene.image.program());
    candidates.find(|module| module.defines_function("__libc_malloc") && module.defines_function("__libc_start_main"))
}

/// The main arena first. There are none if malloc has never run.
pub fn all(scene: &Scene, glibc: &Module) -> Vec<Arena> {
    let Some(data) = glibc.binary().and_then(|binary| binary.section(".data")) else { return Vec::new() };
    let start = data.address.wrapping_add(glibc.identity.bias).wrapping_add(7) & !7;
    let Ok(bytes) = scene.memory.read(start, data.bytes.len()) else { return Vec::new() };
    let empty_bins = [0, 8].into_iter().flat_map(|skew: usize| {
        let pairs = word_pairs(bytes.get(skew..).unwrap_or_default()).enumerate();
        pairs.filter_map(move |(index, (forward, backward))| {
            let address = start.wrapping_add((skew + 16 * index) as u64);
            (forward == backward && forward == address.wrapping_sub(16)).then_some(address)
        })
    });
    empty_bins.filter_map(|bin| ring_from(scene, bin.checked_sub(LAST_BIN)?)).next().unwrap_or_default()
}

/// The arenas, if `top_field` is the main arena's `top`. They form a ring.
fn ring_from(scene: &Scene, top_field: u64) -> Option<Vec<Arena>> {
    let (mut others, mut field) = (Vec::new(), top_field);
    let word = |address: u64| scene.memory.read_u64(address).ok();
    // Where an arena starts is known only once the ring has come back to the first, so each distance is tried.
    let before_top = [MAX_BEFORE_TOP, MAX_BEFORE_TOP - 8, 8].into_iter().find(|&before_top| {
        (others, field) = (Vec::new(), top_field);
        while others.len() < MAX_ARENAS {
            let Some(next) = word(field.wrapping_add(NEXT)) else { return false };
            field = next.wrapping_add(before_top);
            if field == top_field {
                return true;
            }
            if next % HEAP_ALIGNMENT > PAGE {
                return false;
            }
            others.push(next);
        }
        false
    })?;
    let main = top_field.wrapping_sub(before_top);
    let mut seen = FxHashSet::default();
    let arena = |address: u64| {
        let top_field = address.wrapping_add(before_top);
        let (lock_and_flags, top) = (word(address)?, word(top_field)?);
        // Since glibc 2.23 a count of threads comes before the size of the arena's memory.
        let size_field = top_field.wrapping_add(NEXT + 16);
        let size_field = if word(size_field)? < 16 * PAGE { size_field.wrapping_add(8) } else { size_field };
        let heaps = if address != main {
            heaps_of_thread(scene, address..size_field.wrapping_add(16), top, &mut seen)
        } else if lock_and_flags & IS_IN_PIECES != 0 {
            Vec::new()
        } else {
            main_heap(scene, top, word(size_field)?).into_iter().collect()
        };
        let fast_bins = (before_top > 8).then(|| top_field.wrapping_sub(8 * FAST_BINS));
        Some(Arena { fast_bins, is_locked: lock_and_flags as u32 != 0, heaps })
    };
    Some([main].into_iter().chain(others).filter_map(arena).collect())
}

fn main_heap(scene: &Scene, top: u64, size: u64) -> Option<Heap> {
    // After a fork the kernel may keep the heap in several mappings.
    let mut mapped_end = scene.process.region_at(top)?.range.end;
    while let Some(next) = scene.process.region_at(mapped_end).filter(|region| region.writable) {
        mapped_end = next.range.end;
    }
    let claimed_end = top.wrapping_add(scene.memory.read_u64(top.checked_add(8)?).ok()? & !FLAGS);
    // A smaller size that ends on a page is far more likely true than damaged: the program may have called `sbrk`.
    let is_true = claimed_end.is_multiple_of(PAGE) && (top + 1..=mapped_end).contains(&claimed_end);
    let end = if is_true { claimed_end } else { mapped_end };
    let start = end.checked_sub(size)?.checked_next_multiple_of(16)?;
    (start <= top && end < MAX_ADDRESS && scene.process.region_at(start).is_some()).then_some(Heap {
        range: start..end,
        top: Some(top),
        is_main: true,
    })
}

/// The heaps of the arena that occupies `arena`, oldest first. It lies in the first of them, after that heap's header.
fn heaps_of_thread(scene: &Scene, arena: Range<u64>, top: u64, seen: &mut FxHashSet<u64>) -> Vec<Heap> {
    let (mut heaps, mut start) = (Vec::new(), top - top % HEAP_ALIGNMENT);
    let header_size = arena.start % HEAP_ALIGNMENT;
    while start != 0 && start.is_multiple_of(HEAP_ALIGNMENT) && start < MAX_ADDRESS && seen.insert(start) {
        let Ok([owner, previous, size]) = scene.memory.read_as::<[u64; 3]>(start) else { break };
        if owner != arena.start || !(PAGE..=HEAP_ALIGNMENT).contains(&size) {
            break;
        }
        let first = if start + header_size == arena.start { arena.end } else { start + header_size };
        let range = first.next_multiple_of(16)..start + size;
        heaps.push(Heap { top: Some(top).filter(|top| range.contains(top)), range, is_main: false });
        start = previous;
    }
    heaps.reverse();
    heaps
}
