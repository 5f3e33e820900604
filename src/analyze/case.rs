//! What every kind of finding works from, and the clues for a thread's final stack.

use super::blame::Authorship;
use super::cause_of_end::CauseOfEnd;
use crate::base::duration::duration;
use crate::model::capture::{Capture, Recording};
use crate::model::facts::Signal;
use crate::model::findings::{Clue, Role};
use crate::model::ids::InnerTid;
use crate::model::inspection::{AbortMessage, Check, Holder, Inspection, LastWords, Operand};
use crate::model::names::Names;
use crate::model::timeline::{Call, Lane, Nanos, Place, Timeline};

/// How many functions a clue lists: its own, and the nearest callers.
pub const MAX_PLACES: usize = 4;

pub struct Case<'a> {
    pub timeline: &'a Timeline,
    pub capture: &'a Capture,
    pub inspection: &'a Inspection,
    pub names: &'a Names,
    /// The other processes that were read at the same moment, and bear on this one.
    pub relatives: &'a [Case<'a>],
    pub cause_of_end: CauseOfEnd,
    authorship: Authorship,
}

impl<'a> Case<'a> {
    pub fn new(timeline: &'a Timeline, capture: &'a Capture, names: &'a Names, authorship: Authorship) -> Self {
        let cause_of_end = CauseOfEnd::of(timeline);
        Self { timeline, capture, inspection: &capture.inspection, names, relatives: &[], cause_of_end, authorship }
    }

    pub fn with_relatives(self, relatives: &'a [Self]) -> Self {
        Self { relatives, ..self }
    }

    /// The time of a reading of the clock of coretrace's own recorder.
    pub fn time_of(&self, ticks: u64) -> Option<Nanos> {
        let own = self.capture.recordings.iter().position(Recording::is_native)?;
        Some(self.timeline.scales.get(own)?.time_of(ticks).min(0))
    }

    /// The first lane of the thread that the process knows by this tid. A live thread goes before an exited namesake.
    pub fn lane_of(&self, inner_tid: InnerTid) -> Option<&'a Lane> {
        self.timeline.lanes.iter().find(|lane| lane.inner_tid == inner_tid)
    }

    /// The inlined functions at one of the inspection's code addresses, innermost first, and then the function itself.
    pub fn places_at(&self, code_address: u64) -> &'a [Place] {
        let places = self.names.addresses.get(&code_address).map_or(0..0, |resolved| resolved.places.clone());
        &self.names.places[places.start as usize..places.end as usize]
    }

    /// The signal that the process died of. If a handler for a fault went on to raise another, it is still the fault.
    pub fn fatal_signal(&self) -> Option<Signal> {
        self.timeline.fault.or(self.timeline.signal)
    }

    /// The faulting instruction's bad pointer, index or divisor.
    pub fn operand(&self) -> Option<&'a Operand> {
        self.inspection.instruction.as_ref()?.operand.as_ref()
    }

    /// The places of a thread's final stack, innermost first.
    pub fn final_places<'lane>(
        &self,
        lane: &'lane Lane,
    ) -> impl DoubleEndedIterator<Item = &'a Place> + use<'a, 'lane> {
        let timeline = self.timeline;
        lane.stack.iter().flat_map(|stack| &stack.frames).map(move |frame| timeline.place(frame))
    }

    /// The variable or field that had the bad value at this address.
    pub fn holder_at(&self, address: u64) -> Option<&'a Holder> {
        let operand = self.inspection.instruction.iter().flat_map(|instruction| &instruction.operand);
        let of_release = self.inspection.bad_release.iter().flat_map(|release| &release.holders);
        of_release.chain(operand.flat_map(|operand| &operand.holders)).find(|holder| holder.address == Some(address))
    }

    pub fn is_own(&self, place: &Place) -> bool {
        self.authorship.is_own(place)
    }

    pub fn is_of_library(&self, place: &Place) -> bool {
        self.authorship.is_of_library(place)
    }

    /// Gives a clue the program's own places from a chain of callers, which is innermost first.
    pub fn with_own_places(&self, chain: &[&Place], clue: Clue) -> Clue {
        let places = self.own_places(chain.iter().copied());
        Clue { holes: self.callbacks_in(chain, 0, places.len()), places, ..clue }
    }

    /// The first few of `places` that are the program's own. If none is, the first stands in.
    pub fn own_places<'b>(&self, places: impl IntoIterator<Item = &'b Place>) -> Vec<Place> {
        let mut places = places.into_iter().peekable();
        let first = places.peek().copied();
        let own: Vec<Place> = self.own_among(places, MAX_PLACES).into_iter().cloned().collect();
        if own.is_empty() { first.into_iter().cloned().collect() } else { own }
    }

    /// Up to `limit` of the program's own places in a chain of callers, as far as interpreted code. If there is none, the
    /// interpreter's places stand in, since a native function further out has had no part in the call.
    pub fn own_among<'b>(&self, chain: impl IntoIterator<Item = &'b Place>, limit: usize) -> Vec<&'b Place> {
        let (mut own, mut of_interpreter) = (Vec::new(), Vec::new());
        for place in chain {
            if self.is_own(place) {
                own.push(place);
            } else if place.is_in_interpreter && !place.is_standard_library() && of_interpreter.len() < limit {
                of_interpreter.push(place);
            }
            if own.len() == limit || place.ends_native_calls() {
                break;
            }
        }
        if own.is_empty() { of_interpreter } else { own }
    }

    /// Where a thread was at the end, from its blamed frame outwards.
    pub fn final_clue(&self, role: impl Into<Role>, lane: &Lane) -> Clue {
        self.clue_from(role, lane, lane.stack.as_ref().and_then(|stack| stack.blamed).unwrap_or(0))
    }

    /// Where a thread was at the end, from the frame with the index `first` outwards.
    pub fn clue_from(&self, role: impl Into<Role>, lane: &Lane, first: usize) -> Clue {
        let time = lane.has_crashed.then_some(0);
        let Some(stack) = &lane.stack else { return clue(role, lane, time, Vec::new()) };
        let is_interpreted = stack.frames.get(first).is_some_and(|frame| self.timeline.place(frame).language.is_some());
        // Only machine code can fault, so a crash beneath interpreted code is the interpreter's.
        let frames =
            &stack.frames[if is_interpreted && lane.has_crashed { stack.innermost_under(first) } else { first }..];
        let chain = frames.iter().take(256).map(|frame| self.timeline.place(frame));
        if is_interpreted && !lane.has_crashed {
            let callers = chain
                .enumerate()
                .filter(|(index, place)| *index == 0 || place.language.is_some() && !place.is_of_runtime());
            return clue(role, lane, time, callers.map(|(_, place)| place.clone()).take(MAX_PLACES).collect());
        }
        let interpreted_caller =
            self.timeline.first_interpreted(frames).map(|index| self.timeline.place(&frames[index]).clone().into());
        let bare = Clue { interpreted_caller, ..clue(role, lane, time, Vec::new()) };
        if lane.has_crashed && self.has_failed_heap_check() {
            return self.past_wrappers(chain, bare).0;
        }
        self.with_own_places(&Vec::from_iter(chain), bare)
    }

    /// Whether the allocator aborted. A wrapper that faults or aborts by itself is named as any function is.
    pub fn has_failed_heap_check(&self) -> bool {
        matches!(self.inspection.last_words, Some(LastWords::Abort(AbortMessage { check: Check::Heap, .. })))
    }

    /// The function of a lane's call and then its callers, each with the line at which it begins.
    pub fn places_of_call(&self, lane: &Lane, index: usize) -> Vec<Place> {
        let mut depth = lane.calls[index].depth + 1;
        let is_caller = |call: &&Call| call.depth < depth && std::mem::replace(&mut depth, call.depth) > 0;
        let chain = lane.calls[..=index].iter().rev().filter(is_caller).take(lane.calls[index].depth as usize + 1);
        chain.map(|call| self.timeline.place_of(call.function, lane.follows_branches())).collect()
    }

    /// Such as `73 µs before the crash`.
    pub fn before_end(&self, time: Nanos) -> String {
        format!("{} before {}", duration(time.unsigned_abs()), self.timeline.end_name())
    }
}

pub fn clue(role: impl Into<Role>, lane: &Lane, time: Option<Nanos>, places: Vec<Place>) -> Clue {
    Clue { role: role.into(), tid: lane.tid.known(), thread_name: lane.name.clone(), time, places, ..Clue::default() }
}

impl Clue {
    /// Puts in front a function that left by a jump, and so has no frame.
    pub(super) fn add_jumper(&mut self, jumper: Place) {
        self.places.insert(0, jumper);
        self.holes.iter_mut().for_each(|hole| hole.under += 1);
    }
}
