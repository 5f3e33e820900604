//! What a recorder kept: a clock, and a history for each thread.

use serde::{Deserialize, Serialize};

use super::event::{Event, EventKind};
use super::marks::Marks;
use crate::base::lenient::{self, Fallback};
use crate::model::facts::{FtraceLine, TallyKind, ThreadState};
use crate::model::ids::InnerTid;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recording {
    pub recorder: String,
    pub clock: Clock,
    /// When the fatal signal arrived, or the process was stopped.
    pub ended_ticks: Option<u64>,
    pub histories: Vec<History>,
    /// The kernel's scheduler events, in order.
    pub ftrace: Vec<(u64, FtraceLine)>,
    pub switches: Vec<Switch>,
}

/// A function that the recorder's budget switched off at least once.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Switch {
    /// The address by which the ring's events refer to the function.
    pub address: u64,
    pub first_off_ticks: u64,
    pub last_off_ticks: u64,
    pub last_on_ticks: Option<u64>,
}

impl Recording {
    /// The value of `recorder` for coretrace's own recorder.
    pub const NATIVE: &str = "coretrace";

    pub fn is_native(&self) -> bool {
        self.recorder == Self::NATIVE
    }

    pub fn newest_ticks(&self) -> Option<u64> {
        self.histories.iter().filter_map(History::newest_ticks).chain(self.ftrace.last().map(|&(ticks, _)| ticks)).max()
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Clock {
    pub ticks_per_second: Option<u64>,
    /// A reading of the ticks, and the nanoseconds since the Unix epoch at that moment.
    pub wall: Option<(u64, u64)>,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub base: ClockBase,
}

/// What a clock's ticks count. Two clocks with one base have the same zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClockBase {
    #[default]
    Cpu,
    Monotonic,
    Realtime,
    /// The zero is unknown, so the clock's times cannot be compared with any other clock's.
    Own,
}

impl Fallback for ClockBase {
    const FALLBACK: Self = Self::Own;
}

/// One thread's events.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub tid: InnerTid,
    pub thread_pointer: Option<u64>,
    pub name: Option<String>,
    pub has_exited: bool,
    pub exited_ticks: Option<u64>,
    /// Whether nothing before the first event was overwritten or lost.
    pub is_whole: bool,
    /// The events in the order in which they happened, whatever their ticks say.
    #[serde(with = "super::event::as_steps")]
    pub events: Vec<Event>,
    /// The calls that were open at the end, if the recorder keeps them apart from its ring.
    pub shadow: Option<Shadow>,
    /// Each change of the thread's scheduling state with its ticks, in order.
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub states: Vec<(u64, ThreadState)>,
    /// The ticks after which the thread's state is unknown. `None` if it is known to the end.
    pub states_until: Option<u64>,
    #[serde(deserialize_with = "lenient::known_items")]
    pub tallies: Vec<RecordedTally>,
    pub marks: Marks,
    pub slow: Option<SlowCalls>,
    /// The clock was read for only some events. The others repeat a reading, with its lowest bit set.
    pub is_sampled: bool,
    /// Whether the events come from a trace of every branch, such as Intel PT. Every function then has events, and each
    /// event begins or ends one call. Odd ticks mark an estimated time.
    ///
    /// A `Gap` event then uses its fields differently. Its ticks say when the gap ends, or are 0 if it never does. Its
    /// address is the number of open calls that ended within the gap. It has a depth if the innermost remaining call
    /// may be a later call of that function, from another caller.
    pub follows_branches: bool,
    /// How many of the last events are those of the handler for the fault at the recording's end. They all have the
    /// fault's ticks.
    #[serde(default)]
    pub events_of_handler: usize,
    /// Whether the thread ran on after that fault. Its later events are left out, so its stack is newer than its events.
    #[serde(default)]
    pub ran_past_end: bool,
    /// perf's samples of the thread, oldest first.
    pub samples: Vec<RecordedSample>,
}

/// Where a thread was when one of perf's counters ran over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedSample {
    pub ticks: u64,
    pub address: u64,
    /// What was counted, if it is something that is shown, and how many of those the sample stands for.
    #[serde(default, deserialize_with = "lenient::or_fallback")]
    pub kind: Option<TallyKind>,
    pub count: u64,
    /// The addresses of the last branches, newest first, where the CPU kept them.
    pub branches: Vec<u64>,
    /// Whether `branches` lists the calls that were open, and not simply the latest jumps.
    pub is_call_stack: bool,
}

impl History {
    /// Whether the history holds only marks, because its recorder knows nothing of calls.
    pub fn has_only_marks(&self) -> bool {
        self.shadow.is_none()
            && self.events.iter().all(|event| matches!(event.kind(), EventKind::Mark | EventKind::Gap))
            && !self.marks.in_events.is_empty()
    }

    pub fn newest_ticks(&self) -> Option<u64> {
        let event = self.events.iter().rev().find(|event| event.kind() != EventKind::Gap);
        let innermost = self.shadow.as_ref().and_then(|shadow| shadow.calls.last());
        let sample = self.samples.last().map(|sample| sample.ticks);
        event.map(|event| event.ticks).max(sample).max(self.exited_ticks).max(innermost.map(|call| call.ticks))
    }

    pub fn push_mark(&mut self, mark: super::RecordedMark) {
        self.events.push(self.marks.add(mark));
    }
}

impl RecordedSample {
    /// Stands for every address in the kernel, whose symbols are not read.
    pub const IN_KERNEL: u64 = 0xffff_8000_0000_0000;
    /// Stands for every address in a program that the process has since replaced.
    pub const BEFORE_EXEC: u64 = Self::IN_KERNEL + 1;
}

/// Something that the kernel counted for a thread, such as page faults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedTally {
    pub kind: TallyKind,
    /// Ticks, and the count until then.
    pub samples: Vec<(u64, u64)>,
}

/// The finished calls that lasted long, which reach further back than the events.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SlowCalls {
    pub threshold_ns: u64,
    /// Whether the recorder still had every slow call, and had overwritten none.
    pub is_whole: bool,
    /// In the order in which they ended.
    #[serde(deserialize_with = "lenient::known_items")]
    pub calls: Vec<SlowCall>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SlowCall {
    pub address: u64,
    pub depth: u16,
    pub start_ticks: u64,
    pub end_ticks: u64,
    /// `Exit`, `Jump`, `Unwind` or `Suspend`.
    pub ended_by: EventKind,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Shadow {
    /// Outermost first.
    pub calls: Vec<OpenCall>,
    /// How many more calls are open than the shadow stack has room for. They are deeper than `calls`.
    pub excess: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct OpenCall {
    pub address: u64,
    pub depth: u16,
    pub ticks: u64,
    /// An address in the call's stack frame.
    pub frame_address: u64,
    /// Set only until `read::ring::tail_calls` has compared the call with the stack.
    #[serde(skip)]
    pub tail_call: Option<TailCall>,
    /// Whether it made a tail call whose target has returned, although the recorder took it to be running still.
    #[serde(default)]
    pub has_returned_unseen: bool,
}

/// The jump by which an open call has left its function.
#[derive(Debug, Clone, Copy)]
pub struct TailCall {
    /// The address of the jump instruction.
    pub address: u64,
    /// The low half of the address to which the jump's target returns.
    pub return_address: u32,
    /// A time at which the call was still running: that of the jump, or a later one.
    pub ticks: u64,
}
