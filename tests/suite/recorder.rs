//! What the recorder keeps. harmless.rs checks that it leaves the program as it was.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::harness::trace::spell;
use crate::harness::{KERNEL_WRITES_CORES, Sandbox, assert_mentions, text};

#[test]
fn the_program_dies_as_it_would_have() {
    let sandbox = Sandbox::with_program("gcc", "programs/deaths.c");
    sandbox.run("gcc -O2 -g $DATA/programs/deaths.c -o plain");
    for (how, signal, address) in [
        ("segv", "SIGSEGV", Some("0x8")),
        ("bus", "SIGBUS", Some("0x10000000")),
        ("wild", "SIGSEGV", None),
        ("abort", "SIGABRT", None),
        ("trap", "SIGILL", None),
        ("divide", "SIGFPE", None),
        ("breakpoint", "SIGTRAP", None),
        ("quit", "SIGQUIT", None),
    ] {
        let [plain, recorded] = ["plain", "program"].map(|program| {
            sandbox.crash(&format!("env --default-signal ./{program} {how}"));
            sandbox.report("extract core")
        });
        assert_eq!(recorded.report["signal"]["name"], signal);
        assert_eq!(recorded.report["signal"]["code"], plain.report["signal"]["code"], "{how}");
        assert!(address.is_none_or(|address| recorded.report["signal"]["address"] == address), "{how}");
        assert_eq!(recorded.stack(), plain.stack(), "{how}");
        assert_eq!((recorded.trees(), &recorded.report["time_is_stamped"]), (vec!["main(die)".into()], &true.into()));
    }
}

#[test]
fn a_fault_beneath_a_handler_is_reported_beside_the_signal() {
    let sandbox = Sandbox::with_program("gcc", "programs/deaths.c");
    for (how, fault) in [("segv", "SIGSEGV"), ("bus", "SIGBUS"), ("trap", "SIGILL"), ("divide", "SIGFPE")] {
        sandbox.crash(&format!("./program {how} handled"));
        let report = sandbox.extract().report;
        assert_eq!((&report["signal"]["name"], &report["fault"]["name"]), (&"SIGABRT".into(), &fault.into()));
    }
    let again = Sandbox::with_core("gcc", "scenarios/raised_again.c").extract().report;
    assert_eq!((&again["fault"]["address"], &again["time_is_stamped"]), (&"0x8".into(), &true.into()));
    // Its handler runs for SIGUSR1, which is no fault.
    assert_eq!(Sandbox::with_core("gcc", "scenarios/high_signal_stack.c").extract().report["fault"], Value::Null);
}

#[test]
fn a_forked_child_keeps_its_past_and_drops_the_other_threads() {
    let sandbox = Sandbox::with_program("gcc", "programs/forks.c");
    match *KERNEL_WRITES_CORES {
        true => sandbox.crash("./program"),
        false => {
            sandbox.run("gdb -nx -batch -ex 'set follow-fork-mode child' -x $ROOT/tests/tools/gdb_crash.py program")
        }
    };
    let found = sandbox.extract();
    assert_eq!((found.trees(), found.reported_threads().len()), (vec!["main(before in_child)".into()], 1));
    assert_eq!(found.threads.keys().next().copied(), found.report["pid"].as_u64());
}

#[test]
fn durations_and_the_wall_time_agree_with_the_system_clock() {
    let sandbox = Sandbox::with_program("gcc", "programs/timed.c");
    let printed: Vec<u64> = sandbox.crash("./program").split_whitespace().map(|word| word.parse().unwrap()).collect();
    let after = SystemTime::now();
    let found = sandbox.extract();
    let measured = found.slices().find(|slice| slice.name == "measured").unwrap();
    assert!(
        (printed[0] * 995 / 1000..printed[1] * 1005 / 1000).contains(&(measured.end - measured.start)),
        "{measured:?} {printed:?}"
    );
    let crashed = humantime::parse_rfc3339(found.report["time"].as_str().unwrap()).unwrap();
    assert!((SystemTime::UNIX_EPOCH + Duration::from_nanos(printed[2] - 1_100_000)..after).contains(&crashed));
}

#[test]
fn exited_threads_are_bounded_and_busy_ones_freeze() {
    let sandbox = Sandbox::with_program("gcc", "programs/churn.c");
    sandbox.crash("env CORETRACE_EXITED_THREADS=3 CORETRACE_RING_SIZE=16K ./program");
    let found = sandbox.extract();
    let mut names: Vec<_> = found.reported_threads().iter().map(|thread| thread["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["brief-297", "brief-298", "brief-299", "program", "spinner", "spinner"]);
    assert_eq!(found.notes(), ["threads-forgotten"]);
    let turns = found.keeping(|name| name == "turn").threads;
    let spinners: Vec<_> = turns.values().filter(|slices| !slices.is_empty()).collect();
    assert_eq!(spinners.len(), 2);
    for slices in spinners {
        // Had a ring run on after the crash, its events would be squeezed into the last nanoseconds.
        let last = &slices[slices.len().saturating_sub(100)..];
        // A call in which the thread was preempted is slow, and outlasts the ring.
        let quick = slices.iter().filter(|slice| slice.end - slice.start < 19_000).count();
        assert!(quick <= 514 && (last.len() < 100 || last[99].start - last[0].start > 400), "{last:?}");
    }
}

#[test]
fn the_ring_size_is_settable_and_a_bad_one_is_reported() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/wrapped_ring.c");
    for (size, kib, notes) in [("64KiB", 64, &[][..]), ("3m", 4096, &[]), ("lots", 1024, &["recorder-setting"])] {
        sandbox.crash(&format!("env CORETRACE_RING_SIZE={size} ./program"));
        let found = sandbox.extract().in_detail();
        let parses = found.slices().filter(|slice| slice.name == "parse" && slice.args.is_null()).count();
        assert_eq!((parses.abs_diff(kib * 1024 / 16 / 6) <= 2, &*found.notes()), (true, notes), "{size}: {parses}");
    }
}

#[test]
fn signals_in_the_middle_of_hooks_leave_every_call_whole() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::with_program(compiler, "programs/signal_storm.c");
        sandbox.crash("env CORETRACE_RING_SIZE=8M ./program");
        let found = sandbox.extract().in_detail();
        assert_eq!(found.notes(), [""; 0]);
        let slices = found.threads.values().next().unwrap();
        assert!(slices.iter().filter(|slice| slice.name == "noted").count() > 20);
        let tree = spell(slices).replace("on_alarm(noted)", "").replace(['(', ')'], " ");
        let names: Vec<_> = tree.split_whitespace().skip(8).skip_while(|&name| name != "outer").collect();
        assert!(names.chunks(3).all(|round| round == ["outer", "inner", "inner"]));
        let depth_of = |name| found.slices().filter(move |slice| slice.name == name).map(|slice| slice.depth);
        assert!(depth_of("outer").all(|depth| depth == 1) && depth_of("inner").all(|depth| depth == 2));
    }
}

#[test]
fn daemon_and_a_fork_without_handlers_are_followed() {
    for compiler in ["gcc", "gcc -static", "clang"] {
        let sandbox = Sandbox::with_program(compiler, "programs/unseen_forks.c");
        assert_eq!(sandbox.run("CORETRACE_DIR=. ./program daemon | cat; ls"), "program\n");
        assert_mentions(&sandbox.run("ulimit -c 0; coretrace run ./program _Fork"), &["SIGSEGV", "#0 in_child"]);
    }
}

#[test]
fn an_untraced_handler_may_chain_to_the_recorders() {
    let sandbox = Sandbox::new();
    sandbox.write("chain.c", "#include <signal.h>
        static struct sigaction old;
        static void handle(int signo, siginfo_t *info, void *context) { if (old.sa_handler != SIG_DFL) old.sa_sigaction(signo, info, context); }
        void watch(int signo) { sigaction(signo, &(struct sigaction){.sa_sigaction = handle, .sa_flags = SA_SIGINFO}, &old); }");
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
        void watch(int);
        int main(void) { watch(SIGQUIT); raise(SIGQUIT); watch(SIGSEGV); FAULT(); }",
    );
    sandbox.run("gcc -shared -fPIC chain.c -o libchain.so; coretrace cc gcc -g main.c ./libchain.so -o program");
    // Only without history and the preloaded library does the library see the recorder's handler.
    let command = "ulimit -c 0 -t 20; env --default-signal CORETRACE_HISTORY=0 coretrace run --no-preload ./program";
    assert_mentions(&text(&sandbox.attempt(command).stdout), &["SIGSEGV at 0x8"]);
}

#[test]
fn gccs_nested_functions_return() {
    let sandbox = Sandbox::new();
    sandbox.write("nested.c", "#include \"scenario.h\"
        int main(int count, char **arguments) { FN void inner(void) { sink = count; } inner(); inner(); FAULT(); return !arguments; }");
    sandbox.run("coretrace cc gcc -g nested.c -o program");
    sandbox.crash("./program");
    let found = sandbox.extract();
    assert_eq!((found.trees(), found.notes()), (vec!["main(inner inner)".into()], vec![]));
}
