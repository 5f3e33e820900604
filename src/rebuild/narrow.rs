//! Keeps the threads, the window and the number of calls that the user asked for.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::thin::thin;
use crate::base::error::{Error, Result};
use crate::model::timeline::{Lane, Nanos, Timeline};

/// What to keep.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The length of the window. `None` keeps everything.
    pub last: Option<Duration>,
    /// For a hang, `last` counts back from when the threads went silent, and not from the end.
    pub reaches_before_silence: bool,
    /// The threads to keep, by tid or name. An empty list keeps every thread.
    pub threads: Vec<String>,
    /// The most calls to keep. `None` keeps every call of the window.
    pub max_calls: Option<usize>,
}

pub fn narrow(mut timeline: Timeline, selection: &Selection) -> Result<Timeline> {
    keep_threads(&mut timeline.lanes, &selection.threads)?;
    timeline.diagnostics.extend(timeline.lanes.iter_mut().flat_map(|lane| lane.diagnostics.drain(..)));
    assign_track_ids(&mut timeline.lanes);
    let from = timeline.silent_since.filter(|_| selection.reaches_before_silence).unwrap_or(0);
    let wanted = selection
        .last
        .and_then(|last| Nanos::try_from(last.as_nanos()).ok())
        .map_or(Nanos::MIN, |ns| from.saturating_sub(ns));
    timeline.start = timeline.start.max(earliest_time(&timeline.lanes)).max(wanted);
    if let Some(max_calls) = selection.max_calls {
        thin(&mut timeline, max_calls);
    }
    Ok(timeline)
}

/// When the first call, mark or sample began, or 0 if there is none.
pub fn earliest_time(lanes: &[Lane]) -> Nanos {
    let firsts = |lane: &Lane| {
        let (mark, sample) =
            (lane.marks.first().map(|mark| mark.time - 1), lane.samples.first().map(|each| each.time - 1));
        [lane.calls.first().map(|call| call.start), mark, sample]
    };
    lanes.iter().flat_map(firsts).flatten().min().unwrap_or(0)
}

fn keep_threads(lanes: &mut Vec<Lane>, wanted: &[String]) -> Result<()> {
    let matches = |lane: &Lane, wanted: &String| lane.tid.to_string() == *wanted || lane.name.as_ref() == Some(wanted);
    if let Some(unknown) = wanted.iter().find(|wanted| !lanes.iter().any(|lane| matches(lane, wanted))) {
        let describe = |lane: &Lane| {
            format!("{}{}", lane.tid, lane.name.as_ref().map_or(String::new(), |name| format!(" ({name})")))
        };
        let mut threads = lanes.iter().filter(|lane| !lane.is_extra);
        let known: Vec<String> = threads.by_ref().take(20).map(describe).collect();
        let more = if threads.next().is_some() { ", ..." } else { "" };
        return Err(Error::new(
            format!("there is no thread {unknown}"),
            format!("give --thread one of {}{more}", known.join(", ")),
        ));
    }
    lanes.retain(|lane| wanted.is_empty() || wanted.iter().any(|wanted| matches(lane, wanted)));
    Ok(())
}

fn assign_track_ids(lanes: &mut [Lane]) {
    /// Spare track ids start here, above any real tid.
    const FIRST_SPARE: u32 = 1 << 23;
    let mut taken = FxHashSet::default();
    for (lane, spare) in lanes.iter_mut().zip(FIRST_SPARE..) {
        let is_usable = (1..FIRST_SPARE).contains(&lane.tid.0) && taken.insert(lane.tid);
        lane.track_id = if is_usable { lane.tid.0 } else { spare };
    }
}
