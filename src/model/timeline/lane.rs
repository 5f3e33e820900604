//! One lane of the timeline: a thread, as one ring saw it.

use std::ops::Range;

use super::{Call, Frame, FunctionId, Nanos, Stack};
use crate::base::diagnostic::Diagnostic;
use crate::model::facts::{NamedValue, TallyKind, ThreadState, Value};
use crate::model::ids::{InnerTid, Pid, Tid};
use crate::model::keyed::keyed;
use crate::model::waiting::{ResourceKind, SystemCall};

#[derive(Debug, Default)]
pub struct Lane {
    pub tid: Tid,
    /// The tid that the process's own memory has for the thread. It differs from `tid` in a PID namespace.
    pub inner_tid: InnerTid,
    /// Its process, unless that is the timeline's own.
    pub other_process: Option<Pid>,
    /// The id of its track in a viewer, which must be unique: the tid, unless an earlier lane has that too.
    pub track_id: u32,
    pub name: Option<String>,
    /// Whether it shows a further ring of the thread in the lane before it. Only a thread's first lane has the stack.
    pub is_extra: bool,
    pub has_crashed: bool,
    pub runs_test: bool,
    /// The calls from this time on are part of the dying, such as a crash handler's or a backtrace printer's. They did
    /// not lead to the crash.
    pub dying_since: Option<Nanos>,
    pub has_exited: bool,
    pub exited_at: Option<Nanos>,
    /// The calls, sorted by start with callers first. They nest, and each ends after it starts.
    pub calls: Vec<Call>,
    pub folds: Vec<Fold>,
    /// Which recorder filled the lane, and what its ring lacks. `None` for a thread without a ring.
    pub coverage: Option<Coverage>,
    pub stack: Option<Stack>,
    /// The thread's scheduling states in order, where a recorder knows them.
    pub states: Vec<StateSpan>,
    pub wait: Option<Blocked>,
    /// The moments that the program logged, oldest first.
    pub marks: Vec<Mark>,
    pub tallies: Vec<Tally>,
    /// perf's samples of the thread, oldest first.
    pub samples: Vec<Sample>,
    /// The values of the lane's spans. `Call::values` is a position in this list.
    pub span_values: Vec<Vec<NamedValue>>,
    /// What is doubtful about this lane alone. It joins the timeline's diagnostics if the lane is among those selected.
    pub diagnostics: Vec<Diagnostic>,
}

/// How a thread is blocked.
#[derive(Debug, Clone)]
pub struct Blocked {
    pub system_call: SystemCall,
    /// What it waits for, where `analyze` has found that in the wait-for graph.
    pub awaited: Option<Awaited>,
}

#[derive(Debug, Clone)]
pub struct Awaited {
    pub kind: ResourceKind,
    /// 0 for what is not in the process's memory.
    pub address: u64,
    pub name: Option<String>,
    /// The words that follow `waits`, such as ``for the mutex `ledger` ``.
    pub aim: String,
    pub holders: Vec<Tid>,
    /// The processes at the other end.
    pub peers: Vec<Pid>,
}

impl Blocked {
    pub fn of(system_call: SystemCall) -> Self {
        Self { system_call, awaited: None }
    }
}

/// The middle of a deep recursion, for which one call stands.
#[derive(Debug)]
pub struct Fold {
    /// The made-up function of the call that stands in.
    pub stand_in: FunctionId,
    /// The function and the end of each folded call.
    pub calls: Vec<(FunctionId, Nanos)>,
}

/// A moment that the program logged.
#[derive(Debug, Clone)]
pub struct Mark {
    pub time: Nanos,
    pub name: FunctionId,
    pub is_counter: bool,
    pub values: Vec<NamedValue>,
}

impl Mark {
    /// A counter's value from now on.
    pub fn level(&self) -> Option<&Value> {
        self.values.first().map(|first| &first.value).filter(|value| self.is_counter && value.number().is_some())
    }
}

/// Something that the kernel counted for the thread, such as page faults.
#[derive(Debug)]
pub struct Tally {
    pub kind: TallyKind,
    /// Times, each with the count until then.
    pub samples: Vec<(Nanos, u64)>,
}

/// The function that a thread was in when one of perf's counters ran over.
#[derive(Debug)]
pub struct Sample {
    pub time: Nanos,
    pub function: FunctionId,
    /// What was counted, and how many of those the sample stands for.
    pub count: Option<(TallyKind, u64)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StateSpan {
    pub span: Range<Nanos>,
    pub state: ThreadState,
}

/// Which recorder filled a lane, and what its ring is missing.
#[derive(Debug, Default)]
pub struct Coverage {
    pub recorder: String,
    /// The spans in which events are missing, in order.
    pub gaps: Vec<Gap>,
    /// The spans in which the budget may have had functions switched off, in order. The ring lacks only their calls.
    pub switched_off: Vec<Range<Nanos>>,
    /// Under a sampled clock: the readings around each unattributed gap, in order. An event between two of them
    /// may have happened at any time between them.
    pub distant_readings: Vec<Range<Nanos>>,
    pub last_event: Option<Nanos>,
    /// How long a call must have lasted to be kept among the slow ones.
    pub slow_ns: Option<u64>,
    /// Whether the lane's calls are spans that the program began and ended itself.
    pub has_spans: bool,
    /// Whether the lane's calls come from a trace of every branch, and so include those within the C library.
    pub follows_branches: bool,
    /// Whether the lane's times count back from its recorder's newest event, and so compare with no other recorder's.
    pub has_own_clock: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    pub span: Range<Nanos>,
    pub kind: GapKind,
}

keyed! {
    /// Why some of a ring's events are missing.
    pub enum GapKind {
        /// The ring wrapped.
        Overwritten = "overwritten",
        /// The ring wrapped, and the calls that took long were kept.
        SlowCallsOnly = "slow_calls_only",
        /// The events were not saved, or are damaged.
        Missing = "missing",
        /// The program paused the recorder.
        Paused = "paused",
        /// No event is missing, but the sampled clock cannot tell which call took this time.
        Unattributed = "unattributed",
        /// Short calls were dropped to stay within `Options::max_calls`.
        Dropped = "dropped",
    }
}

impl Lane {
    pub fn calls_before_dying(&self) -> &[Call] {
        let count = self.calls.partition_point(|call| self.dying_since.is_none_or(|since| call.start < since));
        &self.calls[..count]
    }

    /// The address and the owner of the mutex that the thread waits for.
    pub fn awaited_mutex(&self) -> Option<(u64, Tid)> {
        let awaited = self.wait.as_ref()?.awaited.as_ref().filter(|awaited| awaited.kind == ResourceKind::Mutex)?;
        Some((awaited.address, *awaited.holders.last()?))
    }

    /// The time of the newest event in any of a thread's lanes.
    pub fn last_event_of(lanes: &[Self]) -> Option<Nanos> {
        lanes.iter().filter(|lane| !lane.has_own_clock()).filter_map(|lane| lane.coverage.as_ref()?.last_event).max()
    }

    pub fn blamed_frame(&self) -> Option<&Frame> {
        let stack = self.stack.as_ref()?;
        stack.frames.get(stack.blamed?)
    }

    pub fn values_of(&self, call: &Call) -> &[NamedValue] {
        call.values.map_or(&[], |number| &self.span_values[number.get() as usize - 1])
    }

    pub fn follows_branches(&self) -> bool {
        self.coverage.as_ref().is_some_and(|coverage| coverage.follows_branches)
    }

    pub fn has_own_clock(&self) -> bool {
        self.coverage.as_ref().is_some_and(|coverage| coverage.has_own_clock)
    }

    /// The span in which an event drawn at `time` may really have happened, if it lies between two distant readings of
    /// a sampled clock.
    pub fn leeway(&self, time: Nanos) -> Option<&Range<Nanos>> {
        let readings = &self.coverage.as_ref()?.distant_readings;
        readings.get(readings.partition_point(|between| between.end <= time)).filter(|between| between.start < time)
    }

    /// The time before which only the lane's slow calls are kept.
    pub fn detail_start(&self) -> Option<Nanos> {
        self.coverage.as_ref()?.gaps.iter().find(|gap| gap.kind == GapKind::SlowCallsOnly).map(|gap| gap.span.end)
    }
}

impl Coverage {
    /// The parts of `span` that are in no gap, in order.
    pub fn outside_gaps(&self, mut span: Range<Nanos>) -> Vec<Range<Nanos>> {
        let mut parts = Vec::new();
        for gap in &self.gaps {
            parts.push(span.start..span.end.min(gap.span.start));
            span.start = span.start.max(gap.span.end);
        }
        parts.push(span);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Covers the parts of `span` that are in no gap yet.
    pub fn add_gap(&mut self, span: Range<Nanos>, kind: GapKind) {
        let parts = self.outside_gaps(span);
        self.gaps.extend(parts.into_iter().map(|span| Gap { span, kind }));
        self.gaps.sort_by_key(|gap| gap.span.start);
    }
}

impl GapKind {
    /// Whether this kind of gap is left by a ring that wrapped, and so lies before every event.
    pub(crate) fn is_of_age(self) -> bool {
        matches!(self, Self::Overwritten | Self::SlowCallsOnly)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Overwritten => "history overwritten",
            Self::Missing => "events missing",
            Self::Dropped => "short calls dropped",
            Self::SlowCallsOnly => "only slow calls kept",
            Self::Paused => "recording paused",
            Self::Unattributed => "unattributed time",
        }
    }
}
