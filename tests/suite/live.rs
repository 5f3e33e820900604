//! `coretrace attach`, the gdb commands, and hangs.

use serde_json::{Value, json};

use crate::funtrace::PG;
use crate::harness::running::Running;
use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions, text};

const GDB: &str = "gdb -nx -batch -x $ROOT/gdb-scripts/funtrace_gdb.py";

fn through_gdb(sandbox: &Sandbox, before: &str, after: &str) -> Extracted {
    through_gdb_with(sandbox, before, "", after)
}

pub fn through_gdb_with(sandbox: &Sandbox, before: &str, options: &str, after: &str) -> Extracted {
    let report = format!("-ex 'echo @@@' -ex 'coretrace --last all --json -o trace.json {options}' -ex 'echo @@@'");
    let output = sandbox.attempt(&format!("rm -f trace.json; {GDB} {before} {report} {after}"));
    let printed = text(&output.stdout);
    let report = serde_json::from_str(printed.split("@@@").nth(1).unwrap()).unwrap_or_else(|_| panic!("{output:?}"));
    Extracted::new(report, &sandbox.read("trace.json"))
}

fn stuck(sandbox: &Sandbox) -> Running {
    let (running, _) = sandbox.start("./program", "stuck");
    running.await_proc("stat", ") S ");
    running
}

fn assert_deadlock(found: &Extracted) {
    let threads = found.reported_threads();
    let tids: Vec<&Value> = threads.iter().map(|thread| &thread["tid"]).collect();
    assert_eq!(found.report["deadlocks"], json!([[tids[1], tids[2]]]));
    let waits: Vec<_> =
        threads.iter().map(|thread| json!([thread["wait"]["function"], thread["wait"]["owner_tid"]])).collect();
    let lock = |owner: usize| json!(["pthread_mutex_lock", tids[owner]]);
    assert_eq!(waits, [json!(["read", null]), lock(2), lock(1), lock(1)]);
    assert_eq!(found.trees(), ["main(await_input)", "transfer(take take)", "transfer(take take)", "transfer(take)"]);
    assert_eq!((found.notes(), &found.report["signal"]), (vec![], &Value::Null));
}

#[test]
fn one_stopped_process_gives_the_same_calls_every_way() {
    let funtraced = Sandbox::with_stand_in("-g");
    funtraced.build_for_funtrace(PG, "programs/deadlock.c");
    for sandbox in [Sandbox::with_program("gcc", "programs/deadlock.c"), funtraced] {
        let mut running = stuck(&sandbox);
        let pid = running.pid();
        sandbox.run(&format!("gdb -nx -batch -p {pid} -ex 'generate-core-file core'"));
        let ways = [
            sandbox.extract(),
            sandbox.report(&format!("attach {pid}")),
            through_gdb(&sandbox, "program core", ""),
            through_gdb(&sandbox, &format!("-p {pid}"), ""),
            through_gdb(&sandbox, &format!("-ex 'target remote | gdbserver --attach - {pid}'"), "-ex detach"),
        ];
        let finished = |found: &Extracted| -> Vec<_> {
            found
                .slices()
                .filter(|slice| slice.args.is_null())
                .map(|slice| (slice.name.clone(), slice.end - slice.start))
                .collect()
        };
        for found in &ways {
            assert_deadlock(found);
            let (own, first) = (finished(found), finished(&ways[0]));
            assert_eq!(own.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["take", "take"]);
            assert!(own.iter().zip(&first).all(|(own, first)| own.1.abs_diff(first.1) <= 1), "{own:?} {first:?}");
            assert_eq!(found.stack(), ways[0].stack());
        }
        assert!(ways[1].report["attach_pause_ns"].as_u64() > Some(0));

        sandbox
            .run(&format!("{GDB} -p {pid} -ex funtrace -ex 'funtrace \"other name\"'; cmp funtrace.raw 'other name'"));
        assert_eq!(sandbox.report("extract funtrace.raw").trees(), ways[0].trees());
        running.tell("go on");
        assert!(running.child.wait().unwrap().success());
    }
}

#[test]
fn a_thread_that_blocks_itself_and_calls_that_alternate() {
    let sandbox = Sandbox::with_program("gcc", "programs/relock.c");
    let (running, _) = sandbox.start("./program", "stuck");
    running.await_proc("stat", ") S");
    let report = sandbox.run(&format!("coretrace attach {}", running.pid()));
    assert_mentions(&report, &[&format!("Deadlock: thread {} \"program\" waits for the mutex", running.pid())]);
    let report = sandbox.run(&format!("coretrace attach {} --full", running.pid()));
    assert_mentions(&report, &["take ×3, step 1 of 2 in each round\n", "drop ×3, step 2 of 2 in each round\n"]);
    assert_mentions(&report, &["take ×2\n", "drop ×2\n"]);
}

#[test]
fn the_report_of_a_hang() {
    let sandbox = Sandbox::with_program("gcc", "programs/deadlock.c");
    let running = stuck(&sandbox);
    let report = sandbox.run(&format!("coretrace attach {}", running.pid()));
    assert_mentions(
        &report,
        &["Deadlock: thread", "paused for", "It waits in pthread_mutex_lock for the mutex `", "\"credit\", silent for"],
    );
    assert_mentions(&sandbox.run(&format!("coretrace attach {} --full", running.pid())), &["waits in read"]);
    assert_mentions(
        &report,
        &["\"audit\"  in take ‹ transfer; waits", &format!("Wrote program.{}.pftrace", running.pid())],
    );
    let stacks: Vec<&str> = report.lines().filter(|line| line.starts_with("Stack of thread")).collect();
    assert!(stacks.len() == 2 && stacks.iter().all(|line| !line.contains("audit")), "only the cycle's: {report}");
    sandbox.crash("./program abort");
    assert_eq!(sandbox.extract().report["deadlocks"][0].as_array().unwrap().len(), 2);
}

#[test]
fn other_namespaces() {
    let sandbox = Sandbox::with_program("gcc", "programs/deadlock.c");
    let inside = "mount -t tmpfs none hidden && cp program hidden/ && rm program && exec hidden/program";
    sandbox.run("mkdir hidden");
    let (running, _) = sandbox.start(&format!("unshare -Urpfm --kill-child --mount-proc sh -c '{inside}'"), "stuck");
    let pid = sandbox.run(&format!(
        "pid=$(pgrep -P {}); until grep -q ') S ' /proc/$pid/stat; do :; done; echo -n $pid",
        running.pid()
    ));
    assert_deadlock(&sandbox.report(&format!("attach {pid}")));
}

#[test]
fn no_signal_is_lost_and_no_wait_is_broken_even_if_coretrace_is_killed() {
    let sandbox = Sandbox::with_program("gcc", "programs/patient.c");
    let (mut running, _) = sandbox.start("./program", "ready");
    let mut sent = 0;
    for round in 0..40 {
        let mut attach =
            sandbox.shell(&format!("exec coretrace attach {} -o t.txt >/dev/null", running.pid())).spawn().unwrap();
        let is_traced =
            || !std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap().contains("TracerPid:\t0");
        while attach.try_wait().unwrap().is_none() {
            if sent < 200 * (round + 1) && (is_traced() || sent % 200 < 100) {
                running.signal(libc::SIGRTMIN() + 3);
                sent += 1;
            }
            if round >= 20 && is_traced() {
                attach.kill().unwrap();
            }
        }
        assert!(round >= 20 || attach.wait().unwrap().success());
    }
    running.tell(&sent.to_string());
    let outcome: Vec<u32> = running.await_line(" ").split(' ').map(|word| word.parse().unwrap()).collect();
    assert_eq!(outcome[0], sent);
    // A killed coretrace may have had no time to restart the wait.
    assert!(outcome[1] <= 20, "{outcome:?}");
}

#[test]
fn no_kind_of_wait_fails_for_the_stop() {
    let sandbox = Sandbox::with_program("gcc", "programs/waits.c");
    let (mut running, _) = sandbox.start("./program", "ready");
    sandbox.run(&format!("coretrace attach {} -o report.txt", running.pid()));
    running.tell("");
    assert_eq!(running.await_line("returned:"), "returned:");
}

#[test]
fn a_stopped_process_stays_stopped_and_a_wait_goes_on() {
    let sandbox = Sandbox::with_program("gcc", "programs/patient.c");
    let (mut running, _) = sandbox.start("./program", "ready");
    running.await_proc("stat", ") S ");
    assert_eq!(
        sandbox.report(&format!("attach {}", running.pid())).report["threads"][0]["wait"]["function"],
        "epoll_wait"
    );
    running.tell("0");
    assert_eq!(running.await_line(" "), "0 0");

    let (running, _) = sandbox.start("./program", "ready");
    running.signal(libc::SIGSTOP);
    running.await_proc("stat", ") T ");
    assert_eq!(sandbox.report(&format!("attach {}", running.pid())).stack().last(), Some(&"_start"));
    running.await_proc("stat", ") T ");
}

#[test]
fn a_refused_attach_names_the_cause() {
    let sandbox = Sandbox::with_program("gcc", "programs/deadlock.c");
    let running = stuck(&sandbox);
    let pid = running.pid();
    assert_mentions(
        &sandbox.run(&format!("gdb -nx -batch -p {pid} -ex 'shell coretrace attach {pid} 2>&1'")),
        &["another tracer"],
    );
    assert_mentions(&sandbox.refusal("coretrace attach 4194304"), &["no running process"]);
    // Only root can start a process as another user.
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    if sandbox.run("id -u") == "0\n" {
        sandbox.run("chmod 755 .; cp $(which coretrace) .");
        assert_mentions(&sandbox.refusal(&format!("{as_nobody} ./coretrace attach {pid}")), &["another user"]);
    }
}

#[test]
fn gdb_stopped_at_every_instruction_of_a_call_and_its_hooks() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    sandbox.write("steps", "starti\ncoretrace -o t.txt\ntbreak *parse\ncontinue\nwhile $steps--\nstepi\ncoretrace -o t.txt\nshell cat t.txt >>all\nend\n");
    let printed = sandbox.run(&format!("{GDB} -ex 'set $steps = 320' -x steps program"));
    assert_eq!((printed.matches("No fatal signal").count(), printed.matches("Notes").count()), (321, 1), "{printed}");
    let trees = text(&sandbox.read("all"));
    let mut states: Vec<String> = trees
        .split("Thread ")
        .skip(1)
        .map(|tree| {
            tree.lines()
                .filter(|line| line.trim_start().starts_with('-'))
                .map(|line| line.chars().skip(29).collect::<String>())
                .collect()
        })
        .collect();
    states.dedup();
    let calls = "main [open]  load [open]";
    assert_eq!(states[..3], [calls.into(), format!("{calls}    parse [open]"), format!("{calls}    parse")]);
}

#[test]
fn gdb_at_a_crash_and_a_remote_program() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/named_thread.c");
    let found = through_gdb(
        &sandbox,
        "program -ex run -ex 'thread 1' -ex up",
        "-ex frame -ex 'python assert gdb.selected_frame().level() == 1'",
    );
    assert_eq!((&found.report["signal"]["address"], found.stack()[0]), (&"0x8".into(), "flush"));

    let hide = "mount -t tmpfs none far && cp program far/ && exec gdbserver - far/program";
    sandbox.run("mkdir far");
    let remote =
        through_gdb(&sandbox, &format!("-ex 'target remote | unshare -Urm sh -c \"{hide}\"' -ex continue"), "");
    assert_eq!((remote.trees(), remote.notes()), (vec!["main".into(), "flusher(flush)".into()], vec![]));
}

#[test]
fn a_current_gdb_keeps_the_libraries_of_a_live_target() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/libc_callback.c");
    let expected = sandbox.extract();
    for target in ["-ex run", "core", "-ex 'target remote | gdbserver - ./program' -ex continue"] {
        let command = "-ex 'echo @@@' -ex 'coretrace --last all --json -o trace.json' -ex 'echo @@@'";
        let printed = sandbox.run(&format!("$ROOT/target/current-gdb/bin/{GDB} program {target} {command}"));
        let report = serde_json::from_str(printed.split("@@@").nth(1).unwrap()).unwrap();
        let found = Extracted::new(report, &sandbox.read("trace.json"));
        assert_eq!(
            (found.stack(), found.trees(), found.notes()),
            (expected.stack(), expected.trees(), vec![]),
            "{target}"
        );
        assert!(!found.report["modules"].to_string().contains(" \""), "{}", found.report["modules"]);
    }
}

#[test]
fn the_script_finds_the_binary_or_says_so() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run("coretrace gdb-script >printed.py; cmp printed.py $ROOT/gdb-scripts/funtrace_gdb.py; ln -s $(which coretrace) own");
    let gdb = |commands: &str| {
        text(&sandbox.attempt(&format!("PATH=/usr/bin:/bin gdb -nx -batch -x printed.py {commands} 2>&1")).stdout)
    };
    assert_mentions(&gdb("program core -ex coretrace"), &["cannot find the coretrace binary", "set coretrace-binary"]);
    assert_mentions(&gdb("program core -ex 'set coretrace-binary ./own' -ex coretrace"), &["SIGSEGV at 0x8"]);
    assert_mentions(&gdb("program -ex 'set coretrace-binary ./own' -ex coretrace"), &["no process and no core"]);
    assert_mentions(
        &gdb("program core -ex 'set coretrace-binary ./own' -ex 'coretrace --last soon'"),
        &["write it as 50ms"],
    );
    sandbox.run("mkdir -p gdb-scripts target/release; mv printed.py gdb-scripts; mv own target/release/coretrace");
    assert_mentions(&gdb("-x gdb-scripts/printed.py program core -ex coretrace"), &["SIGSEGV at 0x8"]);
}

#[test]
fn ctrl_c_leaves_gdb_usable() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.write("stalling", "#!/bin/sh\nread greeting; kill -INT $PPID; read never\n");
    let commands = "-ex 'set coretrace-binary ./stalling' -ex coretrace -ex 'set coretrace-binary' -ex coretrace";
    assert_mentions(&sandbox.run(&format!("chmod +x stalling; {GDB} program core {commands}")), &["SIGSEGV at 0x8"]);
}
