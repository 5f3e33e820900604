//! Binaries that a released recorder was linked into, in one process with binaries that have the present one.

use crate::harness::Sandbox;
use crate::harness::trace::Extracted;

const UNTIL_SNAPSHOT: &str = "main(guest_call(host_leaf) host_jump(guest_jump) \
    host_switch(host_fiber(guest_yield) host_fiber(guest_yield host_leaf)) guest_swap guest_pause guest_control";
const RELEASES: [&str; 2] = ["v1", "v2"];
const OTHER_THREAD: &str = "guest_thread(host_leaf)";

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

#[track_caller]
fn assert_whole(found: &Extracted, case: &str) {
    let main = format!("{UNTIL_SNAPSHOT} plugin_run(guest_leaf guest_fault))");
    assert_eq!((found.trees(), found.notes()), (vec![main, OTHER_THREAD.into()], vec![]), "{case}");
    assert_eq!(found.marks(), [["host 1", "guest 2"]], "{case}");
    assert_eq!(found.stack()[..3], ["guest_fault", "plugin_run", "main"], "{case}");
    assert_eq!(found.reported_threads()[1]["name"], "guest", "{case}");
    assert_eq!(found.report["time_is_stamped"], true, "{case}");
    assert!(found.gaps().contains(&"paused"), "{case}");
}

/// The program's copy of the recorder starts first, so it owns the rings.
#[test]
fn a_program_and_a_library_of_different_releases_give_one_timeline() {
    RELEASES.map(both_builds).iter().for_each(check_program_and_library);
}

fn check_program_and_library(sandbox: &Sandbox) {
    for (program, library) in [("old", "new"), ("new", "old")] {
        sandbox.run(&format!("cp {program}/host {library}/libguest.so ."));
        for settings in ["", "CORETRACE_CLOCK=sampled", "CORETRACE_DIR=."] {
            let case = format!("{program} program, {library} library, {settings}");
            sandbox.crash(&format!("env {settings} ./host"));
            assert_whole(&sandbox.report("extract core"), &case);
            let snapshot = sandbox.report("extract snapshot");
            assert_eq!(snapshot.trees(), [format!("{UNTIL_SNAPSHOT})"), OTHER_THREAD.into()], "{case}");
        }
        assert_whole(&sandbox.report("extract *.ctr"), &format!("the ring file of the {program} program"));

        sandbox.run(r"rm *.ctr; printf 'host_leaf\nguest_leaf\n' >skip");
        sandbox.crash("env CORETRACE_SKIP=skip ./host");
        let skipped = sandbox.report("extract core").trees().join(" ");
        assert!(!skipped.contains("leaf") && skipped.contains("plugin_run(guest_fault)"), "{program}: {skipped}");
    }
}

/// The first library to load owns the rings, and stays loaded.
#[test]
fn so_do_two_libraries_in_an_untraced_program() {
    RELEASES.map(both_builds).iter().for_each(check_two_libraries);
}

fn check_two_libraries(sandbox: &Sandbox) {
    sandbox.run("gcc -O2 -g $DATA/programs/plugin_host.c -o program");
    for order in [["old", "new", "old"], ["new", "old", "new"], ["old", "new", "new"], ["new", "old", "old"]] {
        sandbox.crash(&format!("./program {}", order.map(|build| format!("{build}/libguest.so")).join(" ")));
        let found = sandbox.extract();
        let tree = "plugin_run(guest_leaf) plugin_run(guest_leaf) plugin_run(guest_leaf guest_fault)";
        assert_eq!((found.trees(), found.notes()), (vec![tree.into()], vec![]), "{order:?}");
    }
}
