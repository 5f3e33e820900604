//! Every kind of wait, and hangs across processes. `hangs.rs` has pthread's locks.

use serde_json::{Value, json};

use crate::harness::{Sandbox, assert_mentions, glibc, text};

/// A case of a program in testdata/hangs, and the kind and the certainty of each of its findings. Then come parts of their
/// messages, and after a `!` words that they must not have.
type Expected = (&'static str, &'static str, &'static [&'static str]);

const TIMED: &str = "--timeout 3s --json --why-not";

fn reports_in(printed: &[u8]) -> Vec<Value> {
    text(printed).lines().filter(|line| line.starts_with('{')).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The one report of a command that is given a case.
#[track_caller]
fn report(sandbox: &Sandbox, command: &str, case: &str) -> Value {
    let output = sandbox.attempt(&format!("ulimit -c 0; coretrace {command} {TIMED} --out {case} -- ./program {case}"));
    let mut reports = reports_in(&output.stdout);
    assert_eq!(reports.len(), 1, "{case}: {}", text(&output.stderr));
    reports.remove(0)
}

fn complaint(report: &Value, (case, verdicts, parts): &Expected) -> Option<String> {
    let findings = report["findings"].as_array().unwrap();
    let all = |spell: &dyn Fn(&Value) -> String| findings.iter().map(spell).collect::<Vec<_>>().join(", ");
    let word = |finding: &Value, key: &str| finding[key].as_str().unwrap().to_owned();
    let (actual, message) =
        (all(&|each| word(each, "kind") + " " + &word(each, "certainty")), all(&|each| word(each, "message")));
    let holds = |part: &&str| part.strip_prefix('!').map_or(message.contains(part), |word| !message.contains(word));
    (actual != *verdicts || !parts.iter().all(holds))
        .then(|| format!("{case}: expected {verdicts} {parts:?}, got {actual}: {message}\n"))
}

/// The cases run side by side, since each takes its whole timeout.
fn reports_of(sandbox: &Sandbox, command: &str, cases: &[&str]) -> Vec<Value> {
    // The first run plans the program's patches, which must not count against a timeout.
    sandbox.run("coretrace run --record -- ./program none");
    std::thread::scope(|scope| {
        let runs: Vec<_> = cases.iter().map(|case| scope.spawn(move || report(sandbox, command, case))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

#[track_caller]
fn check(sandbox: &Sandbox, command: &str, cases: &[Expected]) -> Vec<Value> {
    let reports = reports_of(sandbox, command, &Vec::from_iter(cases.iter().map(|case| case.0)));
    let complaints: String = reports.iter().zip(cases).filter_map(|(report, case)| complaint(report, case)).collect();
    assert!(complaints.is_empty(), "{complaints}");
    reports
}

fn built(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -g $DATA/hangs/{source} -o program"));
    sandbox
}

const WAIT: &str = "endless_wait suspect";
const LOOP: &str = "endless_loop suspect";
const DEADLOCK: &str = "deadlock certain";

const LIBRARY_LOCKS: &[Expected] = &[
    (
        "once_again",
        DEADLOCK,
        &["settings (called by warn, called by load_settings", "`once`, which that same thread began in settings"],
    ),
    ("stream", DEADLOCK, &["lock of a stdio stream", "print_report"]),
    ("loader", DEADLOCK, &["lock of the dynamic loader", "note_module"]),
    (
        "allocator",
        "deadlock suspect",
        &["on_broken_pipe (as a signal handler that interrupted dump_heap", "lock of the allocator"],
    ),
    ("reader_behind_writer", DEADLOCK, &["look_up", "behind thread", "rebuild"]),
];

#[test]
fn the_c_librarys_own_locks() {
    check(&built("gcc -O2", "threads.c"), "run --record", LIBRARY_LOCKS);
    check(&built(&format!("clang -O0 {}", glibc::CURRENT), "threads.c"), "run --record", LIBRARY_LOCKS);
}

#[test]
fn what_nobody_holds_names_its_last_user_and_no_idle_thread() {
    let cases: &[Expected] = &[
        ("semaphore", WAIT, &["the semaphore `slots`", "take_slot (called by try_upload)", "give_slot", "!write_logs"]),
        ("barrier", WAIT, &["`phase`, with 2 of its 3 threads there", "load_input", "\"loader\", which has exited"]),
        ("no_signal", WAIT, &["`pool->wake`", "2 more threads", "request_stop", "stop_workers", "!log_line"]),
        ("one_signal", WAIT, &["last signal on record came from wake_one"]),
    ];
    let sandbox = built("gcc -O2", "threads.c");
    let reports = check(&sandbox, "run --record", cases);
    let awaited = &reports[0]["threads"][0]["wait"]["awaited"];
    assert_eq!(json!([awaited["kind"], awaited["name"]]), json!(["semaphore", "slots"]));
    let printed = sandbox.run("coretrace extract no_signal/*.ctb -o calls.txt");
    assert_mentions(
        &printed,
        &["\nHang: thread ", "waits on the condition variable `pool->wake`\n", "The same stack is that of "],
    );
    assert_eq!(printed.matches("\nStack of thread").count(), 2, "{printed}");
    // glibc 2.43 waits for a thread on another word.
    check(&built(&format!("clang -O2 {}", glibc::CURRENT), "threads.c"), "run --record", &cases[1..3]);
}

#[test]
fn loops_name_the_call_that_fails_and_the_word_that_they_poll() {
    let cases: &[Expected] = &[
        ("end_of_file", LOOP, &["read_exactly", "keeps calling read on descriptor 3, which returned 0"]),
        ("lock_file", LOOP, &["take_lock_file", "with pauses", "failed with EEXIST"]),
        ("polling", LOOP, &["drain", "reads `pending`", "finish_request"]),
        ("spin_lock", LOOP, &["count_request", "the spin lock `counters`", "count_error"]),
    ];
    check(&built("gcc -O2", "threads.c"), "run --record", cases);
}

#[test]
fn a_stopped_process_is_in_no_loop() {
    let cases: &[Expected] =
        &[("stopped_child", WAIT, &["await_debugger", "waits for SIGCONT", "waits for its child"])];
    check(&built("gcc -O2", "processes.c"), "run --record", cases);
}

#[test]
fn a_signature_is_the_same_whichever_thread_came_first() {
    let reports = reports_of(&built("gcc -O2", "threads.c"), "run --record", &["audit_first", "bill_first", "stream"]);
    assert_eq!(reports[0]["signature"], reports[1]["signature"]);
    assert_ne!(reports[0]["signature"], reports[2]["signature"]);
}

#[test]
fn the_waits_of_cxx() {
    let cases: &[Expected] = &[
        ("future", WAIT, &["waits for a future", "answer", "promise::set_value"]),
        ("latch", WAIT, &["the latch `loaded`", "load_shard"]),
        ("condition", WAIT, &["Queue::pop", "Queue::close"]),
        ("once", DEADLOCK, &["load_settings", "`once`"]),
        ("statics", DEADLOCK, &["the static `logger()::the_logger`", "make_config", "make_logger"]),
    ];
    for compiler in ["g++ -O2", "clang++ -O0"] {
        check(&built(&format!("{compiler} -std=c++20"), "library.cpp"), "run --record", cases);
    }
}

const RUST: &[Expected] = &[
    (
        "order",
        DEADLOCK,
        &["to write under the read-write lock `db.rows`", "holds in library::rename", "holds in library::reindex"],
    ),
    ("temporary", DEADLOCK, &["`db.index`, which that same thread holds in library::get_or_insert"]),
    ("reader_behind_writer", DEADLOCK, &["library::count", "behind thread", "holds in library::summarise"]),
    ("once", DEADLOCK, &["library::load_settings", "`library::SETTINGS`"]),
    ("dropped", WAIT, &["No live thread can be seen to hold it", "library::leak_guard"]),
    ("idle_guard", WAIT, &["No live thread can be seen to hold it", "!await_change"]),
    ("condition", WAIT, &["`db.changed`", "library::insert", "!Db::rows"]),
    (
        "sender",
        WAIT,
        &["A sender is still alive in library::collect_results in that same thread.", "!keep_other_sender"],
    ),
    ("full_channel", WAIT, &["The receiver is still alive in library::join_before_receiving"]),
];

#[test]
fn the_waits_of_rust() {
    for level in [0, 2] {
        check(&built(&format!("rustc --edition 2021 -Copt-level={level}"), "library.rs"), "run --record", RUST);
    }
}

fn attached(sandbox: &Sandbox, case: &str, options: &str) -> Value {
    let (running, _) = sandbox.start(&format!("./program {case}"), "ready");
    running.await_standstill();
    sandbox.report(&format!("attach {} {options}", running.pid())).report
}

#[test]
fn rusts_deadlocks_need_no_recorder_no_debug_information_and_no_unwinding() {
    for (options, verdict) in [("-Cdebuginfo=0 -O", DEADLOCK), ("-g -Cpanic=abort", "deadlock suspect")] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("rustc --edition 2021 {options} $DATA/hangs/library.rs -o program"));
        assert_eq!(
            complaint(&attached(&sandbox, "order", ""), &(options, verdict, &["library::rename", "library::reindex"])),
            None
        );
        assert_eq!(complaint(&attached(&sandbox, "condition", ""), &(options, "", &[])), None);
    }
}

#[test]
fn a_deadlock_of_parking_lots_locks() {
    let sandbox = Sandbox::new();
    let manifest = "[package]\nname = 'program'\nedition = '2021'\n[dependencies]\nparking_lot = '0.12'\n\
                    [[bin]]\nname = 'program'\npath = 'main.rs'\n[profile.dev.package.program]\nopt-level = 2\n";
    sandbox.write("Cargo.toml", manifest);
    sandbox.run("cp $DATA/hangs/parking.rs main.rs; cp $ROOT/Cargo.lock .; cargo build --offline --target-dir built; cp built/debug/program .");
    let parts = &["`db.rows`", "holds in program::rename", "holds in program::reindex"];
    assert_eq!(complaint(&attached(&sandbox, "", ""), &("parking_lot", DEADLOCK, parts)), None);
}

#[test]
fn why_watches_a_lock_that_names_no_holder() {
    let taker = "unreleased_lock suspect, endless_wait suspect";
    check(
        &built("rustc --edition 2021 -O", "library.rs"),
        "why",
        &[("dropped", taker, &["in run 2 showed that library::leak_guard"])],
    );
    let taker = "unreleased_lock suspect, endless_loop suspect";
    check(
        &built("gcc -O2", "threads.c"),
        "why",
        &[("spin_lock", taker, &["showed that count_error (called by spin_lock) was the last to take `counters`"])],
    );
}

#[test]
fn why_blames_no_writer_of_a_word_that_only_an_outer_loop_tests() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "program.c",
        "volatile int is_done, is_logging;
         __attribute__((noipa)) void start_log(void) { is_logging = 1; }
         __attribute__((noipa)) long scan(long at, long step) { while (at != 7) at += step; return at; }
         int main(void) { start_log(); while (is_logging && !is_done) scan(0, 0); }",
    );
    sandbox.run("gcc -O0 -g program.c -o program");
    let report = text(&sandbox.attempt("coretrace why --timeout 1 -- ./program 2>&1").stdout);
    assert!(report.contains("loops in scan") && !report.contains("watchpoint"), "{report}");
}

#[test]
fn processes_that_wait_for_one_another_get_one_report() {
    let cases: &[Expected] = &[
        (
            "full_pipe",
            DEADLOCK,
            &["reap (called by full_pipe", "print_listing", "a full pipe (descriptor 4)", "opened by full_pipe"],
        ),
        ("own_write_end", "deadlock suspect", &["open in that same process (descriptor 4)", "opened by open_pipe"]),
        ("inherited_pipe", WAIT, &["await_input", "\"sleep\" (descriptor 4)", "opened by open_pipe"]),
        ("unix_sockets", DEADLOCK, &["send_request", "send_reply", "a full socket"]),
        ("tcp_sockets", DEADLOCK, &["send_request", "send_reply", "a full socket"]),
        ("flock_twice", DEADLOCK, &["save_state", "/state`", "opened by load_state"]),
        ("flock_until_alarm", WAIT, &["save_state"]),
        ("record_lock", DEADLOCK, &["update_record", "/records`", "opened by record_lock"]),
        ("shared_mutex", DEADLOCK, &["add_entry", "took in shared_mutex"]),
        ("dead_owner", "unreleased_lock suspect", &["no longer exists"]),
        (
            "held_at_fork",
            "unreleased_lock certain",
            &["`log_lock`", "spawn (called by held_at_fork) forked", "was in flush_log"],
        ),
    ];
    let sandbox = built("gcc -O2", "processes.c");
    let report = &check(&sandbox, "run --record", cases)[0];
    let pids = json!([report["pid"], report["other_processes"][0]["pid"]]);
    assert_eq!(report["deadlocks"][0].as_array().unwrap().len(), 2);
    assert_eq!(report["threads"][1]["wait"]["system_call"], "write");

    let again = sandbox.report("extract full_pipe/*.ctb -o again.pftrace").report;
    assert_eq!((&again["findings"], &again["signature"]), (&report["findings"], &report["signature"]));
    let query = "select pid from slice join thread_track on track_id = thread_track.id join thread using (utid) \
                 join process using (upid) where slice.name like 'reap%' or slice.name like 'print_listing%'";
    for trace in ["again.pftrace", "trace.json"] {
        let found = sandbox.perfetto(trace, &[query])[0].to_string();
        assert!(pids.as_array().unwrap().iter().all(|pid| found.contains(&pid.to_string())), "{trace}: {found}");
    }
}

#[test]
fn the_shell_and_the_pipeline_around_a_hang_are_left_out() {
    let sandbox = built("gcc -O2", "processes.c");
    let printed = sandbox.attempt(&format!("coretrace run {TIMED} -- sh -c './program full_pipe | cat | cat'"));
    let [report] = &reports_in(&printed.stdout)[..] else { panic!("{}", text(&printed.stdout)) };
    assert_eq!(complaint(report, &("pipeline", DEADLOCK, &["print_listing"])), None);
    assert_eq!(report["other_processes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_crash_has_the_sender_of_its_signal_on_its_timeline() {
    let report = report(&built("gcc -O2", "processes.c"), "run --record", "watchdog");
    let sender = &report["other_processes"][0];
    assert_eq!((&sender["pid"], &sender["sent_signal"]), (&report["signal"]["sender_pid"], &json!(true)));
    let thread = report["threads"].as_array().unwrap().iter().find(|thread| thread["pid"] == sender["pid"]).unwrap();
    assert_mentions(&thread["last_calls"].to_string(), &["give_up_on"]);
}

#[test]
fn attaching_to_a_tree_finds_its_cycle_and_leaves_healthy_ones_in_peace() {
    let sandbox = built("gcc -O2", "processes.c");
    let attach = |command: &str, is_still: bool| {
        let (running, _) = sandbox.start(command, "ready");
        let children = format!("$(pgrep -P {})", running.pid());
        if is_still {
            running.await_standstill();
            sandbox.run(&format!("for pid in {children}; do until grep -q ') S ' /proc/$pid/stat; do :; done; done"));
        }
        let attach = |_| sandbox.report(&format!("attach --tree {}", running.pid())).report;
        Vec::from_iter((0..if is_still { 1 } else { 8 }).map(attach))
    };
    assert_eq!(complaint(&attach("./program full_pipe", true)[0], &("full_pipe", DEADLOCK, &["print_listing"])), None);
    let healthy =
        [("./program idle_worker", true), ("./program taking_turns", false), ("sh -c '(echo ready; cat) | cat'", true)];
    for (command, is_still) in healthy {
        for report in attach(command, is_still) {
            assert!(!report["other_processes"][0].is_null(), "{command}");
            assert_eq!(json!([report["findings"], report["deadlocks"]]), json!([[], []]), "{command}");
        }
    }
}
