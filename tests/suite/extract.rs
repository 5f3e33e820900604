//! `coretrace extract` and `coretrace demo`, as a user meets them.

use crate::harness::{Sandbox, assert_mentions};

#[test]
fn the_report_says_what_happened() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    let report = sandbox.run("coretrace extract core program --last 1us");
    assert_mentions(
        &report,
        &[
            "SIGSEGV at 0x8: access to unmapped memory near address 0",
            "wrapped_ring.c:6 in reply",
            "if (last) FAULT();",
        ],
    );
    assert_mentions(&report, &["#2 event_loop", "handle ×109", "reply [open]", "Wrote core.pftrace"]);
    assert!(report.lines().count() < 40 && !report.contains('\x1b'), "{report}");
    assert_mentions(&sandbox.run("TERM=xterm script -qec 'coretrace extract core' /dev/null"), &["\x1b[1m"]);
}

#[test]
fn a_long_name_keeps_its_end() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "long.cpp",
        "#include <string>
         namespace a_company::a_product::a_storage_engine::its_details { struct WriteAheadLogOfTheEngine {
             static void flush(std::string &text) { text.data()[1L << 46] = 1; } }; }
         int main() { std::string text; a_company::a_product::a_storage_engine::its_details::WriteAheadLogOfTheEngine::flush(text); }",
    );
    sandbox.run("coretrace cc g++ -std=c++17 -g long.cpp -o program");
    sandbox.crash("./program");
    let name = "WriteAheadLogOfTheEngine::flush";
    assert_mentions(
        &sandbox.run("coretrace extract core"),
        &[&format!("long.cpp:3 in {name}\n"), &format!("#0 {name} "), &format!("  {name} [open]")],
    );
}

#[test]
fn the_window_clips_last_and_keeps_known_starts() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    let whole = sandbox.extract();
    let thread = &whole.report["threads"][0];
    assert!(thread["detailed_ns"].as_u64() < whole.report["window_ns"].as_u64());
    assert_eq!(thread["gaps"][0]["reason"], "slow_calls_only");
    let clipped: serde_json::Value =
        serde_json::from_str(&sandbox.run("coretrace extract core --last 0.1 --json -o t.txt")).unwrap();
    assert_eq!((&clipped["window_ns"], &clipped["threads"][0]["covered_ns"]), (&100_000.into(), &100_000.into()));
    assert!(clipped["threads"][0]["call_count"].as_u64() < thread["call_count"].as_u64());
    assert_eq!(clipped["threads"][0]["stack"], thread["stack"]);
    assert_mentions(
        &sandbox.run("cat t.txt"),
        &["crashed: covers the whole window", "  main [open]\n", "        reply [open]\n"],
    );
}

#[test]
fn threads_are_picked_by_name_or_tid() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/named_thread.c");
    let by_name = sandbox.report("extract core --thread 'disk \"flush\"'");
    assert_eq!(by_name.trees(), ["flusher(flush)"]);
    assert_eq!(sandbox.report(&format!("extract core --thread {}", by_name.report["pid"])).trees(), ["main"]);
    assert_mentions(&sandbox.refusal("coretrace extract core --thread nobody"), &["no thread nobody", "disk"]);
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let sandbox = Sandbox::with_core("gcc", "workloads/busy.c");
    let all = "coretrace extract core --json -o t.json -o t.pftrace -o t.txt | cat - t.* | sha256sum";
    assert_eq!(
        sandbox.run(&format!("coretrace extract core -o t.json -o t.pftrace -o t.txt >/dev/null; {all}")),
        sandbox.run(all)
    );
}

#[test]
fn a_core_without_rings_gives_stacks_and_advice() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/scenarios/null_write.c -o program");
    sandbox.crash("./program");
    assert_mentions(&sandbox.run("coretrace extract core program"), &["#0 store", "#1 save", "coretrace cc"]);
    assert_eq!(sandbox.extract().notes(), ["no-rings"]);
}

#[test]
fn wrong_input_gets_one_sentence() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run("echo hello >notes; touch empty; coretrace cc gcc $DATA/scenarios/tail_call.c -o rebuilt");
    let build_id = |file| sandbox.run(&format!("readelf -n {file} | awk '/Build ID/ {{ printf $3 }}'"));
    for (arguments, parts) in [
        ("notes", &["notes is not a core"][..]),
        ("empty", &["empty", "ulimit -c"]),
        ("absent", &["cannot read absent"]),
        ("program core", &["the core comes first"]),
        ("program", &["not a core", "the core comes first"]),
        ("core notes", &["cannot use notes"]),
        ("core rebuilt", &[&build_id("rebuilt"), &build_id("program"), "pass that build"]),
    ] {
        assert_mentions(&sandbox.refusal(&format!("coretrace extract {arguments}")), parts);
    }
    for usage in ["", "core --last soon", "core --last 0", "core -o trace.bmp"] {
        assert_eq!(sandbox.attempt(&format!("coretrace extract {usage}")).status.code(), Some(2), "{usage}");
    }
}

#[test]
fn a_failed_write_keeps_the_old_file_and_the_other_outputs() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    let failed = sandbox.attempt("mkdir out; echo old >out/t.json; trap '' XFSZ; ulimit -f 1500; coretrace extract core -o out/t.json -o out/t.pftrace");
    assert_eq!(failed.status.code(), Some(1));
    assert_mentions(&crate::harness::text(&failed.stdout), &["SIGSEGV", "Wrote out/t.pftrace"]);
    assert_eq!(sandbox.run("ls -A out; cat out/t.json"), "t.json\nt.pftrace\nold\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sandbox.shell("coretrace extract core").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_demo_shows_what_the_backtrace_does_not() {
    let sandbox = Sandbox::new();
    let found = sandbox.report("demo");
    assert_eq!(found.stack()[..3], ["price_of", "handle_order", "serve"]);
    assert!(found.trees().iter().any(|tree| tree.contains("validate_prices(checksum) discard_prices")));
}

#[test]
fn threads_interleave_in_time_order() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/exited_thread.c");
    let listing = sandbox.run("coretrace extract core --interleave -o t.txt >/dev/null; cat t.txt");
    let events: Vec<_> = listing
        .lines()
        .skip(2)
        .take_while(|line| !line.is_empty())
        .map(|line| line.split_whitespace().skip(3).take(2).collect::<String>())
        .collect();
    assert_eq!(events, [">main", ">cleaner", ">release", "<release", "<cleaner", ">use"]);
}

#[test]
fn no_source_leaves_it_out_of_every_format() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let with_source = |option: &str| {
        let outputs = "-o t.json -o t.html -o t.pftrace -o t.txt -o t.raw";
        sandbox.run(&format!(
            "coretrace extract core {outputs} {option} >t.report; grep -l 'FN void store' t.* || true; wc -c <t.html"
        ))
    };
    let (with, without) = (with_source(""), with_source("--no-source"));
    assert_mentions(&with, &["t.json\n", "t.report\n"]);
    assert!(without.trim().parse::<u64>().unwrap() + 100 < with.lines().last().unwrap().parse().unwrap());
}
