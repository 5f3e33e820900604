//! What the runtime, the loader and the CPU had against a program, and what it ran out of.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions};

/// The value of `CASE`, parts of the findings, and words that no finding may have.
type Expected = (&'static str, &'static [&'static str], &'static [&'static str]);

/// Each finding as `kind certainty: message`, one to a line.
fn findings_in(json: &[u8]) -> String {
    let report: Value = serde_json::from_slice(json).unwrap();
    let line = |it: &Value| ["kind", "certainty", "message"].map(|key| it[key].as_str().unwrap()).join(" ") + "\n";
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

fn recorded(sandbox: &Sandbox, case: &str) -> String {
    findings_in(
        &sandbox.attempt(&format!("CASE={case} coretrace run --record --json --timeout 60s -- ./program")).stdout,
    )
}

fn from_core(sandbox: &Sandbox, case: &str) -> String {
    sandbox.crash(&format!("env CASE={case} ./program"));
    findings_in(sandbox.run("coretrace extract core --json -o out.txt").as_bytes())
}

#[track_caller]
fn check(compilers: &[&str], source: &str, read: fn(&Sandbox, &str) -> String, cases: &[Expected]) {
    let mut complaints = String::new();
    for compiler in compilers {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{compiler} -g $DATA/{source} -o program"));
        for (case, wanted, unwanted) in cases {
            let found = read(&sandbox, case);
            if !wanted.iter().all(|part| found.contains(part)) || unwanted.iter().any(|part| found.contains(part)) {
                complaints += &format!("{compiler}, {case}: wanted {wanted:?} without {unwanted:?} in\n{found}\n");
            }
        }
    }
    assert!(complaints.is_empty(), "{complaints}");
}

const TERMINATIONS: &[Expected] = &[
    (
        "pure",
        &["pure_virtual_call certain Worker::flush", "function of Worker.", "within Worker::~Worker", "stop_poller"],
        &["suspect"],
    ),
    ("joinable", &["terminated certain fetch_all", "neither joined nor detached"], &[]),
    ("noexcept", &["\"too wide\"", "commit lets no exception out"], &[]),
    ("thread", &["It came from parse (called by serve). It would have left serve,"], &["lets no"]),
    ("rethrow", &["terminated certain retry", "`throw;`"], &[]),
    ("terminate", &["terminated certain give_up", "called std::terminate"], &["neither joined"]),
    ("index", &["failed_assertion certain", "when last_price", "operator[]: \""], &[]),
    ("early", &["global_lifetime suspect register_codec", "`codecs` during static initialisation"], &[]),
    ("late", &["global_lifetime suspect Journal::append (called by Session::~Session)", "after exit had"], &[]),
    ("own_constructor", &["null_pointer"], &["global_lifetime"]),
    ("own_destructor", &["null_pointer"], &["global_lifetime"]),
    ("exit_in_handler", &["null_pointer"], &["global_lifetime"]),
    ("pure_in_thread", &["certain Worker::loop", "suspect Worker::~Worker", "stop_poller", "that object"], &[]),
];

#[test]
fn libstdcxx_ends_a_program() {
    let compilers = ["g++ -O2", "clang++ -O2", "g++ -O0"].map(|it| format!("{it} -w -pthread -D_GLIBCXX_ASSERTIONS"));
    check(&compilers.each_ref().map(String::as_str), "programs/terminations.cpp", from_core, TERMINATIONS);
}

#[test]
fn the_debug_mode_of_libstdcxx_ends_a_program() {
    let index: Expected = ("index", &["failed_assertion certain", "when last_price", "operator[]"], &[]);
    check(&["g++ -O2 -w -pthread -D_GLIBCXX_DEBUG"], "programs/terminations.cpp", from_core, &[index]);
}

#[test]
fn libcxx_ends_a_program() {
    let compiler = "clang++ -O2 -w -pthread -stdlib=libc++ -D_LIBCPP_DEBUG=0";
    check(&[compiler], "programs/terminations.cpp", from_core, TERMINATIONS);
}

#[test]
fn rust_dies_of_an_earlier_panic_or_of_an_allocation() {
    let cases: &[Expected] = &[
        ("poisoned", &["earlier_panic certain aftermath::read_total", "that of aftermath::apply_update"], &[]),
        ("cascade", &["earlier_panic suspect", "that of aftermath::apply_update"], &[]),
        ("unrelated", &["PoisonError"], &["earlier_panic"]),
        ("joined", &["earlier_panic suspect", "that of aftermath::parse_port"], &[]),
        ("allocation", &["out_of_memory certain aftermath::load_table", "1.0 PiB", "may be wrong"], &[]),
    ];
    check(&["rustc --edition=2021 -O", "rustc --edition=2021"], "programs/aftermath.rs", recorded, cases);
    let without_recorder: Expected = ("allocation", &["out_of_memory certain", "load_table"], &[]);
    check(&["rustc --edition=2021 -O"], "programs/aftermath.rs", from_core, &[without_recorder]);
}

#[test]
fn running_out_names_whoever_holds_the_most() {
    let cases: &[Expected] = &[
        (
            "leak",
            &["out_of_memory suspect answer", "remember (called by main) through take allocated", "a second"],
            &[],
        ),
        ("hot_leak", &["remember_word (called by main) through take allocated"], &[]),
        ("bad_alloc", &["std::bad_alloc", "out_of_memory suspect", "cache_reply (called by main) allocated"], &[]),
        ("wrong_size", &["out_of_memory suspect read_header", "may be wrong"], &["remember"]),
        ("killed", &["out_of_memory suspect", "remember", "may have been killed"], &[]),
        ("killed_when_small", &[], &["out_of_memory"]),
        ("sockets", &["pipe failed with EMFILE", "probe_peer (called by main) had opened"], &["read_settings"]),
        ("folders", &["out_of_descriptors suspect", "list_spool (called by main) had opened"], &["read_settings"]),
        ("closed", &["closed_descriptor suspect write failed with EBADF", "had been closed by rotate"], &[]),
        ("coped", &[], &["rotate"]),
    ];
    check(&["g++ -O2 -w", "clang++ -O2 -w", "g++ -O0 -w"], "history/shortages.cpp", recorded, cases);
}

#[test]
fn an_instruction_that_the_cpu_lacks_is_told_from_a_trap() {
    let sandbox = Sandbox::new();
    // No CPU has both of these: the first is only Xeon Phi's, and the second only AMD's.
    let source = r#"#include "scenario.h"
        FN void blend(void) { __asm__("vexp2ps %zmm0, %zmm0; vprotb $1, %xmm0, %xmm0"); }
        FN void check(void) { __builtin_trap(); }
        int main(void) { *getenv("CASE") == 't' ? check() : blend(); WORK(); }"#;
    sandbox.write("program.c", source);
    sandbox.run("gcc -O2 -g program.c -o program");
    let lacking = from_core(&sandbox, "extension");
    assert_mentions(&lacking, &["missing_instruction certain blend"]);
    assert!(
        lacking.contains("vexp2ps, which needs AVX512ER") || lacking.contains("vprotb, which needs XOP"),
        "{lacking}"
    );
    assert_mentions(&from_core(&sandbox, "trap"), &["trap certain check", "ud2, a deliberate trap"]);
}

#[test]
fn a_library_that_was_overwritten_is_told_from_one_that_was_replaced() {
    let sandbox = Sandbox::new();
    sandbox.write("step.c", "#include <stdio.h>\nint step(int *at) { puts(\"step\"); return *at; }");
    let source = r#"#include <stdlib.h>
        int step(int *);
        int main(int count, char **words) { step(&count); system(getenv("CASE")); return step(0) + 1; }"#;
    sandbox.write("program.c", source);
    sandbox.run(
        "gcc -O2 -g -shared -fPIC step.c -o next.so; cp next.so libstep.so; gcc -w program.c ./libstep.so -o program",
    );
    for read in [recorded, from_core] {
        assert_mentions(
            &read(&sandbox, "'cp next.so libstep.so'"),
            &["overwritten_library", "libstep.so was overwritten"],
        );
        let replaced = read(&sandbox, "'cp next.so new.so; mv new.so libstep.so'");
        assert!(replaced.contains("null_pointer") && !replaced.contains("overwritten"), "{replaced}");
    }
}

#[test]
fn the_function_of_an_unloaded_library_is_named_from_the_build_that_ran() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g -w -pthread $DATA/history/calls.c -o program");
    let build = |name| format!("echo 'int {name}(void) {{ return 1; }}' | gcc -shared -fPIC -x c - -o codec.so");
    sandbox.run(&build("decode"));
    sandbox.crash("coretrace record -- ./program unloaded");
    let findings = || findings_in(sandbox.run("coretrace extract core --json -o out.txt").as_bytes());
    assert_mentions(&findings(), &["in the function decode of ", "codec.so, which was unloaded"]);
    sandbox.run(&build("encode"));
    assert!(findings().contains("unloaded") && !findings().contains("the function"), "{}", findings());
}
