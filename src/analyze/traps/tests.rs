//! Each verdict on what a trap saw, beside the innocent program that gives nearly the same facts.

use super::subject::Rejected;
use super::{caught, last_writer, question};
use crate::analyze::sketch::Sketch;
use crate::analyze::verdict::Conclusion;
use crate::model::inspection::Pattern;
use crate::model::inspection::guard::{GuardCatch, GuardedBlock, Misuse};
use crate::model::inspection::runs::{Guarding, Outcome, Question, Reach, Run, TrapFacts};
use crate::model::inspection::sighting::Sighting;
use crate::model::inspection::watch::{Content, FrameThen, Home, Part, WatchedWord, Word, Write};

const GOOD: u64 = 0x5555_0000_1000;
const TEXT: u64 = u64::from_le_bytes(*b"overflow");
const GUARDED: Home = Home::Guarded { site: 1, ordinal: 0, count: 1, offset: 8 };
const STACK: Home = Home::Stack { is_first_threads: true };

fn seen(sketch: &mut Sketch, function: &str) -> Sighting {
    Sighting { code: vec![sketch.code(function), sketch.code("main")], ..Sighting::default() }
}

fn content(value: u64) -> Content {
    Content { value: Some(value), pattern: Pattern::of(value), is_address: value == GOOD }
}

fn word(part: Part, address: u64, home: Home) -> Word {
    Word { part, address, size: 8, expression: Some("order->price".into()), home }
}

fn block(sketch: &mut Sketch) -> GuardedBlock {
    GuardedBlock {
        size: 24,
        call_site: sketch.code("make"),
        allocated: seen(sketch, "make"),
        ..GuardedBlock::default()
    }
}

/// A word that each function in turn gave a value.
fn watched(sketch: &mut Sketch, word: Word, history: &[(&str, u64)]) -> WatchedWord {
    let mut now = content(0);
    let write = |&(function, value): &(&str, u64)| {
        let before = std::mem::replace(&mut now, content(value));
        Write {
            by: seen(sketch, function),
            before,
            after: now,
            is_by_allocator: function == "free",
            ..Write::default()
        }
    };
    let writes = history.iter().map(write).collect();
    let block = (word.home == GUARDED).then(|| block(sketch));
    WatchedWord {
        word,
        writes,
        has_every_write: true,
        has_last_write: true,
        idle_write: None,
        block,
        frame: None,
        has_had_one_block: false,
    }
}

fn add_run(sketch: &mut Sketch, question: Question, outcome: Outcome, traps: TrapFacts) {
    let runs = &mut sketch.capture.inspection.runs;
    if runs.is_empty() {
        runs.push(Run {
            number: 1,
            question: Question::DoesItCrash,
            outcome: Outcome::Reported,
            traps: TrapFacts::default(),
        });
    }
    runs.push(Run { number: runs.len() as u32 + 1, question, outcome, traps });
}

fn verdict(
    part: Part,
    home: Home,
    history: &[(&str, u64)],
    change: impl FnOnce(&mut Sketch, &mut TrapFacts),
) -> Result<String, Rejected> {
    let mut sketch = Sketch::crashed_in(&["victim", "main"]);
    let mut traps =
        TrapFacts { watched: vec![watched(&mut sketch, word(part, 0x1008, home), history)], ..TrapFacts::default() };
    change(&mut sketch, &mut traps);
    add_run(
        &mut sketch,
        Question::WhoWrote { run: 1, words: Vec::new(), may_be_kernel: false },
        Outcome::SameCrash,
        traps,
    );
    last_writer::find(&sketch.case()).as_ref().map(Conclusion::outline).map_err(|&reason| reason)
}

fn of_pointer(home: Home, history: &[(&str, u64)]) -> Result<String, Rejected> {
    verdict(Part::Pointer, home, history, |_, _| {})
}

#[test]
fn whoever_clears_a_good_pointer_is_named_and_whoever_starts_it_as_null_is_not() {
    let cleared = of_pointer(GUARDED, &[("open", GOOD), ("close", 0)]).unwrap();
    assert!(cleared.starts_with("certain: wrote null: close, wrote 0x555500001000: open"), "{cleared}");
    assert!(of_pointer(GUARDED, &[("start", 0)]).unwrap().starts_with("lead"));
}

#[test]
fn a_pointer_that_was_valid_or_that_the_allocator_wrote_blames_nobody() {
    assert_eq!(of_pointer(GUARDED, &[("open", GOOD)]), Err(Rejected::WasValid));
    assert_eq!(of_pointer(Home::Elsewhere, &[("open", GOOD), ("free", 77)]), Err(Rejected::AllocatorWrote));
}

#[test]
fn the_new_owner_of_an_unguarded_block_is_not_blamed() {
    let history = [("open", GOOD), ("label", TEXT)];
    assert!(of_pointer(Home::Elsewhere, &history).unwrap().starts_with("lead"));
    let only_block =
        verdict(Part::Pointer, Home::Elsewhere, &history, |_, traps| traps.watched[0].has_had_one_block = true);
    assert!(only_block.unwrap().starts_with("certain: wrote text: label"));
}

#[test]
fn stepping_a_bad_pointer_passes_the_blame_back() {
    let history = [("open", GOOD), ("spoil", 4242), ("advance", 4250)];
    let stepped = verdict(Part::Pointer, GUARDED, &history, |_, traps| traps.watched[0].writes[2].is_step = true);
    assert!(stepped.unwrap().starts_with("certain: wrote 4242: spoil"));
}

#[test]
fn a_copy_is_as_guilty_as_its_source() {
    let copied_from = |source: &'static [(&str, u64)]| {
        verdict(Part::Pointer, GUARDED, &[("open", GOOD), ("copy", 0)], |sketch, traps| {
            traps.watched[0].writes[1].source = Some(0x2008);
            traps.watched.push(watched(sketch, word(Part::Source, 0x2008, GUARDED), source));
        })
    };
    assert!(
        copied_from(&[("open", GOOD), ("wipe", 0)]).unwrap().starts_with("certain: copied it: copy, wrote null: wipe")
    );
    assert!(copied_from(&[("start", 0)]).unwrap().starts_with("lead"));
}

#[test]
fn a_write_that_may_not_be_the_last_is_not_named() {
    let history = [("open", GOOD), ("close", 0)];
    assert_eq!(
        verdict(Part::Pointer, GUARDED, &history, |_, traps| traps.watched[0].has_last_write = false),
        Err(Rejected::TooHot)
    );
    assert_eq!(
        verdict(Part::Pointer, GUARDED, &history, |_, traps| traps.watched[0].writes[1].by.code.clear()),
        Err(Rejected::Unseen)
    );
}

#[test]
fn an_unset_field_names_its_creator_and_zeros_are_a_lead() {
    assert_eq!(
        verdict(Part::Pointer, GUARDED, &[], |_, traps| traps.has_unset_value = true).unwrap(),
        "certain: allocated: make"
    );
    assert_eq!(of_pointer(GUARDED, &[]).unwrap(), "lead: allocated: make");
}

#[test]
fn a_function_that_used_its_own_frame_is_not_blamed_for_a_stale_pointer_to_it() {
    let gone = |sketch: &mut Sketch, name| {
        Some(FrameThen { code_address: sketch.code(name), is_innermost: true, is_gone: true })
    };
    let outline = verdict(Part::Pointer, STACK, &[("keep", GOOD), ("format", TEXT)], |sketch, traps| {
        traps.watched[0].writes[1].frame_of_word = gone(sketch, "format");
        traps.watched.push(watched(sketch, word(Part::PointerToStack, 0x2008, GUARDED), &[("keep", GOOD)]));
        traps.watched[1].writes[0].frame_of_value = gone(sketch, "keep");
    });
    assert_eq!(outline.unwrap(), "certain: kept its address: keep");
}

#[test]
fn a_word_that_the_allocator_never_used_may_be_no_header() {
    assert!(
        verdict(Part::Bookkeeping, Home::Elsewhere, &[("free", 33), ("copy", TEXT)], |_, _| {})
            .unwrap()
            .starts_with("certain")
    );
    assert!(verdict(Part::Bookkeeping, Home::Elsewhere, &[("copy", TEXT)], |_, _| {}).unwrap().starts_with("lead"));
}

fn catch_in(function: &str, change: impl FnOnce(&mut Sketch, &mut GuardCatch)) -> Result<String, caught::Rejected> {
    let mut sketch = Sketch::crashed_in(&["victim", "main"]);
    let (block, stopped) = (block(&mut sketch), seen(&mut sketch, function));
    let mut catch = GuardCatch {
        misuse: Misuse::Read,
        block,
        offset: 32,
        is_in_blocks_pages: false,
        is_indexed_from_block: None,
        stopped,
    };
    change(&mut sketch, &mut catch);
    let traps = TrapFacts { catch: Some(catch), ..TrapFacts::default() };
    add_run(&mut sketch, Question::WhichAccess(Guarding::default()), Outcome::OtherCrash, traps);
    caught::find(&sketch.case()).remove(0).map(|finding| Conclusion::Finding(finding).outline())
}

#[test]
fn a_caught_error_is_certain_only_if_it_is_tied_to_the_crash() {
    assert_eq!(catch_in("victim", |_, _| {}).unwrap(), "certain: read: victim, allocated: make");
    assert_eq!(catch_in("peek", |_, _| {}).unwrap(), "suspect: read: peek, allocated: make");
}

#[test]
fn a_stray_access_does_not_blame_the_block_that_it_happened_to_meet() {
    let freed = |sketch: &mut Sketch, catch: &mut GuardCatch| catch.block.released = Some(seen(sketch, "drop"));
    assert_eq!(catch_in("victim", freed), Err(caught::Rejected::BesideFreedBlock));
    assert_eq!(
        catch_in("victim", |_, catch| catch.is_indexed_from_block = Some(false)),
        Err(caught::Rejected::FromElsewhere)
    );
}

#[test]
fn the_questions_follow_the_word_and_come_to_an_end() {
    let asked_while = |home: Home, outcome: Outcome| {
        let mut sketch = Sketch::crashed_in(&["victim", "main"]);
        sketch.capture.inspection.traps.words = vec![word(Part::Pointer, 0x1008, home)];
        let mut asked = Vec::new();
        while let Some(question) = question::next(&sketch.case(), &[]) {
            asked.push(match &question {
                Question::WhichAccess(Guarding { guards_start: true, .. }) => "before",
                Question::WhichAccess(Guarding { reach: Reach::All, .. }) => "all",
                Question::WhichAccess(_) => "guard",
                Question::WhoWrote { .. } => "watch",
                _ => "unrecorded",
            });
            let is_guarded = matches!(question, Question::WhichAccess(_));
            add_run(&mut sketch, question, outcome, TrapFacts { is_guarded, ..TrapFacts::default() });
        }
        asked.join(" ")
    };
    assert_eq!(asked_while(Home::Elsewhere, Outcome::SameCrash), "guard all watch before unrecorded watch");
    assert_eq!(asked_while(STACK, Outcome::TimedOut), "watch guard before all unrecorded");
}
