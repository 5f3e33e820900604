//! The report's tree of last calls, with repeats folded. It ignores the window: a thread that was idle for
//! long still has last calls.

use std::collections::BTreeSet;

use super::fold::{Line, MAX_RECENT, Repeat, lines};
use super::names::{end_of_start_up, fitted_name, is_finished};
use super::screen::{Form, Part, Worth};
use super::style::{FAINT, HEADING};
use crate::base::text::{fitted, printable};
use crate::model::facts::NamedValue;
use crate::model::ids::Tid;
use crate::model::timeline::{Call, End, Function, Lane, Mark, Nanos, Start, Timeline};
use crate::render::words;

const MAX_CALLERS: usize = 8;
const MAX_EARLIER_MARKS: usize = 6;
const FEW_EARLIER_MARKS: usize = 3;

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

fn heading(timeline: &Timeline, thread: &Lane) -> String {
    let coverage = thread.coverage.as_ref();
    let what =
        if coverage.is_some_and(|coverage| coverage.has_spans) || thread.calls.is_empty() { "events" } else { "calls" };
    let owner = if thread.tid == Tid::UNKNOWN { format!(" of {}", words::thread_title(thread)) } else { String::new() };
    let end = if thread.has_own_clock() { "its own newest event" } else { timeline.end_name() };
    let tag = words::ring_tag(thread);
    let gap =
        words::shortfall(timeline, thread).map_or(String::new(), |text| format!(" {FAINT}(the ring {text}){FAINT:#}"));
    format!("\n{HEADING}Last {what}{owner}{}{HEADING:#}: start before {end}, duration{gap}", printable(&tag))
}

/// A lane's folded tree. A form shows some of its lines, which are known by their indices.
struct LastCalls<'a> {
    timeline: &'a Timeline,
    thread: &'a Lane,
    tree: Tree<'a>,
    lines: Vec<Line>,
    /// Whether the calls are spans that the program logged.
    is_log: bool,
}

impl<'a> LastCalls<'a> {
    fn of(timeline: &'a Timeline, thread: &'a Lane) -> Self {
        let is_log = thread.coverage.as_ref().is_some_and(|coverage| coverage.has_spans);
        let all = Self { timeline, thread, tree: Tree::of(timeline, thread), lines: Vec::new(), is_log };
        // In a lane of spans, repeats with different values stay apart. Among calls they are folded, or a mark in a
        // loop would leave no room for anything else.
        let detail_of = |call: usize| if is_log { words::values(all.values_of(call)) } else { String::new() };
        Self { lines: lines(&all.tree.calls, detail_of), ..all }
    }

    fn values_of(&self, call: usize) -> &'a [NamedValue] {
        self.tree.marks[call].map_or(self.thread.values_of(&self.tree.calls[call]), |mark| &mark.values)
    }

    fn call(&self, line: usize) -> &Call {
        &self.tree.calls[self.lines[line].call]
    }

    fn callers(&self, line: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.lines[line].parent, |&line| self.lines[line].parent)
    }

    /// The last `count` lines, with their callers. Past `max_callers`, those that nothing recent hangs from are left out.
    fn tail(&self, count: usize, max_callers: usize) -> BTreeSet<usize> {
        let recent = self.lines.len().saturating_sub(count)..self.lines.len();
        let Some(shallowest) = recent.clone().map(|line| self.call(line).depth).min() else { return BTreeSet::new() };
        let is_needed = |&(rank, line): &(usize, usize)| rank < max_callers || self.call(line).depth + 1 >= shallowest;
        self.callers(recent.start).enumerate().filter(is_needed).map(|(_, line)| line).chain(recent).collect()
    }

    /// The lines that bear on the end, newest first: the marks and the finished calls that the running functions made
    /// themselves. With `insides`, the last so many lines count even if they lie within a finished call.
    fn telling(&self, insides: usize) -> impl Iterator<Item = usize> {
        let start = end_of_start_up(self.timeline, self.thread);
        let recent = (0..self.lines.len()).rev().take_while(move |&line| self.call(line).start >= start);
        recent.filter(move |&line| {
            let is_inside = self.callers(line).any(|caller| is_finished(self.call(caller)));
            let is_level = self.is_log || !is_inside || line + insides >= self.lines.len();
            is_level
                && self.has_telling_name(line)
                && (self.call(line).ended != End::Open || self.thread.stack.is_none())
        })
    }

    /// An offset or a function of the standard library tells less than the stack does, if the thread has one. A branch
    /// trace is the exception, since it is the only record of the program's calls of the C library.
    fn has_telling_name(&self, line: usize) -> bool {
        let function = self.timeline.function(self.call(line).function);
        let is_library = function.is_standard_library() && !self.thread.follows_branches();
        !(function.is_nameless || is_library) || self.thread.stack.is_none()
    }

    /// The last `count` telling lines and the innermost running call, each under its caller.
    fn selection(&self, count: usize, insides: usize) -> BTreeSet<usize> {
        let running =
            (0..self.lines.len()).rfind(|&line| self.call(line).ended == End::Open && self.has_telling_name(line));
        let mut shown = BTreeSet::from_iter(running);
        for line in self.telling(insides).take(count) {
            shown.insert(line);
            for caller in self.callers(line) {
                shown.insert(caller);
                if !is_finished(self.call(caller)) {
                    break;
                }
            }
        }
        shown
    }

    fn row(&self, index: usize, indent: usize, lacks_caller: bool) -> String {
        let (timeline, line, call) = (self.timeline, &self.lines[index], self.call(index));
        let (duration, mut text) = match self.tree.marks[line.call] {
            Some(mark) => (String::new(), format!("◆ {}", fitted(&words::mark_text(timeline, mark), 120))),
            None => {
                let (function, values) = (timeline.function(call.function), words::values(self.values_of(line.call)));
                (words::call_duration(timeline, self.thread, call), fitted_name(function, 80) + &fitted(&values, 80))
            }
        };
        let Repeat { rounds, steps, step } = line.repeat;
        if rounds > 1 {
            let may_differ = !self.is_log && !self.values_of(line.call).is_empty();
            text += &format!(" ×{rounds}{}", if may_differ { ", the last shown" } else { "" });
        }
        // Without this, lock, unlock, lock, unlock would read as two locks and then two unlocks.
        if steps > 1 {
            text += &format!(", step {step} of {steps} in each round");
        }
        if line.levels > 1 {
            text += &format!(", {} deep", line.levels);
        }
        text.extend(words::remarks(call).map(|remark| format!(" {FAINT}[{remark}]{FAINT:#}")));
        let gap = if lacks_caller { "… › " } else { "" };
        format!("{FAINT}{:>11} {duration:>9}{FAINT:#}  {:indent$}{gap}{text}", ago(call.start), "")
    }

    /// The newest mark of each name that is not among `shown`. It may say which request this is.
    fn add_earlier_marks(&self, shown: &BTreeSet<usize>, most: usize, form: &mut Form) {
        let shown: Vec<&Mark> = shown.iter().filter_map(|&line| self.tree.marks[self.lines[line].call]).collect();
        let mut earlier: Vec<&Mark> = Vec::new();
        for mark in self.thread.marks.iter().rev() {
            if earlier.len() < most && !shown.iter().chain(&earlier).any(|other| other.name == mark.name) {
                earlier.push(mark);
            }
        }
        if !earlier.is_empty() {
            form.line(format!("{HEADING}Earlier marks{HEADING:#}, the newest of each name"));
        }
        for mark in earlier.into_iter().rev() {
            let text = fitted(&words::mark_text(self.timeline, mark), 120);
            form.line(format!("{FAINT}{:>11}{FAINT:#} {:9}  ◆ {text}", ago(mark.time), ""));
        }
    }

    fn form(&self, shown: &BTreeSet<usize>, max_earlier_marks: usize) -> Form {
        let mut form = Form::default();
        if shown.is_empty() {
            return form;
        }
        form.line(heading(self.timeline, self.thread));
        form.threads.insert(self.thread.tid);
        for &line in shown {
            let depth = self.callers(line).filter(|caller| shown.contains(caller)).count();
            let lacks_caller = depth > 0 && self.lines[line].parent.is_some_and(|parent| !shown.contains(&parent));
            form.line(self.row(line, 2 * depth.min(24), lacks_caller));
            form.mention_call(self.timeline, self.call(line).function);
        }
        self.add_earlier_marks(shown, max_earlier_marks, &mut form);
        form
    }
}

pub fn full(timeline: &Timeline, thread: &Lane) -> Form {
    let calls = LastCalls::of(timeline, thread);
    // At a stack overflow the calls are a staircase, of which the stack has said all.
    let shown = if timeline.is_stack_overflow { calls.tail(6, 2) } else { calls.tail(MAX_RECENT, MAX_CALLERS) };
    calls.form(&shown, MAX_EARLIER_MARKS)
}

pub fn part(timeline: &Timeline, thread: &Lane) -> Part {
    let calls = LastCalls::of(timeline, thread);
    let is_all_there_is = thread.stack.is_none() || calls.is_log;
    let first = if is_all_there_is {
        Worth::Remedies
    } else if thread.marks.is_empty() && (timeline.is_stack_overflow || calls.telling(0).next().is_none()) {
        // A recursion's calls, or the running ones alone, only repeat the stack.
        Worth::Spare
    } else if thread.has_crashed {
        Worth::Remedies
    } else {
        Worth::Circumstances
    };
    let last = if is_all_there_is { Worth::Detail } else { Worth::Spare };
    let mut sizes = vec![(first, 2, 0), (Worth::Context, 4, 0), (Worth::Detail, 6, 0), (last, 8, 4)];
    sizes.extend(is_all_there_is.then_some((last, MAX_RECENT, MAX_RECENT)));
    Part::of(sizes.into_iter().map(|(worth, count, insides)| {
        let marks = if worth < Worth::Detail { FEW_EARLIER_MARKS } else { MAX_EARLIER_MARKS };
        (worth, calls.form(&calls.selection(count, insides), marks))
    }))
}
