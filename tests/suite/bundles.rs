//! Bundles that a later release may write, and bundles that do not fit in memory.

use std::io::Write;

use rmpv::Value;
use serde_json::json;

use crate::harness::bundle_file::Bundle;
use crate::harness::{Sandbox, assert_mentions};

/// A released bundle, saved again in the present version.
fn saved_again(sandbox: &Sandbox, released: &str) -> Bundle {
    sandbox.run(&format!("coretrace extract $DATA/formats/{released} --bundle-values -o present.ctb"));
    Bundle::of(&sandbox.read("present.ctb"))
}

fn report_of(sandbox: &Sandbox, bundle: &Bundle) -> serde_json::Value {
    sandbox.write("changed.ctb", bundle.bytes());
    sandbox.report("extract changed.ctb").report
}

fn later_variant() -> Value {
    Value::Map(vec![("Later".into(), Value::Array(vec![1.into(), "two".into()]))])
}

/// Adds a key to every struct within `value`. A variant's name begins with a capital, and must stay alone in its map.
fn add_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_keys),
        Value::Map(entries) => {
            entries.iter_mut().for_each(|(_, value)| add_keys(value));
            let first_key = entries.first().and_then(|(key, _)| key.as_str()).unwrap_or_default();
            let is_range = first_key == "start" && entries.len() == 2;
            if first_key.starts_with(char::is_lowercase) && !is_range {
                entries.insert(0, ("later".into(), later_variant()));
            }
        }
        _ => {}
    }
}

#[test]
fn keys_of_a_later_release_change_nothing() {
    let sandbox = Sandbox::new();
    for released in ["v1/every_variant.ctb", "v2/bundles/use_after_free.ctb", "v2/bundles/reader_and_writer.ctb"] {
        let mut bundle = saved_again(&sandbox, released);
        let before = report_of(&sandbox, &bundle);
        add_keys(&mut bundle.contents);
        assert_eq!(report_of(&sandbox, &bundle), before, "{released}");
    }
}

#[test]
fn a_fact_with_a_later_variant_goes_whole_and_the_others_stay() {
    let sandbox = Sandbox::new();
    let original = saved_again(&sandbox, "v2/bundles/use_after_free.ctb");
    let before = report_of(&sandbox, &original);
    let has_note = |report: &serde_json::Value| report["diagnostics"].to_string().contains("bundle-newer");
    assert!(!has_note(&before));

    let mut bundle = original.clone();
    *bundle.at("inspection.last_words") = later_variant();
    let Value::Array(threads) = bundle.at("inspection.values") else { panic!("the values are a list") };
    threads.insert(0, later_variant());
    let after = report_of(&sandbox, &bundle);
    assert_eq!((&after["findings"], &after["threads"]), (&before["findings"], &before["threads"]));
    assert_mentions(&after["diagnostics"].to_string(), &["bundle-newer", "2 facts"]);

    let (mut with_unknown, mut without) = (original.clone(), original);
    *with_unknown.at("inspection.instruction.operation") = "Later".into();
    *without.at("inspection.instruction") = Value::Nil;
    let after = report_of(&sandbox, &with_unknown);
    assert_eq!(after["findings"], report_of(&sandbox, &without)["findings"]);
    assert!(has_note(&after) && after["findings"] != before["findings"]);
}

#[test]
fn later_variants_in_the_capture_claim_nothing() {
    let sandbox = Sandbox::new();
    let mut bundle = saved_again(&sandbox, "v2/bundles/use_after_free.ctb");
    let before = report_of(&sandbox, &bundle);
    for path in ["threads.0.stack.end", "threads.0.stack.frames.0.found_by", "threads.0.blocked_in", "modules.0.status"]
    {
        *bundle.at(&format!("capture.{path}")) = later_variant();
    }
    let after = report_of(&sandbox, &bundle);
    let thread = &after["threads"][0];
    assert_eq!(thread["last_calls"], before["threads"][0]["last_calls"]);
    assert_eq!(json!([thread["stack_end"]["reason"], after["modules"][0]["status"]]), json!(["unknown", "unverified"]));
}

#[test]
fn a_small_file_that_needs_too_much_memory_is_refused_and_ci_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir job; cp $DATA/formats/v2/bundles/use_after_free.ctb job");
    let assert_refused = |name: &str, file: Vec<u8>| {
        assert!(file.len() < 200_000, "{name} has {} bytes", file.len());
        sandbox.write(&format!("job/{name}.ctb"), file);
        let refusal = sandbox.refusal(&format!("ulimit -d 1000000; coretrace extract job/{name}.ctb"));
        assert_mentions(&refusal, &["needs more than", "ulimit"]);
    };

    // Each is an array or a string, with a 32-bit length.
    for (name, marker, item) in
        [("events", 0xdd, &b"\x92\x01\x01"[..]), ("structs", 0xdd, b"\x80"), ("text", 0xdb, b"abc")]
    {
        for version in [1, 3] {
            let mut file = zstd::Encoder::new([&b"CTBUNDLE"[..], &[version, 0, 0, 0]].concat(), 1).unwrap();
            let (chunk, chunks) = (item.repeat(1 << 20), 48u32);
            let length = (chunks << 20) * if name == "text" { 3 } else { 1 };
            file.write_all(&[&[marker][..], &length.to_be_bytes()].concat()).unwrap();
            (0..chunks).for_each(|_| file.write_all(&chunk).unwrap());
            assert_refused(name, file.finish().unwrap());
        }
    }

    // Ten thousand frames, each at an address with ten thousand inlined functions.
    let mut bundle = saved_again(&sandbox, "v2/bundles/use_after_free.ctb");
    for list in ["capture.threads.0.stack.frames", "names.places"] {
        *bundle.at(list) = Value::Array(vec![bundle.at(list)[0].clone(); 10_000]);
    }
    let Value::Map(sites) = bundle.at("names.addresses") else { panic!("the sites are a map") };
    let all_places = Value::Map(vec![("start".into(), 0.into()), ("end".into(), 10_000.into())]);
    let site = Value::Map(vec![("places".into(), all_places), ("is_hook".into(), false.into())]);
    sites.iter_mut().for_each(|(_, each)| *each = site.clone());
    assert_refused("inlined", bundle.bytes());

    sandbox.attempt("ulimit -d 1000000; coretrace ci job --out summary");
    assert_mentions(&sandbox.run("cat summary/junit.xml"), &["use after free"]);
}

#[test]
fn an_interpreted_frame_shows_among_the_native_ones_and_leaves_the_blame_with_the_native_callee() {
    let sandbox = Sandbox::new();
    let mut bundle = saved_again(&sandbox, "v2/bundles/use_after_free.ctb");
    let before = report_of(&sandbox, &bundle);
    let frame = |runs_in: u32, function: &str| {
        let source = [
            ("language", "python".into()),
            ("function", function.into()),
            ("file", "shop.py".into()),
            ("line", 7.into()),
        ];
        let source = Value::Map(source.map(|(key, value): (&str, Value)| (key.into(), value)).into());
        Value::Map(vec![("runs_in".into(), runs_in.into()), ("source".into(), source)])
    };
    *bundle.at("capture.threads.0.stack.interpreted") = Value::Array(vec![frame(1, "pay"), frame(2, "checkout")]);
    let after = report_of(&sandbox, &bundle);
    let blamed = |report: &serde_json::Value| report["findings"][0]["evidence"][0]["function"].clone();
    assert_eq!(blamed(&after), blamed(&before));
    let stack = after["threads"][0]["stack"].as_array().unwrap();
    let first = stack.iter().position(|frame| frame["function"] == "pay").unwrap();
    assert_eq!(
        json!(["language", "address", "line", "found_by"].map(|key| &stack[first][key])),
        json!(["python", null, 7, "interpreter"])
    );
    assert_eq!(stack[first + 1]["function"], before["threads"][0]["stack"][first]["function"]);
    assert_eq!((&stack[first - 1]["found_by"], &stack[first + 1]["found_by"]), (&json!("registers"), &json!("cfi")));

    assert_mentions(
        &sandbox.run("coretrace extract changed.ctb --bundle-values -o page.html -o again.ctb"),
        &["checkout", "shop.py:7", "interpreted"],
    );
    assert_eq!(sandbox.report("extract again.ctb").report["threads"], after["threads"]);
}
