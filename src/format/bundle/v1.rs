//! Version 1 of the bundle: a `Capture` and its `Names`. It is released, so no name or number here may change.
//! docs/bundle-format.md describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stored::{Stores, stored};
use crate::base::diagnostic;
use crate::model::capture::{self, EventKind};
use crate::model::{facts, names, timeline};

stored!(struct Capture for capture::Capture {
    program: Option<String>,
    pid: Option<u32>,
    command: Option<String>,
    signal: Option<Signal>,
    crashed_tid: Option<u32>,
    paused_ns: Option<u64>,
    window_ns: Option<u64>,
    threads: Vec<Thread>,
    recordings: Vec<Recording>,
    modules: Vec<Module>,
    diagnostics: Vec<Diagnostic>,
} unstored { ending, inspection });

impl Capture {
    /// This version has no field for how the process ended. The codes of two diagnostics say it.
    pub fn ending(&self) -> facts::Ending {
        let ending_of = |diagnostic: &Diagnostic| match diagnostic.code.as_str() {
            "death-unseen" => Some(facts::Ending::Unexplained),
            "timed-out" => Some(facts::Ending::TimedOut),
            _ => None,
        };
        self.diagnostics.iter().find_map(ending_of).unwrap_or_default()
    }
}

stored!(struct Signal for facts::Signal { number: i32, code: Option<i32>, address: Option<u64>, sender: Option<u32> });

stored!(struct Diagnostic for diagnostic::Diagnostic { code: String, message: String, remedy: String });

stored!(struct Module for facts::ModuleFacts {
    path: String,
    file: Option<String>,
    build_id: Option<String>,
    start: u64,
    end: u64,
    bias: u64,
    code: Vec<CodeSegment>,
    status: ModuleStatus,
});

stored!(struct CodeSegment for facts::CodeSegment { range: Range<u64>, offset: u64 });

stored!(enum ModuleStatus for facts::ModuleStatus {
    Verified named "verified" as Verified,
    Unverified named "unverified" as Unverified,
    Mismatched named "mismatched" as Mismatched,
    Missing named "missing" as Missing,
});

stored!(struct Thread for capture::CapturedThread {
    tid: u32,
    name: Option<String>,
    thread_pointer: Option<u64>,
    inner_tid: Option<u32>,
    stack: Stack,
    wait: Option<Wait>,
});

stored!(struct Stack for capture::UnwoundStack { frames: Vec<Frame>, end: StackEnd, handled_fault: Option<Signal> });

stored!(struct Frame for capture::UnwoundFrame { pc: u64, stack_pointer: Option<u64>, found_by: FoundBy, is_signal: bool });

stored!(enum FoundBy for facts::FoundBy {
    Registers named "registers" as Registers,
    Cfi named "cfi" as Cfi,
    SignalFrame named "signal_frame" as SignalFrame,
    BadCall named "bad_call" as BadCall,
    FramePointer named "frame_pointer" as FramePointer,
    Ring named "ring" as Ring,
    TailCall named "tail_call" as TailCall,
});

stored!(enum StackEnd for facts::StackEnd {
    Outermost as Outermost,
    Fiber as Fiber,
    NoRegisters as NoRegisters,
    BadReturnAddress(address: u64) as BadReturnAddress,
    Unreadable(fault: String) as Unreadable,
    NoUnwindInfo(address: u64) as NoUnwindInfo,
    Loops as Loops,
    TooDeep(limit: usize) as TooDeep,
});

stored!(struct Wait for facts::Wait { system_call: String, mutex: Option<MutexWait> });

stored!(struct MutexWait for facts::MutexWait { address: u64, owner_tid: u32 });

stored!(struct Recording for capture::Recording {
    recorder: String,
    clock: Clock,
    ended_ticks: Option<u64>,
    histories: Vec<History>,
    ftrace: Vec<(u64, FtraceLine)>,
} unstored { switches });

stored!(struct Clock for capture::Clock { ticks_per_second: Option<u64>, wall: Option<(u64, u64)>, base: ClockBase });

stored!(enum ClockBase for capture::ClockBase { Cpu as Cpu, Monotonic as Monotonic, Realtime as Realtime, Own as Own });

stored!(struct FtraceLine for facts::FtraceLine { task: String, event: String });

stored!(struct History for capture::History {
    tid: u32,
    thread_pointer: Option<u64>,
    name: Option<String>,
    has_exited: bool,
    exited_ticks: Option<u64>,
    is_whole: bool,
    events: Events,
    shadow: Option<Shadow>,
    states: Vec<(u64, ThreadState)>,
    states_until: Option<u64>,
    tallies: Vec<Tally>,
    marks: Marks,
    slow: Option<SlowCalls>,
    is_sampled: bool,
} unstored { follows_branches, samples });

/// Each event's word, and its ticks as the step from the one before, which compresses several times better.
#[derive(Serialize, Deserialize)]
pub struct Events(Vec<(u64, u64)>);

/// The index of a kind here is its number in the file. `Reveal` occurs only from version 2 on.
const EVENT_KINDS: [EventKind; 16] = [
    EventKind::Enter,
    EventKind::Exit,
    EventKind::Unwind,
    EventKind::Suspend,
    EventKind::Resume,
    EventKind::StrayExit,
    EventKind::Gap,
    EventKind::Jump,
    EventKind::JumpToNext,
    EventKind::ExitToCaller,
    EventKind::EnterGuarded,
    EventKind::Catch,
    EventKind::Pause,
    EventKind::Unpause,
    EventKind::Mark,
    EventKind::Reveal,
];
const KIND_SHIFT: u32 = 60;
const DEPTH_SHIFT: u32 = 48;
const NO_DEPTH: u16 = 0xfff;

impl Stores<EventKind> for u8 {
    fn store(model: &EventKind) -> Self {
        EVENT_KINDS.iter().position(|kind| kind == model).unwrap_or(EVENT_KINDS.len()) as u8
    }

    fn load(self) -> EventKind {
        EVENT_KINDS.get(usize::from(self)).copied().unwrap_or(EventKind::Gap)
    }
}

impl Stores<Vec<capture::Event>> for Events {
    fn store(model: &Vec<capture::Event>) -> Self {
        let mut previous = 0;
        let store = |event: &capture::Event| {
            let (kind, depth) = (u8::store(&event.kind()), event.depth().unwrap_or(NO_DEPTH));
            let word = u64::from(kind) << KIND_SHIFT | u64::from(depth) << DEPTH_SHIFT | event.address();
            (word, event.ticks.wrapping_sub(std::mem::replace(&mut previous, event.ticks)))
        };
        Self(model.iter().map(store).collect())
    }

    fn load(self) -> Vec<capture::Event> {
        let mut ticks = 0u64;
        let load = |(word, step): (u64, u64)| {
            ticks = ticks.wrapping_add(step);
            let depth = Some((word >> DEPTH_SHIFT) as u16 & NO_DEPTH).filter(|&depth| depth != NO_DEPTH);
            capture::Event::new(((word >> KIND_SHIFT) as u8).load(), depth, word & ((1 << DEPTH_SHIFT) - 1), ticks)
        };
        self.0.into_iter().map(load).collect()
    }
}

stored!(struct Shadow for capture::Shadow { calls: Vec<OpenCall>, excess: u64 });

stored!(struct OpenCall for capture::OpenCall { address: u64, depth: u16, ticks: u64, frame_address: u64 } unstored { tail_call });

stored!(struct SlowCalls for capture::SlowCalls { threshold_ns: u64, is_whole: bool, calls: Vec<SlowCall> });

stored!(struct SlowCall for capture::SlowCall {
    address: u64,
    depth: u16,
    start_ticks: u64,
    end_ticks: u64,
    kind as ended_by: u8,
});

stored!(enum ThreadState for facts::ThreadState { Running as Running, Runnable as Runnable, Sleeping as Sleeping });

stored!(struct Tally for capture::RecordedTally { name as kind: TallyKind, samples: Vec<(u64, u64)> });

stored!(enum TallyKind for facts::TallyKind {
    PageFaults named "page faults" as PageFaults,
    CacheMisses named "cache misses" as CacheMisses,
    BranchMisses named "branch misses" as BranchMisses,
});

stored!(struct Marks for capture::Marks { in_events: Vec<Mark>, older: Vec<Mark>, older_are_whole: bool });

stored!(struct Mark for capture::RecordedMark { ticks: u64, kind: MarkKind, label: Option<Label>, values: Vec<NamedValue> });

stored!(enum MarkKind for capture::MarkKind { Instant as Instant, Counter as Counter, Begin as Begin, End as End });

stored!(#[derive(PartialEq, Eq, PartialOrd, Ord)] enum Label for capture::Label {
    Text(text: String) as Text,
    Literal(address: u64) as Literal,
    Code(address: u64) as Code,
});

stored!(struct NamedValue for facts::NamedValue { name: Arc<str>, value: Value });

stored!(enum Value for facts::Value {
    Unsigned(number: u64) as Unsigned,
    Signed(number: i64) as Signed,
    Float(number: f64) as Float,
    Text(text: String) as Text,
});

stored!(struct Names for names::Names {
    functions: Vec<Function>,
    traits as properties: Vec<Traits>,
    function_at: BTreeMap<u64, u32>,
    labels: BTreeMap<Label, u32>,
    places: Vec<Place>,
    sites as addresses: BTreeMap<u64, ResolvedAddress>,
    diagnostics: Vec<Diagnostic>,
});

impl Stores<timeline::FunctionId> for u32 {
    fn store(model: &timeline::FunctionId) -> Self {
        model.0
    }

    fn load(self) -> timeline::FunctionId {
        timeline::FunctionId(self)
    }
}

stored!(struct Function for timeline::Function {
    name: String,
    file: Option<String>,
    line: Option<u32>,
    code: Range<u64>,
} unstored { is_foreign });

stored!(struct Traits for names::CodeProperties {
    has_symbol: bool,
    has_extent: bool,
    is_thunk: bool,
    is_runtime: bool,
    is_throw: bool,
    is_instrumented: bool,
    callees: BTreeSet<u32>,
});

stored!(struct Place for timeline::Place {
    function: String,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    is_inlined: bool,
    is_in_program: bool,
});

stored!(struct ResolvedAddress for names::ResolvedAddress { places: Range<u32>, functions: Vec<Option<u32>>, is_hook: bool });
