//! Reads a circular buffer of fixed-size slots, any part of which may be missing.

use std::collections::BTreeMap;

use super::Findings;
use crate::base::bytes::word_pairs;
use crate::base::diagnostic::{RING_DAMAGED, RINGS_TOO_LARGE};
use crate::base::limits::MAX_EVENT_BYTES;
use crate::model::capture::{Event, EventKind};
use crate::read::target::{Fault, Memory, PAGE};

/// Drops the threads whose rings overlap another's or exceed the limit, so that a small input cannot ask for
/// much work. `ring_of` gives a ring's address and the bytes in use.
pub fn keep_within_limits<T>(
    threads: &mut Vec<T>,
    ring_of: impl Fn(&T) -> Option<(u64, u64)>,
    findings: &mut Findings,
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
        findings
            .diagnostics
            .push(RING_DAMAGED.because(format!("{overlapping} rings overlap others, and are left out.")));
    }
    if excess > 0 {
        let message =
            format!("{excess} rings are left out: together they exceed the limit of {} GiB.", MAX_EVENT_BYTES >> 30);
        findings.diagnostics.push(RINGS_TOO_LARGE.because(message));
    }
}

/// Sizes and offsets are in bytes, and multiples of the slot size.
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
            events.extend(word_pairs(run).filter_map(|(word, ticks)| decode(word, ticks)))
        });
        if self.has_wrapped {
            drop_overtaken_slots(&mut events);
        }
        drop_stale_slots(&mut events);
        (events, fault)
    }

    /// `decode` gets runs of whole slots with their addresses, and adds their events.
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

/// While a snapshot copies a ring, a hook that was already under way can still write where the cursor was.
/// The oldest slots then hold the newest events. The sampled clock sets the lowest bit.
fn drop_overtaken_slots(events: &mut Vec<Event>) {
    const MOST: usize = 3;
    let newest = events.iter().rev().take(MOST).map(|event| event.ticks).max().unwrap_or(0);
    let count = events.iter().take_while(|event| event.ticks | 1 >= newest).count();
    if count <= MOST && count + MOST < events.len() {
        events.drain(..count);
    }
}

/// A thread can stop between claiming a slot and filling it, and a signal handler can write on past it. That
/// slot still has the ticks of the lap before, or none. A mark claims two; a clock that steps back affects more.
fn drop_stale_slots(events: &mut Vec<Event>) {
    // A ring that grew starts with slots that were never written.
    events.drain(..events.iter().take_while(|event| event.ticks == 0 && event.kind() != EventKind::Gap).count());
    let Some(oldest) = events.iter().map(|event| event.ticks).find(|&ticks| ticks != 0) else {
        return events.retain(|event| event.kind() == EventKind::Gap);
    };
    let is_old = |event: &Event| event.ticks < oldest && event.kind() != EventKind::Gap;
    if !events.iter().any(is_old) {
        return;
    }
    let runs = events.chunk_by(|a, b| is_old(a) == is_old(b)).filter(|run| !is_old(&run[0]) || run.len() > 2);
    *events = runs.flatten().map(|&event| if event.ticks == 0 { Event::GAP } else { event }).collect();
}
