//! Finding binaries and debug information on another machine.

use serde_json::Value;

use crate::building::NULL_WRITE;
use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions};

pub const SPLIT: &str = "objcopy --only-keep-debug program program.debug; strip program";
pub const ID: &str = "$(readelf -n program | awk '/Build ID/ { print $3 }')";

fn status(found: &Extracted) -> &Value {
    &found.report["modules"]
        .as_array()
        .unwrap()
        .iter()
        .find(|module| module["path"] == found.report["program"])
        .unwrap()["status"]
}

#[track_caller]
pub fn assert_named(found: &Extracted) {
    assert_eq!((found.trees(), &found.report["threads"][0]["stack"][0]["line"]), (vec![NULL_WRITE.into()], &7.into()));
    assert_eq!((status(found), found.notes()), (&"verified".into(), vec![]));
}

#[track_caller]
pub fn assert_offsets_only(found: &Extracted, note: &str) {
    let names: Vec<_> = found.slices().map(|slice| slice.name.as_str()).collect();
    assert!(
        names.len() == 6 && names.iter().all(|name| name.starts_with("program+0x")) && names[2] == names[3],
        "{names:?}"
    );
    assert_eq!(found.slices().map(|slice| slice.depth).collect::<Vec<_>>(), [0, 1, 2, 2, 1, 2]);
    assert!(found.notes().contains(&note) && !found.notes().contains(&"stack-disagrees"), "{:?}", found.notes());
}

#[test]
fn a_moved_binary() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let odd = "$'a b/\\xff\\n.bin'";
    sandbox.run(&format!("mkdir -p 'a b' root$PWD; cp program root$PWD; mv program {odd}"));
    for arguments in [odd, "--search-dir 'a b'", "--sysroot root", "--substitute-path $PWD=root$PWD"] {
        assert_named(&sandbox.report(&format!("extract core {arguments}")));
    }
    let missing = sandbox.report("extract core");
    assert_offsets_only(&missing, "module-missing");
    assert_eq!(status(&missing), "missing");
}

#[test]
fn a_rebuilt_binary_never_gives_names() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let old = sandbox.run(&format!("echo -n {ID}; mkdir kept; cp program kept/any"));
    let new = sandbox.run(&format!("coretrace cc gcc -O2 -g $DATA/scenarios/long_jump.c -o program; echo -n {ID}"));
    let found = sandbox.report("extract core");
    assert_offsets_only(&found, "module-mismatched");
    assert_eq!(status(&found), "mismatched");
    assert_mentions(&found.report["diagnostics"].to_string(), &[&old, &new]);
    assert_named(&sandbox.report("extract core --search-dir kept"));
}

#[test]
fn without_a_build_id_it_is_unverified_and_still_checked() {
    let sandbox = Sandbox::with_core("gcc -Wl,--build-id=none", "scenarios/null_write.c");
    sandbox.run(&format!("{SPLIT}; objcopy --add-gnu-debuglink program.debug program"));
    let found = sandbox.extract();
    assert_eq!(
        (found.trees(), status(&found), found.notes()),
        (vec![NULL_WRITE.into()], &"unverified".into(), vec!["module-unverified"])
    );
    sandbox.run("echo >>program.debug");
    assert_offsets_only(&sandbox.extract(), "module-unverified");
    sandbox.run("coretrace cc gcc -Wl,--build-id=none $DATA/scenarios/long_jump.c -o program");
    assert_mentions(&sandbox.refusal("coretrace extract core program"), &["is not the build"]);
}

#[test]
fn debug_information_elsewhere() {
    let tree = format!(
        "id={ID}; {SPLIT}; tree=root/usr/lib/debug/.build-id/${{id:0:2}}; mkdir -p $tree; mv program.debug $tree/${{id:2}}.debug"
    );
    for (step, arguments) in [
        (
            format!(
                "{SPLIT}; objcopy --add-gnu-debuglink program.debug program; mkdir .debug; mv program.debug .debug"
            ),
            "",
        ),
        (tree.clone(), "--sysroot root"),
        (tree, "--search-dir root"),
        (SPLIT.into(), "program.debug"),
        ("objcopy --compress-debug-sections=zlib program".into(), ""),
        ("objcopy --compress-debug-sections=zlib-gnu program".into(), ""),
        ("objcopy --compress-debug-sections=zstd program".into(), ""),
    ] {
        let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
        sandbox.run(&step);
        assert_named(&sandbox.report(&format!("extract core {arguments}")));
    }
}

/// Only the split-off part knows of inlined frames.
#[test]
fn split_dwarf_and_dwz() {
    for (compiler, step) in [
        ("g++ -gsplit-dwarf", "true"),
        ("clang++ -gsplit-dwarf -fno-split-dwarf-inlining", "llvm-dwp-14 -e program -o program.dwp; rm *.dwo"),
        ("g++", "cp program twin; dwz -m shared.debug program twin; readelf -S program | grep gnu_debugaltlink"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!(
            "coretrace cc {compiler} -O2 -g -c $DATA/programs/inlined.cpp; coretrace cc g++ inlined.o -o program"
        ));
        sandbox.crash("./program");
        sandbox.run(step);
        assert_eq!(sandbox.extract().stack()[..2], ["store::poke(int)", "store::Table<int>::put(int)"], "{compiler}");
    }
}

#[test]
fn less_and_less_of_it() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run("strip -g program; objcopy --only-keep-debug program mini; xz mini");
    let without_lines = sandbox.extract();
    assert_eq!((without_lines.trees(), without_lines.notes()), (vec![NULL_WRITE.into()], vec!["no-lines"]));
    sandbox.run("strip program");
    let stripped = sandbox.extract();
    assert_offsets_only(&stripped, "no-symbols");
    assert_eq!(stripped.report["threads"][0]["stack"][2]["start"], "observed");
    sandbox.run("objcopy --add-section .gnu_debugdata=mini.xz program");
    assert_eq!(sandbox.extract().trees(), [NULL_WRITE]);
}

#[test]
fn an_unloaded_library_never_gets_its_successors_names() {
    let sandbox = Sandbox::with_program("gcc", "programs/plugin_host.c");
    sandbox.run("for name in first other; do coretrace cc gcc -O2 -g -fPIC -shared -DNAME=$name $DATA/programs/plugin.c -o $name.so; done");
    sandbox.crash("./program ./first.so ./other.so");
    assert_eq!(sandbox.extract().trees(), ["main(plugin_run(first) plugin_run(other))"]);
    // A sampled clock stamps a library's first events with a reading from before it was loaded. That leaves no doubt
    // where one library has been at the address, and no name where two have.
    sandbox.crash("env CORETRACE_CLOCK=sampled ./program ./first.so ./first.so");
    assert_eq!(sandbox.extract().trees(), ["main(plugin_run(first) plugin_run(first))"]);
    sandbox.crash("env CORETRACE_CLOCK=sampled ./program ./first.so ./other.so");
    assert!(!sandbox.extract().trees()[0].starts_with("main(plugin_run(other)"));
    sandbox.crash("./program ./first.so ./other.so");
    sandbox.run("rm first.so");
    let names: Vec<_> = sandbox.extract().slices().map(|slice| slice.name.clone()).collect();
    assert_eq!(names, ["main", "first", "first", "plugin_run", "other"], "the first two are `first.so+0x...`");
}

#[test]
fn clones_and_folded_functions_still_pair() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "clones.c",
        "#include \"scenario.h\"
        FN void left(void) { WORK(); } FN void right(void) { WORK(); }
        __attribute__((cold)) FN void rare(void) { WORK(); }
        __attribute__((noinline)) static void scaled(int by) { for (int i = 0; i < by; i++) sink += by; }
        FN void split(int how) { if (how) { rare(); if (how == 2) FAULT(); rare(); } scaled(77); WORK(); }
        int main(void) { left(); right(); split(1); split(2); WORK(); }",
    );
    sandbox.run("coretrace cc gcc -O2 -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all clones.c -o program; nm program >names; grep split.cold names; grep scaled.constprop names");
    sandbox.crash("./program");
    let found = sandbox.extract();
    assert_eq!(
        (found.trees(), found.notes()),
        (vec!["main(left left split(rare rare scaled) split(rare))".into()], vec![])
    );
    assert_mentions(&found.report["threads"][0]["last_calls"][1]["function"].to_string(), &["left [same code as r"]);
    assert_eq!((found.stack()[0], &found.report["threads"][0]["stack"][0]["start"]), ("split", &"observed".into()));
}
