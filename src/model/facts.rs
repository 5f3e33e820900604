//! Plain facts that pass unchanged from the input to the outputs.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::count::count_of;
use crate::base::lenient::{self, Fallback};
use crate::model::ids::Pid;
use crate::model::keyed::keyed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal {
    pub number: i32,
    /// `si_code`, where the input has it.
    pub code: Option<i32>,
    pub address: Option<u64>,
    pub sender: Option<Pid>,
}

impl Signal {
    /// A wild address may be data that overwrote a pointer. Only one near null is sure to disclose nothing.
    pub fn without_wild_address(self) -> Self {
        Self { address: self.address.filter(|&address| address <= 0xffff), ..self }
    }

    /// This constant and the next are the codes of SIGSEGV for a wrong memory tag on aarch64. This one comes from an
    /// asynchronous check, which reports the fault late and with no address.
    pub const LATE_TAG_FAULT: i32 = 8;
    pub const TAG_FAULT: i32 = 9;

    pub fn plain(number: i32) -> Self {
        Self { number, code: None, address: None, sender: None }
    }

    /// `si_addr` and `si_pid` share a place in a `siginfo_t`, and the code says which one is there.
    pub fn with_details(number: i32, code: i32, address: u64, sender: u32) -> Self {
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&number);
        let has_none = code == libc::SI_KERNEL || (number, code) == (libc::SIGSEGV, Self::LATE_TAG_FAULT);
        let address = (faults && code > 0 && !has_none).then_some(address);
        let sender = [libc::SI_USER, libc::SI_TKILL, libc::SI_QUEUE].contains(&code).then_some(Pid(sender));
        Self { number, code: Some(code), address, sender }
    }

    pub fn name(&self) -> String {
        nix::sys::signal::Signal::try_from(self.number)
            .map_or_else(|_| format!("SIG{}", self.number), |known| known.as_str().into())
    }
}

/// What is known of how a process ended, beyond its signal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The signal says how the process ended. Where there is no signal, the process was read while it ran.
    #[default]
    Evident,
    /// The process is gone, and nothing recorded why.
    Unexplained,
    /// The process outlived the timeout of `coretrace run`, which then killed it.
    TimedOut,
    /// A Rust panic unwound the main thread, and the process exited. It was read as the unwinding began.
    Panicked,
    /// A sanitizer found an error, and made the process exit.
    Sanitized,
    /// A handler for a fault made the process exit with this status.
    Exited(u8),
}

impl Fallback for Ending {
    const FALLBACK: Self = Self::Unexplained;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ModuleStatus {
    /// The file's build id is the one in the process.
    Verified,
    /// The file is used, but there is no build id to compare.
    Unverified,
    /// The only file that was found has another build id, so it is not used.
    Mismatched,
    Missing,
}

impl ModuleStatus {
    /// The word that the JSON report has for it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::Mismatched => "mismatched",
            Self::Missing => "missing",
        }
    }
}

impl Fallback for ModuleStatus {
    const FALLBACK: Self = Self::Unverified;
}

/// An executable or library of the process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModuleFacts {
    /// The path by which the process knew the module.
    pub path: String,
    /// The file that was read for the module, which may be a copy elsewhere.
    pub file: Option<String>,
    pub build_id: Option<String>,
    pub start: u64,
    pub end: u64,
    /// The load bias: subtracting it from a runtime address gives the address in the file.
    pub bias: u64,
    pub code: Vec<CodeSegment>,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub status: ModuleStatus,
}

keyed! {
    /// How a frame of a stack was found.
    #[derive(Serialize, Deserialize)]
    pub enum FoundBy {
        /// It is the innermost frame, and comes from the thread's registers.
        Registers = "registers",
        /// The module's unwind rules led to it.
        Cfi = "cfi",
        /// A signal interrupted it, and the kernel saved its registers.
        SignalFrame = "signal_frame",
        /// It made a call to an address that holds no code.
        BadCall = "bad_call",
        /// The frame pointer led to it. That is a guess, which can skip a frame.
        FramePointer = "frame_pointer",
        /// It is an open call of the ring, where the stack was not saved or could not be unwound.
        Ring = "ring",
        /// It is an open call that has jumped out of its frame.
        TailCall = "tail_call",
        /// It is no machine code, and was read from an interpreter's own list of frames.
        Interpreter = "interpreter",
        /// A later release wrote the bundle, and found the frame in a way that this one does not know.
        Unknown = "unknown",
    }
}

impl Fallback for FoundBy {
    const FALLBACK: Self = Self::Unknown;
}

/// Why a stack has no further frame.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StackEnd {
    Outermost,
    /// The outermost frame of a fiber. The calls that switched to it are on another stack.
    Fiber,
    /// The input holds no registers for this thread.
    NoRegisters,
    /// The address is `None` where it is withheld, since it is really text.
    BadReturnAddress(Option<u64>),
    Unreadable(String),
    NoUnwindInfo(u64),
    Loops,
    TooDeep(usize),
    /// A later release wrote the bundle, and gave a reason that this one does not know.
    Unknown,
}

impl Fallback for StackEnd {
    const FALLBACK: Self = Self::Unknown;
}

impl StackEnd {
    /// The word that the JSON report has for it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Outermost => "outermost",
            Self::Fiber => "fiber",
            Self::NoRegisters => "no_registers",
            Self::BadReturnAddress(_) => "bad_return_address",
            Self::Unreadable(_) => "unreadable",
            Self::NoUnwindInfo(_) => "no_unwind_info",
            Self::Loops => "loops",
            Self::TooDeep(_) => "too_deep",
            Self::Unknown => "unknown",
        }
    }

    /// Whether unwinding began, and could not go on.
    pub fn is_early(&self) -> bool {
        matches!(self, Self::BadReturnAddress(_) | Self::Unreadable(_) | Self::NoUnwindInfo(_) | Self::Loops)
    }
}

impl FoundBy {
    /// Whether frames may be missing between this one and the one before it.
    pub(crate) fn may_skip_frames(self) -> bool {
        matches!(self, Self::FramePointer | Self::Ring | Self::Unknown)
    }
}

impl Display for StackEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outermost => write!(formatter, "it reached the outermost frame"),
            Self::Fiber => write!(formatter, "its last frame returns to the start of a function, as a fiber's does"),
            Self::NoRegisters => {
                write!(formatter, "the input holds no registers for the thread, so only traced calls can show")
            }
            Self::BadReturnAddress(None) => write!(formatter, "text has overwritten the return address"),
            Self::BadReturnAddress(Some(address)) => {
                write!(formatter, "the return address {address:#x} is not in any code that the input shows")
            }
            Self::Unreadable(fault) => write!(formatter, "{fault}"),
            Self::NoUnwindInfo(address) => write!(formatter, "there is no usable unwind information for {address:#x}"),
            Self::Unknown => write!(formatter, "the bundle gives a reason that only a later coretrace can read"),
            Self::Loops => write!(formatter, "unwinding leads back to a frame that it has passed"),
            Self::TooDeep(limit) => write!(formatter, "it is deeper than the limit of {}", count_of(*limit, "frame")),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    /// Ready, and waiting for a CPU.
    Runnable,
    Sleeping,
}

impl ThreadState {
    pub const ALL: [Self; 3] = [Self::Running, Self::Runnable, Self::Sleeping];

    pub fn label(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Sleeping => "sleeping",
        }
    }
}

/// What the kernel can count for a thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TallyKind {
    PageFaults,
    CacheMisses,
    BranchMisses,
}

impl TallyKind {
    pub const ALL: [Self; 3] = [Self::PageFaults, Self::CacheMisses, Self::BranchMisses];

    pub fn label(self) -> &'static str {
        match self {
            Self::PageFaults => "page faults",
            Self::CacheMisses => "cache misses",
            Self::BranchMisses => "branch misses",
        }
    }
}

/// A line of the kernel's `trace_pipe`, around its timestamp.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FtraceLine {
    pub task: String,
    pub event: String,
}

impl FtraceLine {
    pub fn stamped(&self, time: impl Display) -> String {
        format!("{} {time}: {}\n", self.task, self.event)
    }
}

/// Part of a file in a process's memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeSegment {
    pub range: std::ops::Range<u64>,
    pub offset: u64,
}

/// What a program logged with a mark or a span.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedValue {
    pub name: Arc<str>,
    pub value: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text(String),
    /// A string that was copied from the process's memory, and so may be private.
    Copied(String),
}

impl NamedValue {
    /// The name of a value that the program gave no name.
    pub const PLAIN: &str = "value";
}

impl Value {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Unsigned(number) => Some(number as f64),
            Self::Signed(number) => Some(number as f64),
            Self::Float(number) => number.is_finite().then_some(number),
            Self::Text(_) | Self::Copied(_) => None,
        }
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsigned(number) => number.fmt(formatter),
            Self::Signed(number) => number.fmt(formatter),
            Self::Float(number) => write!(formatter, "{number:?}"),
            Self::Text(text) | Self::Copied(text) => text.fmt(formatter),
        }
    }
}
