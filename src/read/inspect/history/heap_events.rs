//! Reads the threads' rings of allocations and releases, and pairs them into the lives of blocks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use super::record::{Record, ThreadRecord};
use crate::format::ring::history::{ALLOCATED, GLIBC_ALLOCATOR, HEAP_EVENTS, HeapEvent, ThreadHistory};
use crate::model::ids::InnerTid;
use crate::read::inspect::glibc_heap;
use crate::read::target::PAGE;

/// How far into a block an address may lie, if the block's allocation is no longer on record.
const ORPHAN_REACH: u64 = 1 << 16;
/// How far into such a block an address may lie, if the allocator's header cannot tell the block's size either.
const BLIND_REACH: u64 = 64;
/// How far into its own mapping glibc puts a large block.
const MAPPED_BLOCK_OFFSET: u64 = 16;
/// How many of the newest events tell the present state of blocks.
const MAX_RECENT_EVENTS: usize = 1 << 15;

pub struct HeapEvents<'a> {
    pub record: &'a Record<'a>,
    rings: Vec<Ring<'a>>,
}

struct Ring<'a> {
    thread: &'a ThreadRecord<'a>,
    bytes: Cow<'a, [u8]>,
    last_ticks: u64,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub tid: InnerTid,
    pub entry: HeapEvent,
}

/// One block, from its allocation to its release. At least one of the two is known.
#[derive(Clone, Copy)]
pub struct Life {
    pub address: u64,
    pub allocated: Option<Event>,
    pub released: Option<Event>,
}

impl Event {
    pub fn is_release(&self) -> bool {
        self.entry.kind() != ALLOCATED
    }
}

impl Life {
    pub fn size(&self) -> Option<u64> {
        self.allocated.map(|event| event.entry.size())
    }
}

impl Ring<'_> {
    /// The thread's allocations and releases, oldest first.
    fn events(&self) -> impl DoubleEndedIterator<Item = Event> {
        let next = (self.thread.history.next_heap_event as usize * size_of::<HeapEvent>()).min(self.bytes.len());
        let (newer, older) = self.bytes.split_at(next);
        let entries = older.chunks_exact(size_of::<HeapEvent>()).chain(newer.chunks_exact(size_of::<HeapEvent>()));
        let entries = entries.flat_map(HeapEvent::read_from_bytes).filter(|entry| entry.block != 0);
        let entries = entries.filter(|entry| entry.site.ticks <= self.last_ticks);
        entries.map(|entry| Event { tid: InnerTid(self.thread.block.tid), entry })
    }
}

impl<'a> HeapEvents<'a> {
    pub fn read(record: &'a Record<'a>) -> Self {
        let ring = |thread: &'a ThreadRecord<'a>| {
            let ThreadHistory { heap_laps, next_heap_event, .. } = thread.history;
            let count = if heap_laps > 0 { HEAP_EVENTS } else { HEAP_EVENTS.min(next_heap_event as usize) };
            let start = thread.address.wrapping_add(size_of::<ThreadHistory>() as u64);
            Some(Ring {
                thread,
                last_ticks: record.last_ticks(),
                bytes: record.scene.memory.read(start, count * size_of::<HeapEvent>()).ok()?,
            })
        };
        Self { record, rings: record.threads.iter().filter_map(ring).collect() }
    }

    pub fn is_glibcs(&self) -> bool {
        self.record.process.allocator == GLIBC_ALLOCATOR
    }

    /// Every event, in no order between threads.
    pub fn all(&self) -> impl Iterator<Item = Event> {
        self.rings.iter().flat_map(Ring::events)
    }

    /// One thread's events, latest first.
    pub fn latest_of(&self, tid: InnerTid) -> impl Iterator<Item = Event> {
        let address = self.record.thread(tid).map(|thread| thread.address);
        let ring = self.rings.iter().find(|ring| Some(ring.thread.address) == address);
        ring.into_iter().flat_map(|ring| ring.events().rev())
    }

    /// The wanted events of all threads, oldest first.
    fn in_order(&self, is_wanted: impl Fn(&Event) -> bool, most_of_each_thread: usize) -> Vec<Event> {
        let mut timed = Vec::new();
        for ring in &self.rings {
            let wanted: Vec<Event> = ring.events().rev().filter(&is_wanted).take(most_of_each_thread).collect();
            // A ring's order is the truth, even where its clock stepped back.
            let mut latest = 0;
            for event in wanted.into_iter().rev() {
                latest = event.entry.site.ticks.max(latest);
                timed.push((latest, event));
            }
        }
        timed.sort_by_key(|&(ticks, _)| ticks);
        timed.into_iter().map(|(_, event)| event).collect()
    }

    /// The latest event of each block that has a recent one, by the block's address.
    pub fn recent_blocks(&self) -> BTreeMap<u64, Event> {
        let events = self.in_order(|_| true, MAX_RECENT_EVENTS / self.rings.len().max(1));
        events.into_iter().map(|event| (event.entry.address(), event)).collect()
    }

    /// The ticks from which every allocation would be on record, as far as the recorder can tell.
    pub fn is_whole_since(&self) -> Option<u64> {
        let misses_calls = self.record.process.misses_allocations != 0 || self.record.has_unwatched_module();
        if misses_calls || self.rings.len() != self.record.threads.len() {
            return None;
        }
        let wrapped = self.rings.iter().filter(|ring| ring.thread.history.heap_laps > 0);
        let oldest_events = wrapped.filter_map(|ring| ring.events().next()).map(|oldest| oldest.entry.site.ticks);
        oldest_events.chain([self.record.has_every_thread_since()?]).max()
    }

    /// Whether a block of unknown size reached as far as `address`.
    fn reaches(&self, block: u64, address: u64) -> bool {
        let (scene, offset) = (self.record.scene, address.wrapping_sub(block));
        if !self.is_glibcs() {
            return offset < BLIND_REACH;
        }
        if scene.process.region_at(block).is_none() && block % PAGE == MAPPED_BLOCK_OFFSET {
            return offset < ORPHAN_REACH;
        }
        offset < glibc_heap::block::capacity(scene, block).unwrap_or(BLIND_REACH)
    }

    /// The blocks that have held `address`, oldest first. A second release of one is a block with no allocation.
    pub fn lives(&self, address: u64) -> Vec<Life> {
        let may_cover =
            |event: &Event| address.wrapping_sub(event.entry.address()) < event.entry.size().max(ORPHAN_REACH);
        let starts: FxHashSet<u64> = self.all().filter(may_cover).map(|event| event.entry.address()).collect();
        let (mut lives, mut too_short) = (Vec::<Life>::new(), FxHashSet::default());
        for event in self.in_order(|event| starts.contains(&event.entry.address()), HEAP_EVENTS) {
            let start = event.entry.address();
            let is_open = |life: &mut Life| life.address == start && life.released.is_none();
            // An allocation replaces a block that is still open: realloc resized it, or its release was not seen.
            let open = lives.pop_if(is_open);
            if !event.is_release() {
                if address.wrapping_sub(start) < event.entry.size().max(1) {
                    too_short.remove(&start);
                    lives.push(Life { address: start, allocated: Some(event), released: None });
                } else {
                    too_short.insert(start);
                }
                continue;
            }
            if let Some(life) = open {
                lives.push(Life { released: Some(event), ..life });
                continue;
            }
            // A free chunk's size grows when it merges with the next, so it may seem to reach `address`. A block that
            // starts nearer to `address` is therefore preferred.
            let is_nearest = lives.last().is_none_or(|life| life.address <= start);
            if !too_short.contains(&start) && is_nearest && (start == address || self.reaches(start, address)) {
                lives.push(Life { address: start, allocated: None, released: Some(event) });
            }
        }
        lives
    }
}
