//! The marks, counters and spans of coretrace.h.

use serde_json::json;

use crate::controls::crash;
use crate::harness::{Sandbox, assert_mentions};
use crate::viewers::assert_loads;

pub const MARKS: [&str; 7] = [
    "request 40",
    "balance -40",
    "</script>\x1b[31m 17375808098319191535",
    "request 41",
    "balance -41",
    "request 42",
    "balance -42",
];
pub const CALLS: &str = "main(open_batch serve(parse) serve(parse) serve(parse))";
pub const SPANS: &str = "batch(serve) serve serve";

#[test]
fn they_arrive_under_every_compiler_and_clock_and_without_traced_calls() {
    for (compiler, clock, trees) in [
        ("gcc", "exact", &[CALLS, SPANS][..]),
        ("clang++ -x c++", "exact", &[CALLS, SPANS]),
        ("gcc", "sampled", &[CALLS, SPANS]),
        ("--marks-only gcc", "exact", &[SPANS]),
    ] {
        let sandbox = Sandbox::with_program(compiler, "programs/marks.c");
        let found = crash(&sandbox, &format!("env CORETRACE_CLOCK={clock} ./program"));
        assert_eq!((found.marks(), found.notes()), (vec![MARKS.map(String::from).to_vec()], vec![]), "{compiler}");
        assert_eq!(found.trees(), trees, "{compiler}");
        let spans =
            found.rings().find(|ring| ring["calls_are_spans"] == true).unwrap()["last_calls"].as_array().unwrap();
        let spans: Vec<_> = spans.iter().map(|span| json!([span["values"]["value"], span["end"]])).collect();
        assert_eq!(json!(spans), json!([[u64::MAX, "observed"], [40, "observed"], [41, "observed"], [42, "open"]]));
        assert_loads(&sandbox, &found);
    }
}

#[test]
fn every_output_shows_them() {
    let sandbox = Sandbox::with_core("gcc", "programs/marks.c");
    let report = sandbox.run("coretrace extract core --last all -o t.txt -o page.html -o t.pftrace -o t.json -o t.ctb");
    for text in [
        report,
        sandbox.run("cat t.txt"),
        sandbox.run("coretrace extract t.ctb --interleave -o i.txt >/dev/null; cat i.txt"),
    ] {
        assert_mentions(&text, &["request 42", "balance = -42", "serve one 42"]);
        assert!(!text.contains('\x1b'));
    }
    for (trace, prefix) in [("t.pftrace", "debug"), ("t.json", "args")] {
        let values = format!(
            "select extract_arg(arg_set_id, '{prefix}.values.value') id from slice where name = 'request' order by ts"
        );
        let rows = sandbox.perfetto(trace, &[&values, "select value from counter order by ts"]);
        let levels = json!([{"value": -40}, {"value": -41}, {"value": -42}]);
        assert_eq!(rows, [json!([{"id": 40}, {"id": 41}, {"id": 42}]), levels], "{trace}");
    }
    crate::page::check(&sandbox, "marks", "");
}

#[test]
fn they_outlast_the_calls_around_them_and_survive_in_a_ring_file() {
    let sandbox = Sandbox::with_program("gcc", "programs/marks.c");
    let found = crash(&sandbox, "env CORETRACE_DIR=. ./program 100000");
    assert_eq!(found.marks(), [MARKS]);
    assert_eq!(found.trees()[1], SPANS);
    assert_mentions(&sandbox.run("coretrace extract core"), &["Earlier marks", "request 42"]);
    assert_eq!(sandbox.report("extract *.ctr").marks(), [MARKS]);
}

#[test]
fn on_aarch64() {
    let sandbox = crate::arm64::crash("aarch64-linux-gnu-gcc -static", "programs/marks.c");
    assert_eq!(sandbox.extract().marks(), [MARKS]);
}
