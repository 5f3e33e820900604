//! The table of perf's samples, as the report and the page show it.

use crate::model::facts::TallyKind;
use crate::model::timeline::{FunctionId, SampledFunction, Timeline};

/// The headings, and each function's cells. A count is an estimate where one sample stands for many events.
pub fn sample_table(timeline: &Timeline) -> (Vec<String>, Vec<(FunctionId, Vec<String>)>) {
    let functions = timeline.sampled_functions();
    let counted = || timeline.lanes.iter().flat_map(|lane| &lane.samples).filter_map(|sample| sample.count);
    let column = |kind: TallyKind| Some((kind, counted().filter(|each| each.0 == kind).map(|each| each.1).max()? > 1));
    let columns: Vec<(TallyKind, bool)> = TallyKind::ALL.into_iter().filter_map(column).collect();
    let row = |each: &SampledFunction| {
        let cell = |&(kind, is_estimate): &(TallyKind, bool)| {
            format!("{}{}", if is_estimate { "~" } else { "" }, each.count(kind))
        };
        (each.function, [each.samples.to_string()].into_iter().chain(columns.iter().map(cell)).collect())
    };
    let headings = ["samples"].into_iter().chain(columns.iter().map(|(kind, _)| kind.label()));
    (headings.map(String::from).collect(), functions.iter().map(row).collect())
}
