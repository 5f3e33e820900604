//! `struct coretrace_thread`: one thread's ring and shadow stack.

use zerocopy::FromBytes;

use super::{BlockError, marks, perf, read_block, read_side_ring};
use crate::base::bytes::Fields;
use crate::base::diagnostic::{Diagnostic, RING_DAMAGED};
use crate::base::limits::MAX_RING_SIZE;
use crate::format::ring::{self, DEPTH_SHIFT, FIRST_MARK_KIND, JUMP_KIND, KIND_SHIFT, MAX_DEPTH, THREAD_MAGIC};
use crate::model::capture::{Event, EventKind, History, Marks, OpenCall, Shadow, SlowCall, SlowCalls, TailCall};
use crate::model::ids::InnerTid;
use crate::read::ring::plausible_rate;
use crate::read::ring::slots::Ring;
use crate::read::target::Memory;

const KINDS: [EventKind; 8] = {
    use EventKind::*;
    [Enter, Exit, Unwind, Suspend, Resume, StrayExit, Pause, Unpause]
};

pub struct ThreadBlock {
    pub header: ring::Thread,
}

#[inline]
fn decode(word: u64, ticks: u64) -> Event {
    let depth = (word >> DEPTH_SHIFT) as u16 & 0xfff;
    let kind = match word >> KIND_SHIFT {
        JUMP_KIND => Some(&EventKind::Jump),
        number => KINDS.get(number as usize),
    };
    match kind {
        Some(&kind) if depth != 0 => Event::new(kind, Some(depth), word, ticks),
        // This slot was claimed and never filled. It gets zero ticks, by which `Ring::read_events` knows to drop it.
        _ if ticks == 0 => Event::new(EventKind::Enter, None, 0, 0),
        _ => Event::GAP,
    }
}

impl ThreadBlock {
    pub fn read(memory: &dyn Memory, address: u64) -> Result<Self, BlockError> {
        Ok(Self { header: read_block(memory, address, THREAD_MAGIC)? })
    }

    pub fn ticks_per_second(&self) -> Option<u64> {
        plausible_rate(self.header.ticks_per_second)
    }

    /// The address of the part of the block at `offset`.
    fn part_at(&self, offset: u32) -> u64 {
        self.header.header.address.wrapping_add(offset.into())
    }

    pub fn history(&self, memory: &dyn Memory) -> (History, Option<Diagnostic>) {
        let tid = InnerTid(self.header.tid);
        let exited_ticks = Some(self.header.exited_ticks).filter(|&ticks| ticks != 0);
        let mut history = History {
            tid,
            thread_pointer: Some(self.header.thread_pointer),
            name: Some(self.header.name.c_text()).filter(|name| !name.is_empty()),
            has_exited: exited_ticks.is_some(),
            exited_ticks,
            shadow: self.shadow(memory),
            slow: self.slow_calls(memory),
            is_sampled: self.header.is_sampled == 1,
            ..History::default()
        };
        let Some(ring) = self.ring() else {
            let message =
                format!("The size or the cursor of thread {tid}'s ring is impossible, so its events are lost.");
            return (history, Some(RING_DAMAGED.because(message)));
        };
        // Ticks that lie over ten years after the thread began are damage.
        let is_possible = |ticks: u64| ticks.min(ticks.wrapping_sub(self.header.started_ticks)) < 1 << 60;
        let mut marks = marks::Decoder::default();
        let (events, fault) = ring.read_events(memory, |word, ticks| match word >> KIND_SHIFT {
            _ if !is_possible(ticks) => Some(Event::GAP),
            ..FIRST_MARK_KIND | JUMP_KIND => Some(decode(word, ticks)),
            _ => marks.decode(word, ticks),
        });
        history.marks = marks.marks;
        if ring.has_wrapped {
            self.add_older_marks(&mut history.marks, &events, memory);
        }
        self.add_tracks(&mut history, memory);
        let trouble = match fault {
            Some(fault) => Some(crate::read::ring::not_saved(format!("Thread {tid}'s ring is incomplete"), fault)),
            None if events.iter().any(|event| event.ticks == 0 && event.is(EventKind::Gap))
                || history.shadow.is_none() =>
            {
                Some(RING_DAMAGED.because(format!("Part of thread {tid}'s history holds something else than events.")))
            }
            None => None,
        };
        history.is_whole = !ring.has_wrapped;
        history.events = events;
        (history, trouble)
    }

    pub fn is_ignored(&self) -> bool {
        self.header.is_ignored == 1
    }

    fn slow_calls(&self, memory: &dyn Memory) -> Option<SlowCalls> {
        let ring::Thread { slow_offset, slow_capacity: capacity, slow_written: written, slow_us, .. } = self.header;
        let threshold_us = Some(slow_us).filter(|&us| us > 0)?;
        let entries = read_side_ring(memory, self.part_at(slow_offset), capacity, written)?;
        let call = |entry: &ring::SlowCall| {
            let (end, start_ticks) = (decode(entry.word, entry.end_ticks), entry.start_ticks);
            let ends_call =
                matches!(end.kind(), EventKind::Exit | EventKind::Jump | EventKind::Unwind | EventKind::Suspend);
            let call = SlowCall {
                address: end.address(),
                depth: end.depth()?,
                start_ticks,
                end_ticks: end.ticks,
                ended_by: end.kind(),
            };
            (ends_call && (self.header.started_ticks..end.ticks).contains(&start_ticks)).then_some(call)
        };
        let calls = entries.iter().filter_map(call).collect();
        Some(SlowCalls { threshold_ns: u64::from(threshold_us) * 1000, is_whole: written <= capacity.into(), calls })
    }

    fn add_older_marks(&self, marks: &mut Marks, events: &[Event], memory: &dyn Memory) -> Option<()> {
        let ring::Thread { marks_offset, mark_capacity: capacity, marks_written: written, .. } = self.header;
        let copies = read_side_ring(memory, self.part_at(marks_offset), capacity, written)?;
        let first = events.iter().find(|event| event.kind() != EventKind::Gap).map_or(u64::MAX, |event| event.ticks);
        let older = copies
            .iter()
            .filter_map(marks::of_copy)
            .filter(|mark| (self.header.started_ticks..first).contains(&mark.ticks));
        (marks.older, marks.older_are_whole) = (older.collect(), written <= capacity.into());
        Some(())
    }

    fn add_tracks(&self, history: &mut History, memory: &dyn Memory) -> Option<()> {
        let offset = Some(self.header.tracks_offset).filter(|&offset| offset != 0)?;
        perf::add_tracks(history, memory, self.part_at(offset), self.header.track_capacity)
    }

    pub fn ring(&self) -> Option<Ring> {
        let ring::Thread { header, ring_offset, ring_size: size, written, mask, .. } = self.header;
        let is_possible = size.is_power_of_two()
            && (16..=MAX_RING_SIZE).contains(&size)
            && u64::from(ring_offset) + size <= header.size.into()
            && mask == size - 1
            && written % 16 == 0;
        is_possible.then(|| Ring {
            address: self.part_at(ring_offset),
            size,
            cursor: if written == size { size } else { written % size },
            has_wrapped: written > size,
            unsure: 0,
        })
    }

    fn shadow(&self, memory: &dyn Memory) -> Option<Shadow> {
        const MAX_FRAME_SIZE: u64 = 256;
        let frame_size = u64::from(self.header.frame_size);
        let depth = self.header.top.checked_div(frame_size)?;
        if frame_size > MAX_FRAME_SIZE || depth > MAX_DEPTH + 1 {
            return None;
        }
        // Read one frame past the innermost, since a call that made a tail call keeps the time of that in the next
        // frame.
        let length = (depth.min(MAX_DEPTH) + 2) * frame_size;
        let bytes = memory.read(self.part_at(self.header.frames_offset), length as usize).ok()?;
        let frame = |bytes| Some(ring::Frame::read_from_prefix(bytes).ok()?.0);
        let frames: Vec<_> = bytes.chunks_exact(frame_size as usize).map(frame).collect::<Option<_>>()?;
        let mut calls = Vec::new();
        for (depth, [frame, next]) in (0..).zip(frames.windows(2).map(|pair| [&pair[0], &pair[1]])).skip(1) {
            let entry = decode(frame.word, frame.ticks);
            if !matches!(entry.kind(), EventKind::Enter | EventKind::Jump) || entry.depth() != Some(depth) {
                return None;
            }
            let tail_call = (entry.kind() == EventKind::Jump).then(|| TailCall {
                address: entry.address().wrapping_add_signed(frame.jump_offset.into()),
                return_address: frame.return_address,
                ticks: next.ticks,
            });
            // A frame without an address only marks where a fiber's calls begin.
            if entry.address() != 0 {
                // The low bits of `sp` tell the call's place in a chain of tail calls.
                let frame_address = frame.sp.wrapping_add(7) & !7;
                calls.push(OpenCall {
                    address: entry.address(),
                    depth,
                    ticks: entry.ticks,
                    frame_address,
                    tail_call,
                    has_returned_unseen: false,
                });
            }
        }
        Some(Shadow { calls, excess: if depth > MAX_DEPTH { self.header.excess } else { 0 } })
    }
}
