//! The calls that ran shortly before the end and rarely or never earlier. They accuse nobody, so they are no findings.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::case::{Case, clue};
use crate::model::facts::Ending;
use crate::model::findings::UnusualCall;
use crate::model::timeline::{Call, End, Lane, Nanos, Timeline};

const MAX_SHOWN: usize = 4;
const MAX_CALLEES: usize = 3;
/// A function is rare if the record holds no more calls of it than this.
const MAX_CALLS: u32 = 2;
/// A call can only stand out against earlier ones: at least this many, and at least a quarter of all.
const MIN_EARLIER: usize = 100;
/// Where more of a thread's last `MIN_EARLIER` calls were rare, it was doing one new thing after another, as at start-up.
const MAX_RARE_IN_ROUTINE: usize = 10;

/// The unusual calls, latest first. A process that is in no trouble has none.
pub fn find(case: &Case, has_findings: bool) -> Vec<UnusualCall> {
    let timeline = case.timeline;
    if case.fatal_signal().is_none() && timeline.ending == Ending::Evident && !has_findings {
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
    let start_up_end = end_of_start_up(timeline, &lanes);
    let stands_out = |(lane, group): &(&Lane, Vec<usize>)| {
        let start = lane.calls[group[0]].start;
        start >= start_up_end && calls_before(start) >= MIN_EARLIER.max(total / 4)
    };
    let breaks_routine = |(lane, group): &(&Lane, Vec<usize>)| {
        let earlier = &lane.calls[group[0].saturating_sub(MIN_EARLIER)..group[0]];
        earlier.iter().filter(|call| is_rare(call)).count() <= MAX_RARE_IN_ROUTINE
    };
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
    latest.take_while(stands_out).filter(breaks_routine).take(MAX_SHOWN).map(describe).collect()
}

/// A time before which the program was still starting, whatever the count of calls says. The initialisers of globals run
/// before `main`. And once the budget has switched functions off, the record lacks most calls, so that the time since
/// then must stand in for their count.
fn end_of_start_up(timeline: &Timeline, lanes: &[&Lane]) -> Nanos {
    let calls = || lanes.iter().flat_map(|lane| &lane.calls);
    let main = calls().find(|call| call.depth == 0 && timeline.function(call.function).name == "main");
    let first_off = timeline.switched.iter().map(|each| each.first_off).min();
    let last_call = lanes.iter().filter_map(|lane| Some(lane.calls.last()?.start)).max();
    let quarter = first_off.zip(last_call).map(|(first, last)| first.saturating_add(last.saturating_sub(first) / 4));
    main.map(|main| main.start).max(quarter).unwrap_or(Nanos::MIN)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::timeline::SwitchedFunction;

    /// Thread 1 runs each of `steps` as often as it says, a microsecond apart from `start` on.
    fn run(sketch: &mut Sketch, start: Nanos, steps: &[(&str, usize)]) {
        let names = steps.iter().flat_map(|&(name, count)| std::iter::repeat_n(name, count));
        names.zip((start..).step_by(1000)).for_each(|(name, time)| sketch.ran(1, name, time, Some(time + 10)));
    }

    fn unusual(sketch: &Sketch) -> Vec<String> {
        find(&sketch.case(), true).iter().map(|unusual| unusual.call.function()).collect()
    }

    #[test]
    fn start_up_ends_by_the_clock_once_functions_are_switched_off() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        run(&mut sketch, -900_000_000, &[("serve", 300), ("load_rules", 1)]);
        run(&mut sketch, -1_000_000, &[("flush", 20), ("reload", 1)]);
        assert_eq!(unusual(&sketch), ["reload", "load_rules"]);
        let (function, first_off) = (sketch.function("serve"), -899_800_000);
        sketch.timeline.switched.push(SwitchedFunction { function, first_off, last_off: first_off, last_on: None });
        assert_eq!(unusual(&sketch), ["reload"]);
    }

    #[test]
    fn an_initialiser_is_start_up_however_much_ran_before_it() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        run(&mut sketch, -900_000, &[("register", 300), ("build_table", 1)]);
        assert_eq!(unusual(&sketch), ["build_table"]);
        sketch.ran(1, "main", -1000, None);
        assert!(unusual(&sketch).is_empty());
    }

    #[test]
    fn nothing_stands_out_in_a_long_row_of_first_calls() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let names: Vec<String> = (0..40).map(|number| format!("set_up_{number}")).collect();
        run(&mut sketch, -9_000_000, &names.iter().map(|name| (name.as_str(), 1)).collect::<Vec<_>>());
        run(&mut sketch, -8_000_000, &[("copy", 70), ("set_up_last", 1)]);
        assert!(unusual(&sketch).is_empty());
        run(&mut sketch, -7_000_000, &[("copy", 100), ("reload", 1)]);
        assert_eq!(unusual(&sketch), ["reload"]);
    }
}
