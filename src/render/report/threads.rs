//! The report's line for each other thread.

use super::alike::Alike;
use super::names::{end_of_start_up, fitted_name, fitted_symbol, is_finished, waiting};
use super::screen::{Form, Part, Worth};
use super::style::{FAINT, HEADING};
use crate::base::text::fitted;
use crate::model::ids::Tid;
use crate::model::timeline::{Call, End, Function, Lane, Place, Timeline};
use crate::render::words;

/// Even a full report has no more threads than this.
pub const MAX_ROWS: usize = 2000;
const MAX_BRIEF_ROWS: usize = 12;
const CALLERS_IN_HANG: usize = 4;
/// A pool leaves many threads that have exited, and only the last few can matter.
const MAX_EXITED: usize = 2;
/// How far back a call of the program's own is looked for, among those of the standard library.
const MAX_SEARCH: usize = 10_000;

/// A function object has no name, so its line stands for one.
fn spoken(place: &Place) -> String {
    let location = words::short_location(place.file.as_ref(), place.line);
    match location.filter(|_| place.function == words::UNSCOPED_CALL) {
        Some(location) => format!("the function object at {}", fitted(&location, 40)),
        None => fitted_symbol(&place.function, 40),
    }
}

fn whereabouts(timeline: &Timeline, thread: &Lane, form: &mut Form) -> String {
    // In a hang, another thread's callers may be the other half of the cause.
    let depth = if timeline.crashed_thread().is_none() { CALLERS_IN_HANG } else { 1 };
    let own = thread.stack.as_ref().and_then(|stack| {
        let mut places = stack.frames.get(stack.blamed?..)?.iter().map(|frame| timeline.place(frame));
        let blamed = places.next()?;
        let callers = places.filter(|place| !place.is_inlined && !place.is_of_runtime() && !place.is_in_interpreter);
        let interpreted = timeline.interpreted_caller(thread).filter(|_| depth == 1);
        let callers = callers.filter(|place| place.function != words::UNSCOPED_CALL);
        let chain: Vec<&Place> = [blamed].into_iter().chain(callers).take(depth).chain(interpreted).collect();
        chain.iter().filter(|place| place.is_nameless).for_each(|place| form.mention(timeline, place));
        Some(chain.into_iter().map(spoken).collect::<Vec<_>>().join(" ‹ "))
    });
    let open = || {
        let call = thread.calls.iter().rev().find(|call| call.ended == End::Open)?;
        Some(fitted_name(timeline.function(call.function), 40))
    };
    let inside = || own.or_else(open).map(|function| format!("in {function}"));
    let unknown = if thread.tid == Tid::UNKNOWN { "of an unknown thread" } else { "outside traced code" };
    words::exit_sentence(thread).or_else(inside).unwrap_or(unknown.into())
}

/// The thread's last finished call since start-up of a function for which `is_telling` holds, and its last mark.
fn last_doings(timeline: &Timeline, lanes: &[Lane], is_telling: &[bool], form: &mut Form) -> String {
    let lanes = || lanes.iter().filter(|lane| !lane.has_own_clock());
    let call = lanes().find_map(|lane| {
        let start = end_of_start_up(timeline, lane);
        let mut recent = lane.calls.iter().rev().take_while(|call| call.start >= start).take(MAX_SEARCH);
        let is_wanted = |call: &&Call| is_finished(call) && is_telling[call.function.index()];
        let call = recent.find(is_wanted)?;
        form.mention_call(timeline, call.function);
        let name = fitted_name(timeline.function(call.function), 40);
        Some(format!("; ran {name} {} earlier", words::age(lane, call.end)))
    });
    let mark = lanes().filter_map(|lane| Some((lane, lane.marks.last()?))).max_by_key(|(_, mark)| mark.time);
    let mark = mark.map(|(lane, mark)| {
        format!("; logged {} {} earlier", fitted(&words::mark_text(timeline, mark), 60), words::age(lane, mark.time))
    });
    call.into_iter().chain(mark).collect()
}

struct Row {
    title: String,
    /// Its text is the rest of the row.
    account: Form,
    has_doings: bool,
}

/// The rows of `groups`, each made when it is asked for.
fn rows<'a>(timeline: &'a Timeline, groups: &'a [Alike], is_brief: bool) -> impl Iterator<Item = (&'a Lane, Row)> {
    let functions = if groups.is_empty() { &[][..] } else { &timeline.functions };
    let own: Vec<bool> = functions.iter().map(|function| !function.is_standard_library()).collect();
    // Where the program has lines, code without any is a framework's or a backtrace printer's.
    let has_lines = functions.iter().zip(&own).any(|(function, &is_own)| is_own && function.file.is_some());
    let is_obscure =
        |function: &Function| !function.is_label() && (function.is_nameless || has_lines && function.file.is_none());
    let is_telling: Vec<bool> =
        functions.iter().zip(own).map(|(function, is_own)| is_own && !(is_brief && is_obscure(function))).collect();
    groups.iter().take(MAX_ROWS).map(move |group| {
        let (thread, mut account) = (&group.lanes[0], Form { threads: group.tids().collect(), ..Form::default() });
        let place = whereabouts(timeline, thread, &mut account);
        let doings = last_doings(timeline, group.lanes, &is_telling, &mut account);
        let wait = waiting(timeline, thread).map_or(String::new(), |waiting| format!("; {waiting}"));
        let gap = words::shortfall(timeline, thread).map_or(String::new(), |text| format!(" {FAINT}({text}){FAINT:#}"));
        let alike = group.other_tids(is_brief).map_or(String::new(), |tids| format!("; so too {tids}"));
        account.line(format!("{place}{doings}{wait}{gap}{alike}"));
        let title = fitted(&(words::thread_title(thread) + &words::process_tag(timeline, thread)), 120);
        (thread, Row { title, account, has_doings: !doings.is_empty() })
    })
}

fn form(rows: &[Row]) -> Form {
    let mut form = Form::default();
    let Some(width) = rows.iter().map(|row| row.title.chars().count()).max() else { return form };
    form.line(format!("\n{HEADING}Other threads{HEADING:#}"));
    for Row { title, account, .. } in rows {
        form.text += &format!("  {title:<width$}  ");
        form.append(account);
    }
    form
}

pub fn full(timeline: &Timeline, groups: &[Alike]) -> Form {
    let mut form = form(&rows(timeline, groups, false).map(|(_, row)| row).collect::<Vec<_>>());
    let more: usize = groups.iter().skip(MAX_ROWS).map(|group| 1 + group.others.len()).sum();
    if more > 0 {
        form.line(format!("  {FAINT}… {more} more, all in --json{FAINT:#}"));
    }
    form
}

/// In a crash, only a thread that was doing something can be the other half of a race. In a hang, each wait may matter.
pub fn part(timeline: &Timeline, groups: &[Alike]) -> Part {
    let has_crashed = timeline.crashed_thread().is_some();
    let mut exited = 0;
    let is_telling = |(thread, row): &(&Lane, Row)| {
        if thread.has_exited {
            exited += usize::from(row.has_doings);
            return row.has_doings && exited <= MAX_EXITED;
        }
        !has_crashed || row.has_doings || thread.wait.is_none() || thread.awaited_mutex().is_some()
    };
    let rows: Vec<Row> =
        rows(timeline, groups, true).filter(is_telling).map(|(_, row)| row).take(MAX_BRIEF_ROWS).collect();
    let worths = match (has_crashed, timeline.is_cause_known) {
        (true, _) => [Worth::Context, Worth::Detail, Worth::Spare],
        (false, true) => [Worth::Remedies, Worth::Circumstances, Worth::Detail],
        (false, false) => [Worth::Remedies, Worth::Circumstances, Worth::Context],
    };
    let most = if has_crashed { rows.len().min(4) } else { rows.len() };
    Part::of((1..=most).map(|count| (worths[(count / 2).min(2)], form(&rows[..count]))))
}
