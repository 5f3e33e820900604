//! What the page's script is given as JSON. script/model.js declares the same types, under the same names.
//!
//! Times are nanoseconds from the end. Every text that came from the process has been made printable.

use std::collections::BTreeMap;

use serde::Serialize;

use super::calls::Kind;
use crate::model::ids::{Pid, Tid};
use crate::model::timeline::{FunctionId, Nanos};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Model<'a> {
    pub program: String,
    pub pid: Option<Pid>,
    pub command: Option<String>,
    pub test: Option<String>,
    /// Such as `cat, pid 12`.
    pub other_processes: Vec<String>,
    pub time: Option<String>,
    pub headline: String,
    pub has_signal: bool,
    pub is_stack_overflow: bool,
    pub alarms: Vec<String>,
    pub findings: Vec<Finding>,
    /// What each run of `why` was for, and how it ended.
    pub runs: Vec<String>,
    pub end_name: &'static str,
    pub end_label: String,
    pub start: Nanos,
    pub diagnostics: Vec<Diagnostic>,
    pub switches: Vec<Switch>,
    pub samples: Samples,
    pub kinds: &'a [Kind],
    /// A `FunctionId` is an index into this.
    pub functions: Vec<Code>,
    pub sources: BTreeMap<&'a str, Source<'a>>,
    pub threads: Vec<ThreadFacts>,
}

#[derive(Serialize)]
pub struct Diagnostic {
    pub message: String,
    pub remedy: String,
}

/// When a function may have been off because of the budget.
#[derive(Serialize)]
pub struct Switch {
    pub id: FunctionId,
    #[serde(flatten)]
    pub span: LabelledSpan,
}

/// perf's samples, with a row for each function.
#[derive(Serialize)]
pub struct Samples {
    pub headings: Vec<String>,
    pub rows: Vec<SampleRow>,
}

#[derive(Serialize)]
pub struct SampleRow {
    pub id: FunctionId,
    pub cells: Vec<String>,
}

/// A function, or a line in one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Code {
    pub name: String,
    pub short_name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source<'a> {
    pub text: &'a str,
    /// Whether the file changed after the binary was built.
    pub is_newer: bool,
}

#[derive(Serialize)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

#[derive(Serialize)]
pub struct LabelledSpan {
    pub start: Nanos,
    pub end: Nanos,
    pub label: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    #[serde(flatten)]
    pub span: LabelledSpan,
    pub lacks_events: bool,
    /// Whether it lacks only the calls of the functions that were switched off.
    pub is_off: bool,
}

/// One lane, without its calls.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadFacts {
    pub name: String,
    pub tid: Tid,
    /// What follows its name if it is of another process.
    pub process: String,
    pub has_crashed: bool,
    pub status: Option<String>,
    pub coverage: String,
    pub call_count: usize,
    pub gaps: Vec<Gap>,
    pub states: Vec<LabelledSpan>,
    pub stack: Option<Stack>,
    pub has_own_clock: bool,
    pub marks: Vec<Mark>,
    pub counters: Vec<Counter>,
    /// What was logged with each span, by the span's index among the calls.
    pub values: BTreeMap<usize, String>,
    pub folds: Vec<Fold>,
    /// The time from which a call with an unseen end may have been over, by its index among the calls.
    pub unsure_from: BTreeMap<usize, Nanos>,
    pub unrecorded: Option<UnrecordedFrames>,
    /// The time in which the kernel delivered the signal.
    pub delivery: Option<Span>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    pub time: Nanos,
    pub name: FunctionId,
    pub text: String,
    pub is_counter: bool,
}

#[derive(Serialize)]
pub struct Counter {
    pub name: String,
    pub times: Vec<Nanos>,
    /// These are text, since JavaScript's numbers do not hold 64 bits.
    pub values: Vec<String>,
}

/// The middle of a deep recursion.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fold {
    pub stand_in: FunctionId,
    /// How many calls of each function it holds.
    pub counts: Vec<(FunctionId, usize)>,
}

/// The frames of the final stack that have no call on the chart, because their functions were switched off.
#[derive(Serialize)]
pub struct UnrecordedFrames {
    pub count: usize,
    /// Each function once, outermost first.
    pub functions: Vec<FunctionId>,
}

/// A name and a value.
pub type NamedValue = (String, String);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub frames: Vec<Frame>,
    /// The index of the blamed frame.
    pub culprit: Option<usize>,
    /// The index of the interpreted frame that led to the blamed one, if that is native.
    pub interpreted_caller: Option<usize>,
    pub cut_because: Option<String>,
    pub registers: Vec<NamedValue>,
}

/// A row of a stack, which stands for one frame and its repeats.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Frame {
    #[serde(flatten)]
    pub code: Code,
    pub function_id: Option<FunctionId>,
    pub number: usize,
    pub repeats: usize,
    /// How many frames of a very deep stack are left out before it. An interpreter's folded frames do not count.
    pub omitted_before: usize,
    pub location: String,
    pub start: Option<Nanos>,
    pub age: Option<String>,
    pub remarks: Vec<&'static str>,
    pub variables: Vec<NamedValue>,
    pub brief_values: String,
}

/// A finding, a lead, or the list of unusual calls.
#[derive(Serialize)]
pub struct Finding {
    pub heading: String,
    pub weight: Weight,
    pub message: String,
    pub evidence: Vec<Evidence>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    Certain,
    Suspect,
    Lead,
    Unusual,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// The role, the time, the thread, the functions and the line.
    pub cells: [String; 5],
    pub thread_index: Option<usize>,
    /// `None` if it happened at an unknown time, or in another run.
    pub time: Option<Nanos>,
    /// An index into that thread's calls.
    pub call: Option<usize>,
    /// Why the call is not on the chart.
    pub absence: Option<&'static str>,
    pub function_id: Option<FunctionId>,
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}
