//! What reading a core costs beside gdb, and beside another build of coretrace.

use std::process::Stdio;
use std::time::Instant;

use crate::harness::{KERNEL_WRITES_CORES, Sandbox, assert_mentions};
use crate::measure::{median, row};

/// Downloads and builds are kept here from one run to the next.
const KEPT: &str = env!("CARGO_TARGET_TMPDIR");
const ALL_STACKS: &str = "gdb -nx -batch -ex 'thread apply all bt'";

struct Cost {
    wall_ms: f64,
    cpu_ms: f64,
    peak_mib: f64,
}

#[allow(clippy::zombie_processes, reason = "`wait4` reaps the child, and alone tells its own peak")]
fn cost_of(sandbox: &Sandbox, command: &str) -> Cost {
    sandbox.run("rm -f out*");
    let (words, start) = (shlex::split(command).unwrap(), Instant::now());
    let child = sandbox.command(&words[0]).args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let (pid, mut status) = (child.unwrap().id() as i32, -1);
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(pid, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{command}");
    let ms = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Cost {
        wall_ms: start.elapsed().as_secs_f64() * 1e3,
        cpu_ms: ms(usage.ru_utime) + ms(usage.ru_stime),
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
    }
}

/// Runs the two commands in turns, and prints the medians of ours against those of the other, which has a name.
fn compare(sandbox: &Sandbox, rounds: usize, (name, theirs): (&str, &str), ours: &str) {
    let costs: Vec<[Cost; 2]> = (0..rounds).map(|_| [theirs, ours].map(|command| cost_of(sandbox, command))).collect();
    let print = |what: &str, unit: &str, figure: fn(&Cost) -> f64| {
        let [theirs, ours] = [0, 1].map(|who| median(costs.iter().map(|round| figure(&round[who])).collect()));
        row(&format!("{what}, against {theirs:.0} {unit} of {name}"), ours, unit, theirs);
    };
    print("time", "ms", |cost| cost.wall_ms);
    print("CPU time", "ms", |cost| cost.cpu_ms);
    print("peak memory", "MiB", |cost| cost.peak_mib);
}

/// Both readers must show `place`, so that neither is quick for want of the debug information.
fn compare_with_gdb(sandbox: &Sandbox, gdb: &str, ours: &str, place: &str) {
    for command in [gdb, ours] {
        assert_mentions(&sandbox.run(command), &[place]);
    }
    compare(sandbox, 5, ("gdb", gdb), ours);
}

fn can_run() -> bool {
    if !*KERNEL_WRITES_CORES {
        println!("not run: the kernel writes no cores here");
    }
    *KERNEL_WRITES_CORES
}

/// The packages are unpacked and not installed, since the debug files are only offered for the newest JVM.
pub fn jvm() {
    if !can_run() {
        return;
    }
    let sandbox = Sandbox::new();
    let root = format!("{KEPT}/jdk");
    sandbox.run(&format!(
        "test -d {root} || {{
             apt-get download -qq openjdk-17-jre-headless openjdk-17-dbg
             for package in *.deb; do dpkg-deb --extract $package {root}.partial; done
             mv {root}.partial {root}
         }}
         javac -d . $DATA/workloads/Crowd.java"
    ));
    let java = format!("{root}/usr/lib/jvm/java-17-openjdk-amd64/bin/java");
    sandbox.crash(&format!("ulimit -t 60; {java} -Xmx32m Crowd"));
    let gdb = format!("{ALL_STACKS} -iex 'set debug-file-directory {root}/usr/lib/debug:/usr/lib/debug' {java} core");
    compare_with_gdb(&sandbox, &gdb, &format!("coretrace extract core --sysroot {root}"), "unsafe.cpp:");
}

/// The large Rust program is coretrace, unoptimised and with all debug information. It is stopped as it names a file.
pub fn rust_program() {
    if !can_run() {
        return;
    }
    let sandbox = Sandbox::with_core("gcc", "workloads/busy.c");
    let program = format!("{KEPT}/with-debug-info/debug/coretrace");
    sandbox.run(&format!(
        "mv core input; cd $ROOT
         CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=full CARGO_PROFILE_DEV_OPT_LEVEL=0 \\
             cargo build --quiet --locked --target-dir {KEPT}/with-debug-info"
    ));
    sandbox.crash(&format!("strace -o calls -e inject=linkat:signal=ABRT {program} extract input -o input.txt"));
    compare_with_gdb(&sandbox, &format!("{ALL_STACKS} {program} core"), "coretrace extract core", "files.rs:");
}

pub fn earlier_build() {
    let Ok(earlier) = std::env::var("CORETRACE_EARLIER") else {
        return println!("not run: set CORETRACE_EARLIER to another build of coretrace");
    };
    let sandbox = Sandbox::with_program("gcc", "workloads/busy.c");
    sandbox.crash("./program 16");
    for output in ["out.json", "out.pftrace"] {
        println!("a million events to {output}");
        let [theirs, ours] =
            [&earlier, "coretrace"].map(|build| format!("{build} extract core --last all -o {output}"));
        compare(&sandbox, 31, ("the other build", &theirs), &ours);
    }
}
