//! Where the bad value came from a global: the last function in the timeline that has code to store it there.
//!
//! The ring shows that the function ran, and not that it took the branch with the store, so it is only a suspect.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::bad_operand::holder_name;
use super::case::{Case, clue};
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::Store;
use crate::model::timeline::{Call, End, FunctionId, Lane, Nanos, Place};

/// With more candidates than this and none in the timeline, a list of them would not help.
const MAX_LISTED: usize = 3;

pub fn find(case: &Case) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

fn finding(case: &Case) -> Option<Finding> {
    let operand = case.inspection.instruction.as_ref()?.operand.as_ref()?;
    let global = holder_name(operand.holders.iter().find(|holder| holder.is_global)?)?;
    // Where a function has several stores, the one with the very value says most.
    let mut stores = operand.stores.clone();
    stores.sort_by_key(|store| store.stores_the_value);
    let function_of = |store: &Store| case.names.function_holding(store.code_address);
    let writers: FxHashMap<FunctionId, Store> =
        stores.iter().filter_map(|store| Some((function_of(store)?, *store))).collect();

    let lanes = case.timeline.lanes.iter().filter(|lane| !lane.has_own_clock() && !writers.is_empty());
    let latest = lanes
        .filter_map(|lane| Some((lane, last_call(lane, &writers)?)))
        .max_by_key(|&(lane, index)| time_of(&lane.calls[index]));
    let (mut message, evidence) = match latest {
        Some((lane, index)) => that_ran(case, &global, lane, index, writers[&lane.calls[index].function]),
        None => unseen(case, &global, &stores)?,
    };
    message.extend(caveat(case, &writers, latest.map(|(lane, index)| time_of(&lane.calls[index]))));
    let title = match latest {
        Some(_) => format!("{} stored to {global}", evidence[0].function()),
        None => format!("the code that sets {global}"),
    };
    Some(Finding { kind: FindingKind::StoreToGlobal, certainty: Certainty::Suspect, title, message, evidence })
}

/// A sentence on the writers that the budget had switched off, since they may have stored after the last recorded call.
fn caveat(case: &Case, writers: &FxHashMap<FunctionId, Store>, last_call: Option<Nanos>) -> Option<String> {
    let since = last_call.unwrap_or(Nanos::MIN);
    let off = case
        .timeline
        .switched
        .iter()
        .filter(|each| writers.contains_key(&each.function) && each.off_from(since).is_some());
    let names: Vec<_> = off.map(|each| short_name(&case.timeline.function(each.function).name).to_string()).collect();
    let (has, it) = if names.len() == 1 { ("has", "it") } else { ("have", "they") };
    let when = if last_call.is_some() { "later, " } else { "" };
    (!names.is_empty()).then(|| {
        format!(
            " The budget had switched off {}, which {has} such code, so {it} may have run {when}unseen.",
            names.join(", ")
        )
    })
}

/// A call that is still open may have stored at any time, so it counts from its start.
fn time_of(call: &Call) -> Nanos {
    if call.ended == End::Open { call.start } else { call.end }
}

fn last_call(lane: &Lane, writers: &FxHashMap<FunctionId, Store>) -> Option<usize> {
    // The call that crashed has often not reached its store, as in `head = head->next`.
    let crashed = lane.calls.iter().rposition(|call| call.ended == End::Open).filter(|_| lane.has_crashed);
    let calls = lane
        .calls
        .iter()
        .enumerate()
        .filter(|&(index, call)| writers.contains_key(&call.function) && Some(index) != crashed);
    calls.max_by_key(|(_, call)| time_of(call)).map(|(index, _)| index)
}

fn that_ran(case: &Case, global: &str, lane: &Lane, index: usize, store: Store) -> (String, Vec<Clue>) {
    let call = &lane.calls[index];
    let callers = case.places_of_call(lane, index);
    let places = case.own_places(case.places_at(store.code_address).iter().chain(&callers[1..]));
    let stored = clue("stored", lane, Some(time_of(call)), places);
    let what = if store.stores_the_value { "that value" } else { "a value" };
    let recorded = short_name(&callers[0].function);
    let ran = if recorded == stored.function() { "it".into() } else { format!("it, inlined in {recorded},") };
    let when = if call.ended == End::Open { format!("has been running {ran} since") } else { format!("ran {ran}") };
    let message = format!(
        "{} has code to store {what} in {global}, and is the last such function in the timeline: {} {when} {}.",
        stored.function(),
        stored.thread(),
        case.before_end(time_of(call)),
    );
    (message, vec![stored])
}

/// The message and the clues where no writer has a call in the timeline. `None` unless the code leaves few candidates.
fn unseen(case: &Case, global: &str, stores: &[Store]) -> Option<(String, Vec<Clue>)> {
    let mut seen = BTreeSet::new();
    let crashed_in = case.places_at(case.inspection.instruction.as_ref()?.pc).last()?;
    let places = stores.iter().rev().map(|store| case.own_places(case.places_at(store.code_address)));
    let is_new = |places: &Vec<Place>| {
        places.first().is_some_and(|place| place.function != crashed_in.function && seen.insert(place.function.clone()))
    };
    let clues: Vec<Clue> =
        places.filter(is_new).map(|places| Clue { role: "may store".into(), places, ..Clue::default() }).collect();
    let functions: Vec<String> = clues.iter().map(Clue::function).collect();
    let message = format!(
        "{} {} code to store to {global}. No such call is on record: it may be older than the rings, or the global may never have been set.",
        functions.join(" and "),
        if clues.len() == 1 { "has" } else { "have" },
    );
    (1..=MAX_LISTED).contains(&clues.len()).then_some((message, clues))
}
