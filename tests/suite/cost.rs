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

#[test]
fn installed_libraries_are_patched_in_the_loaders_order_until_their_code_adds_up() {
    let sandbox = Sandbox::new();
    sandbox.write("filler.s", ".text\n.skip 3000000, 0xcc\n.section .note.GNU-stack");
    sandbox.write("main.c", "int one(void), two(void); int main(void) { return *(volatile int *)0 = one() + two(); }");
    sandbox.run(
        "mkdir -p usr/lib usr/share
         for name in one two; do
             echo \"volatile int n; int $name(void) { return n; }\" >$name.c
             gcc -O0 -g -shared -fPIC $name.c filler.s -o usr/lib/lib$name.so
         done
         gcc -O0 -g main.c -Lusr/lib -lone -ltwo -Wl,-rpath,$PWD/usr/lib -o program",
    );
    assert_mentions(&notes(&run(&sandbox, "--record ./program").1[0]), &["Left unpatched: libtwo.so"]);
    let calls = sandbox.run("coretrace extract out/*.ctb -o calls.json >report; cat calls.json");
    assert!(calls.contains("one (one.c") && !calls.contains("two (two.c"), "{calls}");
}

#[test]
fn a_tool_that_can_load_no_plug_in_reads_no_plan_and_still_has_its_history() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "tool.c",
        "#include <stdlib.h>
         __attribute__((noinline)) void drop(void *block) { free(block); __asm__(\"\"); }
         int main(void) { char *volatile block = malloc(40); drop(block); free(block); return 0; }",
    );
    sandbox.run("mkdir -p usr/bin usr/share; gcc -O1 -g tool.c -o usr/bin/tool");
    let opened = sandbox.run(
        "ulimit -c 0; strace -fqq -e openat,execve -o log coretrace record -- sh -c 'usr/bin/tool; true'
         sed -n '/execve(\"usr.bin.tool/,$p' log",
    );
    assert!(
        opened.contains("libcoretrace") && !opened.contains("/plans/") && !opened.contains("/proc/sys/"),
        "{opened}"
    );
    let finding = &run(&sandbox, "--record sh -c 'usr/bin/tool; true'").1[0]["findings"][0];
    assert_mentions(&finding.to_string(), &["double", "drop"]);
}

#[test]
fn a_child_starts_with_the_functions_off_that_its_elder_found_hot() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "server.c",
        "#include <sys/wait.h>\n#include <unistd.h>
         volatile int sink, *nowhere;
         void hot(void) { sink++; }
         void rare(void) { sink++; }
         void serve(int calls) { for (int i = 0; i < calls; i++) hot(); rare(); }
         int main(void) {
             if (!fork()) serve(100000), _exit(0);
             wait(0);
             if (!fork()) serve(10), *nowhere = 1;
             return wait(0) < 0;
         }",
    );
    sandbox.run("gcc -O0 -g server.c -o server");
    let switched = &run(&sandbox, "--record --budget 0.1% ./server").1[0]["switched_functions"];
    assert_eq!((&switched[0]["function"], &switched[1]), (&"hot".into(), &Value::Null));
    assert_mentions(&sandbox.run("coretrace extract out/*.ctb -o calls.txt >report; cat calls.txt"), &["rare"]);
}

/// A thread that is alone reads the clock only at every 64th allocation or release of a hot loop.
#[test]
fn a_release_just_after_a_second_thread_has_started_has_its_true_time() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "late.c",
        "#include <pthread.h>\n#include <stdlib.h>
         char *volatile block;
         void *make(void *unused) { block = malloc(40); return unused; }
         int main(void) {
             for (int i = 0; i < 5000; i++) free(block = malloc(8));
             pthread_t other;
             pthread_create(&other, 0, make, 0);
             pthread_join(other, 0);
             free(block);
             free(block);
         }",
    );
    sandbox.run("gcc -O0 -g -pthread late.c -o late");
    let finding = &run(&sandbox, "--record ./late").1[0]["findings"][0];
    assert_mentions(&finding.to_string(), &["double", "\"make\""]);
}
