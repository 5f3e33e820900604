//! One process of a perf.data as a recording: its calls, samples and scheduling, by thread.

use std::collections::BTreeMap;

use crate::model::capture::{Clock, ClockBase, Event, History, RecordedSample, Recording};
use crate::model::ids::Tid;
use crate::read::perf::{Census, Life};
use crate::read::pt::{Rates, Space, TracedThread};

/// Turns a time on perf's clock into the trace's ticks. Without a trace, perf's own clock serves.
pub fn ticks_at(rates: Option<Rates>, time: u64) -> u64 {
    rates.map_or(time, |rates| rates.ticks_at(time))
}

/// Gathers a process's traced threads, samples and states. `end` is when the process stopped, if that is known. A
/// thread counts as alive at the end if it exits after the process's last step, or without a system call of its own.
pub fn recording(
    threads: Vec<TracedThread>,
    life: &Life,
    census: &Census,
    space: &Space,
    rates: Option<Rates>,
    end: Option<u64>,
) -> Recording {
    let last_step = end.or(threads.iter().map(|thread| thread.last_ticks).max());
    let is_cut_short =
        |thread: &&TracedThread| thread.stop.as_ref().is_some_and(|stop| stop.is_interrupt || stop.ends_handler);
    let cut_short: Vec<Tid> =
        threads.iter().filter(is_cut_short).map(|thread| thread.history.tid.assume_outer()).collect();
    let mut histories: BTreeMap<Tid, History> =
        threads.into_iter().map(|each| (each.history.tid.assume_outer(), each.history)).collect();
    for (tid, sample) in &life.samples {
        let untraced = || History {
            tid: tid.assume_inner(),
            is_whole: true,
            events: vec![Event::GAP],
            follows_branches: true,
            ..History::default()
        };
        let ticks = ticks_at(rates, sample.ticks);
        let branches = sample.branches.iter().map(|&branch| space.in_image(branch, ticks)).collect();
        let sample = RecordedSample { ticks, address: space.in_image(sample.address, ticks), branches, ..*sample };
        histories.entry(*tid).or_insert_with(untraced).samples.push(sample);
    }
    for &(tid, time, state) in &life.states {
        histories.entry(tid).and_modify(|history| history.states.push((ticks_at(rates, time), state)));
    }
    for (tid, history) in &mut histories {
        let exited = census.tasks.get(tid).and_then(|task| task.exited).map(|time| ticks_at(rates, time));
        history.exited_ticks = exited.filter(|&exited| Some(exited) < last_step && !cut_short.contains(tid));
        (history.has_exited, history.name) = (history.exited_ticks.is_some(), census.name_of(*tid));
    }
    let has_times = last_step.is_none_or(|ticks| ticks > 1);
    let (recorder, ticks_per_second, base) = match rates {
        Some(rates) if has_times => ("Intel PT", rates.ticks_per_second(), ClockBase::Cpu),
        Some(_) => ("Intel PT", None, ClockBase::Cpu),
        None => ("perf", Some(1_000_000_000), ClockBase::Own),
    };
    Recording {
        recorder: recorder.into(),
        clock: Clock { ticks_per_second, wall: None, base },
        ended_ticks: end,
        histories: histories.into_values().collect(),
        ..Recording::default()
    }
}
