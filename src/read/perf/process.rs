//! What a file says of one process, apart from its trace.

use std::collections::VecDeque;

use super::records::{Record, Sample, Stamp};
use super::{Census, PerfFile, keep_newest};
use crate::base::bytes::Fields;
use crate::base::limits::{MAX_PERF_MAPPINGS, MAX_PERF_RECORDS, MAX_SAMPLES};
use crate::model::capture::RecordedSample;
use crate::model::facts::ThreadState;
use crate::model::ids::{Pid, Tid};
use crate::read::image::RecordedMapping;
use crate::read::target::FileMapping;

/// What a process did since its last `exec`, and all its samples, even earlier ones. Each list is in the order of time,
/// and an entry that is a tuple starts with its thread's tid.
#[derive(Default)]
pub struct Life {
    pub mappings: Vec<RecordedMapping>,
    pub states: VecDeque<(Tid, u64, ThreadState)>,
    /// The times at which a thread's trace stopped for lack of room.
    pub losses: VecDeque<(Tid, u64)>,
    /// The process's samples. Their `ticks` are nanoseconds on perf's clock.
    pub samples: VecDeque<(Tid, RecordedSample)>,
    /// Whether older samples were left out.
    pub has_more_samples: bool,
}

impl Life {
    pub fn of(file: &PerfFile, census: &Census, pid: Pid) -> Self {
        let lineage = census.lineage(pid);
        let inherits =
            |stamp: Stamp| lineage.iter().any(|(pid, times)| *pid == stamp.pid && times.contains(&stamp.time));
        let (mut life, mut mappings) = (Self::default(), VecDeque::new());
        file.for_each_record(|stamp @ Stamp { tid, time, .. }, record| match record {
            Record::Sample(sample) if stamp.pid == pid => {
                life.has_more_samples |= life.samples.len() >= MAX_SAMPLES;
                keep_newest(&mut life.samples, (tid, recorded(&sample, time, inherits(stamp))), MAX_SAMPLES);
            }
            _ if !inherits(stamp) => {}
            Record::Mapping { place, path, build_id } => {
                let (path, range) = (path.c_path(), place.start..place.start.saturating_add(place.length));
                let build_id = build_id.or_else(|| file.build_ids.get(&path).cloned());
                // The first mappings are the program and its libraries, so a flood of later ones must not push them
                // out.
                if mappings.len() >= MAX_PERF_MAPPINGS {
                    mappings.remove(MAX_PERF_MAPPINGS / 2);
                }
                let file = FileMapping { range, offset: place.offset, path };
                mappings.push_back(RecordedMapping { file, build_id, time });
            }
            _ if stamp.pid != pid => {}
            Record::SwitchIn => keep_newest(&mut life.states, (tid, time, ThreadState::Running), MAX_PERF_RECORDS),
            Record::SwitchOut { was_preempted } => {
                let state = if was_preempted { ThreadState::Runnable } else { ThreadState::Sleeping };
                keep_newest(&mut life.states, (tid, time, state), MAX_PERF_RECORDS);
            }
            Record::TraceLost => keep_newest(&mut life.losses, (tid, time), MAX_PERF_RECORDS),
            _ => {}
        });
        life.mappings = mappings.into();
        life.mappings.sort_by_key(|mapping| mapping.time);
        life.states.make_contiguous().sort_by_key(|&(_, time, _)| time);
        life.samples.make_contiguous().sort_by_key(|(_, sample)| sample.ticks);
        life
    }
}

fn recorded(sample: &Sample, time: u64, is_after_exec: bool) -> RecordedSample {
    /// The most branch records that are kept of one sample, which is twice what any CPU has.
    const MAX_BRANCHES: usize = 64;
    let placed = |address: u64| match address >> 63 {
        0 if is_after_exec => address,
        0 => RecordedSample::BEFORE_EXEC,
        _ => RecordedSample::IN_KERNEL,
    };
    let sources = sample.branches.iter().take(MAX_BRANCHES).filter_map(|branch| branch.u64_at(0));
    RecordedSample {
        ticks: time,
        address: placed(sample.address),
        kind: sample.count.map(|(kind, _)| kind),
        count: sample.count.map_or(0, |(_, count)| count),
        branches: sources.filter(|&source| source != 0).map(placed).collect(),
        is_call_stack: sample.is_call_stack,
    }
}
