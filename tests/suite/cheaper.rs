//! Long history, skipping hot functions, and the sampled clock.

use crate::controls::crash;
use crate::harness::{Sandbox, assert_mentions};

#[test]
fn slow_calls_outlast_the_ring_of_events() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    let found = crash(&sandbox, "./program slow");
    crate::viewers::assert_loads(&sandbox, &found);
    assert_mentions(
        &sandbox.run("cat t.txt"),
        &["only slow calls kept", "full detail begins", "the rest from 20.0 µs up"],
    );
    let found = found.keeping(|name| name != "before" && name != "after");
    assert_eq!(found.trees(), ["main(request(nap) request(nap) many touch)"]);
    let ends: Vec<_> = found.slices().skip(1).take(5).map(|slice| slice.args["end"].as_str()).collect();
    assert_eq!(ends, [None, None, Some("unwound"), Some("unwound"), None]);
    assert!(found.slices().filter(|slice| slice.name == "nap").all(|slice| slice.end - slice.start >= 19_900_000));
    assert_eq!(crash(&sandbox, "env CORETRACE_SLOW_US=0 ./program slow").gaps(), ["overwritten"]);
}

#[test]
fn a_sampled_clock_never_charges_a_sleep_to_the_wrong_call() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    // The sleep falls at each place between two readings.
    for lead in 0..16 {
        let found = crash(&sandbox, &format!("env CORETRACE_CLOCK=sampled ./program nap {lead}"));
        let long: Vec<_> = found
            .slices()
            .filter(|slice| slice.end - slice.start > 19_000_000)
            .map(|slice| slice.name.as_str())
            .collect();
        assert!(["main", "request", "nap"].starts_with(&long), "{long:?}");
        let gaps = found.report["threads"][0]["gaps"].as_array().unwrap();
        let is_the_sleep = |gap: &serde_json::Value| {
            gap["reason"] == "unattributed"
                && gap["end_ns"].as_i64().unwrap() - gap["start_ns"].as_i64().unwrap() > 19_000_000
        };
        assert!(long.len() == 3 || gaps.iter().any(is_the_sleep), "{gaps:?}");
        assert!(found.slices().filter(|slice| slice.args["time"] == "estimated").count() > 20);

        // In text, the sleep's own line never says that it was short.
        let tree = sandbox.run("cat t.txt");
        let line = tree.lines().find(|line| line.split_whitespace().any(|word| word == "nap")).unwrap();
        let [_, number, unit, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{line}") };
        let number: f64 = number.trim_start_matches(['~', '≤']).parse().unwrap();
        assert!(unit == "s" || (unit == "ms" && number >= 19.0), "{line}");
    }
}

#[test]
fn a_sampled_clock_does_not_guess_when_a_blocked_thread_last_ran() {
    let sandbox = Sandbox::with_program("gcc", "programs/relock.c");
    let (running, _) = sandbox.start("env CORETRACE_CLOCK=sampled ./program", "stuck");
    running.await_proc("stat", ") S");
    let thread = &sandbox.report(&format!("attach {}", running.pid())).report["threads"][0];
    // Its two dozen events all follow one reading, long before the pause.
    assert!(thread["silent_ns"].is_null(), "{thread}");
    assert_mentions(&sandbox.run(&format!("coretrace attach {} | grep in_runs", running.pid())), &[" ≤"]);
}

const HOT: &str = "#include \"scenario.h\"
    void plugin_run(int);
    FN void hot(int crash) { if (crash) plugin_run(1); WORK(); }
    FN void cool(void) { WORK(); }
    FN void outer(int crash) { cool(); hot(crash); WORK(); }
    int main(int count, char **arguments) {
        for (int i = 0; i < 1000000; i++) hot(0);
        for (int i = 0; i < 500000; i++) plugin_run(0);
        outer(count > 1);
        return !arguments;
    }";

fn build_hot(sandbox: &Sandbox, compiler: &str) {
    sandbox.write("hot.c", HOT);
    sandbox.run(&format!(
        "coretrace cc {compiler} -O2 -g -fPIC -shared -DNAME=inner $DATA/programs/plugin.c -o libplugin.so
         coretrace cc {compiler} -O2 -g hot.c ./libplugin.so -o program"
    ));
}

#[test]
fn tune_runs_the_command_once_and_its_list_outlives_a_rebuild() {
    let sandbox = Sandbox::new();
    build_hot(&sandbox, "gcc");
    let summary = sandbox.run("coretrace tune -o skip.txt -- sh -c './program; ./program; echo >>runs'");
    assert_mentions(&summary, &["  hot\n  inner\n  plugin_run\nSkipping 3 functions"]);
    assert_eq!(sandbox.read("runs"), b"\n");
    assert_eq!(sandbox.run("grep -v '^#' skip.txt"), "hot\ninner\nplugin_run\n");
    assert_mentions(&sandbox.run("coretrace tune --budget 1000000 -o none.txt ./program"), &["Skipping 0 functions"]);
    assert_mentions(&sandbox.refusal("coretrace tune -o none.txt true"), &["coretrace cc"]);

    sandbox.write("typed.txt", "\u{feff}hot\r\n\r\n  inner  # a comment\r\n\tplugin_run");
    for (compiler, list) in
        [("gcc", "skip.txt"), ("gcc -fuse-ld=lld -Wl,--no-relax", "skip.txt"), ("clang", "typed.txt")]
    {
        build_hot(&sandbox, compiler);
        let found = crash(&sandbox, &format!("env CORETRACE_SKIP={list} ./program crash"));
        assert_eq!(
            (found.trees(), found.notes()),
            (vec!["main(outer(cool))".into()], vec!["functions-skipped"]),
            "{compiler}"
        );
        assert_eq!(found.stack()[..5], ["inner", "plugin_run", "hot", "outer", "main"]);
    }
}

#[test]
fn tune_leaves_out_a_burst_at_start_up_and_outlasts_ctrl_c() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.c",
        "#include \"scenario.h\"
        FN static void at_start(void) { WORK(); }
        FN static void idle(void) { usleep(100000); WORK(); }
        FN static void hot(void) { WORK(); }
        int main(int count, char **words) {
            for (int i = 0; i < 100000; i++) at_start();
            // The budget tries a function again after a quarter of a second.
            for (int i = 0; i < 6; i++) idle();
            for (int i = 0; i < 500000; i++) hot();
            if (count > 1) kill(0, SIGINT), pause();
        }",
    );
    sandbox.run("coretrace cc gcc -O2 p.c -o program");
    for command in ["./program", "./program daemon"] {
        let summary = sandbox.run(&format!("setsid -w env --default-signal coretrace tune -o skip.txt -- {command}"));
        assert_mentions(&summary, &["Skipping 1 function that stayed hot, of 2"]);
        assert_eq!(sandbox.run("grep -v '^#' skip.txt; rm skip.txt"), "hot\n", "{command}");
    }
    assert_mentions(&sandbox.refusal("strip program; coretrace tune -o none.txt ./program"), &["do not strip"]);
}

#[test]
fn where_code_cannot_be_patched_it_runs_fully_traced() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    // Forbids writable code, as systemd's MemoryDenyWriteExecute does.
    sandbox.write("deny.c", "#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <sys/prctl.h>\n#include <unistd.h>
        int main(int count, char **words) {
            struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, 10, 0, 3), BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32),
                BPF_JUMP(BPF_JMP | BPF_JEQ, 7, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, rules}) || execv(words[1], words + 1);
        }");
    sandbox
        .run("gcc deny.c -o deny; echo parse >skip.txt; iconv -t utf-16 skip.txt >wide.txt; strip program -o stripped");
    for (command, note) in [
        ("skip.txt ./deny ./program", "skip-failed"),
        ("skip.txt ./stripped", "skip-failed"),
        ("absent ./program", "recorder-setting"),
        ("wide.txt ./program", "recorder-setting"),
    ] {
        sandbox.crash(&format!("env CORETRACE_SKIP={command}"));
        let found = sandbox.extract();
        assert_eq!((found.trees(), found.notes()), (vec![crate::building::NULL_WRITE.into()], vec![note]), "{command}");
    }
}
