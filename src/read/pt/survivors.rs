//! Which of the calls that were open before a gap are still open after it.
//!
//! A later return into a call's function shows that the function is running, but not that the call is the same: it
//! could have returned and been made anew within the gap. So a call is kept only if the trace shows no other call of
//! its function, or if it had lasted long and the thread returns to the very place where it was waiting. Its callers
//! are kept with it. If it never returns, only a core's stack can vouch for them, and they are otherwise marked
//! uncertain.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::{Frame, Origin};
use super::steps::{Step, StepKind};
use super::stretches::Stretch;
use crate::model::capture::UnwoundStack;
use crate::model::facts::StackEnd;
use crate::read::image::Image;

/// A call is long if it had lasted this many times as long as the gap.
const LONG_CALL: u64 = 8;
/// In a deep recursion, only this many frames at each end are tried.
const FRAMES_PER_END: usize = 64;

/// The innermost call that outlasts a gap.
#[derive(Clone, Copy)]
pub struct Survivor {
    /// Its depth among the frames before the gap.
    pub before: usize,
    /// Its depth among those that the next stretch reveals. `None` if only a later stretch returns that far.
    pub after: Option<usize>,
    /// Whether anything after the gap shows that it has the caller that it had before.
    pub is_sure: bool,
}

pub struct Survivors<'a> {
    stretches: &'a [Stretch],
    /// How many calls of each function the trace shows.
    calls: FxHashMap<u64, u32>,
    /// For each function, the last stretch at whose start it was open.
    last_revealed: FxHashMap<u64, usize>,
    /// The return addresses on the thread's stack in a core, if that is whole.
    final_returns: Option<FxHashSet<u64>>,
    image: &'a Image,
}

/// The depths of the frames that are tried as survivors, innermost first.
fn depths(frames: &[Frame]) -> impl Iterator<Item = usize> + use<> {
    let inner = frames.len().saturating_sub(FRAMES_PER_END);
    (inner..frames.len()).rev().chain((0..inner.min(FRAMES_PER_END)).rev())
}

/// Whether two lists of frames, from their innermost on, have the same return addresses as far as both know them.
fn have_same_callers(before: &[Frame], after: &[Frame]) -> bool {
    let calls = before.iter().rev().map(|frame| frame.origin).filter(|&origin| origin != Origin::TailCall);
    let is_known = |origin: Origin| matches!(origin, Origin::Call(_));
    let pairs = calls.zip(after.iter().rev().map(|frame| frame.origin)).take(FRAMES_PER_END);
    pairs.take_while(|&(old, new)| is_known(old) && is_known(new)).all(|(old, new)| old == new)
}

impl<'a> Survivors<'a> {
    pub fn new(steps: &[Step], stretches: &'a [Stretch], image: &'a Image, final_stack: Option<&UnwoundStack>) -> Self {
        let entered = steps
            .iter()
            .filter(|step| step.spot.is_entry && step.kind != StepKind::Resume)
            .map(|step| step.spot.function);
        let older = stretches.iter().take(1).flat_map(|first| &first.open).map(|frame| frame.function);
        let mut calls = FxHashMap::default();
        entered.chain(older).for_each(|function| *calls.entry(function).or_default() += 1);
        let numbered = stretches.iter().enumerate();
        let last_revealed =
            numbered.flat_map(|(number, each)| each.open.iter().map(move |frame| (frame.function, number))).collect();
        let whole = final_stack.filter(|stack| stack.end == StackEnd::Outermost);
        let final_returns = whole.map(|stack| stack.frames.iter().map(|frame| frame.pc).collect());
        Self { stretches, calls, last_revealed, final_returns, image }
    }

    fn is_called_once(&self, function: u64) -> bool {
        function != 0 && self.calls.get(&function).is_none_or(|&count| count == 1)
    }

    /// Whether a core has the call on its stack. `None` if there is no telling.
    fn is_on_final_stack(&self, frame: &Frame) -> Option<bool> {
        let Origin::Call(address) = frame.origin else { return None };
        Some(self.final_returns.as_ref()?.contains(&address))
    }

    /// The innermost of the calls in `before` that outlasts the gap before the stretch with this number.
    pub fn across(&self, before: &[Frame], number: usize, gap: Range<u64>) -> Option<Survivor> {
        let after = &self.stretches[number].open;
        let survives = |&(old, new): &(usize, usize)| {
            let Frame { function, start_ticks, .. } = before[old];
            let is_awaited =
                || before.get(old + 1).zip(after.get(new + 1)).is_some_and(|(old, new)| old.origin == new.origin);
            let is_long = || gap.start.saturating_sub(start_ticks) / LONG_CALL > gap.end.saturating_sub(gap.start);
            function == after[new].function
                && (self.is_called_once(function) || is_awaited() && is_long())
                && (new > 0 || number + 1 < self.stretches.len() || self.is_on_final_stack(&before[old]) != Some(false))
                && have_same_callers(&before[..=old], &after[..=new])
        };
        let returns_later = |&old: &usize| {
            let function = before[old].function;
            self.is_called_once(function)
                && (self.last_revealed.get(&function).is_some_and(|&last| last > number)
                    || self.is_on_final_stack(&before[old]) == Some(true))
                && depths(after).all(|new| after[new].function != function)
        };
        let now = depths(after).flat_map(|new| depths(before).map(move |old| (old, new))).find(survives);
        let (old, new) =
            now.map(|(old, new)| (old, Some(new))).or_else(|| Some((depths(before).find(returns_later)?, None)))?;
        let is_sure = new.is_some_and(|new| matches!(after[new].origin, Origin::Call(_)))
            || self.is_on_final_stack(&before[old]) == Some(true)
            || self.image.symbols_at(before[old].function).contains(&"main");
        Some(Survivor { before: old, after: new, is_sure })
    }
}
