//! Everything that was read from a process, as owned plain data.

mod event;
mod marks;
mod recording;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use event::{Event, EventKind, as_steps};
pub use marks::{Label, MarkKind, Marks, RecordedMark};
pub use recording::{
    Clock, ClockBase, History, OpenCall, RecordedSample, RecordedTally, Recording, Shadow, SlowCall, SlowCalls, Switch,
    TailCall,
};

use crate::base::diagnostic::Diagnostic;
use crate::base::lenient;
use crate::model::facts::{Ending, FoundBy, ModuleFacts, Signal, StackEnd};
use crate::model::ids::{InnerTid, Pid, Tid};
use crate::model::inspection::Inspection;
use crate::model::interpreter::{InterpretedLine, Interpreter};
use crate::model::waiting::SystemCall;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Capture {
    pub program: Option<String>,
    pub pid: Option<Pid>,
    pub command: Option<String>,
    pub signal: Option<Signal>,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub ending: Ending,
    pub crashed_tid: Option<Tid>,
    /// How long a live process was stopped to be read.
    pub paused_ns: Option<u64>,
    /// The window that a snapshot was asked for.
    pub window_ns: Option<u64>,
    pub threads: Vec<CapturedThread>,
    pub recordings: Vec<Recording>,
    /// A bundle stores this beside the capture, where it can leave out one fact and keep the others.
    #[serde(skip)]
    pub inspection: Inspection,
    pub modules: Vec<ModuleFacts>,
    #[serde(default, deserialize_with = "lenient::or_fallback")]
    pub interpreter: Option<Interpreter>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Capture {
    /// Whether any thread has a ring.
    pub fn is_recorded(&self) -> bool {
        self.histories().next().is_some()
    }

    /// The histories of all recordings.
    pub fn histories(&self) -> impl Iterator<Item = &History> {
        self.recordings.iter().flat_map(|recording| &recording.histories)
    }

    pub fn crashed_thread(&self) -> Option<&CapturedThread> {
        self.threads.iter().find(|thread| Some(thread.tid) == self.crashed_tid)
    }
}

/// A thread that was alive at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CapturedThread {
    pub tid: Tid,
    pub name: Option<String>,
    pub thread_pointer: Option<u64>,
    /// The tid by which the process knows the thread, if that differs from `tid`, as in a PID namespace.
    pub inner_tid: Option<InnerTid>,
    pub stack: UnwoundStack,
    #[serde(default, deserialize_with = "lenient::or_fallback")]
    pub blocked_in: Option<SystemCall>,
}

impl CapturedThread {
    pub fn own_tid(&self) -> InnerTid {
        self.inner_tid.unwrap_or(self.tid.assume_inner())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnwoundStack {
    /// Innermost first.
    pub frames: Vec<UnwoundFrame>,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub end: StackEnd,
    /// The first fault for which a signal handler is still running.
    pub handled_fault: Option<Signal>,
    /// The frames of a language that the process interprets, innermost first.
    #[serde(default, deserialize_with = "lenient::known_items")]
    pub interpreted: Vec<InterpretedFrame>,
}

/// A frame that is no machine code, such as a Python function's. It is read apart from the unwound frames.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InterpretedFrame {
    /// The index of the unwound frame that it goes before, which is usually the interpreter's call that runs it. It is
    /// the number of those frames if unwinding stopped short of that call.
    pub runs_in: usize,
    pub source: Arc<InterpretedLine>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct UnwoundFrame {
    pub pc: u64,
    pub stack_pointer: Option<u64>,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub found_by: FoundBy,
    /// The kernel's signal frame, between a handler and what it interrupted.
    pub is_signal: bool,
}

impl UnwoundFrame {
    /// Whether `pc` is the instruction at which the frame was stopped, and not the return address of a call.
    pub fn was_interrupted(&self) -> bool {
        self.is_signal || matches!(self.found_by, FoundBy::Registers | FoundBy::SignalFrame)
    }

    /// An address within the frame's present instruction. A return address itself may lie past the function's end.
    pub fn code_address(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.was_interrupted()))
    }
}
