//! What the report holds where the recorder had to hold back, or where a tool or a sandbox changed its surroundings.
//! harmless.rs checks that the program itself is unchanged there.

use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions};

const WHOLE: &str = "main(before dirty_stack after touch)";

fn restrained() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(
        "mkdir rings; gcc -O2 -shared -fPIC $DATA/harmless/libraries/old_handlers.c -o libold.so
         coretrace cc gcc -O2 -g $DATA/programs/restrained.c ./libold.so -o program",
    );
    sandbox
}

fn crash(sandbox: &Sandbox, command: &str) -> Extracted {
    sandbox.crash(command);
    sandbox.extract()
}

#[test]
fn a_sandbox_costs_only_what_it_forbids() {
    let sandbox = restrained();
    for (how, notes) in [("mild-filter", &[][..]), ("tight-filter", &["recorder-confined"])] {
        let found = crash(&sandbox, &format!("./program {how}"));
        assert_eq!(found.report["time_is_stamped"], notes.is_empty(), "{how}");
        assert_eq!(found.notes(), notes);
        assert_eq!(found.keeping(|name| name != "install_filter").trees(), [WHOLE]);
    }
    let strict = crash(&sandbox, "./program strict");
    assert_eq!((strict.stack()[0], &strict.report["signal"]["address"]), ("touch", &"0x8".into()));
    assert_eq!(strict.gaps(), ["paused"]);
    assert_mentions(&strict.report["diagnostics"].to_string(), &["recorder-confined", "counter"]);
}

#[test]
fn an_exit_that_may_not_remove_the_ring_file_is_no_death() {
    let sandbox = restrained();
    assert_eq!(sandbox.run("coretrace run ./program confined-exit 2>&1 || echo $?"), "3\n");
    let script =
        "CORETRACE_DIR=rings ./program confined-exit || ls rings/*.ctr >/dev/null; coretrace recover rings; ls rings";
    assert_eq!(sandbox.run(script), "");
}

#[test]
fn a_handler_that_was_put_back_or_chained_to_keeps_the_faults_address() {
    let sandbox = restrained();
    for how in ["put-back", "chained"] {
        let found = crash(&sandbox, &format!("./program {how}"));
        let stamp = &found.report["time_is_stamped"];
        assert_eq!((&found.report["signal"]["address"], stamp), (&"0x8".into(), &true.into()), "{how}");
        assert_eq!((found.trees(), found.stack()[0]), (vec![WHOLE.into()], "touch"));
    }
}

/// The recorder's handler takes longer to read 40 threads' names than the timer takes to fire.
#[test]
fn a_signal_that_arrives_during_the_crash_does_not_undo_the_stamp() {
    assert_eq!(crash(&restrained(), "./program timer").report["time_is_stamped"], true);
}

#[test]
fn under_a_limit_rings_shrink_and_then_threads_go_unrecorded() {
    let sandbox = restrained();
    assert_eq!(crash(&sandbox, "./program limited").notes(), ["rings-shrunk", "threads-unrecorded"]);
    let small = crash(&sandbox, "prlimit --as=60000000 ./program");
    assert_eq!((small.trees(), small.notes()), (vec![WHOLE.into()], vec!["rings-shrunk"]));
}

#[test]
fn a_ring_file_takes_a_quarter_of_the_free_space() {
    let script = "unshare -Urm sh -c 'mount -t tmpfs -o size=40m none rings; CORETRACE_DIR=rings ./program idle'";
    let kib: u32 = restrained().run(script).trim().parse().unwrap();
    assert!((8192..=10240).contains(&kib), "{kib}");
}

#[test]
fn resizing_and_short_threads_leave_no_mappings_behind() {
    let sandbox = restrained();
    for folder in ["", "rings"] {
        let printed = sandbox.run(&format!("CORETRACE_DIR={folder} ./program mappings"));
        let counts: Vec<u32> = printed.lines().map(|line| line.parse().unwrap()).collect();
        assert!(counts[0] < 200 && counts[0].abs_diff(counts[1]) < 20, "{counts:?}");
    }
}

#[test]
fn a_reused_block_has_nothing_of_its_last_thread() {
    let sandbox = restrained();
    for folder in ["", "rings"] {
        let found = crash(&sandbox, &format!("env CORETRACE_DIR={folder} CORETRACE_EXITED_THREADS=0 ./program reused"));
        assert!(found.trees().contains(&"brief(touch)".into()), "{:?}", found.trees());
        assert_eq!((found.trees().len(), found.marks().concat()), (2, vec![]));
    }
}

#[test]
fn the_child_of_a_raw_fork_has_rings_of_its_own() {
    let sandbox = restrained();
    assert_eq!(crash(&sandbox, "env CORETRACE_DIR=rings ./program raw-fork").trees(), [WHOLE]);
    let report = sandbox.run("ulimit -c 0; coretrace run ./program raw-child-crashes");
    assert_mentions(&report, &["SIGSEGV at 0x8", "#0 touch", "in_child", "raw fork"]);
}

#[test]
fn a_fork_copies_only_the_end_of_a_ring_that_is_in_a_file() {
    let sandbox = restrained();
    sandbox.run("CORETRACE_DIR=rings CORETRACE_RING_SIZE=8M CORETRACE_SLOW_US=0 ./program long-past");
    let found = sandbox.report("extract rings/*").in_detail();
    let count = |name| found.slices().filter(|slice| slice.name == name).count();
    assert_eq!([count("main"), count("before"), count("in_child")], [1, 256 * 1024 / 32, 1]);
    assert_eq!(found.notes(), ["death-unseen"]);
}

#[test]
fn a_childs_large_ring_enters_its_file_after_a_second() {
    let sandbox = restrained();
    let left_by = |how: &str| {
        sandbox.run(&format!("rm -f rings/*; CORETRACE_DIR=rings CORETRACE_RING_SIZE=32M ./program {how}"));
        sandbox.report("extract rings/*")
    };
    assert!(left_by("long-past").notes().contains(&"threads-outside-file"));
    let older = left_by("older-child");
    assert_eq!((older.trees(), older.notes()), (vec!["main(before in_child nap after)".into()], vec!["death-unseen"]));
}

#[test]
fn valgrind_has_nothing_to_say() {
    let script = "for folder in '' rings; do CORETRACE_DIR=$folder valgrind -q ./program fork 2>&1; done";
    assert_eq!(restrained().run(script), "");
}

#[test]
fn rewritten_programs_and_libraries_still_share_a_timeline() {
    let sandbox = Sandbox::new();
    let long_path = "x".repeat(5000);
    for (linker, layout) in [("bfd", "-no-pie"), ("bfd", "-pie"), ("lld", "-pie")] {
        sandbox.run(&format!(
            "cc=\"gcc -O2 -g -fuse-ld={linker}\"; coretrace cc $cc {layout} $DATA/programs/plugin_host.c -o built
             coretrace cc $cc -fPIC -shared -DNAME=work $DATA/programs/plugin.c -o built.so"
        ));
        for tool in [
            "strip --strip-debug",
            "objcopy --remove-section=.note.ABI-tag --compress-debug-sections",
            &format!("patchelf --set-rpath /{long_path}"),
            "patchelf --add-needed libm.so.6",
        ] {
            sandbox.run(&format!("cp built program; cp built.so plugin.so; {tool} program; {tool} plugin.so"));
            let found = crash(&sandbox, "./program ./plugin.so");
            assert_eq!(found.trees(), ["main(plugin_run(work))"], "{linker} {layout} {tool:.30}");
        }
        // With every note gone, the two copies cannot find each other, and the program must not mind.
        sandbox.run("cp built program; cp built.so plugin.so; strip --remove-section='.note.*' program plugin.so");
        assert_eq!(sandbox.attempt("ulimit -c 0; ./program ./plugin.so; exit $?").status.code(), Some(139));
    }
}

#[test]
fn libraries_in_other_namespaces_join_the_program_and_can_be_unloaded() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "coretrace cc gcc -O2 -g -fPIC -shared -DNAME=work $DATA/programs/plugin.c -o plugin.so
         sed 's/dlopen(/dlmopen(LM_ID_NEWLM, /' $DATA/programs/plugin_host.c >host.c",
    );
    // glibc has 16 namespaces.
    let command = format!("./program{}", " ./plugin.so".repeat(20));
    sandbox.run("coretrace cc gcc -O2 -g host.c -o program");
    assert_eq!(crash(&sandbox, &command).trees(), [format!("main({})", ["plugin_run(work)"; 20].join(" "))]);
    sandbox.run("gcc -O2 -g host.c -o program");
    assert_eq!(crash(&sandbox, &command).stack()[0], "work");
}
