//! What `run` costs a command, and `ci` a fleet's bundles.

use crate::harness::Sandbox;
use crate::measure::{peak_mib, row, wall_ms};

pub fn watching() {
    const PROCESSES: u32 = 500;
    let sandbox = &Sandbox::new();
    sandbox.write("many", format!("for _ in $(seq {PROCESSES}); do /bin/true; done"));
    let times = wall_ms(sandbox, 11, &["sh many", "coretrace run -- sh many"]);
    let each = |time: f64| time / f64::from(PROCESSES);
    row("A shell starts /bin/true", each(times[0]), "ms", each(times[0]));
    row("The same under run", each(times[1]), "ms", each(times[0]));
}

pub fn fleet() {
    let sandbox = &Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run("coretrace extract core -o crash.ctb; rm program");
    let bundle = sandbox.read("crash.ctb");
    let mut first = None;
    for count in [100, 1000, 10_000] {
        sandbox.run(&format!("mkdir {count}"));
        (0..count).for_each(|number| sandbox.write(&format!("{count}/{number}.ctb"), &bundle));
        let command = format!("coretrace ci {count} --out reports");
        let each = wall_ms(sandbox, 3, &[&command])[0] / f64::from(count);
        let what = format!("{count} bundles in {:.0} MiB, each", peak_mib(sandbox, &command));
        row(&what, each, "ms", *first.get_or_insert(each));
    }
}
