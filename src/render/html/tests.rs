//! What no small crash produces on demand, in the real browser.

use std::fs::File;
use std::process::Command;

use crate::model::facts::{FoundBy, Signal, StackEnd, ThreadState};
use crate::model::ids::Tid;
use crate::model::timeline::{
    Awaited, Blocked, Call, Coverage, End, Frame, Function, FunctionId, Gap, GapKind, Lane, Nanos, Place, Stack, Start,
    StateSpan, Timeline,
};
use crate::model::waiting::{ResourceKind, SystemCall};

const SECOND: Nanos = 1_000_000_000;

/// Runs one function of tests/page/checks/.
fn check_in_browser(check: &str, timeline: &Timeline) {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    super::write(timeline, &mut File::create(&page).unwrap()).unwrap();
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/page/check.js");
    let output = Command::new("node").args([driver, check]).arg(page).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn call(function: u32, depth: u32, start: Nanos, started: Start, end: Nanos, ended: End) -> Call {
    Call { depth, end, ended, ..Call::open(FunctionId(function), start, started) }
}

fn waiting_thread(tid: u32, owner_tid: u32) -> Lane {
    let frame = Frame { pc: Some(1), place: 0, found_by: FoundBy::Registers, is_signal: false, running: None };
    let states = [(-10, -6, ThreadState::Running), (-6, -4, ThreadState::Runnable), (-4, 0, ThreadState::Sleeping)];
    let gaps = [(-10, -9, GapKind::Overwritten), (-8, -5, GapKind::Missing)];
    Lane {
        tid: Tid(tid),
        track_id: tid,
        calls: vec![
            call(0, 0, -200 * 86_400 * SECOND, Start::BeforeRing, 0, End::Open),
            call(1, 1, -9 * SECOND, Start::Observed, -7 * SECOND, End::Unwound),
            call(1, 1, -7 * SECOND, Start::Observed, -6 * SECOND, End::Lost),
            call(2, 1, -5 * SECOND - 1, Start::Observed, -4 * SECOND, End::Observed),
        ],
        coverage: Some(Coverage {
            gaps: gaps.map(|(start, end, kind)| Gap { span: start * SECOND..end * SECOND, kind }).into(),
            last_event: Some(-4 * SECOND),
            ..Coverage::default()
        }),
        stack: Some(Stack { blamed: Some(0), ..Stack::new(vec![frame], StackEnd::Outermost) }),
        states: states.map(|(start, end, state)| StateSpan { span: start * SECOND..end * SECOND, state }).into(),
        wait: Some(Blocked {
            system_call: SystemCall::Futex,
            awaited: Some(Awaited {
                kind: ResourceKind::Mutex,
                address: 0x5a10,
                name: None,
                aim: "for the mutex at 0x5a10".into(),
                holders: vec![Tid(owner_tid)],
                peers: Vec::new(),
            }),
        }),
        ..Lane::default()
    }
}

#[test]
fn the_page_shows_states_waits_gaps_and_ancient_calls() {
    let timeline = Timeline {
        start: -10 * SECOND,
        end_is_stamped: true,
        deadlocks: vec![vec![Tid(12), Tid(13)]],
        functions: ["serve", "parse", "commit"]
            .map(|name| Function { name: name.into(), ..Function::default() })
            .into(),
        places: vec![Place { function: "pthread_mutex_lock".into(), ..Place::default() }],
        lanes: vec![waiting_thread(12, 13), waiting_thread(13, 12)],
        ..Timeline::default()
    };
    check_in_browser("everyLook", &timeline);
}

#[test]
fn the_page_of_an_empty_timeline_works() {
    check_in_browser("nothingAtAll", &Timeline::default());
}

fn of_one_thread(start: Nanos, names: [&str; 2], lane: Lane) -> Timeline {
    let functions = names.map(|name| Function { name: name.into(), ..Function::default() }).into();
    Timeline { start, end_is_stamped: true, functions, lanes: vec![lane], ..Timeline::default() }
}

#[test]
fn the_page_counts_only_fully_recorded_time() {
    const MS: Nanos = 1_000_000;
    let leaves =
        (-3200..0).map(|round| call(1, 1, round * 10_000, Start::Observed, round * 10_000 + 9_900, End::Observed));
    let lane = Lane {
        calls: [call(0, 0, -100 * MS, Start::Observed, 0, End::Open)].into_iter().chain(leaves).collect(),
        coverage: Some(Coverage {
            gaps: vec![Gap { span: -100 * MS..-32 * MS, kind: GapKind::SlowCallsOnly }],
            ..Coverage::default()
        }),
        ..Lane::default()
    };
    check_in_browser(
        "droppedCallsAreNotTheCallersOwnTime",
        &of_one_thread(-100 * MS, ["dispatcher", "hot_leaf"], lane),
    );
}

#[test]
fn the_page_shows_the_delivery_of_the_signal_apart() {
    let lane = Lane {
        has_crashed: true,
        calls: vec![
            call(0, 0, -31_000, Start::Observed, 0, End::Open),
            call(1, 1, -30_000, Start::Observed, 0, End::Open),
        ],
        coverage: Some(Coverage { last_event: Some(-30_000), ..Coverage::default() }),
        ..Lane::default()
    };
    let signal = Some(Signal::with_details(libc::SIGSEGV, 1, 8, 0));
    check_in_browser(
        "deliveryIsNotTheCallsTime",
        &Timeline { signal, ..of_one_thread(-31_000, ["serve", "commit"], lane) },
    );
}
