//! Everything but the calls, as the JSON whose types script/model.js gives.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::calls::PackedCalls;
use super::{findings, labels, stack};
use crate::base::text::printable;
use crate::model::timeline::{GapKind, Lane, Timeline};
use crate::render::words;

pub fn describe(timeline: &Timeline, threads: &[&Lane], calls: &PackedCalls) -> Value {
    let labels = labels::of_functions(timeline);
    let functions = timeline.functions.iter().zip(&labels).map(|(function, label)| {
        json!({"name": printable(&function.name), "shortName": label, "file": function.file, "line": function.line})
    });
    let switches = timeline.switched.iter().zip(words::switch_sentences(timeline)).map(|(each, sentence)| {
        let end = each.last_on.filter(|_| !each.is_off_at_end()).unwrap_or(0);
        json!({"id": each.function.0, "start": each.first_off, "end": end, "label": printable(&sentence)})
    });
    let sources = (timeline.sources.iter())
        .map(|(path, source)| (path.clone(), json!({"text": source.text, "isNewer": source.is_newer_than_binary})));
    let described = threads.iter().zip(&calls.counts).map(|(each, &count)| thread(timeline, each, count, &labels));
    let diagnostics = (timeline.diagnostics.iter())
        .map(|diagnostic| json!({"message": printable(&diagnostic.message), "remedy": printable(&diagnostic.remedy)}));
    let (headings, rows) = words::sample_table(timeline);
    let rows = rows.into_iter().map(|(function, cells)| json!({"id": function.0, "cells": cells}));
    json!({
        "samples": {"headings": headings, "rows": rows.collect::<Value>()},
        "findings": findings::describe(timeline, threads),
        "program": printable(&words::program_name(timeline)),
        "pid": timeline.pid,
        "command": timeline.command.as_deref().map(printable),
        "time": words::end_time(timeline),
        "headline": findings::headline(timeline),
        "hasSignal": timeline.signal.is_some(),
        "isStackOverflow": timeline.is_stack_overflow,
        "alarms": findings::alarms(timeline),
        "endName": timeline.end_name(),
        "endLabel": words::end_label(timeline),
        "start": timeline.start,
        "diagnostics": diagnostics.collect::<Value>(),
        "switches": switches.collect::<Value>(),
        "kinds": calls.kinds,
        "functions": functions.collect::<Value>(),
        "sources": sources.collect::<Map<_, _>>(),
        "threads": described.collect::<Value>(),
    })
}

fn thread(timeline: &Timeline, thread: &Lane, call_count: usize, labels: &[String]) -> Value {
    let gaps = (timeline.gaps_in_window(thread))
        .map(|gap| json!({"start": gap.span.start, "end": gap.span.end, "label": gap.kind.label(), "lacksEvents": gap.kind != GapKind::Unattributed}));
    let states = (thread.states.iter().filter(|each| each.span.end > timeline.start))
        .map(|each| json!({"start": each.span.start, "end": each.span.end, "label": each.state.label()}));
    let marks = (timeline.marks_in_window(thread).iter()).map(|mark| json!({"time": mark.time, "text": words::mark_text(timeline, mark), "isCounter": mark.level().is_some()}));
    let counters = timeline.counters_in_window(thread).into_iter().map(|(name, samples)| {
        let (times, values): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
        // The values go as text, since JavaScript's numbers do not hold 64 bits.
        json!({"name": printable(name), "times": times, "values": values.iter().map(ToString::to_string).collect::<Value>()})
    });
    let folds = thread.folds.iter().map(|fold| {
        let mut counts = BTreeMap::<u32, usize>::new();
        fold.calls
            .iter()
            .filter(|&&(_, end)| end > timeline.start)
            .for_each(|(function, _)| *counts.entry(function.0).or_default() += 1);
        json!({"standIn": fold.stand_in.0, "counts": counts.into_iter().collect::<Vec<_>>()})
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
        "delivery": timeline.delivery(thread).map(|span| json!({"start": span.start, "end": span.end})),
        "folds": folds.collect::<Value>(),
        "gaps": gaps.collect::<Value>(),
        "states": states.collect::<Value>(),
        "stack": stack::describe(timeline, thread, labels),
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
