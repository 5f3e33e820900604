//! CORETRACE_BUDGET: hot functions go off and on while the program runs, and the outputs stay true.

use serde_json::{Value, json};

use crate::harness::trace::{Extracted, Slice, bare};
use crate::harness::{Sandbox, assert_mentions};

/// So small that the programs are over it however busy the machine is.
const BUDGET: &str = "CORETRACE_BUDGET=0.33%";

fn crash(sandbox: &Sandbox, what: &str) -> Extracted {
    sandbox.crash(&format!("env {BUDGET} ./program {what}"));
    sandbox.extract()
}

fn calls<'a>(found: &'a Extracted, name: &str) -> Vec<&'a Slice> {
    found.slices().filter(|slice| slice.name == name).collect()
}

/// Each function that was switched, with whether it was off at the end.
fn switched(found: &Extracted) -> Vec<(&str, bool)> {
    let all = found.report["switched_functions"].as_array().unwrap();
    all.iter().map(|each| (each["function"].as_str().unwrap(), each["off_at_end"] == true)).collect()
}

/// Each call that the trace draws up to the end must have a frame on its thread's stack, in the same order.
#[track_caller]
pub fn assert_agrees_with_stacks(found: &Extracted) {
    let end = found.report["window_ns"].as_u64().unwrap();
    assert!(!switched(found).is_empty() && found.reported_threads()[0]["switched_off"] != json!([]));
    for thread in found.reported_threads() {
        let frames = thread["stack"].as_array().unwrap().iter().rev();
        let mut frames = frames.map(|frame| bare(frame["function"].as_str().unwrap()));
        for slice in found.threads[&thread["tid"].as_u64().unwrap()].iter().filter(|slice| slice.end == end) {
            assert!(frames.any(|frame| frame == slice.name), "{slice:?} is not in {}", thread["stack"]);
        }
    }
}

#[test]
fn a_function_that_was_hot_is_seen_again_and_rare_calls_are_all_kept() {
    for compiler in ["gcc", "clang", "gcc -fPIC -fuse-ld=lld -Wl,--no-relax", "gcc -static"] {
        let sandbox = Sandbox::with_program(compiler, "programs/budget.c");
        for what in ["cooled", "sandboxed"] {
            let found = crash(&sandbox, what);
            assert!(found.trees()[0].ends_with(" hot inner hot die)"), "{compiler} {what}");
            assert!(calls(&found, "hot").len() < 30_000, "{compiler} {what}");
            // The sandbox refuses a switch only if one falls due after it is set up.
            let mut notes = found.notes();
            notes.retain(|&note| (what, note) != ("sandboxed", "budget-exceeded"));
            assert_eq!((switched(&found), notes), (vec![("hot", false)], vec!["functions-switched"]), "{what}");
            assert!(calls(&found, "hot").last().unwrap().args.is_null());
        }
        let found = crash(&sandbox, "rare");
        assert_eq!((calls(&found, "rare").len(), switched(&found)[0].0), (20, "hot"), "{compiler}");

        // The hooks are gone from the code, and not just quiet.
        sandbox.crash(&format!("env {BUDGET} ./program open"));
        let hooks = |file: &str| {
            let pattern = r"(call|jmp) .*(__fentry__|__return__|__cyg_profile|\(%rip\))";
            sandbox.run(&format!("gdb -nx -batch -ex 'disassemble spanning' {file} | grep -cE '{pattern}' || true"))
        };
        assert_ne!(hooks("program"), "0\n");
        assert_eq!(hooks("program core"), "0\n", "{compiler}");
    }
}

#[test]
fn a_call_that_was_open_at_a_switch_is_never_unwound_and_has_only_a_bound() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::with_program(compiler, "programs/budget.c");
        for (what, callee) in [("returned", "inner"), ("on_again", "inner"), ("open", "die"), ("last", "")] {
            let found = crash(&sandbox, what);
            let outer = calls(&found, "spanning")[0];
            // Which bound is drawn depends on how long the machine took to reach the next event.
            let is_cut_back = outer.args["end"] == "later" && what != "open";
            assert!(outer.depth == 1 && (is_cut_back || outer.args["end"] == "unseen"), "{compiler} {what}: {outer:?}");
            assert!(is_cut_back || what != "last", "{compiler}");
            assert_agrees_with_stacks(&found);
            assert!(found.slices().all(|slice| slice.args["end"] != "unwound"), "{compiler} {what}");
            assert_eq!(found.notes(), ["functions-switched"], "{compiler} {what}");
            for slice in calls(&found, callee) {
                let expected = (if is_cut_back { 1 } else { 2 }, &json!("uncertain"));
                assert_eq!((slice.depth, &slice.args["caller"]), expected, "{compiler} {what}");
            }
            assert!(calls(&found, "rare").iter().all(|slice| slice.depth == 1 && slice.args.is_null()));
            let frames = found.report["threads"][0]["stack"].as_array().unwrap();
            let timed =
                |name: &str| frames.iter().any(|frame| frame["function"] == name && !frame["elapsed_ns"].is_null());
            assert!(timed("main") && !timed("spanning"), "{compiler} {what}");
        }
    }
}

#[test]
fn every_output_says_what_was_off_and_findings_allow_for_it() {
    let sandbox = Sandbox::with_program("gcc", "programs/budget.c");
    let found = crash(&sandbox, "global");
    let report = sandbox.run("coretrace extract core program -o t.txt -o t.pftrace -o t.html -o t.ctb");
    assert_mentions(&report, &["The budget switched off choose, ", "The budget had switched off choose"]);
    assert_mentions(&sandbox.run("coretrace extract core --full -o t.txt"), &["Off for the last", "or more: choose."]);
    sandbox.run("grep -q 'choose was off from' t.txt; grep -qa 'choose was off from' t.pftrace");
    sandbox.run("grep -q '~~~ hot functions off' t.txt; grep -q 'hot functions off: program' trace.json");
    sandbox.run("grep -q '\"switched_functions\":\\[{[^]]*\"choose\"' trace.json");
    assert_eq!(sandbox.report("extract t.ctb").report["switched_functions"], found.report["switched_functions"]);

    let mut options = coretrace::Options::default();
    options.last = None;
    let typed = coretrace::extract(sandbox.path("core"), &options).unwrap();
    let spans = typed.threads().flat_map(|thread| thread.rings()).flat_map(|ring| ring.switched_off());
    let spans: Value = spans.map(|span| json!({"start_ns": span.start, "end_ns": span.end})).collect();
    assert!(spans == found.report["threads"][0]["switched_off"] && spans != json!([]), "{spans}");

    sandbox.attempt(&format!("ulimit -c 0; mkdir rings; CORETRACE_DIR=rings {BUDGET} ./program open"));
    let recovered = sandbox.report("extract rings/*");
    assert_eq!(switched(&recovered), [("spanning", true)]);
    assert_eq!(calls(&recovered, "spanning")[0].args["end"], "unseen");
}

#[test]
fn the_setting_is_a_percentage_or_none() {
    let sandbox = Sandbox::with_program("gcc", "programs/budget.c");
    let (on, bad): (&[&str], &[&str]) = (&["functions-switched"], &["recorder-setting"]);
    for (value, notes) in [("1", on), ("0.25%", on), ("none", &[]), ("", &[]), ("0%", bad), ("3%%", bad), ("-1", bad)] {
        sandbox.crash(&format!("env CORETRACE_BUDGET={value} ./program last"));
        assert_eq!(sandbox.extract().notes(), notes, "{value}");
    }
}

/// The differential test checks the program's results. This checks that it really is switched, and what is recorded.
#[test]
fn many_threads_run_the_functions_while_they_are_switched() {
    let sandbox = Sandbox::new();
    sandbox.run("sed 's/^    printf(.*/    if (!wrong) FAULT();/' $DATA/harmless/switched_while_running.c >p.c; coretrace cc gcc -O2 -g p.c -o program");
    let found = crash(&sandbox, "");
    let all = found.report["switched_functions"].as_array().unwrap();
    let is_repeated = |each: &&Value| each["last_off_ns"].as_i64() > each["first_off_ns"].as_i64();
    assert!(all.iter().filter(is_repeated).count() >= 24, "{all:?}");
    assert_eq!(found.notes(), ["functions-switched"]);
    assert_eq!(found.slices().find(|slice| slice.args["end"] == "unwound").map(|slice| &slice.name), None);
}
