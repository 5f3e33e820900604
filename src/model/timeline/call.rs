//! A call, and how much of it is known.

use std::num::NonZeroU32;

use super::{FunctionId, Nanos};
use crate::model::keyed::keyed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub start: Nanos,
    pub end: Nanos,
    pub function: FunctionId,
    /// 0 for an outermost call.
    pub depth: u32,
    pub started: Start,
    pub ended: End,
    /// A jump went unrecorded nearby, so the call around this one may not be its caller.
    pub caller_is_uncertain: bool,
    /// The clock was not read at its start or at its end, or is too coarse to tell them apart.
    pub is_estimated: bool,
    /// For a span: which of its thread's `span_values` it has, counted from 1.
    pub values: Option<NonZeroU32>,
}

keyed! {
    /// How the start of a call is known.
    /// Unless it is `Observed` or `Resumed`, the call's start is only the latest time at which it can have started.
    pub enum Start {
        /// The entry was recorded.
        Observed = "observed",
        /// The entry was overwritten, so the call started no later than its start.
        BeforeRing = "before_ring",
        /// The entry lies in a gap, so the call started no later than its start.
        InGap = "in_gap",
        /// The call's fiber runs again from here.
        Resumed = "resumed",
        /// Only the return was recorded.
        Unrecorded = "unrecorded",
    }
}

keyed! {
    /// How the end of a call is known.
    pub enum End {
        /// The return was recorded.
        Observed = "observed",
        /// The call was still running at the end.
        Open = "open",
        /// An exception, a `longjmp` or the thread's exit left the call, no later than its end.
        Unwound = "unwound",
        /// The function was switched off or has a silent exit, so its return was not recorded. That came no
        /// later than the call's end.
        Unseen = "unseen",
        /// The same, but the call is known only to have run at least until its end, and to be over.
        Later = "later",
        /// The call jumped to a function that may be untraced, and ran at least until its end.
        TailCall = "tail_call",
        /// The call's fiber stops running here.
        Suspended = "suspended",
        /// The end is not in the record. The call ran at least until its end, and may still be running.
        Lost = "lost",
    }
}

impl Start {
    pub(crate) fn is_known(self) -> bool {
        matches!(self, Self::Observed | Self::Resumed)
    }
}

impl Call {
    /// A call that stays open until its `end` and `ended` are set.
    #[inline]
    pub fn open(function: FunctionId, start: Nanos, started: Start) -> Self {
        Self {
            start,
            end: 0,
            function,
            depth: 0,
            started,
            ended: End::Open,
            caller_is_uncertain: false,
            is_estimated: false,
            values: None,
        }
    }

    pub fn duration(&self) -> u64 {
        self.end.abs_diff(self.start)
    }

    /// Whether the call was seen to start and to return, under a known caller.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.started == Start::Observed && self.ended == End::Observed && !self.caller_is_uncertain
    }

    /// Whether something was recorded at the call's end. If not, that time is only a bound.
    pub fn ends_in_event(&self) -> bool {
        match self.ended {
            End::Observed | End::TailCall | End::Suspended => true,
            // Only the final stack shows that a call which is drawn up to the end was unwound.
            End::Unwound => self.end < 0,
            End::Open | End::Unseen | End::Later | End::Lost => false,
        }
    }

    /// Whether the call is observed, and its times are exact too.
    pub fn is_plain(&self) -> bool {
        self.is_observed() && !self.is_estimated
    }
}
