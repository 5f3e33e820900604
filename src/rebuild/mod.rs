//! From a capture to a timeline: ticks to time, events to calls, calls joined with the final stack, and
//! then the window. It reads no file.

mod align;
mod clock;
mod deadlock;
mod frames;
mod join;
mod jumps;
mod lane;
mod marks;
mod nest;
mod pairing;
mod replay;
mod sampled;
mod slow;
#[cfg(test)]
mod tests;
mod thin;

use std::time::Duration;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::diagnostic::{CLOCK_UNKNOWN, CLOCKS_UNRELATED, RECURSION_FOLDED};
use crate::base::error::Result;
use crate::model::capture::{Capture, Recording};
use crate::model::names::Names;
use crate::model::timeline::{Lane, Nanos, Timeline};
use clock::Scale;

/// What to keep.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// `None` keeps everything.
    pub last: Option<Duration>,
    /// Tids or names. Empty keeps every thread.
    pub threads: Vec<String>,
    /// `None` keeps every call of the window.
    pub max_calls: Option<usize>,
}

pub fn rebuild(capture: &Capture, names: &Names, selection: &Selection) -> Result<Timeline> {
    let crashed = capture.threads.iter().find(|thread| Some(thread.tid) == capture.crashed_tid);
    let fault = crashed.and_then(|thread| thread.stack.handled_fault);
    let mut timeline = Timeline {
        program: capture.program.clone(),
        pid: capture.pid,
        command: capture.command.clone(),
        signal: capture.signal,
        fault,
        ending: capture.ending,
        paused_ns: capture.paused_ns,
        crashed_tid: capture.crashed_tid,
        is_stack_overflow: crashed.is_some_and(|thread| frames::is_overflow(&thread.stack, fault.or(capture.signal))),
        functions: names.functions.clone(),
        places: names.places.clone(),
        modules: capture.modules.clone(),
        diagnostics: capture.diagnostics.iter().chain(&names.diagnostics).cloned().collect(),
        ..Timeline::default()
    };
    let scales = clock::relate(&capture.recordings);
    set_end(&mut timeline, &capture.recordings, &scales);

    let sources = pairing::pair(capture, &scales, timeline.is_stack_overflow);
    let outer_tids: FxHashMap<u32, u32> =
        sources.iter().rev().map(|sources| (sources.inner_tid(), sources.tid())).collect();
    let outer_tid = |inner: u32| outer_tids.get(&inner).copied().unwrap_or(inner);
    timeline.deadlocks = deadlock::cycles(
        capture
            .threads
            .iter()
            .filter_map(|thread| Some((thread.tid, outer_tid(thread.wait.as_ref()?.mutex?.owner_tid))))
            .collect(),
    );
    let sources = pairing::select(sources, &selection.threads)?;
    for rebuilt in sources.par_iter().map(|sources| sources.rebuild(names)).collect::<Vec<_>>() {
        timeline.diagnostics.extend(rebuilt.diagnostics);
        for (mut thread, is_too_deep) in rebuilt.lanes {
            let has_calls = thread.coverage.as_ref().is_some_and(|history| !history.has_spans);
            if has_calls && thread.stack.is_none() && !thread.has_exited && !thread.is_extra {
                thread.stack = frames::of_open_calls(&thread.calls, &timeline.functions, &mut timeline.places);
            }
            if is_too_deep {
                let count = nest::fold_recursion(&mut thread.calls, &mut timeline.functions);
                let message =
                    format!("{count} calls in the middle of thread {}'s deep recursion are folded.", thread.tid);
                timeline.diagnostics.push(RECURSION_FOLDED.because(message));
            }
            if let Some(mutex) = thread.wait.as_mut().and_then(|wait| wait.mutex.as_mut()) {
                mutex.owner_tid = outer_tid(mutex.owner_tid);
            }
            timeline.lanes.push(thread);
        }
    }
    assign_track_ids(&mut timeline.lanes);

    let firsts =
        |thread: &Lane| [thread.calls.first().map(|call| call.start), thread.marks.first().map(|mark| mark.time - 1)];
    let earliest = timeline.lanes.iter().flat_map(firsts).flatten().min();
    let wanted = selection.last.and_then(|last| Nanos::try_from(last.as_nanos()).ok()).map_or(Nanos::MIN, |ns| -ns);
    let asked = capture.window_ns.and_then(|ns| Nanos::try_from(ns).ok()).map_or(Nanos::MIN, |ns| -ns);
    timeline.start = earliest.unwrap_or(0).max(wanted).max(asked);
    if let Some(max_calls) = selection.max_calls {
        thin::thin(&mut timeline, max_calls);
    }
    Ok(timeline)
}

fn set_end(timeline: &mut Timeline, recordings: &[Recording], scales: &[Scale]) {
    for (recording, scale) in recordings.iter().zip(scales) {
        timeline.has_sampled_clock |= recording.histories.iter().any(|history| history.is_sampled);
        timeline.end_is_stamped |= recording.ended_ticks.is_some();
        timeline
            .ftrace
            .extend(recording.ftrace.iter().map(|(ticks, line)| (scale.time_of(*ticks).min(0), line.clone())));
        let recorder = &recording.recorder;
        if recording.clock.ticks_per_second.is_none() {
            let message = format!("The rate of {recorder}'s clock is unknown, so a tick is shown as a nanosecond.");
            timeline.diagnostics.push(CLOCK_UNKNOWN.because(message));
        }
        if scale.is_related {
            timeline.end_wall_ns = timeline.end_wall_ns.or(scale.wall_ns_at_end(recording));
        } else {
            timeline.diagnostics.push(CLOCKS_UNRELATED.because(format!(
                "The clock of {recorder} cannot be related to the rest of the timeline, so its times count back from its own newest event."
            )));
        }
    }
}

fn assign_track_ids(threads: &mut [Lane]) {
    /// Above any real tid.
    const FIRST_SPARE: u32 = 1 << 23;
    let mut taken = FxHashSet::default();
    for (thread, spare) in threads.iter_mut().zip(FIRST_SPARE..) {
        let is_usable = (1..FIRST_SPARE).contains(&thread.tid) && taken.insert(thread.tid);
        thread.track_id = if is_usable { thread.tid } else { spare };
    }
}
