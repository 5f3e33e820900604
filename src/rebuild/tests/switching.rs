//! Runs made-up programs under a model of the recorder and its budget, and holds each timeline to what really happened
//! and to the final stack.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::properties::assert_nested;
use crate::model::capture::{
    Capture, CapturedThread, Clock, Event, EventKind, History, OpenCall, Recording, Shadow, Switch, UnwoundFrame,
    UnwoundStack,
};
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::ids::{InnerTid, Tid};
use crate::model::names::{Names, ResolvedAddress};
use crate::model::timeline::{Call, CodeProperties, End, Function, Lane, Nanos, Place, Start};
use crate::rebuild::rebuild;

const FUNCTIONS: u32 = 5;
/// This function has an exit that could not be patched.
const SILENT: u32 = 4;
/// The outermost frame's function, which is not traced.
const START_UP: u32 = FUNCTIONS;
const STACK_TOP: u64 = 1 << 32;

#[derive(Debug, Clone, Copy)]
enum Step {
    Call(u32),
    /// Whether it takes the exit that was not patched, if the function has one.
    Return(bool),
    /// Leaves this many calls by a `longjmp`.
    Jump(usize),
    SwitchOff(u32),
    SwitchAllOn,
}

fn entry_of(function: u32) -> u64 {
    0x100 * (u64::from(function) + 1)
}

/// The address that a function's events have.
fn address_of(function: u32) -> u64 {
    entry_of(function) + u64::from(function == SILENT)
}

/// What really happened.
#[derive(Debug, Clone, Copy)]
struct Truth {
    function: u32,
    start: u64,
    end: Option<u64>,
    caller: Option<usize>,
    /// The caller's stack pointer. The frame lies below it.
    top: u64,
    is_recorded: bool,
    was_switched: bool,
}

impl Truth {
    fn stack_pointer(&self) -> u64 {
        self.top - 32 * u64::from(1 + self.function % 2)
    }
}

#[derive(Default)]
struct Machine {
    now: u64,
    truths: Vec<Truth>,
    /// The running calls, and those that the recorder takes for running. Both are indices into `truths`.
    stack: Vec<usize>,
    shadow: Vec<usize>,
    events: Vec<Event>,
    switches: BTreeMap<u32, Switch>,
    off: Vec<u32>,
}

impl Machine {
    fn log(&mut self, kind: EventKind, address: u64) {
        self.events.push(Event::new(kind, Some(self.shadow.len() as u16 + 1), address, self.now));
    }

    /// A hook notices the calls whose frames lay at `top` or deeper, and those that took a silent exit.
    fn notice_ends(&mut self, top: u64) {
        let is_gone = |call: Truth| call.top <= top || call.function == SILENT && call.end.is_some();
        if let Some(first) = self.shadow.iter().position(|&call| is_gone(self.truths[call])) {
            self.shadow.truncate(first);
            self.log(EventKind::Unwind, 0);
        }
    }

    fn stack_pointer(&self) -> u64 {
        self.stack.last().map_or(STACK_TOP, |&call| self.truths[call].stack_pointer())
    }

    fn call(&mut self, function: u32) {
        let (top, caller, is_recorded) =
            (self.stack_pointer(), self.stack.last().copied(), !self.off.contains(&function));
        self.stack.push(self.truths.len());
        self.truths.push(Truth { function, start: self.now, end: None, caller, top, is_recorded, was_switched: false });
        if is_recorded {
            self.notice_ends(top);
            // The pacer would move the entry off its true time if it shared that with the event before it.
            self.now += 2;
            self.truths.last_mut().unwrap().start = self.now;
            self.log(EventKind::Enter, address_of(function));
            self.shadow.push(self.truths.len() - 1);
        }
    }

    fn leave(&mut self, is_silent: bool) {
        let Some(index) = self.stack.pop() else { return };
        let call = self.truths[index];
        if !(self.off.contains(&call.function) || is_silent && call.function == SILENT) {
            let is_matched = call.is_recorded && !call.was_switched;
            self.notice_ends(call.top - u64::from(is_matched));
            if is_matched && self.shadow.pop_if(|top| *top == index).is_some() {
                self.now += 2;
                self.log(EventKind::Exit, address_of(call.function));
            }
        }
        self.truths[index].end = Some(self.now);
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Call(function) => self.call(function),
            Step::Return(is_silent) => self.leave(is_silent),
            Step::Jump(count) => {
                for call in self.stack.split_off(self.stack.len().saturating_sub(count)) {
                    self.truths[call].end = Some(self.now);
                }
                self.notice_ends(self.stack_pointer());
            }
            Step::SwitchOff(function) if !self.off.contains(&function) => {
                let (address, now) = (address_of(function), self.now);
                let first = Switch { address, first_off_ticks: now, last_off_ticks: now, last_on_ticks: None };
                self.switches.entry(function).or_insert(first).last_off_ticks = now;
                self.off.push(function);
                self.truths.iter_mut().for_each(|call| call.was_switched |= call.function == function);
            }
            Step::SwitchOff(_) => {}
            Step::SwitchAllOn => {
                for function in self.off.drain(..) {
                    self.switches.get_mut(&function).unwrap().last_on_ticks = Some(self.now);
                }
            }
        }
    }

    fn thread(&self) -> CapturedThread {
        let running = self.stack.iter().rev().map(|&call| self.truths[call]);
        let frames = running.map(|call| (call.function, call.stack_pointer())).chain([(START_UP, STACK_TOP)]);
        let frame = |(function, stack_pointer)| UnwoundFrame {
            pc: entry_of(function) + 9,
            stack_pointer: Some(stack_pointer),
            found_by: FoundBy::Cfi,
            is_signal: false,
        };
        let (frames, end) = (frames.map(frame).collect(), StackEnd::Outermost);
        let stack = UnwoundStack { frames, end, handled_fault: None, interpreted: Vec::new() };
        CapturedThread { tid: Tid(1), name: None, thread_pointer: None, inner_tid: None, stack, blocked_in: None }
    }

    /// The lane that is rebuilt once the oldest events have been overwritten.
    fn lane(&self, overwritten: usize, has_stack: bool) -> Lane {
        let open = |(depth, &call): (u16, &usize)| {
            let Truth { function, start, top, .. } = self.truths[call];
            OpenCall {
                address: address_of(function),
                depth,
                ticks: start,
                frame_address: top - 16,
                tail_call: None,
                has_returned_unseen: false,
            }
        };
        let history = History {
            tid: InnerTid(1),
            events: self.events[overwritten.min(self.events.len().saturating_sub(1))..].to_vec(),
            is_whole: overwritten == 0,
            shadow: Some(Shadow { calls: (1..).zip(&self.shadow).map(open).collect(), excess: 0 }),
            ..History::default()
        };
        let recording = Recording {
            recorder: Recording::NATIVE.into(),
            clock: Clock { ticks_per_second: Some(1_000_000_000), ..Clock::default() },
            ended_ticks: Some(self.now),
            histories: vec![history],
            switches: self.switches.values().copied().collect(),
            ..Recording::default()
        };
        let threads = Vec::from_iter(has_stack.then(|| self.thread()));
        rebuild(&Capture { recordings: vec![recording], threads, ..Capture::default() }, &names()).lanes.remove(0)
    }

    fn time_of(&self, ticks: u64) -> Nanos {
        ticks as Nanos - self.now as Nanos
    }

    fn truth_of(&self, call: &Call) -> Option<usize> {
        let is_it = |truth: &Truth| truth.function == call.function.0 && self.time_of(truth.start) == call.start;
        self.truths.iter().position(is_it).filter(|_| call.started == Start::Observed)
    }
}

fn names() -> Names {
    let mut names = Names::default();
    for function in 0..=START_UP {
        let is_instrumented = function != START_UP;
        let properties =
            CodeProperties { has_symbol: true, has_extent: true, is_instrumented, ..CodeProperties::default() };
        let code = entry_of(function)..entry_of(function + 1);
        let id = names.add(Function { code, properties, ..Function::default() });
        names.function_at.insert(address_of(function), id);
        names.places.push(Place { function_id: Some(id), ..Place::default() });
        let places = function..function + 1;
        names.addresses.insert(entry_of(function) + 8, ResolvedAddress { places, is_hook: false });
    }
    names
}

/// Most steps come quickly, and some after a sleep. `switches` is how often functions go off.
fn programs(switches: u32) -> impl Strategy<Value = Machine> {
    let step = prop_oneof![
        24 => (0..FUNCTIONS).prop_map(Step::Call),
        20 => any::<bool>().prop_map(Step::Return),
        1 => (1..4usize).prop_map(Step::Jump),
        switches => (0..FUNCTIONS).prop_map(Step::SwitchOff),
        1 => Just(Step::SwitchAllOn),
    ];
    let pause = || prop_oneof![9 => 10..500u64, 1 => Just(5_000_000)];
    (prop::collection::vec((step, pause()), 1..80), pause()).prop_map(|(steps, last_pause)| {
        let mut machine = Machine { now: 1000, ..Machine::default() };
        for (step, pause) in steps {
            machine.now += pause;
            machine.step(step);
        }
        machine.now += last_pause;
        machine
    })
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.truths.iter().try_for_each(|truth| writeln!(formatter, "{truth:?}"))?;
        write!(formatter, "{:?}, ended at {}", self.switches, self.now)
    }
}

fn any_program() -> impl Strategy<Value = Machine> {
    prop_oneof![1 => programs(0), 4 => programs(4)]
}

fn overwritten() -> impl Strategy<Value = usize> {
    prop_oneof![3 => Just(0), 1 => 1..30usize]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_call_reaches_the_end_that_the_final_stack_rules_out(machine in any_program(), overwritten in overwritten()) {
        let calls = machine.lane(overwritten, true).calls;
        let mut frames = machine.stack.iter().map(|&call| machine.truths[call]);
        for call in calls.iter().filter(|call| call.end == 0) {
            let truth = machine.truths[machine.truth_of(call).unwrap()];
            let holds_it = |frame: Truth| (frame.stack_pointer()..frame.top).contains(&(truth.top - 8));
            let has_frame = frames.any(|frame| frame.function == truth.function && holds_it(frame));
            prop_assert!(has_frame, "{call:?} has no frame");
            prop_assert!(call.ended == End::Unseen || call.ended == End::Open && truth.end.is_none(), "{call:?}");
        }
        let sure = machine.stack.iter().filter(|&&call| machine.truths[call].is_recorded);
        for &truth in sure.filter(|&&call| !machine.switches.contains_key(&machine.truths[call].function)) {
            let is_open = |call: &Call| call.ended == End::Open && machine.truth_of(call) == Some(truth);
            prop_assert!(calls.iter().any(is_open), "{:?} is not open", machine.truths[truth]);
        }
    }

    #[test]
    fn every_bound_and_every_sure_caller_is_true(machine in any_program(), overwritten in overwritten(), has_stack: bool) {
        let calls = machine.lane(overwritten, has_stack).calls;
        for (call, caller) in calls.iter().zip(assert_nested(&calls)) {
            let Some(truth) = machine.truth_of(call).map(|truth| machine.truths[truth]) else {
                prop_assert_ne!(call.started, Start::Observed);
                continue;
            };
            let end = truth.end.map(|ticks| machine.time_of(ticks));
            let is_true = match call.ended {
                End::Observed => end == Some(call.end),
                End::Open => end.is_none() || !has_stack,
                End::Unwound | End::Unseen => end.unwrap_or(0) <= call.end,
                End::Later => end.is_some_and(|end| end >= call.end || call.is_estimated),
                End::Lost => end.unwrap_or(0) >= call.end,
                End::TailCall | End::Suspended => false,
            };
            prop_assert!(is_true, "{call:?} really ended at {end:?}");
            if let Some(caller) = caller.and_then(|caller| machine.truth_of(&calls[caller])) {
                let mut callers = std::iter::successors(truth.caller, |&each| machine.truths[each].caller);
                prop_assert!(call.caller_is_uncertain || callers.any(|each| each == caller), "{call:?}");
            }
        }
    }

    #[test]
    fn every_call_that_is_missing_began_where_the_lane_says_that_functions_were_off(machine in any_program()) {
        let spans = machine.lane(0, true).coverage.unwrap().switched_off;
        prop_assert_eq!(spans.is_empty(), machine.switches.is_empty());
        prop_assert!(spans.is_sorted_by(|one, next| one.end < next.start));
        for truth in machine.truths.iter().filter(|truth| !truth.is_recorded) {
            prop_assert!(spans.iter().any(|span| span.contains(&machine.time_of(truth.start))), "{truth:?}");
        }
    }
}

/// The function, the end and the depth of each call, after steps that are 100 ns apart and then a second's sleep.
fn after_sleep(steps: &[Step]) -> Vec<(u32, End, u32)> {
    let mut machine = Machine::default();
    for &step in steps {
        machine.now += 100;
        machine.step(step);
    }
    machine.now += 1_000_000_000;
    machine.lane(0, true).calls.iter().map(|call| (call.function.0, call.ended, call.depth)).collect()
}

#[test]
fn a_call_is_cut_back_to_its_switch_unless_a_running_callee_speaks_for_it() {
    let after = |rest: &[Step]| after_sleep(&[&[Step::Call(0), Step::Call(1), Step::SwitchOff(1)], rest].concat());
    let (main, leave) = ((0, End::Open, 0), Step::Return(false));
    assert_eq!(after(&[leave]), [main, (1, End::Later, 1)]);
    assert_eq!(after(&[Step::Call(2), leave, leave]), [main, (1, End::Later, 1), (2, End::Observed, 1)]);
    assert_eq!(after(&[leave, Step::Call(1)]), [main, (1, End::Lost, 1)]);
    assert_eq!(after(&[Step::Call(2)]), [main, (1, End::Unseen, 1), (2, End::Open, 2)]);
    assert_eq!(after(&[leave, Step::Call(2)]), [main, (1, End::Unseen, 1), (2, End::Open, 1)]);
}
