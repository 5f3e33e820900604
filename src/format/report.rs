//! Version 1 of the JSON report. Each field is a promised key: add to them, and never rename or remove one.
//! docs/json.md says what each means.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::model::ids::{Pid, Tid};

pub const VERSION: u32 = 1;

/// Written as a hex string, since JavaScript's numbers do not hold 64 bits.
#[derive(Clone, Copy)]
pub struct Address(pub u64);

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub version: u32,
    pub program: Option<&'a str>,
    pub pid: Option<Pid>,
    pub command: Option<&'a str>,
    pub other_processes: Vec<OtherProcess<'a>>,
    pub test: Option<&'a str>,
    pub signal: Option<Signal>,
    pub fault: Option<Signal>,
    pub findings: Vec<Finding<'a>>,
    pub leads: Vec<Lead<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Run<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejections: Vec<Rejection<'a>>,
    pub unusual_calls: Vec<UnusualCall<'a>>,
    pub signature: String,
    pub crashed_tid: Option<Tid>,
    pub time: Option<String>,
    pub time_is_stamped: bool,
    pub window_ns: u64,
    pub attach_pause_ns: Option<u64>,
    pub deadlocks: &'a [Vec<Tid>],
    pub threads: Vec<Thread<'a>>,
    pub switched_functions: Vec<SwitchedFunction<'a>>,
    pub sampled_functions: Vec<SampledFunction<'a>>,
    pub modules: Vec<Module<'a>>,
    pub diagnostics: Vec<Diagnostic<'a>>,
    pub files: Vec<String>,
}

#[derive(Serialize)]
pub struct OtherProcess<'a> {
    pub pid: Pid,
    pub program: Option<&'a str>,
    pub command: Option<&'a str>,
    pub sent_signal: bool,
}

#[derive(Serialize)]
pub struct SwitchedFunction<'a> {
    pub function: &'a str,
    pub off_at_end: bool,
    pub first_off_ns: i64,
    pub last_off_ns: i64,
    pub last_on_ns: Option<i64>,
}

#[derive(Serialize)]
pub struct SampledFunction<'a> {
    pub function: &'a str,
    pub samples: usize,
    pub page_faults: u64,
    pub cache_misses: u64,
    pub branch_misses: u64,
}

#[derive(Serialize)]
pub struct Signal {
    pub name: String,
    pub number: i32,
    pub code: Option<i32>,
    pub address: Option<Address>,
    pub sender_pid: Option<Pid>,
    pub meaning: String,
}

#[derive(Serialize)]
pub struct Finding<'a> {
    pub kind: &'static str,
    pub certainty: &'static str,
    pub title: &'a str,
    pub message: &'a str,
    pub evidence: Vec<Evidence<'a>>,
}

#[derive(Serialize)]
pub struct Lead<'a> {
    pub kind: &'static str,
    pub title: &'a str,
    pub message: &'a str,
    pub evidence: Vec<Evidence<'a>>,
}

#[derive(Serialize)]
pub struct Rejection<'a> {
    pub finder: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

#[derive(Serialize)]
pub struct Run<'a> {
    pub number: u32,
    pub purpose: &'a str,
    pub outcome: &'a str,
}

#[derive(Serialize)]
pub struct Evidence<'a> {
    pub role: &'a str,
    pub run: Option<u32>,
    #[serde(flatten)]
    pub event: Event<'a>,
}

#[derive(Serialize)]
pub struct Event<'a> {
    pub tid: Option<Tid>,
    pub thread: Option<&'a str>,
    pub function: Option<&'a str>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub time_ns: Option<i64>,
    pub callers: Vec<&'a str>,
    pub holes: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreted_caller: Option<InterpretedCaller<'a>>,
}

#[derive(Serialize)]
pub struct InterpretedCaller<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
pub struct UnusualCall<'a> {
    #[serde(flatten)]
    pub call: Event<'a>,
    pub earlier_calls: u32,
    pub rare_callees: &'a [String],
}

#[derive(Serialize)]
pub struct Module<'a> {
    pub path: &'a str,
    pub file: Option<&'a str>,
    pub build_id: Option<&'a str>,
    pub start_address: Address,
    pub end_address: Address,
    pub status: &'static str,
}

#[derive(Serialize)]
pub struct Diagnostic<'a> {
    pub code: &'a str,
    pub message: &'a str,
    pub remedy: &'a str,
}

#[derive(Serialize)]
pub struct Thread<'a> {
    pub tid: Option<Tid>,
    pub pid: Option<Pid>,
    pub name: Option<&'a str>,
    pub exited: bool,
    #[serde(flatten)]
    pub ring: Ring<'a>,
    pub other_rings: Vec<Ring<'a>>,
    pub scheduling: Option<Scheduling>,
    pub wait: Option<Wait<'a>>,
    pub stack_depth: usize,
    pub stack_end: Option<StackEnd>,
    pub stack: Vec<Frame<'a>>,
    /// Each register's value as a hex string, by the register's name.
    pub registers: Map<String, Value>,
}

#[derive(Serialize)]
pub struct Ring<'a> {
    pub recorder: Option<&'a str>,
    pub calls_are_spans: bool,
    pub own_clock: bool,
    pub covered_ns: u64,
    pub detailed_ns: u64,
    pub gaps: Vec<Gap>,
    pub switched_off: Vec<Span>,
    pub silent_ns: Option<u64>,
    pub call_count: usize,
    pub last_calls: Vec<Call<'a>>,
    pub mark_count: usize,
    pub last_marks: Vec<Mark<'a>>,
}

#[derive(Serialize)]
pub struct Gap {
    pub start_ns: i64,
    pub end_ns: i64,
    pub reason: &'static str,
}

#[derive(Serialize)]
pub struct Span {
    pub start_ns: i64,
    pub end_ns: i64,
}

/// What a program logged, under the program's own names.
pub type Values = Map<String, Value>;

#[derive(Serialize)]
pub struct Call<'a> {
    pub function: &'a str,
    pub depth: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    pub start: &'static str,
    pub end: &'static str,
    pub caller_uncertain: bool,
    pub estimated: bool,
    pub values: Values,
}

#[derive(Serialize)]
pub struct Mark<'a> {
    pub name: &'a str,
    pub time_ns: i64,
    pub counter: bool,
    pub values: Values,
}

#[derive(Serialize)]
pub struct Scheduling {
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub sleeping_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page_faults: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_misses: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_misses: Option<Count>,
}

#[derive(Serialize)]
pub struct Count {
    pub count: u64,
    pub since_ns: i64,
}

#[derive(Serialize)]
pub struct Wait<'a> {
    pub function: Option<String>,
    pub system_call: String,
    pub mutex: Option<Address>,
    pub owner_tid: Option<Tid>,
    pub awaited: Option<Awaited<'a>>,
}

#[derive(Serialize)]
pub struct Awaited<'a> {
    pub kind: String,
    pub name: Option<&'a str>,
    pub address: Option<Address>,
    pub description: &'a str,
    pub holder_tids: &'a [Tid],
    pub peer_pids: &'a [Pid],
}

#[derive(Serialize)]
pub struct StackEnd {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Serialize)]
pub struct Frame<'a> {
    pub index: usize,
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a str>,
    pub address: Option<Address>,
    pub language: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interpreter: bool,
    pub inlined: bool,
    pub signal_frame: bool,
    pub found_by: &'static str,
    pub elapsed_ns: Option<u64>,
    pub start: Option<&'static str>,
    pub estimated: Option<bool>,
    pub variables: Vec<Variable<'a>>,
}

#[derive(Serialize)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub argument: bool,
    pub state: &'static str,
    pub value: Option<String>,
    pub fields: Vec<Field<'a>>,
}

#[derive(Serialize)]
pub struct Field<'a> {
    pub name: &'a str,
    pub state: &'static str,
    pub value: Option<&'a str>,
}
