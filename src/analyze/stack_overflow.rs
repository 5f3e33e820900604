//! The recursion that used up a thread's stack: which functions take part, where it began, and how deep it went.

use rustc_hash::FxHashMap;

use super::case::Case;
use crate::base::count::count_of;
use crate::base::short_name::short_name;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::timeline::Place;

const LEAST_REPEATS: usize = 10;
const MAX_NAMED: usize = 4;

pub fn find(case: &Case) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

fn finding(case: &Case) -> Option<Finding> {
    let lane = case.timeline.crashed_thread().filter(|_| case.timeline.is_stack_overflow)?;
    let stack = lane.stack.as_ref()?;
    let place = |index: usize| case.timeline.place(&stack.frames[index]);
    let mut repeats = FxHashMap::<&str, usize>::default();
    (0..stack.frames.len()).for_each(|index| *repeats.entry(&place(index).function).or_default() += 1);
    // A shallow recursion may lead into the endless one.
    let least = LEAST_REPEATS.max(repeats.values().max()? / 20);
    let recurs = |place: &Place| repeats[place.function.as_str()] >= least;
    let outermost = (0..stack.frames.len()).rfind(|&index| recurs(place(index)))?;

    // The last round, in the order of its calls. The program's own functions say most, and inlined helpers least.
    let mut round: Vec<&Place> = Vec::new();
    for member in (0..=outermost).map(place).filter(|place| recurs(place)).take(256) {
        round.extend(round.iter().all(|known| known.function != member.function).then_some(member));
    }
    let rank = |place: &Place| (!case.is_own(place), place.is_inlined);
    let best = round.iter().map(|place| rank(place)).min()?;
    round.retain(|place| rank(place) == best);
    let names: Vec<String> =
        round.iter().rev().take(MAX_NAMED).map(|place| format!("`{}`", short_name(&place.function))).collect();
    let cycle = match &names[..] {
        [only] => format!("{only} recursed"),
        _ => format!(
            "{}{} called one another",
            names.join(", "),
            if round.len() > MAX_NAMED { " and others" } else { "" }
        ),
    };

    let overflowed = case.final_clue("overflowed", lane);
    let mut message = format!("{cycle} until the stack of {} ran out.", overflowed.thread());
    let mut evidence = vec![overflowed];
    let (function, depth) = (short_name(&place(outermost).function), count_of(outermost + 1, "frame"));
    if outermost + 1 < stack.frames.len() {
        let caller = short_name(&place(outermost + 1).function);
        message += &format!(" The recursion began where `{caller}` called `{function}`, and went {depth} deep.");
        let mut began = case.clue_from("began", lane, outermost + 1);
        began.time = stack.frames[outermost].running.filter(|(_, start)| start.is_known()).map(|(time, _)| time);
        evidence.push(began);
    } else {
        message += &format!(" The recursion went at least {depth} deep.");
    }
    Some(Finding {
        kind: FindingKind::StackOverflow,
        certainty: Certainty::Certain,
        title: "stack overflow".into(),
        message,
        evidence,
    })
}
