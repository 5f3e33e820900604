//! Reads version 1 of the bundle, which is `[capture, names]`. It is released, so no stored name here may change.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use super::upgrade::{Upgrade, released};
use crate::base::diagnostic;
use crate::model::capture::{self, EventKind};
use crate::model::inspection::waits;
use crate::model::waiting::{ResourceKind, SystemCall};
use crate::model::{facts, names, timeline};

pub fn read(unpacked: &[u8]) -> Result<(capture::Capture, names::Names), rmp_serde::decode::Error> {
    let (capture, names): (Capture, Names) = rmp_serde::from_slice(unpacked)?;
    let (ending, mutex_waits) = (capture.ending(), capture.threads.iter().filter_map(Thread::mutex_wait).collect());
    let mut capture = capture::Capture { ending, ..capture.upgrade() };
    capture.inspection.waiting.waits = mutex_waits;
    Ok((capture, names.upgrade()))
}

released!(struct Capture for capture::Capture {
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
} lacks others);

impl Capture {
    /// This version has no field for how the process ended. The codes of two diagnostics say it.
    fn ending(&self) -> facts::Ending {
        let ending_of = |diagnostic: &Diagnostic| match diagnostic.code.as_str() {
            "death-unseen" => Some(facts::Ending::Unexplained),
            "timed-out" => Some(facts::Ending::TimedOut),
            _ => None,
        };
        self.diagnostics.iter().find_map(ending_of).unwrap_or_default()
    }
}

released!(struct Signal for facts::Signal { number: i32, code: Option<i32>, address: Option<u64>, sender: Option<u32> });

released!(struct Diagnostic for diagnostic::Diagnostic { code: String, message: String, remedy: String });

released!(struct Module for facts::ModuleFacts {
    path: String,
    file: Option<String>,
    build_id: Option<String>,
    start: u64,
    end: u64,
    bias: u64,
    code: Vec<CodeSegment>,
    status: ModuleStatus,
});

released!(struct CodeSegment for facts::CodeSegment { range: Range<u64>, offset: u64 });

released!(enum ModuleStatus for facts::ModuleStatus {
    Verified named "verified" as Verified,
    Unverified named "unverified" as Unverified,
    Mismatched named "mismatched" as Mismatched,
    Missing named "missing" as Missing,
});

released!(struct Thread for capture::CapturedThread {
    tid: u32,
    name: Option<String>,
    thread_pointer: Option<u64>,
    inner_tid: Option<u32>,
    stack: Stack,
    wait as blocked_in: Option<Wait>,
});

released!(struct Stack for capture::UnwoundStack { frames: Vec<Frame>, end: StackEnd, handled_fault: Option<Signal> } lacks { interpreted });

released!(struct Frame for capture::UnwoundFrame { pc: u64, stack_pointer: Option<u64>, found_by: FoundBy, is_signal: bool });

released!(enum FoundBy for facts::FoundBy {
    Registers named "registers" as Registers,
    Cfi named "cfi" as Cfi,
    SignalFrame named "signal_frame" as SignalFrame,
    BadCall named "bad_call" as BadCall,
    FramePointer named "frame_pointer" as FramePointer,
    Ring named "ring" as Ring,
    TailCall named "tail_call" as TailCall,
});

released!(enum StackEnd for facts::StackEnd {
    Outermost as Outermost,
    Fiber as Fiber,
    NoRegisters as NoRegisters,
    BadReturnAddress(address: Option<u64>) as BadReturnAddress,
    Unreadable(fault: String) as Unreadable,
    NoUnwindInfo(address: u64) as NoUnwindInfo,
    Loops as Loops,
    TooDeep(limit: usize) as TooDeep,
});

#[derive(Deserialize)]
pub struct Wait {
    system_call: String,
    mutex: Option<MutexWait>,
}

#[derive(Deserialize)]
struct MutexWait {
    address: u64,
    owner_tid: u32,
}

impl Upgrade<SystemCall> for Wait {
    fn upgrade(self) -> SystemCall {
        let named = SystemCall::NAMED.iter().find(|call| call.to_string() == self.system_call);
        let number = self.system_call.strip_prefix("system call ").and_then(|number| number.parse().ok());
        named.copied().unwrap_or(SystemCall::Other(number.unwrap_or(u64::MAX)))
    }
}

impl Thread {
    fn mutex_wait(&self) -> Option<waits::Wait> {
        let &MutexWait { address, owner_tid } = self.wait.as_ref()?.mutex.as_ref()?;
        let variable = waits::Variable { address, name: None };
        Some(waits::Wait {
            tid: self.tid.upgrade(),
            resource: waits::Resource { kind: ResourceKind::Mutex, variable, is_shared: true },
            timeout: waits::Timeout::Unknown,
            holdings: vec![waits::Holding { tid: owner_tid.upgrade(), is_confirmed: true, ..Default::default() }],
            details: Default::default(),
        })
    }
}

released!(struct Recording for capture::Recording {
    recorder: String,
    clock: Clock,
    ended_ticks: Option<u64>,
    histories: Vec<History>,
    ftrace: Vec<(u64, FtraceLine)>,
} lacks others);

released!(struct Clock for capture::Clock { ticks_per_second: Option<u64>, wall: Option<(u64, u64)>, base: ClockBase });

released!(enum ClockBase for capture::ClockBase { Cpu as Cpu, Monotonic as Monotonic, Realtime as Realtime, Own as Own });

released!(struct FtraceLine for facts::FtraceLine { task: String, event: String });

released!(struct History for capture::History {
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
} lacks others);

/// Events are stored today as they were then.
#[derive(Deserialize)]
pub struct Events(#[serde(with = "capture::as_steps")] Vec<capture::Event>);

impl Upgrade<Vec<capture::Event>> for Events {
    fn upgrade(self) -> Vec<capture::Event> {
        self.0
    }
}

impl Upgrade<EventKind> for u8 {
    fn upgrade(self) -> EventKind {
        EventKind::of_number(self.into()).unwrap_or(EventKind::Gap)
    }
}

released!(struct Shadow for capture::Shadow { calls: Vec<OpenCall>, excess: u64 });

released!(struct OpenCall for capture::OpenCall { address: u64, depth: u16, ticks: u64, frame_address: u64 } lacks { tail_call, has_returned_unseen });

released!(struct SlowCalls for capture::SlowCalls { threshold_ns: u64, is_whole: bool, calls: Vec<SlowCall> });

released!(struct SlowCall for capture::SlowCall {
    address: u64,
    depth: u16,
    start_ticks: u64,
    end_ticks: u64,
    kind as ended_by: u8,
});

released!(enum ThreadState for facts::ThreadState { Running as Running, Runnable as Runnable, Sleeping as Sleeping });

released!(struct Tally for capture::RecordedTally { name as kind: TallyKind, samples: Vec<(u64, u64)> });

released!(enum TallyKind for facts::TallyKind {
    PageFaults named "page faults" as PageFaults,
    CacheMisses named "cache misses" as CacheMisses,
    BranchMisses named "branch misses" as BranchMisses,
});

released!(struct Marks for capture::Marks { in_events: Vec<Mark>, older: Vec<Mark>, older_are_whole: bool });

released!(struct Mark for capture::RecordedMark { ticks: u64, kind: MarkKind, label: Option<Label>, values: Vec<NamedValue> });

released!(enum MarkKind for capture::MarkKind { Instant as Instant, Counter as Counter, Begin as Begin, End as End });

released!(#[derive(PartialEq, Eq, PartialOrd, Ord)] enum Label for capture::Label {
    Text(text: String) as Text,
    Literal(address: u64) as Literal,
    Code(address: u64) as Code,
});

released!(struct NamedValue for facts::NamedValue { name: Arc<str>, value: Value });

released!(enum Value for facts::Value {
    Unsigned(number: u64) as Unsigned,
    Signed(number: i64) as Signed,
    Float(number: f64) as Float,
    Text(text: String) as Text,
});

#[derive(Deserialize)]
pub struct Names {
    functions: Vec<Function>,
    /// The properties of each of `functions`, at the same index.
    traits: Vec<Traits>,
    function_at: BTreeMap<u64, u32>,
    labels: BTreeMap<Label, u32>,
    places: Vec<Place>,
    sites: BTreeMap<u64, Site>,
    diagnostics: Vec<Diagnostic>,
}

#[derive(Deserialize)]
struct Site {
    places: Range<u32>,
    /// The function of each of `places`, in order.
    functions: Vec<Option<u32>>,
    is_hook: bool,
}

impl Upgrade<names::Names> for Names {
    fn upgrade(self) -> names::Names {
        let mut names = names::Names {
            functions: self.functions.upgrade(),
            function_at: self.function_at.upgrade(),
            labels: self.labels.upgrade(),
            places: self.places.upgrade(),
            diagnostics: self.diagnostics.upgrade(),
            ..names::Names::default()
        };
        for (function, traits) in names.functions.iter_mut().zip(self.traits) {
            function.properties = traits.upgrade();
        }
        names.functions.iter_mut().for_each(|function| function.is_nameless = is_offset(&function.name));
        names.places.iter_mut().for_each(|place| place.is_nameless = is_offset(&place.function));
        for (address, Site { places, functions, is_hook }) in self.sites {
            for (place, function) in names.places.iter_mut().skip(places.start as usize).zip(functions) {
                place.function_id = function.upgrade();
            }
            names.addresses.insert(address, names::ResolvedAddress { places, is_hook });
        }
        names
    }
}

/// This version shows only by a name's form that it is `module+0x1234` or `0x1234`.
fn is_offset(name: &str) -> bool {
    let last_part = name.rsplit('+').next().unwrap_or_default();
    last_part.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
}

impl Upgrade<timeline::FunctionId> for u32 {
    fn upgrade(self) -> timeline::FunctionId {
        timeline::FunctionId(self)
    }
}

released!(struct Function for timeline::Function {
    name: String,
    file: Option<String>,
    line: Option<u32>,
    code: Range<u64>,
} lacks others);

released!(struct Traits for timeline::CodeProperties {
    has_symbol: bool,
    has_extent: bool,
    is_thunk: bool,
    is_runtime: bool,
    is_throw: bool,
    is_instrumented: bool,
    callees: BTreeSet<u32>,
} lacks others);

released!(struct Place for timeline::Place {
    function: String,
    file: Option<String>,
    line: Option<u32>,
    module: Option<String>,
    is_inlined: bool,
    is_in_program: bool,
} lacks others);
