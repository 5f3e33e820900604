//! What the chart must not claim about the functions that the budget switched off.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::data::UnrecordedFrames;
use crate::model::timeline::{Call, End, FunctionId, Lane, Nanos, SwitchedFunction, Timeline};

pub struct Switches<'a> {
    timeline: &'a Timeline,
    by_function: FxHashMap<FunctionId, &'a SwitchedFunction>,
}

impl<'a> Switches<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        Self { timeline, by_function: timeline.switched.iter().map(|each| (each.function, each)).collect() }
    }

    /// Whether a call of the function that ran at `time` may have begun while the function was off.
    pub fn may_lack_call(&self, function: FunctionId, time: Nanos) -> bool {
        self.by_function.get(&function).is_some_and(|each| each.first_off <= time)
    }

    /// The time from which a call is drawn though it may have been over. A silent exit is noticed at the thread's next
    /// event, so it leaves that much doubt only if there is none.
    pub fn unsure_from(&self, call: &Call) -> Option<Nanos> {
        if call.ended != End::Unseen {
            return None;
        }
        let switch = self.by_function.get(&call.function).and_then(|each| each.off_from(call.start));
        switch.filter(|&time| time < call.end).or((call.end == 0).then_some(call.start))
    }

    pub fn unsure_calls(&self, thread: &Lane) -> BTreeMap<usize, Nanos> {
        let calls = self.timeline.calls_in_window(thread).enumerate();
        calls.filter_map(|(index, call)| Some((index, self.unsure_from(call)?))).collect()
    }

    pub fn unrecorded_frames(&self, thread: &Lane) -> Option<UnrecordedFrames> {
        if self.by_function.is_empty() {
            return None;
        }
        let mut drawn = FxHashMap::<FunctionId, usize>::default();
        let folded = thread.folds.iter().flat_map(|fold| fold.calls.iter().copied());
        for (function, end) in thread.calls.iter().map(|call| (call.function, call.end)).chain(folded) {
            if end == 0 {
                *drawn.entry(function).or_default() += 1;
            }
        }
        let mut unrecorded = UnrecordedFrames { count: 0, functions: Vec::new() };
        for place in thread.stack.as_ref()?.frames.iter().rev().map(|frame| self.timeline.place(frame)) {
            let Some(function) = place.function_id else { continue };
            if place.is_inlined || !self.by_function.contains_key(&function) {
                continue;
            }
            if let Some(calls @ 1..) = drawn.get_mut(&function) {
                *calls -= 1;
                continue;
            }
            unrecorded.count += 1;
            if !unrecorded.functions.contains(&function) {
                unrecorded.functions.push(function);
            }
        }
        (unrecorded.count > 0).then_some(unrecorded)
    }
}
