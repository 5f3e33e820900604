//! Puts a thread's calls in order and gives them their depths.

use std::cmp::Reverse;

use crate::model::timeline::{Call, End, Fold, Function, FunctionId};

/// Perfetto drops whatever is nested 512 deep.
const MAX_DEPTH: u32 = 500;
/// Levels that stay at each end of a deeper recursion.
const KEPT_LEVELS: u32 = 240;

/// Merges `inferred` into `calls`, which are sorted already. Of inferred calls with the same times, the one that is
/// listed first is the caller.
pub fn merge(calls: &mut Vec<Call>, mut inferred: Vec<Call>) {
    let order = |call: &Call| (call.start, Reverse(call.end));
    inferred.sort_by_key(order);
    // From the back, so that nothing is copied twice and no second list is needed.
    let mut unmoved = calls.len();
    calls.extend_from_slice(&inferred);
    for (before, call) in inferred.into_iter().enumerate().rev() {
        let place = calls[..unmoved].partition_point(|other| order(other) < order(&call));
        calls.copy_within(place..unmoved, place + before + 1);
        calls[place + before] = call;
        unmoved = place;
    }
}

/// Sets each call's depth from the starts and ends. Returns whether the calls nest deeper than a viewer can show.
pub fn set_depths(calls: &mut [Call]) -> bool {
    let mut ends = Vec::new();
    let mut deepest = 0;
    for call in calls {
        while ends.last().is_some_and(|&end| end <= call.start) {
            ends.pop();
        }
        // Only damaged input lets a call outlast its caller.
        if let Some(&end) = ends.last().filter(|&&end| end < call.end) {
            (call.end, call.ended) = (end, End::Lost);
        }
        call.depth = ends.len() as u32;
        deepest = deepest.max(call.depth);
        ends.push(call.end);
    }
    deepest >= MAX_DEPTH
}

/// Replaces the middle of each deep recursion with one call of a made-up function.
pub fn fold_recursion(calls: &mut Vec<Call>, functions: &mut Vec<Function>) -> Vec<Fold> {
    // The greatest depth under each call. Going backwards, a call's callees have all been seen.
    let mut reach = vec![0; calls.len()];
    let mut pending: Vec<(u32, u32)> = Vec::new();
    for (call, reach) in calls.iter().zip(&mut reach).rev() {
        *reach = call.depth;
        while let Some((_, inner)) = pending.pop_if(|&mut (depth, _)| depth > call.depth) {
            *reach = inner.max(*reach);
        }
        pending.push((call.depth, *reach));
    }

    let mut kept: Vec<Call> = Vec::new();
    let mut middles = Vec::new();
    for (call, reach) in calls.iter().zip(reach) {
        let is_middle = call.depth >= KEPT_LEVELS && reach - call.depth >= KEPT_LEVELS;
        if is_middle && call.depth == KEPT_LEVELS {
            middles.push((kept.len(), Vec::new()));
        }
        if let Some((_, middle)) = middles.last_mut().filter(|_| is_middle) {
            middle.push((call.function, call.end));
        }
        if !is_middle || call.depth == KEPT_LEVELS {
            kept.push(*call);
        }
    }
    let mut folds = Vec::new();
    for (index, middle) in middles.into_iter().filter(|(_, middle)| middle.len() > 1) {
        kept[index].function = FunctionId(functions.len() as u32);
        functions.push(Function { name: format!("[{} nested calls folded]", middle.len()), ..Function::default() });
        folds.push(Fold { stand_in: kept[index].function, calls: middle });
    }
    set_depths(&mut kept);
    *calls = kept;
    folds
}
