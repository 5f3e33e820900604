//! The public form of a report's threads. A thread may have millions of calls, so they are made one at a time.

use std::fmt::{self, Debug};
use std::ops::Range;

use super::findings::Place;
use super::{CallEnd, CallStart, FoundBy, GapReason};
use crate::model::facts::StackEnd;
use crate::model::timeline::{Lane, Timeline};

/// One thread of the process.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub(super) timeline: &'a Timeline,
    /// One for each of the thread's rings, and at least one.
    pub(super) lanes: &'a [Lane],
}

/// What one recorder, or one ring of a layout, kept of a thread.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    timeline: &'a Timeline,
    lane: &'a Lane,
    recorder: &'a str,
}

/// One call of a function, or one span that the program marked.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Call<'a> {
    /// The function and the line at which it begins. The middle of a recursion deeper than 500 is one call, with a
    /// name that says so.
    pub place: Place<'a>,
    /// How many calls lie around this one.
    pub depth: u32,
    /// When the call started, in nanoseconds from the end. `start` says whether that is only a bound.
    pub start_ns: i64,
    /// When the call ended, in nanoseconds from the end. `end` says whether that is only a bound.
    pub end_ns: i64,
    /// How the start is known.
    pub start: CallStart,
    /// How the end is known.
    pub end: CallEnd,
    /// Whether the call around this one may not be its caller, because a jump went unrecorded.
    pub caller_is_uncertain: bool,
    /// Whether the times are estimates, because the clock was not read at both ends.
    pub is_estimated: bool,
}

/// A stretch of time in which some of a ring's events are missing.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Gap {
    /// When the gap starts, in nanoseconds from the end.
    pub start_ns: i64,
    /// When the gap ends, in nanoseconds from the end.
    pub end_ns: i64,
    /// Why the events are missing.
    pub reason: GapReason,
}

/// One frame of a thread's final stack. An inlined function has a frame of its own.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The function and the line that it had reached.
    pub place: Place<'a>,
    /// The language of an interpreted frame, such as `python`. `None` for machine code.
    pub language: Option<&'a str>,
    /// Whether this is machine code of an interpreter, or of a module that comes with one.
    pub is_in_interpreter: bool,
    /// How the frame was found.
    pub found_by: FoundBy,
    /// Whether this is the innermost frame of the program's own code, which the report's headline shows.
    pub is_blamed: bool,
}

impl<'a> Thread<'a> {
    /// The thread's id, or `None` for a ring whose thread is unknown.
    pub fn tid(&self) -> Option<u32> {
        self.lanes[0].tid.known().map(|tid| tid.0)
    }

    /// The thread's process. The bundle of a hang may hold several.
    pub fn pid(&self) -> Option<u32> {
        self.lanes[0].other_process.or(self.timeline.pid).map(|pid| pid.0)
    }

    /// The name that the thread gave itself, if it is known.
    pub fn name(&self) -> Option<&'a str> {
        self.lanes[0].name.as_deref()
    }

    /// Whether this is the thread in which the process died.
    pub fn has_crashed(&self) -> bool {
        self.lanes[0].has_crashed
    }

    /// Whether the thread had exited before the end.
    pub fn has_exited(&self) -> bool {
        self.lanes[0].has_exited
    }

    /// The final stack, innermost frame first. It is empty if the input holds none.
    pub fn stack(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let timeline = self.timeline;
        self.lanes[0].stack.iter().flat_map(move |stack| {
            stack.frames.iter().enumerate().map(move |(index, frame)| Frame {
                place: Place::of(timeline.place(frame)),
                language: timeline.place(frame).language.as_deref(),
                is_in_interpreter: timeline.place(frame).is_in_interpreter,
                found_by: frame.found_by,
                is_blamed: stack.blamed == Some(index),
            })
        })
    }

    /// Whether the stack was unwound all the way to the start of its thread or fiber.
    pub fn stack_is_whole(&self) -> bool {
        self.lanes[0].stack.as_ref().is_some_and(|stack| matches!(stack.end, StackEnd::Outermost | StackEnd::Fiber))
    }

    /// The thread's rings. An unrecorded thread has none. Spans, and each further recorder or layout, add one.
    pub fn rings(&self) -> impl Iterator<Item = Ring<'a>> + use<'a> {
        let timeline = self.timeline;
        self.lanes
            .iter()
            .filter_map(move |lane| Some(Ring { timeline, lane, recorder: &lane.coverage.as_ref()?.recorder }))
    }
}

impl<'a> Ring<'a> {
    /// Who wrote the ring, such as `coretrace`, `funtrace`, `xray`, or a layout's name.
    pub fn recorder(&self) -> &'a str {
        self.recorder
    }

    /// Whether the ring's times count back from its own newest event, and so do not compare with other rings'.
    pub fn has_own_clock(&self) -> bool {
        self.lane.has_own_clock()
    }

    /// The calls in the window, in the order of their starts. A caller comes before its callees.
    pub fn calls(&self) -> impl Iterator<Item = Call<'a>> + use<'a> {
        let timeline = self.timeline;
        timeline.calls_in_window(self.lane).map(move |call| {
            let function = timeline.function(call.function);
            Call {
                place: Place { function: &function.name, file: function.file.as_deref(), line: function.line },
                depth: call.depth,
                start_ns: call.start,
                end_ns: call.end,
                start: call.started,
                end: call.ended,
                caller_is_uncertain: call.caller_is_uncertain,
                is_estimated: call.is_estimated,
            }
        })
    }

    /// The parts of the window in which calls may be missing, in order.
    pub fn gaps(&self) -> impl Iterator<Item = Gap> + use<'a> {
        let gaps = self.timeline.gaps_in_window(self.lane);
        gaps.map(|gap| Gap { start_ns: gap.span.start, end_ns: gap.span.end, reason: gap.kind })
    }

    /// The other parts of the window that lack the calls of the functions which the budget had switched off, in
    /// nanoseconds from the end and in order.
    pub fn switched_off(&self) -> impl Iterator<Item = Range<i64>> + use<'a> {
        self.timeline.switched_off_in_window(self.lane).into_iter()
    }
}

impl Debug for Thread<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Thread").field("tid", &self.tid()).field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Debug for Ring<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Ring").field("recorder", &self.recorder).finish_non_exhaustive()
    }
}
