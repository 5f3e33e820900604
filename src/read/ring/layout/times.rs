//! The times of a ring's entries, which may start over or be left from the lap before.

use crate::model::capture::{Event, EventKind, Marks};

/// Extends times of 32 bits or fewer, which start over, to 64 bits. A time is taken to follow the one before it, unless
/// it is just short of that one. Each ring is then shifted so that its newest time is nearest to the first ring's
/// newest.
pub struct Widener {
    width: Option<u32>,
    previous: u64,
    first_newest: Option<u64>,
}

/// Where widened times start: far from both ends of a `u64`, so that steps either way cannot overflow.
const MIDDLE: u64 = 1 << 56;

fn nearest(narrow: u64, to: u64, width: u32) -> u64 {
    to.wrapping_add_signed((narrow.wrapping_sub(to) << (64 - width)) as i64 >> (64 - width))
}

impl Widener {
    pub fn new(width: Option<u32>) -> Self {
        Self { width, previous: MIDDLE, first_newest: None }
    }

    pub fn widen(&mut self, ticks: u64, starts_ring: bool) -> u64 {
        let Some(width) = self.width else { return ticks };
        // Expect a step of 7/16 of the range, so that the nearest match lies up to 1/16 back or 15/16 forward.
        let expected = if starts_ring { MIDDLE } else { self.previous.wrapping_add((7 << width) / 16) };
        self.previous = nearest(ticks, expected, width);
        self.previous
    }

    /// Shifts the marks of a ring that has just been read by whole laps of the clock, to end nearest to the first ring.
    pub fn align(&mut self, events: &[Event], marks: &mut Marks) {
        let Some((width, newest)) = self.width.zip(events.iter().rev().find(|event| event.mark_index().is_some()))
        else {
            return;
        };
        let shift =
            nearest(newest.ticks, *self.first_newest.get_or_insert(newest.ticks), width).wrapping_sub(newest.ticks);
        marks.in_events.iter_mut().for_each(|mark| mark.ticks = mark.ticks.wrapping_add(shift));
    }
}

/// Turns the slots that were claimed and never filled into gaps. A writer that moves the cursor first may have stopped
/// before filling the slot, which is then older than the whole ring. A longer run of such entries is a clock that
/// stepped back.
pub fn hide_unfilled(events: &mut [Event]) {
    let Some(oldest) = events.iter().find(|event| event.kind() != EventKind::Gap).map(|event| event.ticks) else {
        return;
    };
    let is_old = |event: &Event| event.ticks < oldest && event.kind() != EventKind::Gap;
    let newer_half = events.len() / 2;
    for run in events[newer_half..].chunk_by_mut(|a, b| is_old(a) == is_old(b)) {
        if is_old(&run[0]) && run.len() <= 2 {
            run.fill(Event::GAP);
        }
    }
}
