//! Hangs that a test runner or someone else ends with SIGKILL.

use std::time::Instant;

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};
use crate::run::run;

fn assert_deadlock(report: &Value, certainty: &str) {
    let finding = &report["findings"][0];
    assert_eq!((&finding["kind"], &finding["certainty"]), (&"deadlock".into(), &certainty.into()), "{report}");
    assert_mentions(finding["message"].as_str().unwrap(), &["`alice`", "`bob`", "transfer"]);
    assert_eq!((&report["signal"]["name"], report["deadlocks"][0].as_array().unwrap().len()), (&"SIGKILL".into(), 2));
}

#[test]
fn a_kill_from_outside_has_its_deadlock_and_its_time_from_the_ring_file() {
    let sandbox = Sandbox::with_program("gcc", "programs/stuck.c");
    let started = Instant::now();
    let (mut running, line) = sandbox.start("coretrace run --json --out out ./program", "stuck");
    let stuck = Instant::now();
    // Any work will do to let time pass.
    sandbox.run("gcc -O2 $DATA/programs/stuck.c -o plain");
    let least = stuck.elapsed();
    sandbox.run(&format!("kill -9 {}", &line["stuck ".len()..]));
    let report: Value = serde_json::from_str(&running.await_line("version")).unwrap();
    assert_deadlock(&report, "suspect");
    let mut threads = report["threads"].as_array().unwrap().iter();
    let silent = threads.find(|thread| !thread["wait"].is_null()).unwrap()["silent_ns"].as_u64().unwrap();
    assert!((least.as_nanos() * 99 / 100..started.elapsed().as_nanos()).contains(&silent.into()), "{silent} {least:?}");
    let printed = sandbox.run("coretrace extract out/*.ctb -o calls.txt");
    assert_mentions(&printed, &["#0 transfer", "It waits in pthread_mutex_lock"]);
    assert!(!printed.contains('≥'), "{printed}");
}

/// The second shell stands for a runner that kills a test and exits at once, unseen by the preloaded library.
#[test]
fn a_process_that_is_killed_as_the_command_ends_is_always_reported() {
    let sandbox = Sandbox::with_program("gcc", "programs/stuck.c");
    sandbox.run("mkfifo line");
    for round in 0..12 {
        let (_, reports) = run(&sandbox, "--no-preload sh -c './program >line & read word <line; kill -9 $!'");
        assert_eq!((reports.len(), &reports[0]["findings"][0]["kind"]), (1, &"deadlock".into()), "round {round}");
    }
}

#[test]
fn a_hang_without_a_recorder_is_read_before_the_kill() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/programs/stuck.c -o plain");
    let (_, reports) = run(&sandbox, "timeout -s KILL 3 sh -c './plain; true'");
    assert_eq!(reports.len(), 1);
    assert_deadlock(&reports[0], "certain");
    let (_, reports) = run(&sandbox, "unshare -Urpf timeout 3 ./plain");
    assert_eq!((reports.len(), &reports[0]["findings"][0]["kind"]), (1, &"deadlock".into()));
    let (_, reports) = run(&sandbox, "--timeout 2 sh -c './plain & while :; do :; done'");
    assert_eq!(reports.len(), 2);
    let said = text(&sandbox.attempt("coretrace run sh -c 'kill -ALRM $$'").stderr);
    assert_mentions(&said, &["died of SIGALRM, and could not be read"]);
    let (code, reports) = run(&sandbox, "--timeout 1 sh -c 'sleep 1000; true'");
    assert_eq!((code, reports.len(), &reports[0]["command"]), (Some(124), 1, &"sleep 1000".into()));
}

#[test]
fn a_googletest_project_under_ctest_gives_two_reports() {
    for wrapper in ["", "coretrace cc --wrappers traced g++; export CXX=$PWD/traced/g++;"] {
        let sandbox = Sandbox::new();
        sandbox.write("expected", "test *DeathTest.*\n");
        sandbox.run(&format!("{wrapper} CXXFLAGS='-g -std=c++17' cmake -S $DATA/gtest -B build; cmake --build build"));
        let output = sandbox.attempt("ulimit -c 0; coretrace run --expect expected --out out ctest --test-dir build");
        let printed = text(&output.stdout);
        let (of_ctest, reports) = printed.split_once("\n==== ").unwrap();
        assert_mentions(of_ctest, &["2 tests failed out of 4", "(Timeout)"]);
        let reports: Vec<&str> = reports.split("\n==== ").collect();
        assert_eq!(reports.len(), 2, "{printed}");
        assert_mentions(reports[0], &["Test: Bank.ReadsBalance", "SIGSEGV"]);
        assert_mentions(reports[1], &["Test: Bank.Transfers", "Cause: deadlock", "`alice`"]);
        assert_mentions(&text(&output.stderr), &["1 death as expected"]);
        assert_mentions(
            &sandbox.run("coretrace ci out --out summed; cat summed/junit.xml"),
            &["2 crashes", "\"Bank.Transfers: "],
        );
    }
}
