//! What the findings on running out of memory and of descriptors share: who holds how much, and whether a failure was
//! the last thing that a thread did.

use super::case::Case;
use crate::model::facts::Ending;
use crate::model::findings::{Clue, Hole};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::shortage::Unreleased;
use crate::model::inspection::{Check, LastWords};
use crate::model::timeline::{Frame, Lane, Nanos};

/// A thread that gives up over a failure logs it and cleans up, and does little else.
const MAX_CALLS_AFTER_FAILURE: usize = 12;
/// Printing a backtrace can take this long.
const MAX_TIME_AFTER_FAILURE: Nanos = 2_000_000_000;

pub struct Consumer {
    pub clue: Clue,
    pub count: u64,
    pub bytes: u64,
}

impl Case<'_> {
    /// The holders, largest first. Those with the same function are one, if they also agree in that many `callers`.
    pub(super) fn consumers(&self, role: &str, holdings: &[Unreleased], callers: usize) -> Vec<Consumer> {
        let chain = |clue: &Clue| {
            let places = clue.places.iter().take(1 + clue.helpers.max(callers));
            (clue.doer().is_some(), places.map(|place| place.function_id).collect::<Vec<_>>())
        };
        let mut holders: Vec<Consumer> = Vec::new();
        for &Unreleased { ref call, count, bytes } in holdings {
            let mut clue = self.clue_with_callers(role, call);
            clue.places.truncate(if callers == 0 { 1 + clue.helpers } else { usize::MAX });
            match holders.iter_mut().find(|holder| chain(&holder.clue) == chain(&clue)) {
                Some(same) => {
                    (same.count, same.bytes) = (same.count.saturating_add(count), same.bytes.saturating_add(bytes))
                }
                None => holders.push(Consumer { clue, count, bytes }),
            }
        }
        holders.sort_by_key(|holder| std::cmp::Reverse((holder.bytes, holder.count)));
        holders
    }

    /// A ring file lacks the table of callers, so there they come from the timeline.
    fn clue_with_callers(&self, role: &str, call: &RecordedCall) -> Clue {
        let clue = self.clue_of(role, call);
        let (Some(lane), Some(time)) = (self.lane_of(call.tid), clue.time) else { return clue };
        if !call.open_calls.is_empty() || call.is_time_estimated {
            return clue;
        }
        let running = lane.calls.iter().rposition(|each| each.start <= time && time <= each.end);
        let Some(running) = running else { return clue };
        let (mut chain, open) = (self.places_of_recorded(call), self.places_of_call(lane, running));
        let known = chain.iter().filter(|place| self.is_own(place)).count();
        let outer: Vec<_> =
            open.into_iter().filter(|it| chain.iter().all(|own| own.function_id != it.function_id)).collect();
        chain.extend(outer);
        let holes = if self.timeline.switched.is_empty() {
            Vec::new()
        } else {
            vec![Hole { under: known, functions: Vec::new() }]
        };
        Clue { places: self.own_places(&chain), holes, ..clue }
    }

    /// Whether the thread died within the call of the function that met a failure. If that function has returned, it may
    /// have dealt with the failure.
    pub(super) fn died_within(&self, lane: &Lane, failed: &Clue) -> bool {
        let Some(function) = failed.doer().and_then(|place| place.function_id) else { return false };
        let began_later = |frame: &Frame| frame.running.zip(failed.time).is_some_and(|((start, _), time)| start > time);
        let mut frames = lane.stack.iter().flat_map(|stack| &stack.frames);
        frames.any(|frame| self.timeline.place(frame).function_id == Some(function) && !began_later(frame))
    }

    /// Whether the thread died in a way that a failed call can bring about, having done next to nothing since `failure`.
    pub(super) fn died_right_after(&self, lane: &Lane, failure: &RecordedCall) -> bool {
        let signal = self.fatal_signal();
        let gave_up = self.timeline.ending == Ending::Panicked || signal.is_some_and(|it| it.number == libc::SIGABRT);
        let is_for_other_reason = self.inspection.runtime.termination.is_some()
            || matches!(&self.inspection.last_words, Some(LastWords::Abort(message)) if message.check != Check::Assertion);
        let gave_up = gave_up && !is_for_other_reason;
        let used_result = self.inspection.history.failed_calls.fault_offset.is_some_and(|offset| offset < 1 << 16);
        let Some(time) = self.time_of(failure.ticks) else { return false };
        let later = &lane.calls[lane.calls.partition_point(|call| call.start <= time)..];
        let own =
            later.iter().filter(|call| self.is_own(&self.timeline.place_of(call.function, lane.follows_branches())));
        (gave_up || used_result)
            && -time <= MAX_TIME_AFTER_FAILURE
            && own.take(MAX_CALLS_AFTER_FAILURE + 1).count() <= MAX_CALLS_AFTER_FAILURE
    }
}
