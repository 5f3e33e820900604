//! The recorded calls of the C library that failed, or that took memory away.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::recorded_call::RecordedCall;

/// The calls that failed before a fault, and what the fault looks like beside them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedCalls {
    /// The latest failure at each call site, latest first.
    pub calls: Vec<FailedCall>,
    /// The faulting address as a distance from zero, if it is within 4 GiB of that.
    pub fault_offset: Option<i64>,
    /// Whether a register of the two innermost frames holds -1, which is `MAP_FAILED`.
    pub holds_minus_one: bool,
    /// The innermost functions of the module in which the thread faulted, by the names that source code uses.
    pub faulting_functions: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailedCall {
    pub failure: Failure,
    /// The same thread's failure before this one, if this one is for a bad descriptor.
    pub previous: Option<Failure>,
    #[serde(default)]
    pub result: ResultUse,
    /// Whether the call was about the file that is mapped at the faulting address.
    #[serde(default)]
    pub is_about_faulting_file: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub call: RecordedCall,
    pub function: String,
    /// The path, or the name that was looked up.
    pub subject: Option<String>,
    /// How many bytes were asked for.
    pub size: Option<u64>,
    pub errno: Option<i32>,
}

/// What the code after a call does with a null result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultUse {
    pub is_tested: bool,
    /// Whether the null was the faulting instruction's pointer, or an argument of a call that is on the crashed stack.
    pub reaches_crash: bool,
    /// The addresses of the globals in which it is stored.
    pub globals: Vec<u64>,
    /// The members in which it is stored through a pointer, such as `log`.
    pub fields: Vec<String>,
}

/// A call that gave up the faulting address: `munmap`, `mremap` or `dlclose`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unmapping {
    pub call: RecordedCall,
    pub function: String,
    pub range: Range<u64>,
    /// The library that was closed, or the file that had been mapped.
    pub path: Option<String>,
    pub mapped: Option<RecordedCall>,
    /// Whether the call came from a library that defines `malloc`.
    #[serde(default)]
    pub is_by_allocator: bool,
    /// How many earlier calls from the same place gave up the same range. They are not listed.
    #[serde(default)]
    pub repeats: u32,
    /// For a library: the function that lay at the address, if the file of the same build is at hand.
    pub function_there: Option<String>,
}

/// The mapped file that has no bytes for the faulting address.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShortFile {
    pub path: String,
    /// The offset in the file of the page that faulted.
    pub page: u64,
    pub mapped: Option<RecordedCall>,
    /// The calls that set the length of a file with its name, latest first.
    pub resizings: Vec<Resizing>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resizing {
    pub call: RecordedCall,
    pub function: String,
    pub length: u64,
    /// Whether the call had the file's whole path, or the one by which it was mapped, and not only its name.
    pub has_same_path: bool,
}

impl FailedCalls {
    pub(super) fn recorded(&self) -> impl Iterator<Item = &RecordedCall> {
        self.calls.iter().flat_map(|each| each.previous.iter().chain([&each.failure])).map(|failure| &failure.call)
    }

    fn subjects(&mut self) -> impl Iterator<Item = &mut Option<String>> {
        let failures = self.calls.iter_mut().flat_map(|each| each.previous.iter_mut().chain([&mut each.failure]));
        failures.map(|failure| &mut failure.subject)
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        self.subjects().flatten()
    }

    pub(super) fn forget_values(&mut self) {
        self.subjects().for_each(|subject| *subject = None);
    }
}

impl Unmapping {
    pub(super) fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        self.mapped.iter().chain([&self.call])
    }
}

impl ShortFile {
    pub(super) fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        self.mapped.iter().chain(self.resizings.iter().map(|resizing| &resizing.call))
    }
}

/// The call that took away the memory at which the thread faulted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withdrawal {
    pub call: RecordedCall,
    pub function: String,
    pub loss: Loss,
    /// The library that was closed, or the file that was truncated.
    pub path: Option<String>,
    pub address: u64,
    pub mapped: Option<RecordedCall>,
    /// False if the call may have been about another file, or the address be wild by chance.
    pub is_sure: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Unmapped(Range<u64>),
    Unloaded,
    /// The file was given this length.
    Truncated(u64),
}
