//! The report for a person: one screen of it, or all. It is styled with ANSI codes, which the caller strips off a
//! terminal.

mod alike;
mod findings;
mod fold;
mod headline;
mod last_calls;
mod names;
mod notes;
mod samples;
mod scheduling;
mod screen;
mod source;
mod stack;
mod style;
#[cfg(test)]
mod tests;
mod threads;
mod values;

use std::path::{Path, PathBuf};

use super::words;
use crate::base::count::count_of;
use crate::base::text::{fitted, printable};
use crate::model::findings::{Finding, FindingKind};
use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};
use alike::Alike;
use notes::Notes;
use screen::{COLUMNS, Form, Part, Worth, without_middle};
use style::{FAINT, HEADING};

/// A screen has no room for the stacks of more threads than this.
const MAX_STACKS: usize = 4;

/// The threads, as the sections of a report divide them.
struct Cast<'a> {
    /// The thread that crashed, or else the most telling one.
    focus: &'a [Lane],
    others: &'a [&'a [Lane]],
    /// The focus, and then the threads of a hang's findings and of a signal's sender.
    with_stack: Vec<Alike<'a>>,
    without_stack: Vec<Alike<'a>>,
}

impl<'a> Cast<'a> {
    fn of(timeline: &Timeline, threads: &'a [&'a [Lane]], max_stacks: usize) -> Option<Self> {
        let (focus, others) = threads.split_first()?;
        let (hanging, mut with_stack, mut without_stack) = (timeline.hanging_tids(), Vec::new(), Vec::new());
        for group in alike::groups(timeline, threads) {
            let thread = &group.lanes[0];
            let is_sender = timeline.process_of(thread).is_some_and(|process| process.is_sender);
            let matters = thread.stack.is_some() && (is_sender || hanging.contains(&thread.tid));
            let has_stack = with_stack.is_empty() || matters && with_stack.len() < max_stacks;
            if has_stack { with_stack.push(group) } else { without_stack.push(group) }
        }
        Some(Self { focus, others, with_stack, without_stack })
    }

    /// The focus's lanes, and the newest ring that belongs to no thread, which may hold all there is to see.
    fn lanes_with_calls(&self) -> impl Iterator<Item = &'a Lane> {
        let unowned = self.others.iter().filter(|lanes| lanes[0].tid == Tid::UNKNOWN);
        self.focus.iter().chain(unowned.max_by_key(|lanes| Lane::last_event_of(lanes)).into_iter().copied().flatten())
    }
}

/// Every finding, frame, value, thread and note.
pub fn full(timeline: &Timeline, files: &[PathBuf]) -> String {
    let mut forms = vec![headline::full(timeline), findings::full(timeline)];
    let threads = timeline.lanes_by_interest();
    if let Some(cast) = Cast::of(timeline, &threads, threads::MAX_ROWS) {
        forms.push(source::form(timeline, &cast.focus[0], usize::MAX));
        forms.extend(cast.with_stack.iter().map(|group| stack::full(timeline, group)));
        forms.push(values::full(timeline, &cast.focus[0], cast.others));
        forms.extend(cast.lanes_with_calls().map(|lane| last_calls::full(timeline, lane)));
        forms.push(findings::unusual_form(timeline, timeline.unusual_calls.iter()));
        forms.push(scheduling::form(timeline, &cast.focus[0]));
        forms.push(samples::form(timeline, samples::MAX_ROWS));
        forms.push(threads::full(timeline, &cast.without_stack));
    }
    forms.push(findings::runs_form(&timeline.runs, usize::MAX));
    forms.push(findings::rejections_form(&timeline.rejections));
    forms.into_iter().map(|form| form.text).collect::<String>() + &notes::full(timeline) + &wrote(files, usize::MAX)
}

/// What fits on one screen together with `heading`, which comes first. Only the rejections, for which the user has
/// asked, go beyond it.
pub fn brief(timeline: &Timeline, files: &[PathBuf], heading: &str) -> String {
    let mut parts = vec![Part { least: Form { text: heading.into(), ..Form::default() }, longer: Vec::new() }];
    parts.extend(headline::parts(timeline));
    parts.extend(findings::parts(timeline));
    let threads = timeline.lanes_by_interest();
    if let Some(cast) = Cast::of(timeline, &threads, MAX_STACKS) {
        let focus = &cast.focus[0];
        parts.push(Part::of([(Worth::Essential, source::form(timeline, focus, 2 * COLUMNS))]));
        parts.extend(cast.with_stack.iter().enumerate().map(|(rank, group)| stack::part(timeline, group, rank)));
        parts.push(values::part(timeline, focus, cast.others));
        parts.extend(cast.lanes_with_calls().map(|lane| last_calls::part(timeline, lane)));
        parts.push(findings::unusual_part(timeline, focus));
        parts.push(Part::of([(Worth::Circumstances, scheduling::form(timeline, focus))]));
        let samples = [(Worth::Circumstances, 3), (Worth::Detail, 8)];
        parts.push(Part::of(samples.map(|(worth, rows)| (worth, samples::form(timeline, rows)))));
        parts.push(threads::part(timeline, &cast.without_stack));
    }
    parts.push(findings::runs_part(timeline));
    let notes = Notes::of(timeline, threads.first().map(|lanes| &lanes[0]));
    let least_worth = if timeline.is_cause_known { Worth::Detail } else { Worth::Spare };
    let screen = screen::fit(&parts, least_worth, |body, allowance| {
        let (text, unspelled) = notes.bearing_on(body, allowance);
        let unnamed = threads.iter().filter(|lanes| !body.threads.contains(&lanes[0].tid)).count();
        let left_out = [
            (timeline.findings.len() - body.findings, "finding"),
            (timeline.leads.len() - body.leads, "lead"),
            (unnamed, "thread"),
            (unspelled, "note"),
        ];
        text + &wrote(files, 2 * COLUMNS) + &way_to_more(&left_out, files) + &way_to_cause(timeline)
    });
    screen + &findings::rejections_form(&timeline.rejections).text
}

/// The line above a report in an output that a command shares. It starts with a line break, since the command may have
/// left a line unfinished.
pub fn signature_heading(timeline: &Timeline, is_full: bool) -> String {
    let [whole, _, in_one_line] = signature_descriptions(timeline);
    let description = if is_full { printable(&whole) } else { in_one_line.into() };
    format!("\n==== signature {}: {description}\n", timeline.signature.hash())
}

/// Each way in which an output describes the signature: whole, brief, and cut to fit a report's heading.
pub fn signature_descriptions(timeline: &Timeline) -> [String; 3] {
    let brief = words::brief_signature(timeline);
    let in_one_line = fitted(&brief, COLUMNS - "==== signature 01234567: ".len());
    [timeline.signature.0.clone(), brief, in_one_line]
}

/// The line above a report that names its input.
pub fn input_heading(path: &Path, is_full: bool) -> String {
    format!("==== {}\n", without_middle(&path.to_string_lossy(), if is_full { usize::MAX } else { 2 * COLUMNS - 5 }))
}

fn wrote(files: &[PathBuf], columns: usize) -> String {
    if files.is_empty() {
        return String::new();
    }
    let paths: Vec<_> = files.iter().map(|path| path.to_string_lossy()).collect();
    let (all, room) = (paths.join(", "), columns - "Wrote ".len());
    let list = match paths.len() - 1 {
        others @ 1.. if screen::width_of(&all) > room => format!("{} and {others} more", paths[0]),
        _ => all,
    };
    format!("\n{HEADING}Wrote{HEADING:#} {}\n", without_middle(&list, room))
}

/// Points to `why` where a bad use of memory is unexplained, and no trap has been tried.
fn way_to_cause(timeline: &Timeline) -> String {
    let is_symptom = |finding: &Finding| matches!(finding.kind, FindingKind::BadPointer | FindingKind::FailedLibcCheck);
    if timeline.is_cause_known || !timeline.runs.is_empty() || !timeline.findings.iter().any(is_symptom) {
        return String::new();
    }
    format!("{FAINT}If the crash repeats, `coretrace why -- COMMAND` looks for its cause with traps.{FAINT:#}\n")
}

/// Says what a brief report has left out.
fn way_to_more(left_out: &[(usize, &str)], files: &[PathBuf]) -> String {
    let spell = |&(count, noun): &(usize, &str)| (count > 0).then(|| count_of(count, noun));
    let counts: Vec<String> = left_out.iter().filter_map(spell).collect();
    let counts = if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) };
    let has_bundle = files.iter().any(|path| path.extension().is_some_and(|extension| extension == "ctb"));
    let or_bundle = if has_bundle { ", or run `coretrace extract --full` on the .ctb" } else { "" };
    let gap = if files.is_empty() { "\n" } else { "" };
    format!("{gap}{FAINT}There is more{counts}: add --full{or_bundle}.{FAINT:#}\n")
}
