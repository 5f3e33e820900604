//! Who changed the member that a bad value came from, who overflowed an array, and two threads in one object.

use crate::harness::verdicts::{Expected, check};
use crate::harness::{Sandbox, glibc};

const KINDS: &[&str] = &["store_to_field", "overrun_array", "heap_damage", "data_race"];

const FIELDS: &[Expected] = &[
    ("cleared", "store_to_field suspect", &["`server::config`, and null was stored there by reload", "!new_server"]),
    ("by_a_thread", "store_to_field suspect", &["by reload", "\"admin\""]),
    ("unless_null", "store_to_field suspect", &["by unload"]),
    ("shown_by_a_free", "store_to_field suspect", &["by expire"]),
    ("branch_not_taken", "store_to_field lead", &["maybe_reload"]),
    ("before_it_was_made", "", &[]),
    ("next_one_never_set", "store_to_field lead", &["reload"]),
    ("end_of_a_list", "store_to_field lead", &["detach"]),
    ("wiped", "store_to_field suspect", &["by wipe"]),
    ("recycled", "store_to_field suspect", &["`session::config`", "by recycle"]),
    ("inner_struct", "store_to_field suspect", &["`buffer::data`", "by reset_buffer"]),
    ("in_the_library", "store_to_field suspect", &["`server::log`", "by close_log"]),
    ("advanced", "store_to_field suspect", &["an advanced pointer was stored there by trim"]),
    ("text_in_struct", "overrun_array suspect", &["`user::name`", "`user->home`", "copy_text (called by set_name)"]),
    ("numbers_in_struct", "overrun_array suspect", &["`history::samples`, an array of 16 bytes", " record "]),
    ("text_in_globals", "overrun_array suspect", &["the global `banner`", "set_banner"]),
    ("block_in_member", "heap_damage suspect", &["allocated by new_buffer", "append (called by block_in_member) is"]),
];

const MEMBERS: &[Expected] = &[
    ("unique", "store_to_field suspect", &["`Server::config`", "by unload"]),
    ("getter", "store_to_field suspect", &["`Server::spare`", "by detach"]),
    ("shared", "store_to_field suspect", &["`Server::shared`", "by let_go"]),
    ("past_a_vector", "heap_damage suspect", &["a block of 40 bytes", "smooth (called by past_a_vector) is"]),
    ("race_on_global", "data_race suspect", &["`cache`", "is in rebuild_cache", "`global_table.guard`", "no lock"]),
    ("two_locks", "data_race suspect", &["`Table::rows`", "\"writer\" is in rebuild"]),
    ("other_object", "data_race lead", &["another object of that type"]),
    ("same_lock", "", &[]),
];

#[test]
fn stores_to_members_and_overrun_arrays() {
    for compiler in ["gcc -O2", "clang -O2", "gcc -O0", &format!("gcc -O2 {}", glibc::CURRENT)] {
        check(&format!("coretrace cc {compiler}"), "fields.c", KINDS, FIELDS);
    }
}

#[test]
fn members_of_classes_and_races() {
    for compiler in ["g++ -O2", "clang++ -O2", "g++ -O0", &format!("g++ -O2 {}", glibc::CURRENT)] {
        check(&format!("coretrace cc {compiler}"), "members.cpp", KINDS, MEMBERS);
    }
}

#[test]
fn values_are_followed_through_the_accessors_of_unoptimised_cxx() {
    let cases: &[Expected] = &[
        ("unique", "null_pointer certain", &["`server->config` is null"]),
        ("shared", "null_pointer certain", &["`server->shared` is null"]),
        ("element", "null_pointer certain", &["`server->routes[2]` is null"]),
        ("getter", "null_pointer certain", &["`server->spare` is null"]),
    ];
    for compiler in ["g++ -O0", "clang++ -O0"] {
        check(compiler, "members.cpp", &["null_pointer"], cases);
    }
}

#[test]
fn without_a_recorder_the_code_gives_leads_and_the_stacks_a_race() {
    let fields: &[Expected] = &[
        ("inner_struct", "store_to_field lead", &["reset_buffer"]),
        ("text_in_struct", "overrun_array suspect", &["!copy_text"]),
    ];
    check("gcc -O2", "fields.c", KINDS, fields);
    let races: &[Expected] = &[("race_on_global", "data_race suspect", &["rebuild_cache"]), ("same_lock", "", &[])];
    check("g++ -O2", "members.cpp", KINDS, races);
}

#[test]
fn a_store_by_a_call_that_is_still_open_has_no_time() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "program.c",
        "#include <stdlib.h>\n#include <unistd.h>
         struct node { struct node *next; int *value; };
         int one = 1;
         __attribute__((noipa)) struct node *make(void) { struct node *n = malloc(sizeof *n); n->value = &one; return n->next = n; }
         __attribute__((noipa)) int look(struct node *n) { return *n->value; }
         int main(void) { struct node *n = make(); look(n); n->next->value = 0; usleep(1); return look(n->next) + 1; }",
    );
    sandbox.run("gcc -O2 -g program.c -o program");
    let report = crate::run::run(&sandbox, "--record ./program").1.remove(0);
    let stored = report["findings"].as_array().unwrap().iter().find(|each| each["kind"] == "store_to_field").unwrap();
    assert_eq!(stored["evidence"][0]["function"], "main");
    assert!(!stored["message"].as_str().unwrap().contains("before the crash"), "{stored}");
}
