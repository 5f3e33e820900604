//! Times for a ring whose clock was read for only some events. The others have the lowest bit of their ticks set.
//!
//! Between two close readings, events are spread evenly. Between two distant ones, some call blocked and nothing
//! says which. That time goes where the fewest calls are open, since those were open throughout, as a gap.

use std::ops::Range;

use super::clock::Scale;
use crate::model::capture::{Event, EventKind};
use crate::model::timeline::Nanos;

const MAX_SPREAD: Nanos = 20_000;

pub fn is_estimate(ticks: u64) -> bool {
    ticks & 1 == 1
}

pub struct Estimates {
    /// The time of each event, at the same index.
    pub times: Vec<Nanos>,
    /// The indices of the events that are followed by time that no call can be charged with.
    pub unattributed_after: Vec<usize>,
    /// The two readings of the clock around each of `unattributed_after`.
    pub distant_readings: Vec<Range<Nanos>>,
}

/// How many calls are open after an event of a run. A mark has no depth, so the next event tells.
fn depth_after(run: &[Event], index: usize) -> u16 {
    let is_mark = run[index].kind() == EventKind::Mark;
    let Some(event) = run.get(index + usize::from(is_mark)) else { return u16::MAX };
    let depth = event.depth().unwrap_or(u16::MAX);
    let enters = matches!(event.kind(), EventKind::Enter | EventKind::Resume);
    if enters != is_mark { depth } else { depth.saturating_sub(1) }
}

pub fn estimate(events: &[Event], scale: Scale) -> Estimates {
    let mut estimates = Estimates {
        times: events.iter().map(|event| scale.time_of(event.ticks)).collect(),
        unattributed_after: Vec::new(),
        distant_readings: Vec::new(),
    };
    let mut start = 0;
    for run in events.chunk_by(|before, event| is_estimate(event.ticks) && before.kind() != EventKind::Gap) {
        let next = events
            .get(start + run.len())
            .map_or(Some(0), |next| (next.kind() != EventKind::Gap).then(|| scale.time_of(next.ticks)));
        if let Some(next) = next.filter(|_| run.len() > 1) {
            estimates.place(run, start..start + run.len(), next);
        }
        start += run.len();
    }
    estimates
}

impl Estimates {
    fn place(&mut self, run: &[Event], indices: Range<usize>, next: Nanos) {
        let (first, count) = (self.times[indices.start], run.len() as Nanos);
        let is_close = next - first <= MAX_SPREAD;
        let split = (0..run.len()).min_by_key(|&index| depth_after(run, index)).unwrap_or(0);
        if !is_close {
            self.unattributed_after.push(indices.start + split);
            self.distant_readings.push(first..next);
        }
        for (position, time) in (0..).zip(&mut self.times[indices]) {
            *time = match position <= split as Nanos {
                _ if is_close => first + (next - first).max(0) * position / count,
                true => first + position,
                false => next - (count - position),
            };
        }
    }
}
