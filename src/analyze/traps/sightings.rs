//! How findings speak of what a trap saw.

use super::runs::Trapped;
use crate::analyze::case::Case;
use crate::analyze::words::names::called_name;
use crate::base::runtime_code::is_machinery;
use crate::model::findings::{Clue, Hole, Role};
use crate::model::inspection::Pattern;
use crate::model::inspection::sighting::Sighting;
use crate::model::inspection::watch::Content;
use crate::model::timeline::{FunctionId, Place};

impl Case<'_> {
    fn places_of_sighting(&self, sighting: &Sighting) -> Vec<&Place> {
        let places = sighting.code.iter().flat_map(|&address| self.places_at(address));
        places.filter(|place| !is_machinery(&place.function)).collect()
    }

    /// A clue with no places. One of a later run has no tid, so that nothing marks it in the reported run's timeline.
    fn bare_clue(&self, role: impl Into<Role>, trapped: Trapped, sighting: &Sighting) -> Clue {
        let interpreted: Vec<Place> = sighting.interpreted.iter().map(Place::from).collect();
        let interpreted_caller =
            Place::first_interpreted(interpreted.iter()).map(|index| interpreted[index].clone().into());
        let bare = Clue { role: role.into(), interpreted_caller, ..Clue::default() };
        if trapped.later.is_some() {
            let (thread_name, time) = (sighting.thread_name.clone(), sighting.time);
            return Clue { run: trapped.later, thread_name, time, ..bare };
        }
        let lane = self.lane_of(sighting.tid);
        let (tid, thread_name) =
            (lane.map_or(sighting.tid.assume_outer(), |lane| lane.tid), lane.and_then(|lane| lane.name.clone()));
        Clue { tid: tid.known(), thread_name, time: self.time_of(sighting.ticks), ..bare }
    }

    /// Marks the doer as unknown if the program's innermost frame made a call through a pointer. Where only libraries are
    /// on the stack, such a call may have led to a function of the program that has left by a jump.
    fn with_hole(&self, sighting: &Sighting, mut clue: Clue) -> Clue {
        let is_doer = |place: &Place| {
            self.is_own(place)
                || clue
                    .places
                    .first()
                    .is_some_and(|first| first.is_in_interpreter && first.function_id == place.function_id)
        };
        let innermost_own = sighting.code.iter().position(|&address| self.places_at(address).iter().any(is_doer));
        if innermost_own.is_none() && !sighting.blind_calls.is_empty() {
            clue.places.clear();
        }
        if innermost_own.is_some_and(|index| sighting.blind_calls.contains(&index)) && clue.wrapper.is_none() {
            clue.holes.insert(0, Hole::default());
        }
        clue
    }

    /// A clue on an access to memory.
    pub(super) fn clue_of_access(&self, role: &str, trapped: Trapped, sighting: &Sighting) -> Clue {
        let bare = self.bare_clue(role, trapped, sighting);
        self.with_hole(sighting, self.with_own_places(&self.places_of_sighting(sighting), bare))
    }

    /// A clue on an allocation or a release, which passes over the allocator's wrappers.
    pub(super) fn clue_of_heap_call(&self, role: impl Into<Role>, trapped: Trapped, sighting: &Sighting) -> Clue {
        let (clue, _) = self.past_wrappers(self.places_of_sighting(sighting), self.bare_clue(role, trapped, sighting));
        self.with_hole(sighting, clue)
    }

    /// Such as `set_name (called by main), in strcpy,`. `clue` is the sighting's.
    pub(super) fn actor(&self, clue: &Clue, sighting: &Sighting) -> String {
        let places = self.places_of_sighting(sighting);
        let mut native = places.iter().take_while(|place| !place.ends_native_calls());
        let called = native.position(|place| self.is_own(place)).and_then(|own| places[..own].last());
        match called.filter(|place| !place.is_nameless && !place.is_inlined) {
            Some(called) => format!("{}, in {},", clue.function_and_caller(), called_name(called)),
            None => clue.function_and_caller(),
        }
    }

    /// The program's innermost function in a sighting.
    pub(super) fn doer_of(&self, sighting: &Sighting) -> Option<FunctionId> {
        self.own_among(self.places_of_sighting(sighting), 1).first()?.function_id
    }
}

/// Such as `null`, `text` or `0x1092`. Text is never quoted, since a word of it tells little and may be secret.
pub fn spelled(content: Content) -> String {
    const LARGEST_DECIMAL: u64 = 1 << 20;
    match (content.pattern, content.value) {
        (Pattern::Zero, _) => "null".into(),
        (Pattern::Text, _) => "text".into(),
        (Pattern::Decimal, Some(value)) => format!("the double {:?}", f64::from_bits(value)),
        (_, Some(value)) if (value as i64).unsigned_abs() < LARGEST_DECIMAL => (value as i64).to_string(),
        (_, Some(value)) => format!("{value:#x}"),
        (_, None) if content.is_address => "an address".into(),
        (_, None) => "a value".into(),
    }
}
