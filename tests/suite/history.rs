//! Causes that lie off the crashing stack: frees, throws, failed calls, and memory that was taken away.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, glibc};

/// The kinds of finding that rest on the recorder's history.
const KINDS: &str = "use_after_free double_free unloaded_library unmapped_memory truncated_file failed_call throw_site \
                     deadlock unreleased_lock lost_wake_up";

/// A case of a program in testdata/history, its one finding's kind and certainty, and parts of the message.
/// An empty kind means that there must be no finding, and the certainty `lead` that there are leads and no finding.
pub type Expected = (&'static str, &'static str, &'static [&'static str]);

const HEAP: &[Expected] = &[
    (
        "other_thread",
        "use_after_free certain",
        &[
            "cents_of read `of->price` from a block of 48 bytes",
            "sell_out (called by close_shop)",
            "\"closer\"",
            "stock_item",
        ],
    ),
    (
        "counted_after_free",
        "use_after_free suspect",
        &["wrote over the allocator's links in a block of 4000 bytes", "drop_counts", "load_counts"],
    ),
    ("cleared_after_free", "use_after_free suspect", &["wrote over the allocator's links", "drop_counts"]),
    ("overrun_into_free_block", "", &[]),
    ("overrun_beside_free_block", "", &[]),
    ("long_ago", "use_after_free certain", &["freed by sell_out (called by long_ago)", "stock_item"]),
    ("allocation_forgotten", "use_after_free certain", &["from a block that had been freed", "sell_out"]),
    ("cleared_field", "use_after_free certain", &["`of->discount`", "sell_out (called by retire)"]),
    ("tail_call", "use_after_free certain", &["freed by drop_last (called by tail_call)"]),
    ("moved", "use_after_free certain", &["a realloc that moved it, by grow"]),
    (
        "large",
        "use_after_free certain",
        &["paint wrote at offset 31457280 of a block of about 40960 KiB", "drop_atlas"],
    ),
    ("reused", "use_after_free suspect", &["\"12 Long Acre", "allocated again", "freed by sell_out"]),
    ("reused_by_struct", "use_after_free suspect", &["allocated again", "a block of 48 bytes", "freed by sell_out"]),
    ("twice", "double_free certain", &["write_off (called by twice) made a double free", "by sell_out", "stock_item"]),
    ("twice_in_a_row", "double_free certain", &["sell_out (called by twice_in_a_row) made", "by sell_out"]),
    ("twice_by_jump", "double_free certain", &["twice_by_jump", "made a double free", "by sell_out"]),
    ("twice_merged", "double_free certain", &["write_off", "a block of 5000 bytes", "by sell_out"]),
    ("closed_twice", "double_free certain", &["closed_twice", "by close_log"]),
    ("twice_after_reuse", "double_free certain", &["discard_note (called by twice_after_reuse) met", "by sell_out"]),
    (
        "twice_after_two_reuses",
        "double_free certain",
        &["discard_note (called by twice_after_two_reuses) met", "does not show which one"],
    ),
    (
        "twice_by_a_third",
        "double_free certain",
        &["discard_note (called by twice_by_a_third) met", "does not show which one"],
    ),
    ("twice_through_a_wrapper", "double_free certain", &["does not show which one"]),
    ("named_like_the_allocator", "use_after_free certain", &["tcache_lookup read", "by sell_out"]),
    ("trimmed_arena", "use_after_free certain", &["a block of 3000 bytes", "by sell_out"]),
    ("equal_links", "use_after_free suspect", &["sum_nodes faulted", "by expire_node"]),
    ("temporary_of_other_size", "use_after_free certain", &["a block of 48 bytes", "by sell_out"]),
    ("temporary_of_same_size", "use_after_free certain", &["does not show which one"]),
    ("unrolled_temporaries", "use_after_free certain", &["a block of 48 bytes", "by sell_out"]),
    ("walked_back", "use_after_free lead", &["drop_atlas", "An overrun of the live memory"]),
    ("walked_on", "use_after_free lead", &["drop_atlas", "An overrun of the live memory"]),
    ("stride_over_the_header", "use_after_free lead", &["drop_counts", "An overrun of the live memory"]),
    ("flexible_member", "use_after_free lead", &["sell_out", "just as well be to the present block"]),
    ("freed_during_a_loop", "use_after_free lead", &["sell_out", "may have come before the release"]),
    ("index_into_next_block", "", &[]),
    ("wild_index", "", &[]),
    ("freed_after_the_load", "", &[]),
    ("null_after_a_free", "", &[]),
    ("handed_out_unseen", "", &[]),
    ("handed_out_by_libc", "", &[]),
    ("read_before_free", "", &[]),
    ("overrun_in_recycled_block", "", &[]),
    ("uninitialised", "", &[]),
    ("bad_first_free", "", &[]),
    ("stale_bystander", "", &[]),
];

const OBJECTS: &[Expected] = &[
    ("deleted", "use_after_free certain", &["count_corners", "a block of 16 bytes", "deleted by", "erase", "draw"]),
    ("deleted_twice", "double_free certain", &["deleted_twice", "a block of 36 bytes", "deleted by clear_row"]),
    ("invalidated", "use_after_free certain", &["count_corners", "deleted by add_square"]),
    ("through_future", "throw_site certain", &["in through_future", "first thrown by parse_width"]),
    ("from_library", "throw_site certain", &["first thrown by pick_square"]),
    ("never_thrown", "throw_site certain", &["first thrown by give_up"]),
    ("terminated_in_handler", "throw_site suspect", &["that was being handled", "first thrown by parse_width"]),
    ("thrown_here", "", &[]),
];

const CALLS: &[Expected] = &[
    (
        "stream",
        "failed_call suspect",
        &["fopen(\"missing/journal.log\") failed with ENOENT", "open_journal", "\"setup\"", "append"],
    ),
    ("warned_only", "failed_call suspect", &["opendir(\"missing/spool\") failed with ENOENT"]),
    ("variable", "failed_call suspect", &["getenv(\"NO_SUCH_HOME\") returned null"]),
    ("memory", "failed_call suspect", &["malloc of 1152921504606846976 bytes failed with ENOMEM"]),
    ("mapping", "failed_call suspect", &["open(\"missing/table.bin\") failed with ENOENT", "EBADF", "MAP_FAILED"]),
    ("symbol", "failed_call suspect", &["dlsym(\"no_such_hook\") returned null"]),
    ("unmapped", "unmapped_memory certain", &["262144 bytes of segment.dat", "release_segment", "\"cleaner\""]),
    ("truncated", "truncated_file certain", &["segment.dat", "to 100 bytes with ftruncate by trim ("]),
    ("reopened", "truncated_file certain", &["segment.dat", "to 0 bytes with fopen by rewrite"]),
    ("unloaded", "unloaded_library certain", &["codec.so", "with dlclose by unload ("]),
    ("unmapped_after_reuse_of_number", "unmapped_memory certain", &["262144 bytes that were unmapped"]),
    ("ran_into_hole", "unmapped_memory lead", &["An overrun of the live memory"]),
    ("ran_back_into_hole", "unmapped_memory lead", &["An overrun of the live memory"]),
    ("stream_in_field", "failed_call suspect", &["fopen(\"missing/app.log\") failed", "open_files"]),
    ("other_field", "", &[]),
    ("only_grown", "", &[]),
    ("other_stream", "", &[]),
    ("handled", "", &[]),
    ("unrelated_variable", "", &[]),
    ("unrelated_stream", "", &[]),
    ("unrelated_mapping", "", &[]),
    ("truncated_by_another_process", "", &[]),
];

fn report(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("coretrace {command} --json --why-not -o t.txt"))).unwrap()
}

fn of_history(list: &Value) -> Vec<Value> {
    let is_of_history = |finding: &&Value| KINDS.split(' ').any(|kind| finding["kind"] == kind);
    list.as_array().unwrap().iter().filter(is_of_history).cloned().collect()
}

fn findings(sandbox: &Sandbox, command: &str) -> Vec<Value> {
    of_history(&report(sandbox, command)["findings"])
}

/// What is wrong with the findings of a command, if anything.
pub fn complaint(sandbox: &Sandbox, command: &str, (case, verdict, parts): &Expected) -> Option<String> {
    let report = report(sandbox, command);
    let mut found = of_history(&report["findings"]);
    if found.is_empty() && verdict.ends_with(" lead") {
        found = of_history(&report["leads"]);
        found.iter_mut().for_each(|lead| lead["certainty"] = "lead".into());
    }
    let text = |key: &str| found.iter().map(|finding| finding[key].as_str().unwrap()).collect::<Vec<_>>().join(" | ");
    let (actual, message) = (format!("{} {}", text("kind"), text("certainty")), text("message"));
    let is_right = actual.trim() == *verdict && parts.iter().all(|part| message.contains(part));
    (!is_right)
        .then(|| format!("{case}: expected {verdict} {parts:?}, got {actual}: {message} {}\n", report["rejections"]))
}

#[track_caller]
fn check(sandbox: &Sandbox, before: &str, cases: &[Expected]) {
    let crash = |case: &Expected| {
        sandbox.crash(&format!("{before}./program {}", case.0));
        complaint(sandbox, "extract core", case)
    };
    let complaints: String = cases.iter().filter_map(crash).collect();
    assert!(complaints.is_empty(), "{complaints}");
}

fn pick(cases: &[Expected], names: &[&str]) -> Vec<Expected> {
    names.iter().map(|name| *cases.iter().find(|case| case.0 == *name).unwrap()).collect()
}

#[test]
fn freed_blocks() {
    for compiler in ["gcc", "clang", &format!("gcc {}", glibc::CURRENT)] {
        check(&Sandbox::with_program(compiler, "history/heap.c"), "", HEAP);
    }
}

#[test]
fn objects_and_exceptions() {
    for compiler in ["g++", "clang++", &format!("g++ {}", glibc::CURRENT)] {
        check(&Sandbox::with_program(compiler, "history/objects.cpp"), "", OBJECTS);
    }
}

#[test]
fn the_timeline_supplies_callers_beyond_the_recorded_ones() {
    let sandbox = Sandbox::new();
    sandbox.run("coretrace cc g++ -O0 -g $DATA/history/objects.cpp -o program");
    check(&sandbox, "", &[("deleted_deep_in_library", "use_after_free certain", &["(called by expire)"])]);
}

#[test]
fn library_calls() {
    for compiler in ["gcc", "clang", &format!("gcc {}", glibc::CURRENT)] {
        let sandbox = Sandbox::with_program(compiler, "history/calls.c");
        sandbox.run("echo 'int decode(void) { return 1; }' | gcc -shared -fPIC -x c - -o codec.so");
        check(&sandbox, "", CALLS);
    }
}

#[test]
fn every_way_of_linking() {
    let ways = [
        "gcc -Wl,-z,now",
        "gcc -no-pie -DTAKES_ADDRESS",
        "gcc -DTAKES_ADDRESS",
        "gcc -DTAKES_ADDRESS -fno-plt",
        "clang -fno-plt",
        "gcc -DTAKES_ADDRESS -fcf-protection -Wl,-z,ibtplt",
        "gcc -DTAKES_ADDRESS -fuse-ld=mold",
        "gcc -DTAKES_ADDRESS -fuse-ld=lld",
        "gcc -fuse-ld=gold -Wl,--hash-style=sysv",
    ];
    for way in ways {
        println!("{way}");
        check(&Sandbox::with_program(way, "history/heap.c"), "", &pick(HEAP, &["twice"]));
    }
    // Only the commonest calls of a static program are seen.
    for way in ["gcc -static", "gcc -static-pie"] {
        let twice = ("twice", "double_free suspect", &["write_off", "by sell_out", "not on record"][..]);
        check(&Sandbox::with_program(way, "history/heap.c"), "", &[twice]);
    }
}

/// Their own state is not checked, so the finding is only a suspect.
#[test]
fn other_allocators() {
    const CLEARED: Expected = ("cleared_field", "use_after_free suspect", &["by sell_out", "No later allocation"]);
    let sandbox = Sandbox::with_program("gcc", "history/heap.c");
    for allocator in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let cases = [pick(HEAP, &["handed_out_by_libc"]), vec![CLEARED]].concat();
        check(&sandbox, &format!("env LD_PRELOAD={allocator} "), &cases);
    }
    check(&Sandbox::with_program("musl-gcc", "history/heap.c"), "", &[CLEARED, ("handed_out_by_libc", "", &[])]);
}

#[test]
fn evidence_has_the_thread_line_and_time_and_a_bundle_keeps_it() {
    let sandbox = Sandbox::with_program("gcc", "history/heap.c");
    sandbox.crash("./program other_thread");
    let finding = findings(&sandbox, "extract core -o saved.ctb").remove(0);
    let [used, freed, allocated] = [0, 1, 2].map(|index| &finding["evidence"][index]);
    let source = sandbox.run("cat $DATA/history/heap.c");
    let line = |clue: &Value| source.lines().nth(clue["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert_mentions(line(freed), &["sell_out(void)"]);
    assert_mentions(line(allocated), &["made = calloc"]);
    assert!(freed["tid"] != used["tid"] && allocated["tid"] == used["tid"], "{finding}");
    assert!([allocated, freed, used].map(|clue| clue["time_ns"].as_i64().unwrap()).is_sorted_by(|a, b| a < b));
    assert_eq!(findings(&sandbox, "extract saved.ctb"), [finding]);

    sandbox.crash("./program reused");
    findings(&sandbox, "extract core -o saved.ctb");
    for command in ["extract saved.ctb", "extract core --no-values"] {
        let message = findings(&sandbox, command)[0]["message"].to_string();
        assert!(message.contains("sell_out") && !message.contains("Acre"), "{message}");
    }
}

#[test]
fn a_static_program() {
    let mut cases = pick(HEAP, &["other_thread", "reused_by_struct", "handed_out_by_libc", "read_before_free"]);
    cases[0].1 = "use_after_free suspect";
    check(&Sandbox::with_program("gcc -static", "history/heap.c"), "", &cases);
}

#[test]
fn the_setting_turns_it_off() {
    check(&Sandbox::with_program("gcc", "history/heap.c"), "env CORETRACE_HISTORY=0 ", &[("twice", "", &[])]);
}

#[test]
fn leads_and_rejections_are_kept_apart_from_findings() {
    let sandbox = Sandbox::with_program("gcc", "history/heap.c");
    sandbox.crash("./program walked_back");
    let text = sandbox.run("coretrace extract core -o saved.ctb");
    let (before, leads) = text.split_once("\nLeads (").unwrap();
    assert!(
        !before.contains("freed by") && leads.contains("freed by drop_atlas") && !text.contains("Why not"),
        "{text}"
    );
    assert_eq!(report(&sandbox, "extract saved.ctb")["leads"], report(&sandbox, "extract core")["leads"]);

    sandbox.crash("./program read_before_free");
    let text = sandbox.run("coretrace extract core --why-not -o t.txt");
    assert_mentions(&text, &["Why not", "may have been loaded before the same thread freed the block"]);
}

#[test]
fn the_caller_of_a_function_that_was_switched_off_is_not_blamed() {
    const CASES: &[Expected] = &[
        ("thrown", "throw_site certain", &["first thrown by look_up (called by look_up_all)"]),
        ("freed_by_jump", "use_after_free certain", &["freed by code within drop_all"]),
        ("beside_a_hot_leaf", "use_after_free certain", &["deleted by count_and_grow (called by beside_a_hot_leaf)"]),
        ("freed_by_library", "use_after_free certain", &["deleted by append_line (called by fill_log)"]),
        ("freed_by_handler", "double_free certain", &["freed by code within freed_by_handler"]),
        ("closed", "double_free certain", &["freed by code within close_all"]),
    ];
    let sandbox = Sandbox::new();
    sandbox.run("g++ -std=c++17 -O2 -g -pthread -I$DATA/scenarios $DATA/history/hot.cpp -o program");
    check(&sandbox, "coretrace record --budget 0.1% -- ", CASES);
    let report = report(&sandbox, "extract core");
    let freed = &report["findings"][0]["evidence"][1];
    assert!(freed["function"].is_null() && freed["holes"][0] == 0, "{freed}");
    assert_mentions(&report["leads"].to_string(), &["may have been made by close_if"]);
    assert_mentions(&sandbox.run("coretrace extract core -o t.txt"), &["… ‹ close_all ‹ closed"]);
}

/// `innocent` has used the same memory before the code that the recorder may not see.
#[test]
fn the_calls_of_other_modules_are_seen_or_nobody_is_named_for_certain() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -g -fPIC -shared -DLIBRARY $DATA/history/other_modules.c -o libcache.so
         coretrace cc gcc -O2 -g $DATA/history/other_modules.c -L. -lcache -Wl,-rpath,$PWD -o program
         gcc -O2 -g $DATA/history/other_modules.c -L. -lcache -Wl,-rpath,$PWD {} -o plain; cp libcache.so plugin.so",
        glibc::CURRENT
    ));
    const OPENED: Expected = ("opened", "use_after_free certain", &["freed by expire"]);
    check(&sandbox, "", &[OPENED, ("opened_by_library", "use_after_free suspect", &["not on record"])]);
    sandbox.run("mv plain program");
    let in_libc = ("in_libc", "use_after_free certain", &["moved it, by grow"][..]);
    check(&sandbox, "coretrace record -- ", &[OPENED, ("opened_by_library", OPENED.1, OPENED.2), in_libc]);
}
