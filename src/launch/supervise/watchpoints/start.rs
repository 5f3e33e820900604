//! How a process began, by which it is known again in another run.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::launch::supervise::tree;
use crate::model::ids::Pid;

#[derive(Clone)]
pub struct Start {
    pub program: PathBuf,
    pub(super) command: Vec<u8>,
    /// How many times the run had started the program before.
    pub(super) ordinal: u32,
    /// Whether it is a child that such a process forked, and that has not called exec.
    pub(super) is_fork: bool,
    /// The first stack pointer and the start of the heap. Randomisation moves each, and leaves distances from it alone.
    pub first_stack: u64,
    pub first_break: u64,
    pub(super) began: Instant,
    /// How long it had run when it was last read.
    pub lifetime: Duration,
}

impl Start {
    pub(super) fn read(pid: Pid) -> Option<Self> {
        let stat = tree::stat_of(pid)?;
        Some(Self {
            program: std::fs::read_link(format!("/proc/{pid}/exe")).ok()?,
            command: std::fs::read(format!("/proc/{pid}/cmdline")).ok()?,
            ordinal: 0,
            is_fork: false,
            first_stack: stat.startstack,
            first_break: stat.start_brk.unwrap_or(0),
            began: Instant::now(),
            lifetime: Duration::ZERO,
        })
    }

    /// A runner may change the order of its tests, or give each a new temporary name, but seldom both.
    pub fn is_like(&self, other: &Self) -> bool {
        self.program == other.program && (self.command == other.command || self.ordinal == other.ordinal)
    }
}
