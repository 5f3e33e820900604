//! XRay's flight data recorder, in real builds of two clang versions.

use regex_lite::Regex;

use crate::controls::crash;
use crate::harness::trace::last_chain;
use crate::harness::{Sandbox, assert_mentions};

const VERSIONS: [u32; 2] = [14, 19];
pub const KEEP_ALL: &str = "func_duration_threshold_us=0:buffer_size=4096";

pub fn built(version: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "clang++-{version} -O2 -g -fxray-instrument -fxray-instruction-threshold=1 $DATA/programs/flight.cpp -o program"
    ));
    sandbox
}

#[test]
fn a_crash_keeps_every_thread_s_calls() {
    for sandbox in VERSIONS.map(built) {
        let found = crash(&sandbox, &format!("./program short {KEEP_ALL}:buffer_max=8"));
        assert_eq!(
            found.trees(),
            ["scene(branch(leaf leaf leaf) tail(leaf) logs(leaf) touch)", "second(branch(leaf leaf))"]
        );
        assert_eq!((found.marks(), found.notes(), found.gaps()), (vec![vec!["hello".into()]], vec![], vec![]));
        crate::viewers::assert_loads(&sandbox, &found);
    }
}

#[test]
fn the_calls_and_times_are_those_of_llvm_xray() {
    let record = Regex::new(r"function: '?(\w+).*thread: (\d+).*kind: function-([a-z-]+), tsc: (\d+)").unwrap();
    for (version, sandbox) in VERSIONS.map(|version| (version, built(version))) {
        let found = crash(&sandbox, &format!("./program flush {KEEP_ALL}:buffer_max=64"));
        let log = sandbox.run(&format!(
            "llvm-xray-{version} convert --symbolize --no-demangle -m program -f yaml xray-log.program.*"
        ));
        let rate: f64 =
            log.split("cycle-frequency:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        assert_eq!(found.slices().count(), 5009);
        for (tid, slices) in &found.threads {
            let entries =
                record.captures_iter(&log).filter(|each| each[2] == tid.to_string() && each[3].starts_with("enter"));
            let entries: Vec<(String, u64)> = entries.map(|each| (each[1].into(), each[4].parse().unwrap())).collect();
            assert!(slices.iter().map(|slice| &slice.name).eq(entries.iter().map(|(name, _)| name)), "thread {tid}");
            for (slice, (_, ticks)) in slices.iter().zip(&entries) {
                let theirs = (ticks - entries[0].1) as f64 * 1e9 / rate;
                assert!(((slice.start - slices[0].start) as f64 - theirs).abs() < 10.0, "{slice:?} is not at {theirs}");
            }
        }
    }
}

#[test]
fn buffers_that_were_used_again_or_lost_are_gaps() {
    for sandbox in VERSIONS.map(built) {
        let found = crash(&sandbox, &format!("./program wrapped {KEEP_ALL}:buffer_max=6"));
        let main = found.threads.values().next().unwrap();
        assert_eq!((last_chain(main), found.notes()), ("scene touch".into(), vec![]));
        assert!(
            main.len() < 1600
                && main.iter().any(|slice| slice.name == "branch" && slice.args["start"] == "before_ring")
        );
        assert_eq!((found.gaps(), &found.trees()[1]), (vec!["overwritten"], &"second(branch(leaf leaf))".into()));

        // The third of the pool's buffers is in the middle of the first thread's history.
        sandbox.crash(&format!("./program long {KEEP_ALL}:buffer_max=64"));
        let queue =
            sandbox.run("gdb -nx -batch program core -ex 'p/d *(long *)&_ZN6__xrayL2BQE' 2>/dev/null | tail -1");
        let queue: u64 = queue.trim().rsplit(' ').next().unwrap().parse().unwrap();
        let found = sandbox.extract_changed(|core| {
            let third = core.word(queue + 24) + 64 + 2 * 4096;
            core.memory(third, 16).fill(0xff);
        });
        assert!(found.gaps().contains(&"missing") && found.notes() == ["ring-damaged"], "{:#}", found.report);
        assert_eq!(sandbox.extract_changed(|core| core.memory(queue, 16).fill(0xff)).notes(), ["ring-damaged"]);
    }
}

#[test]
fn a_live_process_erased_calls_and_a_recorder_that_never_started() {
    let sandbox = built(19);
    let (running, _) = sandbox.start(&format!("./program wait {KEEP_ALL}:buffer_max=8"), "ready");
    let found = sandbox.report(&format!("attach {}", running.pid()));
    assert_eq!(
        (found.trees(), found.notes()),
        (vec!["scene(branch(leaf leaf leaf) tail(leaf) logs(leaf))".into()], vec![])
    );

    let found = crash(&sandbox, "./program short func_duration_threshold_us=5");
    assert_mentions(&found.report["diagnostics"].to_string(), &["xray-erases-calls", "under 5.00 µs"]);
    assert_eq!(crash(&sandbox, "./program unstarted").notes(), ["xray-unreadable"]);
}
