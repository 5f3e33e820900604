//! `coretrace why`: the runs that it makes, and the causes that its traps catch.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};

pub fn with_bugs(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -g -w -pthread $DATA/why/bugs.c -o bugs"));
    sandbox
}

fn messages_of(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["message"].as_str().unwrap()).collect()
}

/// The one report that a command prints as JSON. No finding in it may name an innocent function.
#[track_caller]
pub fn report_of(sandbox: &Sandbox, command: &str) -> Value {
    let output = sandbox.attempt(command);
    let printed = text(&output.stdout);
    let reports: Vec<&str> = printed.lines().filter(|line| line.starts_with('{')).collect();
    assert_eq!(reports.len(), 1, "{command}: {printed}{}", text(&output.stderr));
    let report: Value = serde_json::from_str(reports[0]).unwrap();
    // The function that crashes is named too, as when its malloc meets a damaged heap.
    let crashed_in = report["threads"][0]["stack"].to_string();
    for message in messages_of(&report) {
        let mut names = message.split([' ', ',', '.', ')']).filter(|word| word.starts_with("innocent"));
        assert!(names.all(|name| crashed_in.contains(name)), "{command}: {message}");
    }
    report
}

fn why(sandbox: &Sandbox, command: &str) -> Value {
    report_of(sandbox, &format!("coretrace why --json -- {command}"))
}

/// The first finding must be certain, of this kind, and have each of `parts` in its message.
#[track_caller]
pub fn assert_cause(report: &Value, kind: &str, parts: &[&str]) {
    let finding = &report["findings"][0];
    let context = format!("{}: {:#?} {}", report["command"], messages_of(report), report["runs"]);
    assert_eq!([&finding["kind"], &finding["certainty"]], [kind, "certain"], "{context}");
    assert!(parts.iter().all(|part| finding["message"].as_str().unwrap().contains(part)), "{parts:?} in {context}");
}

pub fn has_note(report: &Value, code: &str) -> bool {
    report["diagnostics"].as_array().unwrap().iter().any(|note| note["code"] == code)
}

const CAUSES: &[(&str, &str, &[&str])] = &[
    ("overflow", "heap_overflow", &["culprit_copy", "past the end of a block of 24 bytes"]),
    ("off_by_one", "heap_overflow", &["culprit_end", "at offset 24"]),
    ("underflow", "heap_overflow", &["culprit_count", "before the start of a block of 64 bytes"]),
    ("kernel", "overwritten", &["culprit_receive", "had the kernel write text"]),
    ("reused", "use_after_free", &["victim", "freed by culprit_free", "make_order"]),
    ("moved", "use_after_free", &["with realloc", "culprit_grow"]),
    (
        "thread",
        "overwritten",
        &["culprit_note", "wrote 4242 to `order->price` in thread \"counter\"", "from make_order"],
    ),
    ("cleared", "overwritten", &["culprit_wipe", "wrote null to `order->price`"]),
    ("nested", "overwritten", &["culprit_wipe", "wrote null to"]),
    ("copied", "overwritten", &["culprit_wipe", "pass_on later copied"]),
    ("relayed", "overwritten", &["culprit_wipe", "pass_on later copied"]),
    ("unset", "uninitialised", &["culprit_make", "`order->price`"]),
    ("returned", "use_after_return", &["a local variable of culprit_keep", "`kept`"]),
    ("victim_frame", "overwritten", &["culprit_copy", "victim_frame"]),
    ("forked", "overwritten", &["culprit_wipe"]),
];

fn catch_every_cause(compiler: &str) {
    let sandbox = with_bugs(compiler);
    for (bug, kind, parts) in CAUSES {
        assert_cause(&why(&sandbox, &format!("./bugs {bug}")), kind, parts);
    }
    let top = why(&sandbox, "./bugs top");
    assert_cause(&top, "heap_overflow", &["culprit_copy"]);
    assert!(top["findings"].as_array().unwrap().iter().all(|finding| finding["kind"] != "bad_release"), "{top}");
    assert_eq!(why(&sandbox, "./bugs optional")["findings"][0]["kind"], "null_pointer");
}

#[test]
fn causes_are_caught_in_gccs_code() {
    catch_every_cause("gcc -O2");
}

#[test]
fn causes_are_caught_in_clangs_code_with_a_stack_protector() {
    catch_every_cause("clang -O2 -fstack-protector-strong");
}

#[test]
fn causes_are_caught_in_unoptimised_code() {
    catch_every_cause("gcc -O0");
}

#[test]
fn cxx_and_rust_are_served_also_over_a_shared_allocator() {
    let sandbox = Sandbox::new();
    sandbox.run("g++ -O2 -g -w $DATA/why/objects.cpp -o objects; rustc -g -O $DATA/why/overrun.rs");
    assert_cause(
        &why(&sandbox, "./objects member"),
        "uninitialised",
        &["`order->cents`", "Order::Order set the field beside it"],
    );
    assert_cause(&why(&sandbox, "./overrun"), "heap_overflow", &["culprit_fill", "a block of 1,000 bytes"]);
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let report =
            report_of(&sandbox, &format!("LD_PRELOAD={allocator} coretrace why --json -- ./objects reference"));
        assert_cause(&report, "use_after_free", &["victim", "culprit_add"]);
    }
}

#[test]
fn later_runs_are_marked_in_every_output_and_in_the_bundle() {
    let sandbox = with_bugs("gcc -O2");
    let output = sandbox.attempt("coretrace why --out out -- ./bugs thread");
    assert_eq!(output.status.code(), Some(139));
    assert_mentions(
        &text(&output.stderr),
        &["run 1: recorded", "run 2: with guard pages", "run 3: with a watchpoint on `order->price`"],
    );
    assert_mentions(
        &text(&output.stdout),
        &["run 3 \"counter\"", "Run 2, with guard pages after heap blocks: the same crash."],
    );
    assert_eq!(sandbox.run("ls out | wc -l"), "3\n");
    sandbox.run("rm bugs");
    let stored = report_of(&sandbox, "coretrace extract out/*.ctb --json -o page.html | tr -d '\\n'");
    assert_cause(&stored, "overwritten", &["culprit_note", "wrote a value to `order->price`"]);
    let writer = &stored["findings"][0]["evidence"][0];
    assert_eq!(
        [&writer["run"], &writer["tid"], &writer["function"]],
        [&Value::from(3), &Value::Null, &"culprit_note".into()]
    );
    assert_eq!(stored["runs"].as_array().unwrap().len(), 3);
    assert_eq!(stored.get("rejections"), None);
    let asked = report_of(&sandbox, "coretrace extract out/*.ctb --json --why-not -o page.html | tr -d '\\n'");
    assert!(asked["rejections"][0]["reason"].is_string(), "{asked}");
}

#[test]
fn the_process_is_found_again_under_a_runner_and_as_any_user() {
    let sandbox = with_bugs("gcc -O2");
    sandbox.write("runner", "./bugs healthy; ./bugs cleared $$; ./bugs healthy");
    let as_nobody =
        if nix::unistd::geteuid().is_root() { "setpriv --reuid nobody --regid nogroup --clear-groups" } else { "" };
    sandbox.run("cp $(which coretrace) .; chmod -R a+rwX .");
    let report =
        report_of(&sandbox, &format!("XDG_CACHE_HOME=$PWD/cache {as_nobody} ./coretrace why --json -- sh runner"));
    assert_cause(&report, "overwritten", &["culprit_wipe"]);
}

#[test]
fn names_and_paths_need_not_be_utf_8() {
    let sandbox = with_bugs("gcc -O2");
    // The kernel cuts a thread's name after 15 bytes, which is within this é.
    sandbox.run("cp bugs fourteen-bytesé");
    assert_cause(&why(&sandbox, "./fourteen-bytesé thread"), "overwritten", &["culprit_note"]);
    sandbox.run(r"folder=$(printf 'caf\351'); mkdir $folder; cp bugs $folder");
    assert_cause(&why(&sandbox, "caf*/bugs kernel"), "overwritten", &["culprit_receive"]);
}

#[test]
fn the_last_write_is_found_despite_waits_a_hot_word_and_a_crash_handler() {
    let sandbox = with_bugs("gcc -O2");
    for bug in ["undisturbed", "hot", "handled"] {
        assert_cause(&why(&sandbox, &format!("./bugs {bug}")), "overwritten", &["culprit_wipe"]);
    }
}

#[test]
fn every_run_gets_the_same_input_and_only_the_first_is_heard() {
    let sandbox = with_bugs("gcc -O2");
    sandbox.write("input", "skipped\nhello\ncrash\n");
    let command = "coretrace why -- ./bugs from_input";
    for script in [
        format!("tail -2 input | {command}"),
        format!("{{ read -r line; {command}; }} <input"),
        format!("tail -2 input | script -qec '{command}' /dev/null"),
    ] {
        let printed = text(&sandbox.attempt(&script).stdout);
        assert_mentions(&printed, &["culprit_wipe (called by"]);
        let echoes = usize::from(script.contains("script"));
        assert_eq!(
            (printed.matches("hello").count(), printed.contains("skipped")),
            (1 + echoes, false),
            "{script}: {printed}"
        );
    }
}

#[test]
fn a_command_that_does_not_crash_gets_one_guarded_run() {
    let sandbox = with_bugs("gcc -O2");
    let output = sandbox.attempt("coretrace why -- sh -c 'echo >>runs; ./bugs healthy; exit 7'");
    assert_eq!((output.status.code(), text(&output.stdout), sandbox.read("runs").len()), (Some(7), "well\n".into(), 2));
    assert_cause(
        &why(&sandbox, "./bugs latent"),
        "heap_overflow",
        &["latent_peek", "read past the end of a block of 64 bytes"],
    );
    assert_eq!(sandbox.attempt("coretrace why -- ./missing").status.code(), Some(127));
}

#[test]
fn an_option_that_would_have_no_effect_is_wrong_usage() {
    let sandbox = Sandbox::new();
    for option in ["--record", "--at-once", "--no-preload", "--interleave"] {
        let status_of = |command: &str| sandbox.attempt(&format!("coretrace {command} {option} -- true")).status.code();
        assert_eq!((status_of("why"), status_of("run")), (Some(2), Some(0)), "{option}");
    }
}

#[test]
fn a_crash_that_comes_only_sometimes_is_waited_for() {
    let sandbox = with_bugs("gcc -O2");
    let report = report_of(&sandbox, "coretrace why --json --runs 20 -- ./bugs sometimes");
    assert!(messages_of(&report).concat().contains("culprit_wipe"), "{report:#}");
    assert!(has_note(&report, "crash-varies"));
    let output = sandbox.attempt("rm runs; coretrace why --runs 4 -- ./bugs sometimes");
    assert_eq!(sandbox.read("runs").len(), 4);
    assert_mentions(&text(&output.stderr), &["give --runs a larger number"]);
}

#[test]
fn a_later_run_that_only_sleeps_is_stopped() {
    let sandbox = with_bugs("gcc -O2");
    // The second run would crash after sleeping 20 times as long as the first took, which is within its timeout.
    let runner = "if [ -e began ]; then sleep $((20 * ($(date +%s) - $(cat began) + 1))); else date +%s >began; fi
        exec ./bugs cleared";
    sandbox.write("runner", runner);
    let report = report_of(&sandbox, "coretrace why --json --runs 2 -- sh runner");
    assert_eq!(report["runs"][1]["outcome"], "no crash before it was stopped");
}

#[test]
fn an_unrelated_error_is_not_taken_for_the_cause() {
    let report = why(&with_bugs("gcc -O2"), "./bugs masked");
    let findings = report["findings"].as_array().unwrap();
    let naming = |name: &str| findings.iter().find(|finding| finding["message"].as_str().unwrap().contains(name));
    assert_eq!(naming("latent_peek").unwrap()["certainty"], "suspect", "{findings:#?}");
    assert!(naming("culprit_copy").is_some(), "{findings:#?}");
}

#[test]
fn a_crash_that_needs_the_recorder_is_said_to() {
    assert!(has_note(&why(&with_bugs("gcc -O2"), "./bugs only_recorded"), "only-recorded"));
}

#[test]
fn what_the_system_refuses_is_done_another_way() {
    let sandbox = with_bugs("gcc -O2");
    sandbox.run("gcc $DATA/why/refuse.c -o refuse");
    let without =
        |thing: &str, bug: &str| report_of(&sandbox, &format!("./refuse {thing} coretrace why --json -- ./bugs {bug}"));
    for (bug, kind, parts) in CAUSES.iter().filter(|cause| ["kernel", "thread", "returned"].contains(&cause.0)) {
        assert_cause(&without("fixed-addresses", bug), kind, parts);
    }
    assert_cause(&without("guard-regions", "reused"), "use_after_free", &["culprit_free"]);
    assert_cause(&without("debug-registers", "overflow"), "heap_overflow", &["culprit_copy"]);
    assert!(has_note(&without("debug-registers", "cleared"), "watch-refused"));
}
