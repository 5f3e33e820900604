//! What makes two crashes the same: the signal and the top frames, with no address and no line in it.

use crate::model::facts::Ending;
use crate::model::findings::FindingKind;
use crate::model::timeline::{Place, Timeline};

const FRAMES: usize = 4;
const OVERFLOW_FRAMES: usize = 64;

/// Without the suffixes of a compiler's clones, which come and go between builds.
fn stable_name(place: &Place) -> &str {
    let name = place.function.split(" [").next().unwrap_or_default();
    match name.split_once("+0x") {
        Some((module, _)) => module,
        None if name.starts_with("0x") => "?",
        None if name.contains('(') => name,
        None => name.split('.').next().unwrap_or_default(),
    }
}

/// Such as `SIGSEGV in store < save < main`.
pub fn describe(timeline: &Timeline) -> String {
    if let Some(error) = timeline.findings.iter().find(|finding| finding.kind == FindingKind::SanitizerError) {
        let places = error.evidence.iter().flat_map(|clue| &clue.places);
        return with_innermost(&error.title, places.map(stable_name).collect());
    }
    let without_signal = if timeline.ending == Ending::Panicked { "panic" } else { "no signal" };
    let signal = timeline.fault.or(timeline.signal).map_or(without_signal.into(), |signal| signal.name());
    let thread = timeline.crashed_thread().or(timeline.lanes.first());
    let frames = thread.and_then(|thread| {
        let stack = thread.stack.as_ref()?;
        stack.frames.get(stack.blamed?..)
    });
    let mut names: Vec<&str> = frames
        .unwrap_or_default()
        .iter()
        .take(OVERFLOW_FRAMES)
        .map(|frame| stable_name(timeline.place(frame)))
        .collect();
    if timeline.is_stack_overflow {
        // A recursion can hit the end of the stack at any of its functions, or in a leaf.
        names.sort_unstable();
        let repeated = names.chunk_by(|a, b| a == b).filter(|run| run.len() > 1).map(|run| run[0]).collect::<Vec<_>>();
        if !repeated.is_empty() {
            return format!("stack overflow in {}", repeated.join(", "));
        }
    }
    with_innermost(&signal, names)
}

fn with_innermost(what: &str, mut names: Vec<&str>) -> String {
    names.dedup();
    let own = names.iter().position(|&name| name == "main").map_or(names.len(), |main| main + 1);
    names.truncate(own.min(FRAMES));
    if names.is_empty() { what.into() } else { format!("{what} in {}", names.join(" < ")) }
}

pub fn hash(description: &str) -> String {
    format!("{:08x}", crc32fast::hash(description.as_bytes()))
}
