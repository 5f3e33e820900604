//! The brief report on timelines that are built by hand, among them larger ones than a test could record.

use std::path::PathBuf;

use proptest::prelude::*;

use super::screen::{ROWS, rows_of, without_middle};
use crate::base::diagnostic::*;
use crate::model::facts::{FoundBy, Signal, StackEnd};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Hole, Lead, RunSummary, Signature};
use crate::model::ids::{Pid, Tid};
use crate::model::timeline::{
    Call, Coverage, End, Frame, Function, FunctionId, Lane, OtherProcess, Place, Stack, Start, Timeline,
};

fn place(function: &str) -> Place {
    let (file, module) = (Some("shop.c".into()), Some("shop".into()));
    Place { function: function.into(), file, line: Some(7), module, is_in_program: true, ..Place::default() }
}

/// Thread 1 has got SIGSEGV with this stack, which is innermost first.
fn crashed_in(stack: &[&str]) -> Timeline {
    let frame =
        |place: usize| Frame { pc: None, place: place as u32, found_by: FoundBy::Cfi, is_signal: false, running: None };
    let frames = Stack { blamed: Some(0), ..Stack::new((0..stack.len()).map(frame).collect(), StackEnd::Outermost) };
    Timeline {
        signal: Some(Signal { number: libc::SIGSEGV, code: Some(1), address: Some(8), sender: None }),
        places: stack.iter().copied().map(place).collect(),
        lanes: vec![Lane { tid: Tid(1), has_crashed: true, stack: Some(frames), ..Lane::default() }],
        end_is_stamped: true,
        ..Timeline::default()
    }
}

/// Gives the last lane these calls, in order. Each has a name, a depth, and whether it has returned.
fn add_calls(timeline: &mut Timeline, calls: &[(&str, u32, bool)]) {
    let lane = timeline.lanes.last_mut().unwrap();
    lane.coverage = Some(Coverage::default());
    for (&(name, depth, has_returned), start) in calls.iter().zip((-100_000..).step_by(100)) {
        let call = Call { depth, ..Call::open(FunctionId(timeline.functions.len() as u32), start, Start::Observed) };
        lane.calls.push(if has_returned { Call { end: start + 50, ended: End::Observed, ..call } } else { call });
        timeline.functions.push(Function { name: name.into(), code: 1..2, ..Function::default() });
    }
}

fn clue(role: &str, functions: &[&str]) -> Clue {
    let places = functions.iter().copied().map(place).collect();
    Clue { role: role.into(), tid: Some(Tid(1)), time: Some(-5), places, ..Clue::default() }
}

fn finding(kind: FindingKind, certainty: Certainty, message: &str) -> Finding {
    Finding { kind, certainty, title: "title".into(), message: message.into(), evidence: vec![clue("did", &["doer"])] }
}

fn lead(message: &str) -> Lead {
    Lead { kind: FindingKind::UseAfterFree, title: String::new(), message: message.into(), evidence: Vec::new() }
}

fn brief(timeline: &Timeline) -> String {
    anstream::adapter::strip_str(&super::brief(timeline, &[], &super::signature_heading(timeline, false))).to_string()
}

/// Which of `parts` the brief report has. The full one must have them all.
#[track_caller]
fn shown<'a>(timeline: &Timeline, parts: &[&'a str]) -> Vec<&'a str> {
    let (brief, full) = (brief(timeline), anstream::adapter::strip_str(&super::full(timeline, &[])).to_string());
    assert!(parts.iter().all(|part| full.contains(part)), "{full}");
    parts.iter().copied().filter(|part| brief.contains(part)).collect()
}

/// `count` of everything that a report can have, with `text` for every name and message.
fn crowded(count: usize, text: &str) -> Timeline {
    let names: Vec<String> = (0..=count).map(|number| format!("{text}{number}")).collect();
    let mut timeline = crashed_in(&names.iter().map(String::as_str).collect::<Vec<_>>());
    add_calls(&mut timeline, &(0..).zip(&names).map(|(depth, name)| (name.as_str(), depth, false)).collect::<Vec<_>>());
    (timeline.program, timeline.test, timeline.fault) = (Some(text.into()), Some(text.into()), timeline.signal);
    timeline.signature = Signature(text.into());
    for (number, name) in (2..).zip(&names) {
        let stuck = Clue { aim: Some(name.clone()), ..clue(name, &[name, name, name]) };
        let deadlock = finding(FindingKind::Deadlock, Certainty::Certain, &name.repeat(3));
        timeline.findings.push(Finding { title: name.clone(), evidence: vec![stuck; count.min(20)], ..deadlock });
        timeline.leads.push(lead(name));
        timeline.runs.push(RunSummary { number, purpose: name.clone(), outcome: "no crash" });
        timeline.diagnostics.push(Diagnostic { code: name.clone(), message: name.clone(), remedy: name.clone() });
        timeline.lanes.push(Lane { tid: Tid(number), name: Some(name.clone()), ..Lane::default() });
        let process = OtherProcess { pid: Pid(number), program: None, command: Some(name.clone()), is_sender: true };
        timeline.other_processes.push(process);
    }
    timeline
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_input_makes_it_longer_than_a_screen(
        count in prop::sample::select(vec![0, 1, 3, 40]),
        word in prop::sample::select(vec!["a", "So. ", "語", "\n", "##["]),
        repeats in prop::sample::select(vec![1, 20, 60, 700]),
    ) {
        let timeline = crowded(count, &word.repeat(repeats));
        let files = vec![PathBuf::from(word.repeat(repeats) + ".ctb"); count];
        let report = super::brief(&timeline, &files, &super::signature_heading(&timeline, false));
        prop_assert!(rows_of(&report) <= ROWS, "{} rows:\n{report}", rows_of(&report));
        prop_assert!(report.contains("Cause: ") && report.contains("Notes") && report.contains("--full"), "{report}");
    }
}

#[test]
fn a_wide_character_takes_two_columns() {
    assert_eq!([rows_of(&"…".repeat(120)), rows_of(&"語".repeat(60)), rows_of(&"語".repeat(61))], [1, 1, 2]);
}

#[test]
fn an_overlong_message_keeps_its_claim_and_its_doubt_as_whole_sentences() {
    let message = format!("It was freed. {}It may be another block.", "Then more happened. ".repeat(200));
    let mut timeline = crashed_in(&["main"]);
    timeline.findings.push(finding(FindingKind::UseAfterFree, Certainty::Suspect, &message));
    assert_eq!(shown(&timeline, &["It was freed.", "It may be another block.", &message]).len(), 2);
    assert_eq!(without_middle(&message, 80), "It was freed. Then more happened. […] It may be another block.");
}

#[test]
fn guesses_go_once_the_cause_and_its_doer_are_known() {
    let mut timeline = crashed_in(&["main"]);
    timeline.findings = vec![
        finding(FindingKind::UseAfterFree, Certainty::Certain, "the cause"),
        finding(FindingKind::FailedAssertion, Certainty::Certain, "the last words"),
        finding(FindingKind::BadPointer, Certainty::Certain, "the symptom"),
        finding(FindingKind::DataRace, Certainty::Suspect, "a guess"),
    ];
    timeline.leads.push(lead("a lead"));
    let all = ["the cause", "the last words", "the symptom", "a guess", "a lead"];
    assert_eq!(shown(&timeline, &all), all);
    timeline.is_cause_known = true;
    assert_eq!(shown(&timeline, &all), all[..2]);
    assert!(brief(&timeline).ends_with("There is more (2 findings, 1 lead): add --full.\n"));
    timeline.findings[0].evidence[0].holes.push(Hole::default());
    assert_eq!(shown(&timeline, &all), all);
}

#[test]
fn an_unexplained_bad_pointer_points_to_why() {
    let mut timeline = crashed_in(&["main"]);
    assert!(!brief(&timeline).contains("coretrace why"));
    timeline.findings.push(finding(FindingKind::BadPointer, Certainty::Certain, "the symptom"));
    assert!(brief(&timeline).contains("coretrace why"));
    timeline.is_cause_known = true;
    assert!(!brief(&timeline).contains("coretrace why"));
}

#[test]
fn the_headline_offers_alternatives_only_without_a_certain_finding() {
    let mut timeline = crashed_in(&["main"]);
    timeline.findings.push(finding(FindingKind::BadPointer, Certainty::Suspect, ""));
    assert!(brief(&timeline).contains("0x8: access through a null pointer, or through a small number"));
    timeline.findings[0].certainty = Certainty::Certain;
    assert!(brief(&timeline).contains("0x8: access to unmapped memory near address 0\n"));
}

#[test]
fn a_note_appears_only_if_it_limits_what_is_shown() {
    let mut timeline = crashed_in(&["main"]);
    timeline.places.push(Place { module: Some("libshop.so".into()), ..Place::default() });
    timeline.diagnostics = vec![
        CORE_CUT.because("The core is cut."),
        Diagnostic { code: "from-the-future".into(), message: "Unheard of.".into(), remedy: String::new() },
        NO_LINES.because("shop has no usable line information."),
        NO_RINGS.because("No trace rings."),
        FUNCTIONS_SKIPPED.because("Some were skipped."),
        CLOCK_STEPPED.because("The clock of thread 1 jumped."),
        CLOCK_STEPPED.because("The clock of thread 12 jumped."),
        MODULE_MISSING.because("/lib/libshop.so (no build id) was not found."),
        FUNCTIONS_UNPATCHED.because("7 of 7 functions were patched."),
        RECURSION_FOLDED.because("Calls are folded."),
    ];
    let all = [
        "is cut",
        "Unheard",
        "shop has",
        "No trace",
        "skipped",
        "thread 1 j",
        "thread 12",
        "libshop",
        "7 of 7",
        "folded",
    ];
    assert_eq!(shown(&timeline, &all), all[..4]);
    add_calls(&mut timeline, &[("main", 0, false), ("parse", 1, true)]);
    assert_eq!(shown(&timeline, &all), all[..6]);
    timeline.is_cause_known = true;
    assert!(!brief(&timeline).contains("No trace"));
}

#[test]
fn a_note_without_room_is_still_named() {
    let mut timeline = crowded(30, "a");
    timeline.diagnostics.iter_mut().for_each(|note| note.message = "long ".repeat(40));
    timeline.diagnostics.push(CORE_CUT.because("The core is cut."));
    let report = brief(&timeline);
    assert!(report.contains("core-cut") && report.contains("shop.c:7 in a0") && report.contains("#0 "), "{report}");
}

#[test]
fn the_calls_are_those_that_the_running_functions_made() {
    let mut timeline = crashed_in(&["store", "main"]);
    let start_up = [("init_globals", 0, true), ("main", 0, false), ("parse", 1, true)];
    let insides: Vec<String> = (0..10).map(|number| format!("inside{number}")).collect();
    let insides = insides.iter().map(|name| (name.as_str(), 2, true));
    let end = [("std::sort(int*)", 1, true), ("store", 1, false)];
    add_calls(&mut timeline, &start_up.into_iter().chain(insides).chain(end).collect::<Vec<_>>());
    timeline.lanes[0].calls[2].end = timeline.lanes[0].calls[12].end + 1;
    let all = ["main [open]", "parse", "store [open]", "init_globals", "inside0", "std::sort"];
    assert_eq!(shown(&timeline, &all), all[..3]);
}

#[test]
fn another_thread_has_not_run_its_initialisers_lately() {
    let mut timeline = crashed_in(&["work"]);
    timeline.lanes.push(Lane { tid: Tid(2), ..Lane::default() });
    add_calls(&mut timeline, &[("set_up_table", 0, true), ("main", 0, false)]);
    assert!(brief(&timeline).contains("  2  in main\n"), "{}", brief(&timeline));
    timeline.lanes[1].calls.pop();
    assert!(brief(&timeline).contains("ran set_up_table"));
    timeline.lanes[1].calls[0].ended = End::Unseen;
    assert!(!brief(&timeline).contains("ran set_up_table"), "nothing says when it ended");
}

#[test]
fn a_function_object_is_no_caller_worth_naming() {
    let mut timeline = crashed_in(&["main"]);
    let freed = finding(FindingKind::UseAfterFree, Certainty::Certain, "It was freed by drop (called by operator()).");
    let evidence = vec![clue("freed", &["drop", "operator()", "retry", "operator()"])];
    timeline.findings.push(Finding { evidence, ..freed });
    timeline.signature = Signature("hang: take < operator() < operator() < serve waits for a mutex".into());
    let report = brief(&timeline);
    for part in ["freed by drop.\n", "drop ‹ … ‹ retry  shop.c:7", "hang: take < … < serve waits for a mutex\n"]
    {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn a_stack_that_ends_early_says_where_even_if_that_frame_has_no_row() {
    let mut timeline = crashed_in(&["a", "b", "c", "d", "e", "f"]);
    timeline.lanes[0].stack.as_mut().unwrap().end = StackEnd::NoUnwindInfo(8);
    let group = super::alike::Alike { lanes: &timeline.lanes, others: Vec::new() };
    let forms = super::stack::part(&timeline, &group, 0).longer;
    assert!(forms[0].1.text.contains("It ends at #5: ") && forms[1].1.text.contains("It ends here: "));
}
