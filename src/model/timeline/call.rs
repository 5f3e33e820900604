//! A call, and how much of it is known.

use std::num::NonZeroU32;

use super::{FunctionId, Nanos};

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

/// How much is known of a call's start. Unless that is `Observed` or `Resumed`, `Call::start` is only the latest time
/// at which the call can have started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    Observed,
    BeforeRing,
    InGap,
    /// Its fiber runs again from here.
    Resumed,
    /// Only its return was recorded.
    Unrecorded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum End {
    Observed,
    /// An exception, a longjmp or the thread's exit left it, no later than its `end`.
    Unwound,
    /// Its return was not recorded, since its function was switched off or has a silent exit. It ran no longer than
    /// shown.
    Unseen,
    /// It jumped to a function that may be untraced, and ran at least until its `end`.
    TailCall,
    /// Its fiber stops running here.
    Suspended,
    /// Its end is not in the record.
    Lost,
    Open,
}

impl Start {
    pub fn is_known(self) -> bool {
        matches!(self, Self::Observed | Self::Resumed)
    }
}

impl Call {
    /// A call that stays open until its `end` and `ended` are set.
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
    pub fn is_observed(&self) -> bool {
        self.started == Start::Observed && self.ended == End::Observed && !self.caller_is_uncertain
    }

    /// Whether the call is observed, and its times are exact too.
    pub fn is_plain(&self) -> bool {
        self.is_observed() && !self.is_estimated
    }
}
