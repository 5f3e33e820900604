//! The report's stack.

use std::fmt::{self, Formatter};

use super::{FAINT, HEADING, NOTICE, fitted, fitted_symbol};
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

/// The indices of the runs that get a row. A long stack first loses its stretches of the standard library. If it is
/// still too long, it keeps both ends and the culprit's surroundings, which a runtime's frames could push out.
fn shown_runs(is_library: &[bool], culprit: usize) -> Vec<usize> {
    const MAX_ROWS: usize = INNER_ROWS + OUTER_ROWS + 1;
    // A single frame is not hidden, since the line that stands for it would take as much room.
    let is_in_stretch =
        |index: usize| is_library[index] && (is_library[index - 1] || is_library.get(index + 1) == Some(&true));
    let is_kept =
        |&index: &usize| is_library.len() <= MAX_ROWS || index < 3 || index == culprit || !is_in_stretch(index);
    let kept: Vec<usize> = (0..is_library.len()).filter(is_kept).collect();
    let (count, culprit) = (kept.len(), kept.partition_point(|&index| index < culprit));
    let around = if culprit + OUTER_ROWS < INNER_ROWS { 0..INNER_ROWS } else { culprit - 3..culprit + INNER_ROWS - 6 };
    let is_shown = |row: usize| count <= MAX_ROWS || row < 3 || around.contains(&row) || row + OUTER_ROWS >= count;
    (0..count).filter(|&row| is_shown(row)).map(|row| kept[row]).collect()
}

pub fn write(timeline: &Timeline, thread: &Lane, out: &mut Formatter<'_>) -> fmt::Result {
    let Some(stack) = &thread.stack else { return Ok(()) };
    let numbered = stack.runs();
    let culprit =
        thread.blamed_frame().and_then(|frame| numbered.iter().position(|(_, run)| std::ptr::eq(&run[0], frame)));
    let of_place: Vec<bool> = timeline.places.iter().map(Place::is_standard_library).collect();
    let is_library: Vec<bool> = numbered.iter().map(|(_, run)| of_place[run[0].place as usize]).collect();
    let shown = shown_runs(&is_library, culprit.unwrap_or(0));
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
    writeln!(out, "\n{HEADING}Stack of thread {}{HEADING:#}{timed}", words::thread_title(thread))?;
    for (index, Row { number, function, location, remark }) in rows.iter().enumerate() {
        let next = index.checked_sub(1).map_or(0, |previous| shown[previous] + 1);
        if next < shown[index] {
            writeln!(out, "  {FAINT}… {} more frames{FAINT:#}", number - numbered[next].0)?;
        }
        let line = format!("  #{number:<numbers$} {function:<functions$}  {location:<locations$}  {remark:>9}");
        writeln!(out, "{}", line.trim_end())?;
    }
    if let Some((number, _)) = shown.last().and_then(|last| numbered.get(last + 1)) {
        writeln!(out, "  {FAINT}… {} more frames{FAINT:#}", stack.frames.len() - number)?;
    }
    if let Some(waiting) = super::waiting(timeline, thread) {
        writeln!(out, "  It {waiting}.")?;
    }
    match stack.end {
        StackEnd::Outermost => Ok(()),
        _ if stack.end.is_early() && stack.frames.last().is_some_and(|frame| frame.found_by == FoundBy::Ring) => {
            writeln!(out, "  {NOTICE}Unwinding stopped early: {}.{NOTICE:#}", fitted(&stack.end.to_string(), 200))
        }
        _ => writeln!(out, "  {NOTICE}It ends here: {}.{NOTICE:#}", fitted(&stack.end.to_string(), 200)),
    }
}
