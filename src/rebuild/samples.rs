//! perf's samples: a counter for each thing that was counted, and a mark for each list of last branches. A sample
//! knows one moment, so it never becomes a call.

use super::clock::Scale;
use crate::base::short_name::short_name;
use crate::model::capture::{History, RecordedSample};
use crate::model::facts::{NamedValue, TallyKind, Value};
use crate::model::names::Names;
use crate::model::timeline::{FunctionId, Lane, Mark, Sample, Tally};

pub fn add(lane: &mut Lane, history: &History, names: &Names, scale: Scale) {
    let mut tallies = TallyKind::ALL.map(|kind| Tally { kind, samples: Vec::new() });
    for sample in &history.samples {
        // The fault that kills a thread is sampled in the kernel, just after the thread's last instruction.
        let time = scale.time_of(sample.ticks).min(-1);
        let Some(&function) = names.function_at.get(&sample.address) else { continue };
        lane.samples.push(Sample { time, function, count: sample.kind.map(|kind| (kind, sample.count)) });
        if let Some(Tally { samples, .. }) = sample.kind.map(|kind| &mut tallies[kind as usize]) {
            samples.extend(samples.is_empty().then_some((time - 1, 0)));
            samples.push((time, sample.count.saturating_add(samples[samples.len() - 1].1)));
        }
        if !sample.branches.is_empty() {
            lane.marks.push(Mark { time, name: function, is_counter: false, values: vec![branches(sample, names)] });
        }
    }
    lane.tallies.extend(tallies.into_iter().filter(|tally| !tally.samples.is_empty()));
    lane.marks.sort_by_key(|mark| mark.time);
}

fn branches(sample: &RecordedSample, names: &Names) -> NamedValue {
    let mut functions: Vec<FunctionId> =
        sample.branches.iter().filter_map(|at| names.function_at.get(at).copied()).collect();
    if !sample.is_call_stack {
        functions.dedup();
    }
    let list: Vec<String> = functions.iter().map(|id| short_name(&names.functions[id.index()].name)).collect();
    let (name, separator) = if sample.is_call_stack { ("sampled under", " ‹ ") } else { ("sampled after", ", ") };
    NamedValue { name: name.into(), value: Value::Text(list.join(separator)) }
}
