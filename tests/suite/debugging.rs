//! Debuggers and tracers that are attached to a process under `coretrace record` work as on any other.

use crate::harness::{Sandbox, assert_mentions};

const RECORD: &str = "coretrace record --budget none --";
const SOURCE: &str = "$DATA/record/stepped.c";
const DEBUGGERS: [&str; 2] = ["gdb", "$ROOT/target/current-gdb/bin/gdb"];

/// What gdb prints from its first stop on, without addresses, and then how the program ends.
fn session(sandbox: &Sandbox, prefix: &str, gdb: &str, commands: &[String]) -> String {
    let (mut running, _) = sandbox.start(&format!("{prefix} ./program"), "ready");
    sandbox.write("commands", commands.join("\n"));
    let printed = sandbox.run(&format!(
        "{gdb} -q -nx -batch -p {} -ex 'symbol-file names' -x commands 2>&1 |
         sed -nE '/reakpoint [0-9]+,/,$ {{ s/0x[0-9a-f]+( in )?//g; s/process [0-9]+//; p }}'; touch seen",
        running.pid()
    ));
    let last = running.await_line("done");
    sandbox.run("rm seen");
    printed + &last
}

fn build(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{flags} -g -no-pie {SOURCE} $DATA/record/attachable.c -o program; cp program names"));
    sandbox
}

#[test]
fn a_breakpoint_on_any_line_or_function_is_hit_and_breaks_no_jump() {
    let lines = (10..=35).map(|line| format!("stepped.c:{line}"));
    let places = lines.chain(["tiny", "inner", "forward", "handle"].map(String::from));
    let mut commands: Vec<String> = places.map(|place| format!("break {place}")).collect();
    commands.extend(["ignore 1 0", "tbreak handle", "disable 1-30", "continue", "enable"].map(String::from));
    commands.extend(std::iter::repeat_n("continue".into(), 40));
    for flags in ["gcc -O0", "gcc -O2 -fcf-protection", "clang -O0", "clang -O2"] {
        let sandbox = build(flags);
        let plain = session(&sandbox, "", "gdb", &commands);
        assert_mentions(&plain, &["tiny (", "forward (", "done "]);
        assert_eq!(session(&sandbox, RECORD, "gdb", &commands), plain, "{flags}");
        // The planner now sees no lines, and gdb still does.
        sandbox.run("strip program");
        assert_eq!(session(&sandbox, RECORD, "gdb", &commands), plain, "{flags}, stripped");
    }
}

#[test]
fn next_step_finish_and_bt_pass_through_patches() {
    let words =
        "next next next next next next next next step step step step bt finish bt step step step step step step";
    let commands: Vec<String> =
        ["tbreak handle", "continue"].into_iter().chain(words.split(' ')).map(String::from).collect();
    for flags in ["gcc -O0", "gcc -O2", "clang -O2 -ffunction-sections"] {
        let sandbox = build(flags);
        // Steps stay out of libc, whose lines are installed.
        let commands = [vec!["skip -rfunction usleep|access".into()], commands.clone()].concat();
        for gdb in DEBUGGERS {
            let plain = session(&sandbox, "", gdb, &commands);
            assert_mentions(&plain, &["main (", "inner ("]);
            assert_eq!(session(&sandbox, RECORD, gdb, &commands), plain, "{flags} {gdb}");
        }
    }
}

#[test]
fn a_backtrace_from_each_instruction_of_a_trampoline_or_a_hook_reaches_main() {
    let sandbox = build("gcc -O2");
    let steps = std::iter::repeat_n(["stepi", "bt -1"], 400).flatten();
    let commands: Vec<String> = ["tbreak tiny", "continue"].into_iter().chain(steps).map(String::from).collect();
    let printed = session(&sandbox, RECORD, "gdb", &commands);
    let outermost: Vec<_> = printed.lines().filter(|line| line.starts_with('#')).collect();
    assert_eq!(outermost.len(), 400);
    assert_eq!(outermost.iter().find(|line| !line.contains("main (")), None);
    assert_mentions(&printed, &["<signal handler called>"]);
}

#[test]
fn a_call_that_a_debugger_steps_out_of_has_returned() {
    let sandbox = build("gcc -O2");
    let steps = "-ex next ".repeat(8);
    sandbox.run(&format!(
        "touch seen; gdb -nx -batch -ex 'set exec-wrapper {RECORD}' -ex 'tbreak access' -ex 'tbreak stepped.c:15' \
         -ex run {steps} -ex delete -ex continue -ex 'generate-core-file core' --args ./program abort >gdb.log 2>&1"
    ));
    let found = sandbox.extract();
    let first = found.slices().find(|slice| slice.name == "inner").unwrap();
    assert!(first.args["end"].is_null(), "{:?}", first.args);
}

/// Only root may set a uprobe, so for anyone else this checks no more than that the program runs.
#[test]
fn a_uprobe_on_a_patched_function_fires() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/record/uprobe.c -o program");
    let run = |prefix: &str| sandbox.run(&format!("{prefix} ./program $(nm program | sed -n 's/ T probed//p')"));
    let plain = run("");
    assert!(plain.starts_with("200000 hits") || plain == "refused\n", "{plain}");
    for prefix in [RECORD, "coretrace record --budget 0.01% --"] {
        assert_eq!(run(prefix), plain, "{prefix}");
    }
}

#[test]
fn valgrind_has_no_complaint() {
    let sandbox = build("gcc -O2");
    let printed = sandbox.run(&format!("touch seen; {RECORD} valgrind -q ./program 2>&1"));
    assert_eq!(printed, sandbox.run("./program"));
}
