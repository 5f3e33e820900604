//! Which of the program's functions may be missing from a recorded chain of callers, because the budget had switched
//! them off or `record` could not patch them. One can be missing only where the code leads from the outer function through it to the inner one.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analyze::case::Case;
use crate::model::inspection::history::{Callees, RecordedCall};
use crate::model::timeline::{FunctionId, Place};

pub struct Holes<'a> {
    case: &'a Case<'a>,
    /// The functions that may have been off, by their entries.
    off: FxHashMap<u64, FunctionId>,
    /// A function that is not here may call anything.
    graph: FxHashMap<u64, &'a Callees>,
}

impl<'a> Holes<'a> {
    pub fn at(case: &'a Case<'a>, call: &RecordedCall) -> Self {
        let (time, timeline) = (case.time_of(call.ticks), case.timeline);
        // A call that began while its function was off stays unrecorded after the function is on again.
        let was_off = timeline
            .switched
            .iter()
            .filter(|switched| call.is_time_estimated || time.is_none_or(|time| switched.first_off <= time));
        let unpatched =
            case.inspection.history.unpatched.iter().filter_map(|&entry| case.names.function_holding(entry));
        let unseen = was_off.map(|switched| switched.function).chain(unpatched);
        let off = unseen.map(|function| (timeline.function(function).code.start, function)).collect();
        Self { case, off, graph: case.inspection.history.call_graph.iter().map(|each| (each.function, each)).collect() }
    }

    fn entry_of(&self, place: &Place) -> Option<u64> {
        Some(self.case.timeline.function(place.function_id?).code.start)
    }

    /// The functions that are off and that `caller` may reach through none but those.
    fn reached_from(&self, caller: Option<u64>) -> FxHashSet<u64> {
        let (mut reached, mut pending) = (FxHashSet::default(), vec![caller]);
        while let Some(caller) = pending.pop() {
            let callees = caller.and_then(|caller| self.graph.get(&caller));
            let Some(callees) = callees.filter(|callees| !callees.has_unknown_targets) else {
                return self.off.keys().copied().collect();
            };
            let new = callees.targets.iter().filter(|&target| self.off.contains_key(target) && reached.insert(*target));
            pending.extend(new.map(|&target| Some(target)));
        }
        reached
    }

    /// The program's own among `functions`.
    fn own(&self, functions: impl IntoIterator<Item = u64>) -> Vec<FunctionId> {
        let ids = functions.into_iter().map(|entry| self.off[&entry]);
        let mut own: Vec<_> = ids.filter(|&id| self.case.is_own(&self.case.timeline.place_of(id, false))).collect();
        own.sort_unstable();
        own
    }

    /// The functions that may have run between `outer` and its recorded callee `inner`.
    pub fn between(&self, outer: &Place, inner: &Place) -> Vec<FunctionId> {
        if self.off.is_empty() {
            return Vec::new();
        }
        let (outer_entry, inner_entry) = (self.entry_of(outer), self.entry_of(inner));
        let mut unplaced = self.reached_from(outer_entry);
        unplaced.retain(|&entry| Some(entry) != outer_entry && Some(entry) != inner_entry);
        // A library's function may be reached through any other of the library's, none of which is traced.
        let is_in_library = !self.case.is_own(inner);
        let mut leading_in = FxHashSet::from_iter(inner_entry);
        loop {
            let leads_in = |entry: &u64| {
                self.graph.get(entry).is_none_or(|callees| {
                    let leaves_the_graph =
                        callees.has_other_targets || callees.targets.iter().any(|each| !self.off.contains_key(each));
                    callees.has_unknown_targets
                        || is_in_library && leaves_the_graph
                        || callees.targets.iter().any(|target| leading_in.contains(target))
                })
            };
            let found: Vec<u64> = unplaced.extract_if(leads_in).collect();
            if found.is_empty() {
                return self.own(leading_in.into_iter().filter(|&entry| Some(entry) != inner_entry));
            }
            leading_in.extend(found);
        }
    }

    /// The functions that `caller` may have called, and that may then have made the watched call by a jump.
    pub fn tail_callers_under(&self, caller: &Place) -> Vec<FunctionId> {
        let caller = self.entry_of(caller);
        let may_jump =
            |entry: &u64| Some(*entry) != caller && self.graph.get(entry).is_none_or(|each| each.has_tail_calls);
        self.own(self.reached_from(caller).into_iter().filter(may_jump))
    }
}
