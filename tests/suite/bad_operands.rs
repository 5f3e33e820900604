//! The faulting instruction, the variable behind its bad operand, and who stored to that variable.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, glibc};

/// Each case of bad_operands.c, the kind of its finding, and parts of the message.
const CASES: &[(&str, &str, &[&str])] = &[
    ("argument", "null_pointer", &["id_of read account->id at 0x0", "`account` is null"]),
    ("field", "null_pointer", &["zip_of read account->home->zip at 0x0", "`account->home` is null"]),
    ("write", "null_pointer", &["move wrote to place->city at 0x8", "`place` is null", "`account->home` in main"]),
    ("index", "bad_pointer", &["limit_of read account->limits[kind]", "index `kind` is 8589934592"]),
    ("element", "bad_pointer", &["element read numbers[", "index `position` is 8589934592"]),
    ("narrowed", "bad_division", &["the global `(int32_t)total_bytes`"]),
    ("global", "null_pointer", &["head_id read bank.head->id", "the global `bank.head`, is null"]),
    ("call", "null_pointer", &["audit jumped to 0x0", "`account->audit` is null"]),
    ("tail_call", "null_pointer", &["audit_last jumped to 0x0", "`account->audit` is null"]),
    ("libc", "null_pointer", &["strlen, ", "under name_length, read", "`name` is null"]),
    ("divisor", "bad_division", &["share divided by zero", "The divisor is `owners`"]),
    ("global_divisor", "bad_division", &["interest divided by zero", "the global `bank.rate`"]),
    ("quotient", "bad_division", &["share divided, and the quotient was too large"]),
    ("member", "null_pointer", &["first_limit read *limits at 0x18", "the global `missing`, is null"]),
    ("constant", "bad_pointer", &["scribble wrote to *text", "permissions forbid"]),
    ("misaligned", "bad_pointer", &["clear_aligned wrote to", "better aligned"]),
    ("returned", "null_pointer", &["looked_up wrote to found->id", "a call of find_account"]),
    ("backup", "null_pointer", &["`chosen` is null"]),
    ("primary", "null_pointer", &["`chosen` is null"]),
    ("smashed", "bad_pointer", &["smash returned to 0x4141414141414141", "really text: \"AAAAAAAA\""]),
    ("returned_astray", "bad_pointer", &["returned to 0x12345678", "overwritten"]),
    ("handled_in_handler", "null_pointer", &["zip_of read account->home->zip", "`account->home` is null"]),
    ("handled", "null_pointer", &["zip_of read account->home->zip", "`account->home` is null"]),
    ("text", "bad_pointer", &["at 0x6109222f20544547", r#"`account->home` is really text: "GET /\"\ta""#]),
    ("double", "bad_pointer", &["`account->home` is the bits of the double 243.85"]),
    ("poison", "bad_pointer", &["at 0x5a5a5a5a5a5a5a5a", "`account->home` is jemalloc's fill for freed memory"]),
    ("text_call", "bad_pointer", &["audit jumped to", "`account->audit` is really text: \"overflow\""]),
    ("file", "bad_pointer", &["byte_at read", "short.db. The file has no data there"]),
];

fn findings(sandbox: &Sandbox, input: &str) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&sandbox.run(&format!("coretrace extract {input} --json -o t.txt"))).unwrap();
    report["findings"].as_array().unwrap().clone()
}

fn message(finding: &Value) -> &str {
    finding["message"].as_str().unwrap()
}

fn check_cases(compiler: &str) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -g -fno-stack-protector $DATA/programs/bad_operands.c -o program"));
    let mut wrong = Vec::new();
    for (case, kind, parts) in CASES {
        sandbox.crash(&format!("./program {case}"));
        let all = findings(&sandbox, "core");
        // Only the system's glibc comes with the debug symbols that name its variants of strlen.
        let parts = if *case == "libc" && compiler.contains(glibc::CURRENT) { &parts[1..] } else { parts };
        let is_right =
            |finding: &&Value| finding["kind"] == *kind && parts.iter().all(|part| message(finding).contains(part));
        // Two paths lead to the fault in `either`, and the global on the one that was not taken must not be named.
        let guesses = all
            .iter()
            .any(|finding| ["primary", "backup"].iter().any(|name| name != case && message(finding).contains(name)));
        if all.iter().find(is_right).is_none_or(|finding| finding["certainty"] != "certain") || guesses {
            wrong.push(format!("{case}: {:?}", all.iter().map(message).collect::<Vec<_>>()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    sandbox.crash("./program sent");
    assert_eq!(findings(&sandbox, "core"), [Value::Null; 0]);
}

#[test]
fn operands_are_named_with_no_recorder() {
    check_cases("gcc -O2");
}

#[test]
fn operands_are_named_on_a_current_glibc() {
    check_cases(&format!("gcc -O2 {}", glibc::CURRENT));
}

#[test]
fn operands_are_named_in_unoptimized_code_at_a_fixed_address() {
    check_cases("gcc -O0 -no-pie -fno-pie");
}

#[test]
fn operands_are_named_across_gcc_s_hooks() {
    check_cases("coretrace cc gcc -O2");
}

#[test]
fn operands_are_named_across_clang_s_hooks() {
    check_cases("coretrace cc clang -O2");
}

#[test]
fn without_debug_information_a_global_is_still_named() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 $DATA/programs/bad_operands.c -o program");
    sandbox.crash("./program global");
    assert_mentions(message(&findings(&sandbox, "core")[0]), &["head_id read 0x0", "the global `bank+0x8`, is null"]);
}

#[test]
fn a_pointer_s_bytes_stay_out_of_bundles_and_of_no_values() {
    let sandbox = Sandbox::with_program("gcc", "programs/bad_operands.c");
    sandbox.crash("./program text_call");
    sandbox.run("coretrace extract core -o plain.ctb; coretrace extract core --bundle-values -o full.ctb");
    for (input, shows) in [("core", true), ("full.ctb", true), ("plain.ctb", false), ("core --no-values", false)] {
        let finding = findings(&sandbox, input).remove(0);
        assert_mentions(message(&finding), &["`account->audit` is really text"]);
        assert_eq!(
            ["overflow", "776f6c667265766f"].map(|bytes| message(&finding).contains(bytes)),
            [shows; 2],
            "{input}"
        );
    }
}

#[test]
fn a_fault_address_that_is_text_is_withheld_too() {
    let sandbox = Sandbox::with_program("gcc", "programs/bad_operands.c");
    sandbox.crash("./program short_text");
    let shows =
        |input: &str| sandbox.run(&format!("coretrace extract {input} --json -o saved.ctb")).contains("746572636573");
    assert_eq!(["core", "saved.ctb", "core --no-values"].map(shows), [true, false, false]);
}

#[test]
fn the_last_function_that_stores_to_the_global_is_the_suspect() {
    let source = "-g $DATA/programs/cleared_setting.c";
    for build in [
        format!("coretrace cc gcc -O2 {source} -o program"),
        format!("coretrace cc clang -O0 -no-pie -fno-pie {source} -o program"),
        format!(
            "coretrace cc gcc -O2 -DLIBRARY -fPIC -shared {source} -o libcodec.so; coretrace cc gcc -O2 -DPROGRAM {source} ./libcodec.so -o program"
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&build);
        sandbox.crash("./program");
        // The finding does not depend on which threads or how much time the user keeps.
        let all = findings(&sandbox, "core --thread program --last 1ns");
        assert_eq!(
            all.iter().map(|finding| &finding["kind"]).collect::<Vec<_>>(),
            ["null_pointer", "store_to_global"],
            "{build}"
        );
        assert_mentions(
            message(&all[1]),
            &["unload_codec has code to store that value in the global `settings.codec`", "\"admin\" ran it"],
        );
        let stored = &all[1]["evidence"][0];
        assert_eq!(
            (&all[1]["certainty"], &stored["line"], &stored["callers"][0]),
            (&"suspect".into(), &15.into(), &"reconfigure".into())
        );
        assert!(stored["time_ns"].as_i64().unwrap() < 0 && stored["tid"] != all[0]["evidence"][0]["tid"]);
    }
}

#[test]
fn with_no_recorder_the_code_that_stores_the_value_is_listed() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/programs/cleared_setting.c -o program");
    sandbox.crash("./program");
    let report = sandbox.extract().report;
    let lead = &report["leads"][0];
    assert!(report["findings"][1].is_null(), "{report}");
    assert!(
        message(lead).starts_with("unload_codec has code to store to the global `settings.codec`. No such call"),
        "{lead}"
    );
}

#[test]
fn only_a_store_on_every_path_makes_a_suspect() {
    let source = r#"#include "scenario.h"
        struct { long *log, *spare; } app;
        FN void open_log(void) { app.log = (long *)&sink; }
        FN long log_line(void) { return *app.log + sink; }
        static long **volatile alias = &app.log;
        FN void fail(void) { *alias = 0; sink = log_line(); }
        FN void close_log(void) { BODY; }
        int main(void) { open_log(); close_log(); fail(); }"#;
    let cases = [
        ("if (sink < 0) app.log = 0", "leads"),
        ("app.log = (long *)sink", "leads"),
        ("if (sink < 0) { app.log = 0; WORK(); } else { WORK(); app.log = 0; }", "findings"),
        ("app.log = app.spare = 0", "findings"),
        ("app.log = 0; sink = log_line(); open_log()", "findings"),
        ("fail(); app.log = 0", "leads"),
    ];
    let sandbox = Sandbox::new();
    for (body, list) in cases {
        sandbox.write("main.c", source.replace("BODY", body));
        sandbox.run("coretrace cc gcc -O2 -g main.c -o program");
        sandbox.crash("./program");
        let report = sandbox.extract().report;
        let has_it =
            |list: &str| report[list].as_array().unwrap().iter().any(|each| message(each).contains("close_log"));
        assert_eq!(["findings", "leads"].into_iter().filter(|list| has_it(list)).collect::<Vec<_>>(), [list], "{body}");
    }
}

#[test]
fn only_a_null_pointer_is_called_one() {
    let source = r#"#include <memory>
        #include <vector>
        std::vector<long> prices;
        std::shared_ptr<long> total;
        long *volatile status = (long *)200;
        int main(int count, char **) { return count == 1 ? *status : count == 2 ? prices[0] : *total; }"#;
    let sandbox = Sandbox::new();
    sandbox.write("main.cpp", source);
    sandbox.run("g++ -O2 -g main.cpp -o program");
    for (arguments, title, is_null) in [
        ("", "the global `status` leads to no memory", false),
        ("1", "a field inside the global `prices` is null", true),
        ("1 2", "the global `total` is null", true),
    ] {
        sandbox.crash(&format!("./program {arguments}"));
        let report = sandbox.extract().report;
        assert_eq!(report["findings"][0]["title"], title);
        assert_eq!(report["signal"]["meaning"].as_str().unwrap().contains("null"), is_null);
    }
}
