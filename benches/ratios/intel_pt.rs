//! What decoding an Intel PT recording costs, against perf's decoder.

use crate::harness::Sandbox;
use crate::harness::pt::{Encoding, Timing, writing};
use crate::measure::{row, wall_ms};

/// One round of a Lua script is single-stepped, and the trace repeats it.
pub fn against_perf() {
    let sandbox = Sandbox::new();
    sandbox.build_with_lua("gcc -O2 -g", "lua_rounds.c", "program");
    let log = sandbox.single_step("program");
    let (start, end) = (writing(&log, 2), writing(&log, 3));
    let repeated = |instructions: usize| {
        let rounds = log[start..end].iter().cycle().take(instructions.next_multiple_of(end - start));
        log[..start].iter().chain(rounds).chain(&log[end..])
    };
    for (timing, packets) in [(Timing::Cyc, "CYC"), (Timing::Mtc, "MTC")] {
        let encoding = Encoding { timing, interrupt_period: 1_000_003, ..Encoding::default() };
        let branches = sandbox.record_unchecked(repeated(30_000_000), &encoding);
        println!(
            "{branches} taken branches, timed by {packets} packets, in {:.1} MB",
            sandbox.read("perf.data").len() as f64 / 1e6
        );
        let ours = |output: &str| format!("coretrace extract perf.data --last all -o out.{output}");
        let commands = ["env HOME=. perf script --itrace=be".into(), ours("pftrace"), ours("pftrace"), ours("html")];
        // A virtual machine may hand idle memory to its host while perf runs, and the next command pays to get it back.
        let times = wall_ms(&sandbox, 5, &commands);
        row("perf script --itrace=be", times[0], "ms", times[2]);
        row("coretrace, to a Perfetto trace", times[2], "ms", times[2]);
        row("the same, first after perf", times[1], "ms", times[2]);
        row("coretrace, to a page", times[3], "ms", times[2]);
    }
}
