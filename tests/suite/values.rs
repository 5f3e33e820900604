//! Arguments, locals and registers: what they are, that gdb agrees, and that they stay out where they must.

use regex_lite::Regex;
use serde_json::Value;

use crate::harness::bundle_file::Bundle;
use crate::harness::{Sandbox, assert_mentions, text};
use crate::{arm64, page};

fn crashed(compiler: &str, source: &str, command: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -g $DATA/programs/{source} -o program"));
    sandbox.crash(command);
    sandbox
}

fn report(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("coretrace {command} --json -o calls.txt"))).unwrap()
}

/// A line such as `ship: depth = 0` for each variable of the first thread, with `ADDRESS` for any long address.
fn variables(report: &Value) -> String {
    let lines = report["threads"][0]["stack"].as_array().unwrap().iter().flat_map(|frame| {
        let function = frame["function"].as_str().unwrap().split('(').next().unwrap();
        frame["variables"].as_array().into_iter().flatten().map(move |each| {
            let value = each["value"].as_str().or(each["state"].as_str()).unwrap();
            format!("{function}: {} = {value}\n", each["name"].as_str().unwrap())
        })
    });
    Regex::new("0x[0-9a-f]{6,}").unwrap().replace_all(&lines.collect::<String>(), "ADDRESS").into()
}

fn variables_in_core(sandbox: &Sandbox) -> String {
    variables(&report(sandbox, "extract core program"))
}

const OF_C: &[&str] = &[
    "fault: share = 0.25\n",
    "fault: pair = {left = -1, right = 2}\n",
    "forget: passed = 70\n",
    "ship: parcel = ADDRESS {weight = 250, fragile = 1, tilt = -2, label = \"tea\", zone = \"NW\", next = 0x0}\n",
    "ship: mood = CROSS\n",
    "ship: note = \"say \\\"hi\\\"\\n\\u{1b}[2J\\xff\"\n",
    "ship: limit = 9\n",
    "ship: cell = ADDRESS\n",
    "ship: depth = 1\n",
];

#[test]
fn c_values_from_memory_registers_pieces_constants_and_callers() {
    for compiler in [
        "gcc -O0",
        "gcc -O2",
        "gcc -O2 -gdwarf-4 -gz",
        "gcc -O2 -gsplit-dwarf",
        "clang -O0",
        "clang -O2",
        "clang -O2 -gsplit-dwarf",
        "coretrace cc gcc -O0",
    ] {
        let found = variables_in_core(&crashed(compiler, "values.c", "./program"));
        assert_mentions(&format!("{compiler}\n{found}"), OF_C);
        assert!(!found.contains("later"), "{compiler}: a local that is not yet declared has no value\n{found}");
    }
}

#[test]
fn after_a_tail_call_the_callers_argument_is_not_taken_for_the_callees() {
    let found = variables_in_core(&crashed("gcc -O2", "values.c", "env RELAY=1 ./program"));
    assert_mentions(&found, &["forget: passed = optimised_out\n"]);
}

#[test]
fn on_aarch64() {
    let sandbox = arm64::crash("aarch64-linux-gnu-gcc", "programs/values.c");
    let found = report(&sandbox, &format!("extract core program --sysroot {}", arm64::SYSROOT));
    // qemu's cores have neither the floating-point registers nor the program's constants.
    assert_mentions(&variables(&found), &[OF_C[2], OF_C[4], "{weight = 250, fragile = 1, tilt = -2,", OF_C[7]]);
    assert_eq!(found["threads"][0]["registers"]["pc"], found["threads"][0]["stack"][0]["address"]);
}

#[test]
fn strings_containers_and_pointers_of_cxx() {
    for compiler in ["g++", "clang++", "clang++ -stdlib=libc++"] {
        let found = variables_in_core(&crashed(&format!("{compiler} -std=c++17"), "values.cpp", "./program"));
        let expected = [
            "greeting = \"hello\"\n",
            "view = \"win\"\n",
            "name = \"a name too long to be kept in place\"\n",
            "counts = size 5 [1, 2, 3, 4, …]\n",
            "owned = ADDRESS {item = \"tea\", id = 7}\n",
            "shared = ADDRESS → 6\n",
            "none = 0x0\n",
        ];
        assert_mentions(&format!("{compiler}\n{found}"), &expected);
    }
}

#[test]
fn strings_containers_and_enums_of_rust() {
    let expected = [
        "greeting = \"hello\"\n",
        "sizes = size 2 [4, 5]\n",
        "order = ADDRESS {id = 65, item = Some(\"tea\")}\n",
        "name = \"café\"\n",
        "counts = size 2 [-1, 2]\n",
        "some = Some(3)\n",
        "none = None\n",
        "letter = 'é'\n",
        "outcome = Err(\"late\")\n",
    ];
    assert_mentions(
        &variables_in_core(&crashed("rustc --edition=2021 -Cpanic=abort", "values.rs", "./program")),
        &expected,
    );
}

#[test]
fn the_report_and_the_page_show_them() {
    let sandbox = crashed("coretrace cc gcc -O0", "values.c", "./program");
    let report = sandbox.run("coretrace extract core program -o page.html");
    let block = report.split("\n\n").find(|block| block.starts_with("Values")).unwrap();
    assert_mentions(block, &["#0 fault   share = 0.25, pair = {left = -1, right = 2}\n", "#1 forget  passed = 70\n"]);
    assert_eq!(block.lines().count(), 4, "{block}");
    page::check(&sandbox, "valuesOfFrames", "");
}

#[test]
fn a_blocked_thread_of_a_live_process_and_a_crash_under_run() {
    let sandbox = Sandbox::with_program("gcc -O0", "programs/values.c");
    let (running, _) = sandbox.start("env WAIT=1 ./program", "ready");
    running.await_proc("stat", ") S ");
    assert_mentions(&variables(&report(&sandbox, &format!("attach {}", running.pid()))), &[OF_C[4], OF_C[5], OF_C[7]]);

    // The float is in a register, which only the signal's frame has saved.
    let output = sandbox.attempt("coretrace run -- ./program");
    assert_mentions(&(text(&output.stdout) + &text(&output.stderr)), &["share = 0.25"]);
}

#[test]
fn a_secret_is_only_where_it_was_asked_for() {
    const SECRET: &str = "hunter2-private";
    const OUTPUTS: [&str; 7] = ["out.html", "out.json", "out.pftrace", "out.txt", "out.ctb", "report", "report.json"];
    for (compiler, source) in [
        ("coretrace cc gcc -O0", "values.c"),
        ("coretrace cc g++ -std=c++17", "values.cpp"),
        ("rustc --edition=2021 -Cpanic=abort", "values.rs"),
        ("gcc -w", "aborts.c"),
    ] {
        let sandbox = crashed(compiler, source, &format!("./program {SECRET}"));
        let holding_it = |input: &str, options: &str| {
            let files = OUTPUTS[..5].join(" -o ");
            let extract = format!("coretrace extract {input} --no-command-line {options} -o {files}");
            sandbox.run(&format!("{extract} >report; {extract} --json >report.json"));
            let holds_it = |name: &&str| {
                let bytes = sandbox.read(name);
                match *name {
                    "out.ctb" => Bundle::of(&bytes).contents.to_string(),
                    "out.html" => sandbox.run(r#"grep -oP 'id="model-data">\K[^<]*' out.html | base64 -d | gunzip"#),
                    _ => text(&bytes),
                }
                .contains(SECRET)
            };
            OUTPUTS.into_iter().filter(holds_it).collect::<Vec<_>>().join(" ")
        };
        let by_default = holding_it("core", "");
        assert!(by_default.contains("out.html") && by_default.ends_with("report.json"), "{source}: {by_default}");
        assert!(!by_default.contains("ctb"), "{source}");
        sandbox.run("mv out.ctb plain.ctb");
        assert_eq!(holding_it("plain.ctb", "--bundle-values"), "", "{source}");

        assert_mentions(&holding_it("core", "--bundle-values"), &["ctb"]);
        sandbox.run("mv out.ctb full.ctb");
        assert_eq!(holding_it("full.ctb", ""), by_default, "{source}");
        for input in ["core", "full.ctb"] {
            assert_eq!(holding_it(input, "--no-values"), "", "{source} {input}");
            assert!(!text(&sandbox.read("report.json")).contains("\"rip\""), "{source} {input}");
        }
    }
}

#[test]
fn a_bundle_keeps_an_assertion_that_is_made_of_constants() {
    let sandbox = crashed("gcc -w", "aborts.c", "./program assertion");
    sandbox.run("coretrace extract core -o saved.ctb");
    assert_mentions(&sandbox.run("coretrace extract saved.ctb -o calls.txt"), &["`parcels <= stock' failed"]);
    let withheld = sandbox.run("coretrace extract saved.ctb --no-values -o calls.txt");
    assert!(withheld.contains("An assertion failed in ship") && !withheld.contains("stock' failed"), "{withheld}");
}

#[test]
fn an_argument_that_clang_keeps_across_a_call_is_read_from_its_copy() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "kept.c",
        "#include \"scenario.h\"
         FN void check(int amount) { if (amount > sink) abort(); }
         FN void pay(int amount) { check(amount); sink = amount; }
         int main(void) { pay(sink + 250); WORK(); }",
    );
    sandbox.run("clang -O2 -g kept.c -o program");
    sandbox.crash("./program");
    assert_mentions(&sandbox.run("coretrace extract core -o calls.txt"), &["amount = 250"]);
}

/// `program` must come to each of `stops` at least six times, one after the other.
fn compare_with_gdb(sandbox: &Sandbox, what: &str, stops: &str) {
    let printed =
        sandbox.run(&format!("STOPS='{stops}' gdb -nx -batch -x $ROOT/tests/tools/gdb_values.py ./program 2>&1"));
    let tally: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap_or_else(|_| panic!("{printed}"));
    println!("{what}: {tally:#}");
    let count = |key: &str| tally[key].as_u64().unwrap();
    assert_eq!(tally["differences"], Value::Array(Vec::new()), "{what}");
    // In clang's optimised code gdb also shows what a call has left in a variable's register.
    assert!(count("agreed") > 1000 && count("only_gdb") + count("only_ours") < count("agreed") / 25, "{what}");
}

/// SQLite, below, has clang's unoptimised code.
#[test]
fn lua_agrees_with_gdb() {
    let stops = "luaX_next luaK_code luaK_exp2nextreg luaH_resize str_format luaS_newlstr sort_comp luaV_lessthan \
                 luaL_addvalue match luaD_throw lua_yieldk luaC_step luaM_free_";
    for compiler in ["gcc -O0", "gcc -O2", "clang -O2"] {
        let sandbox = Sandbox::new();
        sandbox.build_lua(&format!("{compiler} -g"), "program");
        compare_with_gdb(&sandbox, &format!("Lua, {compiler}"), stops);
    }
}

/// Optimising SQLite takes minutes, so that is left to whoever sets CORETRACE_TEST_SQLITE to such as `gcc -O2`.
#[test]
fn sqlite_agrees_with_gdb() {
    let stops = "sqlite3GetToken sqlite3VdbeAddOp3 sqlite3WalkExprNN sqlite3BtreeInsert sqlite3_str_vappendf balance_quick \
                 sqlite3VdbeSorterWrite sqlite3PagerWrite sqlite3BtreeNext patternCompare";
    let compiler = std::env::var("CORETRACE_TEST_SQLITE").unwrap_or("clang -O0".into());
    let sandbox = Sandbox::new();
    sandbox.build_sqlite(&format!("{compiler} -g"), "program");
    compare_with_gdb(&sandbox, &format!("SQLite, {compiler}"), stops);
}

#[test]
fn from_split_dwarf_with_type_units() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.cpp",
        "struct Point { int x, y; };
         struct Order { long id; Point *at; };
         int use(Order *order, Point point, int *bad) { return *bad; }
         int main() { Point at{1, 2}; Order order{42, &at}; return use(&order, at, nullptr); }",
    );
    for compiler in ["g++ -gdwarf-4", "g++ -gdwarf-5", "clang++ -gdwarf-4", "clang++ -gdwarf-5"] {
        sandbox.run(&format!(
            "rm -f *.dwp; {compiler} -gsplit-dwarf -fdebug-types-section -c main.cpp; g++ main.o -o program"
        ));
        sandbox.crash("./program");
        for step in ["true", "llvm-dwp-19 main.dwo -o program.dwp; rm main.dwo"] {
            sandbox.run(step);
            assert_mentions(
                &format!("{compiler}; {step}\n{}", variables_in_core(&sandbox)),
                &["{id = 42, at = ADDRESS}", "point = {x = 1, y = 2}"],
            );
        }
    }
}
