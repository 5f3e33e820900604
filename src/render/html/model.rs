//! Describes everything but the calls to the page's script.

use std::collections::BTreeMap;
use std::ops::Range;

use super::calls::PackedCalls;
use super::switched::Switches;
use super::{data, findings, labels, stack};
use crate::base::text::printable;
use crate::model::timeline::{Fold, GapKind, Lane, Mark, Nanos, OtherProcess, StateSpan, Timeline};
use crate::render::words;

pub fn describe<'a>(timeline: &'a Timeline, threads: &[&Lane], calls: &'a PackedCalls) -> data::Model<'a> {
    let labels = labels::of_functions(timeline);
    let functions = timeline.functions.iter().zip(&labels).map(|(function, label)| data::Code {
        name: printable(&function.name).into(),
        short_name: label.clone(),
        file: function.file.clone(),
        line: function.line,
    });
    let switches = timeline.switched.iter().zip(words::switch_sentences(timeline)).map(|(each, sentence)| {
        let end = if each.is_off_at_end() { 0 } else { each.last_on.unwrap_or(0) };
        let span = data::LabelledSpan { start: each.first_off, end, label: printable(&sentence).into() };
        data::Switch { id: each.function, span }
    });
    let sources = (timeline.sources.iter())
        .map(|(path, source)| (&**path, data::Source { text: &source.text, is_newer: source.is_newer_than_binary }));
    let switched = Switches::of(timeline);
    let described =
        threads.iter().zip(&calls.counts).map(|(each, &count)| thread(timeline, each, count, &labels, &switched));
    let diagnostics = timeline.diagnostics.iter().map(|diagnostic| data::Diagnostic {
        message: printable(&diagnostic.message).into(),
        remedy: printable(&diagnostic.remedy).into(),
    });
    let (headings, rows) = words::sample_table(timeline);
    let rows = rows.into_iter().map(|(id, cells)| data::SampleRow { id, cells }).collect();
    data::Model {
        program: printable(&words::program_name(timeline)).into(),
        pid: timeline.pid,
        command: timeline.command.as_deref().map(|command| printable(command).into()),
        test: timeline.test.as_deref().map(|test| printable(test).into()),
        other_processes: timeline.other_processes.iter().map(other_process).collect(),
        time: words::end_time(timeline),
        headline: findings::headline(timeline),
        has_signal: timeline.fault.or(timeline.signal).is_some(),
        is_stack_overflow: timeline.is_stack_overflow,
        alarms: findings::alarms(timeline),
        findings: findings::describe(timeline, threads, &switched),
        runs: if timeline.runs.len() > 1 { words::run_lines(&timeline.runs) } else { Vec::new() },
        end_name: timeline.end_name(),
        end_label: words::end_label(timeline),
        start: timeline.start,
        diagnostics: diagnostics.collect(),
        switches: switches.collect(),
        samples: data::Samples { headings, rows },
        kinds: &calls.kinds,
        functions: functions.collect(),
        sources: sources.collect(),
        threads: described.collect(),
    }
}

fn other_process(process: &OtherProcess) -> String {
    let role = if process.is_sender { ", which sent the signal" } else { "" };
    printable(&format!("{}, pid {}{role}", words::name_of_program(process.program.as_ref()), process.pid)).into()
}

fn gaps(timeline: &Timeline, thread: &Lane) -> Vec<data::Gap> {
    let gap = |(label, span): (&str, Range<Nanos>)| data::Gap {
        span: data::LabelledSpan { start: span.start, end: span.end, label: label.into() },
        lacks_events: ![GapKind::Unattributed.label(), words::SWITCHED_OFF].contains(&label),
        is_off: label == words::SWITCHED_OFF,
    };
    words::missing_spans(timeline, thread).into_iter().map(gap).collect()
}

fn thread(
    timeline: &Timeline,
    thread: &Lane,
    call_count: usize,
    labels: &[String],
    switched: &Switches,
) -> data::ThreadFacts {
    let state = |StateSpan { span, state }: &StateSpan| data::LabelledSpan {
        start: span.start,
        end: span.end,
        label: state.label().into(),
    };
    let mark = |mark: &Mark| data::Mark {
        time: mark.time,
        name: mark.name,
        text: words::mark_text(timeline, mark),
        is_counter: mark.level().is_some(),
    };
    let counters = timeline.counters_in_window(thread).into_iter().map(|(name, samples)| {
        let (times, values) = samples.into_iter().map(|(time, value)| (time, value.to_string())).unzip();
        data::Counter { name: printable(name).into(), times, values }
    });
    let spans = timeline.calls_in_window(thread).enumerate().filter(|(_, call)| call.values.is_some());
    data::ThreadFacts {
        name: printable(&words::thread_name(thread)).into(),
        tid: thread.tid,
        process: match thread.other_process {
            Some(pid) if pid.0 == thread.tid.0 => ", another process".into(),
            _ => words::process_tag(timeline, thread),
        },
        has_crashed: thread.has_crashed && !thread.is_extra,
        status: status(timeline, thread),
        coverage: words::coverage(timeline, thread),
        call_count,
        gaps: gaps(timeline, thread),
        states: timeline.states_in_window(thread).map(state).collect(),
        stack: stack::describe(timeline, thread, labels),
        has_own_clock: thread.has_own_clock(),
        marks: timeline.marks_in_window(thread).iter().map(mark).collect(),
        counters: counters.collect(),
        values: spans.map(|(index, call)| (index, words::values(thread.values_of(call)))).collect(),
        folds: thread.folds.iter().map(|each| fold(timeline, each)).collect(),
        unsure_from: switched.unsure_calls(thread),
        unrecorded: switched.unrecorded_frames(thread),
        delivery: timeline.delivery(thread).map(|span| data::Span { start: span.start, end: span.end }),
    }
}

fn fold(timeline: &Timeline, fold: &Fold) -> data::Fold {
    let mut counts = BTreeMap::new();
    for &(function, _) in fold.calls.iter().filter(|&&(_, end)| end > timeline.start) {
        *counts.entry(function).or_default() += 1;
    }
    data::Fold { stand_in: fold.stand_in, counts: counts.into_iter().collect() }
}

/// What had become of the thread at the end.
fn status(timeline: &Timeline, thread: &Lane) -> Option<String> {
    if let Some(wait) = words::wait_sentence(timeline, thread) {
        let silence = words::silent_ns(thread).map(|ns| format!("; silent for {}", words::duration(ns)));
        return Some(printable(&(wait + &silence.unwrap_or_default())).into());
    }
    words::exit_sentence(thread)
}
