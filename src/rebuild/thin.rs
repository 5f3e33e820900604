//! Keeps a timeline small enough for a viewer. The crashed thread and the most recent calls stay whole,
//! and of the rest the shortest go first. A caller outlasts its callees, so what stays still nests.

use crate::base::count::count_of;
use crate::base::diagnostic::CALLS_DROPPED;
use crate::base::duration::duration;
use crate::model::timeline::{Call, GapKind, Lane, Nanos, Timeline};

pub fn thin(timeline: &mut Timeline, max_calls: usize) {
    if timeline.lanes.iter().map(|thread| thread.calls.len()).sum::<usize>() <= max_calls {
        return;
    }
    let crashed = timeline.crashed_thread().map_or(0, |thread| timeline.calls_in_window(thread).count());
    let spares_crashed = crashed <= max_calls * 3 / 4;
    let is_spared = |thread: &Lane| thread.has_crashed && !thread.is_extra && spares_crashed;
    let room = max_calls - if spares_crashed { crashed } else { 0 };
    let candidates = || {
        timeline.lanes.iter().filter(|thread| !is_spared(thread)).flat_map(|thread| timeline.calls_in_window(thread))
    };
    if candidates().nth(room).is_none() {
        return;
    }
    // A call stays if it ended after `recent_after` or lasted longer than `long_above`. Open calls end at 0, so they
    // stay.
    let recent_after: Nanos = nth_greatest(candidates().map(|call| call.end).collect(), room / 2).unwrap_or(0).min(-1);
    let old: Vec<u64> = candidates().filter(|call| call.end <= recent_after).map(Call::duration).collect();
    let recent = candidates().count() - old.len();
    let Some(long_above) = nth_greatest(old, room.saturating_sub(recent)) else { return };

    let (start, mut dropped) = (timeline.start, 0_usize);
    for thread in timeline.lanes.iter_mut().filter(|thread| !is_spared(thread)) {
        let is_dropped = |call: &Call| call.end > start && call.end <= recent_after && call.duration() <= long_above;
        let first = thread.calls.iter().find(|call| is_dropped(call)).map(|call| call.start);
        let last = thread.calls.iter().filter(|call| is_dropped(call)).map(|call| call.end).max();
        let (Some(first), Some(last), Some(coverage)) = (first, last, &mut thread.coverage) else { continue };
        coverage.add_gap(first..last, GapKind::Dropped);
        dropped += thread.calls.iter().filter(|call| is_dropped(call)).count();
        // What ended before the window may hang from a dropped call, and no viewer shows it.
        thread.calls.retain(|call| call.end > start && !is_dropped(call));
    }
    timeline.diagnostics.push(CALLS_DROPPED.because(format!(
        "To keep the trace small enough for a viewer, it leaves out {}: those of up to {} that ended over {} before the end.", count_of(dropped, "call"), duration(long_above), duration(recent_after.unsigned_abs() - 1)
    )));
}

fn nth_greatest<T: Ord + Copy>(mut values: Vec<T>, n: usize) -> Option<T> {
    (n < values.len()).then(|| *values.select_nth_unstable_by(n, |a, b| b.cmp(a)).1)
}
