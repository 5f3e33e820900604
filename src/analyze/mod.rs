//! Draws conclusions from the whole timeline, before it is narrowed to a window. It reads no file and no memory.

mod bad_operand;
mod blame;
mod case;
mod deadlock;
mod double_free;
mod failed_call;
mod freed_block;
mod last_words;
mod later_fault;
mod lost_wake_up;
mod recorded_calls;
mod sanitizer_error;
mod signature;
mod silence;
mod stack_overflow;
mod store_to_global;
mod throw_site;
mod unreleased_lock;
mod unusual;
mod use_after_free;
mod values;
mod waits;
mod withdrawn_memory;

use crate::model::capture::Capture;
use crate::model::findings::Finding;
use crate::model::names::Names;
use crate::model::timeline::Timeline;
use case::Case;

/// Adding a kind of finding takes a file and a line here.
const FINDERS: &[fn(&Case) -> Vec<Finding>] = &[
    sanitizer_error::find,
    last_words::find,
    stack_overflow::find,
    bad_operand::find,
    store_to_global::find,
    use_after_free::find,
    double_free::find,
    withdrawn_memory::find,
    deadlock::find,
    unreleased_lock::find,
    lost_wake_up::find,
    failed_call::find,
    throw_site::find,
    later_fault::find,
];

pub fn analyze(mut timeline: Timeline, capture: &Capture, names: &Names) -> Timeline {
    waits::attach_noted(&mut timeline, &capture.inspection.history.lock_waits);
    timeline.deadlocks = deadlock::mutex_cycles(&timeline, &capture.inspection.history.lock_waits);
    let authorship = blame::Authorship::new(&timeline, names);
    authorship.mark_foreign_functions(&mut timeline);
    let blamed: Vec<_> = timeline
        .lanes
        .iter()
        .map(|lane| authorship.blamed_frame(&timeline, lane, capture.inspection.handled_fault_pc))
        .collect();
    for (lane, blamed) in timeline.lanes.iter_mut().zip(blamed) {
        lane.stack.iter_mut().for_each(|stack| stack.blamed = blamed);
    }
    values::attach(&mut timeline, &capture.inspection.values, names);
    let case = Case::new(&timeline, capture, names, authorship);
    let mut findings: Vec<Finding> = FINDERS.iter().flat_map(|find| find(&case)).collect();
    findings.sort_by_key(|finding| (finding.certainty, finding.kind));
    let unusual_calls = unusual::find(&case, !findings.is_empty());
    let silent_since = silence::silent_since(&timeline, &findings);
    let timeline = Timeline { findings, unusual_calls, silent_since, ..timeline };
    Timeline { signature: signature::of(&timeline), ..timeline }
}
