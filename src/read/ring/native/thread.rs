//! `struct coretrace_thread`: one thread's ring and shadow stack.

use super::{BlockError, THREAD_MAGIC, marks, perf, read_block, read_side_ring};
use crate::base::bytes::Fields;
use crate::base::diagnostic::{Diagnostic, RING_DAMAGED, RING_NOT_SAVED};
use crate::base::limits::MAX_RING_SIZE;
use crate::model::capture::{Event, EventKind, History, Marks, OpenCall, Shadow, SlowCall, SlowCalls};
use crate::read::ring::plausible_rate;
use crate::read::ring::slots::Ring;
use crate::read::target::Memory;

const HEADER_SIZE: usize = 512;
const MAX_DEPTH: u64 = 4094;
const KINDS: [EventKind; 8] = {
    use EventKind::*;
    [Enter, Exit, Unwind, Suspend, Resume, StrayExit, Pause, Unpause]
};

pub struct ThreadBlock {
    pub next: u64,
    pub started_ticks: u64,
    pub ticks_per_second: Option<u64>,
    address: u64,
    header: Vec<u8>,
}

fn decode(word: u64, ticks: u64) -> Event {
    match KINDS.get((word >> 60) as usize) {
        Some(&kind) if word >> 48 & 0xfff != 0 => Event::new(kind, Some((word >> 48) as u16 & 0xfff), word, ticks),
        // A slot that was claimed and never filled is dropped for its ticks.
        _ if ticks == 0 => Event::new(EventKind::Enter, None, 0, 0),
        _ => Event::GAP,
    }
}

impl ThreadBlock {
    pub fn read(memory: &dyn Memory, address: u64) -> Result<Self, BlockError> {
        let header = read_block(memory, address, THREAD_MAGIC, HEADER_SIZE)?;
        let field = |offset| header.u64_at(offset).ok_or(BlockError::Damaged);
        Ok(Self {
            next: field(24)?,
            ticks_per_second: plausible_rate(field(64)?),
            started_ticks: field(72)?,
            address,
            header,
        })
    }

    pub fn history(&self, memory: &dyn Memory) -> (History, Option<Diagnostic>) {
        let tid = self.header.u32_at(40).unwrap_or_default();
        let exited_ticks = self.header.u64_at(80).filter(|&ticks| ticks != 0);
        let mut history = History {
            tid,
            thread_pointer: self.header.u64_at(32),
            name: self.header.get(88..104).map(<[u8]>::c_text).filter(|name| !name.is_empty()),
            has_exited: exited_ticks.is_some(),
            exited_ticks,
            shadow: self.shadow(memory),
            slow: self.slow_calls(memory),
            is_sampled: self.header[124] == 1,
            ..History::default()
        };
        let Some(ring) = self.ring() else {
            let message =
                format!("The size or the cursor of thread {tid}'s ring is impossible, so its events are lost.");
            return (history, Some(RING_DAMAGED.because(message)));
        };
        // Over ten years of ticks.
        let is_possible = |ticks: u64| ticks.min(ticks.wrapping_sub(self.started_ticks)) < 1 << 60;
        let mut marks = marks::Decoder::default();
        let (events, fault) = ring.read_events(memory, |word, ticks| match word >> 63 {
            _ if !is_possible(ticks) => Some(Event::GAP),
            0 => Some(decode(word, ticks)),
            _ => marks.decode(word, ticks),
        });
        history.marks = marks.marks;
        if ring.has_wrapped {
            self.add_older_marks(&mut history.marks, &events, memory);
        }
        self.add_tracks(&mut history, memory);
        let trouble = match fault {
            Some(fault) => Some(RING_NOT_SAVED.because(format!("Thread {tid}'s ring is incomplete: {fault}."))),
            None if events.contains(&Event::GAP) || history.shadow.is_none() => {
                Some(RING_DAMAGED.because(format!("Part of thread {tid}'s history holds something else than events.")))
            }
            None => None,
        };
        history.is_whole = !ring.has_wrapped;
        history.events = events;
        (history, trouble)
    }

    pub fn is_ignored(&self) -> bool {
        self.header[126..128] == [1, 0]
    }

    fn slow_calls(&self, memory: &dyn Memory) -> Option<SlowCalls> {
        let (offset, capacity) = (self.header.u32_at(104)?, self.header.u32_at(108)?);
        let (written, threshold_us) = (self.header.u64_at(112)?, self.header.u32_at(120).filter(|&us| us > 0)?);
        let entries = read_side_ring::<32>(memory, self.address.wrapping_add(offset.into()), capacity, written)?;
        let call = |entry: &[u8; 32]| {
            let (end, start_ticks) = (decode(entry.u64_at(0)?, entry.u64_at(16)?), entry.u64_at(8)?);
            let ends_call = matches!(end.kind(), EventKind::Exit | EventKind::Unwind | EventKind::Suspend);
            let call = SlowCall {
                address: end.address(),
                depth: end.depth()?,
                start_ticks,
                end_ticks: end.ticks,
                ended_by: end.kind(),
            };
            (ends_call && (self.started_ticks..end.ticks).contains(&start_ticks)).then_some(call)
        };
        let calls = entries.iter().filter_map(call).collect();
        Some(SlowCalls { threshold_ns: u64::from(threshold_us) * 1000, is_whole: written <= capacity.into(), calls })
    }

    fn add_older_marks(&self, marks: &mut Marks, events: &[Event], memory: &dyn Memory) -> Option<()> {
        let (offset, capacity, written) =
            (self.header.u32_at(256)?, self.header.u32_at(260)?, self.header.u64_at(264)?);
        let copies = read_side_ring::<32>(memory, self.address.wrapping_add(offset.into()), capacity, written)?;
        let first = events.iter().find(|event| event.kind() != EventKind::Gap).map_or(u64::MAX, |event| event.ticks);
        let older =
            copies.iter().filter_map(marks::of_copy).filter(|mark| (self.started_ticks..first).contains(&mark.ticks));
        (marks.older, marks.older_are_whole) = (older.collect(), written <= capacity.into());
        Some(())
    }

    fn add_tracks(&self, history: &mut History, memory: &dyn Memory) -> Option<()> {
        let (offset, capacity) = (self.header.u32_at(272).filter(|&offset| offset != 0)?, self.header.u32_at(276)?);
        perf::add_tracks(history, memory, self.address.wrapping_add(offset.into()), capacity)
    }

    pub fn ring(&self) -> Option<Ring> {
        let (offset, size) = (u64::from(self.header.u32_at(52)?), self.header.u64_at(56)?);
        let written = self.header.u64_at(128)?;
        let is_possible = size.is_power_of_two()
            && (16..=MAX_RING_SIZE).contains(&size)
            && offset + size <= self.header.u32_at(12)?.into()
            && self.header.u64_at(136)? == size - 1
            && written % 16 == 0;
        is_possible.then(|| Ring {
            address: self.address.wrapping_add(offset),
            size,
            cursor: if written == size { size } else { written % size },
            has_wrapped: written > size,
            unsure: 0,
        })
    }

    fn shadow(&self, memory: &dyn Memory) -> Option<Shadow> {
        let (offset, frame_size) = (self.header.u32_at(44)?, u64::from(self.header.u32_at(48)?));
        let depth = self.header.u64_at(144)?.checked_div(frame_size).filter(|&depth| depth <= MAX_DEPTH + 1)?;
        let length = (frame_size <= 256).then_some((depth.min(MAX_DEPTH) + 1) * frame_size)?;
        let frames = memory.read(self.address.wrapping_add(offset.into()), length as usize).ok()?;
        let mut calls = Vec::new();
        for (depth, frame) in (0..).zip(frames.chunks_exact(frame_size as usize)).skip(1) {
            let entry = decode(frame.u64_at(8)?, frame.u64_at(16)?);
            if entry.kind() != EventKind::Enter || entry.depth() != Some(depth) {
                return None;
            }
            // A frame without an address only marks where a fiber's calls begin.
            if entry.address() != 0 {
                calls.push(OpenCall {
                    address: entry.address(),
                    depth,
                    ticks: entry.ticks,
                    frame_address: frame.u64_at(0)?,
                });
            }
        }
        Some(Shadow { calls, excess: if depth > MAX_DEPTH { self.header.u64_at(168)? } else { 0 } })
    }
}
