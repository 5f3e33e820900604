//! `--guard` on `run` and `record`, and the files that carry what it caught.

use crate::harness::{Sandbox, assert_mentions};
use crate::why::{assert_cause, has_note, report_of, with_bugs};

fn extracted(sandbox: &Sandbox, file: &str) -> serde_json::Value {
    report_of(sandbox, &format!("coretrace extract {file} --json -o crash.ctb | tr -d '\\n'"))
}

#[test]
fn a_core_a_ring_file_and_a_bundle_carry_the_finding() {
    let sandbox = with_bugs("gcc -O2");
    sandbox.run("mkdir rings");
    sandbox.crash("env CORETRACE_DIR=rings coretrace record --guard -- ./bugs reused");
    for file in ["core", "crash.ctb", "rings/*.ctr"] {
        assert_cause(&extracted(&sandbox, file), "use_after_free", &["victim", "freed by culprit_free", "make_order"]);
    }
    let size = sandbox.path("core").metadata().unwrap().len();
    assert!(size < 64 << 20, "the core has {size} bytes");
}

#[test]
fn the_guard_needs_no_recording_and_serves_a_rebuilt_program() {
    for compiler in ["gcc -O2", "coretrace cc gcc -O2"] {
        let sandbox = with_bugs(compiler);
        let guarded = |bug: &str| report_of(&sandbox, &format!("coretrace run --guard --json -- ./bugs {bug}"));
        assert_cause(&guarded("overflow"), "heap_overflow", &["culprit_copy", "24 bytes"]);
        assert_cause(&guarded("underflow"), "heap_damage", &["before the start of a block of 64 bytes"]);
        // The block is never freed, so only the exit can find the change.
        assert_cause(&guarded("off_by_one"), "heap_damage", &["at offset 24"]);
    }
}

#[test]
fn a_second_crash_explains_the_first() {
    let sandbox = with_bugs("gcc -O2");
    let first = report_of(&sandbox, "coretrace run --record --json --out first -- ./bugs needle");
    assert!(!first["findings"].to_string().contains("culprit_copy wrote"));
    for guard in ["$(ls first/*.ctb)", "all"] {
        let second = report_of(&sandbox, &format!("coretrace run --record --json --guard={guard} -- ./bugs needle"));
        assert_cause(&second, "heap_overflow", &["culprit_copy", "make_order"]);
    }
}

#[test]
fn only_a_library_that_uses_the_allocators_own_interface_stops_the_guard() {
    let sandbox = Sandbox::new();
    sandbox.write("host.c", "#include <dlfcn.h>\n#include <stdlib.h>\nint main(int count, char **words) { dlopen(words[1], RTLD_NOW); abort(); }");
    sandbox.run("gcc host.c -Wl,--no-as-needed -l:libjemalloc.so.2 -o host");
    for (library, stops_it) in [("deep_free", false), ("sized_free", true)] {
        sandbox.run(&format!("gcc -shared -fPIC $DATA/harmless/libraries/{library}.c -o library.so"));
        let report = report_of(&sandbox, "coretrace run --guard --json -- ./host ./library.so");
        assert_eq!(has_note(&report, "guard-refused"), stops_it, "{library}");
    }
}

#[test]
fn a_guard_that_cannot_work_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("own.c", "#include <stdlib.h>\nstatic char room[1 << 20], *next = room;\nvoid *malloc(size_t size) { return (next += size + 15 & ~15) - (size + 15 & ~15); }\nvoid free(void *block) {}\nint main(void) { abort(); }");
    sandbox.run("gcc -w own.c -o own");
    assert!(has_note(&report_of(&sandbox, "coretrace run --guard --json -- ./own"), "guard-refused"));
    assert_mentions(&sandbox.refusal("coretrace record --guard=missing.ctb -- true"), &["missing.ctb"]);
    assert_eq!(sandbox.attempt("coretrace run --guard=most -- true").status.code(), Some(2));
}
