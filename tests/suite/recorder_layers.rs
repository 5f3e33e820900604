//! The recorder's files call one way only, and the folder that `coretrace recorder` writes is whole.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::Sandbox;

/// The folders of `recorder/`, lowest first. A file may use its own layer and the lower ones.
const LAYERS: &[&str] =
    &["runtime/base/", "runtime/events/", "runtime/owner/", "runtime/module/", "history/", "intercept/", "preload/"];

fn layer_of(file: &str) -> usize {
    LAYERS.iter().position(|layer| file.starts_with(layer)).unwrap_or_else(|| panic!("{file} is in no layer"))
}

#[test]
fn files_call_downwards_and_never_in_a_circle() {
    let symbols = Sandbox::new().run(
        "object=$PWD/file.o; cd $ROOT/recorder
         for file in $(find * -name '*.[cS]'); do
             gcc -fPIC -DCORETRACE_CXX -c $file -o $object
             nm --extern-only --portability $object | sed \"s|^|$file |\"
         done",
    );
    let rows = symbols.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let (uses, definitions): (Vec<_>, Vec<_>) = rows.partition(|row| matches!(row[2], "U" | "w"));
    let defined_in: BTreeMap<_, _> = definitions.iter().map(|row| (row[1], row[0])).collect();

    for row in uses.iter().chain(&definitions).filter(|row| row[0].starts_with("runtime/")) {
        let needs_linker = row[1].starts_with("__real_") || row[1].starts_with("__wrap_");
        assert!(!needs_linker, "{} has {}, so the runtime could not be linked without --wrap", row[0], row[1]);
    }

    let mut calls = BTreeSet::new();
    for (row, &callee) in uses.iter().filter_map(|row| Some((row, defined_in.get(row[1])?))) {
        assert!(layer_of(callee) <= layer_of(row[0]), "{} uses {} from the higher {callee}", row[0], row[1]);
        calls.insert((row[0], callee));
    }
    assert!(calls.contains(&("intercept/calls.c", "runtime/events/shadow.c")));

    // Dropping every call to a file that calls nothing, again and again, leaves only the circles and their callers.
    loop {
        let callers: BTreeSet<_> = calls.iter().map(|&(caller, _)| caller).collect();
        let before = calls.len();
        calls.retain(|(_, callee)| callers.contains(callee));
        if calls.len() == before {
            break;
        }
    }
    assert!(calls.is_empty(), "these calls hold a circle: {calls:#?}");
}

#[test]
fn an_export_has_every_source() {
    Sandbox::new().run(
        "coretrace recorder out; cd out
         diff <(find $ROOT/recorder -name '*.[chS]' ! -path '*/preload/*' -printf '%f\\n' | sort) <(ls *.[chS] | sort)",
    );
}
