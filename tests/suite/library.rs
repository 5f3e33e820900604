//! The library's typed view of a report says what the JSON report and the trace say.

use std::path::PathBuf;

use coretrace::{CallEnd, Certainty, Evidence, FindingKind, GapReason, Options, Report, Ring, Thread};
use serde_json::{Value, json};

use crate::harness::Sandbox;
use crate::python::with_shop;

fn read_whole(path: PathBuf) -> Report {
    let mut options = Options::default();
    options.last = None;
    coretrace::extract(path, &options).unwrap()
}

fn read(sandbox: &Sandbox) -> Report {
    read_whole(sandbox.path("core"))
}

/// Reads the bundle that a command of coretrace leaves.
fn read_bundle_of(sandbox: &Sandbox, command: &str, program: &str) -> Report {
    sandbox.run(&format!("ulimit -c 0; coretrace {command} --out out -- {program} || true; mv out/*.ctb left.ctb"));
    read_whole(sandbox.path("left.ctb"))
}

/// Every key of `part` has the same value in `whole`.
#[track_caller]
fn assert_within(part: &Value, whole: &Value) {
    match part {
        Value::Object(keys) => keys.iter().for_each(|(key, value)| assert_within(value, &whole[key])),
        Value::Array(items) => {
            assert_eq!(items.len(), whole.as_array().unwrap().len(), "{part}");
            items.iter().enumerate().for_each(|(index, item)| assert_within(item, &whole[index]));
        }
        _ => assert_eq!(part, whole),
    }
}

fn ring_as_json(ring: Ring) -> Value {
    let calls: Vec<Value> = (ring.calls())
        .map(|call| {
            json!({"function": call.place.function, "depth": call.depth, "start_ns": call.start_ns, "end_ns": call.end_ns,
                   "start": call.start.to_string(), "end": call.end.to_string(),
                   "caller_uncertain": call.caller_is_uncertain, "estimated": call.is_estimated})
        })
        .collect();
    let gaps = ring
        .gaps()
        .map(|gap| json!({"start_ns": gap.start_ns, "end_ns": gap.end_ns, "reason": gap.reason.to_string()}));
    json!({"recorder": ring.recorder(), "own_clock": ring.has_own_clock(), "gaps": gaps.collect::<Value>(),
           "call_count": calls.len(), "last_calls": calls[calls.len().saturating_sub(32)..]})
}

fn thread_as_json(thread: Thread) -> Value {
    let stack = thread.stack().map(|frame| {
        json!({"function": frame.place.function, "file": frame.place.file, "line": frame.place.line,
               "language": frame.language, "found_by": frame.found_by.to_string()})
    });
    let mut all = thread.rings().next().map_or(json!({"recorder": null}), ring_as_json);
    all["other_rings"] = thread.rings().skip(1).map(ring_as_json).collect();
    (all["tid"], all["name"], all["exited"]) = (json!(thread.tid()), json!(thread.name()), json!(thread.has_exited()));
    (all["pid"], all["stack"]) = (json!(thread.pid()), stack.collect());
    all
}

fn evidence_as_json(evidence: &Evidence) -> Value {
    let (doer, callers) =
        evidence.places.split_at(usize::from(!evidence.holes.contains(&0)).min(evidence.places.len()));
    let interpreted = evidence.interpreted_caller.map(|place| json!({"function": place.function, "line": place.line}));
    json!({"role": evidence.role, "run": evidence.run, "tid": evidence.tid, "thread": evidence.thread_name,
           "time_ns": evidence.time_ns, "function": doer.first().map(|place| place.function),
           "line": doer.first().and_then(|place| place.line), "interpreted_caller": interpreted,
           "callers": callers.iter().map(|place| place.function).collect::<Value>()})
}

fn assert_agrees_with_json(report: &Report) {
    let findings = report.findings().map(|finding| {
        json!({"kind": finding.kind.to_string(), "certainty": finding.certainty.to_string(), "title": finding.title,
               "message": finding.message, "evidence": finding.evidence.iter().map(evidence_as_json).collect::<Value>()})
    });
    let leads = report.leads().map(|lead| {
        json!({"kind": lead.kind.to_string(), "title": lead.title, "message": lead.message,
               "evidence": lead.evidence.iter().map(evidence_as_json).collect::<Value>()})
    });
    let runs = report.runs().map(|run| json!({"number": run.number, "purpose": run.purpose, "outcome": run.outcome}));
    let runs: Vec<Value> = runs.collect();
    let others = report.other_processes().map(|other| {
        json!({"pid": other.pid, "program": other.program, "command": other.command, "sent_signal": other.sent_signal})
    });
    let notes =
        report.diagnostics().map(|note| json!({"code": note.code, "message": note.message, "remedy": note.remedy}));
    let typed = json!({"findings": findings.collect::<Value>(), "diagnostics": notes.collect::<Value>(),
                       "leads": leads.collect::<Value>(), "runs": if runs.is_empty() { None } else { Some(runs) },
                       "other_processes": others.collect::<Value>(),
                       "threads": report.threads().map(thread_as_json).collect::<Value>()});
    assert_within(&typed, &serde_json::from_str(&report.json()).unwrap());
}

#[test]
fn findings_threads_and_calls_of_a_race() {
    let report = read(&Sandbox::with_core("gcc", "../src/cli/demo/shop.c"));
    assert_agrees_with_json(&report);
    // On a busy machine the second worker may fault too.
    let findings = report.findings().filter(|finding| finding.kind != FindingKind::LaterFault);
    let kinds: Vec<_> = findings.map(|finding| (finding.kind, finding.certainty)).take(2).collect();
    assert_eq!(
        kinds,
        [(FindingKind::NullPointer, Certainty::Certain), (FindingKind::StoreToGlobal, Certainty::Suspect)]
    );

    let crashed = report.threads().next().unwrap();
    assert!(crashed.has_crashed() && crashed.stack_is_whole());
    let blamed: Vec<_> = crashed.stack().filter(|frame| frame.is_blamed).map(|frame| frame.place.function).collect();
    assert_eq!(blamed, ["price_of"]);
    let open = crashed.rings().flat_map(|ring| ring.calls()).filter(|call| call.end == CallEnd::Open);
    assert_eq!(open.map(|call| call.place.function).collect::<Vec<_>>(), ["serve", "handle_order", "price_of"]);
}

#[test]
fn gaps_spans_and_threads_without_a_ring() {
    let wrapped = read(&Sandbox::with_core("gcc", "scenarios/wrapped_ring.c"));
    assert_agrees_with_json(&wrapped);
    let gaps: Vec<_> = wrapped.threads().flat_map(|thread| thread.rings()).flat_map(|ring| ring.gaps()).collect();
    assert_eq!(gaps[0].reason, GapReason::SlowCallsOnly);

    let marked = read(&Sandbox::with_core("gcc", "programs/marks.c"));
    assert_agrees_with_json(&marked);
    assert_eq!(marked.threads().next().unwrap().rings().count(), 2);

    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/scenarios/null_write.c -o program");
    sandbox.crash("./program");
    let plain = read(&sandbox);
    assert_agrees_with_json(&plain);
    assert_eq!(plain.threads().flat_map(|thread| thread.rings()).count(), 0);
    assert_eq!(plain.diagnostics().map(|note| note.code).collect::<Vec<_>>(), ["no-rings"]);
}

#[test]
fn the_later_runs_of_why_and_the_frames_of_python() {
    let python = "/usr/bin/python3";
    let report = read_bundle_of(&with_shop(python), "why", &format!("{python} bugs.py overwritten"));
    assert_agrees_with_json(&report);
    let cause = report.findings().next().unwrap();
    assert_eq!((cause.kind, cause.certainty), (FindingKind::Overwritten, Certainty::Certain));
    let write = &cause.evidence[0];
    assert_eq!(write.interpreted_caller.unwrap().function, "rearrange");
    let run = report.runs().find(|run| Some(run.number) == write.run).unwrap();
    assert!(run.number > 1, "{run:?}");
    let stack: Vec<_> = report.threads().next().unwrap().stack().collect();
    assert!(stack.iter().any(|frame| frame.language == Some("python")));
    assert!(stack.iter().any(|frame| frame.is_in_interpreter));
    assert!(!stack.iter().find(|frame| frame.is_blamed).unwrap().is_in_interpreter);
}

#[test]
fn the_process_that_sent_the_fatal_signal() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -w -pthread $DATA/hangs/processes.c -o program");
    let report = read_bundle_of(&sandbox, "run --record", "./program watchdog");
    assert_agrees_with_json(&report);
    let [sender] = report.other_processes().collect::<Vec<_>>()[..] else { panic!("{}", report.text()) };
    assert!(sender.sent_signal && sender.program.unwrap().ends_with("/program"), "{sender:?}");
    assert!(report.threads().any(|thread| thread.pid() == Some(sender.pid) && !thread.has_crashed()));
}

#[test]
fn a_lead_is_kept_apart_from_the_findings() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -w -pthread $DATA/history/heap.c -o program");
    let report = read_bundle_of(&sandbox, "run --record", "./program walked_back");
    assert_agrees_with_json(&report);
    assert!(report.leads().any(|lead| lead.kind == FindingKind::UseAfterFree), "{}", report.text());
    assert!(report.findings().all(|finding| finding.kind != FindingKind::UseAfterFree));
}

/// The library exports the model's own enums, so a rename there would break its users.
#[test]
fn the_released_variants_keep_their_names_and_words() {
    let snake_case = |name: &str| {
        let spell = |letter: char| if letter.is_uppercase() { format!("_{letter}") } else { letter.into() };
        name.chars().map(spell).collect::<String>()[1..].to_lowercase()
    };
    macro_rules! assert_words {
        ($name:ident: $($variant:ident)*) => {
            $(assert_eq!(coretrace::$name::$variant.to_string(), snake_case(stringify!($variant)));)*
        };
    }
    assert_words!(Certainty:
        Certain Suspect
    );
    assert_words!(FindingKind:
        SanitizerError StackOverflow FailedAssertion UncaughtException Panic UseAfterFree DoubleFree FailedLibcCheck
        UnloadedLibrary UnmappedMemory TruncatedFile Deadlock UnreleasedLock LostWakeUp FailedCall ThrowSite
        NullPointer BadPointer BadDivision StoreToGlobal LaterFault HeapDamage BadRelease OverrunArray StoreToField DataRace
        OverwrittenLibrary HeapOverflow Overwritten Uninitialised UseAfterReturn EarlierPanic PureVirtualCall Terminated
        MissingInstruction Trap GlobalLifetime EndlessLoop EndlessWait OutOfMemory OutOfDescriptors ClosedDescriptor
        RecorderFault
    );
    assert_words!(CallStart:
        Observed BeforeRing InGap Resumed Unrecorded
    );
    assert_words!(CallEnd:
        Observed Open Unwound Unseen Later TailCall Suspended Lost
    );
    assert_words!(GapReason:
        Overwritten SlowCallsOnly Missing Paused Unattributed Dropped
    );
    assert_words!(FoundBy:
        Registers Cfi SignalFrame BadCall FramePointer Ring TailCall
    );
}
