//! A moment at which a trap saw a thread.

use serde::{Deserialize, Serialize};

use crate::model::ids::InnerTid;
use crate::model::interpreter::InterpretedLine;

/// Where a thread was, by its own stack. So unlike a recorded call, it needs no recorder and has no switched-off callers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sighting {
    pub tid: InnerTid,
    pub ticks: u64,
    /// An address in the instruction, and then in the call or the jump by which each caller led there.
    pub code: Vec<u64>,
    /// The indices in `code` of calls through a pointer, whose target may have left by a jump and so be missing.
    pub blind_calls: Vec<usize>,
    /// Only for another run than the one that the capture is of: the thread's name, and the nanoseconds from that run's end.
    pub thread_name: Option<String>,
    pub time: Option<i64>,
    /// The thread's innermost interpreted frames. They are known only where the thread was stopped at that moment.
    pub interpreted: Vec<InterpretedLine>,
}

impl Sighting {
    /// Enough to reach past the frames of a language's own library in most stacks.
    pub const MAX_INTERPRETED: usize = 8;
}
