//! A stopped process: its memory, and plain facts about it.

mod cache;
pub mod container;
pub mod core;
pub mod gdb;
pub mod live;
mod memory;
mod registers;
pub mod ring_file;
pub mod startup;
pub mod watch_log;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

pub use cache::Paged;
pub use memory::{Fault, FaultCause, Memory, PAGE};
pub use registers::{Arch, Registers};

use crate::base::bytes::Fields;
use crate::base::diagnostic::Diagnostic;
use crate::model::facts::Signal;
use crate::model::ids::{InnerTid, Pid, Tid};

pub struct Target {
    pub process: Process,
    pub memory: Box<dyn Memory>,
}

#[derive(Default)]
pub struct Process {
    pub arch: Arch,
    pub pid: Option<Pid>,
    pub command: Option<String>,
    pub threads: Vec<StoppedThread>,
    /// Sorted by address.
    pub regions: Vec<Region>,
    /// Sorted by address. Empty if the input does not list them.
    pub files: Vec<FileMapping>,
    pub auxv: BTreeMap<u64, u64>,
    /// On aarch64: the bits in which pointer authentication signs a code address, if the input says.
    pub signature_mask: Option<u64>,
    pub signal: Option<Signal>,
    pub crashed_tid: Option<Tid>,
    /// The moment at which a live process was stopped to be read.
    pub stopped: Moment,
    /// The threads of a live process that are in a system call other than `futex`, and have not woken since before the
    /// first thread was stopped.
    pub sleepers: Vec<Tid>,
    /// Whether a live process had been stopped by a signal such as `SIGSTOP`.
    pub is_suspended: bool,
    /// The system calls that its busy threads were seen to make just before it was stopped.
    pub seen_calls: Vec<SeenCall>,
    pub diagnostics: Vec<Diagnostic>,
}

/// One moment, on each clock on which it is known.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub cpu_ticks: Option<u64>,
    pub monotonic_ns: Option<u64>,
    pub realtime_ns: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct SeenCall {
    pub tid: Tid,
    pub number: u64,
    pub first_argument: u64,
    /// An error is below zero.
    pub result: i64,
}

pub struct StoppedThread {
    pub tid: Tid,
    /// The tid by which the process knows it, if that differs, as in a PID namespace.
    pub inner_tid: Option<InnerTid>,
    pub name: Option<String>,
    pub registers: Registers,
}

impl StoppedThread {
    pub fn own_tid(&self) -> InnerTid {
        self.inner_tid.unwrap_or(self.tid.assume_inner())
    }
}

pub struct Region {
    pub range: Range<u64>,
    pub writable: bool,
    pub executable: bool,
}

pub struct FileMapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
}

impl Process {
    pub fn region_at(&self, address: u64) -> Option<&Region> {
        find_range(&self.regions, address, |region| &region.range)
    }

    pub fn file_at(&self, address: u64) -> Option<&FileMapping> {
        find_range(&self.files, address, |file| &file.range)
    }

    /// Strips the signature that aarch64's pointer authentication puts in a return address's unused high bits. If the
    /// input has no mask for those, it is inferred from the highest mapping, since the kernel puts the first stack at
    /// the top.
    pub fn without_signature(&self, address: u64) -> u64 {
        let above_top = || Some(!u64::MAX.checked_shr(self.regions.last()?.range.start.leading_zeros())?);
        match self.arch {
            Arch::X86_64 => address,
            Arch::Aarch64 => address & !self.signature_mask.or_else(above_top).unwrap_or(u64::MAX << 48),
        }
    }
}

/// The item that holds `address`, among items sorted by their start.
pub fn find_range<T>(sorted: &[T], address: u64, range: impl Fn(&T) -> &Range<u64>) -> Option<&T> {
    let candidate = sorted[..sorted.partition_point(|item| range(item).start <= address)].last()?;
    range(candidate).contains(&address).then_some(candidate)
}

/// Whether a thread's signal counts as a crash. The signals with which a debugger or a terminal stops a process do not.
fn is_fatal(signal: i32) -> bool {
    ![0, libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGINT].contains(&signal)
}

/// A path without the ` (deleted)` that the kernel appends for a file that was unlinked.
pub fn without_deleted_mark(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// Decodes a path from /proc/PID/maps, which has one line for each mapping and so spells a line break as `\012`.
fn listed_path(path: &[u8]) -> PathBuf {
    let (mut rest, mut plain) = (without_deleted_mark(path), Vec::new());
    while let Some((&byte, after)) = rest.split_first() {
        let after_break = rest.strip_prefix(br"\012");
        plain.push(if after_break.is_some() { b'\n' } else { byte });
        rest = after_break.unwrap_or(after);
    }
    plain.c_path()
}
