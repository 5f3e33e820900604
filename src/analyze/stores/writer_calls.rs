//! The calls in the timeline of the functions that have some write, and the clue for such a write.

use rustc_hash::FxHashMap;

use crate::analyze::case::{Case, clue};
use crate::model::findings::Clue;
use crate::model::inspection::writers::WriteSite;
use crate::model::timeline::{Call, End, FunctionId, Lane, Nanos, Place};

/// One call of a function that has a write.
#[derive(Clone, Copy)]
pub struct WriterCall<'a> {
    pub lane: &'a Lane,
    pub index: usize,
    /// The position of the function's write in the list that was searched for.
    pub writer: usize,
}

impl<'a> WriterCall<'a> {
    pub fn call(&self) -> &'a Call {
        &self.lane.calls[self.index]
    }

    pub fn is_open(&self) -> bool {
        self.call().ended == End::Open
    }

    /// Whether it left by a return, seen or not, or by a tail call, and so went all the way through its code.
    pub fn has_finished(&self) -> bool {
        match self.call().ended {
            End::Observed | End::TailCall | End::Later => true,
            // One that is drawn up to the end may still be running.
            End::Unseen => self.call().end < 0,
            End::Open | End::Unwound | End::Suspended | End::Lost => false,
        }
    }

    /// A call that is still open may have written at any time, so it counts from its start.
    pub fn time(&self) -> Nanos {
        if self.is_open() { self.call().start } else { self.call().end }
    }

    pub fn callees(&self) -> impl Iterator<Item = &'a Call> + use<'a> {
        let depth = self.call().depth;
        let inner = self.lane.calls[self.index + 1..].iter().take_while(move |call| call.depth > depth);
        inner.filter(move |call| call.depth == depth + 1)
    }
}

impl<'a> Case<'a> {
    /// The function that knows what a write's memory is.
    pub(in crate::analyze) fn function_of(&self, site: &WriteSite) -> Option<FunctionId> {
        self.names.function_holding(*site.last()?)
    }

    /// The calls of the sites' functions, lane by lane. Of several sites in one function, the first counts.
    pub(in crate::analyze) fn runs_of<'b>(&self, sites: impl Iterator<Item = &'b WriteSite>) -> Vec<WriterCall<'a>> {
        let mut writers = FxHashMap::default();
        for (index, site) in sites.enumerate() {
            if let Some(function) = self.function_of(site) {
                writers.entry(function).or_insert(index);
            }
        }
        let mut runs = Vec::new();
        for lane in self.timeline.lanes.iter().filter(|lane| !lane.has_own_clock() && !writers.is_empty()) {
            let calls = lane.calls_before_dying().iter().enumerate();
            runs.extend(
                calls.filter_map(|(index, call)| {
                    Some(WriterCall { lane, index, writer: *writers.get(&call.function)? })
                }),
            );
        }
        runs
    }

    /// Whether the budget had switched the site's function off at some time since `time`.
    pub(in crate::analyze) fn may_have_run_unseen(&self, site: &WriteSite, time: Nanos) -> bool {
        let function = self.function_of(site);
        self.timeline.switched.iter().any(|each| Some(each.function) == function && each.off_from(time).is_some())
    }

    pub(in crate::analyze) fn places_of_site(&self, site: &WriteSite) -> impl Iterator<Item = &'a Place> {
        site.iter().flat_map(|&address| self.places_at(address))
    }

    /// With no run, the clue has only the code. A call that is still open gives no time, since it may have written at any.
    pub(in crate::analyze) fn clue_of_write(&self, role: &str, site: &WriteSite, run: Option<WriterCall>) -> Clue {
        let Some(run) = run else {
            return Clue { role: role.into(), places: self.own_places(self.places_of_site(site)), ..Clue::default() };
        };
        let callers = self.places_of_call(run.lane, run.index);
        let places = self.own_places(self.places_of_site(site).map(|place| place as &Place).chain(&callers[1..]));
        let time = if run.is_open() { None } else { Some(run.time()) };
        clue(role, run.lane, time, places)
    }
}
