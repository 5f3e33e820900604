//! The report's line for each other thread.

use std::fmt::{self, Formatter};

use super::alike::Alike;
use super::{FAINT, HEADING, fitted, fitted_name, fitted_symbol};
use crate::model::ids::Tid;
use crate::model::timeline::{Call, End, Lane, Timeline};
use crate::render::words;

const MAX_LINES: usize = 20;
const CALLERS_IN_HANG: usize = 4;
/// A pool leaves many threads that have exited, and only the last few can matter.
const MAX_EXITED: usize = 4;
/// How far back a call of the program's own is looked for, among those of the standard library.
const MAX_SEARCH: usize = 10_000;

fn whereabouts(timeline: &Timeline, thread: &Lane) -> String {
    // In a hang, another thread's callers may be the other half of the cause.
    let depth = if timeline.crashed_thread().is_none() { CALLERS_IN_HANG } else { 1 };
    let own = thread.stack.as_ref().and_then(|stack| {
        let mut places = stack.frames.get(stack.blamed?..)?.iter().map(|frame| timeline.place(frame));
        let blamed = places.next()?;
        let callers = places.filter(|place| !place.is_inlined && !place.is_of_runtime() && !place.is_in_interpreter);
        let interpreted = timeline.interpreted_caller(thread).filter(|_| depth == 1);
        let names = [blamed]
            .into_iter()
            .chain(callers)
            .take(depth)
            .chain(interpreted)
            .map(|place| fitted_symbol(&place.function, 40));
        Some(names.collect::<Vec<_>>().join(" ‹ "))
    });
    let open = || {
        let call = thread.calls.iter().rev().find(|call| call.ended == End::Open)?;
        Some(fitted_name(timeline.function(call.function), 40))
    };
    let inside = || own.or_else(open).map(|function| format!("in {function}"));
    let unknown = if thread.tid == Tid::UNKNOWN { "of an unknown thread" } else { "outside traced code" };
    words::exit_sentence(thread).or_else(inside).unwrap_or(unknown.into())
}

/// The thread's last finished call of the program's own code, and its last mark.
fn last_doings(timeline: &Timeline, lanes: &[Lane]) -> String {
    let lanes = || lanes.iter().filter(|lane| !lane.has_own_clock());
    let call = lanes().find_map(|lane| {
        let mut finished = lane.calls.iter().rev().filter(|call| call.ended != End::Open);
        let is_own = |call: &&Call| !timeline.function(call.function).is_standard_library();
        let call = finished.clone().take(MAX_SEARCH).find(is_own).or(finished.next())?;
        let name = fitted_name(timeline.function(call.function), 40);
        Some(format!("; ran {name} {} earlier", words::age(lane, call.end)))
    });
    let mark = lanes().filter_map(|lane| Some((lane, lane.marks.last()?))).max_by_key(|(_, mark)| mark.time);
    let mark = mark.map(|(lane, mark)| {
        format!("; logged {} {} earlier", fitted(&words::mark_text(timeline, mark), 60), words::age(lane, mark.time))
    });
    call.into_iter().chain(mark).collect()
}

pub fn write(timeline: &Timeline, others: &[Alike], out: &mut Formatter<'_>) -> fmt::Result {
    if others.is_empty() {
        return Ok(());
    }
    let mut exited = 0;
    let has_room = |Alike { lanes, .. }: &&Alike| {
        exited += usize::from(lanes[0].has_exited);
        !lanes[0].has_exited || exited <= MAX_EXITED
    };
    let title_of = |thread: &Lane| words::thread_title(thread) + &words::process_tag(timeline, thread);
    let shown: Vec<_> = others.iter().filter(has_room).take(MAX_LINES).collect();
    let width = shown.iter().map(|group| title_of(&group.lanes[0]).chars().count()).max().unwrap_or(0);
    writeln!(out, "\n{HEADING}Other threads{HEADING:#}")?;
    for group in &shown {
        let (lanes, thread) = (group.lanes, &group.lanes[0]);
        let (title, place) = (title_of(thread), whereabouts(timeline, thread));
        let last = last_doings(timeline, lanes)
            + &super::waiting(timeline, thread).map_or(String::new(), |waiting| format!("; {waiting}"));
        let gap = words::shortfall(timeline, thread).map_or(String::new(), |text| format!(" {FAINT}({text}){FAINT:#}"));
        let alike = group.other_tids().map_or(String::new(), |tids| format!("; so too {tids}"));
        writeln!(out, "  {title:<width$}  {place}{last}{gap}{alike}")?;
    }
    let count = |group: &Alike| 1 + group.others.len();
    match others.iter().map(count).sum::<usize>() - shown.into_iter().map(count).sum::<usize>() {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {more} more, all in --json{FAINT:#}"),
    }
}
