//! Tail calls, which gcc's hooks on x86-64 leave in the program. The scenarios have the simple cases.

use crate::harness::trace::last_chain;
use crate::harness::{Sandbox, assert_mentions};
use crate::scenarios::{EVERYTHING, Scenario};

/// Counting takes every hook through its C version.
const SETTINGS: [&str; 3] = ["", "CORETRACE_CLOCK=sampled", "CORETRACE_COUNTS=."];

#[test]
fn an_endless_chain_is_folded_and_its_start_is_kept() {
    let sandbox = Sandbox::with_program("gcc", "programs/tail_chain.c");
    for setting in SETTINGS {
        sandbox.crash(&format!("env {setting} ./program cycle"));
        let found = sandbox.extract();
        assert!(found.trees()[0].ends_with("even(odd) even(odd) even))"), "{setting}");
        assert_eq!((&found.stack()[..3], found.notes()), (&["even", "count_down", "main"][..], vec![]), "{setting}");
        assert!(sandbox.run("coretrace extract core program -o out.txt").lines().count() < 40, "{setting}");

        sandbox.crash(&format!("env {setting} ./program long"));
        assert_eq!(sandbox.extract().trees(), ["main(a(b(c(d(e(f(g(h i j crash))))))))"], "{setting}");
    }
}

#[test]
fn a_call_that_jumped_is_on_the_stack_with_the_line_of_its_jump() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/tail_call_into_libc.c");
    assert_eq!(sandbox.extract().stack()[1..5], ["copy", "respond", "serve", "main"]);
    let report = sandbox.run("coretrace extract core program -o out.txt -o saved.ctb");
    assert_mentions(
        &report,
        &["tail call", "tail_call_into_libc.c:6", "tail_call_into_libc.c:7", "tail_call_into_libc.c:10"],
    );
    assert_eq!(sandbox.report("extract saved.ctb").stack(), sandbox.extract().stack());
}

#[test]
fn every_form_of_jump_and_return() {
    let scenario = Scenario::named("tail_call_kinds.c");
    for options in [
        "-Os",
        "-fPIC -fno-plt",
        "-static",
        "-fcf-protection",
        "-mtune=k8",
        "-mfunction-return=thunk -mindirect-branch=thunk",
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("coretrace cc gcc -O2 -g {options} $DATA/{} -o program", scenario.path));
        for setting in ["", SETTINGS[2]] {
            sandbox.crash(&format!("env {setting} ./program"));
            let found = sandbox.extract();
            let unseen =
                found.slices().filter(|slice| slice.args["end"] == "tail_call").map(|slice| slice.name.as_str());
            assert_eq!(
                unseen.collect::<Vec<_>>().join(" "),
                "measure measure through sort measure measure",
                "{options} {setting}"
            );
            assert_eq!(scenario.faults(found, EVERYTHING), [""; 0], "{options} {setting}");
        }
    }
}

#[test]
fn signals_in_the_middle_of_tail_calls_leave_every_call_whole() {
    let sandbox = Sandbox::with_program("gcc", "programs/tail_chain.c");
    for setting in SETTINGS {
        sandbox.crash(&format!("env CORETRACE_RING_SIZE=32M {setting} ./program timer"));
        let found = sandbox.extract();
        // A handler can come between a sampled clock's reading and its use, which makes several events late.
        assert!(found.notes().iter().all(|&note| setting == SETTINGS[1] && note == "clock-stepped"), "{setting}");
        assert!(found.slices().filter(|slice| slice.name == "on_tick").count() > 10);
        let broken = found.slices().find(|slice| slice.args["end"] == "unwound" || slice.args["start"] == "unrecorded");
        assert_eq!(broken.map(|slice| (&slice.name, &slice.args)), None, "{setting}");
        assert_eq!(last_chain(found.threads.values().next().unwrap()), "main under_timer crash");
    }
}
