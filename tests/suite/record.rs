//! `coretrace record`, on programs that were built without the recorder. `harmless.rs` checks that it changes none.

use serde_json::Value;

use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions, text};
use crate::scenarios::Scenario;

const RECORD: &str = "coretrace record --budget none --";

fn plain(compiler: &str, sources: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("here=$PWD; cd $DATA; {compiler} -O2 -g -pthread {sources} -o $here/program"));
    sandbox
}

fn crash(sandbox: &Sandbox, arguments: &str) -> Extracted {
    sandbox.crash(&format!("{RECORD} ./program {arguments}"));
    sandbox.extract()
}

fn tree_of(found: Extracted, names: &[&str]) -> String {
    found.keeping(|name| names.contains(&name)).trees().remove(0)
}

fn note<'a>(found: &'a Extracted, code: &str) -> &'a str {
    let mut notes = found.report["diagnostics"].as_array().unwrap().iter();
    notes.find(|note| note["code"] == code).map_or("", |note| note["message"].as_str().unwrap())
}

fn check_scenarios(c: &str, cxx: &str) {
    let check = |scenario: &Scenario| {
        let found = crash(&plain(scenario.compiler(c, cxx), &scenario.path), "");
        scenario.faults(found, &["calls", "open", "unwound", "name", "signal"])
    };
    assert_eq!(Scenario::all().iter().flat_map(check).collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn scenarios_with_gcc() {
    check_scenarios("gcc", "g++");
}

#[test]
fn scenarios_with_clang_and_branch_marks() {
    check_scenarios("clang -fcf-protection -no-pie", "clang++ -fcf-protection -no-pie");
}

#[test]
fn it_becomes_the_command_and_leaves_no_page_writable_and_executable() {
    let sandbox = Sandbox::new();
    let before = sandbox.run("sha1sum /bin/sh");
    let printed = sandbox.run("echo $$; exec coretrace record --budget 0.01% -- /bin/sh -c 'echo $$; i=0; while [ $i -lt 9999 ]; do i=$((i + 1)); done; cat /proc/$$/maps'");
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!(lines[0], lines[1]);
    assert_mentions(&printed, &["libcoretrace-record.so"]);
    assert!(!printed.contains(" rwx"), "{printed}");
    assert_eq!(sandbox.run("sha1sum /bin/sh"), before);

    let status = |script: &str| sandbox.attempt(script).status.code();
    assert_eq!(status("coretrace record -- sh -c 'exit 7'"), Some(7));
    assert_eq!(status("coretrace record -- ./absent"), Some(127));
    assert_eq!(status("coretrace record --budget lots -- true"), Some(2));
    assert_mentions(&sandbox.refusal("coretrace run --budget 1% -- true"), &["add --record"]);
}

#[test]
fn libraries_that_are_loaded_later_by_a_program_that_is_started_later() {
    let sandbox = plain("gcc", "programs/plugin_host.c");
    sandbox.run("for name in first second; do gcc -O2 -g -fPIC -shared -DNAME=$name $DATA/programs/plugin.c -o lib$name.so; done");
    let tree = |options: &str| {
        sandbox.crash(&format!("coretrace record {options} -- env ./program ./libfirst.so ./libsecond.so"));
        tree_of(sandbox.extract(), &["main", "plugin_run", "first", "second", "puts"])
    };
    assert_eq!(tree(""), "main(plugin_run(first) plugin_run(second))");
    assert_eq!(tree("--module '!libfirst*'"), "main(plugin_run(second))");
    assert_eq!(tree("--module program --module 'lib?irst.so'"), "main(plugin_run(first))");
}

#[test]
fn the_cxx_library_is_patched_only_if_it_is_named_and_libc_never() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.cpp",
        "#include <iostream>
int main() { std::cout << 1 << std::endl; __builtin_trap(); }",
    );
    sandbox.run("g++ -O2 -g p.cpp -o program");
    let has = |options: &str| {
        assert_eq!(
            sandbox.crash(&format!("coretrace record --budget none {options} -- ./program")),
            "1
"
        );
        let found = sandbox.extract();
        ["main", "std::ostream::flush", "fflush"].map(|name| found.slices().any(|slice| slice.name.contains(name)))
    };
    assert_eq!((has(""), has("--module '*'")), ([true, false, false], [true, true, false]));
    assert_mentions(&text(&sandbox.attempt("coretrace record --module libc.so.6 -- true").stderr), &["never patched"]);
}

#[test]
fn a_stripped_program_gets_its_names_from_a_debug_file() {
    let sandbox = plain("gcc", "record/moved_fault.c");
    sandbox.run("objcopy --only-keep-debug program names; strip program");
    assert!(crash(&sandbox, "").slices().filter(|slice| slice.name.starts_with("program+0x")).count() >= 4);
    let found = sandbox.report("extract core names");
    assert_eq!(tree_of(found, &["main", "look", "peek"]), "main(look(peek peek))");
}

#[test]
fn a_fault_in_a_moved_instruction_is_at_its_true_place() {
    let sandbox = plain("gcc", "record/moved_fault.c");
    let found = crash(&sandbox, "");
    assert_eq!(found.stack()[..3], ["peek", "look", "main"]);
    assert_mentions(found.report["findings"][0]["message"].as_str().unwrap(), &["peek read", "`nowhere`"]);
    let in_gdb = sandbox.run("gdb -nx -batch -ex 'print $pc - (char *)peek' -ex bt program core 2>&1");
    assert_mentions(&in_gdb, &["$1 = 0\n", "#0  peek (", " in look () at ", " in main ("]);

    assert_eq!(sandbox.crash(&format!("{RECORD} ./program handled")), "0\n");
    let found = sandbox.extract();
    assert!(found.stack().windows(3).any(|frames| frames == ["peek", "look", "main"]), "{:?}", found.stack());
}

#[test]
fn what_cannot_be_patched_is_counted_and_an_unseen_end_is_marked() {
    let sandbox = plain("gcc", "record/awkward.c record/awkward.S");
    assert_eq!(sandbox.crash(&format!("{RECORD} ./program")), "4 7\n");
    let found = sandbox.extract();
    let reasons = ["without every exit", "with no room for a jump", "1 not known to be ordinary"];
    assert_mentions(note(&found, "functions-unpatched"), &reasons);
    let unseen = found.slices().find(|slice| slice.name == "shared_exit").unwrap();
    assert_eq!(unseen.args["end"], "unseen");
    assert_eq!(tree_of(found, &["main", "tiny", "shared_exit", "after", "with_data"]), "main(shared_exit after)");
}

#[test]
fn an_unseen_end_does_not_pass_to_the_next_call() {
    let found = crash(&plain("gcc -falign-functions=1", "record/neighbours.c record/awkward.S"), "");
    let neighbours = found.slices().filter(|slice| slice.name.starts_with("neighbour"));
    let ends: Vec<_> = neighbours.map(|slice| &slice.args).collect();
    assert_eq!(ends.len(), 6000);
    assert_eq!(ends.iter().find(|args| !args["start"].is_null() || !args["end"].is_null()), None);
    assert_eq!(found.notes(), ["functions-unpatched"]);
}

fn rust_program() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("rustc --edition=2021 -O -g $DATA/record/unwinding.rs -o program");
    sandbox
}

#[test]
fn a_rust_panic_that_is_caught_shows_as_unwound_and_rusts_heap_has_a_history() {
    let found = crash(&rust_program(), "caught");
    let ends = |name: &str| -> Vec<_> {
        found.slices().filter(|slice| slice.name == name).map(|slice| slice.args["end"].clone()).collect()
    };
    for function in ["unwinding::ship", "unwinding::weigh"] {
        assert_eq!(ends(function), [Value::Null, "unwound".into()], "{function}");
    }
    let finding = &found.report["findings"][0];
    assert_eq!(finding["kind"], "use_after_free");
    assert_mentions(
        finding["message"].as_str().unwrap(),
        &["unwinding::read_label read", "freed by unwinding::discard"],
    );
}

#[test]
fn run_reports_the_rust_panic_that_ends_a_process_and_no_other() {
    let sandbox = rust_program();
    let run = |way: &str| {
        let output = sandbox.attempt(&format!("coretrace run --record --out {way} -- ./program {way}"));
        assert_eq!(output.status.code(), Some(101), "{way}");
        text(&output.stdout)
    };
    assert_mentions(&run("out_of_bounds"), &["\"index out of bounds: the len is 2 but the index is 7\""]);
    assert_mentions(&run("literal"), &["\"the scale is broken\""]);
    assert!(!run("bytes").contains(": \"no message\""));
    let report = run("fatal");
    assert_mentions(
        &report,
        &["Ended by a panic", "Cause", "7 kg is too heavy", "unwinding.rs:16 in unwinding::weigh"],
    );
    assert_mentions(&sandbox.run("coretrace extract fatal/*.ctb --json"), &["unwinding::weigh", "\"panic\""]);
    for way in ["in_thread", "exits_like_a_panic"] {
        assert!(!run(way).contains("Stack of"), "{way}");
    }
}

#[test]
fn programs_that_cannot_be_recorded_run_as_they_would_with_one_note() {
    let sandbox = Sandbox::new();
    sandbox.write("p.c", "#include <stdio.h>\nint main(void) { puts(\"ran\"); return 3; }");
    sandbox.write("go.c", "__attribute__((used, section(\".go.buildinfo\"))) static char mark[32] = \"Go\";");
    sandbox.write("32.s", ".globl _start\n_start: mov $4, %eax; mov $1, %ebx; mov $ran, %ecx; mov $4, %edx; int $0x80\nmov $1, %eax; mov $3, %ebx; int $0x80\nran: .ascii \"ran\\n\"\n");
    let cases = [
        ("gcc -static p.c", "linked statically"),
        ("musl-gcc p.c", "does not use glibc"),
        ("gcc -fsanitize=address p.c", "sanitizer"),
        ("clang -fsanitize=thread p.c", "sanitizer"),
        ("gcc p.c go.c", "written in Go"),
        ("gcc -m32 -nostdlib -static 32.s", "32-bit"),
    ];
    for (build, reason) in cases {
        sandbox.run(&format!("{build} -o program"));
        let outcome = |prefix: &str| sandbox.attempt(&format!("setarch -R {prefix} ./program"));
        let (plain, recorded) = (outcome(""), outcome(RECORD));
        assert_eq!((recorded.status, &recorded.stdout), (plain.status, &plain.stdout), "{build}");
        let said = text(&recorded.stderr).replace(&text(&plain.stderr), "");
        assert!(said.lines().count() == 1 && said.contains(reason), "{build}: {said}");
    }
}

#[test]
fn a_module_that_was_built_with_the_recorder_is_not_patched_again() {
    let sandbox = Sandbox::with_program("gcc", "record/moved_fault.c");
    let found = crash(&sandbox, "");
    assert_mentions(note(&found, "modules-unpatched"), &["program", "`coretrace cc` built it"]);
    assert_eq!(found.trees(), ["main(look(peek peek))"]);
}

#[test]
fn plans_are_cached_by_build_id_where_no_other_user_can_write() {
    let sandbox = plain("gcc", "record/moved_fault.c");
    let record = |program: &str| {
        sandbox
            .crash(&format!("env XDG_CACHE_HOME=$PWD/cache PATH=/absent $(command -v coretrace) record -- {program}"));
        tree_of(sandbox.report(&format!("extract core {program}")), &["main", "look", "peek"])
    };
    let plan = "cache/coretrace/record-*/plans/$(readelf -n program | sed -n 's/.*Build ID: //p')-*";
    let inode = || sandbox.run(&format!("stat -c %i,%a {plan}"));
    let first_tree = record("./program");
    assert_eq!(first_tree, "main(look(peek peek))");
    let first = inode();
    sandbox.run("cp program copy");
    assert_eq!((record("./copy"), inode()), (first_tree.clone(), first.clone()));
    assert_eq!(sandbox.run("find cache ! -type l -perm /022"), "");

    // A plan that others could have written, or that is cut short, is made again.
    for damage in ["chmod 666", "truncate -s 700"] {
        sandbox.run(&format!("{damage} {plan}; ln -f {plan} damaged"));
        assert_eq!(record("./program"), first_tree, "{damage}");
        sandbox.run(&format!("! test {plan} -ef damaged"));
    }

    let refused = sandbox.attempt("chmod 777 cache/coretrace; mkdir -m 777 coretrace-$(id -u); XDG_CACHE_HOME=$PWD/cache TMPDIR=$PWD coretrace record -- echo ran");
    assert_eq!(text(&refused.stdout), "ran\n");
    assert_mentions(&text(&refused.stderr), &["runs unrecorded: another user can write to", "XDG_CACHE_HOME"]);
}

#[test]
fn attach_and_ring_files_work_as_for_a_rebuilt_program() {
    let sandbox = plain("gcc", "history/hangs.c");
    sandbox.run("mkdir rings");
    let (running, _) = sandbox.start("env CORETRACE_DIR=rings coretrace record -- ./program on_heap", "ready");
    running.await_standstill();
    let live = sandbox.report(&format!("attach {}", running.pid()));
    assert_eq!(live.report["findings"][0]["kind"], "deadlock");
    drop(running);
    let names = |found: &Extracted| found.slices().map(|slice| slice.name.clone()).collect::<Vec<_>>();
    assert!(names(&live).contains(&"main".into()));
    assert_eq!(names(&sandbox.report("extract rings/*")), names(&live));
}

#[test]
fn closed_descriptors_stay_closed() {
    let script =
        "coretrace record -- sh -c 'ls /proc/$$/fd >listed' <&- 2>&-; ! grep -x '[02]' listed; grep -x 1 listed";
    assert_eq!(Sandbox::new().run(script), "1\n");
}

#[test]
fn the_planner_leaves_a_new_pid_namespace_to_the_program() {
    let script = "cp /bin/sh new; echo >>new; XDG_CACHE_HOME=$PWD coretrace record -- unshare -Urp ./new -c '/bin/echo forked; :'";
    assert_eq!(Sandbox::new().run(script), "forked\n");
}

#[test]
fn children_that_cannot_reach_the_library_start_without_it() {
    let sandbox = plain("gcc", "record/out_of_reach.c");
    for way in ["execv", "execl", "execlp", "system", "popen"] {
        let script = format!("XDG_CACHE_HOME=$PWD/cache coretrace record -- ./program {way} 2>&1; rm -r gone");
        assert_eq!(sandbox.run(&script), "started\n", "{way}");
    }
}

#[test]
fn a_function_that_only_a_conditional_jump_reaches_is_recorded() {
    let found = crash(&plain("clang", "-Os record/conditional_tail_call.c"), "");
    assert_eq!(tree_of(found, &["serve", "prepare"]), "serve(prepare)");
}

#[test]
fn patterns_that_the_library_has_no_room_for_are_refused() {
    let sandbox = Sandbox::new();
    let with_length = |length: usize| format!("coretrace record --module '!{}' -- echo ran", "x".repeat(length - 1));
    assert_eq!(sandbox.run(&with_length(1023)), "ran\n");
    assert_mentions(&sandbox.refusal(&with_length(1024)), &["--module", "1024 bytes"]);
}

#[test]
fn the_budget_comes_from_the_option_or_else_from_the_environment() {
    let sandbox = Sandbox::new();
    let budget =
        |setting: &str, option: &str| format!("{setting} coretrace record {option} -- printenv CORETRACE_BUDGET");
    assert_eq!(sandbox.run(&budget("", "")), "3%\n");
    assert_eq!(sandbox.run(&budget("CORETRACE_BUDGET=none", "")), "none\n");
    assert_eq!(sandbox.run(&budget("CORETRACE_BUDGET=none", "--budget 1")), "1.00%\n");
    assert_mentions(&sandbox.refusal(&budget("CORETRACE_BUDGET=lots", "")), &["CORETRACE_BUDGET=lots", "3%"]);
}

#[test]
fn a_skip_file_applies_to_patched_code_or_the_report_says_why_not() {
    let sandbox = plain("gcc", "record/moved_fault.c");
    sandbox.run("echo peek >skip; strip program -o stripped");
    sandbox.crash(&format!("env CORETRACE_SKIP=skip {RECORD} ./program"));
    assert_mentions(note(&sandbox.extract(), "functions-skipped"), &["1 function"]);
    assert_eq!(tree_of(sandbox.extract(), &["main", "look", "peek"]), "main(look)");
    sandbox.crash(&format!("env CORETRACE_SKIP=skip {RECORD} ./stripped"));
    assert_mentions(note(&sandbox.report("extract core"), "skip-failed"), &["no symbol table"]);
}

#[test]
fn calls_through_a_slot_whose_address_is_also_taken_are_seen() {
    for compiler in ["gcc -fno-plt", "clang -fno-plt", "gcc"] {
        let sandbox = plain(compiler, "record/address_taken.c");
        for (case, freer) in
            [("call", "freed by by_call"), ("jump", "freed by main through by_jump"), ("hot", "by_jump")]
        {
            sandbox.crash(&format!("coretrace record -- ./program {case}"));
            let finding = &sandbox.extract().report["findings"][0];
            assert_eq!(finding["kind"], "use_after_free", "{compiler} {case}");
            assert_mentions(finding["message"].as_str().unwrap(), &[freer]);
        }
    }
}
