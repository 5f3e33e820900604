//! What the record says of the blocks that a walk through the heap has found.

use super::Crash;
use super::heap::Heap;
use super::heap_events::{Event, Life};
use super::record::Record;
use crate::format::ring::history::{DELETED, REALLOCATED, address_in};
use crate::model::ids::InnerTid;
use crate::model::inspection::heap::{Occupancy, ROUNDED_SIZE};
use crate::model::inspection::heap_damage::ReleaseFunction;
use crate::model::inspection::history::RecordedCall;
use crate::read::inspect::glibc_heap;

/// How many turns of the same place in a free list are looked at.
const MAX_TURNS: usize = 4096;

pub struct BlockHistory<'a>(Heap<'a>);

impl<'a> BlockHistory<'a> {
    pub fn new(record: &'a Record<'a>, crash: &'a Crash<'a>) -> Self {
        Self(Heap::new(record, crash))
    }

    /// The pointer of the release in which the thread died.
    pub fn unfinished_release(&self) -> Option<(u64, ReleaseFunction)> {
        let entry = self.0.unfinished_release()?.entry;
        let function = match entry.kind() {
            DELETED => ReleaseFunction::Delete,
            REALLOCATED => ReleaseFunction::Realloc,
            _ => ReleaseFunction::Free,
        };
        Some((entry.address(), function))
    }

    /// The blocks that started at an address, oldest first. The release in which the thread died has not happened.
    fn lives_at(&self, block: u64) -> Vec<Life> {
        let mut lives = self.0.events.lives(block);
        if self.unfinished_release().is_some_and(|(pointer, _)| pointer == block)
            && let Some(last) = lives.last_mut()
        {
            last.released = None;
        }
        lives.retain(|life| life.allocated.is_some() || life.released.is_some());
        if lives.last().is_some_and(|latest| latest.address != block) {
            return Vec::new();
        }
        lives.retain(|life| life.address == block);
        lives
    }

    pub fn at(&self, block: u64) -> Option<Occupancy> {
        Some(Occupancy { text: None, ..self.0.occupancy_of(block, &self.lives_at(block), None)? })
    }

    /// The allocation of the block in use that holds an address.
    pub fn allocation_around(&self, address: u64) -> Option<RecordedCall> {
        let event = self.0.events.lives(address).pop().filter(|life| life.released.is_none())?.allocated?;
        Some(self.0.events.record.call_at(event.tid, event.entry.site))
    }

    /// The latest allocation or release with a wanted return address, of one thread or of any.
    pub fn latest_call(&self, tid: Option<InnerTid>, is_wanted: &dyn Fn(u64) -> bool) -> Option<RecordedCall> {
        let events = &self.0.events;
        let is_wanted = |event: &Event| is_wanted(address_in(event.entry.site.callers));
        let event = match tid {
            Some(tid) => events.latest_of(tid).find(is_wanted),
            None => events.all().filter(is_wanted).max_by_key(|event| event.entry.site.ticks),
        }?;
        Some(events.record.call_at(event.tid, event.entry.site))
    }

    /// The size that the program asked for, if the block is in use and its size was not rounded.
    pub fn exact_size_in_use(&self, block: u64) -> Option<u64> {
        self.lives_at(block).pop().filter(|life| life.released.is_none())?.size().filter(|&size| size < ROUNDED_SIZE)
    }

    /// The freed blocks from which malloc can have copied the head of the crashed thread's list of chunks of this size,
    /// as blocks of the address of the latest.
    ///
    /// A block that is freed takes the head as its link, and gives it back when it is allocated again. So a bad link
    /// passes through every block that has come and gone at that depth of the list.
    pub fn last_taken_from_list(&self, chunk_size: u64) -> Option<Occupancy> {
        let scene = self.0.scene();
        let has_size =
            |event: &Event| glibc_heap::block::capacity(scene, event.entry.address()) == Some(chunk_size - 8);
        let events: Vec<Event> =
            self.0.events.latest_of(self.0.crash.tid).filter(has_size).take(2 * MAX_TURNS).collect();
        let mut events = events.iter().copied();
        let mut lives = Vec::new();
        while let Some(taken) = events.next().filter(|event| !event.is_release()) {
            let address = taken.entry.address();
            let is_own = |event: &Event| event.entry.address() == address;
            // Blocks that were freed later lay above this one, and have been taken again.
            let Some(released) = events.find(is_own).filter(Event::is_release) else { break };
            let allocated = events.clone().find(is_own).filter(|event| !event.is_release());
            lives.push(Life { address, allocated, released: Some(released) });
        }
        lives.reverse();
        Some(Occupancy { text: None, ..self.0.occupancy_of(lives.last()?.address, &lives, None)? })
    }
}
