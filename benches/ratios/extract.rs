//! What reading a core costs.

use crate::harness::Sandbox;
use crate::measure::{median, peak_mib, row, wall_ms};

pub fn million_events() {
    let sandbox = Sandbox::with_program("gcc", "workloads/busy.c");
    for (core, heap_mib) in [("small", 0), ("large", 4096)] {
        sandbox.crash(&format!("./program 16 {heap_mib}"));
        sandbox.run(&format!("mv core {core}"));
    }
    let extract = |core, output| format!("coretrace extract {core} program --last all -o {output}");
    sandbox.run(&format!("{}; sync", extract("small", "trace.json")));
    let commands = [
        "cp trace.json out.json".into(),
        extract("small", "out.json"),
        extract("small", "out.pftrace"),
        extract("large", "out.json"),
    ];
    let times = wall_ms(&sandbox, 31, &commands);
    row("cp of the Chrome JSON", times[0], "ms", times[0]);
    row("core to Chrome JSON", times[1], "ms", times[0]);
    row("core to Perfetto", times[2], "ms", times[0]);
    row("the same JSON with a 4 GiB heap, against without", times[3], "ms", times[1]);
    println!(
        "peak memory: {:.0} MiB for JSON, {:.0} MiB for Perfetto",
        peak_mib(&sandbox, &commands[1]),
        peak_mib(&sandbox, &commands[2])
    );
}

pub fn damaged_heap() {
    let sandbox = Sandbox::with_program("gcc", "workloads/large_heap.c");
    let mut commands = vec!["cat damaged".to_owned()];
    for (core, arguments) in [("small", "1 null"), ("null", "2048 null"), ("damaged", "2048 overflow")] {
        sandbox.crash(&format!("./program {arguments}"));
        sandbox.run(&format!("mv core {core}"));
        // The limit is on the memory that coretrace allocates. It maps the core, which does not count.
        commands.push(format!("prlimit --data=268435456 coretrace extract {core} -o out.txt"));
    }
    assert!(sandbox.run(&commands[3]).contains("heap overflow"));
    let times = wall_ms(&sandbox, 5, &commands);
    row("cat of a core with 2 GiB of small blocks", times[0], "ms", times[0]);
    row("the report of an overflow at that heap's end", times[3], "ms", times[0]);
    row("a null member in that heap, against one in 1 MiB", times[2], "ms", times[1]);
}

pub fn attach_pause() {
    let sandbox = Sandbox::new();
    // With the fault taken out, every thread fills its ring and then waits.
    sandbox.run("sed 's/if (id == 0) handle.*/if (id == 0) puts(\"full\"), fflush(stdout);/' $DATA/workloads/busy.c >idle.c; coretrace cc gcc -O2 -g idle.c -o program");
    let (running, _) = sandbox.start("./program 16", "full");
    let pause = |_| {
        let report = sandbox.run(&format!("coretrace attach {} --json -o out.pftrace", running.pid()));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["attach_pause_ns"].as_f64().unwrap() / 1e6
    };
    let pauses: Vec<f64> = (0..21).map(pause).collect();
    println!(
        "pause for 16 full rings: median {:.1} ms, longest {:.1} ms",
        median(pauses.clone()),
        pauses.into_iter().fold(0.0, f64::max)
    );
}

/// Needs programs that are not part of this project, already built.
pub fn against_funtrace() {
    let names = ["FUNTRACE_BUSY", "FUNTRACE_GDB_SCRIPT", "FUNTRACE2VIZ"];
    let [Ok(program), Ok(script), Ok(converter)] = names.map(std::env::var) else {
        return println!("not run: set {} (see docs/performance.md)", names.join(", "));
    };
    let sandbox = Sandbox::new();
    sandbox.crash(&format!("env FUNTRACE_FTRACE_EVENTS_IN_BUF=0 {program} 16"));
    let theirs =
        format!("sh -c 'gdb -nx -batch -x {script} {program} core -ex funtrace && {converter} funtrace.raw out'");
    let ours = format!("coretrace extract core {program} --last all -o out.json");
    sandbox.run(&format!("{ours}; mv out.json trace.json"));
    // A virtual machine may hand idle memory to its host while the slow command runs, and the next pays to get it back.
    let times = wall_ms(&sandbox, 5, &[&*theirs, &ours, &ours, &theirs, "cp trace.json out.json"]);
    row("gdb and funtrace2viz", times[0], "ms", times[2]);
    row("coretrace, run twice in a row", times[2], "ms", times[2]);
    row("coretrace, first after them", times[1], "ms", times[2]);
    row("cp of coretrace's output, first after them", times[4], "ms", times[2]);
}

pub fn many_threads() {
    let sandbox = Sandbox::new();
    // Enough requests to fill each ring, and no more.
    sandbox.run("sed 's/requests = 100000/requests = 5000/' $DATA/workloads/busy.c >busy.c; coretrace cc gcc -O2 -g busy.c -o program");
    let mut first = None;
    for threads in [16, 160, 1600] {
        sandbox.crash(&format!("prlimit --stack=262144 ./program {threads}"));
        let command = "coretrace extract core --last all --max-calls all -o out.pftrace";
        let each = wall_ms(&sandbox, 3, &[command])[0] / f64::from(threads);
        let memory = peak_mib(&sandbox, command) / f64::from(threads);
        row(&format!("{threads} threads, for each ({memory:.1} MiB)"), each, "ms", *first.get_or_insert(each));
    }
}
