//! When the crashed thread began to die. A crash handler and a panic's backtrace printer make many calls, which would hide
//! the ones that led there.

use crate::model::facts::Ending;
use crate::model::timeline::{Lane, Nanos, Timeline};

/// The time from which the lane's calls are part of the dying. Its stack must have its blamed frame.
pub fn since(timeline: &Timeline, lane: &Lane) -> Option<Nanos> {
    let stack = lane.stack.as_ref()?;
    let inner = &stack.frames[..stack.blamed?];
    if let Some(signal_frame) = inner.iter().rposition(|frame| frame.is_signal) {
        let (start, _) = inner[..signal_frame].iter().rev().find_map(|frame| frame.running)?;
        return Some(start);
    }
    let gave_up =
        timeline.ending == Ending::Panicked || timeline.signal.is_some_and(|each| each.number == libc::SIGABRT);
    let (frame, (start, _)) = inner.iter().rev().find_map(|frame| Some((frame, frame.running?)))?;
    // The call into the language's runtime stays, since it says how the program gave up.
    (gave_up && timeline.place(frame).is_standard_library()).then_some(start + 1)
}
