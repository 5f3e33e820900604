//! Turns a capture into a timeline: ticks to time, events to calls, and calls joined with the stack. It reads no file.

mod align;
mod bounds;
mod clock;
mod frames;
mod join;
mod jumps;
mod lane;
mod marks;
mod matching;
mod narrow;
mod nest;
mod pairing;
mod replay;
mod ring_frames;
mod sampled_clock;
mod samples;
mod slow;
#[cfg(test)]
mod tests;
mod thin;
mod unseen;

use rayon::prelude::*;

use crate::base::count::count_of;
use crate::base::diagnostic::{CLOCK_UNKNOWN, CLOCKS_UNRELATED, RECURSION_FOLDED};
use crate::model::capture::{Capture, Recording};
use crate::model::names::Names;
use crate::model::timeline::{Nanos, Timeline};
use clock::Scale;
pub use narrow::{Selection, narrow};
use unseen::Unseen;

/// Every thread, as far back as its ring goes. `narrow` then keeps what the user asked for.
pub fn rebuild(capture: &Capture, names: &Names) -> Timeline {
    let crashed = capture.threads.iter().find(|thread| Some(thread.tid) == capture.crashed_tid);
    let fault = crashed.and_then(|thread| thread.stack.handled_fault);
    let mut timeline = Timeline {
        program: capture.program.clone(),
        pid: capture.pid,
        command: capture.command.clone(),
        interpreter: capture.interpreter.clone(),
        signal: capture.signal,
        fault,
        ending: capture.ending,
        paused_ns: capture.paused_ns,
        crashed_tid: capture.crashed_tid,
        is_stack_overflow: capture.inspection.has_full_stack
            || crashed.is_some_and(|thread| frames::is_overflow(&thread.stack, fault.or(capture.signal))),
        functions: names.functions.clone(),
        places: names.places.clone(),
        modules: capture.modules.clone(),
        diagnostics: capture.diagnostics.iter().chain(&names.diagnostics).cloned().collect(),
        ..Timeline::default()
    };
    let scales = clock::relate(&capture.recordings);
    set_end(&mut timeline, &capture.recordings, &scales);

    let unseen: Vec<_> =
        capture.recordings.iter().zip(&scales).map(|(each, &scale)| Unseen::of(each, names, scale)).collect();
    timeline.switched = unseen.iter().flat_map(|each| each.switched.iter().copied()).collect();
    timeline.diagnostics.extend(unseen.iter().filter_map(|each| each.diagnostic(names)));

    let sources = pairing::pair(capture, &scales, &unseen, timeline.is_stack_overflow);
    let rebuilt: Vec<_> = sources.par_iter().flat_map_iter(|sources| sources.rebuild(names)).collect();
    for (mut lane, is_too_deep) in rebuilt {
        let has_calls = lane.coverage.as_ref().is_some_and(|coverage| !coverage.has_spans);
        if has_calls && !lane.has_exited && !lane.is_extra {
            let final_address = capture.inspection.final_address.filter(|_| lane.has_crashed && lane.stack.is_none());
            ring_frames::complete(&mut lane, &mut timeline);
            final_address.into_iter().for_each(|address| ring_frames::add_final_place(&mut lane.stack, address, names));
        }
        if is_too_deep {
            lane.folds = nest::fold_recursion(&mut lane.calls, &mut timeline.functions);
            let count: usize = lane.folds.iter().map(|fold| fold.calls.len()).sum();
            let message = format!(
                "{} in the middle of thread {}'s deep recursion are folded.",
                count_of(count, "call"),
                lane.tid
            );
            lane.diagnostics.push(RECURSION_FOLDED.because(message));
        }
        timeline.lanes.push(lane);
    }
    let asked = capture.window_ns.and_then(|ns| Nanos::try_from(ns).ok()).map_or(Nanos::MIN, |ns| -ns);
    timeline.start = narrow::earliest_time(&timeline.lanes).max(asked);
    Timeline { scales, ..timeline }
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
            timeline.end_wall_ns = timeline.end_wall_ns.or(clock::wall_ns_at_end(recording, scale));
        } else {
            timeline.diagnostics.push(CLOCKS_UNRELATED.because(format!(
                "The clock of {recorder} cannot be related to the rest of the timeline, so its times count back from its own newest event."
            )));
        }
    }
}
