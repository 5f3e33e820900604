//! Abort messages, uncaught exceptions and panics, quoted from cores of programs that have no recorder.

use serde_json::Value;

use crate::arm64;
use crate::harness::{Sandbox, assert_mentions, glibc};

const KINDS: [&str; 4] = ["failed_assertion", "failed_libc_check", "uncaught_exception", "panic"];

fn built(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} $DATA/programs/{source} -o program"));
    sandbox
}

/// Such as `panic, certain: …`. Empty if no finding has last words.
fn words_in_core(sandbox: &Sandbox) -> String {
    let report: Value = serde_json::from_str(&sandbox.run("coretrace extract core program --json -o out.txt")).unwrap();
    let text = |finding: &Value, key: &str| finding[key].as_str().unwrap().to_owned();
    let findings = report["findings"].as_array().unwrap().iter().filter(|each| KINDS.contains(&&*text(each, "kind")));
    findings
        .map(|each| format!("{}, {}: {}", text(each, "title"), text(each, "certainty"), text(each, "message")))
        .collect()
}

fn last_words(sandbox: &Sandbox, way: &str) -> String {
    sandbox.crash(&format!("./program {way}"));
    words_in_core(sandbox)
}

#[test]
fn each_of_glibcs_checks_is_quoted_and_a_survived_one_is_not() {
    for compiler in ["gcc", "clang -static", &format!("gcc {}", glibc::CURRENT)] {
        let sandbox = built(&format!("{compiler} -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong -w"), "aborts.c");
        for (way, parts) in [
            ("assertion", ["failed assertion, certain", "in ship,", "Assertion `parcels <= stock' failed.\""]),
            ("heap", ["failed heap check, certain", "by ", "\"free(): double free detected"]),
            ("fortify", ["failed fortify check, certain", "by copy_label", "buffer overflow detected"]),
            ("smash", ["stack smashing, certain", "of fill_row,", "stack smashing detected"]),
        ] {
            assert_mentions(&last_words(&sandbox, way), &parts);
        }
        for way in ["survived_then_abort", "survived_then_fault"] {
            assert_eq!(last_words(&sandbox, way), "", "{compiler} {way}");
        }
    }
}

fn check_exceptions(compiler: &str) {
    let sandbox = built(&format!("{compiler} -g -pthread"), "throws.cpp");
    for (way, ending) in [
        ("plain", "std::out_of_range: \"no aisle 5\""),
        ("thread", "std::out_of_range: \"no aisle 6\""),
        ("noexcept", "std::out_of_range: \"no aisle 8\""),
        ("rethrown", "std::out_of_range: \"no aisle 8\""),
        ("derived", "shop::SoldOut: \"sold out: tea\""),
        ("literal", "shop::Closed: \"closed on Sundays\""),
        ("library", "std::bad_alloc: \"std::bad_alloc\""),
        ("computed", "shop::Computed."),
        ("number", "type int."),
        ("text", "char const*: \"plain text\""),
    ] {
        assert_mentions(&last_words(&sandbox, way), &["uncaught exception, certain", ending]);
    }
    // In libc++, `c_str` has to test whether the string is short.
    let member =
        if compiler.contains("libc++") { "Refused." } else { "Refused: \"the card was refused by its issuer\"" };
    assert_mentions(&last_words(&sandbox, "member"), &[member]);
    assert_mentions(&last_words(&sandbox, "handling"), &["suspect: main called std::terminate", "no aisle 8"]);
    assert_eq!(last_words(&sandbox, "handled"), "");
}

#[test]
fn exceptions_of_libstdcxx() {
    check_exceptions("g++ -O0");
    check_exceptions("coretrace cc clang++ -O2 -static-libstdc++");
}

#[test]
fn exceptions_of_libcxx() {
    check_exceptions("clang++ -O2 -stdlib=libc++");
}

#[test]
fn a_rust_panic_is_quoted_and_a_caught_one_is_not() {
    for flags in ["--edition=2021 -g", "--edition=2021 -O", "--edition=2018 -O -g"] {
        let sandbox = built(&format!("rustc {flags} -Cpanic=abort"), "panics.rs");
        for (way, text) in [
            ("literal", "\"the scale is broken\""),
            ("formatted", "\"9 kg is too heavy\""),
            ("index", "\"index out of bounds: the len is 3 but the index is 5\""),
            ("unwrap", "on an `Err` value: ParseIntError"),
        ] {
            assert_mentions(&last_words(&sandbox, way), &["panic, certain", "weigh panicked", text]);
        }
        let of_number = last_words(&sandbox, "payload");
        assert!(of_number.starts_with("panic") && of_number.ends_with('.'), "{of_number}");
    }
    assert_eq!(last_words(&built("rustc --edition=2021", "panics.rs"), "survived"), "");
}

#[test]
fn on_aarch64() {
    let sandbox =
        arm64::crash("aarch64-linux-gnu-g++ -static $DATA/programs/thread_pointer.cpp", "programs/throws.cpp");
    // The kernel saves the thread pointer in a note, and qemu does not. Its note about the process makes way for one.
    let mut core = sandbox.read("core");
    let note = core.windows(9).position(|bytes| bytes == b"\x03\0\0\0CORE\0").unwrap();
    let replacement = [&b"\x01\x04\0\0LINUX\0\0\0"[..], &sandbox.read("thread_pointer")].concat();
    core[note..note + replacement.len()].copy_from_slice(&replacement);
    core[note - 8] = 6;
    sandbox.write("core", core);
    let words = words_in_core(&sandbox);
    assert_mentions(&words, &["uncaught exception, certain", "out_of_range: \"no aisle 9\""]);
}
