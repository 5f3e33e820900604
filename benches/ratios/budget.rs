//! What recording costs real programs under the default budget, and how far back it then reaches.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::harness::Sandbox;
use crate::measure::{median, run_once, wall_ms};

const PAIRS: usize = 31;
/// uftrace writes every call to a file, so it gets a load this many times smaller, and few rounds.
const UFTRACE_DIVISOR: u32 = 10;
const UFTRACE: &str = "uftrace record --no-event --no-libcall -P . -d out.uftrace";
pub const PYTHON: &str = "/usr/bin/python3";
pub const LUA_LOAD: u32 = 1000;

fn children_cpu_ms() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3
}

/// `None` if the command fails. The library path that cargo sets would slow every start, and so flatter the ratios.
pub fn cpu_ms(sandbox: &Sandbox, command: &str) -> Option<f64> {
    sandbox.run("rm -rf out*");
    let before = children_cpu_ms();
    run_once(sandbox, &format!("env -u LD_LIBRARY_PATH NO_CRASH=1 {command}")).then(|| children_cpu_ms() - before)
}

/// The median ratio of CPU times. The two take turns at going first.
pub fn print_ratio(sandbox: &Sandbox, what: &str, pairs: usize, plain: &str, subject: &str) {
    let ratio = |pair: usize| {
        let commands = if pair.is_multiple_of(2) { [plain, subject] } else { [subject, plain] };
        let times = [cpu_ms(sandbox, commands[0])?, cpu_ms(sandbox, commands[1])?];
        Some(times[1 - pair % 2] / times[pair % 2])
    };
    match (0..pairs).map(ratio).collect() {
        Some(ratios) => println!("{what:<58} {:>7.3}x", median(ratios)),
        None => println!("{what:<58} the program fails"),
    }
}

fn compare(sandbox: &Sandbox, name: &str, plain: &str, rebuilt: Option<&str>, load: u32) {
    let command = format!("{plain} {load}");
    let against_plain =
        |what: &str, subject: &str| print_ratio(sandbox, &format!("{name}: {what}"), PAIRS, &command, subject);
    against_plain("plain against itself", &command);
    if let Some(rebuilt) = rebuilt {
        against_plain(
            "coretrace cc, CORETRACE_BUDGET=3% (goal 1.10)",
            &format!("CORETRACE_BUDGET=3% {rebuilt} {load}"),
        );
    }
    cpu_ms(sandbox, &format!("coretrace record -- {plain} 1")); // Fills the cache.
    against_plain("coretrace record (goal 1.05)", &format!("coretrace record -- {command}"));
    let short = format!("{plain} {}", load / UFTRACE_DIVISOR);
    print_ratio(sandbox, &format!("{name}: uftrace record -P ."), 3, &short, &format!("{UFTRACE} {short}"));
}

fn print_history(sandbox: &Sandbox, what: &str, command: &str) {
    sandbox.crash(command);
    let thread = &sandbox.report("extract core").report["threads"][0];
    let ms = |key: &str| thread[key].as_f64().unwrap() / 1e6;
    let (detailed, covered) = (ms("detailed_ns"), ms("covered_ns"));
    println!(
        "Lua, {what}: every traced call for {detailed:.0} ms (goal 20), slow calls for {covered:.0} ms (goal 1000)"
    );
}

pub fn all() {
    let sandbox = &Sandbox::new();
    std::thread::scope(|scope| {
        for (compiler, suffix) in [("gcc -O2", ""), ("coretrace cc gcc -O2", "-cc")] {
            scope.spawn(move || {
                // uftrace 0.13 follows longjmp, and crashes at _longjmp.
                sandbox.build_lua(&format!("{compiler} -D_longjmp=longjmp"), &format!("lua{suffix}"));
                sandbox.build_sqlite(compiler, &format!("sqlite{suffix}"));
            });
        }
    });
    compare(sandbox, "Lua", "./lua", Some("./lua-cc"), LUA_LOAD);
    compare(sandbox, "SQLite", "./sqlite", Some("./sqlite-cc"), 200_000);
    sandbox.run("cp $DATA/workloads/python_load.py .");
    compare(sandbox, "Python", &format!("{PYTHON} python_load.py"), None, 40);

    let starts =
        wall_ms(sandbox, PAIRS, &[format!("{PYTHON} -c pass"), format!("coretrace record -- {PYTHON} -c pass")]);
    println!("Python starts in {:.1} ms, and {:.1} ms later under record (goal 15)", starts[0], starts[1] - starts[0]);
    print_history(sandbox, "coretrace cc", &format!("env CORETRACE_BUDGET=3% ./lua-cc {}", 8 * LUA_LOAD));
    print_history(sandbox, "coretrace record", &format!("coretrace record -- ./lua {}", 8 * LUA_LOAD));
}
