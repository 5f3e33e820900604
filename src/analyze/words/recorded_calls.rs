//! How findings speak of the calls in the recorder's history.

use super::missing_callers::Holes;
use super::names::source_name;
use crate::analyze::case::{Case, clue};
use crate::model::findings::{Clue, Finding, Hole, Lead, Role};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::wrappers::Forwarding;
use crate::model::timeline::{Call, FunctionId, Place};

/// A hole with more functions than this gives no lead.
const MAX_UNSEEN_IN_LEAD: usize = 3;

/// The record has only a running function's entry, whose line is not the one that made the call.
fn anywhere_in(function: &Place) -> Place {
    Place { line: None, ..function.clone() }
}

impl Case<'_> {
    /// The functions that the code and the stack show to have been running, innermost first. None is missing between
    /// these.
    fn exact_places(&self, call: &RecordedCall) -> Vec<Place> {
        let tail_caller = call.tail_caller.and_then(|address| self.places_at(address).last());
        let mut places = Vec::from_iter(tail_caller.map(anywhere_in));
        places.extend_from_slice(self.places_at(call.code_address));
        let open: Vec<&Place> = call.open_calls.iter().filter_map(|&address| self.places_at(address).last()).collect();
        let mut open = &open[..];
        let position_in =
            |open: &[&Place], place: &Place| open.iter().position(|it| it.function_id == place.function_id);
        for place in &places {
            open = &open[usize::from(position_in(open, place) == Some(0))..];
        }
        for &address in &call.unwound_callers {
            let frame = self.places_at(address);
            // An open call that has no frame has made a tail call, and belongs just inside its caller's frame.
            if let Some(position) = frame.last().and_then(|function| position_in(open, function)) {
                places.extend(open[..position].iter().copied().map(anywhere_in));
                open = &open[position + 1..];
            }
            places.extend_from_slice(frame);
        }
        places
    }

    /// The function that made the call, and its callers, whether they are the program's own or not. The chain may have
    /// holes, which `clue_of` tells.
    pub(in crate::analyze) fn places_of_recorded(&self, call: &RecordedCall) -> Vec<Place> {
        let exact = self.exact_places(call);
        let open: Vec<&Place> = call.open_calls.iter().filter_map(|&address| self.places_at(address).last()).collect();
        let outer = open.last().and_then(|outermost| self.callers_in_timeline(call, outermost));
        let mut recorded = open.into_iter().chain(outer.iter().flatten()).map(anywhere_in).peekable();
        // The innermost open calls are usually among the exact places, in the same order.
        for place in &exact {
            recorded.next_if(|call| call.function_id == place.function_id);
        }
        exact.into_iter().chain(recorded).collect()
    }

    /// The callers of `outermost` at the time of the call, taken from the timeline. The history keeps only a few
    /// callers, which in unoptimized C++ may all be the standard library's.
    fn callers_in_timeline(&self, call: &RecordedCall, outermost: &Place) -> Option<Vec<Place>> {
        let (lane, time) = (self.lane_of(call.tid)?, self.time_of(call.ticks)?);
        let begun = &lane.calls[..lane.calls.partition_point(|call| call.start <= time)];
        let is_outermost = |call: &Call| call.end >= time && Some(call.function) == outermost.function_id;
        Some(self.places_of_call(lane, begun.iter().rposition(is_outermost)?).split_off(1))
    }

    /// The innermost calls that the timeline has at the time of `call`, if the recorder left them out of its chain. It
    /// does that with a patched function that can return unseen, whose events have the address of its second byte.
    fn open_calls_with_silent_exits(&self, call: &RecordedCall, chain: &[Place]) -> Vec<FunctionId> {
        let (Some(lane), Some(time)) = (self.lane_of(call.tid), self.time_of(call.ticks)) else { return Vec::new() };
        let begun = &lane.calls[..lane.calls.partition_point(|call| call.start <= time)];
        let Some(innermost) = begun.iter().rposition(|call| call.end >= time) else { return Vec::new() };
        let is_left_out = |&function: &FunctionId| {
            let second_byte = self.timeline.function(function).code.start.wrapping_add(1);
            self.names.function_at.get(&second_byte) == Some(&function)
                && !chain.iter().any(|place| place.function_id == Some(function))
        };
        let open = self.places_of_call(lane, innermost).into_iter().filter(|place| self.is_own(place));
        open.filter_map(|place| place.function_id).take_while(is_left_out).collect()
    }

    /// Where the program's own functions in `chain` may lack others between them. The first `passed` are not shown, and
    /// the next `shown` are.
    fn holes_in(&self, call: &RecordedCall, chain: &[Place], passed: usize, shown: usize) -> Vec<Hole> {
        let (finder, exact) = (Holes::at(self, call), self.exact_places(call).len());
        let (mut holes, mut unseen, mut own) = (Vec::new(), Vec::new(), 0);
        if call.may_hide_tail_call
            && let Some(first) = chain.iter().find(|place| !place.is_inlined)
        {
            unseen = finder.tail_callers_under(first);
        }
        let mut is_unknown = call.is_handlers_tail_call;
        for (index, place) in chain.iter().enumerate() {
            if index == exact {
                unseen.extend(self.open_calls_with_silent_exits(call, chain));
            }
            if index >= exact.max(1) {
                unseen.extend(finder.between(place, &chain[index - 1]));
            }
            if !self.is_own(place) {
                continue;
            }
            // Neither a missing wrapper nor what is missing under one would have been named.
            unseen.retain(|&id| own >= passed && self.forwarding_of(id) != Some(Forwarding::Wrapper));
            if own >= passed && (std::mem::take(&mut is_unknown) || !unseen.is_empty()) {
                let functions = unseen.drain(..).map(|id| self.timeline.function(id).name.clone()).collect();
                holes.push(Hole { under: own - passed, functions });
            }
            own += 1;
            if own == passed + shown {
                break;
            }
        }
        holes
    }

    pub(in crate::analyze) fn clue_of(&self, role: impl Into<Role>, call: &RecordedCall) -> Clue {
        let chain = self.places_of_recorded(call);
        let time = self.time_of(call.ticks);
        let bare = match self.lane_of(call.tid) {
            Some(lane) => clue(role, lane, time, Vec::new()),
            None => Clue { role: role.into(), tid: Some(call.tid.assume_outer()), time, ..Clue::default() },
        };
        let (clue, passed) = self.past_wrappers(&chain, bare);
        let mut holes = self.holes_in(call, &chain, passed, clue.places.len());
        holes.extend(clue.holes);
        holes.sort_by_key(|hole| hole.under);
        holes.dedup_by_key(|hole| hole.under);
        Clue { holes, ..clue }
    }

    /// The subject of a sentence, such as `fetch (called by main), in thread 12 "loader",`.
    pub(in crate::analyze) fn who(&self, clue: &Clue) -> String {
        if !clue.places.first().is_some_and(|place| self.is_own(place)) {
            return format!("Library code, in {},", clue.thread());
        }
        format!("{}, in {},", clue.function_and_caller(), clue.thread())
    }

    /// Such as `expire_idle (called by sweep) in thread 12 "reaper", 1.20 ms before the crash`.
    pub(in crate::analyze) fn account(&self, clue: &Clue) -> String {
        let when = clue.time.map(|time| format!(", {}", self.before_end(time))).unwrap_or_default();
        format!("{} in {}{when}", clue.function_and_caller(), clue.thread())
    }
}

impl Clue {
    /// Such as `release (called by sweep)`. The caller matters because many calls are made through a small helper.
    pub(in crate::analyze) fn function_and_caller(&self) -> String {
        let through = self.wrapper.as_ref().or(self.library_call.as_ref());
        let through = through.map(|name| format!(" through {}", source_name(name))).unwrap_or_default();
        // A function that the compiler has split, or an overload, would seem to be its own caller.
        let is_new = |(index, place): &(usize, &Place)| {
            source_name(&place.function) != source_name(&self.places[index - 1].function)
        };
        let caller = |(index, place): (usize, &Place)| {
            let relation = if self.hole_under(index).is_some() { "within" } else { "called by" };
            format!("{relation} {}", source_name(&place.function))
        };
        let callers: Vec<String> =
            self.places.iter().enumerate().skip(1).filter(is_new).take(self.helpers.max(1)).map(caller).collect();
        if callers.is_empty() || self.doer().is_none() {
            return self.function() + &through;
        }
        format!("{} ({}){through}", self.function(), callers.join(", "))
    }
}

/// A lead for each of a finding's events whose doer may be one of a few functions that the record lacks.
pub fn unseen_doers(finding: &Finding) -> impl Iterator<Item = Lead> {
    finding.evidence.iter().filter_map(|clue| {
        let hole = clue.hole_under(0).filter(|hole| (1..=MAX_UNSEEN_IN_LEAD).contains(&hole.functions.len()))?;
        let names: Vec<String> = hole.functions.iter().map(|name| source_name(name)).collect();
        let (role, names) = (&clue.role, names.join(" or by "));
        let message = format!(
            "The call marked \"{role}\" may have been made by {names}, which the recorder was not following then."
        );
        Some(Lead {
            kind: finding.kind,
            title: "a function that was not recorded".into(),
            message,
            evidence: Vec::new(),
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::history::Callees;
    use crate::model::timeline::SwitchedFunction;

    /// A release in the standard library, at a time when `append` had been switched off for `off_for` nanoseconds.
    /// `main` calls `fill`, which calls `append`. `adjust` changes what `append` calls.
    fn account(off_for: i64, unwound: &[&str], adjust: impl FnOnce(&mut Callees)) -> String {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let mut call = sketch.recorded(1, -1000, &["fill", "main"]);
        call.code_address = sketch.code("std::string::_M_mutate");
        call.unwound_callers = unwound.iter().map(|name| sketch.code(name)).collect();
        let (function, first_off) = (sketch.function("append"), -1000 - off_for);
        sketch.timeline.switched.push(SwitchedFunction { function, first_off, last_off: first_off, last_on: None });
        let [main, fill, append] = ["main", "fill", "append"].map(|name| sketch.code(name));
        let calling = |function, callee| Callees { function, targets: [callee].into(), ..Callees::default() };
        let mut of_append = Callees { function: append, has_other_targets: true, ..Callees::default() };
        adjust(&mut of_append);
        sketch.capture.inspection.history.call_graph = vec![calling(main, fill), calling(fill, append), of_append];
        sketch.case().clue_of("freed", &call).function_and_caller()
    }

    #[test]
    fn the_caller_of_a_function_that_was_off_is_not_the_doer() {
        assert_eq!(account(10, &[], |_| {}), "code within fill");
    }

    #[test]
    fn a_function_that_was_still_on_or_calls_nothing_leaves_no_hole() {
        assert_eq!(account(-10, &[], |_| {}), "fill (called by main)");
        assert_eq!(account(10, &[], |callees| callees.has_other_targets = false), "fill (called by main)");
    }

    #[test]
    fn a_namesake_is_not_told_as_the_caller() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let call = sketch.recorded(1, -1000, &["Index::add(int, int)", "Index::add(int)", "fill", "main"]);
        assert_eq!(sketch.case().clue_of("freed", &call).function_and_caller(), "Index::add (called by fill)");
    }

    #[test]
    fn a_handlers_tail_call_is_not_the_interrupted_functions() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let mut call = sketch.recorded(1, -1000, &["serve", "main"]);
        (call.code_address, call.is_handlers_tail_call) = (sketch.code("std::signal_return"), true);
        assert_eq!(sketch.case().clue_of("freed", &call).function_and_caller(), "code within serve");
    }

    #[test]
    fn a_function_that_may_have_returned_unseen_leaves_a_hole() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let mut call = sketch.recorded(1, -1000, &["main"]);
        call.code_address = sketch.code("std::string::_M_mutate");
        sketch.ran(1, "main", -5000, None);
        sketch.ran(1, "append", -2000, Some(-500));
        let (entry, function) = (sketch.code("append"), sketch.function("append"));
        sketch.names.function_at.insert(entry + 1, function);
        assert_eq!(sketch.case().clue_of("freed", &call).function_and_caller(), "code within main");
    }

    #[test]
    fn a_function_that_left_by_a_tail_call_comes_before_its_callers_frame() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let mut call = sketch.recorded(1, -1000, &["std::grow", "fill", "main"]);
        call.code_address = sketch.code("std::throw_length_error");
        call.unwound_callers = vec![sketch.code("std::grow"), sketch.code("main")];
        assert_eq!(sketch.case().clue_of("thrown", &call).function_and_caller(), "fill (called by main)");
    }

    #[test]
    fn a_function_that_is_known_only_by_its_entry_has_no_line() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let mut call = sketch.recorded(1, -1000, &["fill", "main"]);
        call.code_address = sketch.code("std::grow");
        sketch.names.places.iter_mut().for_each(|place| place.line = Some(5));
        assert_eq!(sketch.case().clue_of("freed", &call).places[0].line, None);
    }

    #[test]
    fn an_unwound_stack_names_the_function_that_was_off() {
        assert_eq!(account(10, &["append"], |_| {}), "append (called by fill)");
        assert_eq!(account(10, &["append", "fill"], |_| {}), "append (called by fill)");
    }
}
