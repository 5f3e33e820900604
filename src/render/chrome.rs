//! `.json`: Chrome's trace event format, with the source that vizviewer shows.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::pipe::{self, Pipe, Snippet};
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

/// Writes times as microseconds with three decimals. It keeps the digits before the point, which the next time mostly
/// shares.
struct Micros {
    whole: u64,
    digits: [u8; 24],
    length: usize,
}

impl Micros {
    const ZERO: Self = Self { whole: 0, digits: [b'0'; 24], length: 1 };
    /// The point and the decimals, for each number of nanoseconds.
    const FRACTIONS: &[[u8; 4]; 1000] = &{
        let (mut fractions, mut ns) = ([[0; 4]; 1000], 0);
        while ns < 1000 {
            fractions[ns] = [b'.', b'0' + (ns / 100) as u8, b'0' + (ns / 10 % 10) as u8, b'0' + (ns % 10) as u8];
            ns += 1;
        }
        fractions
    };

    #[inline(always)]
    fn push(&mut self, pipe: &mut Pipe, ns: u64) {
        if ns / 1000 != self.whole {
            self.spell(ns / 1000);
        }
        pipe.append_first(self.length, &self.digits);
        pipe.append_first(4, &Self::FRACTIONS[(ns % 1000) as usize]);
    }

    fn spell(&mut self, whole: u64) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(whole).as_bytes();
        self.digits[..digits.len()].copy_from_slice(digits);
        (self.whole, self.length) = (whole, digits.len());
    }
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let pid = timeline.pid.map_or(1, |pid| pid.0);
    let names: Vec<String> = timeline.functions.iter().map(event_name).collect();
    let quoted: Vec<Snippet> =
        names.iter().map(|name| Snippet::new(format!(",\"name\":{}", Value::from(name.as_str())))).collect();
    let process =
        json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": words::program_name(timeline)}});
    // In some timelines most calls are plain but for their estimated times, so the text that says so is made once.
    let mut of_estimates = None;
    let (mut starts, mut durations) = (Micros::ZERO, Micros::ZERO);
    pipe::through(out, |pipe| {
        write!(pipe.buffer, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
        for other in &timeline.other_processes {
            let name = words::name_of_program(other.program.as_ref());
            write!(
                pipe.buffer,
                ",\n{}",
                json!({"ph": "M", "pid": other.pid, "name": "process_name", "args": {"name": name}})
            )?;
        }
        for (index, thread) in timeline.lanes.iter().enumerate() {
            let pid = words::pid_of(timeline, thread);
            for event in annotations(timeline, thread, pid, index).into_iter().chain(marks(timeline, thread, pid)) {
                write!(pipe.buffer, ",\n{event}")?;
                pipe.send_if_full()?;
            }
            let opening = Snippet::new(format!(",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{},\"ts\":", thread.track_id));
            for call in timeline.calls_in_window(thread) {
                let start = timeline.offset_of(call.start);
                pipe.append(&opening);
                starts.push(pipe, start);
                pipe.append_first(7, b",\"dur\": ");
                durations.push(pipe, timeline.offset_of(call.end) - start);
                pipe.append(&quoted[call.function.index()]);
                let buffer = &mut pipe.buffer;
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
    for (reason, gap) in words::missing_spans(timeline, thread) {
        let label = format!("{reason}: {name} {}", thread.tid);
        span("gap", label, timeline.offset_of(gap.start), timeline.offset_of(gap.end));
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

#[cfg(test)]
mod tests {
    use super::{Micros, pipe};

    #[test]
    fn microseconds_have_three_decimals_and_no_leading_zeros() {
        let powers = (0..20).map(|exponent| 10u64.pow(exponent)).flat_map(|power| [power - 1, power, power + 7]);
        let times: Vec<u64> = powers.chain((0..80_000).map(|step| step * 301)).chain([u64::MAX]).collect();
        let (mut written, mut micros) = (Vec::new(), Micros::ZERO);
        let write_all = |pipe: &mut pipe::Pipe| {
            times.iter().try_for_each(|&ns| {
                micros.push(pipe, ns);
                pipe.send_if_full()
            })
        };
        pipe::through(&mut written, write_all).unwrap();
        let expected: String = times.iter().map(|ns| format!("{}.{:03}", ns / 1000, ns % 1000)).collect();
        assert!(written == expected.as_bytes());
    }
}
