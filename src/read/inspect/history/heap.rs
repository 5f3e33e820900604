//! Picks the addresses of the heap that may bear on a crash.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::heap_events::{Event, HeapEvents};
use super::pointers::{self, Pointer};
use super::record::Record;
use super::{Crash, code};
use crate::base::bytes::words;
use crate::format::ring::history::address_in;
use crate::model::inspection::heap::{AllocatorSays, BrokenLink, HeapFacts, Load, Occupancy, PointerCopy};
use crate::model::inspection::heap_damage::{BadRelease, Pointee};
use crate::model::inspection::history::Neighbour;
use crate::model::inspection::{AbortMessage, Check, Holder, LastWords};
use crate::read::image::TypeKind;
use crate::read::inspect::Scene;
use crate::read::inspect::glibc_heap;
use crate::read::target::PAGE;

/// How much of each block is searched for a pointer.
const OBJECT_BYTES: usize = 256;
/// Linux maps nothing below this, so a smaller number is no pointer.
const LOWEST_POINTER: u64 = 1 << 16;
/// Reporting an error may itself allocate, so the release that failed is sought among this many of the last events.
const LAST_EVENTS: usize = 8;
const MAX_COPIES: usize = 16;
/// Two broken links are enough to show that the damage is not confined to one block.
const MAX_BROKEN_LINKS: usize = 2;

pub struct Heap<'a> {
    pub(super) events: HeapEvents<'a>,
    pub(super) crash: &'a Crash<'a>,
    recent_blocks: OnceCell<BTreeMap<u64, Event>>,
    pointers: OnceCell<Vec<Pointer>>,
}

pub fn facts(
    record: &Record,
    crash: &Crash,
    last_words: Option<&LastWords>,
    bad_release: Option<&BadRelease>,
) -> HeapFacts {
    let heap = Heap::new(record, crash);
    let release = heap.unfinished_release();
    let is_inside_allocator = release.is_some() || code::is_inside_allocator(record.scene, crash);
    let has_failed_check = matches!(last_words, Some(LastWords::Abort(AbortMessage { check: Check::Heap, .. })));
    let (loads, copies) = match bad_release {
        Some(release) => (heap.loads(&release.holders, Some(release.pointer)), heap.copies_of_released(release)),
        None => {
            let loads = crash.operand().map(|operand| heap.loads(&operand.holders, operand.value));
            (loads.unwrap_or_default(), heap.copies_of_operand())
        }
    };
    HeapFacts {
        is_inside_allocator,
        is_whole_since: heap.events.is_whole_since(),
        releasing: release.and_then(|release| heap.before_release(release, last_words)),
        accessed: crash.address.and_then(|address| heap.occupancy(address, None)),
        loads,
        copies,
        broken_links: if is_inside_allocator || has_failed_check { heap.broken_links() } else { Vec::new() },
    }
}

impl<'a> Heap<'a> {
    pub(super) fn new(record: &'a Record<'a>, crash: &'a Crash<'a>) -> Self {
        Self { events: HeapEvents::read(record), crash, recent_blocks: OnceCell::new(), pointers: OnceCell::new() }
    }

    pub(super) fn scene(&self) -> &Scene<'_> {
        self.events.record.scene
    }

    pub(super) fn recent_blocks(&self) -> &BTreeMap<u64, Event> {
        self.recent_blocks.get_or_init(|| self.events.recent_blocks())
    }

    /// The crashed thread's pointer variables.
    pub(super) fn pointers(&self) -> &[Pointer] {
        let read = || self.scene().crashed.map(|thread| pointers::of_thread(self.scene(), thread)).unwrap_or_default();
        self.pointers.get_or_init(read)
    }

    /// The release in which the thread crashed: its last, if the stack still has that call.
    pub(super) fn unfinished_release(&self) -> Option<Event> {
        let (scene, crash) = (self.scene(), self.crash);
        let module_of = |address| scene.image.module_at(address).map(|module| module.identity.range.start);
        let is_on_stack = |event: &Event| {
            let caller = address_in(event.entry.site.callers);
            let has_frame = crash.frames.iter().any(|(frame, _)| frame.pc == caller && !frame.was_interrupted());
            has_frame && (!crash.is_fault || module_of(crash.frames[0].0.pc) != module_of(caller))
        };
        let releases: Vec<Event> =
            self.events.latest_of(crash.tid).take(LAST_EVENTS).filter(Event::is_release).collect();
        if let Some(release) = releases.iter().copied().find(is_on_stack) {
            return Some(release);
        }
        let last = *releases.first()?;
        let site = address_in(last.entry.site.callers);
        let left_no_frame =
            !crash.is_fault && code::is_tail_call(scene, site) && code::may_be_in_tail_call(scene, crash, site);
        left_no_frame.then_some(last)
    }

    /// The memory that an unfinished release was given, as it was before that call.
    fn before_release(&self, release: Event, last_words: Option<&LastWords>) -> Option<Occupancy> {
        let address = release.entry.address();
        let mut lives = self.events.lives(address);
        let mut last = lives.pop()?;
        if last.released.take()?.entry.site.callers != release.entry.site.callers {
            return None;
        }
        if last.allocated.is_some() {
            lives.push(last);
        }
        let mut memory = self.occupancy_of(address, &lives, None)?;
        // A second `fclose` writes over the bookkeeping in the block, but glibc has already found it among the free ones.
        if let Some(LastWords::Abort(AbortMessage { text: Some(text), .. })) = last_words
            && text.contains("double free detected")
        {
            memory.allocator_says = AllocatorSays::Free;
        }
        Some(memory)
    }

    /// The loads from recorded blocks by which a bad value came into its `holders`.
    fn loads(&self, holders: &[Holder], value: Option<u64>) -> Vec<Load> {
        let load = |holder: &Holder| {
            let memory = self.occupancy(holder.address?, Some(holder))?;
            let still_holds_it = self.scene().memory.read_u64(memory.address).ok() == value;
            let is_link = memory.allocator_says == AllocatorSays::Free
                && glibc_heap::block::is_link(self.scene(), memory.blocks[0].address, memory.address);
            let operand_of_load =
                self.scene().instructions_from(holder.code_address).next().and_then(|load| load.memory_operand);
            let plain = operand_of_load.filter(|each| each.base.is_some() && each.index.is_none());
            let step = plain.and_then(|each| code::step_of_loop(self.scene(), holder.code_address, each.base?));
            let earlier = step.and_then(|step| self.events.lives(memory.address.wrapping_sub(step)).pop());
            let base = plain.map(|each| memory.address.wrapping_sub(each.displacement));
            let at_start = holder.indexed_from.or(base).and_then(|start| self.events.lives(start).pop());
            Some(Load {
                base,
                starts_in_live_block: at_start
                    .is_some_and(|life| life.released.is_none() && life.address != memory.blocks[0].address),
                may_step_from_live_block: earlier.is_some_and(|life| life.released.is_none()),
                code_address: holder.code_address,
                indexed_from: holder.indexed_from,
                got_allocators_link: is_link && still_holds_it && value != Some(0),
                route: code::route_to_crash(self.scene(), self.crash, holder.code_address),
                memory,
            })
        };
        holders.iter().filter(|holder| !holder.is_global).filter_map(load).collect()
    }

    /// Whether a word can be the pointer at which the thread faulted.
    fn is_bad_pointer(&self, word: u64) -> bool {
        // For an impossible address, x86-64 reports zero.
        if let Some(address @ 1..) = self.crash.address {
            return word > LOWEST_POINTER && address.wrapping_sub(word) < PAGE;
        }
        let is_impossible = word >> 47 != 0 && (!word) >> 47 != 0;
        is_impossible && self.crash.register_values(1).any(|value| value == word)
    }

    /// The addresses and the values of the first words of each recent block.
    fn words_in_blocks(&self, is_wanted: fn(&Event) -> bool) -> impl Iterator<Item = (u64, u64)> {
        self.recent_blocks().iter().filter(move |(_, event)| is_wanted(event)).flat_map(|(&block, event)| {
            // A release does not tell the block's size, and only the allocator's two links matter in it.
            let size = if event.is_release() { 16 } else { (event.entry.size() as usize).min(OBJECT_BYTES) };
            let bytes = self.scene().memory.read_some(block, size).unwrap_or_default();
            (block..).step_by(8).zip(words(&bytes).collect::<Vec<_>>())
        })
    }

    fn copies_of_operand(&self) -> Vec<PointerCopy> {
        let is_traced = self.crash.instruction.is_some_and(|instruction| instruction.loaded_from().is_some());
        if !self.crash.is_fault || is_traced || self.crash.operand().is_some_and(|operand| operand.is_null()) {
            return Vec::new();
        }
        self.copies(&|word| self.is_bad_pointer(word))
    }

    /// A pointer that leads somewhere may have been left in any number of blocks, so its copies tell nothing.
    fn copies_of_released(&self, release: &BadRelease) -> Vec<PointerCopy> {
        let is_traced = release.holders.iter().any(|holder| holder.address.is_some());
        if is_traced || !matches!(release.pointee, Pointee::Unmapped) || release.pointer <= LOWEST_POINTER {
            return Vec::new();
        }
        self.copies(&|word| word == release.pointer)
    }

    /// Empty also if there are too many copies for any of them to tell something.
    fn copies(&self, is_bad_pointer: &dyn Fn(u64) -> bool) -> Vec<PointerCopy> {
        let equal = self.words_in_blocks(|_| true).filter(|&(_, word)| is_bad_pointer(word));
        let addresses: Vec<u64> = equal.map(|(address, _)| address).take(MAX_COPIES + 1).collect();
        if addresses.is_empty() || addresses.len() > MAX_COPIES {
            return Vec::new();
        }
        let linked: BTreeSet<u64> = self.words_in_blocks(|event| !event.is_release()).map(|(_, word)| word).collect();
        let variable = self.pointers().iter().find(|pointer| is_bad_pointer(pointer.address));
        let size = variable.and_then(|pointer| pointer.target.size());
        let copy = |address| {
            let memory = self.occupancy(address, None)?;
            let block = &memory.blocks[0];
            // A walk over an array of pointers has a variable for the element, and none for a struct around it.
            let is_cursor =
                |pointer: &Pointer| pointer.address == address && *pointer.target.kind() == TypeKind::Pointer;
            let is_linked_to = linked.contains(&block.address) || self.pointers().iter().any(is_cursor);
            let has_pointers_size = size.is_some() && size == block.size;
            Some(PointerCopy { memory, is_linked_to, has_pointers_size })
        };
        addresses.into_iter().filter_map(copy).collect()
    }

    fn broken_links(&self) -> Vec<BrokenLink> {
        if !self.events.is_glibcs() {
            return Vec::new();
        }
        let released: BTreeSet<u64> =
            self.events.all().filter(Event::is_release).map(|event| event.entry.address()).collect();
        let links = released.into_iter().filter_map(|block| glibc_heap::block::overwritten_link(self.scene(), block));
        let broken = |address| {
            Some(BrokenLink { memory: self.occupancy(address, None)?, neighbours: self.blocks_beside(address) })
        };
        links.take(MAX_BROKEN_LINKS).filter_map(broken).collect()
    }

    /// The nearest block in use on each side of an address.
    fn blocks_beside(&self, address: u64) -> Vec<Neighbour> {
        let is_in_use = |(_, event): &(&u64, &Event)| !event.is_release();
        let below = self.recent_blocks().range(..address).rfind(is_in_use);
        let above = self.recent_blocks().range(address..).find(is_in_use);
        let range = |(&start, event): (&u64, &Event)| start..start.saturating_add(event.entry.size());
        below.into_iter().chain(above).map(|block| Neighbour { range: range(block), is_pointed_to: false }).collect()
    }
}
