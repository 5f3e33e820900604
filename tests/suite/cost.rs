//! What keeps `record` and `run` cheap: the modules that stay unpatched, the ring files' room, and repeated crashes.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};
use crate::run::run;

fn has_calls(report: &Value) -> bool {
    report["threads"][0]["stack"].as_array().unwrap().iter().any(|frame| !frame["elapsed_ns"].is_null())
}

fn notes(report: &Value) -> String {
    report["diagnostics"].to_string()
}

#[test]
fn an_installed_program_is_patched_only_as_the_command_or_by_name() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir -p usr/bin usr/share build/bin; gcc -O0 -g $DATA/scenarios/null_write.c -o usr/bin/tool; cp usr/bin/tool build/bin/test");
    let report = |arguments: &str| run(&sandbox, &format!("--record {arguments}")).1.remove(0);
    for arguments in ["usr/bin/tool", "sh -c 'build/bin/test; true'", "--module tool sh -c 'usr/bin/tool; true'"] {
        assert!(has_calls(&report(arguments)), "{arguments}");
    }
    let of_tool = report("sh -c 'usr/bin/tool; true'");
    assert!(!has_calls(&of_tool));
    assert_eq!(of_tool["threads"][0]["stack"][0]["line"], report("usr/bin/tool")["threads"][0]["stack"][0]["line"]);
    assert_mentions(&notes(&of_tool), &["Left unpatched: tool", "--module"]);
}

#[test]
fn a_tool_has_a_ring_file_only_once_it_loads_code_that_is_patched() {
    let sandbox = Sandbox::new();
    sandbox.write("own.c", "#include <signal.h>\nint own(void) { return raise(SIGKILL) + 1; }");
    sandbox.write("load.py", "import ctypes; ctypes.CDLL('./own.so').own()");
    sandbox.run("gcc -O0 -g -shared -fPIC own.c -o own.so");
    let files =
        sandbox.run("coretrace run --record -- sh -c 'sh -c \"ls \\$CORETRACE_DIR; true\" >all; true'; cat all");
    assert_eq!(files.matches(".ctr").count(), 2, "the command's two shells have one, and `ls` none: {files}");
    let (_, reports) = run(&sandbox, "--record sh -c '/usr/bin/python3 load.py; false'");
    assert_eq!(reports[0]["signal"]["name"], "SIGKILL");
    assert_mentions(&sandbox.run("coretrace extract out/*.ctb -o calls.txt >report; cat calls.txt"), &["own"]);
}

#[test]
fn idle_threads_take_no_room_in_the_ring_file_and_a_busy_one_does() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -pthread $DATA/programs/crowd.c -o crowd");
    let (_, reports) = run(&sandbox, "--record ./crowd");
    let taken: u32 = text(&sandbox.read("taken")).split('\t').next().unwrap().parse().unwrap();
    assert!(taken < 50, "{taken} MiB");
    assert_mentions(&notes(&reports[0]), &["had made too few calls"]);
    assert_mentions(&sandbox.run("coretrace extract out/*.ctb -o calls.txt >report; cat calls.txt"), &["late_work"]);
}

#[test]
fn repeats_of_a_signature_are_counted() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -g $DATA/scenarios/null_write.c -o crash");
    let script = "for i in $(seq 9); do ./crash; done; cp crash other; ./other";
    let output = sandbox.attempt(&format!("ulimit -c 0; coretrace run --out out sh -c '{script}'"));
    assert_eq!(text(&output.stdout).matches("==== signature").count(), 6);
    assert_mentions(&text(&output.stderr), &["came 9 times; the first 5 are reported"]);
    assert_eq!(sandbox.run("ls out/crash*.ctb | wc -l"), "5\n");
}

#[test]
fn a_large_module_is_switched_too() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "sed 's/^    printf(.*/    __builtin_trap();/' $DATA/harmless/large_module_switched.c >a.c; gcc -O2 -g a.c",
    );
    let (_, reports) = run(&sandbox, "--record --budget 0.1% ./a.out");
    assert_eq!(reports[0]["switched_functions"][0]["function"], "hot");
    assert!(!notes(&reports[0]).contains("budget-exceeded"));
}

#[test]
fn a_budget_that_may_change_no_code_says_so() {
    let sandbox = Sandbox::new();
    let confining = r#"void confine(long what) { __asm__ volatile("syscall" : : "a"(157), "D"(what)); }"#;
    sandbox.write("confine.c", confining);
    sandbox.run("sed 's/^    printf(.*/    __builtin_trap();/; /skip/d' $DATA/harmless/large_module_switched.c >a.c");
    sandbox.run("gcc -O2 -g a.c confine.c");
    assert_mentions(&notes(&run(&sandbox, "--record --budget 0.1% ./a.out").1[0]), &["budget-exceeded"]);
}

#[test]
fn planning_a_large_program_shows_progress_only_at_a_terminal() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $DATA/harmless/large_module_switched.c -o large");
    let piped = sandbox.run(
        "mkdir first second; TERM=xterm TMPDIR=$PWD/first XDG_CACHE_HOME=$PWD/first coretrace record ./large 2>&1",
    );
    assert_eq!(piped, sandbox.run("./large"));
    let shown = sandbox.run(
        "TERM=xterm TMPDIR=$PWD/second XDG_CACHE_HOME=$PWD/second script -qec 'coretrace record ./large' /dev/null",
    );
    assert_mentions(&shown, &["planning the patches for large"]);
}
