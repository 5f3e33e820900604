//! Stacks that unwind rules do not cover, and what the report says of their ends.

use serde_json::Value;

use crate::arm64;
use crate::harness::core_file::Core;
use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions};

const NO_RULES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn end(found: &Extracted) -> &Value {
    &found.report["threads"][0]["stack_end"]["reason"]
}

/// Such as `commit:18 by ring`, for each frame that is in one of the functions.
fn frames(found: &Extracted, functions: &[&str]) -> Vec<String> {
    let all = found.report["threads"][0]["stack"].as_array().unwrap().iter();
    let describe =
        |frame: &Value| format!("{}:{} by {}", frame["function"], frame["line"], frame["found_by"]).replace('"', "");
    all.filter(|frame| functions.iter().any(|name| frame["function"] == *name)).map(describe).collect()
}

fn crash_in(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", format!("#include \"scenario.h\"\n{source}"));
    sandbox.run(&format!("{compiler} main.c -o program"));
    if compiler.contains("aarch64") {
        arm64::crash_program(&sandbox)
    } else {
        drop(sandbox.crash("./program"))
    }
    sandbox
}

#[test]
fn the_ring_leads_past_a_c_library_without_rules_to_the_lines() {
    for compiler in ["musl-gcc -O2", "musl-gcc -O0", "musl-gcc -O2 -static", "musl-gcc -O2 -fno-omit-frame-pointer"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("coretrace cc {compiler} -g $DATA/programs/two_crashes.c -o program"));
        sandbox.crash("./program commit assert");
        let found = sandbox.extract();
        assert_eq!(
            frames(&found, &["commit", "serve", "main"]),
            ["commit:18 by ring", "serve:22 by cfi", "main:27 by cfi"],
            "{compiler}"
        );
        assert_mentions(
            &sandbox.run("coretrace extract core -o tree.txt"),
            &["two_crashes.c:18 in commit", "from the ring"],
        );
    }
}

#[test]
fn a_handler_on_such_a_stack_gives_no_stale_line() {
    let source = "FN void note(void) { WORK(); }
        FN void on_fault(int number) { abort(); }
        FN void work(void) { note();
            FAULT(); WORK(); }
        int main(void) { signal(SIGSEGV, on_fault); work(); return 1; }";
    let found = crash_in("coretrace cc musl-gcc -O2 -g", source).extract();
    assert_eq!(frames(&found, &["on_fault", "work"]), ["on_fault:3 by ring", "work:5 by signal_frame"]);
    assert_eq!(found.report["fault"]["address"], "0x8");
}

#[test]
fn a_frame_pointer_does_not_leap_over_a_recursions_last_call() {
    let source = "FN void dive(int n) {
            if (n) dive(n - 1);
            else sink = strlen((char *)nowhere); }
        int main(void) { dive(1); return 1; }";
    let found = crash_in("coretrace cc musl-gcc -O0 -g", source).extract();
    assert_eq!(frames(&found, &["dive"]), ["dive:4 by frame_pointer", "dive:3 by cfi"]);
}

#[test]
fn the_open_calls_outlast_a_smashed_stack() {
    let found = Sandbox::with_core("gcc", "scenarios/smashed_stack.c").extract();
    assert!(found.stack().contains(&"main") && found.notes().contains(&"stack-cut"), "{:#}", found.report);
    assert!(!found.report.to_string().contains("probably overwritten"));
}

#[test]
fn frame_pointers_carry_on_where_rules_are_missing() {
    let source = "FN __attribute__((noreturn)) void fatal(void) { abort(); }
        FN __attribute__((noreturn)) void reject(void) { fatal(); }
        FN void check(int n) { if (n) reject(); }
        int main(int count, char **words) { check(count); return 0; }";
    for compiler in ["aarch64-linux-gnu-gcc", "gcc -fno-omit-frame-pointer -fno-shrink-wrap"] {
        let found = crash_in(&format!("{compiler} -static -O2 {NO_RULES}"), source).extract();
        let stack = found.stack().join(" ");
        assert!(stack.contains("abort fatal reject check main") && stack.ends_with("_start"), "{compiler}: {stack}");
        assert_eq!(end(&found), "outermost", "{compiler}");
    }
    let found = crash_in(&format!("gcc -static -O2 {NO_RULES}"), source).extract();
    assert_eq!((found.stack().last(), end(&found)), (Some(&"fatal"), &"no_unwind_info".into()));
    assert!(!found.report["diagnostics"][1]["remedy"].as_str().unwrap().contains("ring"));
}

#[test]
fn a_leaf_without_rules_keeps_its_caller() {
    let source = "FN void leaf(void) { FAULT(); }
        FN void middle(void) { leaf(); WORK(); }
        int main(void) { middle(); return 1; }";
    for compiler in ["aarch64-linux-gnu-gcc", "gcc -fno-omit-frame-pointer -momit-leaf-frame-pointer"] {
        let found = crash_in(&format!("{compiler} -static -O2 {NO_RULES}"), source).extract();
        assert_eq!(found.stack()[..3], ["leaf", "middle", "main"], "{compiler}");
    }
}

#[test]
fn an_overflow_is_one_where_no_handler_could_run() {
    let source = "FN void on_fault(int number) { _exit(3); }
        FN int dive(int n) { volatile char pad[SIZE]; pad[0] = n; return n == STOP ? *(volatile int *)(1ul << 62) : dive(n + 1) + pad[0]; }
        FN void *run(void *unused) { dive(0); return unused; }
        int main(void) { pthread_t other; HANDLE; START; }";
    let (handle, in_thread) =
        ("'-DHANDLE=signal(SIGSEGV, on_fault)'", "'-DSTART=pthread_create(&other, 0, run, 0), pause()'");
    for options in ["-DSIZE=200 -DSTART='run(0)'", "-DSIZE=3000 -DSTART='run(0)'", &format!("-DSIZE=200 {in_thread}")] {
        for compiler in ["gcc", "coretrace cc gcc"] {
            let sandbox = crash_in(&format!("{compiler} -O2 -g -DSTOP=-1 {handle} {options}"), source);
            let report =
                sandbox.run("coretrace extract core -o kept.ctb >/dev/null; coretrace extract kept.ctb -o tree.txt");
            assert_mentions(report.lines().next().unwrap(), &["stack overflow"]);
        }
    }
    // Each of these frames is the first to touch its page, so the wild access comes at the very end of the stack.
    let wild = crash_in("gcc -O2 -g -DHANDLE= -DSIZE=4080 -DSTOP=100 -DSTART='run(0)'", source).extract();
    assert_mentions(wild.report["signal"]["meaning"].as_str().unwrap(), &["the CPU gives no address"]);
    let source = "FN void *halt(void *unused) { __asm__(\"hlt\"); return unused; }
        int main(void) { pthread_t other; pthread_attr_t small; pthread_attr_init(&small);
                         pthread_attr_setstacksize(&small, 16384); pthread_create(&other, &small, halt, 0); pause(); }";
    assert!(!crash_in("gcc -O2", source).extract().report["signal"].to_string().contains("overflow"));
}

#[test]
fn assembly_without_a_size_has_its_name() {
    for (kind, rules) in [(".type copy,@function", true), ("", true), ("", false)] {
        let [start, stop] = if rules { [".cfi_startproc", ".cfi_endproc"] } else { ["", ""] };
        let label = if rules { "again:" } else { "" };
        let source = format!(
            "__asm__(\".text; .globl copy; {kind}; copy: {start}; nop; {label} movl (%rdi), %eax; ret; {stop}\");
             int copy(int *); int main(void) {{ return copy(nowhere) + 1; }}"
        );
        assert_eq!(crash_in("gcc -O2", &source).extract().stack()[..2], ["copy", "main"], "{kind} {rules}");
    }
    let source = "__asm__(\".text; .globl _start; _start: call poke\"); FN void poke(void) { FAULT(); }";
    let found = crash_in("gcc -O2 -static -nostdlib", source).extract();
    assert_eq!((found.stack(), end(&found)), (vec!["poke", "_start"], &"outermost".into()));
}

#[test]
fn a_library_without_header_or_file_is_still_named() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "void serve(char **); int main(int count, char **words) { serve(words); return count; }");
    sandbox.run(
        "gcc -O2 -DLIBRARY -shared -fPIC $DATA/programs/two_crashes.c -o libapp.so; gcc main.c ./libapp.so -o program",
    );
    sandbox.crash("sh -c 'echo 0x23 >/proc/$$/coredump_filter; exec ./program parse fault'");
    sandbox.run("rm program libapp.so");
    assert!(sandbox.report("extract core").stack()[0].starts_with("libapp.so+0x1"));
}

#[test]
fn a_thread_is_listed_once_whatever_namespaces_it_ran_in() {
    let sandbox = Sandbox::new();
    sandbox.write("lib.c", "#include \"scenario.h\"\nFN void poke(int does) { if (does) FAULT(); WORK(); }");
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"\n#include <dlfcn.h>
         FN void call(int does) { ((void (*)(int))dlsym(dlmopen(LM_ID_NEWLM, \"./lib.so\", RTLD_NOW), \"poke\"))(does); WORK(); }
         int main(void) { call(0); call(1); return 1; }",
    );
    sandbox.run("coretrace cc gcc -O2 -g -shared -fPIC lib.c -o lib.so; coretrace cc gcc -O2 -g main.c -o program");
    sandbox.crash("./program");
    let found = sandbox.extract();
    assert_eq!((found.reported_threads().len(), &found.stack()[..3]), (1, &["poke", "call", "main"][..]));
    assert_eq!((found.trees(), found.notes()), (vec!["main(call(poke) call(poke))".into()], vec![]));
}

#[test]
fn the_cores_of_other_systems_are_refused_by_name() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    for (owner, system) in [("FreeBSD\0", "FreeBSD"), ("NetBSD-CORE@1\0", "NetBSD"), ("OpenBSD\0", "OpenBSD")] {
        let mut core = Core::of(&sandbox);
        core.notes.iter_mut().for_each(|note| note.1 = owner.into());
        sandbox.write("foreign", core.bytes());
        assert_mentions(&sandbox.refusal("coretrace extract foreign"), &[&format!("{system} process"), "Linux"]);
    }
}
