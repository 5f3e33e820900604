//! Gives a recording that lacks them the clock's rate and the moment of the end, where another source knows those.

use super::Crash;
use crate::model::capture::{ClockBase, EventKind, Recording};
use crate::read::target::Moment;

/// No thread runs on for this long after the end, so a ring with later events is not on the clock that it claims.
const MAX_OVERRUN_SECONDS: u64 = 10;

pub fn share(recordings: &mut [Recording], end: Moment, crash: Option<Crash>) {
    let is_on_cpu = |recording: &Recording| recording.clock.base == ClockBase::Cpu;
    let cpu_rate = recordings.iter().filter(|each| is_on_cpu(each)).find_map(|each| each.clock.ticks_per_second);
    for recording in recordings.iter_mut().filter(|recording| recording.ended_ticks.is_none()) {
        if is_on_cpu(recording) {
            // A rate that is far from the others' is that of another counter.
            match recording.clock.ticks_per_second.zip(cpu_rate) {
                Some((own, shared)) if own.abs_diff(shared) > shared / 10 => recording.clock.base = ClockBase::Own,
                _ => recording.clock.ticks_per_second = cpu_rate,
            }
        }
        let Some(end) = ticks_at(end, recording) else { continue };
        let overrun = recording.clock.ticks_per_second.unwrap_or(1 << 33).saturating_mul(MAX_OVERRUN_SECONDS);
        if recording.newest_ticks().is_some_and(|newest| newest > end.saturating_add(overrun)) {
            recording.clock.base = ClockBase::Own;
            continue;
        }
        recording.ended_ticks = Some(end);
        // Only coretrace's own rings are frozen at the crash, so drop the marks that other threads logged after it.
        // Rings with calls keep theirs, since they must agree with the final stack, which is just as late.
        let Some(crash) = crash else { continue };
        for history in recording.histories.iter_mut().filter(|each| each.has_only_marks() && each.tid != crash.tid) {
            while history.events.pop_if(|event| event.kind() == EventKind::Mark && event.ticks > end).is_some() {}
        }
    }
}

fn ticks_at(moment: Moment, recording: &Recording) -> Option<u64> {
    let ns = match recording.clock.base {
        ClockBase::Cpu => return moment.cpu_ticks,
        ClockBase::Monotonic => moment.monotonic_ns,
        ClockBase::Realtime => moment.realtime_ns,
        ClockBase::Own => None,
    };
    (u128::from(ns?) * u128::from(recording.clock.ticks_per_second?) / 1_000_000_000).try_into().ok()
}
