//! `coretrace run`.

use std::os::unix::process::ExitStatusExt;

use serde_json::Value;

use crate::building::NULL_WRITE;
use crate::harness::{Sandbox, assert_mentions, text};

/// The exit status and the reports.
pub fn run(sandbox: &Sandbox, arguments: &str) -> (Option<i32>, Vec<Value>) {
    let output =
        sandbox.attempt(&format!("rm -rf out; ulimit -c 0; coretrace run --json --last all --out out {arguments}"));
    let printed = text(&output.stdout);
    let reports = serde_json::Deserializer::from_str(&printed[printed.find("{\"version\"").unwrap_or(printed.len())..])
        .into_iter();
    (output.status.code(), reports.map_while(Result::ok).collect())
}

#[test]
fn a_clean_run_passes_everything_through_and_leaves_nothing() {
    let sandbox = Sandbox::with_program("gcc", "programs/endings.c");
    let output = sandbox
        .attempt("echo in | coretrace run -- sh -c 'echo $CORETRACE_DIR >folder; ./program spawn; ./program echo'");
    assert_eq!((output.status.code(), &*text(&output.stdout), &*text(&output.stderr)), (Some(7), "in\n", "err"));
    assert_eq!(sandbox.run("test ! -e $(cat folder); ls -A"), "folder\nprogram\n");
    assert_eq!(run(&sandbox, "no-such-command"), (Some(127), vec![]));
    let inherited = |through: &str| {
        let state = "env --ignore-signal=CHLD,PIPE --block-signal=USR1";
        sandbox.run(&format!("{state} {through} grep 'Sig[BI]' /proc/self/status; {through} test ! -e /dev/stdin <&-"))
    };
    assert_eq!(inherited("coretrace run"), inherited("env"));
    assert_eq!(sandbox.run("coretrace run valgrind -q /bin/true 2>&1"), "");
}

#[test]
fn a_shortened_description_can_be_copied_into_a_rule() {
    let sandbox = Sandbox::new();
    let source = "#include <stdlib.h>
        int compare(const void *one, const void *other) { return **(int **)one; }
        int main(void) { int *list[2] = {0}; qsort(list, 2, sizeof *list, compare); }";
    sandbox.write("sort.c", source);
    sandbox.run(&format!("gcc -g sort.c -o short; gcc -g -Dcompare={} sort.c -o long", "compare".repeat(20)));
    let printed =
        |arguments: &str| text(&sandbox.attempt(&format!("ulimit -c 0; coretrace run {arguments} 2>&1")).stdout);
    for (program, other) in [("./short", "./long"), ("./long", "./short")] {
        let report = printed(program);
        let heading = report.lines().find(|line| line.starts_with("==== signature")).unwrap();
        let (_, description) = heading.split_once(": ").unwrap();
        assert!(description.contains('…'), "{description}");
        sandbox.write("expected", format!("crash {description}\n"));
        assert_mentions(&printed(&format!("--expect expected {program}")), &["1 death as expected"]);
        assert_mentions(&printed(&format!("--expect expected {other}")), &["==== signature"]);
    }
}

#[test]
fn no_trouble_of_ours_keeps_the_command_from_starting() {
    let sandbox = Sandbox::new();
    let limits = (4..=12).map(|count| format!("ulimit -n {count};"));
    let troubles = [
        "ulimit -S -n 5;",
        "ulimit -f 0; export TMPDIR=$PWD XDG_CACHE_HOME=$PWD;",
        "export TMPDIR=/proc/none HOME=/proc/none XDG_CACHE_HOME=/proc/none;",
        "TMPDIR=/proc/none unshare -Urm sh -c 'mount -t tmpfs -o ro none /dev/shm && exec \"$@\"' sh",
        "unshare -Urm sh -c 'mount -t tmpfs none /proc && exec \"$@\"' sh",
        "mkdir gone; cd gone; rmdir ../gone;",
        "echo '[[' >substitute-path.json;",
        "rm substitute-path.json; mkfifo substitute-path.json;",
    ];
    let state = "sh -c 'ulimit -S -n; exit 7'";
    for trouble in limits.chain(troubles.map(String::from)) {
        let plain = text(&sandbox.attempt(&format!("{trouble} {state}")).stdout);
        for wrapper in ["run", "run --record", "record"] {
            let output = sandbox.attempt(&format!("{trouble} coretrace {wrapper} -- {state}"));
            let outcome = (output.status.code(), text(&output.stdout));
            assert_eq!(outcome, (Some(7), plain.clone()), "{trouble} {wrapper}: {}", text(&output.stderr));
        }
    }
}

#[test]
fn crashes_have_their_stacks_without_a_core() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    for (command, status) in [("./program", 139), ("unshare -Urpf sh -c './program; exit 3'", 3)] {
        let (code, reports) = run(&sandbox, &format!("-- {command}"));
        assert_eq!(
            (code, reports.len(), &reports[0]["signal"]["address"], &reports[0]["fault"]),
            (Some(status), 1, &"0x8".into(), &Value::Null)
        );
        let found = sandbox.report("extract out/*.ctb");
        assert_eq!(
            (found.trees(), found.stack()[0], &found.report["threads"][0]["stack"][0]["line"]),
            (vec![NULL_WRITE.into()], "store", &7.into())
        );
    }
    for (source, signal, meaning) in [
        ("own_handler.c", "SIGABRT", "abort()"),
        ("stack_overflow.c", "SIGSEGV", "stack overflow"),
        ("raised_again.c", "SIGSEGV", "itself"),
    ] {
        let (_, reports) = run(&Sandbox::with_program("gcc", &format!("scenarios/{source}")), "./program");
        assert_eq!((reports.len(), &reports[0]["signal"]["name"]), (1, &signal.into()));
        assert_mentions(reports[0]["signal"]["meaning"].as_str().unwrap(), &[meaning]);
    }
}

#[test]
fn kills_anywhere_in_the_tree() {
    let sandbox = Sandbox::with_program("gcc", "programs/endings.c");
    let (code, reports) = run(&sandbox, "./program fork");
    let mut signals: Vec<_> = reports.iter().map(|report| report["signal"]["name"].as_str()).collect();
    signals.sort();
    assert_eq!((code, signals), (Some(137), vec![Some("SIGKILL"); 2]));
    assert_eq!(sandbox.run("ls out | wc -l"), "6\n");
}

#[test]
fn threads_that_the_recorder_holds_are_not_said_to_wait() {
    for compiler in ["gcc", "clang", "gcc -s"] {
        let sandbox = Sandbox::with_program(compiler, "programs/churn.c");
        let (_, reports) = run(&sandbox, "./program");
        let spinners = reports[0]["threads"].as_array().unwrap().iter().filter(|thread| thread["name"] == "spinner");
        assert_eq!(spinners.map(|thread| &thread["wait"]).collect::<Vec<_>>(), [&Value::Null; 2], "{compiler}");
    }
}

#[test]
fn a_timeout_reports_the_hang_and_kills_the_tree() {
    let sandbox = Sandbox::with_program("gcc", "programs/deadlock.c");
    let (code, reports) = run(&sandbox, "--timeout 3 -- sh -c 'sleep 1000 | setsid ./program'");
    assert_eq!((code, reports.len(), &reports[0]["diagnostics"][0]["code"]), (Some(124), 1, &"timed-out".into()));
    assert_eq!(reports[0]["deadlocks"][0].as_array().unwrap().len(), 2);
    assert!(!std::path::Path::new(&format!("/proc/{}", reports[0]["pid"])).exists());
}

#[test]
fn ctrl_c_and_other_signals_reach_the_command() {
    let sandbox = Sandbox::with_program("gcc", "programs/endings.c");
    let (mut running, _) = sandbox.start("coretrace run ./program linger", "ready");
    running.signal(libc::SIGTERM);
    running.await_line("SIGTERM");
    assert_eq!(running.child.wait().unwrap().signal(), Some(libc::SIGTERM));

    let (mut running, _) =
        sandbox.start("env --default-signal script -qec 'exec coretrace run ./program linger' /dev/null", "ready");
    running.tell("\x03");
    running.await_line("SIGINT");
    assert_eq!(running.child.wait().unwrap().code(), Some(130));
}

#[test]
fn sanitizer_builds() {
    let sandbox = Sandbox::with_program("gcc -fsanitize=address", "programs/endings.c");
    assert_eq!(run(&sandbox, "setarch -R ./program return"), (Some(7), vec![]));
    let (code, reports) = run(&sandbox, "setarch -R ./program overrun");
    assert_eq!((code, &reports[0]["threads"][0]["stack"][0]["function"]), (Some(1), &"overrun".into()));
    for sanitizer in ["thread", "memory", "leak", "undefined"] {
        sandbox.run(&format!("clang -fsanitize={sanitizer} $DATA/programs/endings.c -o plain"));
        let output = sandbox.attempt("coretrace run setarch -R ./plain return 2>&1");
        assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(7), ""), "{sanitizer}");
    }
    let sandbox = Sandbox::with_program("clang -fsanitize=thread", "programs/endings.c");
    assert_eq!(run(&sandbox, "setarch -R ./program return"), (Some(7), vec![]));
}

#[test]
fn as_a_launcher_under_ctest_and_make() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    sandbox.write(
        "CTestTestfile.cmake",
        "add_test(crashing coretrace run -- ./program)\nadd_test(passing coretrace run -- true)\n",
    );
    sandbox.write("Makefile", "check:\n\t$(LAUNCHER) ./program\n");
    for (command, verdict) in [
        ("ctest --output-on-failure", "1 tests failed out of 2"),
        ("make LAUNCHER='coretrace run --' 2>&1", "Error 139"),
    ] {
        assert_mentions(
            &text(&sandbox.attempt(&format!("ulimit -c 0; {command}")).stdout),
            &["null_write.c:7 in store", verdict],
        );
    }
}

#[test]
fn the_demo_needs_no_core() {
    assert_mentions(
        &Sandbox::new().run("ulimit -c 0; coretrace demo"),
        &["#0 price_of", "discard_prices", "shop.html"],
    );
}

#[test]
fn a_program_without_a_recorder_is_pointed_to_record() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/scenarios/null_write.c -o program");
    let printed = sandbox.run("coretrace run -- ./program 2>&1 || true");
    assert_mentions(&printed, &["SIGSEGV in store", "To record C, C++ or Rust"]);
    assert!(!printed.contains("did not start"), "{printed}");
}
