//! Events beside the calls that they become.
//!
//! Each row has a time, an event, and after `|` the call that starts there: its name, indented by its depth, its start
//! and end, and whatever is not plain about those. An event is its kind, its function, and its depth if the recorder
//! knows that. The process ends at time 100.

use crate::model::capture::{
    Capture, CapturedThread, Clock, Event, EventKind, History, OpenCall, Recording, Shadow, UnwoundFrame, UnwoundStack,
};
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::ids::{InnerTid, Tid};
use crate::model::names::{Names, ResolvedAddress};
use crate::model::timeline::{Call, CodeProperties, End, Function, FunctionId, Place, Start};
use crate::rebuild::rebuild;

const END: u64 = 100;
const FUNCTIONS: [&str; 6] = ["main", "serve", "parse", "fail", "recover", "untraced"];

fn address_of(function: &str) -> u64 {
    FUNCTIONS.iter().position(|&name| name == function).map_or(0, |index| (index as u64 + 1) * 16)
}

fn names() -> Names {
    let mut names = Names::default();
    for (index, name) in (0..).zip(FUNCTIONS) {
        let is_instrumented = name != "untraced";
        let properties =
            CodeProperties { has_symbol: true, has_extent: true, is_instrumented, ..CodeProperties::default() };
        let id = names.add(Function { name: name.into(), properties, ..Function::default() });
        names.function_at.insert(address_of(name), id);
        names.places.push(Place { function: name.into(), function_id: Some(id), ..Place::default() });
        names.addresses.insert(address_of(name), ResolvedAddress { places: index..index + 1, is_hook: false });
    }
    names
}

fn event(words: &[&str]) -> Option<Event> {
    let [time, kind, rest @ ..] = words else { return None };
    let kind = match *kind {
        "enter" => EventKind::Enter,
        "exit" => EventKind::Exit,
        "unwind" => EventKind::Unwind,
        "suspend" => EventKind::Suspend,
        "resume" => EventKind::Resume,
        "jump" => EventKind::JumpToNext,
        "catch" => EventKind::Catch,
        "gap" => return Some(Event::GAP),
        other => panic!("{other} is no event"),
    };
    let depth = rest.last().and_then(|depth| depth.parse().ok());
    Some(Event::new(kind, depth, address_of(rest[0]), time.parse().unwrap()))
}

fn spelled(call: &Call) -> String {
    let FunctionId(function) = call.function;
    let (start, end) = (END.wrapping_add_signed(call.start), END.wrapping_add_signed(call.end));
    let mut text = format!("{}{} {start}-{end}", "  ".repeat(call.depth as usize), FUNCTIONS[function as usize]);
    text.extend((call.started != Start::Observed).then(|| format!(" {:?}", call.started)));
    text.extend((call.ended != End::Observed).then(|| format!(" {:?}", call.ended)));
    text + if call.caller_is_uncertain { " caller?" } else { "" }
}

#[derive(Default)]
struct Example {
    has_wrapped: bool,
    /// The open calls with their starts, outermost first.
    shadow: Option<&'static [(&'static str, u64)]>,
    /// The final stack, outermost first, and why it ends.
    stack: Option<(&'static [&'static str], StackEnd)>,
}

impl Example {
    #[track_caller]
    fn check(self, table: &str) {
        let rows: Vec<(&str, &str)> = table.lines().filter_map(|row| row.split_once('|')).collect();
        let events = rows.iter().filter_map(|(left, _)| event(&left.split_whitespace().collect::<Vec<_>>())).collect();
        let shadow = self.shadow.map(|calls| {
            let open = |(depth, &(name, ticks))| OpenCall {
                address: address_of(name),
                depth,
                ticks,
                frame_address: 0,
                tail_call: None,
                has_returned_unseen: false,
            };
            Shadow { calls: (1..).zip(calls).map(open).collect(), excess: 0 }
        });
        let history = History { tid: InnerTid(1), events, shadow, is_whole: !self.has_wrapped, ..History::default() };
        let thread = self.stack.map(|(functions, end)| {
            let frame = |name| UnwoundFrame {
                pc: address_of(name) + 1,
                stack_pointer: None,
                found_by: FoundBy::Cfi,
                is_signal: false,
            };
            let stack = UnwoundStack {
                frames: functions.iter().rev().copied().map(frame).collect(),
                end,
                handled_fault: None,
                interpreted: Vec::new(),
            };
            CapturedThread { tid: Tid(1), name: None, thread_pointer: None, inner_tid: None, stack, blocked_in: None }
        });
        let clock = Clock { ticks_per_second: Some(1_000_000_000), ..Clock::default() };
        let recording = Recording { clock, ended_ticks: Some(END), histories: vec![history], ..Recording::default() };
        let capture =
            Capture { recordings: vec![recording], threads: thread.into_iter().collect(), ..Capture::default() };

        let calls: Vec<String> = rebuild(&capture, &names()).lanes[0].calls.iter().map(spelled).collect();
        assert_eq!(calls, rows.iter().filter_map(|(_, right)| right.strip_prefix(' ')).collect::<Vec<_>>());
    }
}

#[test]
fn entries_and_returns_become_nested_calls() {
    Example::default().check(
        "10 enter main 1  | main 10-100 Open
         20 enter parse 2 |   parse 20-30
         30 exit parse 2  |
         40 enter serve 2 |   serve 40-100 Open",
    );
}

#[test]
fn events_with_one_time_keep_their_order_a_nanosecond_apart() {
    Example::default().check(
        "10 enter serve 1 | serve 10-13
         10 enter parse 2 |   parse 11-12
         10 exit parse 2  |
         10 exit serve 1  |",
    );
}

#[test]
fn a_recorded_jump_unwinds_the_calls_from_its_depth_on() {
    Example::default().check(
        "10 enter main 1    | main 10-100 Open
         20 enter parse 2   |   parse 20-40 Unwound
         30 enter fail 3    |     fail 30-40 Unwound
         40 unwind 2        |
         50 enter recover 2 |   recover 50-100 Open",
    );
}

#[test]
fn a_fiber_s_call_is_cut_where_the_fiber_stops_running() {
    Example::default().check(
        "10 enter main 1   | main 10-100 Open
         20 enter serve 2  |   serve 20-30 Suspended
         30 suspend 2      |
         60 resume serve 2 |   serve 60-70 Resumed
         70 exit serve 2   |",
    );
}

#[test]
fn after_a_wrap_the_shadow_stack_has_the_open_calls_and_a_bare_return_has_no_start() {
    Example { has_wrapped: true, shadow: Some(&[("main", 5), ("serve", 60)]), ..Example::default() }.check(
        "                 | main 5-100 Open
         50 exit parse 2  |   parse 49-50 BeforeRing
         60 enter serve 2 |   serve 60-100 Open",
    );
}

#[test]
fn a_call_whose_hook_had_not_logged_it_yet_comes_after_the_last_event() {
    Example { shadow: Some(&[("main", 10), ("serve", 21)]), ..Example::default() }.check(
        "10 enter main 1  | main 10-100 Open
         20 enter parse 2 |   parse 20-21
         20 exit parse 2  |
                          |   serve 22-100 Open",
    );
}

#[test]
fn only_the_shadow_stack_carries_a_call_across_a_gap() {
    Example { shadow: Some(&[("main", 10)]), ..Example::default() }.check(
        "10 enter main 1  | main 10-100 Open
         20 enter parse 2 |   parse 20-21 Lost
         .. gap           |
         60 exit serve 2  |   serve 59-60 InGap",
    );
}

#[test]
fn without_depths_a_tail_call_ends_with_its_target() {
    Example::default().check(
        "10 enter serve | serve 10-40
         20 jump serve  |
         30 enter parse |   parse 30-40
         40 exit parse  |",
    );
}

#[test]
fn without_depths_a_catch_ends_the_calls_that_the_exception_left() {
    Example::default().check(
        "10 enter serve   | serve 10-100 Open
         20 enter fail    |   fail 20-30 Unwound
         30 catch serve   |
         40 enter recover |   recover 40-100 Open",
    );
}

#[test]
fn the_stack_restores_traced_callers_whose_entries_were_overwritten() {
    let stack = Some((&["main", "untraced", "serve"][..], StackEnd::Outermost));
    Example { has_wrapped: true, stack, ..Example::default() }.check(
        "               | main 59-100 BeforeRing Open
         60 enter serve |   serve 60-100 Open",
    );
}

#[test]
fn a_whole_stack_ends_a_call_that_an_unrecorded_jump_left() {
    Example { stack: Some((&["main", "recover"], StackEnd::Outermost)), ..Example::default() }.check(
        "10 enter main    | main 10-100 Open
         20 enter fail    |   fail 20-50 Unwound
         50 enter recover |   recover 50-100 Open",
    );
}

#[test]
fn a_stack_that_ends_early_proves_nothing_about_the_calls_that_it_lacks() {
    Example { stack: Some((&["recover"], StackEnd::BadReturnAddress(Some(1)))), ..Example::default() }.check(
        "10 enter main    | main 10-100 Open
         20 enter fail    |   fail 20-100 Open
         50 enter recover |     recover 50-100 Open",
    );
}
