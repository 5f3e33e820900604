//! Binaries that a released recorder was linked into, in one process with binaries that have the present one.

use crate::harness::{Sandbox, assert_mentions, text};

const RELEASES: [&str; 3] = ["v1", "v2", "v3"];

/// `old` and `new` each hold a `host` and a `libguest.so`.
fn both_builds(release: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        r"mkdir old new; v1=$DATA/formats/v1
          for file in host libguest.so; do zstd -qd $DATA/formats/{release}/$file.zst -o old/$file; chmod +x old/$file; done
          coretrace cc gcc -O2 -g -fPIC -shared $v1/guest.c -o new/libguest.so
          coretrace cc gcc -O2 -g $v1/host.c -Lnew -lguest -Wl,-rpath,\$ORIGIN -o new/host",
    ));
    sandbox
}

/// Each program reaches its planted fault, after jumps, fibers, threads and controls in both modules.
#[test]
fn a_program_and_a_library_of_different_releases_run_and_the_report_says_what_is_missing() {
    for release in RELEASES {
        let sandbox = both_builds(release);
        // The type of the recorder's note is a hash of its sources, so the newest release may still be this recorder.
        let [old_type, new_type] = ["old", "new"].map(|build| {
            sandbox.run(&format!("objcopy -O binary -j .note.coretrace {build}/host note; od -An -j 8 -N 4 -t x4 note"))
        });
        for (program, library) in [("old", "new"), ("new", "old")] {
            let case = format!("{release}: {program} program, {library} library");
            sandbox.run(&format!("cp {program}/host {library}/libguest.so ."));
            sandbox.crash("./host");
            let found = sandbox.report("extract core");
            assert_eq!(found.stack()[..3], ["guest_fault", "plugin_run", "main"], "{case}");
            assert_eq!(found.notes().contains(&"recorders-differ"), old_type != new_type, "{case}");
            let trees = found.trees().join(" ");
            assert!(trees.contains("host_leaf") && trees.contains("guest_call"), "{case}: {trees}");
            // Under `record`, a new library sees the handler of a program of `v1`, and this one objects.
            let ways: &[&str] = if (release, program) == ("v1", "old") { &["run"] } else { &["run", "run --record"] };
            for way in ways {
                let report = text(&sandbox.attempt(&format!("coretrace {way} -- ./host")).stdout);
                assert_mentions(&report, &["SIGSEGV in guest_fault"]);
            }
        }
    }
}

#[test]
fn so_do_two_libraries_in_an_untraced_program() {
    let sandbox = both_builds("v2");
    sandbox.run("gcc -O2 -g $DATA/programs/plugin_host.c -o program");
    for order in [["old", "new", "old"], ["new", "old", "new"]] {
        sandbox.crash(&format!("./program {}", order.map(|build| format!("{build}/libguest.so")).join(" ")));
        let found = sandbox.extract();
        assert_eq!(found.stack()[0], "guest_fault", "{order:?}");
        assert!(found.notes().contains(&"recorders-differ"), "{order:?}");
        assert_mentions(&found.trees().join(" "), &["plugin_run(guest_leaf guest_fault)"]);
    }
}
