//! The report's table of perf's samples.

use super::names::fitted_name;
use super::screen::Form;
use super::style::{FAINT, HEADING};
use crate::base::count::count_of;
use crate::model::timeline::Timeline;
use crate::render::words;

pub const MAX_ROWS: usize = 100;
const COLUMN: usize = 15;

/// The `most` functions with the most samples.
pub fn form(timeline: &Timeline, most: usize) -> Form {
    let ((headings, rows), mut form) = (words::sample_table(timeline), Form::default());
    if rows.is_empty() {
        return form;
    }
    let line = |cells: &[String]| cells.iter().map(|cell| format!("{cell:>COLUMN$}")).collect::<String>();
    form.line(format!("\n{HEADING}Samples{HEADING:#} of all threads in the window, by the function that was running"));
    form.line(format!("{FAINT}{}{FAINT:#}", line(&headings)));
    for (function, cells) in rows.iter().take(most) {
        form.line(format!("{}  {}", line(cells), fitted_name(timeline.function(*function), 60)));
        form.mention_call(timeline, *function);
    }
    if rows.len() > most {
        form.line(format!("  {FAINT}… {}, all in --json{FAINT:#}", count_of(rows.len() - most, "more function")));
    }
    form
}
