//! What the recorder costs a program.

use crate::harness::Sandbox;
use crate::measure::{in_turns, median, row, wall_ms};

pub const GCC_HOOKS: &str = "gcc -fprofile -mfentry -minstrument-return=call";
pub const CLANG_HOOKS: &str = "clang -finstrument-functions-after-inlining -fno-omit-frame-pointer";

pub fn call_cost() {
    for (compiler, hooks) in [("gcc", GCC_HOOKS), ("clang", CLANG_HOOKS)] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "source=$ROOT/benches/programs/call_cost.c
             {compiler} -O2 $source -o plain
             {hooks} -O2 $source $ROOT/benches/programs/tsc_only.S -o floor
             coretrace cc {compiler} -O2 $source -o recorded"
        ));
        let subjects = [
            ("two hooks that only read the TSC", "./floor"),
            ("plain build", "./plain"),
            ("coretrace", "./recorded"),
            ("coretrace, sampled clock", "CORETRACE_CLOCK=sampled ./recorded"),
            ("coretrace with CORETRACE_DIR", "CORETRACE_DIR=/dev/shm ./recorded"),
        ];
        let costs = in_turns(7, median, &subjects, |(_, command)| sandbox.run(command).trim().parse().unwrap());
        for ((name, _), cost) in subjects.iter().zip(&costs) {
            let added = (cost - costs[1]) / (costs[0] - costs[1]);
            row(&format!("{compiler}: {name} (adds {added:.2}x)"), *cost, "ns", costs[0]);
        }
    }
}

/// Against the same program with real calls in place of its tail calls.
pub fn tail_call_cost() {
    for (target, attribute) in [("traced", "used"), ("untraced", "no_instrument_function")] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "build=\"coretrace cc gcc -O2 -DTARGET_ATTRIBUTE={attribute} $ROOT/benches/programs/call_cost.c\"
             $build -fno-optimize-sibling-calls -o calls; $build -o jumps"
        ));
        for clock in ["exact", "sampled"] {
            let cost =
                |program: &&str| sandbox.run(&format!("CORETRACE_CLOCK={clock} {program}")).trim().parse().unwrap();
            let costs = in_turns(7, median, &["./calls", "./jumps"], cost);
            row(&format!("a call and its tail call, {target} target, {clock} clock"), costs[1], "ns", costs[0]);
        }
    }
}

pub fn mark_cost() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "source=$ROOT/benches/programs/call_cost.c
         coretrace cc gcc -O2 $source -o calls; coretrace cc --marks-only gcc -O2 -DMARK $source -o marks",
    );
    let costs = in_turns(7, median, &["./calls", "./marks"], |command| sandbox.run(command).trim().parse().unwrap());
    row("one event: half a traced call", costs[0] / 2.0, "ns", costs[0] / 2.0);
    row("a mark", costs[1], "ns", costs[0] / 2.0);
}

pub fn history_cost() {
    let sandbox = Sandbox::new();
    sandbox.run("source=$ROOT/benches/programs/history_cost.c; gcc -O2 $source -o plain; coretrace cc gcc -O2 $source -o recorded");
    for (pair, arguments) in [
        ("malloc and free", "heap"),
        ("the same with two threads", "heap idle"),
        ("lock and unlock", "lock"),
        ("the same with two threads", "lock idle"),
    ] {
        let commands = ["./plain", "./recorded"].map(|program| format!("{program} {arguments}"));
        let costs = in_turns(7, median, &commands, |command| sandbox.run(command).trim().parse().unwrap());
        row(&format!("{pair}: plain build"), costs[0], "ns", costs[0]);
        row(&format!("{pair}: with history"), costs[1], "ns", costs[0]);
    }
}

pub fn start_up() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.c", "int main(void) { return 0; }");
    sandbox.run("gcc -O2 empty.c -o plain; coretrace cc gcc -O2 empty.c -o recorded");
    let times = wall_ms(&sandbox, 201, &["env ./plain", "env ./recorded", "env CORETRACE_DIR=/dev/shm ./recorded"]);
    row("an empty program", times[0], "ms", times[0]);
    row("with the recorder", times[1], "ms", times[0]);
    row("with the recorder and CORETRACE_DIR", times[2], "ms", times[0]);
}

pub fn thread_churn() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "source=$ROOT/benches/programs/thread_churn.c
         gcc -O2 -pthread $source -o plain; coretrace cc gcc -O2 $source -o recorded",
    );
    for (idle, batch) in [(0, 1), (0, 50), (500, 1)] {
        let subjects = [
            ("plain", "./plain"),
            ("recorded", "./recorded"),
            ("with CORETRACE_DIR", "CORETRACE_DIR=/dev/shm ./recorded"),
        ];
        let costs = in_turns(5, median, &subjects, |(_, command)| {
            sandbox.run(&format!("ulimit -t 60; {command} {idle} {batch}")).trim().parse().unwrap()
        });
        for ((name, _), cost) in subjects.iter().zip(&costs) {
            row(&format!("a thread, {batch} at a time beside {idle} others: {name}"), *cost, "µs", costs[0]);
        }
    }
}
