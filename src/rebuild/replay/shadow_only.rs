//! The open calls whose entry is not in the ring, and which only the shadow stack knows.
//!
//! The replay moves events with equal ticks apart by nanoseconds. A start that comes straight from the shadow stack
//! could then fall on the wrong side of an event, so each start is kept between two bounds:
//!
//! ```text
//! entered before the ring   | first event ... last event |   entered, and stopped before it logged that
//! no later than the first                                    later than the last
//! ```

use super::Replay;
use crate::model::capture::OpenCall;
use crate::model::timeline::{Call, DAWN, GapKind, Nanos, Start};
use crate::rebuild::sampled_clock;

impl Replay<'_> {
    /// The shadow stack's calls that have no entry in the ring, outermost first, each with a call for the timeline.
    pub fn shadow_only(&self) -> Vec<(OpenCall, Call)> {
        let last_ticks = self.history.events.iter().rev().map(|event| event.ticks).find(|&ticks| ticks != 0);
        let mut calls = Vec::new();
        let mut caller_start = DAWN;
        for open in self.shadow.iter().flatten().filter(|shadow| !shadow.is_in_ring).map(|shadow| *shadow.call) {
            let is_after_events = Some(open.ticks) > last_ticks;
            let earliest = self.last_event.filter(|_| is_after_events).map_or(DAWN, |last| last + 1).max(caller_start);
            let start = self.scale.time_of(open.ticks).min(self.latest_start(&open)).max(earliest);
            caller_start = start;
            if let Some(&function) = self.names.function_at.get(&open.address) {
                let is_estimated = self.history.is_sampled && sampled_clock::is_estimate(open.ticks);
                calls.push((open, Call { is_estimated, ..Call::open(function, start, Start::Observed) }));
            }
        }
        calls
    }

    /// Whether the shadow stack's call at this depth has returned by way of a tail call.
    pub fn has_returned_unseen(&self, depth: u16) -> bool {
        self.shadow.get(usize::from(depth)).copied().flatten().is_some_and(|shadow| shadow.call.has_returned_unseen)
    }

    /// A call that is older than a wrapped ring starts before the ring's first event. Every call starts before the end.
    fn latest_start(&self, open: &OpenCall) -> Nanos {
        let is_before_events = self.history.events.first().is_some_and(|first| open.ticks <= first.ticks);
        let overwritten = self.gaps.first().filter(|gap| gap.kind == GapKind::Overwritten && is_before_events);
        overwritten.map_or(0, |gap| gap.span.end).min(-1)
    }
}
