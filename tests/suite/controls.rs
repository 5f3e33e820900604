//! The controls of coretrace.h.

use serde_json::json;

use crate::harness::Sandbox;
use crate::harness::trace::Extracted;

pub fn crash(sandbox: &Sandbox, command: &str) -> Extracted {
    sandbox.crash(command);
    sandbox.report("extract core -o trace.pftrace -o t.txt")
}

#[test]
fn a_pause_is_a_gap_that_outer_calls_outlive() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    let found = crash(&sandbox, "./program pause");
    assert_eq!(
        (found.trees(), found.gaps(), found.notes()),
        (vec!["main(before pausing resuming(after) touch)".into()], vec!["paused"], vec![])
    );
    let marks: Vec<_> = found.slices().skip(2).take(2).map(|slice| slice.args.clone()).collect();
    assert_eq!(marks[0], json!({"start": "observed", "end": "lost"}));
    // If it lasted long enough to be a slow call, its start is known.
    assert!(marks[1] == json!({"start": "in_gap", "end": "observed"}) || marks[1].is_null());
    crate::viewers::assert_loads(&sandbox, &found);
    let paused = crash(&sandbox, "./program paused");
    assert_eq!(
        (paused.trees(), paused.gaps(), paused.notes()),
        (vec!["main(before pausing touch)".into()], vec!["paused"], vec![])
    );
}

#[test]
fn an_ignored_thread_and_an_excluded_function_have_no_calls() {
    for compiler in ["gcc", "clang"] {
        assert_eq!(
            crash(&Sandbox::with_program(compiler, "programs/controls.c"), "./program ignore").trees(),
            ["main(after touch)"]
        );
    }
}

#[test]
fn a_resized_ring_keeps_its_newest_events() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    for (before, size, kept) in
        [(100, 4 << 20, [100, 50_000]), (40_000, 4 << 20, [32_767, 50_000]), (100, 4096, [0, 127])]
    {
        for folder in ["", "."] {
            let found = crash(
                &sandbox,
                &format!("env CORETRACE_SLOW_US=0 CORETRACE_DIR={folder} ./program resize {before} {size}"),
            );
            let count = |found: &Extracted| {
                ["before", "after"]
                    .map(|name| found.slices().filter(|slice| slice.name == name && slice.args.is_null()).count())
            };
            assert_eq!((count(&found), found.notes(), found.reported_threads().len()), (kept, vec![], 1));
        }
        assert_eq!(sandbox.report("extract *.ctr").recorded_events(), sandbox.extract().recorded_events());
        sandbox.run("rm *.ctr");
    }
}

#[test]
fn a_snapshot_while_the_program_runs_on() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    sandbox.run("prlimit --fsize=100000 ./program limited");
    assert_eq!(sandbox.run("./program snapshot; ls"), "all.ctr\nprogram\nshort.ctr\n");
    let all = sandbox.report("extract all.ctr");
    assert!(all.trees().contains(&"main(request(before nap after) request(before nap after))".into()));
    assert_eq!((all.notes(), all.reported_threads().len(), &all.report["time_is_stamped"]), (vec![], 2, &true.into()));
    assert_eq!(sandbox.report("extract short.ctr").report["window_ns"], 5_000_000);
}
