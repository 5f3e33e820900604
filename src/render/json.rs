//! The report as JSON. docs/report.md is its schema.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::words;
use crate::base::text::is_active;
use crate::model::facts::{self, NamedValue, Signal, ThreadState};
use crate::model::timeline::{Call, Frame, Tally, Thread, Timeline};

const VERSION: u32 = 1;
/// A deeper stack keeps this many frames at each end.
const FRAMES_PER_END: usize = 512;
const LAST_CALLS: usize = 32;

pub fn report(timeline: &Timeline, files: &[PathBuf]) -> Value {
    json!({
        "version": VERSION,
        "program": timeline.program,
        "pid": timeline.pid,
        "command": timeline.command,
        "signal": timeline.signal.map(|each| signal(timeline, each)),
        "fault": timeline.fault.map(|each| signal(timeline, each)),
        "signature": super::signature::hash(&super::signature::describe(timeline)),
        "crashed_tid": timeline.crashed_tid,
        "time": words::wall_time(timeline),
        "time_is_stamped": timeline.end_is_stamped,
        "window_ns": timeline.window_ns(),
        "attach_pause_ns": timeline.paused_ns,
        "deadlocks": timeline.deadlocks,
        "threads": timeline.lanes_by_thread().map(|lanes| thread(timeline, lanes)).collect::<Value>(),
        "modules": timeline.modules.iter().map(|module| json!({
            "path": module.path,
            "file": module.file,
            "build_id": module.build_id,
            "start_address": hex(module.start),
            "end_address": hex(module.end),
            "status": module.status,
        })).collect::<Value>(),
        "diagnostics": timeline.diagnostics,
        "files": files.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
    })
}

pub fn to_text(value: &Value) -> String {
    harmless(&format!("{value:#}\n"))
}

/// For a stream of reports.
pub fn to_line(value: &Value) -> String {
    harmless(&format!("{value}\n"))
}

/// JSON lets some characters through that a terminal or a CI runner acts on.
fn harmless(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        match character != '\n' && is_active(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text.replace("##[", "##\\u005b")
}

fn hex(address: u64) -> String {
    format!("{address:#x}")
}

fn signal(timeline: &Timeline, signal: Signal) -> Value {
    json!({
        "name": signal.name(),
        "number": signal.number,
        "code": signal.code,
        "address": signal.address.map(hex),
        "sender_pid": signal.sender,
        "meaning": words::signal_meaning(timeline, signal),
    })
}

fn thread(timeline: &Timeline, lanes: &[Thread]) -> Value {
    let thread = &lanes[0];
    let frames = thread.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
    let is_kept = |&(index, _): &(usize, &Frame)| index < FRAMES_PER_END || frames.len() - index <= FRAMES_PER_END;

    let identity =
        json!({"tid": (thread.tid != 0).then_some(thread.tid), "name": thread.name, "exited": thread.has_exited});
    let rest = json!({
        "other_rings": lanes[1..].iter().map(|lane| ring(timeline, lane)).collect::<Value>(),
        "scheduling": scheduling(timeline, thread),
        "wait": thread.wait.as_ref().map(|wait| json!({
            "function": words::blocking_call(timeline, thread),
            "system_call": wait.system_call,
            "mutex": wait.mutex.map(|mutex| hex(mutex.address)),
            "owner_tid": wait.mutex.map(|mutex| mutex.owner_tid),
        })),
        "stack_depth": frames.len(),
        "stack_end": thread.stack.as_ref().map(|stack| json!({"reason": stack.end.key(), "message": stack.end.to_string()})),
        "stack": frames.iter().enumerate().filter(is_kept).map(|(index, each)| frame(timeline, index, each)).collect::<Value>(),
    });
    [identity, ring(timeline, thread), rest].iter().filter_map(Value::as_object).flat_map(Clone::clone).collect()
}

fn ring(timeline: &Timeline, lane: &Thread) -> Value {
    let last_calls = &lane.calls[lane.calls.len().saturating_sub(LAST_CALLS)..];
    let last_marks = &lane.marks[lane.marks.len().saturating_sub(LAST_CALLS)..];
    json!({
        "recorder": lane.history.as_ref().map(|history| &history.recorder),
        "calls_are_spans": lane.history.as_ref().is_some_and(|history| history.has_spans),
        "own_clock": lane.has_own_clock(),
        "covered_ns": timeline.covered_ns(lane),
        "detailed_ns": timeline.detailed_ns(lane),
        "gaps": timeline.gaps_in_window(lane).map(|gap| {
            json!({"start_ns": gap.span.start, "end_ns": gap.span.end, "reason": gap.kind.key()})
        }).collect::<Value>(),
        "silent_ns": words::silent_ns(lane),
        "call_count": timeline.calls_in_window(lane).count(),
        "last_calls": last_calls.iter().map(|each| call(timeline, lane, each)).collect::<Value>(),
        "mark_count": timeline.marks_in_window(lane).len(),
        "last_marks": last_marks.iter().map(|mark| json!({
            "name": timeline.function(mark.name).name,
            "time_ns": mark.time,
            "counter": mark.is_counter,
            "values": values(&mark.values),
        })).collect::<Value>(),
    })
}

pub fn values(values: &[NamedValue]) -> Value {
    let plain = |value: &facts::Value| match value {
        facts::Value::Unsigned(number) => json!(number),
        facts::Value::Signed(number) => json!(number),
        facts::Value::Float(number) => json!(number),
        facts::Value::Text(text) => json!(text),
    };
    values.iter().map(|each| (&*each.name, plain(&each.value))).collect()
}

fn scheduling(timeline: &Timeline, thread: &Thread) -> Option<Value> {
    let times =
        ThreadState::ALL.map(|state| (format!("{}_ns", state.label()), json!(timeline.time_in_state(thread, state))));
    let count = |tally: &Tally| {
        let (count, since) = timeline.growth_of(tally)?;
        Some((tally.name.replace(' ', "_"), json!({"count": count, "since_ns": since})))
    };
    (!thread.states.is_empty()).then(|| times.into_iter().chain(thread.tallies.iter().filter_map(count)).collect())
}

fn call(timeline: &Timeline, lane: &Thread, call: &Call) -> Value {
    json!({
        "function": timeline.function(call.function).name,
        "depth": call.depth,
        "start_ns": call.start,
        "end_ns": call.end,
        "start": call.started.key(),
        "end": call.ended.key(),
        "caller_uncertain": call.caller_is_uncertain,
        "estimated": call.is_estimated,
        "values": values(lane.values_of(call)),
    })
}

fn frame(timeline: &Timeline, index: usize, frame: &Frame) -> Value {
    let place = timeline.place(frame);
    json!({
        "index": index,
        "function": place.function,
        "file": place.file,
        "line": place.line,
        "module": place.module,
        "address": hex(frame.pc),
        "inlined": place.is_inlined,
        "signal_frame": frame.is_signal,
        "found_by": frame.found_by,
        "elapsed_ns": frame.running.map(|(start, _)| start.unsigned_abs()),
        "start": frame.running.map(|(_, started)| started.key()),
        "estimated": frame.running.map(|_| timeline.has_sampled_clock),
    })
}
