//! The cache of code that runs in other programs, and the planner that fills it.

use nix::unistd::geteuid;

use crate::harness::{Sandbox, assert_mentions, text};

/// With a home and a temporary folder of its own, and a program that crashes.
fn machine() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("chmod 755 .; mkdir -m 700 home; mkdir -m 1777 tmp; gcc -O2 -g $DATA/record/moved_fault.c -o program");
    sandbox
}

const AT_HOME: &str = "unset XDG_CACHE_HOME; export HOME=$PWD/home TMPDIR=$PWD/tmp;";
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

#[test]
fn nothing_is_kept_under_a_folder_that_another_user_can_change() {
    let handovers = ["chmod 777 home", "chmod 755 home; chown 65534 home", "chmod 775 home; chgrp 65534 home"];
    for handover in &handovers[..if geteuid().is_root() { 3 } else { 1 }] {
        let sandbox = machine();
        let preload = sandbox.run(&format!("{handover}; {AT_HOME} coretrace record -- printenv LD_PRELOAD"));
        assert_mentions(&preload, &["/tmp/coretrace-", "/preloaded/"]);
        sandbox.run(&format!("{AT_HOME} coretrace cc gcc -c $DATA/record/moved_fault.c; ls tmp/*/include-*"));
        assert_eq!(sandbox.run("ls -A home"), "", "{handover}");
    }
}

/// Only root can change its user. For anyone else this checks the same commands without that step.
#[test]
fn a_child_of_another_user_is_recorded_although_coretrace_lies_in_a_private_home() {
    let sandbox = machine();
    let as_other = if geteuid().is_root() { AS_NOBODY } else { "" };
    let command = format!(
        "{AT_HOME} objcopy --strip-debug $(command -v coretrace) home/coretrace; umask 077
         home/coretrace run --record -- {as_other} ./program"
    );
    let report = text(&sandbox.attempt(&command).stdout);
    assert_mentions(&report, &["SIGSEGV in peek"]);
    assert_mentions(report.split_once("Last calls").expect(&report).1, &["look", "peek"]);
}

#[test]
fn a_planner_that_fails_leaves_no_core_and_is_not_run_again_under_the_same_limits() {
    let sandbox = machine();
    sandbox.run("echo 'int main(void) { return 0; }' | gcc -x c - -o new; echo earlier >core");
    let planners = |limits: &str| {
        sandbox.run(&format!(
            "export XDG_CACHE_HOME=$PWD/cache; ulimit -S -c hard
             strace -fqq -e execve -o log coretrace record -- bash -c '{limits}; exec ./new'
             sed -n '/execve(\"[^\"]*new\"/,$p' log | grep -c 'execve(.*/planner' || true"
        ))
    };
    // Too little for coretrace to start.
    assert_eq!([planners("ulimit -v 12000"), planners("ulimit -v 12000")], ["1\n", "0\n"]);
    assert_eq!(sandbox.run("cat core*"), "earlier\n");
    // Soft limits do not hold the planner back, so the plan is there for the last run.
    assert_eq!([planners("ulimit -S -v 12000 -f 0"), planners(":")], ["1\n", "0\n"]);
    assert_eq!(sandbox.run("ls cache/*/*/plans | grep -c failed"), "1\n");
}

#[test]
fn old_versions_are_removed_unless_a_process_still_names_them() {
    let sandbox = machine();
    let mark = sandbox.path("").file_name().unwrap().display().to_string();
    sandbox.run(&format!(
        "mkdir -p cache/coretrace/{{record-{mark}-{{old,named,recent}},other}}/plans
         touch -d '40 days ago' cache/coretrace/{{*-old,*-named,other}}"
    ));
    let (_user, _) =
        sandbox.start(&format!("env NAMED=record-{mark}-named sh -c 'echo ready; exec sleep 600'"), "ready");
    let left = sandbox.run("XDG_CACHE_HOME=$PWD/cache coretrace record -- ls cache/coretrace");
    assert_mentions(&left, &["-named", "-recent", "other"]);
    assert!(!left.contains("-old"), "{left}");
}

#[test]
fn the_planner_is_not_counted_among_the_program_s_children() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "children.c",
        "#include <dlfcn.h>\n#include <sys/resource.h>
         static long faults(void) { struct rusage all; getrusage(RUSAGE_CHILDREN, &all); return all.ru_minflt; }
         int main(void) { long before = faults(); return !dlopen(\"./new.so\", RTLD_NOW) || faults() - before > 20; }",
    );
    sandbox.run(
        "gcc children.c -o program; echo 'int one(void) { return 1; }' | gcc -shared -x c - -o new.so
         XDG_CACHE_HOME=$PWD/cache coretrace record -- ./program
         ls cache/*/*/plans/$(readelf -n new.so | sed -n 's/.*Build ID: //p')-*",
    );
}

#[test]
fn the_planner_bounds_its_memory_and_is_the_first_to_be_killed_for_lack_of_it() {
    let sandbox = Sandbox::new();
    sandbox.run("XDG_CACHE_HOME=$PWD/cache coretrace record -- true");
    // The planner has set its limits by the time that it waits for the plan's lock.
    let seen = sandbox.run(
        "plan=$(echo $PWD/cache/*/record-*)/plans/new; exec 3<>$plan.lock; flock 3
         coretrace plan $plan </bin/true 3<&- &
         until grep -q \"^[0-9]*: -> .* $! \" /proc/locks; do kill -0 $!; done
         grep 'Max data size' /proc/$!/limits; cat /proc/$!/oom_score_adj; flock -u 3; wait $!; test -s $plan",
    );
    assert_mentions(&seen, &[" 2147483648 ", "\n1000\n"]);
}
