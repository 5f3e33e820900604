//! perf's samples of the window, summed by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{FunctionId, Timeline};
use crate::model::facts::TallyKind;

#[derive(Debug, Default)]
pub struct SampledFunction {
    pub function: FunctionId,
    pub samples: usize,
    /// What the samples stand for, in the order of `TallyKind::ALL`.
    counts: [u64; TallyKind::ALL.len()],
}

impl SampledFunction {
    pub fn count(&self, kind: TallyKind) -> u64 {
        self.counts[kind as usize]
    }
}

impl Timeline {
    /// The function with the most samples comes first.
    pub fn sampled_functions(&self) -> Vec<SampledFunction> {
        let mut by_function = BTreeMap::<u32, SampledFunction>::new();
        for sample in self.lanes.iter().flat_map(|lane| &lane.samples).filter(|sample| sample.time >= self.start) {
            let sums = by_function.entry(sample.function.0).or_default();
            (sums.function, sums.samples) = (sample.function, sums.samples + 1);
            if let Some((kind, count)) = sample.count {
                sums.counts[kind as usize] = sums.count(kind).saturating_add(count);
            }
        }
        let mut all: Vec<SampledFunction> = by_function.into_values().collect();
        all.sort_by_key(|each| Reverse(each.samples));
        all
    }
}
