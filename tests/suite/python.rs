//! Python's frames, values and locks, on Debian's Python and on those that tests/run takes from conda-forge.

use serde_json::{Value, json};

use crate::harness::core_file::Core;
use crate::harness::{Sandbox, assert_mentions, text};
use crate::live::through_gdb_with;
use crate::run::run;

/// It is stripped, and has the interpreter in the program itself.
const DEBIANS: &str = "/usr/bin/python3";
const FROM_CONDA: [&str; 6] = ["3.10", "3.12", "3.13", "3.14", "3.14t", "3.15"];

fn conda(version: &str) -> String {
    format!("$ROOT/target/pythons/{version}/bin/python")
}

fn every_python() -> impl Iterator<Item = String> {
    FROM_CONDA.map(conda).into_iter().chain([DEBIANS.into()])
}

fn include_flag(python: &str) -> String {
    format!("-I$({python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')")
}

/// With the scripts of testdata/python, and the module `shop` built for `python`.
pub fn with_shop(python: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "cp $DATA/python/*.py .; gcc -O1 -g -shared -fPIC {} $DATA/python/shop.c -o shop.so",
        include_flag(python)
    ));
    sandbox
}

fn extracted(sandbox: &Sandbox, input: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("coretrace extract {input} --json -o out.txt"))).unwrap()
}

fn frames(thread: &Value) -> impl Iterator<Item = &Value> {
    thread["stack"].as_array().unwrap().iter()
}

fn threads(report: &Value) -> &[Value] {
    report["threads"].as_array().unwrap()
}

/// In the form in which stacks.py prints the interpreter's own tracebacks.
fn tracebacks(report: &Value) -> Value {
    let of_thread = |thread: &Value| {
        let interpreted = frames(thread).filter(|frame| frame["language"] == "python");
        (
            thread["tid"].to_string(),
            interpreted.map(|frame| json!([frame["function"], frame["file"], frame["line"]])).collect(),
        )
    };
    Value::Object(threads(report).iter().map(of_thread).collect())
}

/// The functions of the scripts and of the C files in testdata/python, innermost first.
fn own_functions(thread: &Value) -> String {
    let is_own = |frame: &&Value| {
        ["stacks.py", "bugs.py", "shop.c", "host.c"]
            .iter()
            .any(|name| frame["file"].as_str().is_some_and(|file| file.ends_with(name)))
    };
    frames(thread).filter(is_own).map(|frame| frame["function"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn variables_of(report: &Value, function: &str) -> Vec<String> {
    let frame = frames(&report["threads"][0]).find(|frame| frame["function"] == function).unwrap();
    let spelled = |variable: &Value| {
        let mark = if variable["argument"] == true { "(argument) " } else { "" };
        format!("{mark}{} = {}", variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap())
    };
    let mut variables: Vec<String> = frame["variables"].as_array().unwrap().iter().map(spelled).collect();
    variables.sort();
    variables
}

fn notes(report: &Value) -> Vec<&str> {
    let codes = report["diagnostics"].as_array().unwrap().iter().map(|note| note["code"].as_str().unwrap());
    codes.filter(|code| code.starts_with("py")).collect()
}

const VARIABLES_OF_CHECKOUT: [&str; 15] = [
    "(argument) count = 250",
    "(argument) flag = True",
    "(argument) name = \"green tea\"",
    "(argument) rest = (8, 9)",
    "cart = <Größe object>",
    "debt = -1180591620717411303424",
    "huge = <large int>",
    "items = [1, \"two\", <list of 1 item>, 4.0, … 2 more]",
    "nothing = None",
    "pair = (7, None)",
    "price = 2.5",
    "raw = b\"a\\xff\"",
    "table = <dict of 1 item>",
    "total = <function object>",
    "wide = \"žluť 价𠀀\"",
];

#[test]
fn every_version_gives_its_own_tracebacks_and_values_among_the_native_frames() {
    let mut signatures = Vec::new();
    for python in every_python() {
        let sandbox = with_shop(&python);
        let printed: Value = serde_json::from_str(&sandbox.crash(&format!("{python} stacks.py 100"))).unwrap();
        let report = extracted(&sandbox, "core");
        assert_eq!((tracebacks(&report), notes(&report)), (printed, vec![]), "{python}");
        assert_eq!(
            own_functions(&report["threads"][0]),
            "price_of lookup checkout <lambda> visit main <module>",
            "{python}"
        );
        let stacks: Vec<String> = threads(&report).iter().map(own_functions).collect();
        assert_mentions(&stacks.join("\n"), &["<lambda> visit 价格_𠀀 __init__ construct", "park fetch serve cancel"]);
        assert_eq!(variables_of(&report, "checkout"), VARIABLES_OF_CHECKOUT, "{python}");
        signatures.push(report["signature"].clone());
    }
    signatures.dedup();
    assert_eq!(signatures.len(), 1);
}

#[test]
fn an_embedded_interpreter_is_read_and_the_program_around_it_stays_its_own() {
    let sandbox = with_shop(DEBIANS);
    let flags = "$(/usr/bin/python3-config --embed --ldflags)";
    let archive = "$(/usr/bin/python3-config --configdir)/libpython3.*[0-9].a -no-pie -rdynamic -lm -lz -lexpat";
    for library in [flags, archive] {
        sandbox
            .run(&format!("rm -f shop.so; gcc -O1 -g {} $DATA/python/host.c {library} -o host", include_flag(DEBIANS)));
        let printed: Value = serde_json::from_str(&sandbox.crash("./host stacks.py")).unwrap();
        let report = extracted(&sandbox, "core");
        assert_eq!(tracebacks(&report), printed);
        assert_eq!(
            own_functions(&report["threads"][0]),
            "price_of lookup checkout <lambda> visit main <module> run_script main"
        );
        let printed = sandbox.run("coretrace ci . --out summary");
        assert_mentions(&printed, &["SIGSEGV in price_of < lookup [", " visit ", " run_script "]);
        assert!(!printed.contains("_PyEval") && !printed.contains("PyRun"), "{printed}");
    }
}

#[test]
fn every_output_has_the_line_that_called_the_extension() {
    let sandbox = with_shop(DEBIANS);
    let command = format!("TOKEN=madeup_0123456789abcdef {DEBIANS} bugs.py one_caller");
    sandbox.crash(&format!("env {command}"));
    let report = extracted(&sandbox, "core -o plain.ctb -o page.html");
    let caller = &report["findings"][0]["evidence"][0]["interpreted_caller"];
    let line = format!("one_caller at bugs.py:{}", caller["line"]);
    let printed = sandbox.run("coretrace extract core -o out.txt");
    assert_mentions(&printed, &[&format!("Python reached price_of from {line}."), "| shop.lookup(len(token))"]);
    assert!(!printed.contains("_PyEval") && !printed.contains("+0x") && !printed.contains("stripped"), "{printed}");
    assert_eq!(variables_of(&report, "one_caller"), ["token = \"$TOKEN and tea\""]);
    crate::page::check(&sandbox, "interpretedFrameHasItsSource", "");

    let from_bundle = extracted(&sandbox, "plain.ctb");
    assert_eq!((tracebacks(&from_bundle), &from_bundle["signature"]), (tracebacks(&report), &report["signature"]));
    assert!(variables_of(&from_bundle, "one_caller").is_empty());
    sandbox.run("coretrace extract core --bundle-values -o full.ctb");
    assert_eq!(variables_of(&extracted(&sandbox, "full.ctb"), "one_caller"), variables_of(&report, "one_caller"));

    let (_, reports) = run(&sandbox, &format!("env {command}"));
    assert_eq!(variables_of(&reports[0], "one_caller"), ["token = $TOKEN in <text of 31 bytes>"]);
    let in_gdb = through_gdb_with(&sandbox, "-ex run", "", &format!("--args {DEBIANS} bugs.py one_caller"));
    for report in [&reports[0], &in_gdb.report] {
        assert_eq!(own_functions(&report["threads"][0]), "price_of lookup one_caller <module>");
    }

    // A crash with no finding has the line too.
    sandbox.write("kill.py", "import os\ndef stop():\n    os.abort()\nstop()\n");
    sandbox.run("mkdir job; mv plain.ctb job");
    sandbox.attempt(&format!("ulimit -c 0; coretrace run --out job {DEBIANS} kill.py"));
    let annotations =
        text(&sandbox.attempt("GITHUB_ACTIONS=true GITHUB_WORKSPACE=$PWD coretrace ci job --out summary").stdout);
    let annotations: Vec<&str> = annotations.lines().filter(|line| line.starts_with("::error")).collect();
    assert_mentions(&annotations.join("\n"), &["shop.c,line=", &line, "file=kill.py,line=3,", "stop at kill.py:3"]);
    let failures = sandbox.run("grep -o '<failure message=\"[^\"]*' summary/junit.xml");
    assert_mentions(&failures, &[&line, "stop at kill.py:3"]);
}

#[test]
fn an_extensions_crash_has_one_signature_and_the_interpreters_go_by_pythons_frames() {
    let sandbox = with_shop(DEBIANS);
    let report_of = |case: &str| {
        let output = sandbox.attempt(&format!("ulimit -c 0 -s 1024; coretrace run --out out {DEBIANS} bugs.py {case}"));
        text(&output.stdout)
    };
    for (case, parts) in [
        ("one_caller", &[": SIGSEGV in price_of < lookup\n"][..]),
        ("another_caller", &[": SIGSEGV in price_of < lookup\n"]),
        ("peek", &[": SIGSEGV in string_at < peek < bugs.py\n", "ffi_call", "Python was in peek at bugs.py:"]),
        ("poke", &[": SIGSEGV in poke < bugs.py\n", "| ctypes.memset(8, 0, 8)"]),
        (
            "beneath_extension",
            &[": SIGSEGV in string_at < peek < beneath_extension < bugs.py\n", "| ctypes.string_at(8)"],
        ),
        ("smashed", &[": SIGSEGV in smash\n", "#1 smashed", "#2 <module>", "It ends here"]),
        ("endless", &[": stack overflow in endless\n"]),
    ] {
        assert_mentions(&report_of(case), parts);
    }
}

#[test]
fn an_unknown_version_or_damaged_frames_give_a_note_and_no_guess() {
    let python = conda("3.14");
    let sandbox = with_shop(&python);
    let printed: Value = serde_json::from_str(&sandbox.crash(&format!("{python} stacks.py 3"))).unwrap();
    let replace = |core: &mut Core, old: &[u8], new: &[u8]| {
        for segment in &mut core.segments {
            let places: Vec<usize> = memchr::memmem::find_iter(&segment.bytes, old).collect();
            places.into_iter().for_each(|at| segment.bytes[at..at + new.len()].copy_from_slice(new));
        }
    };
    let unknown = sandbox.extract_changed(|core| replace(core, b"xdebugpy", b"xdebugqz")).report;
    assert_eq!(
        (notes(&unknown), own_functions(&unknown["threads"][0])),
        (vec!["python-unknown"], "price_of lookup visit".into())
    );

    // A byte that is not ASCII cannot be in a string that says it is.
    let damaged = sandbox.extract_changed(|core| replace(core, b"checkout\0", b"\xffheckout")).report;
    assert_eq!(notes(&damaged), ["python-damaged"]);
    assert_eq!(tracebacks(&damaged).to_string(), printed.to_string().replace("checkout", "(unreadable)"));
}

#[test]
fn why_sees_through_pythons_allocator_and_its_traps_give_pythons_lines() {
    let sandbox = with_shop(DEBIANS);
    let (_, reports) = run(&sandbox, &format!("{DEBIANS} bugs.py use_freed"));
    assert_eq!(notes(&reports[0]), ["pymalloc"]);
    for (case, kind, caller) in
        [("use_freed", "use_after_free", "use_freed"), ("overwritten", "overwritten", "rearrange")]
    {
        let output = sandbox.attempt(&format!("ulimit -c 0; coretrace why --json --out out {DEBIANS} bugs.py {case}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let (finding, clue) = (&report["findings"][0], &report["findings"][0]["evidence"][0]);
        assert_eq!(
            json!([finding["kind"], finding["certainty"], clue["interpreted_caller"]["function"]]),
            json!([kind, "certain", caller])
        );
        assert!(clue["run"].is_u64() && notes(&report).is_empty(), "{report}");
    }
}

fn attached(sandbox: &Sandbox, python: &str, case: &str, is_stuck: impl Fn(&Value) -> bool) -> Value {
    let (running, _) = sandbox.start(&format!("{python} bugs.py {case}"), "stuck");
    running.await_proc("stat", ") S ");
    // The other thread may not have come to its wait yet, and one that waits for the GIL is briefly awake at times.
    let attach = || {
        serde_json::from_str(&sandbox.run(&format!("coretrace attach {} --json -o out.txt", running.pid()))).unwrap()
    };
    let mut report: Value = attach();
    for _ in 0..20 {
        if !is_stuck(&report) {
            report = attach();
        }
    }
    report
}

fn deadlock(sandbox: &Sandbox, python: &str, case: &str) -> String {
    let report = attached(sandbox, python, case, |report| report["findings"][0]["kind"] == "deadlock");
    let finding = &report["findings"][0];
    format!("{python}: {} {} {}", finding["kind"], finding["certainty"], finding["message"])
}

#[test]
fn the_gil_and_a_native_mutex_make_a_deadlock() {
    for python in [conda("3.10"), DEBIANS.into(), conda("3.12"), conda("3.14")] {
        let parts = [
            "\"deadlock\" \"certain\"",
            "pay in thread",
            "the mutex `ledger`",
            "for the GIL",
            "pay from gil_and_mutex at bugs.py:",
        ];
        assert_mentions(&deadlock(&with_shop(&python), &python, "gil_and_mutex"), &parts);
    }
}

#[test]
fn the_locks_of_threading_make_a_deadlock_where_their_holders_show() {
    for python in [conda("3.10"), DEBIANS.into(), conda("3.13"), conda("3.15")] {
        let sandbox = with_shop(&python);
        let names = ["transfer", "the lock `left`", "the lock `right`"];
        assert_mentions(&deadlock(&sandbox, &python, "rlocks"), &[&["\"deadlock\" \"certain\""], &names[..]].concat());
        assert_mentions(&deadlock(&sandbox, &python, "locks"), &[&["\"deadlock\" \"suspect\""], &names[..]].concat());
        let innocent = attached(&sandbox, &python, "lock_as_signal", |report| !report["threads"][0]["wait"].is_null());
        assert_eq!(json!([innocent["findings"], innocent["deadlocks"]]), json!([[], []]), "{python}");
        assert_eq!(own_functions(&innocent["threads"][0]), "lock_as_signal <module>");
    }
}

#[test]
fn threads_that_take_turns_at_the_gil_and_at_locks_are_in_no_deadlock() {
    let sandbox = with_shop(DEBIANS);
    let (running, _) = sandbox.start(&format!("{DEBIANS} bugs.py busy"), "busy");
    for _ in 0..3 {
        let report: Value =
            serde_json::from_str(&sandbox.run(&format!("coretrace attach {} --json -o out.txt", running.pid())))
                .unwrap();
        assert_eq!(json!([report["findings"], report["deadlocks"], notes(&report)]), json!([[], [], []]));
        assert!(threads(&report).iter().all(|thread| own_functions(thread).contains("work")), "{report}");
    }
}
