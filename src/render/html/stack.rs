//! A thread's final stack, as the rows that the page lists.

use serde_json::{Value, json};

use crate::base::text::printable;
use crate::model::facts::StackEnd;
use crate::model::timeline::{Frame, Lane, Timeline};
use crate::render::words;

const INNER_ROWS: usize = 150;
const OUTER_ROWS: usize = 50;
/// The characters that a struct's value may take in a row. The details have it whole.
const BRIEF_VALUE: usize = 24;

/// Repeats of a frame share a row. A very deep stack loses its middle, which shows in the rows' numbers.
pub fn describe(timeline: &Timeline, thread: &Lane, labels: &[String]) -> Option<Value> {
    let stack = thread.stack.as_ref()?;
    let mut runs = stack.runs();
    if runs.len() > INNER_ROWS + OUTER_ROWS {
        runs.drain(INNER_ROWS..runs.len() - OUTER_ROWS);
    }
    let culprit = thread
        .blamed_frame()
        .and_then(|frame| runs.iter().position(|(_, run)| run.as_ptr_range().contains(&std::ptr::from_ref(frame))));
    let registers = stack.registers.iter().map(|each| json!([printable(&each.name), format!("{:#x}", each.value)]));
    Some(json!({
        "frames": runs.iter().map(|&(number, run)| row(timeline, thread, number, run, labels)).collect::<Value>(),
        "culprit": culprit,
        "registers": registers.collect::<Value>(),
        "cutBecause": (stack.end != StackEnd::Outermost).then(|| printable(&stack.end.to_string()).into_owned()),
    }))
}

fn row(timeline: &Timeline, thread: &Lane, number: usize, run: &[Frame], labels: &[String]) -> Value {
    let (frame, place) = (&run[0], timeline.place(&run[0]));
    let name = if frame.is_signal { "<signal handler called>".into() } else { printable(&place.function) };
    // A frame without a symbol is shown by its own offset, which is not that of its function's entry.
    let function = place.function_id.filter(|&id| !frame.is_signal && timeline.function(id).properties.has_symbol);
    let location = words::short_location(place.file.as_ref(), place.line).or(place.module.clone());
    let variables = thread.stack.as_ref().map_or(&[][..], |stack| stack.variables_of(number));
    let briefly =
        variables.iter().map(|each| format!("{} = {}", each.name, words::variable_text_within(each, BRIEF_VALUE)));
    let briefly = briefly.collect::<Vec<_>>().join(", ");
    let variables = variables.iter().map(|each| json!([printable(&each.name), printable(&words::variable_text(each))]));
    let includes_delivery = |age: &str| timeline.delivery(thread).is_some() && age.starts_with(char::is_numeric);
    json!({
        "variables": variables.collect::<Value>(),
        "briefValues": printable(&briefly),
        "number": number,
        "repeats": run.len(),
        "name": name,
        "shortName": function.map_or_else(|| words::short_name(&name), |id| labels[id.index()].clone()),
        "file": place.file,
        "line": place.line,
        "location": printable(&location.unwrap_or_default()),
        "start": frame.running.map(|(start, _)| start),
        "age": words::frame_age(timeline, thread, frame).map(|age| if includes_delivery(&age) { format!("≤{age}") } else { age }),
        "remarks": words::frame_remarks(timeline, frame).collect::<Value>(),
    })
}
