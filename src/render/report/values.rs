//! The report's few lines of arguments and locals. The JSON and the page have the rest.

use std::fmt::{self, Formatter};

use super::{FAINT, HEADING, fitted, fitted_symbol};
use crate::model::timeline::{Lane, Timeline};
use crate::model::values::{Content, Variable};
use crate::render::words;

const MAX_FRAMES: usize = 3;
/// The other threads that hang, or wait for a mutex, get one frame each.
const MAX_OTHERS: usize = 3;
const LINE_WIDTH: usize = 96;
const MIN_VALUE_WIDTH: usize = 44;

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

pub fn write(timeline: &Timeline, focus: &Lane, others: &[&[Lane]], out: &mut Formatter<'_>) -> fmt::Result {
    // A caller in which nothing is known gives way to the next one.
    let has_value = |variables: &[Variable]| variables.iter().any(|each| matches!(each.content, Content::Known(_)));
    let own = frames_with_values(timeline, focus).enumerate().filter(|(rank, frame)| *rank == 0 || has_value(frame.2));
    let own = own.map(|(_, frame)| frame).take(MAX_FRAMES);
    let own = own.map(|(index, function, variables)| (format!("#{index} {function}"), variables));
    let hanging = timeline.hanging_tids();
    let waiting = others
        .iter()
        .map(|lanes| &lanes[0])
        .filter(|lane| lane.awaited_mutex().is_some() || hanging.contains(&lane.tid));
    let waiting = waiting.filter_map(|lane| {
        let (_, function, variables) = frames_with_values(timeline, lane).next()?;
        Some((format!("{function} in {}", lane.tid), variables))
    });
    let rows: Vec<_> = own.chain(waiting.take(MAX_OTHERS)).collect();
    let Some(width) = rows.iter().map(|(label, _)| label.chars().count()).max() else { return Ok(()) };
    writeln!(out, "\n{HEADING}Values{HEADING:#}")?;
    for (rank, (label, variables)) in rows.iter().enumerate() {
        let (lines, left_out) = lines_of(variables, if rank == 0 { 3 } else { 1 });
        for (index, line) in lines.iter().enumerate() {
            write!(out, "  {:<width$}  {line}", if index == 0 { label } else { "" })?;
            match left_out {
                1.. if index + 1 == lines.len() => writeln!(out, " {FAINT}… {left_out} more{FAINT:#}")?,
                _ => writeln!(out)?,
            }
        }
    }
    Ok(())
}

/// The lines, and how many variables had no room on them. Those without a value come last.
fn lines_of(variables: &[Variable], max_lines: usize) -> (Vec<String>, usize) {
    let mut sorted: Vec<&Variable> = variables.iter().collect();
    sorted.sort_by_key(|variable| !matches!(variable.content, Content::Known(_)));
    // A long value may take more than its share where there are few others.
    let share = (LINE_WIDTH * max_lines / variables.len().max(1)).clamp(MIN_VALUE_WIDTH, LINE_WIDTH);
    let mut lines: Vec<String> = Vec::new();
    for (index, variable) in sorted.iter().enumerate() {
        let name = format!("{} = ", variable.name);
        let value = words::variable_text_within(variable, share.saturating_sub(name.chars().count()));
        let text = fitted(&(name + &value), share);
        let is_full = lines.len() == max_lines;
        match lines.last_mut() {
            Some(line) if line.chars().count() + 2 + text.chars().count() <= LINE_WIDTH => {
                *line += &format!(", {text}")
            }
            _ if is_full => return (lines, sorted.len() - index),
            _ => lines.push(text),
        }
    }
    (lines, 0)
}
