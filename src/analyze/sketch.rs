//! Builds a case by hand, for the finders' unit tests. Functions are named, and threads are numbered, as a test likes.

use super::blame::Authorship;
use super::case::Case;
use super::verdict::Conclusion;
use crate::model::capture::{Capture, Recording};
use crate::model::facts::{FoundBy, Signal, StackEnd};
use crate::model::findings::Clue;
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::heap::{AllocatorSays, Block, Occupancy, Release, Releaser};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::{FaultingInstruction, Holder, Obstacle, Operand, Operation, Pattern};
use crate::model::names::{Names, ResolvedAddress};
use crate::model::timeline::{Call, End, Frame, Function, FunctionId, Lane, Nanos, Scale, Stack, Start, Timeline};

/// The clock's reading at the end. A tick is a nanosecond.
const END_TICKS: u64 = 1 << 40;
const FUNCTION_SIZE: u64 = 0x100;
pub const BLOCK: u64 = 0x5000_0010;

/// A test sets whatever else it needs, such as `capture.inspection`, directly.
pub struct Sketch {
    pub timeline: Timeline,
    pub capture: Capture,
    pub names: Names,
}

impl Sketch {
    /// A recorded process with no threads yet.
    pub fn new() -> Self {
        let scale = Scale { end_ticks: END_TICKS, factor: 1 << 32, is_related: true };
        let recording = Recording { recorder: Recording::NATIVE.into(), ..Recording::default() };
        Self {
            timeline: Timeline { scales: vec![scale], end_is_stamped: true, ..Timeline::default() },
            capture: Capture { recordings: vec![recording], ..Capture::default() },
            names: Names::default(),
        }
    }

    /// A process whose thread 1 got SIGSEGV with this stack, which is innermost first.
    pub fn crashed_in(stack: &[&str]) -> Self {
        let mut sketch = Self::new();
        let signal = Signal { number: libc::SIGSEGV, code: Some(1), address: None, sender: None };
        let lane = sketch.thread(1, stack);
        lane.has_crashed = true;
        let tid = Some(lane.tid);
        (sketch.timeline.signal, sketch.timeline.crashed_tid) = (Some(signal), tid);
        (sketch.capture.signal, sketch.capture.crashed_tid) = (Some(signal), tid);
        sketch.capture.inspection.history.heap.is_whole_since = Some(0);
        sketch
    }

    /// The program's own function of this name, which is made on first use.
    pub fn function(&mut self, name: &str) -> FunctionId {
        match self.names.functions.iter().position(|function| function.name == name) {
            Some(index) => FunctionId(index as u32),
            None => self.new_function(name),
        }
    }

    /// One more function, even if another has its name.
    pub fn new_function(&mut self, name: &str) -> FunctionId {
        let start = 0x40_0000 + FUNCTION_SIZE * self.names.functions.len() as u64;
        let function = Function { name: name.into(), code: start..start + FUNCTION_SIZE, ..Function::default() };
        let id = self.names.add(function.clone());
        self.timeline.functions.push(function);
        let place = self.timeline.place_of(id, false);
        self.timeline.places.push(place.clone());
        self.names.places.push(place);
        self.names.function_at.insert(start, id);
        let resolved = ResolvedAddress { places: id.0..id.0 + 1, is_hook: false };
        self.names.addresses.insert(start, resolved);
        id
    }

    /// A code address in the function of this name.
    pub fn code(&mut self, name: &str) -> u64 {
        let id = self.function(name);
        self.timeline.function(id).code.start
    }

    /// Adds a thread with this final stack, which is innermost first.
    pub fn thread(&mut self, tid: u32, stack: &[&str]) -> &mut Lane {
        let frame = |name: &&str| Frame {
            pc: Some(self.code(name)),
            place: self.function(name).0,
            found_by: FoundBy::Cfi,
            is_signal: false,
            running: None,
        };
        let stack = Stack { blamed: Some(0), ..Stack::new(stack.iter().map(frame).collect(), StackEnd::Outermost) };
        let stack = (!stack.frames.is_empty()).then_some(stack);
        self.timeline.lanes.push(Lane { tid: Tid(tid), inner_tid: InnerTid(tid), stack, ..Lane::default() });
        self.lane(tid)
    }

    pub fn lane(&mut self, tid: u32) -> &mut Lane {
        self.timeline.lanes.iter_mut().find(|lane| lane.tid == Tid(tid)).expect("the thread was added")
    }

    /// Adds a call to a thread's timeline. Add callers first, and earlier calls before later ones. A call with no `end`
    /// is still running, and its frame on the final stack learns its start.
    pub fn ran(&mut self, tid: u32, name: &str, start: Nanos, end: Option<Nanos>) {
        let function = self.function(name);
        let lane = self.lane(tid);
        let depth = lane.calls.iter().filter(|call| call.end > start).count() as u32;
        let ended = if end.is_some() { End::Observed } else { End::Open };
        lane.calls.push(Call { end: end.unwrap_or(0), ended, depth, ..Call::open(function, start, Start::Observed) });
        let frames = lane.stack.iter_mut().flat_map(|stack| &mut stack.frames);
        if let Some(frame) = frames.filter(|frame| end.is_none() && frame.place == function.0).last() {
            frame.running = Some((start, Start::Observed));
        }
    }

    pub fn ticks(time: Nanos) -> u64 {
        END_TICKS.wrapping_add_signed(time)
    }

    /// A watched call that `chain[0]` made at `time`. The rest of `chain` are that function's callers.
    pub fn recorded(&mut self, tid: u32, time: Nanos, chain: &[&str]) -> RecordedCall {
        let open_calls: Vec<u64> = chain.iter().map(|name| self.code(name)).collect();
        RecordedCall {
            tid: InnerTid(tid),
            ticks: Self::ticks(time),

            code_address: open_calls[0],
            open_calls,
            ..RecordedCall::default()
        }
    }

    /// Makes the crash a read through a pointer that `function` has just loaded from `address`.
    pub fn faults_on_load(&mut self, function: &str, expression: &str, address: u64, is_null: bool) {
        let pc = self.code(function);
        let holder = Holder {
            expression: Some(expression.into()),
            code_address: pc,
            address: Some(address),
            ..Holder::default()
        };
        let pattern = if is_null { Pattern::Zero } else { Pattern::Plain };
        let operand = Operand { pattern, holders: vec![holder], ..Operand::default() };
        let (operation, obstacle) = (Operation::Read, Obstacle::Unmapped);
        self.capture.inspection.instruction =
            Some(FaultingInstruction { pc, operation, address: None, obstacle, target: None, operand: Some(operand) });
    }

    /// The address `offset` bytes into blocks of 48 bytes at `BLOCK`, latest first. Each life has the function that
    /// allocated the block and the one that freed it, which thread 1's `main` called about a microsecond ago.
    pub fn occupancy(&mut self, offset: u64, lives: &[(&str, Option<&str>)]) -> Occupancy {
        let block = |(age, &(allocator, releaser)): (Nanos, &(&str, Option<&str>))| Block {
            address: BLOCK,
            size: Some(48),
            allocated: Some(self.recorded(1, -1100 - 200 * age, &[allocator, "main"])),
            released: releaser
                .map(|name| Release { call: self.recorded(1, -1000 - 200 * age, &[name, "main"]), by: Releaser::Free }),
            repeats: 0,
        };
        let blocks = (0..).zip(lives).map(block).collect();
        let allocator_says = if lives[0].1.is_some() { AllocatorSays::Free } else { AllocatorSays::InUse };
        Occupancy { address: BLOCK + offset, blocks, allocator_says, ..Occupancy::default() }
    }

    pub fn case(&self) -> Case<'_> {
        Case::new(&self.timeline, &self.capture, &self.names, Authorship::new(&self.timeline, &self.names))
    }
}

/// Each clue's role and function, such as `freed: sweep`, for a test to compare.
pub fn roles(evidence: &[Clue]) -> Vec<String> {
    evidence.iter().map(|clue| format!("{}: {}", clue.role, clue.function())).collect()
}

/// Each verdict's `roles` as one line, or the reason why it was rejected.
pub fn roles_of_each<Rejected>(verdicts: Vec<Result<Conclusion, Rejected>>) -> Vec<Result<String, Rejected>> {
    verdicts.into_iter().map(|verdict| Ok(roles(&verdict?.into_finding().evidence).join(", "))).collect()
}

impl Conclusion {
    /// The grade and the clues, such as `certain: used: draw, freed: sweep`, for a test to compare.
    pub fn outline(&self) -> String {
        let (grade, evidence) = match self {
            Self::Finding(finding) => (format!("{:?}", finding.certainty).to_lowercase(), &finding.evidence),
            Self::Lead(lead) => ("lead".into(), &lead.evidence),
        };
        format!("{grade}: {}", roles(evidence).join(", "))
    }
}
