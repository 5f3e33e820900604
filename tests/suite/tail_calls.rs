//! Tail calls, which gcc's hooks on x86-64 leave in the program. The scenarios have the simple cases.

use crate::harness::trace::last_chain;
use crate::harness::{Sandbox, assert_mentions};
use crate::scenarios::{EVERYTHING, Scenario};

/// A budget takes every hook through its C version, and this one is too large to switch anything off.
const SETTINGS: [&str; 3] = ["", "CORETRACE_CLOCK=sampled", "CORETRACE_BUDGET=1000%"];

#[test]
fn an_endless_chain_is_folded_and_its_start_is_kept() {
    let sandbox = Sandbox::with_program("gcc", "programs/tail_chain.c");
    for setting in SETTINGS {
        sandbox.crash(&format!("env {setting} ./program cycle"));
        let found = sandbox.extract();
        assert!(found.trees()[0].ends_with("even(odd) even(odd) even))"), "{setting}");
        assert_eq!((&found.stack()[..3], found.notes()), (&["even", "count_down", "main"][..], vec![]), "{setting}");
        assert!(sandbox.run("coretrace extract core program -o out.txt").lines().count() < 40, "{setting}");

        sandbox.crash(&format!("env {setting} ./program long"));
        assert_eq!(sandbox.extract().trees(), ["main(a(b(c(d(e(f(g(h i j crash))))))))"], "{setting}");
    }
}

#[test]
fn a_call_that_jumped_is_on_the_stack_with_the_line_of_its_jump() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/tail_call_into_libc.c");
    assert_eq!(sandbox.extract().stack()[1..5], ["copy", "respond", "serve", "main"]);
    let report = sandbox.run("coretrace extract core program -o out.txt -o saved.ctb");
    assert_mentions(
        &report,
        &["tail call", "tail_call_into_libc.c:6", "tail_call_into_libc.c:7", "tail_call_into_libc.c:10"],
    );
    assert_eq!(sandbox.report("extract saved.ctb").stack(), sandbox.extract().stack());
}

#[test]
fn every_form_of_jump_and_return() {
    let scenario = Scenario::named("tail_call_kinds.c");
    for options in [
        "-Os",
        "-fPIC -fno-plt",
        "-static",
        "-fcf-protection",
        "-mtune=k8",
        "-mfunction-return=thunk -mindirect-branch=thunk",
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("coretrace cc gcc -O2 -g {options} $DATA/{} -o program", scenario.path));
        for setting in ["", SETTINGS[2]] {
            sandbox.crash(&format!("env {setting} ./program"));
            let found = sandbox.extract();
            let unseen =
                found.slices().filter(|slice| slice.args["end"] == "tail_call").map(|slice| slice.name.as_str());
            assert_eq!(
                unseen.collect::<Vec<_>>().join(" "),
                "measure measure through sort measure measure",
                "{options} {setting}"
            );
            assert_eq!(scenario.faults(found, EVERYTHING), [""; 0], "{options} {setting}");
        }
    }
}

#[test]
fn signals_in_the_middle_of_tail_calls_leave_every_call_whole() {
    let sandbox = Sandbox::with_program("gcc", "programs/tail_chain.c");
    for setting in SETTINGS {
        sandbox.crash(&format!("env CORETRACE_RING_SIZE=32M {setting} ./program timer"));
        let found = sandbox.extract();
        // A handler can come between a sampled clock's reading and its use, which makes several events late.
        assert!(found.notes().iter().all(|&note| setting == SETTINGS[1] && note == "clock-stepped"), "{setting}");
        assert!(found.slices().filter(|slice| slice.name == "on_tick").count() > 10);
        let broken = found.slices().find(|slice| slice.args["end"] == "unwound" || slice.args["start"] == "unrecorded");
        assert_eq!(broken.map(|slice| (&slice.name, &slice.args)), None, "{setting}");
        assert_eq!(last_chain(found.threads.values().next().unwrap()), "main under_timer crash");
    }
}

/// With -Os and no lines, the target's `ret` has no room for a jump, so only the next call shows that it is gone.
#[test]
fn a_call_that_jumped_to_one_with_a_silent_exit_gets_no_lower_bound_from_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "program.c",
        "#include <unistd.h>
         #define FN __attribute__((noipa))
         volatile long calls;
         FN void count(void) { calls++; }
         FN int target(int *at) { calls++; int rounds = *at; for (int i = 0; i < rounds; i++) count(); return rounds; }
         FN int jumper(int *at) { calls++; return target(at); }
         FN void die(int *at) { calls++; *at = 1; }
         int main(void) { int none = 0; calls++; jumper(&none); usleep(20000); die(0); return none; }",
    );
    sandbox.run("gcc -Os program.c -o program");
    sandbox.crash("coretrace record -- ./program");
    let found = sandbox.extract();
    let end_of = |name: &str| found.slices().find(|slice| slice.name == name).unwrap().args["end"].clone();
    assert_eq!([end_of("target"), end_of("jumper")], ["unseen", "unseen"]);
}

/// The recorder takes `jumper` to run on, since its return address stays in the room that `main` has made since.
#[test]
fn a_call_that_returned_by_a_tail_call_is_never_unwound() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "program.c",
        "#include <stdlib.h>\n#include <unistd.h>
         #define FN __attribute__((noipa))
         volatile long calls, size = 512;
         FN int jumper(void) { calls++; return getpid(); }
         FN int die(const void *one, const void *other) { calls++; return *(volatile int *)0 = one < other; }
         int main(void) { calls++; jumper(); qsort(__builtin_alloca(size), 2, 1, die); return 1; }",
    );
    sandbox.run("gcc -O2 -g program.c -o program");
    sandbox.crash("coretrace record -- ./program");
    let found = sandbox.extract();
    assert_eq!(found.slices().find(|slice| slice.name == "jumper").unwrap().args["end"], "unseen");
    assert!(!found.notes().contains(&"stack-disagrees"), "{:?}", found.notes());
}

/// One call through a pointer reaches `jumper`, and then a function that the recorder does not see.
#[test]
fn a_later_call_from_the_same_place_is_not_put_under_an_earlier_tail_call() {
    let sandbox = Sandbox::new();
    sandbox.write("unseen.c", "int die(void) { return *(volatile int *)0; }");
    sandbox.write(
        "program.c",
        "#include <unistd.h>
         volatile long calls;
         int die(void);
         int jumper(void) { calls++; return getpid(); }
         int jumper_to_die(void) { calls++; return die(); }
         int (*volatile steps[])(void) = {jumper, die, jumper, jumper_to_die};
         int main(int count, char **words) { for (int at = 2 * (count - 1);; at++) calls += steps[at](); }",
    );
    sandbox.run("gcc -O2 -g -fPIC -shared unseen.c -o libunseen.so; gcc -O2 -g program.c $PWD/libunseen.so -o program");
    for (argument, stack) in [("", &["die", "main"][..]), ("jump", &["die", "jumper_to_die", "main"])] {
        sandbox.crash(&format!("coretrace record --module program -- ./program {argument}"));
        assert_eq!(sandbox.extract().stack()[..stack.len()], *stack);
    }
}
