//! Draws conclusions from the whole timeline, before it is narrowed to a window. It reads no file and no memory.

mod bad_operand;
mod blame;
mod case;
mod cause_of_end;
mod descriptors;
mod earlier_panic;
mod failed_call;
mod hangs;
mod heap;
mod illegal_instruction;
mod interpreted;
mod last_words;
mod later_fault;
mod out_of_memory;
mod overwritten_library;
mod precedence;
mod recorder_fault;
mod running_test;
mod sanitizer_error;
mod shortages;
mod signature;
mod silence;
#[cfg(test)]
mod sketch;
mod stack_overflow;
mod start_of_dying;
pub mod steering;
mod stores;
mod termination;
mod throw_site;
mod traps;
mod untimely_global;
mod unusual;
mod values;
mod verdict;
mod words;

use crate::model::capture::Capture;
use crate::model::findings::{Certainty, FindingKind};
use crate::model::names::Names;
use crate::model::timeline::Timeline;
use case::Case;
pub use hangs::process_groups;
use hangs::wait_graph::{self, WaitGraph};
use hangs::{deadlock, endless_loop, endless_wait, lost_wake_up, unreleased_lock};
use heap::{bad_release, double_free, heap_damage, use_after_free, withdrawn_memory};
use stores::{data_race, overrun_array, store_to_field, store_to_global};
pub use traps::guarding_for;
use traps::{caught, last_writer, lock_taker};
use verdict::{Verdict, Verdicts};
use words::recorded_calls;

/// Asks every finder. Each is a module whose `find` returns a `Verdict`. Those for hangs work from the graph of waits.
fn judge(case: &Case, graph: &WaitGraph) -> Verdicts {
    let mut verdicts = Verdicts::default();
    macro_rules! ask {
        ($facts:ident: $($finder:ident,)*) => { $($finder::find($facts).add_to(&mut verdicts, stringify!($finder));)* };
    }
    ask! { case: recorder_fault, }
    if !verdicts.findings.is_empty() {
        return verdicts;
    }
    ask! { case: caught, last_writer, }
    let observed = std::mem::take(&mut verdicts.findings);
    // The guard's own fault or abort is no symptom to explain.
    if caught::is_the_crash(case) {
        precedence::settle(case, observed, &mut verdicts);
        return verdicts;
    }
    ask! { case:
        sanitizer_error,
        last_words,
        termination,
        earlier_panic,
        illegal_instruction,
        overwritten_library,
        untimely_global,
        out_of_memory,
        descriptors,
        stack_overflow,
        bad_operand,
        store_to_global,
        use_after_free,
        double_free,
        heap_damage,
        bad_release,
        overrun_array,
        store_to_field,
        data_race,
        withdrawn_memory,
    }
    ask! { graph: deadlock, unreleased_lock, }
    ask! { case: lost_wake_up, lock_taker, }
    ask! { graph: endless_loop, endless_wait, }
    ask! { case: failed_call, throw_site, later_fault, }
    precedence::settle(case, observed, &mut verdicts);
    verdicts.leads.extend(verdicts.findings.iter().flat_map(recorded_calls::unseen_doers));
    verdicts.leads.sort_by_key(|lead| lead.kind);
    verdicts
}

/// Another process that bears on the hang or the crash, with the timeline that `analyze` has given for it alone.
pub struct Relative<'a> {
    pub timeline: Timeline,
    pub capture: &'a Capture,
    pub names: &'a Names,
}

/// The result has the threads of the `relatives` too.
pub fn analyze(mut timeline: Timeline, capture: &Capture, names: &Names, relatives: Vec<Relative>) -> Timeline {
    let operand = capture.inspection.instruction.as_ref().and_then(|instruction| instruction.operand.as_ref());
    timeline.is_pointer_null = operand.map(|operand| operand.is_null());
    wait_graph::attach(&mut timeline, &capture.inspection.waiting.waits);
    let authorship = blame::Authorship::new(&timeline, names);
    authorship.mark_foreign_functions(&mut timeline);
    let blamed: Vec<_> = timeline
        .lanes
        .iter()
        .map(|lane| authorship.blamed_frame(&timeline, lane, capture.inspection.handled_fault_pc))
        .collect();
    for (lane, blamed) in timeline.lanes.iter_mut().zip(blamed) {
        if let Some(stack) = &mut lane.stack {
            stack.blamed = blamed;
        }
    }
    for index in 0..timeline.lanes.len() {
        let lane = &timeline.lanes[index];
        if lane.has_crashed && lane.dying_since.is_none() {
            timeline.lanes[index].dying_since = start_of_dying::since(&timeline, lane);
        }
    }
    values::attach(&mut timeline, &capture.inspection.values, names);
    running_test::attach(&mut timeline, &capture.inspection.running_tests);
    let others: Vec<Case> = (relatives.iter())
        .map(|each| {
            Case::new(&each.timeline, each.capture, each.names, blame::Authorship::new(&each.timeline, each.names))
        })
        .collect();
    let case = Case::new(&timeline, capture, names, authorship).with_relatives(&others);
    let graph = case.wait_graph();
    let deadlocks = deadlock::lasting(&graph);
    let Verdicts { mut findings, leads, rejections } = judge(&case, &graph);
    findings.iter_mut().for_each(interpreted::tell_callers);
    let unusual_calls = unusual::find(&case, !findings.is_empty());
    let (question, runs) = (traps::question::next(&case, &findings), traps::runs::summaries(&case));
    let mut notes = traps::runs::notes(&case);
    notes.extend(interpreted::allocator_note(&case, &findings));
    let (signature, cause_of_end) = (signature::of(&case, &findings), case.cause_of_end);
    if findings.iter().any(|finding| finding.kind == FindingKind::RecorderFault) {
        timeline.lanes.iter_mut().flat_map(|lane| &mut lane.stack).for_each(|stack| stack.blamed = None);
    }
    timeline.diagnostics.extend(notes);
    timeline.is_cause_known =
        findings.iter().any(|finding| finding.certainty == Certainty::Certain && finding.names_cause());
    let mut timeline =
        Timeline { findings, leads, rejections, runs, question, unusual_calls, deadlocks, signature, ..timeline };
    relatives.into_iter().for_each(|relative| timeline.absorb(relative.timeline));
    Timeline { silent_since: silence::silent_since(&timeline, cause_of_end, &timeline.findings), ..timeline }
}
