//! Files that a release wrote or read still give what they gave then. testdata/formats/README.md lists them.

use serde_json::{Value, json};

use crate::harness::trace::{Extracted, Slice};
use crate::harness::{ROOT, Sandbox};

/// The keys of the JSON report whose wording is not promised.
const PROSE: [&str; 5] = ["message", "remedy", "meaning", "title", "role"];

/// Commit d44b5af blamed an inlined function only where its source was at hand, and it was not for these. Each signature
/// is paired with the one that it gave beside the sources, which is now given everywhere.
const CORRECTED_SIGNATURES: [(&str, &str); 2] = [("4ca6bf36", "8621f1f2"), ("5c2f634f", "f64f2d0b")];

/// Commit 2884af5 had these cycles among its findings, and listed only those of mutexes as `deadlocks`.
const CORRECTED_DEADLOCKS: [(&str, [u32; 2]); 4] = [
    ("bundles/joining.ctb", [23740, 23741]),
    ("bundles/reader_and_writer.ctb", [23722, 23727]),
    ("bundles/ring_file.ctb", [23474, 23477]),
    ("ring_file.zst", [23474, 23477]),
];

/// Commit 2884af5 signed a hang by the stacks of all its threads, which depend on who came first.
const CORRECTED_HANGS: [(&str, &str); 8] = [
    ("bundles/edited_read_lock.ctb", "01d10bc2"),
    ("bundles/joining.ctb", "98eb69a1"),
    ("bundles/owner_exited.ctb", "3fa64025"),
    ("bundles/reader_and_writer.ctb", "01d10bc2"),
    ("bundles/ring_file.ctb", "bb9f0dd6"),
    ("bundles/signal_too_early.ctb", "cd336519"),
    ("hang.core.zst", "eacc5c7a"),
    ("ring_file.zst", "bb9f0dd6"),
];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{ROOT}/testdata/formats/{name}")).unwrap()
}

/// The report and the trace that the release gave.
fn expected(name: &str) -> (Extracted, Value) {
    let unpack = |kind| zstd::decode_all(&*fixture(&format!("v1/expected/{name}.{kind}.json.zst"))).unwrap();
    let (mut report, trace): (Value, _) = (serde_json::from_slice(&unpack("report")).unwrap(), unpack("trace"));
    if let Some((_, corrected)) = CORRECTED_SIGNATURES.iter().find(|(old, _)| report["signature"] == *old) {
        report["signature"] = json!(corrected);
    }
    (Extracted::new(report, &trace), serde_json::from_slice(&trace).unwrap())
}

/// Objects may have gained keys. `path` is for the message.
fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let new = new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone"));
                if !(PROSE.contains(&key.as_str()) && new.is_string() && old.is_string()) {
                    assert_keeps(new, old, &format!("{path}.{key}"));
                }
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_keeps(new, old, &format!("{path}[{index}]"));
            }
            assert_eq!(new.len(), old.len(), "the length of {path}");
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// A later release may add kinds of diagnostic. One that commit d44b5af knew and did not give is a new complaint.
fn drop_later_diagnostics(report: &mut Value) {
    let (with_every_code, _) = expected("every_variant");
    let released = with_every_code.notes();
    report["diagnostics"].as_array_mut().unwrap().retain(|each| released.contains(&each["code"].as_str().unwrap()));
}

/// The report has only each thread's last calls, and the trace has them all.
fn all_calls(found: &Extracted) -> Value {
    let call = |slice: &Slice| json!([slice.name, slice.depth, slice.start, slice.end, slice.args]);
    found.threads.iter().map(|(tid, slices)| (tid.to_string(), slices.iter().map(call).collect::<Value>())).collect()
}

fn assert_as_released(sandbox: &Sandbox, arguments: &str, name: &str) {
    let (mut found, (old, old_trace)) = (sandbox.report(&format!("extract {arguments}")), expected(name));
    drop_later_diagnostics(&mut found.report);
    assert_keeps(&found.report, &old.report, &format!("{arguments}: report"));
    assert_keeps(&all_calls(&found), &all_calls(&old), &format!("{arguments}: calls"));
    let trace: Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
    assert_eq!(trace["systemTraceEvents"], old_trace["systemTraceEvents"], "{arguments}: ftrace lines");
}

#[test]
fn a_core_with_its_layouts_a_ring_file_and_a_snapshot() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "mkdir files; for file in server libguest.so; do zstd -qd $DATA/formats/v1/$file.zst -o files/$file; done",
    );
    let layouts = "$(printf -- '--layout %s ' $DATA/formats/v1/layouts/*.toml)";
    for (name, options) in [("core", layouts), ("ring_file", ""), ("snapshot", "")] {
        assert_as_released(&sandbox, &format!("$DATA/formats/v1/{name}.zst --search-dir files {options}"), name);
    }
}

#[test]
fn bundles_also_when_they_are_saved_again() {
    let sandbox = Sandbox::new();
    for (file, name) in [("v1/every_variant.ctb", "every_variant"), ("v1/core.ctb", "core"), ("v1.ctb", "marks")] {
        assert_as_released(&sandbox, &format!("$DATA/formats/{file}"), name);
        sandbox.run(&format!("coretrace extract $DATA/formats/{file} -o again.ctb"));
        assert_as_released(&sandbox, "again.ctb", name);
    }
}

#[test]
fn a_ring_file_whose_program_is_lost() {
    assert_as_released(&Sandbox::new(), "$DATA/formats/v1.ctr.zst", "marks_ring_file");
}

#[test]
fn a_skip_file_applies_to_a_new_build() {
    let sandbox = Sandbox::with_program("gcc", "formats/v1/server.c");
    sandbox.run("CORETRACE_SKIP=$DATA/formats/v1/skip.txt ./program warm");
    let found = sandbox.report("extract snapshot");
    assert_eq!((found.trees(), found.notes()), (vec!["warm(parse)".into()], vec!["functions-skipped"]));
}

/// The reports that the release gave for the files in `folder`, by their paths.
fn released_reports(folder: &str) -> Value {
    let packed = fixture(&format!("{folder}/expected/reports.json.zst"));
    serde_json::from_slice(&zstd::decode_all(&*packed).unwrap()).unwrap()
}

/// A bundle must give its report again after it has been saved anew.
fn assert_each_keeps_its_report(folder: &str, reports: &Value, options: &str) {
    let (sandbox, folder) = (Sandbox::new(), format!("$DATA/formats/{folder}"));
    sandbox.run(&format!(
        "mkdir files; for file in recorded libcoretrace-record.so; do zstd -qd {folder}/$file.zst -o files/$file; done"
    ));
    for (file, old) in reports.as_object().unwrap() {
        let report = |input: &str| sandbox.report(&format!("extract {input} --search-dir files {options}")).report;
        assert_keeps(&report(&format!("{folder}/{file}")), old, file);
        if file.ends_with(".ctb") {
            sandbox.run(&format!("coretrace extract {folder}/{file} --bundle-values -o again.ctb"));
            assert_keeps(&report("again.ctb"), old, &format!("{file}, saved again"));
        }
    }
}

#[test]
fn the_cores_ring_file_and_bundles_of_v2() {
    let mut reports = released_reports("v2");
    for (file, cycle) in CORRECTED_DEADLOCKS {
        reports[file]["deadlocks"] = json!([cycle]);
    }
    for (file, signature) in CORRECTED_HANGS {
        reports[file]["signature"] = json!(signature);
    }
    // The release gave the line of a function's entry for a call that a library had made.
    reports["bundles/reused.ctb"]["findings"][1]["evidence"][1]["line"] = Value::Null;
    assert_eq!(reports.as_object().unwrap().len(), 48);
    assert_each_keeps_its_report("v2", &reports, "");
}

#[test]
fn the_cores_ring_file_and_bundles_of_v3() {
    let reports = released_reports("v3");
    assert_eq!(reports.as_object().unwrap().len(), 142);
    // Some bundles name the system's headers, whose text differs between machines.
    assert_each_keeps_its_report("v3", &reports, "--no-source");
}

#[test]
fn a_file_of_expected_deaths() {
    let printed = Sandbox::new().run(
        "mkdir job; v2=$DATA/formats/v2; cp $v2/bundles/{use_after_free,stack_overflow,fortify,smash}.ctb job
         coretrace ci job --expect $v2/expected_deaths.txt --json",
    );
    let summary: Value = serde_json::from_str(&printed).unwrap();
    let counts: Vec<_> = summary["expected"].as_array().unwrap().iter().map(|each| &each["count"]).collect();
    assert_eq!(
        (json!(counts), &summary["crashes"][0]["cause"]["kind"]),
        (json!([1, 1, 1]), &json!("failed_libc_check"))
    );
}
