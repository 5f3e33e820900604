//! The model that every output reads.

mod call;
mod function;
mod interpreted;
mod lane;
mod relatives;
mod sampled;
mod scale;
mod stack;
mod switched;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub use call::{Call, End, Start};
pub use function::{CodeProperties, Function, FunctionId};
pub use lane::{Awaited, Blocked, Coverage, Fold, Gap, GapKind, Lane, Mark, Sample, StateSpan, Tally};
pub use relatives::OtherProcess;
pub use sampled::SampledFunction;
pub use scale::{DAWN, Scale};
pub use stack::{Frame, Place, Stack};
pub use switched::SwitchedFunction;

use crate::base::diagnostic::Diagnostic;
use crate::base::files::name_of;
use crate::model::facts::{Ending, FtraceLine, ModuleFacts, Signal, ThreadState, Value};
use crate::model::findings::{Clue, Finding, Lead, Rejection, RunSummary, Signature, UnusualCall};
use crate::model::ids::{Pid, Tid};
use crate::model::inspection::runs::Question;
use crate::model::interpreter::Interpreter;

/// Nanoseconds from the end, which is the crash if there was one. Never above zero.
pub type Nanos = i64;

#[derive(Debug, Default)]
pub struct Timeline {
    pub program: Option<String>,
    pub pid: Option<Pid>,
    pub command: Option<String>,
    /// The test that the process was running, once `analyze` has named it.
    pub test: Option<String>,
    pub interpreter: Option<Interpreter>,
    /// The other processes whose threads are among the lanes.
    pub other_processes: Vec<OtherProcess>,
    /// The signal that killed the process.
    pub signal: Option<Signal>,
    /// A fault whose handler was running in the crashed thread.
    pub fault: Option<Signal>,
    pub ending: Ending,
    pub crashed_tid: Option<Tid>,
    pub is_stack_overflow: bool,
    /// Whether the pointer that the faulting instruction used is null, where that pointer is known.
    pub is_pointer_null: Option<bool>,
    /// What `analyze` concluded, strongest first.
    pub findings: Vec<Finding>,
    /// Whether a certain finding says what brought the bad state about, and not only what that state was.
    pub is_cause_known: bool,
    pub leads: Vec<Lead>,
    /// Why there are not more findings. It is empty unless the user asked.
    pub rejections: Vec<Rejection>,
    pub runs: Vec<RunSummary>,
    /// What another run of the command could find out.
    pub question: Option<Question>,
    pub signature: Signature,
    /// The calls of rarely run functions shortly before the end, latest first.
    pub unusual_calls: Vec<UnusualCall>,
    /// The cycles of threads that wait for one another with no timeout. Each lists its tids in the order in which they wait.
    pub deadlocks: Vec<Vec<Tid>>,
    /// For a hang: when the first of the threads that hang logged its last event.
    pub silent_since: Option<Nanos>,
    /// How long a live process was stopped to be read.
    pub paused_ns: Option<u64>,
    /// Whether the moment of the end is known. If not, the newest event stands in for it.
    pub end_is_stamped: bool,
    pub has_sampled_clock: bool,
    /// The scale from ticks to time for each of the capture's recordings, at the same index.
    pub scales: Vec<Scale>,
    /// The time of the end, in nanoseconds since the Unix epoch.
    pub end_wall_ns: Option<u64>,
    /// Where the window starts. Nothing that ended before it is shown, save in a thread's last calls.
    pub start: Nanos,
    pub functions: Vec<Function>,
    /// The functions that the budget switched off at some time, so that some of their calls are missing.
    pub switched: Vec<SwitchedFunction>,
    pub places: Vec<Place>,
    /// The lanes, with the crashed thread's first. A thread with several rings has a lane for each, in a row.
    pub lanes: Vec<Lane>,
    /// The text of source files, by their path in the debug information.
    pub sources: BTreeMap<String, Source>,
    /// The scheduler events that the threads' states come from.
    pub ftrace: Vec<(Nanos, FtraceLine)>,
    pub modules: Vec<ModuleFacts>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Source {
    pub text: String,
    /// Whether the file changed after the binary was built, so that its lines may have moved.
    pub is_newer_than_binary: bool,
}

impl Timeline {
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// The place at which a function begins. Without `has_module` the place names no module, and so can count as the
    /// program's own: someone chose to record that code. A branch trace records everything, and passes true.
    pub fn place_of(&self, id: FunctionId, has_module: bool) -> Place {
        let function = self.function(id);
        let modules = if has_module { &self.modules[..] } else { &[] };
        let module = modules.iter().find(|module| (module.start..module.end).contains(&function.code.start));
        Place {
            function: function.name.clone(),
            function_id: Some(id),
            is_nameless: function.is_nameless,
            file: function.file.clone(),
            line: function.line,
            module: module.map(|module| name_of(module.path.as_ref())),
            is_inlined: false,
            language: None,
            is_in_interpreter: self.interpreter.as_ref().is_some_and(|each| each.has_code_at(function.code.start)),
            is_in_program: module.is_some_and(|module| Some(&module.path) == self.program.as_ref()),
        }
    }

    pub fn place(&self, frame: &Frame) -> &Place {
        &self.places[frame.place as usize]
    }

    pub fn window_ns(&self) -> u64 {
        self.start.unsigned_abs()
    }

    /// Nanoseconds from the start of the window, which is how viewers count.
    #[inline]
    pub fn offset_of(&self, time: Nanos) -> u64 {
        time.max(self.start).abs_diff(self.start)
    }

    pub fn calls_in_window<'a>(&self, thread: &'a Lane) -> impl Iterator<Item = &'a Call> + use<'a> {
        let start = self.start;
        thread.calls.iter().filter(move |call| call.end > start)
    }

    pub fn gaps_in_window<'a>(&self, thread: &'a Lane) -> impl Iterator<Item = Gap> + use<'a> {
        let start = self.start;
        let gaps = thread.coverage.iter().flat_map(|coverage| &coverage.gaps);
        gaps.map(move |gap| Gap { span: gap.span.start.max(start)..gap.span.end, kind: gap.kind })
            .filter(|gap| !gap.span.is_empty())
    }

    /// The parts of the window, outside the thread's gaps, that lack the calls of switched functions.
    pub fn switched_off_in_window(&self, thread: &Lane) -> Vec<Range<Nanos>> {
        let Some(coverage) = &thread.coverage else { return Vec::new() };
        let in_window = |span: &Range<Nanos>| span.start.max(self.start)..span.end;
        coverage.switched_off.iter().flat_map(|span| coverage.outside_gaps(in_window(span))).collect()
    }

    pub fn states_in_window<'a>(&self, thread: &'a Lane) -> impl Iterator<Item = &'a StateSpan> + use<'a> {
        let start = self.start;
        thread.states.iter().filter(move |each| each.span.end > start)
    }

    pub fn time_in_state(&self, thread: &Lane, state: ThreadState) -> u64 {
        let spans = self.states_in_window(thread).filter(|each| each.state == state);
        spans.map(|each| each.span.end.abs_diff(each.span.start.max(self.start))).sum()
    }

    /// How much a tally grew, and since when: the window's start, or else the tally's oldest sample.
    pub fn growth_of(&self, tally: &Tally) -> Option<(u64, Nanos)> {
        let (time, before) =
            *tally.samples.iter().rev().find(|&&(time, _)| time <= self.start).or(tally.samples.first())?;
        let since = if before == 0 { self.start } else { time.max(self.start) };
        Some((tally.samples.last()?.1.saturating_sub(before), since))
    }

    pub fn marks_in_window<'a>(&self, thread: &'a Lane) -> &'a [Mark] {
        &thread.marks[thread.marks.partition_point(|mark| mark.time < self.start)..]
    }

    /// The evidence that lies in a thread's part of the window, each with its time and its finding.
    pub fn clues_in_window<'a>(&'a self, thread: &'a Lane) -> impl Iterator<Item = (Nanos, &'a Clue, &'a Finding)> {
        let all = self.findings.iter().flat_map(|finding| finding.evidence.iter().map(move |clue| (clue, finding)));
        all.filter(|(clue, _)| clue.tid == Some(thread.tid) && !thread.is_extra)
            .filter_map(|(clue, finding)| Some((clue.time.filter(|&time| time >= self.start)?, clue, finding)))
    }

    /// The thread's counters and tallies by name. Each starts with the value that it had when the window began.
    pub fn counters_in_window<'a>(&'a self, thread: &'a Lane) -> BTreeMap<&'a str, Vec<(Nanos, Value)>> {
        let of_marks = thread
            .marks
            .iter()
            .filter_map(|mark| Some((self.function(mark.name).name.as_str(), mark.time, mark.level()?.clone())));
        let of_tallies = thread.tallies.iter().flat_map(|tally| {
            tally.samples.iter().map(|&(time, count)| (tally.kind.label(), time, Value::Unsigned(count)))
        });
        let mut counters = BTreeMap::<_, Vec<_>>::new();
        for (name, time, value) in of_marks.chain(of_tallies) {
            let samples = counters.entry(name).or_default();
            if time <= self.start {
                samples.clear();
            }
            samples.push((time.max(self.start), value));
        }
        counters
    }

    /// Each thread's lanes: its first, and then those for its other rings.
    pub fn lanes_by_thread(&self) -> impl Iterator<Item = &[Lane]> {
        self.lanes.chunk_by(|_, next| next.is_extra)
    }

    /// Each thread's lanes, in the order in which a reader should see the threads. The crashed thread leads, then those
    /// that hang, then the most recently active, since one of them is the likeliest other half of a race. Without a
    /// crash, threads that run a test and then those that wait for a mutex go before the others, and exited threads go last.
    pub fn lanes_by_interest(&self) -> Vec<&[Lane]> {
        let deadlocked: BTreeSet<Tid> = self.deadlocks.iter().flatten().copied().collect();
        let hanging = self.hanging_tids();
        let mut threads: Vec<&[Lane]> = self.lanes_by_thread().collect();
        let has_crash = self.crashed_thread().is_some();
        threads.sort_by_key(|lanes| {
            let thread = &lanes[0];
            let waits_for_mutex = thread.awaited_mutex().is_some();
            let is_stuck = (!has_crash).then_some((thread.runs_test, waits_for_mutex, !thread.has_exited));
            let rank = hanging.iter().position(|&tid| tid == thread.tid && !thread.has_exited).map(Reverse);
            Reverse((thread.has_crashed, rank, deadlocked.contains(&thread.tid), is_stuck, Lane::last_event_of(lanes)))
        });
        threads
    }

    /// The threads in the findings about hangs: first those that are stuck, and then the rest of the evidence.
    pub fn hanging_tids(&self) -> Vec<Tid> {
        let mut clues: Vec<&Clue> =
            self.findings.iter().filter(|each| each.kind.is_hang()).flat_map(|each| &each.evidence).collect();
        clues.sort_by_key(|clue| clue.aim.is_none());
        let mut seen = BTreeSet::new();
        clues.into_iter().filter_map(|clue| clue.tid).filter(|&tid| seen.insert(tid)).collect()
    }

    fn window_less(&self, thread: &Lane, is_missing: fn(GapKind) -> bool) -> u64 {
        let gaps = self.gaps_in_window(thread).filter(|gap| is_missing(gap.kind));
        let missing: u64 = gaps.map(|gap| gap.span.end.abs_diff(gap.span.start)).sum();
        thread.coverage.as_ref().map_or(0, |_| self.window_ns().saturating_sub(missing))
    }

    /// How much of the window has at least the thread's slow calls.
    pub fn covered_ns(&self, thread: &Lane) -> u64 {
        self.window_less(thread, |kind| matches!(kind, GapKind::Overwritten | GapKind::Missing | GapKind::Paused))
    }

    /// How much of the window has every event that the thread logged.
    pub fn detailed_ns(&self, thread: &Lane) -> u64 {
        self.window_less(thread, |kind| kind != GapKind::Unattributed)
    }

    /// The words for the moment from which time counts back, such as `the crash`.
    pub fn end_name(&self) -> &'static str {
        match (self.end_is_stamped, self.signal, self.ending) {
            (false, ..) => "the newest event",
            _ if self.fault.is_some() => "the crash",
            (true, Some(signal), _) if [libc::SIGKILL, libc::SIGTERM].contains(&signal.number) => "the kill",
            (true, Some(_), _) => "the crash",
            (true, None, Ending::Unexplained | Ending::Sanitized) => "the end",
            (true, None, Ending::Panicked) => "the panic",
            (true, None, _) => "the snapshot",
        }
    }

    /// Whether a signal's sender is the process itself.
    pub fn is_own_pid(&self, sender: Pid) -> bool {
        let own_lanes = self.lanes.iter().filter(|lane| self.process_of(lane).is_none());
        sender.is_same_process(self.pid, own_lanes.map(|lane| lane.inner_tid))
    }

    /// The span from the crashed thread's last event to the end, in which the kernel delivered the signal. The recorder
    /// reads the clock only after that, which takes some tens of microseconds and so usually outlasts the call that
    /// faulted. `None` if the thread had been silent for far longer, so that the time is mostly the call's own. Also
    /// `None` if the last event's time is an estimate, or a gap follows that event.
    pub fn delivery(&self, thread: &Lane) -> Option<Range<Nanos>> {
        const LONGEST: Nanos = 1_000_000;
        let is_own = self.signal.is_some_and(|signal| match signal.sender {
            Some(sender) => self.is_own_pid(sender),
            None => signal.code.is_some(),
        });
        if thread.has_own_clock() || self.has_sampled_clock {
            return None;
        }
        let coverage = thread.coverage.as_ref()?;
        let last_event = coverage.last_event.filter(|&last| coverage.gaps.iter().all(|gap| gap.span.end <= last))?;
        (thread.has_crashed && is_own && self.end_is_stamped && (-LONGEST..-1).contains(&last_event))
            .then(|| last_event + 1..0)
    }

    pub fn crashed_thread(&self) -> Option<&Lane> {
        self.lanes.iter().find(|thread| thread.has_crashed)
    }

    /// Whether Go's runtime is on any stack.
    pub fn has_go(&self) -> bool {
        self.places.iter().any(|place| {
            ["runtime.sig", "runtime.go", "runtime.mstart"].iter().any(|start| place.function.starts_with(start))
        })
    }

    pub fn source_of(&self, file: Option<&String>) -> Option<&Source> {
        self.sources.get(file?)
    }
}
