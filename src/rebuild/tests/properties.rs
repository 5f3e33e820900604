//! Generates call trees, records them as a recorder would, damages the ring, and checks what is rebuilt.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::capture::{
    Capture, Clock, Event, EventKind, History, OpenCall, Recording, Shadow, SlowCall, SlowCalls,
};
use crate::model::names::Names;
use crate::model::timeline::{Call, CodeProperties, End, Function, FunctionId, Start};
use crate::rebuild::rebuild;

const FUNCTIONS: u64 = 5;

#[derive(Debug, Clone, Copy)]
enum Step {
    Call(u64),
    Return,
    /// Leaves this many calls by a jump.
    Jump(usize),
}

/// What really happened.
#[derive(Debug, Clone, Copy)]
struct Truth {
    address: u64,
    start: u64,
    end: u64,
    ended: End,
    caller: Option<usize>,
}

struct Run {
    truths: Vec<Truth>,
    events: Vec<Event>,
    shadow: Shadow,
    end: u64,
}

/// A recorder with a shadow stack logs depths and jumps. One without logs neither.
fn record(steps: &[(Step, u64)], has_shadow: bool) -> Run {
    let (mut truths, mut events, mut open, mut now) = (Vec::<Truth>::new(), Vec::new(), Vec::<usize>::new(), 1000);
    let mut log = |kind, depth: usize, address, ticks| {
        events.push(Event::new(kind, has_shadow.then_some(depth as u16), address, ticks))
    };
    for &(step, pause) in steps {
        now += pause;
        match step {
            Step::Call(address) => {
                truths.push(Truth { address, start: now, end: 0, ended: End::Open, caller: open.last().copied() });
                open.push(truths.len() - 1);
                log(EventKind::Enter, open.len(), address, now);
            }
            Step::Return => {
                if let Some(call) = open.pop() {
                    (truths[call].end, truths[call].ended) = (now, End::Observed);
                    log(EventKind::Exit, open.len() + 1, truths[call].address, now);
                }
            }
            Step::Jump(count) if has_shadow && count <= open.len() => {
                for call in open.split_off(open.len() - count) {
                    (truths[call].end, truths[call].ended) = (now, End::Unwound);
                }
                log(EventKind::Unwind, open.len() + 1, 0, now);
            }
            Step::Jump(_) => {}
        }
    }
    let end = now + 10;
    let calls = (1..).zip(open).map(|(depth, call)| {
        truths[call].end = end;
        OpenCall {
            address: truths[call].address,
            depth,
            ticks: truths[call].start,
            frame_address: 0,
            tail_call: None,
            has_returned_unseen: false,
        }
    });
    Run { shadow: Shadow { calls: calls.collect(), excess: 0 }, truths, events, end }
}

fn rebuilt(history: History, end: u64) -> Vec<Call> {
    let properties =
        CodeProperties { has_extent: true, has_symbol: true, is_instrumented: true, ..CodeProperties::default() };
    let names = Names {
        functions: vec![Function { properties, ..Function::default() }; FUNCTIONS as usize + 1],
        function_at: (1..=FUNCTIONS).map(|address| (address, FunctionId(address as u32))).collect(),
        ..Names::default()
    };
    let clock = Clock { ticks_per_second: Some(1_000_000_000), ..Clock::default() };
    let recording = Recording { clock, ended_ticks: Some(end), histories: vec![history], ..Recording::default() };
    let capture = Capture { recordings: vec![recording], ..Capture::default() };
    rebuild(&capture, &names).lanes.remove(0).calls
}

/// Returns each call's caller.
pub fn assert_nested(calls: &[Call]) -> Vec<Option<usize>> {
    let mut chain: Vec<usize> = Vec::new();
    let caller_of = |(index, call): (usize, &Call)| {
        assert!(call.start < call.end && call.end <= 0 && call.depth as usize <= chain.len(), "{call:?}");
        assert!(
            chain.drain(call.depth as usize..).all(|earlier| calls[earlier].end <= call.start),
            "{call:?} overlaps"
        );
        let caller = chain.last().copied();
        assert!(
            caller.is_none_or(|caller| calls[caller].start <= call.start && call.end <= calls[caller].end),
            "{call:?}"
        );
        chain.push(index);
        caller
    };
    calls.iter().enumerate().map(caller_of).collect()
}

fn steps() -> impl Strategy<Value = Vec<(Step, u64)>> {
    let step = prop_oneof![6 => (1..=FUNCTIONS).prop_map(Step::Call), 5 => Just(Step::Return), 1 => (1..4usize).prop_map(Step::Jump)];
    prop::collection::vec((step, 5..500u64), 1..150)
}

/// Overwrites the oldest events, and cuts a run out of the rest.
fn damaged(events: &[Event], overwritten: usize, cut: Option<Range<usize>>) -> Vec<Event> {
    let mut events = events[overwritten.min(events.len())..].to_vec();
    if let Some(cut) = cut {
        events.splice(cut.start.min(events.len())..cut.end.min(events.len()), [Event::GAP]);
    }
    events
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn calls_nest_observed_times_are_true_and_guesses_are_marked(
        steps in steps(),
        has_shadow: bool,
        overwritten in prop_oneof![Just(0), 0..100usize],
        cut in prop::option::of((0..100usize, 0..40usize).prop_map(|(start, length)| start..start + length)),
    ) {
        let Run { truths, events, shadow, end } = record(&steps, has_shadow);
        let events = damaged(&events, overwritten, cut.clone());
        let history = History { events: events.clone(), is_whole: overwritten == 0, shadow: has_shadow.then_some(shadow), ..History::default() };
        let calls = rebuilt(history, end);
        let callers = assert_nested(&calls);
        let ticks = |time: i64| end.wrapping_add_signed(time);
        let truth_of = |call: &Call| truths.iter().position(|truth| {
            let (start, end) = (ticks(call.start), ticks(call.end));
            truth.address == u64::from(call.function.0)
                && if call.started == Start::Observed { truth.start == start } else { truth.start <= start }
                && if call.ended == End::Lost { truth.end >= end } else { (truth.end, truth.ended) == (end, call.ended) }
        });
        for (call, caller) in calls.iter().zip(&callers) {
            let truth = truth_of(call);
            prop_assert!(truth.is_some(), "{call:?} never happened");
            if let Some(caller) = caller.map(|caller| &calls[caller]).filter(|caller| cut.is_none() && caller.started == Start::Observed && call.started == Start::Observed) {
                let ancestors = std::iter::successors(truths[truth.unwrap()].caller, |&each| truths[each].caller);
                prop_assert!(ancestors.into_iter().any(|each| Some(each) == truth_of(caller)));
            }
        }
        for event in &events {
            let shows = |call: &Call| match event.kind() {
                EventKind::Enter => call.started == Start::Observed && ticks(call.start) == event.ticks,
                _ => call.ended == End::Observed && ticks(call.end) == event.ticks,
            };
            let expected = usize::from(matches!(event.kind(), EventKind::Enter | EventKind::Exit));
            prop_assert_eq!(calls.iter().filter(|call| shows(call)).count(), expected, "{:?}", event);
        }
        if has_shadow {
            let open = truths.iter().filter(|truth| truth.ended == End::Open).count();
            prop_assert_eq!(calls.iter().filter(|call| call.ended == End::Open && call.started == Start::Observed).count(), open);
        }
    }

    #[test]
    fn slow_calls_join_the_ring_once_each_and_nest(steps in steps(), overwritten in 1..150usize, lost in 0..10usize) {
        const THRESHOLD: u64 = 600;
        let Run { truths, events, shadow, end } = record(&steps, true);
        let depth_of = |truth: &Truth| std::iter::successors(truth.caller, |&each| truths[each].caller).count() as u16 + 1;
        let mut slow: Vec<&Truth> = truths.iter().filter(|truth| truth.ended != End::Open && truth.end - truth.start >= THRESHOLD).collect();
        slow.sort_by_key(|truth| (truth.end, std::cmp::Reverse(truth.start)));
        let kept = &slow[lost.min(slow.len())..];
        let entry = |truth: &&Truth| {
            let ended_by = if truth.ended == End::Unwound { EventKind::Unwind } else { EventKind::Exit };
            SlowCall { address: truth.address, depth: depth_of(truth), start_ticks: truth.start, end_ticks: truth.end, ended_by }
        };
        let slow = Some(SlowCalls { threshold_ns: THRESHOLD, is_whole: lost == 0, calls: kept.iter().map(entry).collect() });
        let calls = rebuilt(History { events: damaged(&events, overwritten, None), shadow: Some(shadow), slow, ..History::default() }, end);
        assert_nested(&calls);
        let ticks = |time: i64| end.wrapping_add_signed(time);
        for truth in kept {
            let same_end = calls.iter().filter(|call| ticks(call.end) == truth.end && ticks(call.start) == truth.start);
            prop_assert_eq!(same_end.map(|call| (call.started, call.ended)).collect::<Vec<_>>(), [(Start::Observed, truth.ended)]);
        }
        let returns: Vec<i64> = calls.iter().filter(|call| call.ended == End::Observed).map(|call| call.end).collect();
        prop_assert_eq!(returns.iter().collect::<std::collections::BTreeSet<_>>().len(), returns.len());
    }

    #[test]
    fn order_decides_when_clocks_tie_or_step_back(steps in steps(), has_shadow: bool, ticks in prop::collection::vec(0..20u64, 150)) {
        let Run { truths, mut events, end, .. } = record(&steps, has_shadow);
        events.iter_mut().zip(ticks).for_each(|(event, ticks)| event.ticks = ticks * 100);
        let calls = rebuilt(History { events, is_whole: true, ..History::default() }, end);
        let shape: Vec<_> = assert_nested(&calls).into_iter().zip(&calls).map(|(caller, call)| (caller, u64::from(call.function.0))).collect();
        prop_assert_eq!(shape, truths.iter().map(|truth| (truth.caller, truth.address)).collect::<Vec<_>>());
    }
}
