//! `.json`: Chrome's trace event format, with the source that vizviewer shows.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::words;
use crate::model::timeline::{Call, Function, Lane, Timeline};

/// vizviewer finds a function's source by its event name, so the name includes the place.
fn event_name(function: &Function) -> String {
    match words::short_location(function.file.as_ref(), function.line) {
        Some(location) => format!("{} ({location})", function.name),
        None => function.name.clone(),
    }
}

/// Timestamps are doubles, so they count from the start of the window to stay exact.
fn micros(ns: u64) -> f64 {
    ns as f64 / 1000.0
}

fn push_micros(out: &mut Vec<u8>, ns: u64) {
    let fraction = (ns % 1000) as u32;
    out.extend_from_slice(itoa::Buffer::new().format(ns / 1000).as_bytes());
    out.extend_from_slice(&[
        b'.',
        b'0' + (fraction / 100) as u8,
        b'0' + (fraction / 10 % 10) as u8,
        b'0' + (fraction % 10) as u8,
    ]);
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let pid = timeline.pid.map_or(1, |pid| pid.0);
    let names: Vec<String> = timeline.functions.iter().map(event_name).collect();
    let quoted: Vec<String> = names.iter().map(|name| format!(",\"name\":{}", Value::from(name.as_str()))).collect();
    let process =
        json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": words::program_name(timeline)}});
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
    // In some timelines most calls are plain but for their estimated times, so the text that says so is made once.
    let mut of_estimates = None;
    super::pipe::through(out, |pipe| {
        for (index, thread) in timeline.lanes.iter().enumerate() {
            for event in annotations(timeline, thread, pid, index).into_iter().chain(marks(timeline, thread, pid)) {
                write!(pipe.buffer, ",\n{event}")?;
                pipe.send_if_full()?;
            }
            let opening = format!(",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{},\"ts\":", thread.track_id);
            for call in timeline.calls_in_window(thread) {
                let (start, buffer) = (timeline.offset_of(call.start), &mut pipe.buffer);
                buffer.extend_from_slice(opening.as_bytes());
                push_micros(buffer, start);
                buffer.extend_from_slice(b",\"dur\":");
                push_micros(buffer, timeline.offset_of(call.end) - start);
                buffer.extend_from_slice(quoted[call.function.index()].as_bytes());
                let doubts =
                    || format!(",\"cat\":\"{}\",\"args\":{}", call.ended.key(), details(timeline, thread, call));
                if !call.is_observed() || call.start < timeline.start || call.values.is_some() {
                    buffer.extend_from_slice(doubts().as_bytes());
                } else if call.is_estimated {
                    buffer.extend_from_slice(of_estimates.get_or_insert_with(doubts).as_bytes());
                }
                buffer.push(b'}');
                pipe.send_if_full()?;
            }
        }
        Ok(())
    })?;
    let findings: Vec<_> = timeline.findings.iter().map(super::json::finding).collect();
    let switched = super::json::switched_functions(timeline);
    let notes = json!({"findings": findings, "switched_functions": switched, "diagnostics": super::json::diagnostics(timeline), "end_time": words::wall_time(timeline)});
    write!(out, "\n],\n\"coretrace\":{notes},\n\"viztracer_metadata\":{{\"version\":\"1.0.0\",\"overflow\":false}}")?;
    let ftrace = timeline.ftrace.iter().filter(|&&(time, _)| time >= timeline.start);
    let ftrace: String = ftrace
        .map(|(time, line)| line.stamped(format_args!("{:.9}", micros(timeline.offset_of(*time)) / 1e6)))
        .collect();
    if !ftrace.is_empty() {
        write!(out, ",\n\"systemTraceEvents\":{}", Value::from(format!("# tracer: nop\n{ftrace}")))?;
    }
    writeln!(out, ",\n\"file_info\":{}}}", file_info(timeline, &names))
}

fn details(timeline: &Timeline, thread: &Lane, call: &Call) -> Value {
    let mut details = json!({"start": call.started.key(), "end": call.ended.key()});
    if call.values.is_some() {
        details["values"] = super::json::values(thread.values_of(call)).into();
    }
    if call.caller_is_uncertain {
        details["caller"] = "uncertain".into();
    }
    if call.is_estimated {
        details["time"] = "estimated".into();
    }
    if call.start < timeline.start {
        details["whole_duration_ns"] = call.duration().into();
    }
    details
}

/// Everything about a thread but its calls. Gaps cross calls, so they are async events on a track of their own.
fn annotations(timeline: &Timeline, thread: &Lane, pid: u32, index: usize) -> Vec<Value> {
    let (tid, name) = (thread.track_id, words::thread_name(thread));
    let mut events = vec![
        json!({"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": name}}),
        json!({"ph": "M", "pid": pid, "tid": tid, "name": "thread_sort_index", "args": {"sort_index": index}}),
    ];
    let mut span = |category: &str, name: String, start: u64, end: u64| {
        events.extend([("b", start), ("e", end)].map(|(phase, ns)| {
            json!({"ph": phase, "pid": pid, "tid": tid, "ts": micros(ns), "cat": category, "id2": {"local": format!("{tid:#x}")}, "name": name})
        }));
    };
    for gap in timeline.gaps_in_window(thread) {
        let label = format!("{}: {name} {}", gap.kind.label(), thread.tid);
        span("gap", label, timeline.offset_of(gap.span.start), timeline.offset_of(gap.span.end));
    }
    for each in timeline.states_in_window(thread) {
        let label = format!("{}: {name} {}", each.state.label(), thread.tid);
        span("state", label, timeline.offset_of(each.span.start), timeline.offset_of(each.span.end));
    }
    if index == 0 {
        let end = timeline.window_ns();
        span("end", words::end_label(timeline), end, end + words::end_marker_ns(timeline));
    }
    events.extend(timeline.clues_in_window(thread).map(|(time, clue, finding)| {
        let (name, at) = (format!("{}: {}", finding.title, clue.role), micros(timeline.offset_of(time)));
        let args = json!({"certainty": finding.certainty.key(), "message": finding.message});
        json!({"ph": "n", "pid": pid, "tid": tid, "ts": at, "cat": "finding", "id2": {"local": format!("{tid:#x}")}, "name": name, "args": args})
    }));
    events
}

fn marks<'a>(timeline: &'a Timeline, thread: &'a Lane, pid: u32) -> impl Iterator<Item = Value> {
    let (tid, at) = (thread.track_id, |time| micros(timeline.offset_of(time)));
    let instants = timeline.marks_in_window(thread).iter().filter(|mark| mark.level().is_none()).map(move |mark| {
        let (name, values) = (&timeline.function(mark.name).name, super::json::values(&mark.values));
        json!({"ph": "i", "s": "t", "pid": pid, "tid": tid, "ts": at(mark.time), "cat": "mark", "name": name, "args": {"values": values}})
    });
    // The format's counters belong to the process, so the name has the thread.
    let counters = timeline.counters_in_window(thread).into_iter().flat_map(move |(name, samples)| {
        let name = format!("{name}: {} {}", words::thread_name(thread), thread.tid);
        samples.into_iter().map(move |(time, value)| json!({"ph": "C", "pid": pid, "tid": tid, "ts": at(time), "name": name, "args": {"value": value.number()}}))
    });
    instants.chain(counters)
}

fn file_info(timeline: &Timeline, names: &[String]) -> Value {
    let files =
        timeline.sources.iter().map(|(path, source)| (path.clone(), json!([source.text, source.text.lines().count()])));
    let functions = (timeline.functions.iter().zip(names))
        .filter(|(function, _)| {
            !function.properties.has_no_entry && timeline.source_of(function.file.as_ref()).is_some()
        })
        .map(|(function, name)| (name.clone(), json!([function.file, function.line.unwrap_or(1)])));
    json!({"files": files.collect::<Map<_, _>>(), "functions": functions.collect::<Map<_, _>>()})
}
