//! The calls that ran shortly before the end and rarely or never earlier. They accuse nobody, so they are no findings.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::case::{Case, clue};
use crate::model::facts::Ending;
use crate::model::findings::UnusualCall;
use crate::model::timeline::{Call, End, Lane};

const MAX_SHOWN: usize = 4;
const MAX_CALLEES: usize = 3;
/// A function is rare if the record holds no more calls of it than this.
const MAX_CALLS: u32 = 2;
/// A call can only stand out against earlier ones: at least this many, and at least a quarter of all.
const MIN_EARLIER: usize = 100;

/// The unusual calls, latest first. A process that is in no trouble has none.
pub fn find(case: &Case, has_findings: bool) -> Vec<UnusualCall> {
    let timeline = case.timeline;
    if timeline.fault.or(timeline.signal).is_none() && timeline.ending == Ending::Evident && !has_findings {
        return Vec::new();
    }
    let lanes: Vec<&Lane> = timeline.lanes.iter().filter(|lane| !lane.has_own_clock()).collect();
    let mut counts = vec![0u32; timeline.functions.len()];
    lanes.iter().flat_map(|lane| &lane.calls).for_each(|call| counts[call.function.index()] += 1);
    // A function that the budget switched off has calls that the record lacks.
    timeline.switched.iter().for_each(|each| counts[each.function.index()] += MAX_CALLS + 1);
    let is_rare = |call: &Call| {
        let function = timeline.function(call.function);
        counts[call.function.index()] <= MAX_CALLS
            && call.ended != End::Open
            && !function.is_label()
            && !function.is_standard_library()
    };

    let total: usize = lanes.iter().map(|lane| lane.calls.len()).sum();
    let calls_before =
        |time| lanes.iter().map(|lane| lane.calls.partition_point(|call| call.start < time)).sum::<usize>();
    let mut groups: Vec<(&Lane, Vec<usize>)> =
        lanes.iter().flat_map(|&lane| rare_groups(lane, is_rare).into_iter().map(move |group| (lane, group))).collect();
    groups.sort_by_key(|(lane, group)| Reverse(lane.calls[group[0]].start));
    let mut shown = FxHashSet::default();
    let latest = groups.into_iter().filter(|(lane, group)| shown.insert(lane.calls[group[0]].function));
    let stands_out =
        |(lane, group): &(&Lane, Vec<usize>)| calls_before(lane.calls[group[0]].start) >= MIN_EARLIER.max(total / 4);
    let describe = |(lane, group): (&Lane, Vec<usize>)| {
        let call = &lane.calls[group[0]];
        let callees = group[1..]
            .iter()
            .take(MAX_CALLEES)
            .map(|&index| timeline.function(lane.calls[index].function).name.clone());
        UnusualCall {
            call: clue("ran", lane, Some(call.start), case.own_places(&case.places_of_call(lane, group[0]))),
            earlier_calls: counts[call.function.index()] - 1,
            rare_callees: callees.collect(),
        }
    };
    latest.take(MAX_SHOWN).take_while(stands_out).map(describe).collect()
}

/// The indices of a lane's rare calls. One that lies within another is in that one's group.
fn rare_groups(lane: &Lane, is_rare: impl Fn(&Call) -> bool) -> Vec<Vec<usize>> {
    // Where only slow calls are kept, a common function shows as seldom as a rare one.
    let start = lane.detail_start().unwrap_or(i64::MIN);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, call) in
        lane.calls_before_dying().iter().enumerate().filter(|(_, call)| call.start >= start && is_rare(call))
    {
        match groups.last_mut().filter(|group| call.start < lane.calls[group[0]].end) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}
