//! Who may last have touched what a thread waits for. The code says which functions use it, and the rings when those ran.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::thread_words::{listed, spoken};
use super::wait_graph::Thread;
use crate::analyze::case::{Case, clue};
use crate::model::findings::{Clue, Hole};
use crate::model::inspection::loops::Use;
use crate::model::timeline::{End, FunctionId, Lane, Nanos, Place};
use crate::model::waiting::ResourceKind;

const MAX_TOUCHES: usize = 2;
const MAX_OTHERS: usize = 3;
/// How many of each thread's latest calls of such functions are looked at.
const CALLS_OF_THREAD: usize = 64;

/// A finished call of a function that has a use.
struct Touch<'a> {
    code: &'a Use,
    lane: &'a Lane,
    end: Nanos,
    /// The program's own functions, from the one that has the use outwards.
    places: Vec<Place>,
}

impl Touch<'_> {
    fn functions(&self) -> Vec<Option<FunctionId>> {
        self.places.iter().take(2).map(|place| place.function_id).collect()
    }
}

impl Case<'_> {
    /// The program's own places at a use, innermost first. Only the last is sure to have run if the function has.
    fn places_of_use(&self, code: &Use) -> Vec<&Place> {
        self.places_at(code.code_address).iter().filter(|place| self.is_own(place)).collect()
    }

    /// Whether the thread is in, or has been in, a function with code that can end the wait.
    pub(in crate::analyze) fn may_end_wait(&self, thread: Thread, uses: &[Use]) -> bool {
        let enders = uses.iter().filter(|each| each.can_end_wait);
        let enders: Vec<FunctionId> =
            enders.filter_map(|each| self.names.function_holding(each.code_address)).collect();
        let is_on_stack = thread
            .frames()
            .iter()
            .any(|frame| self.timeline.place(frame).function_id.is_some_and(|id| enders.contains(&id)));
        is_on_stack || !enders.is_empty() && thread.lane.calls.iter().any(|call| enders.contains(&call.function))
    }
}

/// The latest calls that may have touched the object, latest first, and when the last of the waiter's own earlier rounds
/// ended. Those say nothing that its stack does not, and are left out.
fn touches<'a>(waiter: Thread<'a>, uses: &'a [Use]) -> (Vec<Touch<'a>>, Option<Nanos>) {
    let case = waiter.case;
    let mut ranked: Vec<&Use> = uses.iter().collect();
    ranked.sort_by_key(|each| (each.object.is_some(), each.can_end_wait));
    let by_function: FxHashMap<FunctionId, &Use> =
        ranked.into_iter().filter_map(|each| Some((case.names.function_holding(each.code_address)?, each))).collect();
    let mut all = Vec::new();
    for lane in case.timeline.lanes.iter().filter(|lane| !by_function.is_empty() && !lane.has_own_clock()) {
        let finished = lane.calls.iter().enumerate().rev().filter(|(_, call)| call.ended != End::Open);
        let using = finished.filter_map(|(index, call)| Some((index, call, *by_function.get(&call.function)?)));
        for (index, call, code) in using.take(CALLS_OF_THREAD) {
            let callers = case.places_of_call(lane, index).into_iter().skip(1).filter(|place| case.is_own(place));
            let places: Vec<Place> =
                case.places_of_use(code).last().copied().cloned().into_iter().chain(callers).collect();
            all.push(Touch { code, lane, end: call.end, places });
        }
    }
    let waiting_in: Vec<_> = waiter.own_places(0).map(|(_, place)| place.function_id).collect();
    let is_own_round = |touch: &mut Touch| {
        touch.lane.tid == waiter.lane.tid
            && waiting_in.windows(touch.functions().len()).any(|run| run == touch.functions())
    };
    all.retain(|touch| !touch.places.is_empty());
    let last_round = all.extract_if(.., is_own_round).map(|touch| touch.end).max();
    // A use that may be of another object counts only if no use of its kind is known to be of this one.
    let is_known =
        |can_end_wait: bool| uses.iter().any(|each| each.object.is_some() && each.can_end_wait == can_end_wait);
    let has_known = all.iter().any(|touch| touch.code.object.is_some());
    all.retain(|Touch { code, .. }| code.object.is_some() || !has_known || code.can_end_wait && !is_known(true));
    all.sort_by_key(|touch| std::cmp::Reverse(touch.end));
    let mut latest: Vec<Touch> = Vec::new();
    for touch in all {
        let is_first_ender = touch.code.can_end_wait && latest.iter().all(|later| !later.code.can_end_wait);
        if (latest.len() < MAX_TOUCHES || is_first_ender)
            && latest.iter().all(|later| later.functions() != touch.functions())
        {
            latest.push(touch);
        }
    }
    (latest, last_round)
}

/// Such as ``a call of sem_post on `slots` ``.
fn deed(code: &Use) -> String {
    match (&code.call, &code.object) {
        (Some(call), Some(object)) => format!("a call of {call} on `{object}`"),
        (Some(call), None) => format!("a call of {call}"),
        (None, object) => format!("a store to `{}`", object.as_deref().unwrap_or_default()),
    }
}

/// What the uses that were found for a wait are of.
fn object_of(waiter: Thread) -> &'static str {
    match waiter.awaited_kind() {
        Some(ResourceKind::Unpark) => "what it waits for",
        Some(ResourceKind::Condition) => "it or its mutex",
        _ => "it",
    }
}

/// Sentences on the code that uses what `waiter` waits for, each after a space.
pub fn tell(waiter: Thread, uses: &[Use], evidence: &mut Vec<Clue>) -> String {
    tell_since(waiter, uses, None, evidence)
}

/// The same, less the calls that had ended by the time `since`, when something more telling happened to the object.
pub fn tell_since(waiter: Thread, uses: &[Use], since: Option<Nanos>, evidence: &mut Vec<Clue>) -> String {
    let (case, (all, last_round)) = (waiter.case, touches(waiter, uses));
    let touches: Vec<&Touch> = all.iter().filter(|touch| Some(touch.end) >= since).collect();
    let other = if last_round > touches.first().map(|touch| touch.end) { " other" } else { "" };
    let latest = format!("The last{other} function on record that may have touched {} is", object_of(waiter));
    let mut sentences = String::new();
    for (rank, Touch { code, lane, end, places }) in touches.iter().enumerate() {
        // A function that was switched off is missing between the recorded calls.
        let holes =
            if case.timeline.switched.is_empty() { Vec::new() } else { vec![Hole { under: 1, functions: Vec::new() }] };
        let ran = Clue { holes, ..clue("ran", lane, Some(*end), case.own_places(places)) };
        let thread = if lane.has_exited { format!("{}, which has exited", ran.thread()) } else { ran.thread() };
        let inlined = case
            .places_of_use(code)
            .first()
            .filter(|place| place.function_id != places[0].function_id)
            .map(|place| spoken(place));
        let within = inlined.map(|name| format!(" (within {name})")).unwrap_or_default();
        let callers = places.get(1).map(|caller| {
            format!(" ({} {})", if ran.holes.is_empty() { "called by" } else { "within" }, spoken(caller))
        });
        sentences += &format!(
            " {} {}{} in {thread}; its code has {}{within}, and it ran until {}.",
            if rank == 0 { latest.as_str() } else { "Before that came" },
            spoken(&places[0]),
            callers.unwrap_or_default(),
            deed(code),
            case.before_end(*end),
        );
        evidence.push(ran);
    }
    sentences + &tell_other_code(waiter, uses, &all)
}

/// The few other functions that can end the wait. Where there are none and the rings have no user, those that use it.
fn tell_other_code(waiter: Thread, uses: &[Use], touches: &[Touch]) -> String {
    let case = waiter.case;
    let told = touches
        .iter()
        .flat_map(|touch| case.places_of_use(touch.code))
        .chain(waiter.own_places(0).map(|(_, place)| place));
    let told: Vec<_> = told.map(|place| place.function_id).collect();
    let has_enders = uses.iter().any(|each| each.can_end_wait);
    let is_sure =
        !has_enders || !touches.is_empty() || uses.iter().any(|each| each.can_end_wait && each.object.is_some());
    let wanted = uses.iter().filter(|each| each.object.is_some() == is_sure);
    let wanted = wanted.filter(|each| each.can_end_wait || !has_enders && touches.is_empty());
    let places = wanted.filter_map(|each| case.places_of_use(each).first().copied());
    let names: BTreeSet<String> = places.filter(|place| !told.contains(&place.function_id)).map(spoken).collect();
    if !(1..=MAX_OTHERS).contains(&names.len()) {
        return String::new();
    }
    let deed = if !has_enders {
        &format!("uses {}", object_of(waiter))
    } else if !is_sure {
        "ends waits of this kind"
    } else if uses.iter().all(|each| each.call.is_none()) {
        "can change it"
    } else {
        "could end the wait"
    };
    format!(" Other code that {deed} is in {}.", listed(names.into_iter().collect()))
}
