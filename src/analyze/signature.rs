//! What makes two crashes the same: the signal and the names of the top frames, with no line in it.

use crate::base::runtime_code::{is_machinery, is_runtime_library};
use crate::model::facts::Ending;
use crate::model::findings::{FindingKind, Signature};
use crate::model::timeline::{Frame, Lane, Nanos, Place, Timeline};

const FRAMES: usize = 4;
/// In a thread that spins, a call is part of the hang once it has run this long.
const SPINNING: Nanos = 100_000_000;
const OVERFLOW_FRAMES: usize = 64;
/// Enough to reach past the frames of a Rust panic, which cannot be told from the program's own without names.
const NAMELESS_FRAMES: usize = 24;
/// What compilers put after a dot in the name of a function's clone.
const CLONE_SUFFIXES: [&str; 6] = ["part", "cold", "constprop", "isra", "lto_priv", "llvm"];

/// A function's name without the suffix of a compiler's clone, which comes and goes between builds. In Go a dot follows
/// the package, so there only a known suffix is cut.
fn stable_name(place: &Place, has_go: bool) -> &str {
    let name = place.function.split(" [").next().unwrap_or_default();
    let is_clone = || name.split('.').nth(1).is_some_and(|suffix| CLONE_SUFFIXES.contains(&suffix));
    match name.split_once("+0x") {
        Some((module, _)) => module,
        None if name.starts_with("0x") => "?",
        None if name.contains('(') || has_go && !is_clone() => name,
        None => name.split('.').next().unwrap_or_default(),
    }
}

pub fn of(timeline: &Timeline) -> Signature {
    let has_go = timeline.has_go();
    if let Some(error) = timeline.findings.iter().find(|finding| finding.kind == FindingKind::SanitizerError) {
        let places = error.evidence.iter().flat_map(|clue| &clue.places);
        return Signature(with_innermost(&error.title, places.map(|place| stable_name(place, has_go)).collect()));
    }
    let without_signal = if timeline.ending == Ending::Panicked { "panic" } else { "no signal" };
    let signal = timeline.fault.or(timeline.signal).map_or(without_signal.into(), |signal| signal.name());
    // Threads come and go in any order, so their parts are sorted.
    let mut parts: Vec<String> =
        threads_at_fault(timeline).map(|lane| of_stack(timeline, lane, &signal, has_go)).collect();
    parts.sort_unstable();
    parts.dedup();
    Signature(if parts.is_empty() { signal } else { parts.join("; ") })
}

/// The crashed thread, or those that a finding says are stuck, or at a timeout all that live. Otherwise the first.
fn threads_at_fault(timeline: &Timeline) -> impl Iterator<Item = &Lane> {
    let hang = timeline.findings.iter().find(|finding| finding.kind.is_hang());
    let (has_crash, has_timed_out) = (timeline.crashed_thread().is_some(), timeline.ending == Ending::TimedOut);
    let is_at_fault = move |&(index, lane): &(usize, &Lane)| match hang {
        _ if has_crash => lane.has_crashed,
        Some(finding) => lane.wait.is_some() && finding.evidence.iter().any(|clue| clue.tid == Some(lane.tid)),
        None if has_timed_out => !lane.has_exited,
        None => index == 0,
    };
    timeline.lanes.iter().enumerate().filter(|(_, lane)| !lane.is_extra).filter(is_at_fault).map(|(_, lane)| lane)
}

/// Such as `SIGSEGV in store < save < main`.
fn of_stack(timeline: &Timeline, lane: &Lane, signal: &str, has_go: bool) -> String {
    let frames = lane.stack.as_ref().and_then(|stack| stack.frames.get(stack.blamed?..)).unwrap_or_default();
    // A timeout finds a thread that spins in any of its loop's callees, so those are left out where the ring tells.
    let spins = timeline.ending == Ending::TimedOut && lane.wait.is_none();
    let lasts = |frame: &Frame| spins && frame.running.is_some_and(|(start, _)| start <= -SPINNING);
    let frames = &frames[frames.iter().position(lasts).unwrap_or(0)..];
    let stripped = frames.first().and_then(|frame| stripped_module(timeline, frame));
    let name_of = |frame: &Frame| match timeline.place(frame) {
        Place { module: Some(module), .. } if frame.is_signal => module.as_str(),
        place if stripped.is_some() && stripped_module(timeline, frame) == stripped => place.function.as_str(),
        place => stable_name(place, has_go),
    };
    let mut names: Vec<&str> =
        frames.iter().filter(|frame| frame.pc.is_some()).take(OVERFLOW_FRAMES).map(name_of).collect();
    // cgo's glue has a hash of the source in its names.
    names.retain(|name| !(has_go && (is_machinery(name) || name.starts_with("runtime."))));
    if timeline.is_stack_overflow {
        // A recursion can hit the end of the stack at any of its functions, or in a leaf.
        let mut sorted = names.clone();
        sorted.sort_unstable();
        let repeated = sorted.chunk_by(|a, b| a == b).filter(|run| run.len() > 1).map(|run| run[0]).collect::<Vec<_>>();
        if !repeated.is_empty() {
            return format!("stack overflow in {}", repeated.join(", "));
        }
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

/// The module of a frame that has only an offset for a name. Offsets tell the crashes of one build apart.
fn stripped_module<'a>(timeline: &'a Timeline, frame: &Frame) -> Option<&'a str> {
    let place = timeline.place(frame);
    place.module.as_deref().filter(|module| place.function.contains("+0x") && !is_runtime_library(module))
}

fn with_innermost(what: &str, mut names: Vec<&str>) -> String {
    names.dedup();
    let own = names.iter().position(|&name| name == "main").map_or(names.len(), |main| main + 1);
    names.truncate(own.min(FRAMES));
    if names.is_empty() { what.into() } else { format!("{what} in {}", names.join(" < ")) }
}
