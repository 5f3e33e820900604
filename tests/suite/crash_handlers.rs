//! The first fault is the crash, whatever the program's handler for it does.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};

fn plain(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -g -pthread $DATA/programs/{source} -o program"));
    sandbox
}

fn printed(sandbox: &Sandbox, command: &str) -> String {
    text(&sandbox.attempt(&format!("ulimit -c 0 -t 20; {command} 2>&1")).stdout)
}

#[track_caller]
fn assert_is_the_null_write(report: &str, sequel: &str) {
    assert_mentions(
        report,
        &["SIGSEGV at 0x0: access through a null pointer\n", sequel, "commit wrote", " in commit\n"],
    );
    assert!(!report.contains("forget_slot stored"), "{report}");
}

#[test]
fn run_reports_the_fault_and_then_how_the_process_ended() {
    let sandbox = plain("crash_handlers.c");
    let ways = [
        ("raises", "", "Then the program's handler raised the signal again"),
        ("raises_at_once", "", "Then the program's handler raised the signal again"),
        ("exits", "", "Then the program's handler exited with status 1"),
        ("exits_at_once", "", "Then the program's handler exited with status 2"),
        ("hangs", "--timeout 2", "Then the program's handler ran until the timeout"),
        ("busy", "", "Then SIGABRT"),
    ];
    for (way, options, sequel) in ways {
        let watched = printed(&sandbox, &format!("coretrace run {options} -- ./program {way}"));
        assert_is_the_null_write(&watched, sequel);
        let recorded = printed(&sandbox, &format!("coretrace run --record --budget none {options} -- ./program {way}"));
        assert_is_the_null_write(&recorded, sequel);
        let last_calls = recorded.split("Last calls").nth(1).unwrap().split("\n\n").next().unwrap();
        assert_mentions(last_calls, &["open_journal", "commit [open]"]);
        assert!(!last_calls.contains("dump_state"), "{way}: {recorded}");
    }
}

#[test]
fn a_handler_that_returns_to_the_same_fault_is_no_evidence() {
    let report = printed(&plain("crash_handlers.c"), "coretrace run --record -- ./program returns");
    assert_is_the_null_write(&report, "the fault came again");
    assert!(!report.contains("dump_state"), "{report}");
}

#[test]
fn an_abort_is_the_crash_though_its_handler_exits_or_hangs() {
    let sandbox = plain("crash_handlers.c");
    for recording in ["", "--record"] {
        for (way, sequel) in [("exits_at_once", "exited with status 2"), ("hangs", "ran until the timeout")] {
            let report = printed(&sandbox, &format!("coretrace run {recording} --timeout 2 ./program aborts {way}"));
            assert_mentions(&report, &["\nSIGABRT", sequel, "An assertion failed in main", "count <= 2"]);
        }
        assert!(
            !printed(&sandbox, &format!("coretrace run {recording} ./program aborts survives")).contains("SIGABRT")
        );
    }
}

#[test]
fn a_plain_core_tells_of_a_fault_that_was_raised_again() {
    let sandbox = plain("crash_handlers.c");
    for way in ["raises", "raises_at_once", "on_own_stack"] {
        sandbox.crash(&format!("./program {way}"));
        assert_is_the_null_write(&sandbox.run("coretrace extract core"), "raised the signal again");
    }
}

#[test]
fn time_zero_is_the_fault() {
    let is_from_fault = |report: &str| {
        let report: Value = serde_json::from_str(report).unwrap();
        // The handler sleeps for 300 ms, and the window never reaches back further than the history.
        assert!(report["window_ns"].as_u64().unwrap() < 290_000_000, "{report}");
    };
    let sandbox = plain("crash_handlers.c");
    sandbox.crash("coretrace record -- ./program raises");
    is_from_fault(&sandbox.run("coretrace extract core --last all --json"));
    let rebuilt = Sandbox::with_program("gcc", "programs/crash_handlers.c");
    rebuilt.crash("./program raises_at_once");
    is_from_fault(&rebuilt.run("coretrace extract core --last all --json"));
}

#[test]
fn a_ring_file_stays_when_the_handler_exits() {
    let sandbox = plain("crash_handlers.c");
    let report = printed(
        &sandbox,
        "mkdir rings; CORETRACE_DIR=rings coretrace record -- ./program exits; coretrace extract rings/*",
    );
    assert_mentions(&report, &["SIGSEGV at 0x0", " in commit\n"]);
}

#[test]
fn a_fault_that_was_survived_is_no_crash() {
    let sandbox = plain("crash_handlers.c");
    for options in ["", "--record"] {
        assert_eq!(printed(&sandbox, &format!("coretrace run {options} -- ./program survives; echo $?")), "3\n");
    }
}

#[test]
fn plain_run_reads_a_stack_overflow_in_any_thread() {
    let report = printed(&plain("overflowing_thread.c"), "coretrace run -- ./program");
    assert_mentions(&report, &["stack overflow in descend", "where `work` called `descend`"]);
}

#[test]
fn a_stack_with_no_room_for_the_recorder_is_not_put_down_to_the_program_alone() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -Wl,-z,now -I$DATA/scenarios $DATA/harmless/small_fiber.c -o program");
    let lead = "recording takes up to 1.5 KiB";
    assert_mentions(&printed(&sandbox, "coretrace run --record -- ./program 400"), &["stack overflow", lead]);
    sandbox.crash("./program 128");
    let unrecorded = printed(&sandbox, "coretrace extract core program");
    assert!(unrecorded.contains("stack overflow") && !unrecorded.contains(lead), "{unrecorded}");
}

#[test]
fn an_overflow_that_no_handler_saw_is_not_signed_as_the_first_threads() {
    let report = printed(&plain("overflowing_thread.c"), "coretrace run --record -- ./program handled");
    assert!(report.lines().any(|line| line.starts_with("==== signature") && line.ends_with(": SIGSEGV")), "{report}");
}

#[test]
fn a_fault_in_the_recorder_blames_no_function_of_the_program() {
    let sandbox = plain("wrecked_recorder.c");
    sandbox.crash("coretrace record --budget none -- ./program");
    let report = sandbox.run("coretrace extract core");
    assert_mentions(&report, &["Cause: the recorder faulted (certain)"]);
    assert!(!report.contains(" in innocent\n") && report.matches("Cause:").count() == 1, "{report}");
}
