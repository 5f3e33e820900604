//! Real runtimes that copy their own code, have stacks of their own, check their handlers or overwrite their memory do
//! the same under `coretrace record`.

use crate::harness::{Sandbox, assert_mentions};

const PATH: &str = "PATH=$ROOT/target/runtimes/bin:$PATH";

/// Returns what the command prints, which must be the same when it is recorded.
#[track_caller]
fn same_when_recorded(sandbox: &Sandbox, command: &str) -> String {
    let outcome = |prefix: &str| sandbox.run(&format!("{PATH}; {prefix} {command} 2>&1 || echo status $?"));
    let plain = outcome("");
    assert_eq!(outcome("coretrace record --"), plain);
    plain
}

#[test]
fn dotnet_copies_its_own_routines() {
    let settings = "HOME=$PWD POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off \
                    DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics=0";
    assert_eq!(same_when_recorded(&Sandbox::new(), &format!("env {settings} pwsh -NoProfile -c 1+1")), "2\n");
}

#[test]
fn ocaml_runs_on_tiny_stacks() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "{PATH}; cp $DATA/record/fibers.ml .
         OCAMLLIB=$ROOT/target/runtimes/lib/ocaml CONDA_OCAML_AS=as CONDA_OCAML_CC=gcc CONDA_OCAML_MKEXE=gcc ocamlopt -g fibers.ml -o program"
    ));
    assert_eq!(same_when_recorded(&sandbox, "./program"), "52764\n");
}

#[test]
fn java_finds_its_own_signal_handlers_and_its_faults_are_not_reported() {
    let sandbox = Sandbox::new();
    let source = "class Main {
        static int length(int[] numbers) { return numbers.length; }
        public static void main(String[] words) throws Exception {
            int caught = 0;
            for (int round = 0; round < 200000; round++) {
                try { length(round % 50000 == 49999 ? null : new int[1]); } catch (NullPointerException e) { caught++; }
            }
            Thread.sleep(300); // The JVM checks its handlers on a timer, and tells nobody when it has.
            System.out.println(caught);
            System.exit(3);
        }
    }";
    sandbox.write("Main.java", source);
    sandbox.run("javac Main.java");
    let plain = same_when_recorded(&sandbox, "java -Xcheck:jni Main");
    assert_eq!(plain, "4\nstatus 3\n");
    assert_eq!(sandbox.run("coretrace run --record -- java Main 2>&1 || echo status $?"), plain);
}

#[test]
fn redis_finishes_its_crash_report_and_the_ring_tells_of_the_fault() {
    let sandbox = Sandbox::new();
    let server = "redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes";
    let (mut running, _) = sandbox.start(
        &format!("env {PATH} bash -c \"ulimit -c 0; coretrace run --record -- {server} | tee log; echo ended\""),
        "eady to accept connections",
    );
    sandbox.attempt(&format!("{PATH}; redis-cli -s socket debug segfault"));
    running.await_line("ended");
    let log = sandbox.run("cat log");
    assert_mentions(&log, &["Fast memory test PASSED", "BUG REPORT END", "SIGSEGV in debugCommand"]);
    assert_mentions(log.split("Last calls").nth(1).unwrap(), &["debugCommand [open]"]);
}
