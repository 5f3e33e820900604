//! What the brief report keeps and drops, and `--full`. The harness holds every report to the size of a screen.

use regex_lite::Regex;

use crate::harness::screen::{assert_reports_fit, reports_in};
use crate::harness::{Sandbox, assert_mentions, text};

#[track_caller]
fn assert_lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "{part:?} in:\n{text}");
    }
}

#[test]
fn the_harness_refuses_a_report_that_is_too_long_or_too_wide() {
    let report = |body: String| format!("noise\n==== signature\nSIGSEGV\n{body}There is more: add --full.\nnoise\n");
    assert_reports_fit(&report("row\n".repeat(37)));
    for body in ["row\n".repeat(38), "word ".repeat(900) + "\n", "   …\n".into()] {
        assert!(std::panic::catch_unwind(|| assert_reports_fit(&report(body))).is_err());
    }
}

#[test]
fn a_hang_of_hundreds_of_threads_keeps_both_cycles() {
    let sandbox = Sandbox::with_program("gcc", "programs/queued_deadlocks.c");
    let (running, _) = sandbox.start("prlimit --cpu=20 ./program", "stuck");
    running.await_standstill();
    let brief = sandbox.run(&format!("coretrace attach {} -o hang.ctb", running.pid()));
    assert_mentions(
        &brief,
        &["Cause: deadlock", "Also: deadlock", "queued_deadlocks.c:15", "It waits in", "There is more (20"],
    );
    assert!((0..8).all(|lock| brief.contains(&format!("`locks[{lock}]`"))), "{brief}");
    let full = sandbox.run("coretrace extract hang.ctb --full -o t.txt");
    let threads = std::fs::read_dir(format!("/proc/{}/task", running.pid())).unwrap();
    threads.for_each(|thread| assert_mentions(&full, &[thread.unwrap().file_name().to_str().unwrap()]));
    assert_eq!((full.matches("\nStack of").count(), reports_in(&full).len()), (8, 0), "{full}");
}

#[test]
fn rows_of_no_use_are_dropped_and_full_has_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g -pthread $DATA/programs/clutter.cpp -o program");
    let run = |options: &str| text(&sandbox.attempt(&format!("coretrace run --record {options} -- ./program")).stdout);
    let (brief, full) = (run(""), run("--full"));
    assert_mentions(&brief, &["Cause: use after free", "deleted by cancel", "clutter.cpp:13 in price_of", " retry("]);
    assert_mentions(&brief, &["(function object)", "clutter.cpp:20", "`coretrace extract --full` on the .ctb"]);
    assert_lacks(&brief, &["< operator()", "‹ operator()", "__invoke", "start_thread", "Also:", "were patched"]);
    assert_mentions(&full, &["< operator()", "__invoke", "start_thread", "Also:", "Other threads"]);
    assert_lacks(&full, &["There is more"]);
}

#[test]
fn a_stripped_programs_digest_stays_in_the_signature_and_out_of_the_heading() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -s $DATA/scenarios/null_write.c -o program");
    sandbox.crash("./program");
    let (brief, full) = (sandbox.run("coretrace ci . --out a"), sandbox.run("coretrace ci . --out b --full"));
    let hash = &Regex::new(r"SIGSEGV in program\+0x\w+ < … \[(\w{8})\]").unwrap().captures(&brief).expect(&brief)[1];
    assert_lacks(&brief, &["by way of", "__libc_start"]);
    for whole in [full, sandbox.run("cat a/junit.xml")] {
        assert_mentions(&whole, &["called by way of", "__libc_start"]);
    }
    let heading = text(&sandbox.attempt("coretrace run -- ./program").stdout);
    assert_mentions(&heading, &[&format!("==== signature {hash}: SIGSEGV in program+0x"), " < …\n"]);
}

#[test]
fn only_a_stripped_library_that_the_report_shows_gets_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "idle.c",
        "static __attribute__((noipa)) int two(void) { return getpid() > 0; } int warm_up(void) { return two() + 1; }",
    );
    sandbox.write(
        "bad.c",
        "static __attribute__((noipa)) int get(int *at) { return *at; } int fetch(int *at) { return get(at) + 1; }",
    );
    sandbox.write("main.c", "int main(void) { return warm_up() + fetch(0L); }");
    sandbox.run(
        "for name in idle bad; do gcc -O1 -w -s -fPIC -shared -Wl,--build-id $name.c -o lib$name.so; done
         gcc -O1 -w -g main.c -L. -lidle -lbad -Wl,-rpath,$PWD -o program",
    );
    let run = |options: &str| text(&sandbox.attempt(&format!("coretrace run {options} -- ./program")).stdout);
    let build_id = sandbox.run("readelf -n libbad.so | sed -n 's/.*Build ID: //p'");
    for options in ["--record", ""] {
        let brief = run(options);
        assert_mentions(&brief, &[&format!("libbad.so is stripped. Its build id is {}.", build_id.trim())]);
        assert_lacks(&brief, &["libidle"]);
    }
    assert_mentions(&run("--record --full"), &["libidle.so is stripped"]);
}

#[test]
fn each_command_with_a_report_takes_full() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let gdb = "gdb -nx -batch -x $ROOT/gdb-scripts/funtrace_gdb.py program core -ex 'coretrace OPTION'";
    let recover = "mkdir -p rings; CORETRACE_DIR=rings ./program; coretrace recover rings OPTION";
    let others = ["extract core OPTION", "run OPTION -- ./program", "why --runs 1 OPTION -- ./program", "demo OPTION"];
    for command in others.map(|rest| format!("coretrace {rest}")).into_iter().chain([gdb.into(), recover.into()]) {
        let printed = |option: &str| text(&sandbox.attempt(&command.replace("OPTION", option)).stdout);
        let (brief, full) = (printed(""), printed("--full"));
        assert_eq!((reports_in(&brief).len(), reports_in(&full).len()), (1, 0), "{command}:\n{brief}{full}");
        assert_mentions(&full, &["SIG", "Last calls", "Wrote"]);
    }
}
