//! The calls in Intel PT recordings of programs that were built without the recorder. harness/pt makes the recordings.

use iced_x86::FlowControl;
use serde_json::json;

use crate::harness::pt::{Action, Encoding, Entry, TICKS_PER_INSTRUCTION, Timing, writing};
use crate::harness::trace::{Extracted, Slice};
use crate::harness::{Sandbox, assert_mentions};
use crate::scenarios::{EVERYTHING, Scenario};

/// The scenarios that run for millions of instructions.
const TOO_LONG: &[&str] = &["overflow", "null_call", "tail_call_into_libc", "wrapped_ring"];
const TREES: &[&str] = &["calls", "open", "unwound", "name"];

pub fn stepped(compiler: &str, source: &str) -> (Sandbox, Vec<Entry>) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -O2 -g $DATA/{source} -o program"));
    let log = sandbox.single_step("program");
    (sandbox, log)
}

/// The calls of the functions that are named, with spaces between them.
pub fn only(found: Extracted, names: &str) -> Extracted {
    found.keeping(|name| names.split(' ').any(|wanted| wanted == name))
}

fn per_thread() -> Encoding {
    Encoding { is_per_cpu: false, ..Encoding::default() }
}

fn check_scenarios(c: &str, cxx: &str, is_wanted: impl Fn(&str) -> bool, encodings: &[Encoding]) {
    let mut faults = Vec::new();
    for scenario in Scenario::all().iter().filter(|scenario| is_wanted(&scenario.path)) {
        let (sandbox, log) = stepped(scenario.compiler(c, cxx), &scenario.path);
        for encoding in encodings {
            sandbox.record(&log, encoding);
            let found = sandbox.report("extract perf.data");
            let with_gaps = found.rings().filter(|ring| ring["gaps"] != json!([]));
            faults.extend(with_gaps.map(|ring| format!("{}: {}", scenario.path, ring["gaps"])));
            faults.extend(scenario.faults(found, TREES));
        }
        // musl has no build ids and no unwind rules, and the notes on a core say so.
        let kinds = if c.starts_with("musl") { TREES } else { EVERYTHING };
        faults.extend(scenario.faults(sandbox.report("extract perf.data --core core"), kinds));
    }
    assert_eq!(faults.join("\n"), "");
}

fn is_short(path: &str) -> bool {
    !TOO_LONG.iter().any(|name| path.contains(name))
}

#[test]
fn scenarios_by_gcc_give_their_true_trees() {
    let in_pieces = Encoding { timing: Timing::Tsc, sync_period: 100, buffer_size: 328, ..per_thread() };
    check_scenarios("gcc", "g++", is_short, &[in_pieces, Encoding::default()]);
}

#[test]
fn scenarios_by_clang_give_their_true_trees() {
    let restless = Encoding { timing: Timing::Mtc, interrupt_period: 53, ..Encoding::default() };
    check_scenarios("clang", "clang++", is_short, &[restless]);
}

#[test]
fn jumps_and_signals_are_followed_however_the_program_is_linked() {
    let names = ["long_jump", "recursive_jump", "caught_exception", "high_signal_stack"];
    let is_wanted = |path: &str| names.iter().any(|name| path.contains(name));
    for flags in ["-fcf-protection -Wl,-z,ibtplt", "-fno-plt -no-pie -D_FORTIFY_SOURCE=2", "-fuse-ld=lld"] {
        check_scenarios(&format!("gcc {flags}"), &format!("g++ {flags}"), is_wanted, &[Encoding::default()]);
    }
    // A static program's first exception sorts all its unwind rules, which takes a million instructions.
    for compiler in ["gcc -static", "musl-gcc -static"] {
        check_scenarios(compiler, "", |path| is_wanted(path) && path.ends_with(".c"), &[Encoding::default()]);
    }
}

#[test]
fn a_catch_in_a_recursion_endless_tail_calls_cold_parts_and_retpolines_come_out_true() {
    for compiler in ["g++", "g++ -mindirect-branch=thunk -fcf-protection=none", "clang++"] {
        let (sandbox, log) = stepped(compiler, "intel_pt/jumps.cpp");
        sandbox.record(&log, &Encoding::default());
        let found = sandbox.report("extract perf.data");
        assert!(
            found.gaps().is_empty() && found.slices().all(|slice| !slice.name.starts_with("program+")),
            "{compiler}"
        );
        let found = only(found, "main level fail recover ping pong check complain finish");
        let expected =
            "main(level(level(level(level(fail)) recover)) ping(pong) ping(pong) ping check(complain complain) finish)";
        assert_eq!(found.trees(), [expected], "{compiler}");
    }
}

#[test]
fn an_interrupt_after_any_instruction_changes_no_call() {
    let (sandbox, log) = stepped("g++ -Wl,-z,now", "intel_pt/jumps.cpp");
    let trees = |interrupt_period| {
        sandbox.record_unchecked(&log, &Encoding { interrupt_period, ..per_thread() });
        sandbox.report("extract perf.data").trees()
    };
    assert_eq!(trees(1), trees(usize::MAX));
}

#[test]
fn a_longjmp_goes_to_the_level_that_saved_that_place_and_a_trace_may_start_in_a_handler() {
    let (sandbox, log) = stepped("gcc", "intel_pt/two_setjmps.c");
    sandbox.record(&log, &Encoding::default());
    let found = only(sandbox.report("extract perf.data"), "level after");
    assert!(found.trees()[0].starts_with("level(level(level) after) after"), "{:?}", found.trees());

    let kept_from = writing(&log, libc::SIGUSR1 as u64);
    sandbox.record(&log, &Encoding { kept_from, sync_period: 0, ..per_thread() });
    let found = sandbox.report("extract perf.data");
    assert!(!found.gaps().contains(&"missing"));
    assert_eq!(only(found, "main raise on_signal finish").trees(), ["main(raise(on_signal) finish)"]);
}

#[test]
fn a_gap_that_hides_a_second_call_does_not_pass_off_the_first_caller_as_sure() {
    let (sandbox, log) = stepped("gcc", "intel_pt/two_callers.c");
    let overflow = writing(&log, 0) + 5..writing(&log, 0) + 200;
    sandbox.record(&log, &Encoding { overflow, ..per_thread() });
    let found = only(sandbox.report("extract perf.data"), "work");
    assert_eq!(found.slices().last().unwrap().args["caller"], "uncertain");
    let found = sandbox.report("extract perf.data --core core");
    assert_eq!(found.notes(), ["trace-overflowed"]);
    assert_eq!(only(found, "main first work").trees(), ["main(first(work) work)"]);
}

#[test]
fn a_call_through_the_plt_is_a_call_of_the_function_that_was_meant() {
    let (sandbox, log) = stepped("gcc -Wl,-z,lazy", "intel_pt/server.c");
    sandbox.record(&log, &Encoding::default());
    let slices = sandbox.report("extract perf.data").threads.pop_first().unwrap().1;
    let depth = slices.iter().find(|slice| slice.name == "reply").unwrap().depth;
    let callees = |run: &[Slice]| -> Vec<String> {
        let inside = run[1..].iter().take_while(|slice| slice.depth > depth);
        inside.filter(|slice| slice.depth == depth + 1).map(|slice| slice.name.clone()).collect()
    };
    let replies: Vec<_> = slices.chunk_by(|_, next| next.name != "reply").skip(1).map(callees).collect();
    // The dynamic linker runs beside the function that it finds, and only the first time.
    assert_eq!(replies.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
    assert!(replies[0][1] == replies[1][0] && !replies[1][0].starts_with("program"), "{replies:?}");
}

#[test]
fn a_trace_that_starts_in_mid_stack_finds_its_callers() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    let wrapped = Encoding { kept_from: writing(&log, 8) + 50, sync_period: 64, ..Encoding::default() };
    sandbox.record(&log, &Encoding { is_per_cpu: false, ..wrapped.clone() });
    let found = only(sandbox.report("extract perf.data"), "main serve handle parse reply");
    assert_eq!(found.trees(), ["serve(handle(parse reply) handle(parse reply) handle(parse reply))"]);
    let starts: Vec<_> = found.slices().map(|slice| slice.args["start"].as_str().unwrap()).collect();
    assert_eq!(starts[..4], ["before_ring", "before_ring", "before_ring", "observed"]);
    let found = only(sandbox.report("extract perf.data --core core"), "main serve handle");
    assert_eq!(found.trees(), ["main(serve(handle handle handle))"]);

    // Each CPU's ring goes back to another time, and what a thread did on one that has lost it is a gap.
    sandbox.record(&log, &Encoding { sync_period: usize::MAX, interrupt_period: 100, ..wrapped });
    let found = sandbox.report("extract perf.data");
    assert!(found.gaps().contains(&"missing"), "{:?}", found.gaps());
    assert!(only(found, "serve handle reply").trees()[0].ends_with("handle(reply))"));
}

#[test]
fn a_longjmp_to_a_frame_from_before_the_trace_makes_no_staircase() {
    let (sandbox, log) = stepped("gcc -Wl,-z,now", "scenarios/long_jump.c");
    let is_leap = |entry: &Entry| matches!(entry.action, Action::Ran(step, _) if step.flow_control() == FlowControl::IndirectBranch);
    let kept_from = log.iter().rposition(is_leap).unwrap() - 45;
    sandbox.record(&log, &Encoding { kept_from, sync_period: 0, ..per_thread() });
    let found = only(sandbox.report("extract perf.data"), "main protect recover finish");
    assert_eq!(found.trees(), ["main(protect(recover) finish)"]);
}

#[test]
fn an_overflow_is_a_gap_and_only_the_calls_that_must_have_outlasted_it_are_kept() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    let overflow = writing(&log, 2) + 100..writing(&log, 2) + 400;
    sandbox.record(&log, &Encoding { overflow, ..per_thread() });
    let found = sandbox.report("extract perf.data");
    assert_eq!((found.gaps(), found.notes()), (vec!["missing"], vec!["trace-alone", "trace-overflowed"]));
    let found = only(found, "main serve handle");
    assert_eq!(found.trees(), [format!("main(serve({}))", ["handle"; 11].join(" "))]);
    let ends = |slice: &Slice| format!("{} {}", slice.args["start"], slice.args["end"]).replace('"', "");
    let handles: Vec<String> = found.slices().skip(2).take(4).map(ends).collect();
    assert_eq!(handles, ["observed observed", "observed lost", "in_gap observed", "observed observed"]);

    // A short gap in a long call, after which the thread returns to the very place where that call waited.
    let overflow = writing(&log, 2) + 900..writing(&log, 2) + 930;
    sandbox.record(&log, &Encoding { overflow, ..per_thread() });
    let found = only(sandbox.report("extract perf.data"), "main handle parse");
    assert_eq!(found.trees(), [format!("main({})", ["handle(parse)"; 10].join(" "))]);
}

#[test]
fn an_aborted_transaction_is_a_gap_and_the_target_before_it_is_not_believed() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    let instruction =
        |entry: &Entry| if let Action::Ran(instruction, _) = entry.action { Some(instruction) } else { None };
    let is_return = |entry: &Entry| instruction(entry).is_some_and(|each| each.flow_control() == FlowControl::Return);
    let begin = writing(&log, 2) + 1;
    let end = begin + log[begin..].iter().position(is_return).unwrap();
    // The transaction's last return claims to go to the program's entry point.
    let (at, to) = (log.iter().find_map(instruction).unwrap().ip(), instruction(&log[begin]).unwrap().ip());
    let actions = [Action::Ran(instruction(&log[end]).unwrap(), at), Action::Aborted { at, to }];
    let abort = actions.map(|action| Entry { action, ..log[end] });
    let encoding = Encoding { interrupt_period: usize::MAX, ..per_thread() };
    sandbox.record_unchecked(log[..end].iter().chain(&abort).chain(&log[begin..]), &encoding);
    let found = sandbox.report("extract perf.data");
    assert_eq!(found.gaps(), ["missing"]);
    // The gap cuts the second request in two.
    let handles = format!("handle(reply) handle {}", ["handle(reply)"; 9].join(" "));
    assert_eq!(only(found, "_start main handle reply").trees(), [format!("_start(main({handles}))")]);

    // No packet tells of the direct call before this abort, but the CPU still expects its return.
    let is_call = |entry: &Entry| instruction(entry).is_some_and(|each| each.flow_control() == FlowControl::Call);
    let inside = begin + log[begin..].iter().position(is_call).unwrap() + 1;
    let at = instruction(&log[inside]).unwrap().ip();
    let abort = [Entry { action: Action::Aborted { at, to: at }, ..log[inside] }];
    sandbox.record_unchecked(log[..inside].iter().chain(&abort).chain(&log[inside..]), &encoding);
    assert_eq!(sandbox.report("extract perf.data").notes(), ["trace-alone"]);
}

#[test]
fn snapshots_that_overlap_give_each_call_once() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    sandbox.record(&log, &Encoding { buffer_size: 1000, overlaps: true, sync_period: 128, ..per_thread() });
    let found = sandbox.report("extract perf.data");
    assert_eq!((found.gaps().len(), found.slices().filter(|slice| slice.name == "checksum").count()), (0, 100));
}

#[test]
fn times_are_as_true_as_the_packets_allow_and_estimates_say_so() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    // From one request's value to the next. The first binds `memset`, and the last comes after `drop_buffer`.
    let true_ns = (writing(&log, 3) - writing(&log, 2)) as i64 * TICKS_PER_INSTRUCTION as i64 / 2;
    for (timing, tolerance) in [(Timing::Cyc, 0), (Timing::Mtc, 320), (Timing::Tsc, true_ns / 4)] {
        sandbox.record(&log, &Encoding { timing, interrupt_period: usize::MAX, sync_period: 40, ..per_thread() });
        let found = sandbox.report("extract perf.data");
        let marks = found.report["threads"][0]["last_marks"].as_array().unwrap();
        let times: Vec<i64> = marks.iter().map(|mark| mark["time_ns"].as_i64().unwrap()).collect();
        assert!(
            times[1..9].windows(2).all(|pair| (pair[1] - pair[0] - true_ns).abs() <= tolerance),
            "{times:?}, {true_ns}"
        );
        // A direct call writes no packet.
        assert!(found.slices().filter(|slice| slice.name == "parse").all(|slice| slice.args["time"] == "estimated"));
    }
    sandbox.record(&log, &Encoding { timing: Timing::None, ..per_thread() });
    let found = sandbox.report("extract perf.data");
    assert!(found.notes().contains(&"clock-unknown"));
    assert_eq!(only(found, "main handle").trees(), [format!("main({})", ["handle"; 10].join(" "))]);
}

#[test]
fn ptwrite_values_are_marks() {
    let (sandbox, log) = stepped("gcc", "intel_pt/server.c");
    sandbox.record(&log, &Encoding::default());
    assert_eq!(sandbox.run("HOME=$PWD perf script --itrace=w | grep -c payload").trim(), "10");
    let expected: Vec<String> = (1..=10).map(|number| format!("ptwrite {number}")).collect();
    assert_eq!(sandbox.report("extract perf.data").marks(), [expected]);
    assert_eq!(sandbox.report("extract perf.data --no-values").marks(), [["ptwrite"; 10]]);
}

#[test]
fn a_library_that_took_the_place_of_another_has_its_own_code_and_names() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "gcc -O2 -g -fPIC -shared -DPLUGIN=first -DROUNDS=1 $DATA/intel_pt/plugins.c -o first.so
         gcc -O2 -g -fPIC -shared -DPLUGIN=second -DROUNDS=9 $DATA/intel_pt/plugins.c -o second.so
         gcc -O2 -g $DATA/intel_pt/plugins.c -o program",
    );
    let log = sandbox.single_step("program ./first.so ./second.so ./first.so");
    let start = |entry: &Entry| match &entry.action {
        Action::Mapped(mapping) if mapping.path.ends_with(".so") => Some(mapping.start),
        _ => None,
    };
    let starts: Vec<u64> = log.iter().filter_map(start).collect();
    assert_eq!(starts, [starts[0]; 3]);
    sandbox.record(&log, &Encoding::default());
    let tree = |options: &str| {
        only(sandbox.report(&format!("extract perf.data {options}")), "main use first second finish").trees()
    };
    let whole = ["main(use(first) use(second) use(first) finish)"];
    assert_eq!(tree(""), whole);
    assert_eq!(tree("--core core"), whole);

    sandbox.run("mkdir kept; mv second.so kept/renamed; cp first.so second.so");
    let report = sandbox.run("coretrace extract perf.data -o out.txt");
    assert_mentions(&report, &["The code of second.so is not at hand", "another build", "--search-dir"]);
    assert_eq!(only(sandbox.report("extract perf.data"), "main first finish").trees(), ["main(first first finish)"]);
    assert_eq!(tree("--search-dir kept"), whole);
}

#[test]
fn a_target_that_the_cpu_put_off_does_not_end_a_gap_with_false_calls() {
    let (sandbox, log) = stepped("gcc", "intel_pt/two_callers.c");
    // Without the C library, `main` is entered from missing code, and its first decisions come before that target.
    let is_of_libc =
        |entry: &Entry| matches!(&entry.action, Action::Mapped(mapping) if mapping.path.contains("libc.so"));
    let log: Vec<Entry> = log.into_iter().filter(|entry| !is_of_libc(entry)).collect();
    let encoding = Encoding { timing: Timing::Tsc, interrupt_period: usize::MAX, sync_period: 400, ..per_thread() };
    sandbox.record_unchecked(&log, &encoding);
    assert_eq!(sandbox.report("extract perf.data").notes(), ["trace-alone", "trace-code-missing"]);
}

#[test]
fn code_that_no_file_has_comes_from_the_core_or_is_a_gap() {
    let (sandbox, log) = stepped("gcc", "intel_pt/no_file.c");
    let names = "main read_clock run_made called_back finish";
    // perf cannot read code that was made at run time either, so it checks the trace only up to there.
    let made =
        log.iter().position(|entry| matches!(&entry.action, Action::Mapped(mapping) if mapping.path == "//anon"));
    sandbox.record(&log[..made.unwrap()], &Encoding { has_build_ids: false, ..Encoding::default() });
    // Its build id says that this machine's vDSO is the one that ran.
    sandbox.record_unchecked(&log[..made.unwrap()], &Encoding::default());
    assert!(!sandbox.report("extract perf.data").notes().contains(&"trace-code-missing"));

    sandbox.record_unchecked(&log, &Encoding { has_build_ids: false, ..Encoding::default() });
    let report = sandbox.run("coretrace extract perf.data -o out.txt");
    assert_mentions(
        &report,
        &["The code of [vdso] is not at hand", "Some code that is in no file", "--core", "is used unverified"],
    );
    let found = sandbox.report("extract perf.data");
    assert!(found.gaps().len() >= 2);
    assert_eq!(only(found, "main finish").trees(), ["main(finish)"]);
    let found = sandbox.report("extract perf.data --core core");
    assert_eq!((found.gaps().len(), found.notes().len()), (0, 0));
    assert_eq!(only(found, names).trees(), ["main(read_clock run_made(called_back) finish)"]);
}
