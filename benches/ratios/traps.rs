//! What `coretrace why` and the guard cost.

use std::time::Instant;

use crate::budget::{LUA_LOAD, PYTHON, print_ratio};
use crate::harness::{Sandbox, text};
use crate::measure::{in_turns, median};

const ROUNDS: usize = 3;
const PAIRS: usize = 15;

/// Seconds of wall time, and whether the output names the planted function.
fn timed(sandbox: &Sandbox, command: &str) -> (f64, bool) {
    let start = Instant::now();
    let output = sandbox.attempt(&format!("ulimit -c 0; {command} 2>&1"));
    (start.elapsed().as_secs_f64(), text(&output.stdout).contains("culprit_"))
}

pub fn against_valgrind() {
    let sandbox = &Sandbox::new();
    sandbox.build_with_lua("gcc -O2 -g", "lua_bugs.c", "lua");
    sandbox.run("coretrace record -- ./lua none 1"); // Fills the cache.
    for bug in ["overflow", "freed", "cleared"] {
        // valgrind is stopped at its first error, as `why` is. Of why's report, only the findings count.
        let tools = ["", "coretrace why --", "valgrind -q --exit-on-first-error=yes --error-exitcode=1"];
        let [plain, why, valgrind] = tools.map(|tool| format!("{tool} ./lua {bug} {}", 2 * LUA_LOAD));
        let commands = [plain, format!("{why} | grep -A1 -E '^(Cause|Suspect): '"), valgrind];
        let seconds = in_turns(ROUNDS, median, &commands, |command| timed(sandbox, command).0);
        let named = |index: usize| if timed(sandbox, &commands[index]).1 { "names it" } else { "does not name it" };
        println!(
            "{bug:<9} plain {:.2} s; why {:.2} s, {}; valgrind {:.2} s, {}; why/valgrind {:.2} (goal 0.33)",
            seconds[0],
            seconds[1],
            named(1),
            seconds[2],
            named(2),
            seconds[1] / seconds[2]
        );
    }
}

pub fn guard() {
    let sandbox = &Sandbox::new();
    std::thread::scope(|scope| {
        scope.spawn(|| sandbox.build_lua("gcc -O2", "lua"));
        sandbox.build_sqlite("gcc -O2", "sqlite");
    });
    sandbox.run("cp $DATA/workloads/python_load.py .");
    let loads = [
        ("Lua", format!("./lua {}", 2 * LUA_LOAD)),
        ("SQLite", "./sqlite 400000".into()),
        ("Python", format!("{PYTHON} python_load.py 240")),
    ];
    for (name, command) in loads {
        sandbox.run(&format!("NO_CRASH=1 coretrace record -- {command}")); // Fills the cache.
        let recorded = |option: &str| format!("coretrace record {option} -- {command}");
        let what = format!("{name}: --guard against record alone (goal 1.10)");
        print_ratio(sandbox, &what, PAIRS, &recorded(""), &recorded("--guard"));
        print_ratio(sandbox, &format!("{name}: --guard=all"), 1, &recorded(""), &recorded("--guard=all"));
    }
}
