//! The report's table of perf's samples.

use std::fmt::{self, Formatter};

use super::{FAINT, HEADING, fitted_name};
use crate::base::count::count_of;
use crate::model::timeline::Timeline;
use crate::render::words;

const MAX_ROWS: usize = 8;
const COLUMN: usize = 15;

pub fn write(timeline: &Timeline, out: &mut Formatter<'_>) -> fmt::Result {
    let (headings, rows) = words::sample_table(timeline);
    if rows.is_empty() {
        return Ok(());
    }
    let line = |cells: &[String]| cells.iter().map(|cell| format!("{cell:>COLUMN$}")).collect::<String>();
    writeln!(out, "\n{HEADING}Samples{HEADING:#} of all threads in the window, by the function that was running")?;
    writeln!(out, "{FAINT}{}{FAINT:#}", line(&headings))?;
    for (function, cells) in rows.iter().take(MAX_ROWS) {
        writeln!(out, "{}  {}", line(cells), fitted_name(timeline.function(*function), 60))?;
    }
    match rows.len().saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {}, all in --json{FAINT:#}", count_of(more, "more function")),
    }
}
