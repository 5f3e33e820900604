//! The recorder makes the system calls that docs/recorder.md lists, at the moments that it lists, and no others.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::{ROOT, Sandbox};

/// For each occasion, the calls that are made always, with `CORETRACE_DIR` and with `CORETRACE_PERF`.
fn documented() -> BTreeMap<String, Vec<BTreeSet<String>>> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/recorder.md")).unwrap();
    let lines = page.split_once("## Its system calls").unwrap().1.lines();
    let rows = lines.skip_while(|line| !line.starts_with("|---")).skip(1).take_while(|line| line.starts_with('|'));
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect();
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        (cells[1].split([',', ':']).next().unwrap().into(), cells[2..5].iter().map(|cell| quoted(cell)).collect())
    };
    rows.map(row).collect()
}

/// How often each call is made in each phase of programs/phases.c.
fn observed(sandbox: &Sandbox, command: &str) -> BTreeMap<(String, String), usize> {
    let log = sandbox.run(&format!("ulimit -c 0; strace -f -qq -e signal=none -o log env {command} || true; cat log"));
    let (mut phase, mut counts) = ("Start-up", BTreeMap::new());
    for line in log.lines().filter(|line| !line.contains("resumed>")) {
        let Some((call, rest)) = line.split_once(' ').unwrap().1.trim_start().split_once('(') else { continue };
        match rest.strip_prefix("-1, \"") {
            Some(name) => phase = name.split('"').next().unwrap(),
            None => *counts.entry((phase.into(), call.into())).or_default() += 1,
        }
    }
    counts
}

#[test]
fn strace_sees_only_the_listed_calls_and_none_in_a_running_thread() {
    let documented = documented();
    assert!(documented["Any later call"][..2].iter().all(BTreeSet::is_empty));
    let sandbox = Sandbox::with_program("gcc", "programs/phases.c");
    sandbox.run("gcc -O2 $DATA/programs/phases.c -o plain");
    let mut phases_with_calls = BTreeSet::new();
    for ending in ["", "exit"] {
        let plain = observed(&sandbox, &format!("./plain {ending}"));
        for (column, setting) in ["", "CORETRACE_DIR=.", "CORETRACE_PERF=1"].into_iter().enumerate() {
            let traced = observed(&sandbox, &format!("{setting} CORETRACE_EXITED_THREADS=1 ./program {ending}"));
            let added = traced.into_iter().filter(|(key, count)| plain.get(key) < Some(count));
            for ((phase, call), _) in added {
                let listed = &documented[&phase];
                assert!(listed[0].contains(&call) || listed[column].contains(&call), "{phase}: {call} {setting}");
                phases_with_calls.insert(phase);
            }
        }
    }
    let busy = Sandbox::with_program("gcc", "programs/budget.c");
    let unswitched = observed(&busy, "./program cooled");
    let switched = observed(&busy, "CORETRACE_BUDGET=0.33 ./program cooled");
    let added = switched.into_iter().filter(|(key, count)| unswitched.get(key) < Some(count));
    // The budget's tables take one more mapping at start-up.
    let maps = |call: &String| ["mmap", "madvise", "munmap"].contains(&call.as_str());
    let added: BTreeSet<_> = added.map(|((_, call), _)| call).filter(|call| !maps(call)).collect();
    assert_eq!(added, documented["A switch of functions"][0]);
    assert_eq!(phases_with_calls.len() + 1, documented.len(), "{phases_with_calls:?}");
}

#[test]
fn the_list_has_every_call_in_the_sources_and_no_other() {
    let under_record = Sandbox::new()
        .run(r"sed -n '/^Under .`record/,/^## /p' $ROOT/docs/recorder.md | grep '^|' | grep -oP '`\K\w+(?=`)'");
    let listed: BTreeSet<_> =
        documented().into_values().flatten().flatten().chain(under_record.lines().map(String::from)).collect();
    let found = Sandbox::new().run(r"grep -rhoP 'CALL\(SYS_\K(?!rt_sigreturn)\w+' $ROOT/recorder");
    let through_handler = ["rt_sigreturn"];
    assert_eq!(listed, found.lines().chain(through_handler).map(String::from).collect());
    // A call that went round the gate would kill a program that has forbidden it.
    assert_eq!(Sandbox::new().run(r"grep -rnP '\bsyscall\(' $ROOT/recorder || true"), "");
}

#[test]
fn the_recorder_reads_filters_as_the_kernel_does() {
    let script = "gcc -O1 -I$ROOT/recorder $DATA/programs/filter_verdicts.c -o verdicts; ulimit -c 0; ./verdicts";
    assert_eq!(Sandbox::new().run(script), "");
}
