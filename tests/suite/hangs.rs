//! Why a process hangs, and that a healthy one is left in peace.

use crate::harness::{Sandbox, assert_mentions, glibc, text};
use crate::history::{Expected, complaint};

const CASES: &[Expected] = &[
    (
        "two_mutexes",
        "deadlock certain",
        &[
            "post_interest (called by audit)",
            "`savings.lock`, which thread",
            "\"interest\" took in accrue",
            "`ledger`",
            "took in audit",
        ],
    ),
    ("on_heap", "deadlock certain", &["the mutex `account->lock`, which that same thread took in debit"]),
    (
        "reader_and_writer",
        "deadlock certain",
        &["waits to write under the read-write lock `catalogue`", "took in browse"],
    ),
    (
        "joining",
        "deadlock certain",
        &["waits for the exit of thread", "\"clerk\" waits for the mutex `ledger`", "took in joining"],
    ),
    (
        "early_return",
        "unreleased_lock suspect",
        &["post_entry", "`ledger`", "\"closer\"", "close_day has returned without"],
    ),
    ("owner_exited", "unreleased_lock certain", &["`ledger`", "taken by close_day", "exited without releasing"]),
    ("reader_left", "unreleased_lock suspect", &["`catalogue`", "peek has returned without"]),
    ("signal_too_early", "lost_wake_up suspect", &["wait_for_doors", "`opened`", "open_doors", "\"porter\""]),
    ("leaked_by_callee", "unreleased_lock certain", &["taken by look_up (called by refresh)"]),
    ("named_like_a_locker", "unreleased_lock suspect", &["check_threshold has returned without"]),
    ("leaked_through_helpers", "unreleased_lock suspect", &["settle has returned without"]),
    ("hold_on_success", "", &[]),
    ("consumed_signal", "", &[]),
    ("own_futex", "", &[]),
    ("idle_through_helpers", "", &[]),
    ("idle_worker", "", &[]),
    ("nothing_to_do", "", &[]),
    ("long_hold", "", &[]),
    ("hold_through_helper", "", &[]),
];

#[track_caller]
fn check(sandbox: &Sandbox, cases: &[Expected]) {
    let attach = |case: &Expected| {
        let (running, _) = sandbox.start(&format!("./program {}", case.0), "ready");
        running.await_standstill();
        complaint(sandbox, &format!("attach {}", running.pid()), case)
    };
    let complaints: String = cases.iter().filter_map(attach).collect();
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn hangs_and_healthy_waits() {
    for compiler in ["gcc", "clang", &format!("gcc {}", glibc::CURRENT)] {
        check(&Sandbox::with_program(compiler, "history/hangs.c"), CASES);
    }
}

fn report_at_standstill(sandbox: &Sandbox, command: &str) -> serde_json::Value {
    let (running, _) = sandbox.start(command, "ready");
    running.await_standstill();
    sandbox.report(&format!("attach {}", running.pid())).report
}

#[test]
fn every_kind_of_cycle_is_among_the_deadlocks() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    for case in ["two_mutexes", "reader_and_writer", "joining"] {
        let deadlocks = &report_at_standstill(&sandbox, &format!("./program {case}"))["deadlocks"];
        assert_eq!(deadlocks[0].as_array().map(Vec::len), Some(2), "{case}");
    }
}

#[test]
fn a_leak_is_found_while_a_namesake_of_its_function_runs() {
    let sandbox = Sandbox::new();
    let head = "#include \"scenario.h\"\nextern pthread_mutex_t lock; void first(void);\n";
    let leaks =
        "FN static void step(void) { pthread_mutex_lock(&lock); if (sink < 0) pthread_mutex_unlock(&lock); WORK(); }
        FN void first(void) { step(); WORK(); }";
    let idles = r#"pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        FN static void *want(void *unused) { puts("ready"); fflush(stdout); pthread_mutex_lock(&lock); return unused; }
        FN static void step(void) { pthread_t thread; pthread_create(&thread, NULL, want, NULL); for (;;) pause(); }
        int main(void) { first(); step(); }"#;
    sandbox.write("leaks.c", [head, leaks].concat());
    sandbox.write("idles.c", [head, idles].concat());
    sandbox.run("coretrace cc gcc -O2 -g leaks.c idles.c -o program");
    check(&sandbox, &[("", "unreleased_lock suspect", &["step (called by first)", "step has returned without"])]);
}

#[test]
fn a_returned_guard_is_no_leak() {
    let source = r#"#include <cstdio>
        #include <mutex>
        #include <thread>
        #include <unistd.h>
        std::mutex connection;
        [[gnu::noinline]] std::unique_lock<std::mutex> checkout() {
            std::unique_lock<std::mutex> guard(connection);
            std::thread([] { puts("ready"); fflush(stdout); connection.lock(); }).detach();
            return guard;
        }
        int main() { auto guard = checkout(); pause(); }"#;
    let sandbox = Sandbox::new();
    sandbox.write("main.cpp", source);
    for compiler in ["g++ -O0", "clang++ -O2"] {
        sandbox.run(&format!("coretrace cc {compiler} -g main.cpp -o program"));
        let report = report_at_standstill(&sandbox, "./program");
        assert!(report["threads"].as_array().unwrap().iter().any(|thread| thread["wait"]["mutex"].is_string()));
        assert_eq!(serde_json::json!([report["findings"], report["leads"]]), serde_json::json!([[], []]), "{compiler}");
    }
}

#[test]
fn a_condition_variable_of_cxx_misses_a_signal_only_without_a_predicate() {
    let source = r#"#include <condition_variable>
        #include <cstdio>
        #include <thread>
        std::mutex lock;
        std::condition_variable opened;
        volatile bool is_open;
        [[gnu::noinline]] void announce() { std::lock_guard<std::mutex> guard(lock); opened.notify_one(); }
        [[gnu::noinline]] void await() { std::unique_lock<std::mutex> guard(lock); WAIT; is_open = false; }
        int main() { std::thread(announce).join(); puts("ready"); fflush(stdout); await(); }"#;
    let sandbox = Sandbox::new();
    for (wait, finding) in [("opened.wait(guard)", "lost_wake_up suspect"), ("if (!is_open) opened.wait(guard)", "")] {
        sandbox.write("main.cpp", source.replace("WAIT", wait));
        sandbox.run("coretrace cc g++ -O2 -g main.cpp -o program");
        check(&sandbox, &[("", finding, &[])]);
    }
}

#[test]
fn the_data_in_a_rust_mutex_is_no_owner() {
    let source = r#"#[repr(C, align(8))]
        struct Counters(std::sync::Mutex<[u32; 3]>);
        static COUNTERS: Counters = Counters(std::sync::Mutex::new([0, 1, 0]));
        fn main() {
            std::thread::spawn(|| {
                let mut counters = COUNTERS.0.lock().unwrap();
                counters[0] = std::process::id();
                std::mem::forget(counters);
            }).join().unwrap();
            println!("ready");
            drop(COUNTERS.0.lock());
        }"#;
    let sandbox = Sandbox::new();
    sandbox.write("main.rs", source);
    sandbox.run("rustc -O main.rs -o program");
    let report = report_at_standstill(&sandbox, "./program");
    assert_eq!(report["threads"][0]["wait"]["system_call"], "futex");
    assert!(report["threads"][0]["wait"]["mutex"].is_null() && report["findings"][0].is_null(), "{report}");
}

#[test]
fn a_ring_file_knows_that_a_timed_wait_lets_go_of_its_mutex() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    sandbox.run("mkdir rings");
    let (running, _) = sandbox.start("env CORETRACE_DIR=rings ./program timed_waiter", "ready");
    running.await_standstill();
    let printed = sandbox.run("cp rings/*.ctr copy.ctr; coretrace extract copy.ctr -o calls.txt");
    let holders: Vec<_> = printed.lines().filter(|line| line.contains("held by thread")).collect();
    assert!(!holders.is_empty() && holders.iter().all(|line| line.contains("\"counter\"")), "{printed}");
}

#[test]
fn a_deadlock_in_a_pid_namespace() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    let (running, _) = sandbox.start("unshare -Urpf --kill-child ./program on_heap", "ready");
    let pid = sandbox.run(&format!(
        "pid=$(pgrep -P {}); until grep -q ') S ' /proc/$pid/stat; do :; done; echo -n $pid",
        running.pid()
    ));
    assert_eq!(complaint(&sandbox, &format!("attach {pid}"), &CASES[1]), None);
}

#[test]
fn a_deadlock_needs_no_recorder() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/history/hangs.c -o program");
    check(
        &sandbox,
        &[("two_mutexes", "deadlock certain", &["post_entry", "`ledger`", "`savings.lock`", "\"interest\" holds"])],
    );
}

#[test]
fn a_hang_has_the_signature_of_its_stuck_threads_whichever_are_shown() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    let description = |case: &str| {
        let (running, _) = sandbox.start(&format!("./program {case}"), "ready");
        running.await_standstill();
        let signature =
            |options| sandbox.report(&format!("attach {} {options}", running.pid())).report["signature"].clone();
        assert_eq!(signature(""), signature("--thread program"), "{case}");
        signature("")
    };
    assert_eq!(description("two_mutexes"), description("two_mutexes_beside_main"));
    assert_ne!(description("two_mutexes_beside_main"), description("one_mutex_beside_main"));
}

#[test]
fn the_other_threads_of_a_hang_show_their_callers() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    let (running, _) = sandbox.start("./program two_mutexes_beside_main", "ready");
    running.await_standstill();
    assert_mentions(&sandbox.run(&format!("coretrace attach {}", running.pid())), &["in idle ‹ beside_main ‹ "]);
}

#[test]
fn a_cycle_that_a_timeout_will_break_is_not_called_a_deadlock() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    let (running, _) = sandbox.start("./program backing_off", "ready");
    running.await_standstill();
    let found = sandbox.report(&format!("attach {}", running.pid()));
    assert!(found.reported_threads().iter().all(|thread| thread["wait"]["mutex"].is_string()), "{}", found.report);
    assert_eq!(found.report["deadlocks"], serde_json::json!([]));
    assert!(found.report["findings"].as_array().unwrap().iter().all(|finding| finding["certainty"] == "suspect"));
}

#[test]
fn a_timeout_is_the_headline_and_the_blocked_frames_have_values() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/programs/values.c -o program");
    let report = text(&sandbox.attempt("WAIT=1 coretrace run --record --timeout 3s -- ./program").stdout);
    assert_mentions(&report, &["\nTimed out while every thread was waiting\n", "\nValues\n", "mood = CROSS"]);
}

#[test]
fn a_thread_that_spins_has_the_signature_of_its_loop() {
    let sandbox = Sandbox::with_program("gcc", "history/hangs.c");
    let report = text(&sandbox.attempt("coretrace run --timeout 2s -- ./program spinning").stdout);
    assert_mentions(&report, &[": hang: spinning loops\nTimed out\nHang: thread ", "loops in spinning\n"]);
}
