//! How findings and the program's own code come first in every output.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions};

const CAUSE: &str = "block_size read settings.codec->block_size at 0x8";

#[test]
fn findings_head_every_output() {
    let sandbox = Sandbox::with_core("gcc", "programs/cleared_setting.c");
    let text = sandbox.run("coretrace extract core --last all -o t.pftrace -o t.json -o t.html -o t.txt");
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines[3], "Cause: the global `settings.codec` is null (certain)", "{text}");
    assert_eq!(lines[5], "Suspect: unload_codec stored to the global `settings.codec`");
    assert_mentions(
        lines[7],
        &["stored", "\"admin\"", "unload_codec ‹ reconfigure ‹ administer", "cleared_setting.c:15"],
    );
    assert!(!text.contains("whole window"), "{text}");
    assert_mentions(&sandbox.run("cat t.txt"), &[CAUSE]);

    for trace in ["t.pftrace", "t.json"] {
        let rows =
            sandbox.perfetto(trace, &["select name from slice where category = 'finding' order by ts"]).remove(0);
        assert_mentions(&rows[0].to_string(), &["unload_codec stored to the global `settings.codec`: stored"]);
        assert_mentions(&rows[1].to_string(), &["is null: read"]);
    }
    sandbox.run("node $ROOT/tests/page/check.js findingsComeFirst t.html");

    let annotations = sandbox.run("GITHUB_ACTIONS=true coretrace ci . --out job | grep ^::error");
    assert_mentions(&annotations, &[&format!("::{CAUSE}")]);
    assert_mentions(
        &sandbox.run("cat job/junit.xml"),
        &[&format!("<failure message=\"{}", CAUSE.replace('>', "&gt;"))],
    );
    assert_mentions(&sandbox.run("head -12 job/summary.md"), &[CAUSE]);
    assert_mentions(&sandbox.run("grep -A3 '\"cause\"' job/summary.json"), &[CAUSE]);
}

#[test]
fn rare_calls_are_listed_and_start_up_is_not() {
    let sandbox = Sandbox::with_core("gcc", "programs/cleared_setting.c");
    let report = sandbox.extract().report;
    let unusual = report["unusual_calls"]
        .as_array()
        .unwrap()
        .iter()
        .find(|call| call["thread"] == "admin" && call["earlier_calls"] == 0)
        .unwrap();
    assert_eq!(unusual["function"], "reconfigure");
    assert_eq!(unusual["rare_callees"], serde_json::json!(["unload_codec", "unload_spare", "count_change"]));
    let all = report["unusual_calls"].to_string();
    assert!(!all.contains("handle_request") && !all.contains("install_codec"), "{all}");
    assert_mentions(
        &sandbox.run("coretrace extract core"),
        &["Unusual before the crash", "reconfigure › unload_codec, unload_spare"],
    );
}

#[test]
fn the_report_speaks_of_the_program_s_own_code() {
    let sandbox = Sandbox::new();
    sandbox.run("coretrace cc g++ -O0 -g $DATA/programs/pool.cpp -o program");
    sandbox.crash("./program");
    let text = sandbox.run("coretrace extract core -o t.txt");
    assert_mentions(&text, &["ran Registry::expire()", "in Registry::first()"]);
    let full = sandbox.run("coretrace extract core --full -o t.txt");
    for (text, heading) in [(&text, "Stack of"), (&full, "Last calls")] {
        let section = text.split("\n\n").find(|section| section.starts_with(heading)).unwrap();
        assert!(section.matches("Pool::work").count() == 2 && !section.contains("__invoke_impl"), "{text}");
    }
    assert!(text.contains(" main::{lambda#1} ") && !text.contains("operator()"), "{text}");
}

#[test]
fn a_hang_s_default_window_reaches_back_before_the_silence() {
    let sandbox = Sandbox::new();
    sandbox.write("idle.c", "#include \"scenario.h\"\nFN void last_job(void) { WORK(); }\nint main(void) { last_job(); usleep(300000); write(1, \"idle\\n\", 5); pause(); }");
    sandbox.run("coretrace cc gcc -O2 -g idle.c -o program");
    let (process, _) = sandbox.start("./program", "idle");
    let attach = |options: &str| -> Value {
        serde_json::from_str(&sandbox.run(&format!("coretrace attach {} --json -o t.txt {options}", process.pid())))
            .unwrap()
    };
    let report = attach("");
    assert_eq!(report["threads"][0]["call_count"], 2);
    assert_eq!((&report["findings"], &report["unusual_calls"]), (&Value::Array(vec![]), &Value::Array(vec![])));
    assert_eq!(attach("--last 100ms")["window_ns"], 100_000_000);
}
