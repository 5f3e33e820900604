//! funtrace's rings and files, on a stand-in recorder with the same layout.

use serde_json::{Value, json};

use crate::building::NULL_WRITE;
use crate::harness::trace::{Extracted, last_chain, spell};
use crate::harness::{Sandbox, assert_mentions};
use crate::scenarios::Scenario;
use crate::viewers::assert_loads;

pub const PG: &str = "gcc -fprofile -mfentry -minstrument-return=call";

impl Sandbox {
    pub fn with_stand_in(flags: &str) -> Self {
        let sandbox = Self::new();
        sandbox.run(&format!("g++ -O1 {flags} -c $DATA/funtrace/stand_in.cpp -o stand_in.o"));
        sandbox
    }

    pub fn build_for_funtrace(&self, mode: &str, source: &str) {
        self.run(&format!("{mode} -O2 -g -c $DATA/{source} -o program.o; g++ program.o stand_in.o -o program"));
    }
}

fn check_mode(mode: &str, environment: &str) {
    let sandbox = Sandbox::with_stand_in("-g");
    let check = |name: &&str| {
        let scenario = Scenario::named(name);
        sandbox.build_for_funtrace(mode, &scenario.path);
        sandbox.crash(&format!("env {environment} ./program"));
        scenario.faults(sandbox.extract(), &["calls", "open", "signal"])
    };
    let names = [
        "null_write.c",
        "wrapped_ring.c",
        "null_call.c",
        "tail_call.c",
        "exited_thread.c",
        "own_handler.c",
        "long_jump.c",
        "smashed_stack.c",
        "stack_overflow.c",
        "caught_exception.cpp",
        "untraced_catcher.cpp",
    ];
    assert_eq!(names.iter().flat_map(check).collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn gcc_pg() {
    check_mode(PG, "");
}

#[test]
fn gcc_instrument_functions() {
    check_mode("gcc -finstrument-functions", "GUARDED=1");
}

#[test]
fn clang_instrument_functions() {
    check_mode("clang -finstrument-functions-after-inlining", "");
}

#[test]
fn clang_xray() {
    check_mode("clang -fxray-instrument -fxray-instruction-threshold=1", "");
}

#[test]
fn the_layout_comes_from_dwarf_or_is_checked() {
    for (flags, link, trees, notes) in [
        ("-g -DSHIFTED", "", &[NULL_WRITE][..], &[][..]),
        ("", "-no-pie", &[NULL_WRITE], &[]),
        ("", "-fuse-ld=lld", &[NULL_WRITE], &[]),
        ("-DSHIFTED", "", &[], &["ring-damaged"]),
    ] {
        let sandbox = Sandbox::with_stand_in(flags);
        sandbox.run(&format!(
            "{PG} -O2 -g -c $DATA/scenarios/null_write.c; g++ {link} null_write.o stand_in.o -o program"
        ));
        sandbox.crash("./program");
        sandbox.run("mv program moved");
        let found = sandbox.report("extract core moved");
        assert_eq!(
            (found.trees(), &*found.notes()),
            (trees.iter().map(|tree| tree.to_string()).collect(), notes),
            "{flags} {link}"
        );
    }
}

fn traps() -> (Sandbox, impl Fn(&Sandbox, &str) -> Extracted) {
    let sandbox = Sandbox::with_stand_in("-g");
    sandbox.build_for_funtrace(PG, "funtrace/traps.c");
    (sandbox, |sandbox: &Sandbox, which: &str| {
        sandbox.crash(&format!("./program {which}"));
        sandbox.report("extract core program -o trace.pftrace")
    })
}

#[test]
fn awkward_states() {
    let (sandbox, crash) = traps();
    let marks = |found: &Extracted, name: &str| -> Vec<Value> {
        found
            .slices()
            .filter(|slice| slice.name == name)
            .map(|slice| json!([slice.args["start"], slice.args["end"]]))
            .collect()
    };
    let paused = crash(&sandbox, "paused");
    assert_eq!((paused.notes(), marks(&paused, "touch")), (vec!["tracing-paused"], vec![json!(["in_gap", "open"])]));
    assert_eq!(marks(&paused, "step").len(), 1);

    let jumped = crash(&sandbox, "jump");
    assert_eq!(jumped.trees(), ["main(step jump_away step touch)"]);
    assert_eq!(marks(&jumped, "jump_away"), [json!(["observed", "tail_call"])]);

    let torn = crash(&sandbox, "torn");
    assert!(torn.slices().skip(1).all(|slice| slice.name == "step") && torn.slices().count() > 32_000);
    assert_eq!((torn.notes(), marks(&torn, "main")), (vec![], vec![json!(["before_ring", "open"])]));

    let left = crash(&sandbox, "left");
    assert_eq!(
        (left.trees(), &left.report["threads"][1]["exited"]),
        (vec!["main(step touch)".into(), "leave(step)".into()], &true.into())
    );
}

#[test]
fn calls_that_began_before_the_first_event() {
    let sandbox = Sandbox::with_stand_in("-g");
    for mode in [PG, "clang -fxray-instrument -fxray-instruction-threshold=1"] {
        sandbox.build_for_funtrace(mode, "funtrace/traps.c");
        sandbox.crash("./program late");
        let found = sandbox.extract();
        assert_eq!(found.notes(), [""; 0]);
        assert_eq!(
            found.slices().find(|slice| slice.name == "start_late").unwrap().args["start"],
            "before_ring",
            "{mode}"
        );
        assert!(found.trees()[0].contains("start_late(step) touch"), "{:?}", found.trees());
    }
}

#[test]
fn a_forked_child_is_matched_by_its_thread_pointer() {
    let (sandbox, _) = traps();
    sandbox
        .run("gdb -nx -batch -ex 'set follow-fork-mode child' -x $ROOT/tests/tools/gdb_crash.py --args ./program fork");
    let found = sandbox.extract();
    assert_eq!(
        (found.reported_threads().len(), spell(&found.threads[&found.report["pid"].as_u64().unwrap()])),
        (1, "main(step touch)".into())
    );
}

#[test]
fn scheduler_events_become_states_and_names() {
    let (sandbox, crash) = traps();
    let found = crash(&sandbox, "sched");
    assert_eq!(found.report["threads"][0]["name"], "my name");
    for trace in ["trace.json", "trace.pftrace"] {
        let rows = sandbox.perfetto(trace, &["select group_concat(substr(name, 1, 7)) states from (select name from slice where category = 'state' order by ts)"]);
        assert_eq!(rows, [json!([{"states": "sleepin,runnabl,running"}])]);
    }
    assert_loads(&sandbox, &found);
    sandbox.run("coretrace extract core --last all -o again.raw");
    assert_eq!(sandbox.report("extract again.raw").events.iter().filter(|event| event["cat"] == "state").count(), 6);
}

#[test]
fn raw_files_with_several_snapshots() {
    let (sandbox, crash) = traps();
    crash(&sandbox, "snapshots");
    assert_mentions(
        &sandbox.run("coretrace extract funtrace.raw --list-snapshots"),
        &["0: 1 threads", "1: 1 threads, 65536 events, of `stand-in`"],
    );
    assert_eq!(sandbox.report("extract funtrace.raw --snapshot 0").trees(), ["main(step)"]);
    let last = sandbox.report("extract funtrace.raw");
    assert_eq!(last.notes(), ["module-unverified", "more-snapshots"]);
    assert_eq!(
        (last.slices().count() > 32_000, last_chain(last.threads.values().next().unwrap())),
        (true, "jump_away".into())
    );
    assert_mentions(
        &sandbox.refusal("coretrace extract funtrace.raw --snapshot 2"),
        &["2 snapshots", "--list-snapshots"],
    );
    sandbox.run("head -c -5000 funtrace.raw >cut.raw");
    assert!(sandbox.report("extract cut.raw").notes().contains(&"input-cut"));
}

#[test]
fn raw_files_from_our_recorder_read_back_and_follow_substitutions() {
    for compiler in ["gcc", "gcc -no-pie", "clang -fuse-ld=lld"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("mkdir old; cp $DATA/scenarios/null_write.c old; coretrace cc {compiler} -O2 -g $PWD/old/null_write.c -o old/program"));
        sandbox.crash("old/program");
        sandbox.run("coretrace extract core -o out.raw; mv old new");
        assert_eq!(sandbox.report("extract out.raw").notes(), ["module-missing"]);
        sandbox.write("substitute-path.json", "\u{feff}[\r\n  [\"/old/\", \"/new/\"],\r\n]\r\n");
        assert_eq!(sandbox.report("extract out.raw").trees(), [NULL_WRITE]);
        let trace: Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
        let place = &trace["file_info"]["functions"]["store (null_write.c:7)"];
        assert_eq!(
            trace["file_info"]["files"][place[0].as_str().unwrap()],
            json!([sandbox.run("cat new/null_write.c"), 9])
        );
        sandbox.write("substitute-path.json", "[\"/old/\", \"/new/\"]");
        assert_mentions(&sandbox.refusal("coretrace extract out.raw"), &["substitute-path.json", "line 1"]);
    }
}

#[test]
fn empty_rings_are_explained() {
    let sandbox = Sandbox::with_stand_in("-g");
    sandbox.build_for_funtrace("gcc", "scenarios/null_write.c");
    sandbox.crash("./program");
    assert_eq!(sandbox.extract().notes(), ["rings-empty"]);
    sandbox.run("echo sleds >map; objcopy --add-section xray_instr_map=map program");
    assert_mentions(&sandbox.extract().report["diagnostics"].to_string(), &["patch_premain=true"]);
}

#[test]
fn a_thread_that_started_late_has_lost_no_history() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/named_thread.c");
    sandbox.run("coretrace extract core --last all -o saved.raw");
    assert_eq!(sandbox.report("extract saved.raw").gaps(), [""; 0]);
}
