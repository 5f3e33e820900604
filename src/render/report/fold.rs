//! Folds the repeats and the recursion in a tree of calls.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::model::timeline::Call;

/// Of any call's callees, only this many of the last are kept.
pub const MAX_RECENT: usize = 18;
/// The longest run of sibling calls that is recognized as repeating.
const MAX_PERIOD: usize = 4;

/// A call with everything under it.
#[derive(Clone, Copy, Default)]
struct Subtree {
    shape: u64,
    /// The index after its last call.
    end: usize,
}

/// A call's place in a run of siblings that repeats. The last round is shown.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub rounds: usize,
    /// How many calls a round has, and which of them this is, from 1.
    pub steps: usize,
    pub step: usize,
}

#[derive(Clone, Copy)]
pub struct Line {
    pub call: usize,
    /// The line of its caller.
    pub parent: Option<usize>,
    pub repeat: Repeat,
    /// How many levels of direct recursion it stands for.
    pub levels: usize,
}

fn subtrees(calls: &[Call], detail_of: impl Fn(usize) -> String) -> Vec<Subtree> {
    let mut subtrees = vec![Subtree::default(); calls.len()];
    for (index, call) in calls.iter().enumerate().rev() {
        let mut tree = Subtree {
            shape: FxBuildHasher.hash_one((call.function, call.started, call.ended, detail_of(index))),
            end: index + 1,
        };
        while calls.get(tree.end).is_some_and(|inner| inner.depth > call.depth) {
            tree = Subtree {
                shape: FxBuildHasher.hash_one((tree.shape, subtrees[tree.end].shape)),
                end: subtrees[tree.end].end,
            };
        }
        subtrees[index] = tree;
    }
    subtrees
}

/// The siblings in `range`, with each repeating run reduced to its last round.
fn fold_siblings(subtrees: &[Subtree], range: std::ops::Range<usize>) -> Vec<(usize, Repeat)> {
    let first = Some(range.start).filter(|first| range.contains(first));
    let siblings: Vec<usize> =
        std::iter::successors(first, |&index| Some(subtrees[index].end).filter(|next| range.contains(next))).collect();
    let shape = |position: usize| subtrees[siblings[position]].shape;
    let mut folded = Vec::new();
    let mut left = siblings.len();
    while left > 0 && folded.len() < MAX_RECENT {
        let rounds =
            |period: usize| 1 + (period..left).rev().take_while(|&at| shape(at) == shape(at - period)).count() / period;
        let best = (1..=MAX_PERIOD.min(left)).map(|period| (period, rounds(period))).filter(|&(_, rounds)| rounds > 1);
        let (period, rounds) = best.rev().max_by_key(|&(period, rounds)| period * rounds).unwrap_or((1, 1));
        let round = siblings[left - period..left].iter().enumerate().rev();
        folded.extend(round.map(|(at, &index)| (index, Repeat { rounds, steps: period, step: at + 1 })));
        left -= period * rounds;
    }
    folded.reverse();
    folded
}

/// Every line of the folded tree, in order. Calls whose details differ are not folded together.
pub fn lines(calls: &[Call], detail_of: impl Fn(usize) -> String) -> Vec<Line> {
    let subtrees = subtrees(calls, detail_of);
    let mut lines: Vec<Line> = Vec::new();
    let mut pending = Vec::new();
    let queue = |pending: &mut Vec<Line>, range, parent| {
        let folded = fold_siblings(&subtrees, range).into_iter().rev();
        pending.extend(folded.map(|(call, repeat)| Line { call, parent, repeat, levels: 1 }));
    };
    queue(&mut pending, 0..calls.len(), None);
    while let Some(mut line) = pending.pop() {
        let is_only_callee_itself = |index: usize| {
            calls
                .get(index + 1)
                .is_some_and(|inner| inner.depth > calls[index].depth && inner.function == calls[index].function)
                && subtrees[index + 1].end == subtrees[index].end
        };
        line.levels += (line.call..).take_while(|&index| is_only_callee_itself(index)).count();
        queue(&mut pending, line.call + line.levels..subtrees[line.call].end, Some(lines.len()));
        lines.push(line);
    }
    lines
}
