//! The events of a branch trace. The decoder has followed every jump, so each event begins or ends exactly one call.

use super::{Open, Replay};
use crate::model::capture::{Event, EventKind};
use crate::model::timeline::{Call, End, Gap, GapKind, Nanos, Start};
use crate::rebuild::clock::{DAWN, Pacer};
use crate::rebuild::sampled_clock::is_estimate;

impl Replay<'_> {
    pub(super) fn play_branches(&mut self) {
        let mut pacer = Pacer::new(&self.history.events);
        for event in &self.history.events {
            let is_endless_gap = event.kind() == EventKind::Gap && event.ticks == 0;
            let time = if is_endless_gap { 0 } else { pacer.next(self.scale.time_of(event.ticks)) };
            if self.last_event.is_none() && !is_endless_gap {
                self.floor = (time - 1, if self.history.is_whole { Start::Unrecorded } else { Start::BeforeRing });
                self.gaps
                    .extend((!self.history.is_whole).then_some(Gap { span: DAWN..time, kind: GapKind::Overwritten }));
            }
            self.is_estimate = is_estimate(event.ticks);
            match event.kind() {
                EventKind::Enter => self.begin(event, time, Start::Observed),
                EventKind::Resume => self.begin(event, time, Start::Resumed),
                EventKind::Reveal => {
                    let follows_gap = self.gaps.last().is_some_and(|gap| gap.kind == GapKind::Missing);
                    self.begin(event, time, if follows_gap { Start::InGap } else { Start::BeforeRing });
                }
                EventKind::Exit => {
                    self.close_innermost(time, End::Observed);
                    // A stripped function's `.cold` part jumps back to it.
                    self.open.last_mut().into_iter().for_each(|open| open.has_jumped = false);
                }
                EventKind::Jump => self.close_innermost(time, End::TailCall),
                EventKind::Unwind => self.close_innermost(time, End::Unwound),
                EventKind::Suspend => self.close_innermost(time, End::Suspended),
                EventKind::JumpToNext => self.open.last_mut().into_iter().for_each(|open| open.has_jumped = true),
                EventKind::Mark => self.marks.extend(event.mark_index().map(|index| (time, index))),
                EventKind::Gap => self.lose(event, time),
                _ => {}
            }
            if is_endless_gap {
                break;
            }
            self.last_event = Some(time);
        }
        self.clock_has_stepped = pacer.has_stepped;
    }

    #[inline]
    fn begin(&mut self, event: &Event, time: Nanos, started: Start) {
        let Some(&function) = self.names.function_at.get(&event.address()) else { return };
        self.open_counts[function.index()] += 1;
        let index = self.calls.len();
        self.open.push(Open {
            index,
            function,
            depth: None,
            frame_address: None,
            has_jumped: false,
            is_guarded: false,
        });
        self.calls.push(Call {
            is_estimated: self.is_estimate,
            caller_is_uncertain: event.depth().is_some(),
            ..Call::open(function, time, started)
        });
    }

    fn lose(&mut self, gap: &Event, end: Nanos) {
        let start = self.last_event.map_or(DAWN, |time| time + 1);
        (0..(gap.address() as usize).min(self.open.len())).for_each(|_| self.close_innermost(start, End::Lost));
        self.gaps.push(Gap { span: start..end.max(start + 1).min(0), kind: GapKind::Missing });
        match self.open.last() {
            Some(kept) => self.calls[kept.index].caller_is_uncertain |= gap.depth().is_some() && self.open.len() > 1,
            None => self.floor = (end.min(-1), Start::InGap),
        }
    }
}
