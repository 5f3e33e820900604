//! The recursion that used up a thread's stack: which functions take part, where it began, and how deep it went.

use rustc_hash::{FxHashMap, FxHashSet};

use super::case::{Case, clue};
use super::verdict::reasons;
use super::words::names::source_name;
use crate::base::count::count_of;
use crate::model::capture::UnwoundFrame;
use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::timeline::{FunctionId, Place};

/// The fewest frames in a row that count as a recursion.
const LEAST_FRAMES: usize = 4;
/// Further out, a run of the recursion's functions that is shorter than this is an unrelated use of its helpers.
const LEAST_OUTER_RUN: usize = 16;
const MAX_NAMED: usize = 4;

reasons! {
    pub enum Rejected {
        NoOverflow => "The stack did not overflow.",
        NoRecursion => "No function recurs near the tip of the stack.",
        SmallRecursion => "The recursion took less than half of the stack.",
        HugeFrames => "A few huge frames took the stack, and not the depth of the recursion.",
    }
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
    let is_handling = thread.stack.handled_fault.is_some();
    let handler = if is_handling { frames.iter().rposition(|frame| frame.is_signal) } else { None };
    let frames = &frames[handler.map_or(0, |signal| signal + 1)..];
    let tip = frames.first()?.stack_pointer?;
    let level = |frame: &UnwoundFrame| {
        let places = case.places_at(frame.code_address());
        Some(Level { places, own: places.last()?, below: frame.stack_pointer?.checked_sub(tip)? })
    };
    Some(frames.iter().map_while(level).collect())
}

/// The bytes from the tip of the crashed thread's stack up to its outermost frame. `None` if that frame was not reached.
pub fn bytes_in_use(case: &Case) -> Option<u64> {
    let end = &case.timeline.crashed_thread()?.stack.as_ref()?.end;
    if !matches!(end, StackEnd::Outermost | StackEnd::Fiber) {
        return None;
    }
    Some(levels(case)?.last()?.below)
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

/// Whether one frame is most of a recursion's bytes, or too few frames to be a recursion are nearly all of them.
/// `levels` ends with the recursion's caller, since a frame's size shows in where the next one lies.
fn is_mostly_huge_frames(levels: &[Level]) -> bool {
    let mut sizes: Vec<u128> =
        levels.windows(2).map(|pair| pair[1].below.saturating_sub(pair[0].below).into()).collect();
    sizes.sort_unstable_by_key(|&size| std::cmp::Reverse(size));
    let largest = |count: usize| sizes.iter().take(count).sum::<u128>();
    let all = largest(sizes.len());
    largest(1) * 2 > all || largest(LEAST_FRAMES - 1) * 10 > all * 9
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    if !case.timeline.is_stack_overflow {
        return Err(Rejected::NoOverflow);
    }
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoOverflow)?;
    let levels = levels(case).ok_or(Rejected::NoRecursion)?;
    let recursion = recursion(&levels).ok_or(Rejected::NoRecursion)?;
    let (caller, whole) = (levels.get(recursion.end), &levels[levels.len() - 1]);
    let used = caller.unwrap_or(whole).below.saturating_sub(levels[recursion.start].below);
    let percent = (u128::from(used) * 100).checked_div(whole.below.into()).unwrap_or(0);
    if !(50..=100).contains(&percent) {
        return Err(Rejected::SmallRecursion);
    }
    if is_mostly_huge_frames(&levels[recursion.start..levels.len().min(recursion.end + 1)]) {
        return Err(Rejected::HugeFrames);
    }

    let members = members(case, &levels[recursion.clone()]);
    let names: Vec<String> =
        members.iter().take(MAX_NAMED).map(|place| format!("`{}`", source_name(&place.function))).collect();
    let others = if members.len() > MAX_NAMED { " and others" } else { "" };
    if names.is_empty() {
        return Err(Rejected::NoRecursion);
    }
    let through = names.join(", ") + others;
    let overflowed = case.final_clue("overflowed", lane);
    let mut message = format!("A recursion through {through} took {percent}% of the stack of {}.", overflowed.thread());
    let mut evidence = vec![overflowed];
    let (first, depth) = (source_name(&levels[recursion.end - 1].own.function), count_of(recursion.len(), "frame"));
    match caller {
        Some(caller) => {
            let caller = source_name(&caller.own.function);
            message += &format!(" The recursion began where `{caller}` called `{first}`, and went {depth} deep.");
            let places = levels[recursion.end..].iter().take(256).flat_map(|level| level.places);
            evidence.push(clue("began", lane, None, case.own_places(places)));
        }
        None => message += &format!(" The recursion went at least {depth} deep."),
    }
    let title = "stack overflow".into();
    Ok(Finding { kind: FindingKind::StackOverflow, certainty: Certainty::Certain, title, message, evidence })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::capture::{CapturedThread, UnwoundStack};
    use crate::model::facts::FoundBy;
    use crate::model::ids::Tid;

    const MIB: u64 = 1 << 20;

    /// Judges a stack beneath `main` whose frames, innermost first, have these sizes. All are of `parse`, or each is of
    /// another function of that name.
    fn judged(sizes: &[u64], are_namesakes: bool) -> Result<Finding, Rejected> {
        let mut sketch = Sketch::crashed_in(&["parse", "main"]);
        sketch.timeline.is_stack_overflow = true;
        let (mut frames, mut stack_pointer) = (Vec::new(), 1 << 40);
        for size in sizes.iter().map(Some).chain([None]) {
            let function = match size {
                Some(_) if are_namesakes => sketch.new_function("parse"),
                Some(_) => sketch.function("parse"),
                None => sketch.function("main"),
            };
            let pc = sketch.timeline.function(function).code.start + 1;
            frames.push(UnwoundFrame {
                pc,
                stack_pointer: Some(stack_pointer),
                found_by: FoundBy::Cfi,
                is_signal: false,
            });
            stack_pointer += size.unwrap_or(&0);
        }
        let stack = UnwoundStack { frames, end: StackEnd::Outermost, handled_fault: None, interpreted: Vec::new() };
        let thread =
            CapturedThread { tid: Tid(1), name: None, thread_pointer: None, inner_tid: None, stack, blocked_in: None };
        sketch.capture.threads.push(thread);
        find(&sketch.case())
    }

    #[test]
    fn many_small_frames_and_several_large_ones_are_recursions() {
        assert!(judged(&[64; 1000], false).unwrap().message.contains("went 1,000 frames deep"));
        assert!(judged(&[MIB; 8], false).unwrap().message.contains("through `parse` took 100%"));
    }

    #[test]
    fn huge_frames_in_a_shallow_recursion_are_not() {
        for sizes in
            [[50 * MIB, 64, 64, 64, 64, 64], [64, 64, 7 * MIB, MIB, 64, 64], [4 * MIB, 4 * MIB, 64, 64, 64, 64]]
        {
            assert_eq!(judged(&sizes, false).unwrap_err(), Rejected::HugeFrames, "{sizes:?}");
        }
    }

    #[test]
    fn functions_that_share_a_name_do_not_recur() {
        assert_eq!(judged(&[MIB; 8], true).unwrap_err(), Rejected::NoRecursion);
    }
}
