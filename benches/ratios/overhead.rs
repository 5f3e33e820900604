//! What tracing costs real programs, and how far back it reaches.

use crate::harness::Sandbox;
use crate::measure::{in_turns, least, one_run_ms, row};
use crate::recorder::{CLANG_HOOKS, GCC_HOOKS};

type Build = fn(&Sandbox, &str, &str);

/// Tunes on one input and measures on another.
fn compare(name: &str, build: Build, inputs: [u32; 2], with_peers: bool) {
    for (compiler, hooks) in [("gcc", GCC_HOOKS), ("clang", CLANG_HOOKS)] {
        let sandbox = Sandbox::new();
        let mut builds = vec![(compiler.to_owned(), "plain"), (format!("coretrace cc {compiler}"), "recorded")];
        let mut subjects = vec![
            ("plain build", "./plain"),
            ("coretrace, every function", "./recorded"),
            ("coretrace, sampled clock", "CORETRACE_CLOCK=sampled ./recorded"),
            ("coretrace, tuned", "CORETRACE_SKIP=skip.txt ./recorded"),
            ("coretrace, tuned, without history", "CORETRACE_HISTORY=0 CORETRACE_SKIP=skip.txt ./recorded"),
            ("coretrace, tuned, with CORETRACE_PERF", "CORETRACE_PERF=1 CORETRACE_SKIP=skip.txt ./recorded"),
        ];
        if with_peers {
            builds.push((format!("{hooks} $ROOT/benches/programs/tsc_only.S"), "floor"));
            subjects.push(("hooks that only read the TSC", "./floor"));
            if compiler == "gcc" {
                // uftrace 0.13 follows longjmp, and crashes at _longjmp.
                builds.push(("gcc -pg -D_longjmp=longjmp".into(), "profiled"));
                subjects.push(("uftrace record", "uftrace record --no-event -d /dev/shm/coretrace-bench ./profiled"));
            } else {
                sandbox.run("clang++ -O2 -c $ROOT/benches/programs/xray_start.cpp");
                builds.push(("clang -fxray-instrument -fxray-instruction-threshold=1 xray_start.o".into(), "xray"));
                subjects.push(("XRay flight recorder", "./xray"));
            }
        }
        let sandbox = &sandbox;
        std::thread::scope(|scope| {
            builds.iter().for_each(|(command, output)| {
                _ = scope.spawn(move || build(sandbox, &format!("{command} -O2"), output))
            })
        });
        let tuned =
            sandbox.run(&format!("NO_CRASH=1 coretrace tune -o skip.txt ./recorded {} | grep Skipping", inputs[0]));
        let commands: Vec<_> =
            subjects.iter().map(|(_, command)| format!("env NO_CRASH=1 {command} {}", inputs[1])).collect();
        // The work is the same in each round, so whatever else the machine does can only add to it.
        let times = in_turns(15, least, &commands, |command| one_run_ms(sandbox, command));
        sandbox.run("rm -rf /dev/shm/coretrace-bench{,.old}");
        subjects
            .iter()
            .zip(&times)
            .for_each(|((what, _), time)| row(&format!("{name}, {compiler}: {what}"), *time, "ms", times[0]));
        print!("{tuned}");

        sandbox.crash(&format!("./recorded {}", 4 * inputs[1]));
        let thread = &sandbox.report("extract core").report["threads"][0];
        let ms = |key: &str| thread[key].as_f64().unwrap() / 1e6;
        println!(
            "With every function traced, history reaches back {:.0} ms, {:.2} ms of it with every call.\n",
            ms("covered_ns"),
            ms("detailed_ns")
        );
    }
}

pub fn lua() {
    compare("Lua", Sandbox::build_lua, [150, 400], true);
}

pub fn sqlite() {
    compare("SQLite", Sandbox::build_sqlite, [20_000, 60_000], false);
}
