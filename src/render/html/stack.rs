//! A thread's final stack, as the rows that the page lists.

use super::data;
use crate::base::text::printable;
use crate::model::facts::StackEnd;
use crate::model::timeline::{Frame, FunctionId, Lane, Timeline};
use crate::model::values::Content;
use crate::render::words;

const INNER_ROWS: usize = 150;
const OUTER_ROWS: usize = 50;
/// The characters that a struct's value may take in a row. The details have it whole.
const BRIEF_VALUE: usize = 24;

/// Repeats of a frame share a row. A very deep stack loses its middle.
pub fn describe(timeline: &Timeline, thread: &Lane, labels: &[String]) -> Option<data::Stack> {
    let stack = thread.stack.as_ref()?;
    let mut runs = timeline.unfolded_runs(thread);
    let is_cut = runs.len() > INNER_ROWS + OUTER_ROWS;
    if is_cut {
        runs.drain(INNER_ROWS..runs.len() - OUTER_ROWS);
    }
    let culprit = thread
        .blamed_frame()
        .and_then(|frame| runs.iter().position(|(_, run)| run.as_ptr_range().contains(&std::ptr::from_ref(frame))));
    let interpreted_caller = (timeline.interpreted_caller(thread))
        .and_then(|place| runs.iter().position(|(_, run)| std::ptr::eq(timeline.place(&run[0]), place)));
    let registers = stack.registers.iter().map(|each| (printable(&each.name).into(), format!("{:#x}", each.value)));
    let mut frames: Vec<data::Frame> =
        runs.iter().map(|&(number, run)| row(timeline, thread, number, run, labels)).collect();
    if is_cut {
        let (number, run) = runs[INNER_ROWS - 1];
        frames[INNER_ROWS].omitted_before = runs[INNER_ROWS].0 - number - run.len();
    }
    Some(data::Stack {
        frames,
        culprit,
        interpreted_caller,
        registers: registers.collect(),
        cut_because: (stack.end != StackEnd::Outermost).then(|| printable(&stack.end.to_string()).into_owned()),
    })
}

fn row(timeline: &Timeline, thread: &Lane, number: usize, run: &[Frame], labels: &[String]) -> data::Frame {
    let (frame, place) = (&run[0], timeline.place(&run[0]));
    let name = if frame.is_signal { "<signal handler called>".into() } else { printable(&place.function) };
    // A frame without a symbol is shown by its own offset, which is not that of its function's entry.
    let is_named = |&id: &FunctionId| !place.is_nameless && !timeline.function(id).is_nameless;
    let function = if frame.is_signal { None } else { place.function_id.filter(is_named) };
    let location = words::short_location(place.file.as_ref(), place.line).or(place.module.clone());
    let variables = thread.stack.as_ref().map_or(&[][..], |stack| stack.variables_of(number));
    let known = variables.iter().filter(|each| matches!(each.content, Content::Known(_)));
    let briefly = known.map(|each| format!("{} = {}", each.name, words::variable_text_within(each, BRIEF_VALUE)));
    let briefly = briefly.collect::<Vec<_>>().join(", ");
    let variables =
        variables.iter().map(|each| (printable(&each.name).into(), printable(&words::variable_text(each)).into()));
    let includes_delivery = |age: &str| timeline.delivery(thread).is_some() && age.starts_with(char::is_numeric);
    let age = words::frame_age(timeline, thread, frame);
    let short_name = function.map_or_else(|| words::short_name(&name), |id| labels[id.index()].clone());
    data::Frame {
        code: data::Code { name: name.into(), short_name, file: place.file.clone(), line: place.line },
        function_id: place.function_id,
        number,
        repeats: run.len(),
        omitted_before: 0,
        location: printable(&location.unwrap_or_default()).into(),
        start: frame.running.map(|(start, _)| start),
        age: age.map(|age| if includes_delivery(&age) { format!("≤{age}") } else { age }),
        remarks: words::frame_remarks(timeline, frame).collect(),
        variables: variables.collect(),
        brief_values: printable(&briefly).into(),
    }
}
