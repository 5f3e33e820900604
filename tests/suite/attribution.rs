//! Whom a finding names where a wrapper, a library or a namesake stands next to the culprit.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions};
use crate::why::report_of;

const HANG: &str = "run --record --timeout 3s";

fn with_bugs(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 {flags} -w -pthread $DATA/attribution/bugs.c -lz -o program"));
    // The first run plans the program's patches, which must not count against a timeout.
    sandbox.run("coretrace run --record -- ./program none");
    sandbox
}

/// The kinds of a case's findings, and their messages.
fn findings(sandbox: &Sandbox, command: &str, case: &str) -> (String, String) {
    let report = report_of(sandbox, &format!("coretrace {command} --json --out {case} -- ./program {case}"));
    let all = |key: &str| {
        let words = report["findings"].as_array().unwrap().iter().map(|finding| &finding[key]);
        words.filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    (all("kind"), all("message"))
}

#[test]
fn a_lock_that_is_held_across_a_wait_is_no_leak() {
    let sandbox = with_bugs("-g");
    let (kinds, message) = findings(&sandbox, HANG, "held_across_wait");
    assert_eq!(kinds, "endless_wait", "{message}");
    assert_mentions(&message, &["await_idle (called by disable_port", "table_lock (called by finish_callback)"]);
    let (kinds, message) = findings(&sandbox, HANG, "leaked_before_wait");
    assert_eq!(kinds, "unreleased_lock", "{message}");
    assert_mentions(&message, &["resize_port has returned"]);
}

#[test]
fn a_lock_that_is_taken_twice_through_the_same_helpers_names_their_callers() {
    let (_, message) = findings(&with_bugs("-g"), HANG, "taken_twice");
    assert_mentions(&message, &["table_lock (called by begin_writing, called by next_id, called by taken_twice)"]);
}

#[test]
fn a_librarys_release_and_its_callback_are_told_as_such() {
    let sandbox = with_bugs("-g");
    let (_, message) = findings(&sandbox, "run --guard=all", "peek_at_state");
    assert_mentions(&message, &["freed by end_stream (called by peek_at_state) through deflateEnd"]);
    let (_, message) = findings(&sandbox, "run --guard=all", "start_stream");
    assert_mentions(&message, &["count_block (within start_stream)", "freed by start_stream (called by main),"]);
}

#[test]
fn a_refused_pointer_is_followed_to_a_block_that_was_freed_before_it_was_read() {
    let sandbox = with_bugs("-g");
    let (kinds, message) = findings(&sandbox, "run --record", "dropped_twice");
    assert!(kinds.starts_with("use_after_free"), "{kinds}: {message}");
    assert_mentions(&message, &["drop_user read `user->name` from", "drop_user (called by log_out"]);
    let (_, message) = findings(&sandbox, "run --record", "names_dropped_twice");
    assert_mentions(&message, &["drop_names released a pointer that is also at", "drop_names (called by forget_names"]);
    let (kinds, message) = findings(&sandbox, "run --record", "bad_name");
    assert_eq!(kinds, "bad_pointer", "{message}");
}

#[test]
fn the_caller_that_loaded_a_null_is_named_with_or_without_debug_information() {
    let (_, message) = findings(&with_bugs("-fno-ipa-sra"), "why", "no_connection");
    assert_mentions(
        &message,
        &["time_out (called by no_connection) wrote null", "start_reply had read that value from memory"],
    );
    let (_, message) = findings(&with_bugs("-fno-ipa-sra -g"), "run", "no_connection");
    assert!(message.contains("`request[2]` in start_reply") && !message.contains("had read"), "{message}");
}

#[test]
fn a_store_to_one_rust_container_is_no_touch_of_another() {
    let sandbox = Sandbox::new();
    sandbox.run("rustc -g -O $DATA/attribution/backlog.rs -o program; coretrace run --record -- ./program none");
    let (kinds, message) = findings(&sandbox, HANG, "full");
    assert_eq!(kinds, "endless_loop", "{message}");
    assert_mentions(&message, &["The loop reads `backlog.lines`.", "fill_backlog"]);
    assert!(!message.contains("fill_archive"), "{message}");
}
