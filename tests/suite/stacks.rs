//! Final stacks, against gdb's.

use serde_json::Value;

use crate::harness::Sandbox;
use crate::harness::trace::{Extracted, bare, last_chain};

/// Without the frames of tail calls, of which gdb knows only some.
fn real_frames(thread: &Value) -> Vec<&Value> {
    thread["stack"].as_array().unwrap().iter().filter(|frame| frame["found_by"] != "tail_call").collect()
}

/// Compares every frame's address and line. Returns gdb's names for the crashed thread.
#[track_caller]
pub fn assert_agrees_with_gdb(sandbox: &Sandbox, found: &Extracted, slack: u64) -> Vec<String> {
    let printed = sandbox.run("gdb -nx -batch -x $ROOT/tests/tools/gdb_frames.py program core");
    let stacks: Value =
        serde_json::from_str(printed.lines().find_map(|line| line.strip_prefix("STACKS ")).unwrap()).unwrap();
    assert_eq!(stacks.as_object().unwrap().len(), found.reported_threads().len());
    for thread in found.reported_threads() {
        let (ours, theirs) = (real_frames(thread), stacks[thread["tid"].to_string()].as_array().unwrap());
        // gdb skips the rows of the line table that are not statements, so a call over several lines can differ by one.
        let agrees = |(ours, theirs): (&Value, &Value)| {
            ours["address"] == theirs["pc"]
                && ours["line"].as_u64().unwrap_or(0).abs_diff(theirs["line"].as_u64().unwrap()) <= slack
        };
        assert!(ours.len() == theirs.len() && ours.iter().copied().zip(theirs).all(agrees), "{ours:?}\n{theirs:?}");
        assert_eq!(thread["stack_end"]["reason"], "outermost");
    }
    let crashed = stacks[found.report["crashed_tid"].to_string()].as_array().unwrap();
    crashed.iter().map(|frame| bare(frame["name"].as_str().unwrap_or_default()).into()).collect()
}

#[test]
fn through_signal_frames_and_the_c_library() {
    for name in ["own_handler", "libc_callback", "null_call", "high_signal_stack", "whole_life"] {
        for compiler in ["gcc", "clang"] {
            let sandbox = Sandbox::with_core(compiler, &format!("scenarios/{name}.c"));
            assert_agrees_with_gdb(&sandbox, &sandbox.extract(), 0);
        }
    }
}

#[test]
fn inlined_frames_and_cold_parts_have_their_cxx_names() {
    for compiler in ["g++", "clang++"] {
        let sandbox = Sandbox::with_core(compiler, "programs/inlined.cpp");
        let found = sandbox.extract();
        assert_eq!(found.stack()[..2], ["store::poke(int)", "store::Table<int>::put(int)"]);
        let frames = &found.report["threads"][0]["stack"];
        assert_eq!(
            (&frames[0]["inlined"], &frames[0]["line"], &frames[1]["start"]),
            (&true.into(), &7.into(), &"observed".into())
        );
        assert_eq!(found.notes(), [""; 0]);
    }
}

/// The open calls are the frames of the program's own that gdb shows, less the inlined ones, and the tail calls.
fn assert_open_calls_match_gdb(sandbox: &Sandbox) -> Extracted {
    sandbox.crash("./program 200");
    let found = sandbox.extract();
    let by_gdb = assert_agrees_with_gdb(sandbox, &found, 1);
    let frames = found.report["threads"][0]["stack"].as_array().unwrap();
    let is_own =
        |frame: &Value| frame["module"] == "program" && frame["inlined"] == false && frame["function"] != "_start";
    let mut by_gdb = by_gdb.iter().map(String::as_str);
    let named = frames.iter().map(|frame| match frame["found_by"].as_str() {
        Some("tail_call") => (frame["function"].as_str().unwrap(), frame),
        _ => (by_gdb.next().unwrap(), frame),
    });
    let mut expected: Vec<_> = named.filter(|(_, frame)| is_own(frame)).map(|(name, _)| name).collect();
    expected.reverse();
    assert_eq!((expected[0], expected[expected.len() - 1]), ("main", "finish"));
    assert_eq!(last_chain(found.threads.values().next().unwrap()), expected.join(" "));
    assert_eq!(found.notes(), [""; 0]);
    found
}

#[test]
fn lua_with_its_longjmps() {
    let sandbox = Sandbox::new();
    sandbox.build_lua("coretrace cc gcc -O2 -g", "program");
    let found = assert_open_calls_match_gdb(&sandbox);
    assert_eq!(
        (found.gaps(), &found.report["threads"][0]["covered_ns"]),
        (vec!["slow_calls_only"], &found.report["window_ns"])
    );
    // One for each round, though the ring of events holds only the last.
    assert_eq!(found.slices().filter(|slice| slice.name == "sort").count(), 200);
    let throws: Vec<_> = found.slices().filter(|slice| slice.name == "luaD_throw").collect();
    assert!(!throws.is_empty() && throws.iter().all(|slice| slice.args["end"] == "unwound"));
    assert!(found.slices().all(|slice| slice.args["end"] != "lost" && slice.args["caller"].is_null()));
}

#[test]
fn sqlite() {
    let sandbox = Sandbox::new();
    sandbox.build_sqlite("coretrace cc gcc -Og -g", "program");
    assert!(assert_open_calls_match_gdb(&sandbox).slices().any(|slice| slice.name == "sqlite3VdbeExec"));
}

#[test]
fn a_recursion_through_several_functions_is_named_and_folded() {
    let report = Sandbox::with_core("gcc", "scenarios/mutual_overflow.c").run("coretrace extract core");
    let stack = report.split("\nStack of").nth(1).unwrap().split("\n\n").next().unwrap();
    crate::harness::assert_mentions(
        &report,
        &["Cause: stack overflow (certain)", "A recursion through `p", "The recursion began where"],
    );
    crate::harness::assert_mentions(stack, &[" repeat ", " worker "]);
    assert!(stack.lines().count() < 12, "{stack}");
}

#[test]
fn only_the_recursion_that_took_the_stack_is_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O1 -g $DATA/programs/overflows.c -o program");
    let report = |way: &str| {
        sandbox.crash(&format!("prlimit --stack=8388608 ./program {way}"));
        sandbox.run("coretrace extract core")
    };
    let huge = report("huge");
    assert!(huge.contains(": stack overflow") && !huge.contains("Cause:"), "{huge}");
    crate::harness::assert_mentions(
        &report("fat"),
        &["through `fat` took 9", "where `walk` called `fat`, and went 12"],
    );
    crate::harness::assert_mentions(&report("late"), &["through `endless` took ", "where `walk` called `endless`"]);

    let uneven = report("uneven");
    crate::harness::assert_mentions(&uneven, &["where `main` called `turn`"]);
    let folded =
        regex_lite::Regex::new(r"… ([\d,]+) more frames, in which #(\d+) to #(\d+) repeat ([\d,]+) times").unwrap();
    let [hidden, from, to, rounds] =
        folded.captures(&uneven).unwrap().extract().1.map(|text| text.replace(',', "").parse::<u64>().unwrap());
    assert!(hidden - (to + 1 - from) * rounds < 100, "{uneven}");
}

#[test]
fn a_guard_inside_the_stacks_own_mapping_hides_no_overflow() {
    let sandbox = Sandbox::new();
    // Makes the guard that glibc 2.42 makes. A kernel before 6.13 has no such advice, and keeps the old kind.
    sandbox.write(
        "main.c",
        "#define _GNU_SOURCE
         #include \"scenario.h\"
         #include <pthread.h>
         #include <sys/mman.h>
         #include <unistd.h>
         enum { GUARD_INSTALL = 102 };
         static void on_fault(int number) { _exit(3); }
         FN int dive(int n) { volatile char pad[200]; pad[0] = n; return dive(n + 1) + pad[0]; }
         void *work(void *is_wild) {
             pthread_attr_t own; char *low; size_t size, guard;
             pthread_getattr_np(pthread_self(), &own);
             pthread_attr_getstack(&own, (void **)&low, &size);
             pthread_attr_getguardsize(&own, &guard);
             if (!madvise(low - guard, guard, GUARD_INSTALL)) mprotect(low - guard, guard, PROT_READ | PROT_WRITE);
             if (is_wild) signal(SIGSEGV, SIG_DFL), *(volatile char *)0xdead00000000dead = 1;
             return (void *)(long)dive(0);
         }
         int main(int count, char **words) {
             pthread_t thread; pthread_attr_t small;
             pthread_attr_init(&small);
             pthread_attr_setstacksize(&small, 1 << 17);
             pthread_attr_setguardsize(&small, 1 << 14);
             signal(SIGSEGV, on_fault);
             pthread_create(&thread, &small, work, words[1]);
             pthread_join(thread, 0);
         }",
    );
    sandbox.run("gcc -O2 -g -w -pthread main.c -o program");
    sandbox.crash("./program");
    crate::harness::assert_mentions(&sandbox.run("coretrace extract core"), &["A recursion through `dive`"]);
    sandbox.crash("./program wild");
    assert!(!sandbox.run("coretrace extract core").contains("overflow"));
}
