//! The recursion that used up a thread's stack: which functions take part, where it began, and how deep it went.

use rustc_hash::{FxHashMap, FxHashSet};

use super::case::{Case, clue};
use crate::base::count::count_of;
use crate::base::short_name::short_name;
use crate::model::capture::UnwoundFrame;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::timeline::{FunctionId, Place};

/// The fewest frames in a row that count as a recursion.
const LEAST_FRAMES: usize = 4;
/// Further out, a run of the recursion's functions that is shorter than this is an unrelated use of its helpers.
const LEAST_OUTER_RUN: usize = 16;
const MAX_NAMED: usize = 4;

pub fn find(case: &Case) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

/// A frame of the machine's stack. An inlined function has none of its own.
struct Level<'a> {
    /// The inlined functions, innermost first, and then the frame's own.
    places: &'a [Place],
    /// The place of the function whose frame it is.
    own: &'a Place,
    /// The bytes of stack from the tip up to this frame.
    below: u64,
}

/// The crashed thread's frames, from the one that overflowed outwards.
fn levels<'a>(case: &Case<'a>) -> Option<Vec<Level<'a>>> {
    let thread = case.capture.threads.iter().find(|thread| Some(thread.tid) == case.capture.crashed_tid)?;
    let frames = &thread.stack.frames;
    let handler = frames.iter().rposition(|frame| frame.is_signal).filter(|_| thread.stack.handled_fault.is_some());
    let frames = &frames[handler.map_or(0, |signal| signal + 1)..];
    let tip = frames.first()?.stack_pointer?;
    let level = |frame: &UnwoundFrame| {
        let places = case.places_at(frame.code_address());
        Some(Level { places, own: places.last()?, below: frame.stack_pointer?.checked_sub(tip)? })
    };
    Some(frames.iter().map_while(level).collect())
}

/// The frames of the recursion that was running last, by their indices. Its functions are those that repeat in the
/// innermost eighth of the stack.
fn recursion(levels: &[Level]) -> Option<std::ops::Range<usize>> {
    let eighth = levels.last()?.below / 8;
    let innermost =
        levels.iter().enumerate().take_while(|(index, level)| *index < LEAST_FRAMES || level.below < eighth);
    let mut repeats = FxHashMap::<Option<FunctionId>, usize>::default();
    innermost.for_each(|(_, level)| *repeats.entry(level.own.function_id).or_default() += 1);
    let recurs = |level: &Level| repeats.get(&level.own.function_id).is_some_and(|&count| count > 1);
    let (mut found, mut start) = (None::<std::ops::Range<usize>>, 0);
    for run in levels.chunk_by(|inner, outer| recurs(inner) == recurs(outer)) {
        if recurs(&run[0]) && run.len() >= found.as_ref().map_or(LEAST_FRAMES, |_| LEAST_OUTER_RUN) {
            found.get_or_insert(start..0).end = start + run.len();
        }
        start += run.len();
    }
    found
}

/// The functions that both halves of a recursion have, outermost first. The program's own say most, and inlined helpers
/// least, so only the best kind is kept.
fn members<'a>(case: &Case, levels: &[Level<'a>]) -> Vec<&'a Place> {
    let (inner, outer) = levels.split_at(levels.len() / 2);
    let mut of_inner: FxHashSet<Option<FunctionId>> =
        inner.iter().flat_map(|level| level.places).map(|place| place.function_id).collect();
    let outwards_in = outer.iter().rev().flat_map(|level| level.places.iter().rev());
    let mut members: Vec<&Place> = outwards_in.filter(|place| of_inner.remove(&place.function_id)).collect();
    let rank = |place: &Place| (!case.is_own(place), place.is_inlined);
    let best = members.iter().map(|place| rank(place)).min();
    members.retain(|place| Some(rank(place)) == best);
    members
}

fn finding(case: &Case) -> Option<Finding> {
    let lane = case.timeline.crashed_thread().filter(|_| case.timeline.is_stack_overflow)?;
    let levels = levels(case)?;
    let recursion = recursion(&levels)?;
    let (caller, whole) = (levels.get(recursion.end), levels.last()?);
    let used = caller.unwrap_or(whole).below.checked_sub(levels[recursion.start].below)?;
    // Beneath a modest recursion, one huge frame may be what used the stack up.
    let percent =
        (u128::from(used) * 100).checked_div(whole.below.into()).filter(|percent| (50..=100).contains(percent))?;

    let members = members(case, &levels[recursion.clone()]);
    let names: Vec<String> =
        members.iter().take(MAX_NAMED).map(|place| format!("`{}`", short_name(&place.function))).collect();
    let others = if members.len() > MAX_NAMED { " and others" } else { "" };
    let through = Some(names.join(", ") + others).filter(|names| !names.is_empty())?;
    let overflowed = case.final_clue("overflowed", lane);
    let mut message = format!("A recursion through {through} took {percent}% of the stack of {}.", overflowed.thread());
    let mut evidence = vec![overflowed];
    let (first, depth) = (short_name(&levels[recursion.end - 1].own.function), count_of(recursion.len(), "frame"));
    match caller {
        Some(caller) => {
            let caller = short_name(&caller.own.function);
            message += &format!(" The recursion began where `{caller}` called `{first}`, and went {depth} deep.");
            let places = levels[recursion.end..].iter().take(256).flat_map(|level| level.places);
            evidence.push(clue("began", lane, None, case.own_places(places)));
        }
        None => message += &format!(" The recursion went at least {depth} deep."),
    }
    let title = "stack overflow".into();
    Some(Finding { kind: FindingKind::StackOverflow, certainty: Certainty::Certain, title, message, evidence })
}
