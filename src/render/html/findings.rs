//! The top of the page: the headline, and the findings with the places of their evidence on the chart.

use super::data::{self, Weight};
use crate::base::text::printable;
use crate::model::findings::{Certainty, Clue};
use crate::model::timeline::{Call, End, GapKind, Lane, Nanos, Timeline};
use crate::render::words;

/// The signal, or for a hang what the threads wait for.
pub fn headline(timeline: &Timeline) -> String {
    let signal = timeline.fault.or(timeline.signal).map(|signal| words::signal_sentence(timeline, signal));
    printable(&signal.or_else(|| words::hang_sentence(timeline)).unwrap_or(words::without_signal(timeline).into()))
        .into()
}

/// What stands under the headline: how the process ended after its fault, and a deadlock beside a crash.
pub fn alarms(timeline: &Timeline) -> Vec<String> {
    let fault = words::after_fault(timeline);
    let deadlock = timeline.signal.and_then(|_| words::hang_sentence(timeline));
    [fault, deadlock].iter().flatten().map(|alarm| printable(alarm).into()).collect()
}

/// The findings, then the leads, and last the unusual calls in the same form.
pub fn describe(timeline: &Timeline, threads: &[&Lane]) -> Vec<data::Finding> {
    let findings = timeline.findings.iter().enumerate().map(|(rank, finding)| {
        let evidence = finding.evidence.iter().map(|clue| place(timeline, threads, clue, words::clue_cells(clue)));
        data::Finding {
            heading: words::finding_heading(finding, rank),
            weight: if finding.certainty == Certainty::Certain { Weight::Certain } else { Weight::Suspect },
            message: printable(&finding.message).into(),
            evidence: evidence.collect(),
        }
    });
    let leads = timeline.leads.iter().map(|lead| {
        let evidence = lead.evidence.iter().map(|clue| place(timeline, threads, clue, words::clue_cells(clue)));
        data::Finding {
            heading: format!("Lead, which may be unrelated: {}", printable(&lead.title)),
            weight: Weight::Lead,
            message: printable(&lead.message).into(),
            evidence: evidence.collect(),
        }
    });
    let unusual = (!timeline.unusual_calls.is_empty()).then(|| {
        let calls =
            timeline.unusual_calls.iter().map(|each| place(timeline, threads, &each.call, words::unusual_cells(each)));
        data::Finding {
            heading: format!("Unusual before {}", timeline.end_name()),
            weight: Weight::Unusual,
            message: "These calls are rare as far back as the rings go. That alone does not make them a cause.".into(),
            evidence: calls.collect(),
        }
    });
    let runs = (timeline.runs.len() > 1).then(|| data::Finding {
        heading: "Runs".into(),
        weight: Weight::Unusual,
        message: words::run_lines(&timeline.runs).join(" "),
        evidence: Vec::new(),
    });
    findings.chain(leads).chain(runs).chain(unusual).collect()
}

/// A row of evidence, with the thread and the call on the chart that it leads to. A clue without a time is about where
/// its thread was at the end.
fn place(timeline: &Timeline, threads: &[&Lane], clue: &Clue, cells: [String; 5]) -> data::Evidence {
    let thread_index = threads.iter().position(|thread| Some(thread.tid) == clue.tid && !thread.is_extra);
    let time = clue.time.unwrap_or(0);
    let found = thread_index.map(|index| call_of(timeline, threads[index], clue, time));
    let code = clue.places.first().cloned().unwrap_or_default();
    data::Evidence {
        cells,
        thread_index,
        time,
        call: found.and_then(Result::ok).flatten(),
        absence: found.and_then(Result::err).or(clue.run.map(|_| "in a later run, which the chart does not show")),
        function_id: code.function_id,
        name: printable(&code.function).into(),
        file: code.file,
        line: code.line,
    }
}

/// The index of the innermost drawn call that the clue happened in, or why the chart cannot have it. Any call that is
/// drawn before the window or in a gap is only one of the callers, even if it is of the same function.
fn call_of(timeline: &Timeline, thread: &Lane, clue: &Clue, time: Nanos) -> Result<Option<usize>, &'static str> {
    if time < timeline.start {
        return Err("before the window, which --last widens");
    }
    let mut gaps = timeline.gaps_in_window(thread);
    if let Some(gap) = gaps.find(|gap| gap.kind != GapKind::Unattributed && gap.span.contains(&time)) {
        return Err(gap.kind.label());
    }
    let calls: Vec<&Call> = timeline.calls_in_window(thread).take_while(|call| call.start <= time).collect();
    // A call that jumped to a library function is drawn only up to its jump, which is just before the clue.
    let holds =
        |index: usize| calls[index].end >= time || index + 1 == calls.len() && calls[index].ended == End::TailCall;
    let of_function = |id| (0..calls.len()).rfind(|&index| holds(index) && calls[index].function == id);
    Ok(clue.places.iter().find_map(|place| of_function(place.function_id?)))
}
