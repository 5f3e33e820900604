//! Reads a circular buffer of fixed-size slots, any part of which may be missing.

use std::collections::BTreeMap;

use crate::base::bytes::word_pairs;
use crate::base::count::count_of;
use crate::base::diagnostic::{Diagnostic, RING_DAMAGED, RINGS_TOO_LARGE};
use crate::base::limits::MAX_EVENT_BYTES;
use crate::model::capture::{Event, EventKind};
use crate::read::target::{Fault, Memory, PAGE};

/// Drops the threads whose rings overlap another's or exceed the limit, so that a small input cannot ask for
/// much work. `ring_of` gives a ring's address and the bytes in use.
pub fn keep_within_limits<T>(
    threads: &mut Vec<T>,
    ring_of: impl Fn(&T) -> Option<(u64, u64)>,
    diagnostics: &mut Vec<Diagnostic>,
) {
    let mut taken = BTreeMap::new();
    let (mut total, mut overlapping, mut excess) = (0, 0, 0);
    threads.retain(|thread| {
        let Some((start, size)) = ring_of(thread).filter(|&(start, size)| start != 0 && size > 0) else { return true };
        let end = start.saturating_add(size);
        if taken.range(..end).next_back().is_some_and(|(_, &other_end)| other_end > start) {
            overlapping += 1;
            return false;
        }
        taken.insert(start, end);
        total += size;
        excess += usize::from(total > MAX_EVENT_BYTES);
        total <= MAX_EVENT_BYTES
    });
    if overlapping > 0 {
        diagnostics.push(
            RING_DAMAGED.because(format!("Left out: {} that would overlap others.", count_of(overlapping, "ring"))),
        );
    }
    if excess > 0 {
        let message = format!(
            "Left out: {} beyond the limit of {} GiB for all together.",
            count_of(excess, "ring"),
            MAX_EVENT_BYTES >> 30
        );
        diagnostics.push(RINGS_TOO_LARGE.because(message));
    }
}

/// Where a circular buffer is, and how far it is written. Sizes and offsets are in bytes, and multiples of the slot
/// size.
pub struct Ring {
    pub address: u64,
    pub size: u64,
    /// Where the next slot would be written.
    pub cursor: u64,
    pub has_wrapped: bool,
    /// How much from the cursor on may be half written.
    pub unsure: u64,
}

impl Ring {
    pub fn used(&self) -> u64 {
        if self.has_wrapped { self.size } else { self.cursor }
    }

    /// Calls `visit` with runs of whole slots, oldest first, and with a fault for each run that is missing.
    fn visit(&self, memory: &dyn Memory, slot_size: u64, mut visit: impl FnMut(Result<(u64, &[u8]), Fault>)) {
        let older = if self.has_wrapped { self.cursor + self.unsure..self.size } else { 0..0 };
        for mut part in [older, 0..self.cursor] {
            while part.start + slot_size <= part.end {
                let address = self.address.wrapping_add(part.start);
                let run = memory.read_some(address, (part.end - part.start) as usize).and_then(|run| {
                    if run.len() as u64 >= slot_size { Ok(run) } else { memory.read(address, slot_size as usize) }
                });
                match run {
                    Ok(run) => {
                        let whole = run.len() - run.len() % slot_size as usize;
                        visit(Ok((address, &run[..whole])));
                        part.start += whole as u64;
                    }
                    Err(fault) => {
                        visit(Err(fault));
                        part.start += (PAGE - address % PAGE).next_multiple_of(slot_size);
                    }
                }
            }
        }
    }

    /// Decodes 16-byte slots. Returns the first fault too; what is missing becomes a gap.
    pub fn read_events(
        &self,
        memory: &dyn Memory,
        mut decode: impl FnMut(u64, u64) -> Option<Event>,
    ) -> (Vec<Event>, Option<Fault>) {
        let (mut events, fault) = self.read_slots(memory, 16, |_, run, events| {
            for (word, ticks) in word_pairs(run) {
                if let Some(event) = decode(word, ticks) {
                    events.push(event);
                }
            }
        });
        if self.has_wrapped {
            drop_overtaken_slots(&mut events);
        }
        drop_unwritten_slots(&mut events);
        drop_unfilled_slots(&mut events);
        (events, fault)
    }

    /// Reads the slots, oldest first, and returns their events and the first fault. `decode` gets runs of whole slots
    /// with their addresses, and adds their events.
    pub fn read_slots(
        &self,
        memory: &dyn Memory,
        slot_size: u64,
        mut decode: impl FnMut(u64, &[u8], &mut Vec<Event>),
    ) -> (Vec<Event>, Option<Fault>) {
        let mut events = Vec::new();
        let mut first_fault = None;
        if memory.read_some(self.address, 1).is_ok() {
            events.reserve(self.used().min(1 << 24) as usize / slot_size as usize);
        }
        self.visit(memory, slot_size, |run| match run {
            Ok((address, run)) => decode(address, run, &mut events),
            Err(fault) => {
                first_fault.get_or_insert(fault);
                if events.last() != Some(&Event::GAP) {
                    events.push(Event::GAP);
                }
            }
        });
        (events, first_fault)
    }
}

/// Drops the newest events from the start of a wrapped ring, where they would pass for the oldest.
///
/// While a snapshot copies a ring, a hook that was already under way can still write at the cursor, which is where the
/// oldest events begin. One hook writes only a few slots, so a longer run is left alone.
fn drop_overtaken_slots(events: &mut Vec<Event>) {
    const MOST: usize = 3;
    let newest = events.iter().rev().take(MOST).map(|event| event.ticks).max().unwrap_or(0);
    // The sampled clock repeats a reading with its lowest bit set, so that bit does not make an event newer.
    let count = events.iter().take_while(|event| event.ticks | 1 >= newest).count();
    if count <= MOST && count + MOST < events.len() {
        events.drain(..count);
    }
}

/// Drops the slots with no ticks at the ring's start. A ring that was enlarged begins with slots that were never
/// written.
fn drop_unwritten_slots(events: &mut Vec<Event>) {
    let is_unwritten = |event: &Event| event.ticks == 0 && event.kind() != EventKind::Gap;
    if events.iter().all(|event| event.ticks == 0) {
        events.retain(|event| !is_unwritten(event));
    } else {
        events.drain(..events.iter().take_while(|event| is_unwritten(event)).count());
    }
}

/// Drops the slots that a thread claimed and never filled, because it stopped or a signal handler wrote on past them.
///
/// Such a slot still holds an event of the lap before, or nothing, so it is older than the ring's oldest event:
///
/// ```text
/// ticks   100  110  120  (40)  130  140      one or two old slots: unfilled, and dropped
/// ticks   100  110  (40   50    60)  70      a longer run: the clock stepped back, and the events stay
/// ```
fn drop_unfilled_slots(events: &mut Vec<Event>) {
    /// A mark claims two slots at once, and no hook claims more.
    const MOST_UNFILLED: usize = 2;
    let Some(oldest) = events.iter().map(|event| event.ticks).find(|&ticks| ticks != 0) else { return };
    let is_too_old = |event: &Event| event.ticks < oldest && !event.is(EventKind::Gap);
    if !events.iter().any(is_too_old) {
        return;
    }
    let is_unfilled = |run: &[Event]| is_too_old(&run[0]) && run.len() <= MOST_UNFILLED;
    let kept = events.chunk_by(|a, b| is_too_old(a) == is_too_old(b)).filter(|run| !is_unfilled(run)).flatten();
    // A long run of empty slots is memory that was wiped, so events are missing there.
    *events = kept.map(|&event| if event.ticks == 0 { Event::GAP } else { event }).collect();
}
