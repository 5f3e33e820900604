//! Chooses the frame of each stack that a reader should look at first.

use crate::model::timeline::{Frame, Lane, Timeline};

/// The index of the innermost frame in the program's own code. Where a signal handler was dealing with a fault, the
/// search starts beneath the handler, at the code that faulted.
pub fn blamed_frame(timeline: &Timeline, lane: &Lane) -> Option<usize> {
    let frames = &lane.stack.as_ref()?.frames;
    let handler =
        frames.iter().rposition(|frame| frame.is_signal).filter(|_| lane.has_crashed && timeline.fault.is_some());
    let first = handler.map_or(0, |signal| signal + 1);
    let is_own = |frame: &Frame| {
        let place = timeline.place(frame);
        (frame.running.is_some() || timeline.source_of(place.file.as_ref()).is_some()) && !place.is_standard_library()
    };
    let is_in_program =
        |frame: &Frame| timeline.place(frame).is_in_program && !timeline.place(frame).is_standard_library();
    let beneath = &frames[first..];
    let skipped = beneath.iter().position(is_own).or_else(|| beneath.iter().position(is_in_program));
    Some(first + skipped.unwrap_or(0)).filter(|&index| index < frames.len())
}
