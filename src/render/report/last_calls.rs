//! The report's tree of last calls, with repeats folded. It ignores the window: a thread that was idle for
//! long still has last calls.

use std::fmt::{self, Formatter};

use super::fold::{MAX_RECENT, Repeat, lines};
use super::{FAINT, HEADING, fitted, fitted_name};
use crate::base::text::printable;
use crate::model::ids::Tid;
use crate::model::timeline::{Call, End, Function, Lane, Mark, Nanos, Start, Timeline};
use crate::render::words;

const MAX_CALLERS: usize = 8;
const MAX_EARLIER_MARKS: usize = 6;

/// A thread's calls, with each mark among them as a call of no length.
struct Tree<'a> {
    calls: Vec<Call>,
    /// For each of `calls`, the mark that it stands for, if it is one.
    marks: Vec<Option<&'a Mark>>,
}

impl<'a> Tree<'a> {
    fn of(timeline: &Timeline, thread: &'a Lane) -> Self {
        // Start where every call is kept. Before that only slow calls remain, and would pass for all that there were.
        let gaps = thread.coverage.iter().flat_map(|coverage| &coverage.gaps).take_while(|gap| gap.kind.is_of_age());
        let start = gaps.last().map_or(Nanos::MIN, |gap| gap.span.end);
        let mut calls =
            without_library_insides(timeline, thread.calls_before_dying().iter().filter(|call| call.end > start))
                .peekable();
        let (mut tree, mut open_ends) = (Self { calls: Vec::new(), marks: Vec::new() }, Vec::new());
        tree.calls.reserve(thread.calls.len());
        for mark in thread.marks.iter().filter(|mark| mark.time > start) {
            while let Some(call) = calls.next_if(|call| call.start <= mark.time) {
                open_ends.truncate(call.depth as usize);
                open_ends.push(call.end);
                tree.push(call, None);
            }
            while open_ends.pop_if(|end| *end <= mark.time).is_some() {}
            let depth = open_ends.len() as u32;
            tree.push(
                Call {
                    depth,
                    end: mark.time,
                    ended: End::Observed,
                    ..Call::open(mark.name, mark.time, Start::Observed)
                },
                Some(mark),
            );
        }
        calls.for_each(|call| tree.push(call, None));
        tree
    }

    fn push(&mut self, call: Call, mark: Option<&'a Mark>) {
        self.calls.push(call);
        self.marks.push(mark);
    }
}

/// Leaves out the calls that the standard library makes to itself, and moves up what it calls of the program's own.
fn without_library_insides<'a>(
    timeline: &Timeline,
    calls: impl Iterator<Item = &'a Call>,
) -> impl Iterator<Item = Call> {
    let is_library: Vec<bool> = timeline.functions.iter().map(Function::is_standard_library).collect();
    // For each open call: whether it is the library's, and how many of it and its callers are left out.
    let mut open: Vec<(bool, u32)> = Vec::new();
    calls.filter_map(move |call| {
        open.resize(call.depth as usize, (false, 0));
        let (is_under_library, hidden_callers) = open.last().copied().unwrap_or_default();
        let is_hidden = is_library[call.function.index()] && is_under_library;
        open.push((is_library[call.function.index()], hidden_callers + u32::from(is_hidden)));
        (!is_hidden).then_some(Call { depth: call.depth - hidden_callers, ..*call })
    })
}

fn ago(time: Nanos) -> String {
    format!("-{}", words::duration(time.unsigned_abs()))
}

fn write_heading(timeline: &Timeline, thread: &Lane, out: &mut Formatter<'_>) -> fmt::Result {
    let coverage = thread.coverage.as_ref();
    let what =
        if coverage.is_some_and(|coverage| coverage.has_spans) || thread.calls.is_empty() { "events" } else { "calls" };
    let owner = if thread.tid == Tid::UNKNOWN { format!(" of {}", words::thread_title(thread)) } else { String::new() };
    let end = if thread.has_own_clock() { "its own newest event" } else { timeline.end_name() };
    let tag = words::ring_tag(thread);
    let gap =
        words::shortfall(timeline, thread).map_or(String::new(), |text| format!(" {FAINT}(the ring {text}){FAINT:#}"));
    writeln!(out, "\n{HEADING}Last {what}{owner}{}{HEADING:#}: start before {end}, duration{gap}", printable(&tag))
}

/// The newest mark of each name that the tree has no room for. It may say which request this is.
fn write_earlier_marks(timeline: &Timeline, thread: &Lane, shown: &[&Mark], out: &mut Formatter<'_>) -> fmt::Result {
    let mut earlier: Vec<&Mark> = Vec::new();
    for mark in thread.marks.iter().rev() {
        if earlier.len() < MAX_EARLIER_MARKS && !shown.iter().chain(&earlier).any(|other| other.name == mark.name) {
            earlier.push(mark);
        }
    }
    if !earlier.is_empty() {
        writeln!(out, "{HEADING}Earlier marks{HEADING:#}, the newest of each name")?;
    }
    let line = |mark: &&Mark| {
        writeln!(
            out,
            "{FAINT}{:>11}{FAINT:#} {:9}  ◆ {}",
            ago(mark.time),
            "",
            fitted(&words::mark_text(timeline, mark), 120)
        )
    };
    earlier.iter().rev().try_for_each(line)
}

pub fn write(timeline: &Timeline, thread: &Lane, out: &mut Formatter<'_>) -> fmt::Result {
    let Tree { calls, marks } = Tree::of(timeline, thread);
    let values_of = |index: usize| marks[index].map_or(thread.values_of(&calls[index]), |mark| &mark.values);
    // In a lane of spans, repeats with different values stay apart. Among calls they are folded, or a mark in a loop
    // would leave no room for anything else.
    let is_log = thread.coverage.as_ref().is_some_and(|coverage| coverage.has_spans);
    let lines = lines(&calls, |index| if is_log { words::values(values_of(index)) } else { String::new() });
    // At a stack overflow the calls are a staircase, of which the stack has said all.
    let (max_recent, max_callers) = if timeline.is_stack_overflow { (6, 2) } else { (MAX_RECENT, MAX_CALLERS) };
    let first_recent = lines.len().saturating_sub(max_recent);
    let Some(oldest) = lines.get(first_recent) else { return Ok(()) };
    let mut callers: Vec<usize> = std::iter::successors(oldest.parent, |&line| lines[line].parent).collect();
    callers.reverse();
    // Callers that nothing recent hangs from can go when there are too many.
    let shallowest = lines[first_recent..].iter().map(|line| calls[line.call].depth).min().unwrap_or(0);
    let spare = callers.iter().take_while(|&&line| calls[lines[line].call].depth + 1 < shallowest).count();
    callers.drain(..callers.len().saturating_sub(max_callers).min(spare));

    write_heading(timeline, thread, out)?;
    let mut open: Vec<usize> = Vec::new();
    let mut next_call = 0;
    for index in callers.into_iter().chain(first_recent..lines.len()) {
        let (line, call) = (&lines[index], &calls[lines[index].call]);
        open.truncate(open.iter().position(|&outer| Some(outer) == line.parent).map_or(0, |parent| parent + 1));
        let indent = 2 * open.len().min(24);
        if line.call > next_call && index <= first_recent && line.repeat.rounds == 1 {
            writeln!(out, "{:23}{:indent$}{FAINT}…{FAINT:#}", "", "")?;
        }
        let (duration, text) = match marks[line.call] {
            Some(mark) => (String::new(), format!("◆ {}", fitted(&words::mark_text(timeline, mark), 120))),
            None => {
                let (function, values) = (timeline.function(call.function), words::values(thread.values_of(call)));
                (words::call_duration(timeline, thread, call), fitted_name(function, 80) + &fitted(&values, 80))
            }
        };
        write!(out, "{FAINT}{:>11} {duration:>9}{FAINT:#}  {:indent$}{text}", ago(call.start), "")?;
        let Repeat { rounds, steps, step } = line.repeat;
        if rounds > 1 {
            let may_differ = !is_log && !values_of(line.call).is_empty();
            write!(out, " ×{rounds}{}", if may_differ { ", the last shown" } else { "" })?;
        }
        // Without this, lock, unlock, lock, unlock would read as two locks and then two unlocks.
        if steps > 1 {
            write!(out, ", step {step} of {steps} in each round")?;
        }
        if line.levels > 1 {
            write!(out, ", {} deep", line.levels)?;
        }
        words::remarks(call).try_for_each(|remark| write!(out, " {FAINT}[{remark}]{FAINT:#}"))?;
        writeln!(out)?;
        open.push(index);
        next_call = line.call + line.levels;
    }
    let shown: Vec<&Mark> = lines[first_recent..].iter().filter_map(|line| marks[line.call]).collect();
    write_earlier_marks(timeline, thread, &shown, out)
}
