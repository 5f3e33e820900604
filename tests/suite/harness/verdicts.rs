//! Crashes each case of a program in testdata/history, and compares some kinds of finding with what is expected.

use serde_json::Value;

use super::Sandbox;

/// A case, the kind and certainty of each finding, and parts of the messages. A part that starts with `!` must be
/// absent. The certainty `lead` means that there is no finding, and then the leads are compared.
pub type Expected = (&'static str, &'static str, &'static [&'static str]);

fn complaint(report: &Value, kinds: &[&str], (case, verdict, parts): &Expected) -> Option<String> {
    let of_kinds = |key: &str| -> Vec<&Value> {
        report[key].as_array().unwrap().iter().filter(|each| kinds.iter().any(|kind| each["kind"] == *kind)).collect()
    };
    let mut found = of_kinds("findings");
    if found.is_empty() && verdict.ends_with(" lead") {
        found = of_kinds("leads");
    }
    let grade =
        |each: &&Value| format!("{} {}", each["kind"].as_str().unwrap(), each["certainty"].as_str().unwrap_or("lead"));
    let actual = found.iter().map(grade).collect::<Vec<_>>().join(", ");
    let message = found.iter().map(|each| each["message"].as_str().unwrap()).collect::<Vec<_>>().join(" | ");
    let fits = |part: &&str| part.strip_prefix('!').map_or(message.contains(part), |part| !message.contains(part));
    (actual != *verdict || !parts.iter().all(fits))
        .then(|| format!("{case}: expected {verdict} {parts:?}, got {actual}: {message}\n"))
}

/// The findings must be the same from the core and from its bundle, which holds none of the heap.
#[track_caller]
pub fn check(compiler: &str, source: &str, kinds: &[&str], cases: &[Expected]) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -g -w -pthread $DATA/history/{source} -o program"));
    let crash = |case: &Expected| {
        // A static program copies cargo's library path to its heap, which leaves gaps that part adjacent blocks.
        sandbox.crash(&format!("env -u LD_LIBRARY_PATH ./program {}", case.0));
        let complaint = ["core -o t.ctb", "t.ctb -o t.txt"].into_iter().find_map(|input| {
            let report = serde_json::from_str(&sandbox.run(&format!("coretrace extract {input} --json"))).unwrap();
            complaint(&report, kinds, case)
        });
        assert_eq!(super::screen::reports_in(&sandbox.run("coretrace extract t.ctb -o t.txt")).len(), 1);
        complaint
    };
    let complaints: String = cases.iter().filter_map(crash).collect();
    assert!(complaints.is_empty(), "{compiler}:\n{complaints}");
}
