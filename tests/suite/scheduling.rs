//! `CORETRACE_PERF`: thread states and page faults.

use crate::controls::crash;
use crate::harness::{Sandbox, assert_mentions};

#[test]
fn a_sleep_and_page_faults_show_beside_the_calls_that_made_them() {
    let sandbox = Sandbox::with_program("gcc", "programs/scheduled.c");
    let found = crash(&sandbox, "env CORETRACE_PERF=1 ./program");
    assert!(found.notes().iter().all(|&code| code == "perf-counters-absent"), "{:#}", found.report["diagnostics"]);
    let scheduling = &found.report["threads"][0]["scheduling"];
    assert!(scheduling["sleeping_ns"].as_u64() > Some(15_000_000), "{scheduling}");
    assert!(scheduling["page_faults"]["count"].as_u64() >= Some(100), "{scheduling}");
    assert_eq!(scheduling["cache_misses"].is_null(), !found.notes().is_empty());
    crate::viewers::assert_loads(&sandbox, &found);

    let within = "with call as (select ts, ts + dur last from slice where name = 'NAME')";
    let asleep = format!(
        "{} select sum(dur) n from slice, call where name glob 'sleeping*' and slice.ts between call.ts and last",
        within.replace("NAME", "nap")
    );
    let faults = format!(
        "{} select count(*) n from counter join track on track_id = track.id, call where name glob 'page faults*' and counter.ts between call.ts and last",
        within.replace("NAME", "fill")
    );
    let rows = sandbox.perfetto("trace.pftrace", &[&asleep, &faults]);
    assert!(rows[0][0]["n"].as_u64() > Some(15_000_000) && rows[1][0]["n"].as_u64() >= Some(98), "{rows:?}");
    assert_mentions(&sandbox.run("coretrace extract core"), &["Scheduling: ran", "page faults"]);
}

#[test]
fn where_the_call_is_refused_the_program_runs_on_and_the_report_says_why() {
    let sandbox = Sandbox::with_program("gcc", "programs/scheduled.c");
    let found = crash(&sandbox, "env CORETRACE_PERF=1 ./program ./program");
    assert_eq!((found.trees(), found.notes()), (vec!["main(nap fill)".into()], vec!["perf-refused"]));
    assert!(found.report["threads"][0]["scheduling"].is_null());
    assert_mentions(found.report["diagnostics"][0]["message"].as_str().unwrap(), &["seccomp"]);
}

#[test]
fn the_child_of_a_raw_clone_lives_without_perfs_mappings() {
    let sandbox = Sandbox::with_program("gcc", "programs/controls.c");
    assert_eq!(sandbox.run("CORETRACE_PERF=1 ./program raw_fork; echo $?"), "0\n");
}

#[test]
fn a_time_namespace_does_not_move_the_sleeps() {
    let sandbox = Sandbox::with_program("gcc", "programs/scheduled.c");
    let found = crash(&sandbox, "env CORETRACE_PERF=1 unshare -UrT --monotonic 100000 ./program");
    let scheduling = &found.report["threads"][0]["scheduling"];
    assert!(scheduling["sleeping_ns"].as_u64() > Some(15_000_000), "{scheduling}");
    assert!(scheduling["page_faults"]["count"].as_u64() >= Some(100), "{scheduling}");
}
