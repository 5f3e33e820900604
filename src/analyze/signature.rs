//! What makes two crashes the same: the signal and the names of the top frames, with no line in it.

use std::collections::BTreeSet;

use super::case::Case;
use super::traps::caught;
use crate::base::runtime_code::{is_machinery, is_runtime_library};
use crate::model::facts::{Ending, FoundBy};
use crate::model::findings::{Clue, Finding, FindingKind, Role, Signature};
use crate::model::inspection::{AbortMessage, Check, LastWords};
use crate::model::timeline::{Blocked, Frame, Lane, Nanos, Place, Timeline};

const FRAMES: usize = 4;
/// The second tells apart the users of a function that only wraps a lock.
const FRAMES_OF_WAIT: usize = 2;
/// In a thread that spins, a call is part of the hang once it has run this long.
const SPINNING: Nanos = 100_000_000;
const OVERFLOW_FRAMES: usize = 64;
/// Enough to reach past the frames of a Rust panic, which cannot be told from the program's own without names.
const NAMELESS_FRAMES: usize = 24;
/// A `main` that cleans up notices damage from any part of a program, so this alone says nothing of the bug.
const ABORT_IN_MAIN: &str = "SIGABRT in main";
/// What compilers put after a dot in the name of a function's clone.
const CLONE_SUFFIXES: [&str; 6] = ["part", "cold", "constprop", "isra", "lto_priv", "llvm"];

/// A function's name without the suffix of a compiler's clone, which comes and goes between builds. In Go a dot follows
/// the package, so there only a known suffix is cut. An offset changes too, so its module stands for it.
fn stable_name(place: &Place, has_go: bool) -> &str {
    if place.is_nameless {
        return place.function.rsplit_once('+').map_or("?", |(module, _offset)| module);
    }
    let name = place.function.split(" [").next().unwrap_or_default();
    let is_clone = name.split('.').nth(1).is_some_and(|suffix| CLONE_SUFFIXES.contains(&suffix));
    if name.contains('(') || has_go && !is_clone { name } else { name.split('.').next().unwrap_or_default() }
}

pub fn of(case: &Case, findings: &[Finding]) -> Signature {
    let timeline = case.timeline;
    let has_go = timeline.has_go();
    if let Some(error) = findings.iter().find(|finding| finding.kind == FindingKind::SanitizerError) {
        let places = places_of_error(case, error);
        return Signature(with_innermost(
            &error.title,
            places.iter().map(|place| stable_name(place, has_go)).collect(),
        ));
    }
    let has_crashed = timeline.crashed_thread().is_some() && !case.cause_of_end.is_at_any_place();
    if let Some(hang) = findings.iter().find(|finding| finding.has_stuck_thread() && !has_crashed) {
        return of_hang(case, hang, findings, has_go);
    }
    let without_signal = match timeline.ending {
        Ending::Panicked => "panic",
        Ending::TimedOut => "timeout",
        _ => "no signal",
    };
    let signal = case.fatal_signal().map_or(without_signal.into(), |signal| signal.name());
    // Threads come and go in any order, so their parts are sorted.
    let mut parts: Vec<String> =
        threads_at_fault(case).into_iter().map(|lane| of_stack(case, lane, &signal, has_go)).collect();
    parts.sort_unstable();
    parts.dedup();
    let signature = Signature(if parts.is_empty() { signal } else { parts.join("; ") });
    if signature.0 == ABORT_IN_MAIN
        && let Some(reason) = caught::reason_for_abort(case).or_else(|| words_of_heap_check(case))
    {
        return signature.with_reason(&reason);
    }
    signature
}

/// What glibc's allocator said, unless that holds an address or may be another thread's.
fn words_of_heap_check(case: &Case) -> Option<String> {
    match case.inspection.last_words.as_ref()? {
        LastWords::Abort(AbortMessage { check: Check::Heap, text, is_constant: true, may_be_anothers: false }) => {
            text.clone()
        }
        _ => None,
    }
}

/// Who waits for what, such as `deadlock: credit < transfer waits for a mutex`. It leaves out all that depends on which
/// thread came first: the threads that queue behind the cause, and the functions in which threads begin.
fn of_hang(case: &Case, hang: &Finding, findings: &[Finding], has_go: bool) -> Signature {
    let name_of = |place: &Place| stable_name(place, has_go).to_owned();
    let cause = hang
        .evidence
        .iter()
        .find(|clue| matches!(clue.role, Role::Locked | Role::Forked))
        .and_then(|clue| clue.places.first());
    if let (FindingKind::UnreleasedLock, Some(cause)) = (hang.kind, cause) {
        return Signature(format!("hang: {} has left a lock held", name_of(cause)));
    }
    let alike = findings.iter().filter(|finding| finding.kind == hang.kind);
    let stuck =
        |finding: &Finding| finding.evidence.iter().filter(|clue| clue.aim.is_some()).cloned().collect::<Vec<_>>();
    let clues: Vec<Clue> = match hang.kind {
        FindingKind::Deadlock => alike.flat_map(stuck).collect(),
        FindingKind::EndlessLoop => alike.flat_map(|finding| stuck(finding).into_iter().take(1)).collect(),
        _ => stuck(hang).into_iter().take(1).collect(),
    };
    let part = |clue: &Clue| {
        if hang.kind == FindingKind::EndlessLoop {
            return Some(format!(
                "{} loops",
                name_of(clue.places.iter().find(|place| !place.is_inlined).or(clue.places.last())?)
            ));
        }
        let mut processes = [case].into_iter().chain(case.relatives);
        let (case, lane) = processes
            .find_map(|each| Some((each, each.timeline.lanes.iter().find(|lane| Some(lane.tid) == clue.tid)?)))?;
        let aim = match &lane.wait {
            Some(Blocked { awaited: Some(awaited), .. }) => format!("for a {}", awaited.kind.noun()),
            Some(wait) => format!("in {}", wait.system_call),
            None => clue.aim.clone()?,
        };
        let frames = signed_frames(case, lane);
        if frames.first().is_none_or(|frame| stripped_module(case.timeline, frame).is_some()) {
            return Some(format!("{} waits {aim}", of_stack(case, lane, "a thread", has_go)));
        }
        let places = case.own_places(frames.iter().map(|frame| case.timeline.place(frame)));
        let names: Vec<String> = places.iter().take((places.len() - 1).clamp(1, FRAMES_OF_WAIT)).map(name_of).collect();
        Some(format!("{} waits {aim}", names.join(" < ")))
    };
    let parts: BTreeSet<String> = clues.iter().filter_map(part).collect();
    let what = if hang.kind == FindingKind::Deadlock { "deadlock" } else { "hang" };
    Signature(format!("{what}: {}", Vec::from_iter(parts).join("; ")))
}

/// Where a sanitizer found its error. If that is the crashed thread's stack, tail calls are left out as for any crash.
fn places_of_error(case: &Case, finding: &Finding) -> Vec<Place> {
    let error = case.inspection.sanitizer_error.as_ref().filter(|error| !error.is_earlier);
    match error.and_then(|error| case.lane_of(error.tid)).filter(|lane| lane.has_crashed) {
        Some(lane) => case.own_places(signed_frames(case, lane).into_iter().map(|frame| case.timeline.place(frame))),
        None => finding.evidence.iter().flat_map(|clue| &clue.places).cloned().collect(),
    }
}

/// The crashed thread, or all that live in a process that was cut short. Otherwise the first.
fn threads_at_fault<'a>(case: &Case<'a>) -> Vec<&'a Lane> {
    let (timeline, was_cut_short) = (case.timeline, case.cause_of_end.is_at_any_place());
    if let Some(crashed) = timeline.crashed_thread()
        && !was_cut_short
    {
        return vec![crashed];
    }
    let threads = timeline.lanes.iter().filter(|lane| !lane.is_extra);
    let living: Vec<&Lane> = threads.clone().filter(|lane| !lane.has_exited).collect();
    if was_cut_short {
        return living;
    }
    // Where no handler could run, as after a stack overflow, nothing says which of several threads took the signal.
    if timeline.signal.is_some() && living.len() > 1 { Vec::new() } else { threads.take(1).collect() }
}

/// A thread's frames from the blamed one outwards, as a run without a recorder would have them.
fn signed_frames<'a>(case: &Case, lane: &'a Lane) -> Vec<&'a Frame> {
    let frames = lane.stack.as_ref().and_then(|stack| stack.frames.get(stack.blamed?..)).unwrap_or_default();
    // A thread that spins is found in any of its loop's callees, so those are left out where the ring tells.
    let spins = lane.wait.is_none() && case.cause_of_end.is_at_any_place();
    let lasts = |frame: &Frame| spins && frame.running.is_some_and(|(start, _)| start <= -SPINNING);
    let frames = &frames[frames.iter().position(lasts).unwrap_or(0)..];
    // A function that left by a tail call has a frame only where it was recorded.
    let is_on_stack = |frame: &&Frame| !matches!(frame.found_by, FoundBy::TailCall | FoundBy::Interpreter);
    let is_blamed_in_interpreter = frames.first().is_some_and(|frame| case.timeline.place(frame).is_in_interpreter);
    // An extension's bug is the same whichever interpreted code has called it.
    let native =
        frames.iter().take_while(|frame| is_blamed_in_interpreter || !case.timeline.place(frame).ends_native_calls());
    let is_telling = |frame: &&Frame| is_blamed_in_interpreter || !case.timeline.place(frame).is_in_interpreter;
    let mut signed: Vec<&Frame> = native.filter(is_on_stack).filter(is_telling).take(OVERFLOW_FRAMES).collect();
    if frames.first().is_some_and(|blamed| !is_on_stack(&blamed)) {
        let next_own = signed.iter().position(|frame| case.is_own(case.timeline.place(frame)));
        signed.drain(..next_own.unwrap_or(0));
    }
    signed
}

/// Such as `SIGSEGV in store < save < main`.
fn of_stack(case: &Case, lane: &Lane, signal: &str, has_go: bool) -> String {
    if let Some(of_interpreted) = of_interpreted(case, lane, signal) {
        return of_interpreted;
    }
    let (timeline, frames) = (case.timeline, signed_frames(case, lane));
    let stripped = frames.first().and_then(|frame| stripped_module(timeline, frame));
    let name_of = |frame: &Frame| match timeline.place(frame) {
        Place { module: Some(module), .. } if frame.is_signal => module.as_str(),
        place if stripped.is_some() && stripped_module(timeline, frame) == stripped => place.function.as_str(),
        place => stable_name(place, has_go),
    };
    let mut names: Vec<&str> = frames.iter().copied().map(name_of).collect();
    // cgo's glue has a hash of the source in its names.
    names.retain(|name| !(has_go && (is_machinery(name) || name.starts_with("runtime."))));
    if timeline.is_stack_overflow
        && let Some(recursion) = of_recursion(&mut names.clone())
    {
        return recursion;
    }
    match stripped {
        Some(module) => {
            names.retain(|name| name.starts_with(module));
            names.dedup();
            names.truncate(NAMELESS_FRAMES);
            format!(
                "{signal} in {}, called by way of {}",
                names.first().unwrap_or(&module),
                Signature(names.join(" ")).hash()
            )
        }
        None => with_innermost(signal, names),
    }
}

/// The signature of a thread in which no native code but the interpreter's was running, or in which interpreted code
/// took part in a recursion that overflowed the stack.
fn of_interpreted(case: &Case, lane: &Lane, signal: &str) -> Option<String> {
    let timeline = case.timeline;
    timeline.interpreter.as_ref()?;
    let stack = lane.stack.as_ref()?;
    let blamed = stack.blamed?;
    let interpreted = |first: usize| {
        stack.frames[first..].iter().map(|frame| timeline.place(frame)).filter(|place| place.language.is_some())
    };
    if timeline.is_stack_overflow {
        let mut functions: Vec<&str> = interpreted(0).take(OVERFLOW_FRAMES).map(name_of_interpreted).collect();
        let is_deep = functions.len() == OVERFLOW_FRAMES
            && stack.frames.iter().take(16 * OVERFLOW_FRAMES).any(|frame| frame.pc.is_none());
        if is_deep && let Some(recursion) = of_recursion(&mut functions) {
            return Some(recursion);
        }
    }
    timeline.place(&stack.frames[blamed]).language.as_ref()?;
    // A thread that hangs may be found in any function of the language's library.
    let is_own_crash = lane.has_crashed && !case.cause_of_end.is_at_any_place();
    let of_library = if is_own_crash { interpreted(stack.innermost_under(blamed)).next() } else { None };
    let callers = interpreted(blamed).skip(1).filter(|place| !place.is_of_runtime());
    let places = of_library.into_iter().chain(interpreted(blamed).take(1)).chain(callers);
    Some(with_innermost(signal, places.take(OVERFLOW_FRAMES).map(name_of_interpreted).collect()))
}

/// Every file has a `<module>`, so the file's name stands for that.
fn name_of_interpreted(place: &Place) -> &str {
    match &place.file {
        Some(file) if place.function == "<module>" => file.rsplit('/').next().unwrap_or(file),
        _ => &place.function,
    }
}

/// A recursion can hit the end of the stack at any of its functions, or in a leaf.
fn of_recursion(names: &mut [&str]) -> Option<String> {
    names.sort_unstable();
    let repeated: Vec<&str> = names.chunk_by(|a, b| a == b).filter(|run| run.len() > 1).map(|run| run[0]).collect();
    (!repeated.is_empty()).then(|| format!("stack overflow in {}", repeated.join(", ")))
}

/// The module of a frame that has only an offset for a name. Offsets tell the crashes of one build apart.
fn stripped_module<'a>(timeline: &'a Timeline, frame: &Frame) -> Option<&'a str> {
    let place = timeline.place(frame);
    let module = place.module.as_deref()?;
    (place.is_nameless && !is_runtime_library(module)).then_some(module)
}

fn with_innermost(what: &str, mut names: Vec<&str>) -> String {
    names.dedup();
    let own = names.iter().position(|&name| name == "main").map_or(names.len(), |main| main + 1);
    names.truncate(own.min(FRAMES));
    if names.is_empty() { what.into() } else { format!("{what} in {}", names.join(" < ")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::facts::Signal;
    use crate::model::inspection::guard::{GuardCatch, GuardedBlock, Misuse};
    use crate::model::inspection::sighting::Sighting;

    fn aborted(stack: &[&str]) -> Sketch {
        let mut sketch = Sketch::crashed_in(stack);
        sketch.timeline.signal = Some(Signal::plain(libc::SIGABRT));
        sketch
    }

    fn of_check(stack: &[&str], check: Check, text: &str) -> Signature {
        let mut sketch = aborted(stack);
        let message = AbortMessage { check, text: Some(text.into()), is_constant: true, may_be_anothers: false };
        sketch.capture.inspection.last_words = Some(LastWords::Abort(message));
        of(&sketch.case(), &[])
    }

    #[test]
    fn a_heap_check_is_signed_by_its_words_only_where_main_is_the_one_frame() {
        let in_main = of_check(&["main"], Check::Heap, "free(): invalid size");
        assert_eq!(in_main.0, "SIGABRT in main, stopped for free(): invalid size");
        assert_eq!(in_main.without_reason(), "SIGABRT in main");
        assert_eq!(of_check(&["drop", "main"], Check::Heap, "free(): invalid size").0, "SIGABRT in drop < main");
        assert_eq!(of_check(&["main"], Check::Assertion, "main.c:12: failed").0, "SIGABRT in main");
    }

    #[test]
    fn the_guards_abort_in_main_is_signed_by_the_block() {
        let mut sketch = aborted(&["main"]);
        let allocated = Sighting { code: vec![sketch.code("make_row")], ..Sighting::default() };
        sketch.capture.inspection.traps.catch = Some(GuardCatch {
            misuse: Misuse::ChangedSlack,
            block: GuardedBlock { allocated, ..GuardedBlock::default() },
            offset: 24,
            is_in_blocks_pages: true,
            is_indexed_from_block: None,
            stopped: Sighting::default(),
        });
        assert_eq!(of(&sketch.case(), &[]).0, "SIGABRT in main, stopped for a write outside a block from make_row");
    }
}
