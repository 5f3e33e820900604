//! How findings speak of the calls in the recorder's history.

use super::case::{Case, clue};
use crate::model::findings::Clue;
use crate::model::inspection::history::RecordedCall;
use crate::model::timeline::{Call, Place};

impl Case<'_> {
    /// The function that made the call, and its callers, whether they are the program's own or not.
    pub(super) fn places_of_recorded(&self, call: &RecordedCall) -> Vec<Place> {
        let function_at = |&address: &u64| self.places_at(address).last();
        let mut places: Vec<&Place> = call.tail_caller.iter().filter_map(function_at).collect();
        places.extend(self.places_at(call.code_address));
        let open: Vec<&Place> = call.open_calls.iter().filter_map(function_at).collect();
        // The functions at the return address are usually the innermost open calls too.
        let is_listed = |call: &&Place| places.iter().any(|place| place.function == call.function);
        let listed = open.iter().take(places.len()).take_while(|call| is_listed(call)).count();
        let outer = open.last().and_then(|outermost| self.callers_in_timeline(call, outermost));
        places.into_iter().chain(open.into_iter().skip(listed)).cloned().chain(outer.unwrap_or_default()).collect()
    }

    /// The callers of `outermost` at the time of the call, taken from the timeline. The history keeps only a few
    /// callers, which in unoptimized C++ may all be the standard library's.
    fn callers_in_timeline(&self, call: &RecordedCall, outermost: &Place) -> Option<Vec<Place>> {
        let (lane, time) = (self.lane_of(call.tid)?, self.time_of(call.ticks)?);
        let begun = &lane.calls[..lane.calls.partition_point(|call| call.start <= time)];
        let is_outermost =
            |call: &Call| call.end >= time && self.timeline.function(call.function).name == outermost.function;
        Some(self.places_of_call(lane, begun.iter().rposition(is_outermost)?).split_off(1))
    }

    pub(super) fn clue_of(&self, role: &str, call: &RecordedCall) -> Clue {
        let (time, places) = (self.time_of(call.ticks), self.own_places(&self.places_of_recorded(call)));
        match self.lane_of(call.tid) {
            Some(lane) => clue(role, lane, time, places),
            None => Clue { role: role.into(), tid: Some(call.tid.assume_outer()), time, places, ..Clue::default() },
        }
    }

    /// Such as `expire_idle (called by sweep) in thread 12 "reaper", 1.20 ms before the crash`.
    pub(super) fn account(&self, clue: &Clue) -> String {
        let when = clue.time.map(|time| format!(", {}", self.before_end(time))).unwrap_or_default();
        format!("{} in {}{when}", clue.function_and_caller(), clue.thread())
    }
}

impl Clue {
    /// Such as `release (called by sweep)`. The caller matters because many calls are made through a small helper.
    pub(super) fn function_and_caller(&self) -> String {
        match self.places.get(1) {
            Some(caller) => {
                format!("{} (called by {})", self.function(), crate::base::short_name::short_name(&caller.function))
            }
            None => self.function(),
        }
    }
}
