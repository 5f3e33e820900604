//! Finds the freed heap block behind a crash, and who allocated and released it.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::record::{Record, ThreadRecord};
use super::{Crash, code, glibc_heap, pointers};
use crate::base::bytes::{Fields, words};
use crate::format::ring::history::{
    ALLOCATED, DELETED, GLIBC_ALLOCATOR, HEAP_EVENTS, HeapEvent, REALLOCATED, ThreadHistory, address_in,
};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::{Block, FreedMemory, Release, Releaser, Usage};
use crate::model::inspection::{AbortMessage, Check, Holder, LastWords};
use crate::read::target::PAGE;

/// How many of the blocks that occupied an address are reported.
const MAX_BLOCKS: usize = 3;
/// How far into a block an address may lie, if the block's allocation is no longer on record.
const ORPHAN_REACH: u64 = 1 << 16;
/// How far into such a block an address may lie, if the allocator's header cannot tell the block's size either.
const BLIND_REACH: u64 = 64;
/// Allocators write their links over this much of a block that is freed.
const LINK_BYTES: u64 = 16;
/// How much of the memory that a register points to is searched for the bad pointer.
const OBJECT_BYTES: usize = 256;
const RECENT_RELEASES: usize = 256;
const MAX_TEXT: usize = 256;

pub struct Heap<'a> {
    record: &'a Record<'a>,
    rings: Vec<Ring<'a>>,
}

struct Ring<'a> {
    thread: &'a ThreadRecord<'a>,
    bytes: Cow<'a, [u8]>,
}

#[derive(Clone, Copy)]
struct Event {
    tid: InnerTid,
    entry: HeapEvent,
}

/// One block, from its allocation to its release. At least one of the two is known.
#[derive(Clone, Copy)]
struct Life {
    address: u64,
    allocated: Option<Event>,
    released: Option<Event>,
}

impl Life {
    fn size(&self) -> Option<u64> {
        self.allocated.map(|event| event.entry.size())
    }

    fn origin(&self) -> Option<u64> {
        self.allocated.map(|event| event.entry.site.callers)
    }
}

impl Ring<'_> {
    /// The thread's allocations and releases, oldest first.
    fn events(&self) -> impl DoubleEndedIterator<Item = Event> {
        let next = (self.thread.history.next_heap_event as usize * size_of::<HeapEvent>()).min(self.bytes.len());
        let (newer, older) = self.bytes.split_at(next);
        let entries = older.chunks_exact(size_of::<HeapEvent>()).chain(newer.chunks_exact(size_of::<HeapEvent>()));
        let entries = entries.flat_map(HeapEvent::read_from_bytes).filter(|entry| entry.block != 0);
        entries.map(|entry| Event { tid: InnerTid(self.thread.block.tid), entry })
    }
}

impl<'a> Heap<'a> {
    pub fn read(record: &'a Record<'a>) -> Self {
        let ring = |thread: &'a ThreadRecord<'a>| {
            let ThreadHistory { heap_laps, next_heap_event, .. } = thread.history;
            let count = if heap_laps > 0 { HEAP_EVENTS } else { HEAP_EVENTS.min(next_heap_event as usize) };
            let start = thread.address.wrapping_add(size_of::<ThreadHistory>() as u64);
            Some(Ring { thread, bytes: record.scene.memory.read(start, count * size_of::<HeapEvent>()).ok()? })
        };
        Self { record, rings: record.threads.iter().filter_map(ring).collect() }
    }

    fn is_glibcs(&self) -> bool {
        self.record.process.allocator == GLIBC_ALLOCATOR
    }

    /// The events of the blocks that may have held `address`, in order.
    fn events_near(&self, address: u64) -> Vec<Event> {
        let covers = |entry: &HeapEvent| address.wrapping_sub(entry.address()) < entry.size().max(ORPHAN_REACH);
        let all = || self.rings.iter().flat_map(Ring::events);
        let starts: FxHashSet<u64> =
            all().filter(|event| covers(&event.entry)).map(|event| event.entry.address()).collect();
        let mut timed = Vec::new();
        for ring in self.rings.iter().filter(|_| !starts.is_empty()) {
            // A ring's order is the truth, even where its clock stepped back.
            let mut latest = 0;
            for event in ring.events().filter(|event| starts.contains(&event.entry.address())) {
                latest = event.entry.site.ticks.max(latest);
                timed.push((latest, event));
            }
        }
        timed.sort_by_key(|&(ticks, _)| ticks);
        timed.into_iter().map(|(_, event)| event).collect()
    }

    /// Whether a block of unknown size reached as far as `address`.
    fn reaches(&self, block: u64, address: u64) -> bool {
        let scene = self.record.scene;
        let is_unmapped = scene.process.region_at(block).is_none();
        let reach = match self.is_glibcs() {
            true if is_unmapped && block % PAGE == LINK_BYTES => Some(ORPHAN_REACH),
            true => glibc_heap::capacity(scene, block),
            false => None,
        };
        address.wrapping_sub(block) < reach.unwrap_or(BLIND_REACH)
    }

    /// The blocks that have held `address`, oldest first. A second release of one is a block with no allocation.
    fn lives(&self, address: u64) -> Vec<Life> {
        let (mut lives, mut too_short) = (Vec::<Life>::new(), FxHashSet::default());
        for event in self.events_near(address) {
            let start = event.entry.address();
            let is_open = lives.last().is_some_and(|life| life.address == start && life.released.is_none());
            if event.entry.kind() == ALLOCATED {
                // A block at this address that is still open is replaced: realloc resized it in place, or its release
                // was not seen.
                lives.truncate(lives.len() - usize::from(is_open));
                if address - start.min(address) < event.entry.size().max(1) {
                    too_short.remove(&start);
                    lives.push(Life { address: start, allocated: Some(event), released: None });
                } else {
                    too_short.insert(start);
                }
            } else if let Some(life) = lives.last_mut().filter(|_| is_open) {
                life.released = Some(event);
            } else if !too_short.contains(&start) {
                // A free chunk's size grows when it merges with the next, so it may seem to reach `address`. A block
                // that starts nearer to `address` is therefore preferred.
                let is_nearest = lives.last().is_none_or(|life| life.address <= start);
                if is_nearest && (start == address || self.reaches(start, address)) {
                    lives.push(Life { address: start, allocated: None, released: Some(event) });
                }
            }
        }
        lives
    }

    /// Whether `address` is just past the end of a block that is in use.
    pub fn is_overrun(&self, address: u64) -> bool {
        let is_in_use = |address| self.lives(address).last().is_some_and(|life| life.released.is_none());
        let is_near_mapping = self.record.scene.process.region_at(address.wrapping_sub(PAGE)).is_some();
        is_near_mapping && [1, PAGE / 2, PAGE].iter().any(|&back| is_in_use(address.wrapping_sub(back)))
    }

    fn recent_releases(&self) -> Vec<u64> {
        let of_ring = |ring: &Ring| {
            let releases = ring.events().rev().filter(|event| event.entry.kind() != ALLOCATED);
            releases.take(RECENT_RELEASES).map(|event| event.entry).collect::<Vec<_>>()
        };
        let mut releases: Vec<HeapEvent> = self.rings.iter().flat_map(of_ring).collect();
        releases.sort_by_key(|entry| std::cmp::Reverse(entry.site.ticks));
        let mut seen = FxHashSet::default();
        releases.iter().map(HeapEvent::address).filter(|&address| seen.insert(address)).take(RECENT_RELEASES).collect()
    }

    /// Whether an allocation after this moment would be on record, as far as the recorder can tell.
    fn is_whole_since(&self, ticks: u64) -> bool {
        let reaches_back = |ring: &Ring| {
            ring.thread.history.heap_laps == 0 || ring.events().next().is_some_and(|old| old.entry.site.ticks <= ticks)
        };
        let has_all_threads = !self.record.lacks_threads && self.rings.len() == self.record.threads.len();
        self.record.process.misses_allocations == 0 && has_all_threads && self.rings.iter().all(reaches_back)
    }

    /// `None` unless the last of `lives` was released, and is still free for all that can be told.
    fn still_free(&self, usage: Usage, address: u64, lives: &[Life]) -> Option<FreedMemory> {
        let (life, scene) = (lives.last()?, self.record.scene);
        let released = life.released?;
        let peers = std::iter::once_with(|| self.recent_releases()).flatten();
        let is_confirmed = self.is_glibcs() && glibc_heap::is_free(scene, life.address, address, peers);
        let is_likely = || !self.is_glibcs() && self.is_whole_since(released.entry.site.ticks);
        (is_confirmed || is_likely()).then(|| FreedMemory { is_confirmed, ..self.described(usage, address, lives) })
    }

    /// The string that a block is from its first byte to the word at `address`, if it is one.
    fn text_over(&self, block: u64, size: u64, address: u64) -> Option<String> {
        let scene = self.record.scene;
        let bytes = scene.memory.read(block, size.min(PAGE) as usize).ok()?;
        let text = bytes.until_nul();
        let is_text = text.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
        let text = str::from_utf8(text).ok().filter(|_| is_text && text.len() as u64 >= address - block + 4)?;
        Some(text.chars().take(MAX_TEXT).collect())
    }

    /// Finds a stale pointer to a block whose memory was allocated again. Nearly every block lies where another was, so
    /// reuse alone proves nothing. It counts if the thread's pointer has the type of an earlier block and not of the
    /// present one, or if the present block is a string that was read as if it held pointers.
    fn reused(&self, holder: Option<&Holder>, address: u64, lives: &[Life]) -> Option<FreedMemory> {
        let (scene, (life, earlier)) = (self.record.scene, lives.split_last()?);
        let size = life.size().filter(|_| life.released.is_none())?;
        let mut earlier: Vec<Life> =
            earlier.iter().filter(|old| old.released.is_some() && old.origin() != life.origin()).copied().collect();
        // A broken header means that the block before this one overflowed into it, which is no use after free.
        if earlier.is_empty() || self.is_glibcs() && glibc_heap::capacity(scene, life.address).is_none() {
            return None;
        }
        let mut pointers = pointers::of_thread(scene, scene.crashed?).into_iter();
        let pointer = pointers.find(|pointer| pointer.member_at(address).is_some());
        let pointer = pointer.or_else(|| pointers::behind(scene, holder?, earlier.last()?.address));
        let text = self.text_over(life.address, size, address);
        if let Some(pointer) = pointer {
            let fits = |life: &Life| life.address == pointer.address && life.size() == pointer.target.size();
            let starts_with_text = pointer.target.field_at(0).is_some_and(|(_, first)| first.size() == Some(1));
            if earlier.iter().any(fits) {
                earlier.retain(fits);
            }
            let is_other_type = earlier.iter().any(fits) && !fits(life);
            (is_other_type || text.is_some() && !(fits(life) && starts_with_text)).then_some(())?;
        } else {
            text.as_ref()?;
        }
        earlier.push(*life);
        let usage = if holder.is_some() { Usage::Load } else { Usage::Match };
        Some(FreedMemory { text, ..self.described(usage, address, &earlier) })
    }

    /// Describes `lives` for the report, newest first. Of blocks that were allocated at the same call site and released
    /// at the same call site, only the latest is kept.
    fn described(&self, usage: Usage, address: u64, lives: &[Life]) -> FreedMemory {
        let call = |event: Event| self.record.call_at(event.tid, event.entry.site);
        let release = |event: Event| {
            let by = match event.entry.kind() {
                DELETED => Releaser::Delete,
                REALLOCATED => Releaser::Realloc,
                _ => Releaser::Free,
            };
            Release { call: call(event), by }
        };
        let block = |life: &Life| Block {
            address: life.address,
            size: life.size(),
            allocated: life.allocated.map(call),
            released: life.released.map(release),
        };
        let mut seen = FxHashSet::default();
        let finished = lives.iter().rev().enumerate().filter(|(age, life)| *age == 0 || life.released.is_some());
        let distinct = finished
            .map(|(_, life)| life)
            .filter(|life| seen.insert((life.origin(), life.released.map(|event| event.entry.site.callers))));
        let blocks = distinct.take(MAX_BLOCKS).map(block).collect();
        FreedMemory { usage, address, blocks, is_confirmed: false, text: None }
    }

    /// The release in which the thread crashed: its last, if the stack still has that call.
    fn unfinished_release(&self, crash: &Crash) -> Option<HeapEvent> {
        let thread = self.record.thread(crash.tid)?;
        let ring = self.rings.iter().find(|ring| ring.thread.address == thread.address)?;
        // Reporting the error may itself allocate.
        let recent = ring.events().rev().take(8).map(|event| event.entry);
        let module_of = |address| self.record.scene.image.module_at(address).map(|module| module.identity.range.start);
        let is_on_stack = |entry: &HeapEvent| {
            let caller = address_in(entry.site.callers);
            let depth = crash.frames.iter().position(|(frame, _)| frame.pc == caller && !frame.was_interrupted());
            depth.is_some() && (!crash.is_fault || module_of(crash.frames[0].0.pc) != module_of(caller))
        };
        let releases: Vec<HeapEvent> = recent.filter(|entry| entry.kind() != ALLOCATED).collect();
        let has_no_frame =
            |last: &HeapEvent| !crash.is_fault && code::is_tail_call(self.record.scene, address_in(last.site.callers));
        releases.iter().copied().find(is_on_stack).or(releases.first().copied().filter(has_no_frame))
    }

    fn double_free(&self, release: HeapEvent, last_words: Option<&LastWords>) -> Option<FreedMemory> {
        let mut lives = self.lives(release.address());
        let last = lives.pop()?;
        let is_second = last.allocated.is_none() && last.released?.entry.site.callers == release.site.callers;
        let is_same_block = lives.last()?.address == release.address();
        // A second `fclose` writes over the bookkeeping in the block, but glibc has already found it among the free
        // ones.
        let is_in_cache = matches!(last_words, Some(LastWords::Abort(AbortMessage { text: Some(text), .. })) if text.contains("double free detected"));
        let confirmed =
            || FreedMemory { is_confirmed: true, ..self.described(Usage::Release, release.address(), &lives) };
        let freed = is_in_cache.then(confirmed).or_else(|| self.still_free(Usage::Release, release.address(), &lives));
        freed.filter(|_| is_second && is_same_block)
    }

    /// For a death within glibc's allocator: the one freed block whose links were written over, if there is just one.
    pub fn written_after_release(&self, crash: &Crash, last_words: Option<&LastWords>) -> Option<FreedMemory> {
        let scene = self.record.scene;
        let has_failed_check = matches!(last_words, Some(LastWords::Abort(AbortMessage { check: Check::Heap, .. })));
        (self.is_glibcs() && (has_failed_check || code::is_inside_allocator(scene, crash))).then_some(())?;
        let releases = self.rings.iter().flat_map(Ring::events).filter(|event| event.entry.kind() != ALLOCATED);
        let blocks: FxHashSet<u64> = releases.map(|event| event.entry.address()).collect();
        let mut damaged =
            blocks.into_iter().filter_map(|block| Some((block, glibc_heap::overwritten_link(scene, block)?)));
        let (block, address) = damaged.next().filter(|_| damaged.next().is_none())?;
        let lives = self.lives(address);
        lives.last().filter(|life| life.address == block && life.released.is_some())?;
        Some(FreedMemory { is_confirmed: true, ..self.described(Usage::Overwrite, address, &lives) })
    }

    /// Whether nothing between the load and the fault can have been the block's release.
    fn is_loaded_after(&self, crash: &Crash, holder: &Holder, life: &Life) -> bool {
        let scene = self.record.scene;
        let Some(release) = life.released else { return false };
        let Some(depth) = code::frame_reached_straight(scene, crash, holder.code_address) else { return false };
        let function_at = |address| code::symbol_at(scene, address).map(|(range, _)| range.start);
        let call = self.record.call_at(release.tid, release.entry.site);
        let releasers: Vec<u64> =
            call.open_calls.into_iter().chain([call.code_address]).filter_map(function_at).collect();
        let mut callees = crash.frames[..depth].iter().filter_map(|(frame, _)| function_at(frame.code_address()));
        release.tid != crash.tid || !callees.any(|callee| releasers.contains(&callee))
    }

    fn loaded_from(&self, crash: &Crash, holder: &Holder) -> Option<FreedMemory> {
        let (instruction, address) = (crash.instruction?, holder.address?);
        let (operand, lives) = (instruction.operand.as_ref()?, self.lives(address));
        // In `next = node->next; free(node); use(next)` the load came first, unless what it got is the allocator's.
        let is_allocators = address - lives.last()?.address < LINK_BYTES
            && !operand.is_null()
            && self.record.scene.memory.read_u64(address).ok() == operand.value;
        let is_after_release = is_allocators || self.is_loaded_after(crash, holder, lives.last()?);
        let freed = self.still_free(Usage::Load, address, &lives).filter(|_| is_after_release);
        freed.or_else(|| self.reused(Some(holder), address, &lives).filter(|_| !operand.is_null()))
    }

    /// For a crash whose instruction does not tell where its bad pointer came from: the freed block that holds that
    /// pointer, if exactly one does.
    fn holding_the_pointer(&self, crash: &Crash) -> Option<FreedMemory> {
        let scene = self.record.scene;
        let values = |frames: usize| {
            crash.frames.iter().take(frames).flat_map(|(_, registers)| (0..32).filter_map(|n| registers.get(n)))
        };
        // For an impossible address, x86-64 reports zero.
        let is_bad = |word: u64| match crash.address.filter(|&address| address != 0) {
            Some(address) => word > ORPHAN_REACH && address.wrapping_sub(word) < PAGE,
            None => word >> 47 != 0 && (!word) >> 47 != 0 && values(1).any(|value| value == word),
        };
        let only_match = |objects: Vec<u64>| {
            let places = objects.into_iter().filter(|object| object % 8 == 0).filter_map(|object| {
                let bytes = scene.memory.read_some(object, OBJECT_BYTES).ok()?;
                Some(object + 8 * words(&bytes).position(is_bad)? as u64)
            });
            let mut places: Vec<u64> = places.collect();
            places.sort_unstable();
            places.dedup();
            let mut found = places.iter().filter(|_| places.len() <= 16).filter_map(|&address| {
                let lives = self.lives(address);
                let is_link = address - lives.last()?.address < LINK_BYTES;
                let freed = self.still_free(Usage::Match, address, &lives).filter(|_| is_link);
                freed.or_else(|| self.reused(None, address, &lives))
            });
            found.next().filter(|_| found.next().is_none())
        };
        only_match(values(1).collect())
            .or_else(|| only_match(values(4).collect()))
            .or_else(|| only_match(self.recent_releases()).filter(|memory| memory.blocks[0].released.is_some()))
    }

    pub fn freed_memory(&self, crash: &Crash, last_words: Option<&LastWords>) -> Option<FreedMemory> {
        if let Some(release) = self.unfinished_release(crash) {
            return self.double_free(release, last_words);
        }
        // The allocator is entitled to read freed blocks, so a fault inside it is no use after free.
        if code::is_inside_allocator(self.record.scene, crash) {
            return None;
        }
        let operand = crash.instruction.and_then(|each| each.operand.as_ref());
        let accessed = crash.address.and_then(|address| {
            let lives = self.lives(address);
            let block = lives.last()?.address..=address;
            // A wild index into another object may land on any freed block by chance.
            let is_by_chance = operand.and_then(|operand| operand.base).is_some_and(|base| !block.contains(&base));
            self.still_free(Usage::Access, address, &lives).filter(|_| !is_by_chance && !self.is_overrun(address))
        });
        let holders = operand.map_or(&[][..], |each| &each.holders);
        let loaded =
            || holders.iter().filter(|holder| !holder.is_global).find_map(|each| self.loaded_from(crash, each));
        let is_traced = crash.instruction.is_some_and(|instruction| instruction.loaded_from().is_some());
        let is_stray = crash.is_fault && !is_traced && operand.is_none_or(|operand| !operand.is_null());
        accessed.or_else(loaded).or_else(|| is_stray.then(|| self.holding_the_pointer(crash))?)
    }
}
