//! The report's arguments and locals.

use super::names::fitted_symbol;
use super::screen::{COLUMNS, Form, Part, Worth};
use super::style::{FAINT, HEADING};
use crate::base::text::fitted;
use crate::model::timeline::{Lane, Timeline};
use crate::model::values::{Content, Variable};
use crate::render::words;

const MAX_LINE_WIDTH: usize = 96;
const MIN_VALUE_WIDTH: usize = 44;
/// The indent, the gap after the label, and ` … 12 more`.
const MARGINS: usize = 14;

/// A label, and the variables of its frame.
type Row<'a> = (String, &'a [Variable]);

/// From the blamed frame outwards, each with its index and its function.
fn frames_with_values<'a>(
    timeline: &'a Timeline,
    lane: &'a Lane,
) -> impl Iterator<Item = (usize, String, &'a [Variable])> {
    lane.stack.iter().flat_map(|stack| {
        stack.variables.range(stack.blamed.unwrap_or(0)..).map(|(&index, variables)| {
            (index, fitted_symbol(&timeline.place(&stack.frames[index]).function, 28), &variables[..])
        })
    })
}

fn rows_of_focus<'a>(timeline: &'a Timeline, focus: &'a Lane) -> impl Iterator<Item = Row<'a>> {
    frames_with_values(timeline, focus).map(|(index, function, variables)| (format!("#{index} {function}"), variables))
}

/// One frame of each other thread that hangs, or waits for a mutex.
fn rows_of_others<'a>(timeline: &'a Timeline, others: &'a [&'a [Lane]]) -> impl Iterator<Item = Row<'a>> {
    let hanging = timeline.hanging_tids();
    let is_stuck = move |lane: &&Lane| lane.awaited_mutex().is_some() || hanging.contains(&lane.tid);
    others.iter().map(|lanes| &lanes[0]).filter(is_stuck).filter_map(|lane| {
        let (_, function, variables) = frames_with_values(timeline, lane).next()?;
        Some((format!("{function} in {}", lane.tid), variables))
    })
}

/// The first row gets up to `first_lines`, and each other one up to `lines`.
fn form(rows: &[Row], first_lines: usize, lines: usize) -> Form {
    let mut form = Form::default();
    let Some(width) = rows.iter().map(|(label, _)| label.chars().count()).max() else { return form };
    form.line(format!("\n{HEADING}Values{HEADING:#}"));
    let line_width = (COLUMNS - MARGINS - width).min(MAX_LINE_WIDTH);
    for (rank, (label, variables)) in rows.iter().enumerate() {
        let (lines, left_out) = lines_of(variables, if rank == 0 { first_lines } else { lines }, line_width);
        for (index, line) in lines.iter().enumerate() {
            let is_cut = left_out > 0 && index + 1 == lines.len();
            let more = if is_cut { format!(" {FAINT}… {left_out} more{FAINT:#}") } else { String::new() };
            form.line(format!("  {:<width$}  {line}{more}", if index == 0 { label } else { "" }));
        }
    }
    form
}

pub fn full(timeline: &Timeline, focus: &Lane, others: &[&[Lane]]) -> Form {
    let rows: Vec<Row> = rows_of_focus(timeline, focus).chain(rows_of_others(timeline, others)).collect();
    form(&rows, usize::MAX, usize::MAX)
}

pub fn part(timeline: &Timeline, focus: &Lane, others: &[&[Lane]]) -> Part {
    // A frame in which nothing is known gives way to the next one.
    let has_value = |(_, variables): &Row| variables.iter().any(|each| matches!(each.content, Content::Known(_)));
    let sized = |(worth, frames, threads, first_lines): (Worth, usize, usize, usize)| {
        let own = rows_of_focus(timeline, focus).filter(has_value).take(frames);
        let rows: Vec<Row> = own.chain(rows_of_others(timeline, others).filter(has_value).take(threads)).collect();
        (worth, form(&rows, first_lines, 1))
    };
    Part::of([(Worth::Circumstances, 1, 0, 2), (Worth::Context, 2, 1, 2), (Worth::Detail, 3, 2, 3)].map(sized))
}

/// The lines, and how many variables had no room on them. Those without a value come last.
fn lines_of(variables: &[Variable], max_lines: usize, line_width: usize) -> (Vec<String>, usize) {
    let mut sorted: Vec<&Variable> = variables.iter().collect();
    sorted.sort_by_key(|variable| !matches!(variable.content, Content::Known(_)));
    // A long value may take more than its share where there are few others.
    let share = (line_width.saturating_mul(max_lines) / variables.len().max(1)).clamp(MIN_VALUE_WIDTH, line_width);
    let mut lines: Vec<String> = Vec::new();
    for (index, variable) in sorted.iter().enumerate() {
        let name = format!("{} = ", variable.name);
        let value = words::variable_text_within(variable, share.saturating_sub(name.chars().count()));
        let text = fitted(&(name + &value), share);
        let is_full = lines.len() == max_lines;
        match lines.last_mut() {
            Some(line) if line.chars().count() + 2 + text.chars().count() <= line_width => {
                *line += &format!(", {text}")
            }
            _ if is_full => return (lines, sorted.len() - index),
            _ => lines.push(text),
        }
    }
    (lines, 0)
}
