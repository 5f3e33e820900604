//! The report's stack.

use std::cmp::Reverse;
use std::fmt::{self, Formatter};
use std::ops::Range;

use super::alike::Alike;
use super::{FAINT, HEADING, NOTICE, fitted, fitted_symbol};
use crate::base::count::{HumanCount, count_of};
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::timeline::{Frame, Lane, Place, Timeline};
use crate::render::words;

const INNER_ROWS: usize = 14;
const OUTER_ROWS: usize = 5;

struct Row {
    number: usize,
    function: String,
    location: String,
    remark: String,
}

fn row(timeline: &Timeline, thread: &Lane, number: usize, run: &[Frame]) -> Row {
    let (frame, place) = (&run[0], timeline.place(&run[0]));
    let remark =
        words::frame_remarks(timeline, frame).map(String::from).chain(words::frame_age(timeline, thread, frame));
    let remark = remark.collect::<Vec<_>>().join(" ");
    let name = if frame.is_signal { "<signal handler called>".into() } else { fitted_symbol(&place.function, 60) };
    let location =
        words::short_location(place.file.as_ref(), place.line).or(place.module.clone()).filter(|_| !frame.is_signal);
    Row {
        number,
        function: if run.len() > 1 { format!("{name} ×{}", run.len()) } else { name },
        location: fitted(&location.unwrap_or_default(), 36),
        remark,
    }
}

/// A stretch of runs that repeats, as a recursion through several frames does.
struct Cycle {
    /// The indices of the runs of its first round.
    first: Range<usize>,
    /// The index after its last whole round.
    end: usize,
}

/// The longest cycle that starts among the innermost runs, each of which is a place and its number of frames.
fn cycle_in(places: &[(u32, usize)]) -> Option<Cycle> {
    const MAX_START: usize = 48;
    const MAX_PERIOD: usize = 48;
    const LEAST_ROUNDS: usize = 4;
    // A stack has up to millions of runs, so only the best candidate is followed to its end.
    const SAMPLE: usize = 1024;
    let rounds = |start: usize, period: usize, most: usize| {
        1 + (start + period..places.len().min(most)).take_while(|&at| places[at] == places[at - period]).count()
            / period
    };
    let candidates = (0..MAX_START).flat_map(|start| (2..=MAX_PERIOD).map(move |period| (start, period)));
    let repeating = candidates.filter(|&(start, period)| rounds(start, period, SAMPLE) >= LEAST_ROUNDS);
    let reach = |start: usize, period: usize| (start + rounds(start, period, SAMPLE) * period).min(SAMPLE - MAX_PERIOD);
    let (start, period) = repeating.min_by_key(|&(start, period)| (Reverse(reach(start, period) - start), period))?;
    Some(Cycle { first: start..start + period, end: start + rounds(start, period, usize::MAX) * period })
}

/// The indices of the runs that get a row. A long stack first loses the later rounds of its cycle, and the stretches of
/// the C library and the standard library. If it is still too long, it keeps both ends and the culprit's surroundings.
fn shown_runs(is_library: &[bool], culprit: usize, cycle: Option<&Cycle>, is_brief: bool) -> Vec<usize> {
    const MAX_ROWS: usize = INNER_ROWS + OUTER_ROWS + 1;
    let is_repeat = |index: usize| cycle.is_some_and(|cycle| (cycle.first.end..cycle.end).contains(&index));
    // The frame just within the culprit is the function that it called, such as `fclose` or `panic_bounds_check`.
    let is_telling = |index: usize| index == 0 && !is_brief || index + 1 == culprit || index == culprit;
    let is_kept = |&index: &usize| {
        !is_repeat(index) && (is_library.len() <= MAX_ROWS && !is_brief || is_telling(index) || !is_library[index])
    };
    // A single frame is not hidden, since the line that stands for it would take as much room.
    let is_lone =
        |index: usize| index > 0 && is_kept(&(index - 1)) && index + 1 < is_library.len() && is_kept(&(index + 1));
    let kept: Vec<usize> = (0..is_library.len()).filter(|index| is_kept(index) || is_lone(*index)).collect();
    let (count, culprit) = (kept.len(), kept.partition_point(|&index| index < culprit));
    let around = if culprit + OUTER_ROWS < INNER_ROWS { 0..INNER_ROWS } else { culprit - 3..culprit + INNER_ROWS - 6 };
    let is_shown = |row: usize| count <= MAX_ROWS || row < 3 || around.contains(&row) || row + OUTER_ROWS >= count;
    (0..count).filter(|&row| is_shown(row)).map(|row| kept[row]).collect()
}

/// With `is_brief`, even a short stack loses its stretches of library frames.
pub fn write(timeline: &Timeline, threads: &Alike, is_brief: bool, out: &mut Formatter<'_>) -> fmt::Result {
    let thread = &threads.lanes[0];
    let Some(stack) = &thread.stack else { return Ok(()) };
    let numbered = timeline.unfolded_runs(thread);
    let culprit =
        thread.blamed_frame().and_then(|frame| numbered.iter().position(|(_, run)| std::ptr::eq(&run[0], frame)));
    let of_place: Vec<bool> = timeline.places.iter().map(Place::is_of_runtime).collect();
    let is_library: Vec<bool> =
        numbered.iter().map(|(_, run)| of_place[run[0].place as usize] && !run[0].is_signal).collect();
    let cycle = cycle_in(&numbered.iter().map(|(_, run)| (run[0].place, run.len())).collect::<Vec<_>>());
    let shown = shown_runs(&is_library, culprit.unwrap_or(0), cycle.as_ref(), is_brief);
    let number_of = |run: usize| numbered.get(run).map_or(stack.frames.len(), |&(number, _)| number);
    let write_hidden = |runs: Range<usize>, out: &mut Formatter<'_>| {
        let count = count_of(number_of(runs.end) - number_of(runs.start), "more frame");
        match cycle.as_ref().filter(|cycle| runs.contains(&cycle.first.end)) {
            _ if runs.is_empty() => Ok(()),
            Some(Cycle { first, end }) => {
                let (from, to) = (number_of(first.start), number_of(first.end) - 1);
                let rounds = HumanCount(((end - first.end) / first.len()) as u64);
                writeln!(out, "  {FAINT}… {count}, in which #{from} to #{to} repeat {rounds} times{FAINT:#}")
            }
            None => writeln!(out, "  {FAINT}… {count}{FAINT:#}"),
        }
    };
    let rows: Vec<Row> =
        shown.iter().map(|&index| row(timeline, thread, numbered[index].0, numbered[index].1)).collect();
    let width = |length: fn(&Row) -> usize| rows.iter().map(length).max().unwrap_or(0);
    let (numbers, functions, locations) = (
        width(|row| row.number.to_string().len()),
        width(|row| row.function.chars().count()),
        width(|row| row.location.chars().count()),
    );
    let timed =
        if stack.frames.iter().any(|frame| frame.running.is_some()) { ", and how long each call had run" } else { "" };
    let (title, process) = (words::thread_title(thread), words::process_tag(timeline, thread));
    writeln!(out, "\n{HEADING}Stack of thread {title}{process}{HEADING:#}{timed}")?;
    for (index, Row { number, function, location, remark }) in rows.iter().enumerate() {
        let next = index.checked_sub(1).map_or(0, |previous| shown[previous] + 1);
        write_hidden(next..shown[index], out)?;
        let line = format!("  #{number:<numbers$} {function:<functions$}  {location:<locations$}  {remark:>9}");
        writeln!(out, "{}", line.trim_end())?;
    }
    write_hidden(shown.last().map_or(0, |last| last + 1)..numbered.len(), out)?;
    if let Some(waiting) = super::waiting(timeline, thread) {
        writeln!(out, "  It {waiting}.")?;
    }
    if let Some(tids) = threads.other_tids() {
        writeln!(out, "  The same stack is that of {tids}.")?;
    }
    match stack.end {
        StackEnd::Outermost => Ok(()),
        _ if stack.end.is_early() && stack.frames.last().is_some_and(|frame| frame.found_by == FoundBy::Ring) => {
            writeln!(out, "  {NOTICE}Unwinding stopped early: {}.{NOTICE:#}", fitted(&stack.end.to_string(), 200))
        }
        _ => writeln!(out, "  {NOTICE}It ends here: {}.{NOTICE:#}", fitted(&stack.end.to_string(), 200)),
    }
}
