//! Everything but the calls, as the JSON whose types script/model.js gives.

use serde_json::{Map, Value, json};

use super::calls::PackedCalls;
use super::stack;
use crate::base::text::printable;
use crate::model::findings::Certainty;
use crate::model::timeline::{Lane, Timeline};
use crate::render::words;

pub fn describe(timeline: &Timeline, threads: &[&Lane], calls: &PackedCalls) -> Value {
    let functions = timeline.functions.iter().map(|function| {
        let name = printable(&function.name);
        let short = if function.is_label() { name.to_string() } else { words::short_name(&name) };
        json!({"name": name, "shortName": short, "file": function.file, "line": function.line})
    });
    let sources = (timeline.sources.iter())
        .map(|(path, source)| (path.clone(), json!({"text": source.text, "isNewer": source.is_newer_than_binary})));
    let threads = threads.iter().zip(&calls.counts).map(|(each, &count)| thread(timeline, each, count));
    let diagnostics = (timeline.diagnostics.iter())
        .map(|diagnostic| json!({"message": printable(&diagnostic.message), "remedy": printable(&diagnostic.remedy)}));
    let fault = timeline.fault.map(|fault| format!("while handling {}", words::signal_sentence(timeline, fault)));
    let deadlocks = timeline.deadlocks.iter().map(|cycle| words::deadlock_sentence(cycle));
    let findings = timeline.findings.iter().enumerate().map(|(rank, finding)| {
        json!({
            "heading": words::finding_heading(finding, rank),
            "isCertain": finding.certainty == Certainty::Certain,
            "message": printable(&finding.message),
            "evidence": finding.evidence.iter().map(words::clue_cells).collect::<Vec<_>>(),
        })
    });
    let unusual = (!timeline.unusual_calls.is_empty()).then(|| {
        json!({
            "heading": format!("Unusual before {}", timeline.end_name()),
            "isCertain": false,
            "message": "These calls are rare as far back as the rings go. That alone does not make them a cause.",
            "evidence": timeline.unusual_calls.iter().map(words::unusual_cells).collect::<Vec<_>>(),
        })
    });
    json!({
        "findings": findings.chain(unusual).collect::<Value>(),
        "program": printable(&words::program_name(timeline)),
        "pid": timeline.pid,
        "command": timeline.command.as_deref().map(printable),
        "time": words::end_time(timeline),
        "signal": timeline.signal.map(|signal| words::signal_sentence(timeline, signal)),
        "withoutSignal": words::without_signal(timeline),
        "alarms": fault.into_iter().chain(deadlocks).collect::<Value>(),
        "endName": timeline.end_name(),
        "endLabel": words::end_label(timeline),
        "start": timeline.start,
        "diagnostics": diagnostics.collect::<Value>(),
        "switches": words::switch_sentences(timeline).map(|each| printable(&each).into_owned()).collect::<Value>(),
        "kinds": calls.kinds,
        "functions": functions.collect::<Value>(),
        "sources": sources.collect::<Map<_, _>>(),
        "threads": threads.collect::<Value>(),
    })
}

fn thread(timeline: &Timeline, thread: &Lane, call_count: usize) -> Value {
    let gaps = (timeline.gaps_in_window(thread))
        .map(|gap| json!({"start": gap.span.start, "end": gap.span.end, "label": gap.kind.label()}));
    let states = (thread.states.iter().filter(|each| each.span.end > timeline.start))
        .map(|each| json!({"start": each.span.start, "end": each.span.end, "label": each.state.label()}));
    let marks = (timeline.marks_in_window(thread).iter()).map(|mark| json!({"time": mark.time, "text": words::mark_text(timeline, mark), "isCounter": mark.level().is_some()}));
    let counters = timeline.counters_in_window(thread).into_iter().map(|(name, samples)| {
        let (times, values): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
        json!({"name": printable(name), "times": times, "values": values})
    });
    let spans = timeline.calls_in_window(thread).enumerate().filter(|(_, call)| call.values.is_some());
    let values = spans.map(|(index, call)| (index.to_string(), words::values(thread.values_of(call)).into()));
    json!({
        "hasOwnClock": thread.has_own_clock(),
        "marks": marks.collect::<Value>(),
        "counters": counters.collect::<Value>(),
        "values": values.collect::<Map<_, _>>(),
        "name": printable(&words::thread_name(thread)),
        "tid": thread.tid,
        "hasCrashed": thread.has_crashed && !thread.is_extra,
        "status": status(timeline, thread),
        "coverage": words::coverage(timeline, thread),
        "callCount": call_count,
        "gaps": gaps.collect::<Value>(),
        "states": states.collect::<Value>(),
        "stack": stack::describe(timeline, thread),
    })
}

/// What had become of the thread at the end.
fn status(timeline: &Timeline, thread: &Lane) -> Option<String> {
    if let Some(wait) = words::wait_sentence(timeline, thread) {
        let silence = words::silent_ns(thread).map(|ns| format!("; silent for {}", words::duration(ns)));
        return Some(printable(&(wait + &silence.unwrap_or_default())).into());
    }
    words::exit_sentence(thread)
}
