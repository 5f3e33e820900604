//! The wording that the outputs share.

mod finding;
mod samples;
mod signal;
mod signature;
mod variable;
mod wait;
mod window;

use std::path::Path;
use std::time::{Duration, SystemTime};

pub use finding::{clue_cells, finding_heading, run_lines, unusual_cells, without_unscoped_callers};
pub use samples::sample_table;
pub use signal::{after_fault, signal_meaning, signal_sentence};
pub use signature::brief_signature;
pub use variable::{content_text, variable_text, variable_text_within};
pub use wait::{blocking_call, hang_sentence, silent_ns, wait_sentence};
pub use window::{SWITCHED_OFF, coverage, missing_spans};

pub use crate::base::duration::duration;
use crate::base::files::name_of;
pub use crate::base::short_name::{UNSCOPED_CALL, short_name};
use crate::base::text::printable;
use crate::model::facts::{Ending, FoundBy, NamedValue};
use crate::model::ids::Tid;
use crate::model::timeline::{Call, End, Frame, Lane, Mark, Nanos, OtherProcess, Start, Timeline};

/// Whether the call may have begun before its `start`, or gone on after its `end`.
fn may_be_longer(timeline: &Timeline, call: &Call) -> bool {
    let runs_on = call.ended == End::Open && !timeline.end_is_stamped;
    !call.started.is_known() || matches!(call.ended, End::Later | End::Lost | End::TailCall) || runs_on
}

/// What stands before a call's duration as it is drawn: `≥` or `≤` for a bound, `~` for an estimate.
pub fn call_bound(timeline: &Timeline, call: &Call) -> &'static str {
    match (may_be_longer(timeline, call), matches!(call.ended, End::Unwound | End::Unseen)) {
        _ if call.is_estimated => "~",
        (true, true) => "~",
        (true, false) => "≥",
        (false, true) => "≤",
        (false, false) => "",
    }
}

/// Spells a call's duration. A call that a sampled clock could not place is drawn short, so for that one this gives the
/// longest that it may have taken.
pub fn call_duration(timeline: &Timeline, thread: &Lane, call: &Call) -> String {
    let (start, end) = (thread.leeway(call.start), thread.leeway(call.end));
    if start.or(end).is_none() || may_be_longer(timeline, call) {
        return format!("{}{}", call_bound(timeline, call), duration(call.duration()));
    }
    let longest = end.map_or(call.end, |end| end.end).abs_diff(start.map_or(call.start, |start| start.start));
    format!("≤{}", duration(longest))
}

/// How long before the end one of the thread's events was.
pub fn age(thread: &Lane, time: Nanos) -> String {
    match thread.leeway(time) {
        Some(leeway) => format!("≤{}", duration(leeway.start.unsigned_abs())),
        None => duration(time.unsigned_abs()),
    }
}

/// What is not plain about a call.
pub fn remarks(call: &Call) -> impl Iterator<Item = &'static str> {
    let start = match call.started {
        Start::Observed => None,
        Start::BeforeRing => Some("started before the ring"),
        Start::InGap => Some("started in or before a gap"),
        Start::Resumed => Some("resumed"),
        Start::Unrecorded => Some("start not recorded"),
    };
    let end = match call.ended {
        End::Observed => None,
        End::Unwound => Some("unwound"),
        End::Unseen | End::Later => Some("return not recorded"),
        End::TailCall => Some("tail call"),
        End::Suspended => Some("suspended"),
        End::Lost => Some("end not recorded"),
        End::Open => Some("open"),
    };
    [start, end, call.caller_is_uncertain.then_some("caller uncertain"), call.is_estimated.then_some("estimated")]
        .into_iter()
        .flatten()
}

/// One for each function that the budget switched off, such as `hash was off from -12.0 ms to the end`.
pub fn switch_sentences(timeline: &Timeline) -> impl Iterator<Item = String> {
    let time = |time: Nanos| format!("-{}", duration(time.unsigned_abs()));
    timeline.switched.iter().map(move |each| {
        let until = each.last_on.filter(|_| !each.is_off_at_end()).map_or("the end".into(), time);
        let earlier = match each.first_off < each.last_off {
            true => format!(", and at times since {}", time(each.first_off)),
            false => String::new(),
        };
        format!("{} was off from {} to {until}{earlier}", timeline.function(each.function).name, time(each.last_off))
    })
}

pub fn wall_time(timeline: &Timeline) -> Option<String> {
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(timeline.end_wall_ns?))?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}

/// Such as `at 2026-01-02T03:04:05.678Z`.
pub fn end_time(timeline: &Timeline) -> Option<String> {
    Some(format!("{} {}", if timeline.end_is_stamped { "at" } else { "at or after" }, wall_time(timeline)?))
}

/// How long the frame's call had run.
pub fn frame_age(timeline: &Timeline, thread: &Lane, frame: &Frame) -> Option<String> {
    let (start, started) = frame.running?;
    if thread.leeway(start).is_some() && started.is_known() && timeline.end_is_stamped {
        return Some(age(thread, start));
    }
    let bound = if timeline.has_sampled_clock {
        "~"
    } else if started.is_known() && timeline.end_is_stamped {
        ""
    } else {
        "≥"
    };
    Some(format!("{bound}{}", duration(start.unsigned_abs())))
}

pub fn frame_remarks(timeline: &Timeline, frame: &Frame) -> impl Iterator<Item = &'static str> {
    let is_traced = timeline.lanes.first().is_some_and(Lane::follows_branches);
    let remarks = [
        (timeline.place(frame).is_inlined, "inlined"),
        (frame.found_by == FoundBy::Interpreter, "interpreted"),
        (frame.found_by == FoundBy::FramePointer, "guessed"),
        (frame.found_by == FoundBy::Ring, if is_traced { "from the trace" } else { "from the ring" }),
        (frame.found_by == FoundBy::TailCall, "tail call"),
    ];
    remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark))
}

pub fn exit_sentence(thread: &Lane) -> Option<String> {
    let when = thread.exited_at.map_or(String::new(), |time| format!(" {} earlier", duration(time.unsigned_abs())));
    thread.has_exited.then(|| format!("exited{when}"))
}

/// The headline where no signal is known.
pub fn without_signal(timeline: &Timeline) -> &'static str {
    match timeline.ending {
        Ending::Unexplained => "Ended for a reason that was not recorded",
        Ending::Panicked => "Ended by a panic, with exit status 101",
        Ending::Sanitized => "Ended by a sanitizer",
        Ending::Exited(_) => "Exited in a signal handler",
        Ending::TimedOut if timeline.lanes_by_thread().all(|lanes| lanes[0].has_exited || lanes[0].wait.is_some()) => {
            "Timed out while every thread was waiting"
        }
        Ending::TimedOut => "Timed out",
        Ending::Evident => "No fatal signal",
    }
}

pub fn program_name(timeline: &Timeline) -> String {
    name_of_program(timeline.program.as_ref())
}

pub fn name_of_program(path: Option<&String>) -> String {
    path.map_or("the process".into(), |path| name_of(Path::new(path)))
}

/// The pid of a lane's process for a viewer, which needs one.
pub fn pid_of(timeline: &Timeline, thread: &Lane) -> u32 {
    thread.other_process.or(timeline.pid).map_or(1, |pid| pid.0)
}

/// Such as ` in process 12 (cat)`, for a thread of another process than the timeline's own.
pub fn process_tag(timeline: &Timeline, thread: &Lane) -> String {
    let tag =
        |process: &OtherProcess| format!(" in process {} ({})", process.pid, name_of_program(process.program.as_ref()));
    printable(&timeline.process_of(thread).map(tag).unwrap_or_default()).into()
}

pub fn short_location(file: Option<&String>, line: Option<u32>) -> Option<String> {
    let name = name_of(Path::new(file?));
    Some(line.map_or(name.clone(), |line| format!("{name}:{line}")))
}

/// A lane's name for a viewer. A thread without a name gets `thread TID`, since viewers reject an empty name.
pub fn thread_name(thread: &Lane) -> String {
    let name = thread.name.clone().unwrap_or_else(|| format!("thread {}", thread.tid));
    let is_plain =
        thread.track_id == thread.tid.0 || thread.is_extra || thread.tid == Tid::UNKNOWN || thread.name.is_none();
    if is_plain { name + &ring_tag(thread) } else { format!("{name} (tid {}){}", thread.tid, ring_tag(thread)) }
}

/// Such as `12 "worker"`. A ring whose thread is unknown has only a name.
pub fn thread_title(thread: &Lane) -> String {
    match (thread.tid, thread.name.as_deref().map(printable)) {
        (Tid::UNKNOWN, Some(name)) => format!("\"{name}\""),
        (tid, Some(name)) => format!("{tid} \"{name}\""),
        (tid, None) => tid.to_string(),
    }
}

/// What tells a lane from its thread's first, such as ` [spans]`.
pub fn ring_tag(thread: &Lane) -> String {
    match &thread.coverage {
        Some(coverage) if coverage.has_own_clock => format!(" [{}, own clock]", coverage.recorder),
        Some(coverage) if thread.is_extra && coverage.has_spans && coverage.recorder == "coretrace" => {
            " [spans]".into()
        }
        Some(coverage) if thread.is_extra => format!(" [{}]", coverage.recorder),
        _ => String::new(),
    }
}

/// Such as ` 42` or ` fd=3 bytes=512`.
pub fn values(values: &[NamedValue]) -> String {
    let word = |NamedValue { name, value }: &NamedValue| match &**name {
        NamedValue::PLAIN => format!(" {value}"),
        name => format!(" {name}={value}"),
    };
    printable(&values.iter().map(word).collect::<String>()).into()
}

/// Such as `request 42` or `queue = 3`.
pub fn mark_text(timeline: &Timeline, mark: &Mark) -> String {
    let name = printable(&timeline.function(mark.name).name);
    match mark.values.split_first() {
        Some((level, rest)) if mark.is_counter => {
            format!("{name} = {}{}", printable(&level.value.to_string()), values(rest))
        }
        _ => format!("{name}{}", values(&mark.values)),
    }
}

/// The label of the marker at the end of a trace.
pub fn end_label(timeline: &Timeline) -> String {
    match timeline.fault.or(timeline.signal) {
        Some(signal) if timeline.end_is_stamped => format!("crash: {}", signal.name()),
        Some(signal) => format!("crash: {}, at an unknown time after this", signal.name()),
        None => format!("end: {}", timeline.end_name()),
    }
}

/// The length of the marker at the end of a trace. One of no length would hide the last calls, which end with it.
pub fn end_marker_ns(timeline: &Timeline) -> u64 {
    (timeline.window_ns() / 200).max(100)
}

/// What the thread's ring lacks of the window, if anything. Where no thread has a ring, one note says so for all.
pub fn shortfall(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let lacks = match thread.coverage {
        Some(_) => timeline.detailed_ns(thread) < timeline.window_ns(),
        None => timeline.lanes.iter().any(|lane| lane.coverage.is_some()),
    };
    lacks.then(|| coverage(timeline, thread))
}
