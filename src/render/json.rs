//! Fills the JSON report from a timeline, and spells JSON so that it is safe to print.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::words;
use crate::base::text::is_active;
use crate::format::report::{self, Address};
use crate::model::facts::{self, ModuleFacts, NamedValue, Signal, TallyKind, ThreadState};
use crate::model::findings::{Clue, Finding, Lead, Rejection, RunSummary, UnusualCall};
use crate::model::timeline::{
    Awaited, Call, Frame, Gap, Lane, Mark, OtherProcess, SampledFunction, SwitchedFunction, Timeline,
};
use crate::model::values::{Content, Variable};

/// A deeper stack keeps this many frames at each end.
const FRAMES_PER_END: usize = 512;
const LAST_CALLS: usize = 32;

pub fn report(timeline: &Timeline, files: &[PathBuf]) -> Value {
    json!(report::Report {
        version: report::VERSION,
        program: timeline.program.as_deref(),
        pid: timeline.pid,
        command: timeline.command.as_deref(),
        other_processes: timeline.other_processes.iter().map(other_process).collect(),
        test: timeline.test.as_deref(),
        signal: timeline.signal.map(|each| signal(timeline, each)),
        fault: timeline.fault.map(|each| signal(timeline, each)),
        findings: timeline.findings.iter().map(finding).collect(),
        leads: timeline.leads.iter().map(lead).collect(),
        runs: timeline.runs.iter().map(run).collect(),
        rejections: timeline.rejections.iter().map(rejection).collect(),
        unusual_calls: timeline.unusual_calls.iter().map(unusual_call).collect(),
        signature: timeline.signature.hash(),
        crashed_tid: timeline.crashed_tid,
        time: words::wall_time(timeline),
        time_is_stamped: timeline.end_is_stamped,
        window_ns: timeline.window_ns(),
        attach_pause_ns: timeline.paused_ns,
        deadlocks: &timeline.deadlocks,
        threads: timeline.lanes_by_thread().map(|lanes| thread(timeline, lanes)).collect(),
        switched_functions: switched_functions(timeline),
        sampled_functions: timeline.sampled_functions().iter().map(|each| sampled_function(timeline, each)).collect(),
        modules: timeline.modules.iter().map(module).collect(),
        diagnostics: diagnostics(timeline),
        files: files.iter().map(|file| path(file)).collect(),
    })
}

pub fn to_text(value: &impl Serialize) -> String {
    harmless(&(serde_json::to_string_pretty(value).expect("every key is a string") + "\n"))
}

/// Spells JSON on one line, for a stream of reports.
pub fn to_line(value: &Value) -> String {
    harmless(&format!("{value}\n"))
}

/// Escapes the characters that JSON allows, but that a terminal or a CI runner would act on.
fn harmless(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        match character != '\n' && is_active(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text.replace("##[", "##\\u005b")
}

pub fn path(path: &Path) -> String {
    path.to_string_lossy().into()
}

pub fn diagnostics(timeline: &Timeline) -> Vec<report::Diagnostic<'_>> {
    let all = timeline.diagnostics.iter();
    all.map(|each| report::Diagnostic { code: &each.code, message: &each.message, remedy: &each.remedy }).collect()
}

pub fn switched_functions(timeline: &Timeline) -> Vec<report::SwitchedFunction<'_>> {
    let describe = |each: &SwitchedFunction| report::SwitchedFunction {
        function: &timeline.function(each.function).name,
        off_at_end: each.is_off_at_end(),
        first_off_ns: each.first_off,
        last_off_ns: each.last_off,
        last_on_ns: each.last_on,
    };
    timeline.switched.iter().map(describe).collect()
}

pub fn finding(finding: &Finding) -> report::Finding<'_> {
    report::Finding {
        kind: finding.kind.key(),
        certainty: finding.certainty.key(),
        title: &finding.title,
        message: &finding.message,
        evidence: evidence(&finding.evidence),
    }
}

fn lead(lead: &Lead) -> report::Lead<'_> {
    report::Lead {
        kind: lead.kind.key(),
        title: &lead.title,
        message: &lead.message,
        evidence: evidence(&lead.evidence),
    }
}

fn other_process(process: &OtherProcess) -> report::OtherProcess<'_> {
    let OtherProcess { pid, program, command, is_sender } = process;
    report::OtherProcess {
        pid: *pid,
        program: program.as_deref(),
        command: command.as_deref(),
        sent_signal: *is_sender,
    }
}

fn awaited(awaited: &Awaited) -> report::Awaited<'_> {
    report::Awaited {
        kind: awaited.kind.key(),
        name: awaited.name.as_deref(),
        address: (awaited.address != 0).then_some(Address(awaited.address)),
        description: &awaited.aim,
        holder_tids: &awaited.holders,
        peer_pids: &awaited.peers,
    }
}

fn run(RunSummary { number, purpose, outcome }: &RunSummary) -> report::Run<'_> {
    report::Run { number: *number, purpose, outcome }
}

fn rejection(Rejection { finder, reason, message }: &Rejection) -> report::Rejection<'_> {
    report::Rejection { finder, reason, message }
}

fn evidence(clues: &[Clue]) -> Vec<report::Evidence<'_>> {
    clues.iter().map(|clue| report::Evidence { role: &clue.role, run: clue.run, event: event(clue) }).collect()
}

fn unusual_call(UnusualCall { call, earlier_calls, rare_callees }: &UnusualCall) -> report::UnusualCall<'_> {
    report::UnusualCall { call: event(call), earlier_calls: *earlier_calls, rare_callees }
}

fn event(clue: &Clue) -> report::Event<'_> {
    let place = clue.doer();
    let first_caller = usize::from(place.is_some());
    report::Event {
        tid: clue.tid,
        thread: clue.thread_name.as_deref(),
        function: place.map(|place| place.function.as_str()),
        file: place.and_then(|place| place.file.as_deref()),
        line: place.and_then(|place| place.line),
        time_ns: clue.time,
        callers: clue.places.iter().skip(first_caller).map(|place| place.function.as_str()).collect(),
        holes: clue.holes.iter().map(|hole| hole.under - first_caller).collect(),
        interpreted_caller: clue.interpreted_caller.as_ref().map(|place| report::InterpretedCaller {
            function: &place.function,
            file: place.file.as_deref(),
            line: place.line,
        }),
    }
}

fn module(module: &ModuleFacts) -> report::Module<'_> {
    report::Module {
        path: &module.path,
        file: module.file.as_deref(),
        build_id: module.build_id.as_deref(),
        start_address: Address(module.start),
        end_address: Address(module.end),
        status: module.status.key(),
    }
}

fn signal(timeline: &Timeline, signal: Signal) -> report::Signal {
    report::Signal {
        name: signal.name(),
        number: signal.number,
        code: signal.code,
        address: signal.address.map(Address),
        sender_pid: signal.sender,
        meaning: words::signal_meaning(timeline, signal),
    }
}

fn thread<'a>(timeline: &'a Timeline, lanes: &'a [Lane]) -> report::Thread<'a> {
    let thread = &lanes[0];
    let frames = thread.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
    let is_kept = |&(index, _): &(usize, &Frame)| index < FRAMES_PER_END || frames.len() - index <= FRAMES_PER_END;
    let registers = thread.stack.iter().flat_map(|stack| &stack.registers);
    report::Thread {
        tid: thread.tid.known(),
        pid: thread.other_process.or(timeline.pid),
        name: thread.name.as_deref(),
        exited: thread.has_exited,
        ring: ring(timeline, thread),
        other_rings: lanes[1..].iter().map(|lane| ring(timeline, lane)).collect(),
        scheduling: scheduling(timeline, thread),
        wait: thread.wait.as_ref().map(|wait| report::Wait {
            function: words::blocking_call(timeline, thread),
            system_call: wait.system_call.to_string(),
            mutex: thread.awaited_mutex().map(|(address, _)| Address(address)),
            owner_tid: thread.awaited_mutex().map(|(_, owner)| owner),
            awaited: wait.awaited.as_ref().map(awaited),
        }),
        stack_depth: frames.len(),
        stack_end: (thread.stack.as_ref())
            .map(|stack| report::StackEnd { reason: stack.end.key(), message: stack.end.to_string() }),
        stack: frames
            .iter()
            .enumerate()
            .filter(is_kept)
            .map(|(index, each)| frame(timeline, thread, index, each))
            .collect(),
        registers: registers.map(|register| (register.name.clone(), json!(Address(register.value)))).collect(),
    }
}

fn last_of<T>(all: &[T]) -> impl Iterator<Item = &T> {
    all[all.len().saturating_sub(LAST_CALLS)..].iter()
}

fn ring<'a>(timeline: &'a Timeline, lane: &'a Lane) -> report::Ring<'a> {
    let gap = |gap: Gap| report::Gap { start_ns: gap.span.start, end_ns: gap.span.end, reason: gap.kind.key() };
    let mark = |mark: &Mark| report::Mark {
        name: &timeline.function(mark.name).name,
        time_ns: mark.time,
        counter: mark.is_counter,
        values: values(&mark.values),
    };
    report::Ring {
        recorder: lane.coverage.as_ref().map(|coverage| coverage.recorder.as_str()),
        calls_are_spans: lane.coverage.as_ref().is_some_and(|coverage| coverage.has_spans),
        own_clock: lane.has_own_clock(),
        covered_ns: timeline.covered_ns(lane),
        detailed_ns: timeline.detailed_ns(lane),
        gaps: timeline.gaps_in_window(lane).map(gap).collect(),
        switched_off: (timeline.switched_off_in_window(lane).into_iter())
            .map(|span| report::Span { start_ns: span.start, end_ns: span.end })
            .collect(),
        silent_ns: words::silent_ns(lane),
        call_count: timeline.calls_in_window(lane).count(),
        last_calls: last_of(&lane.calls).map(|each| call(timeline, lane, each)).collect(),
        mark_count: timeline.marks_in_window(lane).len(),
        last_marks: last_of(&lane.marks).map(mark).collect(),
    }
}

pub fn values(values: &[NamedValue]) -> report::Values {
    let plain = |value: &facts::Value| match value {
        facts::Value::Unsigned(number) => json!(number),
        facts::Value::Signed(number) => json!(number),
        facts::Value::Float(number) => json!(number),
        facts::Value::Text(text) | facts::Value::Copied(text) => json!(text),
    };
    values.iter().map(|each| (each.name.to_string(), plain(&each.value))).collect()
}

fn sampled_function<'a>(timeline: &'a Timeline, sums: &SampledFunction) -> report::SampledFunction<'a> {
    report::SampledFunction {
        function: &timeline.function(sums.function).name,
        samples: sums.samples,
        page_faults: sums.count(TallyKind::PageFaults),
        cache_misses: sums.count(TallyKind::CacheMisses),
        branch_misses: sums.count(TallyKind::BranchMisses),
    }
}

fn scheduling(timeline: &Timeline, thread: &Lane) -> Option<report::Scheduling> {
    let count = |kind: TallyKind| {
        let (count, since_ns) = timeline.growth_of(thread.tallies.iter().find(|tally| tally.kind == kind)?)?;
        Some(report::Count { count, since_ns })
    };
    (!thread.states.is_empty()).then(|| report::Scheduling {
        running_ns: timeline.time_in_state(thread, ThreadState::Running),
        runnable_ns: timeline.time_in_state(thread, ThreadState::Runnable),
        sleeping_ns: timeline.time_in_state(thread, ThreadState::Sleeping),
        page_faults: count(TallyKind::PageFaults),
        cache_misses: count(TallyKind::CacheMisses),
        branch_misses: count(TallyKind::BranchMisses),
    })
}

fn call<'a>(timeline: &'a Timeline, lane: &Lane, call: &Call) -> report::Call<'a> {
    report::Call {
        function: &timeline.function(call.function).name,
        depth: call.depth,
        start_ns: call.start,
        end_ns: call.end,
        start: call.started.key(),
        end: call.ended.key(),
        caller_uncertain: call.caller_is_uncertain,
        estimated: call.is_estimated,
        values: values(lane.values_of(call)),
    }
}

fn frame<'a>(timeline: &'a Timeline, thread: &'a Lane, index: usize, frame: &Frame) -> report::Frame<'a> {
    let place = timeline.place(frame);
    report::Frame {
        index,
        function: &place.function,
        file: place.file.as_deref(),
        line: place.line,
        module: place.module.as_deref(),
        address: frame.pc.map(Address),
        language: place.language.as_deref(),
        interpreter: place.is_in_interpreter,
        inlined: place.is_inlined,
        signal_frame: frame.is_signal,
        found_by: frame.found_by.key(),
        elapsed_ns: frame.running.map(|(start, _)| start.unsigned_abs()),
        start: frame.running.map(|(_, started)| started.key()),
        estimated: frame.running.map(|_| timeline.has_sampled_clock),
        variables: thread.stack.iter().flat_map(|stack| stack.variables_of(index)).map(variable).collect(),
    }
}

fn variable(variable: &Variable) -> report::Variable<'_> {
    let is_known = |content: &Content| matches!(content, Content::Known(_));
    let fields = variable.fields.iter().map(|field| report::Field {
        name: &field.name,
        state: field.content.key(),
        value: is_known(&field.content).then(|| words::content_text(&field.content)),
    });
    report::Variable {
        name: &variable.name,
        argument: variable.is_argument,
        state: variable.content.key(),
        value: is_known(&variable.content).then(|| words::variable_text(variable)),
        fields: fields.collect(),
    }
}
