//! Rings that outlive their process, `coretrace recover`, and bundles.

use crate::building::NULL_WRITE;
use crate::harness::{Sandbox, assert_mentions};

const IN_RINGS: &str = "mkdir -p rings; export CORETRACE_DIR=rings";

fn trees_left_by(sandbox: &Sandbox, how: &str) -> Vec<String> {
    let files = sandbox.run(&format!("rm -rf rings; {IN_RINGS}; ./program {how} || true; ls rings"));
    let mut trees: Vec<_> =
        files.lines().map(|file| sandbox.report(&format!("extract rings/{file}")).trees().join(" | ")).collect();
    trees.sort();
    trees
}

#[test]
fn only_a_death_leaves_a_file_and_a_child_has_its_own() {
    for compiler in ["gcc", "clang -static"] {
        let sandbox = Sandbox::with_program(compiler, "programs/endings.c");
        for how in ["return", "_exit", "exec", "spawn"] {
            assert_eq!(trees_left_by(&sandbox, how), [""; 0], "{how}");
        }
        assert_eq!(trees_left_by(&sandbox, "vfork"), ["main(prepare) | side(prepare)"]);
        assert_eq!(trees_left_by(&sandbox, "failed-exec"), ["main(prepare in_parent) | side(prepare)"]);
        assert_eq!(
            trees_left_by(&sandbox, "fork"),
            ["main(prepare in_child)", "main(prepare in_parent) | side(prepare)"]
        );
        assert_eq!(sandbox.run("stat -c %a rings/*"), "600\n600\n");
    }
}

#[test]
fn a_missing_or_full_folder_does_not_hurt_the_program() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/exited_thread.c");
    sandbox.run("mkdir rings");
    let small = |size| {
        format!("unshare -Urm sh -c 'mount -t tmpfs -o size={size} none rings; CORETRACE_DIR=rings exec ./program'")
    };
    for (command, note) in [
        ("env CORETRACE_DIR=absent ./program".into(), "recorder-setting"),
        (small("64k"), "recorder-setting"),
        (small("12m"), "threads-outside-file"),
    ] {
        sandbox.crash(&command);
        let found = sandbox.extract();
        assert_eq!(
            (found.trees(), found.notes()),
            (vec!["main(use)".into(), "cleaner(release)".into()], vec![note]),
            "{command}"
        );
    }
    assert_eq!(sandbox.attempt("ulimit -f 100 -c 0; CORETRACE_DIR=rings ./program; exit $?").status.code(), Some(139));
}

#[test]
fn the_core_of_such_a_process_still_has_the_timeline() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/null_write.c");
    sandbox.run("mkdir rings");
    sandbox.crash("env CORETRACE_DIR=rings ./program");
    let from_file = sandbox.report("extract rings/*");
    assert_eq!(
        (from_file.trees(), from_file.stack(), &from_file.report["signal"]["address"]),
        (vec![NULL_WRITE.into()], vec!["store", "save", "main"], &"0x8".into())
    );
    sandbox.run("rm rings/*");
    assert_eq!(sandbox.extract().recorded_events(), from_file.recorded_events());

    let sandbox = Sandbox::with_program("gcc", "programs/endings.c");
    let (running, _) = sandbox.start("env CORETRACE_DIR=. ./program linger", "ready");
    sandbox.run(&format!("gdb -nx -batch -p {} -ex 'generate-core-file core'", running.pid()));
    assert_eq!(
        (sandbox.extract().trees()[0].as_str(), sandbox.extract().notes()),
        ("main(prepare linger)", vec!["ring-file-newer"])
    );
    assert_eq!(sandbox.report("extract *.ctr").notes(), ["ring-file-in-use"]);
}

#[test]
fn recover_takes_the_dead_leaves_the_living_and_keeps_a_bounded_number() {
    let sandbox = Sandbox::with_program("gcc", "programs/endings.c");
    sandbox.run("coretrace recover rings; test ! -e coretrace-reports; mkdir rings out; echo mine >out/notes.html; echo mine >rings/notes");
    // In its namespace each has pid 2, so the pid of every dead one is in use again.
    let contained = "unshare -Urpf --kill-child sh -c 'CORETRACE_DIR=rings ./program $0; true'";
    let (_living, _) = sandbox.start(&format!("{contained} linger"), "ready");
    sandbox.run(&format!("for _ in 1 2 3; do {contained} kill; done"));
    let count = |pattern: &str| sandbox.run(&format!("ls {pattern} | wc -l")).trim().to_owned();

    assert_eq!(sandbox.attempt("coretrace recover rings --out /dev/null/out").status.code(), Some(1));
    assert_eq!(count("rings/2-*.ctr"), "4");
    let printed = sandbox.run("coretrace recover rings --out out --keep 2");
    assert_eq!((printed.matches("ended unannounced").count(), printed.contains("linger")), (3, false));
    assert_eq!(
        [count("rings/*.ctr"), count("out/*.ctb"), count("out/*.html"), count("rings/notes")],
        ["1", "2", "3", "1"]
    );
}

#[test]
fn two_hundred_kills_at_random_moments() {
    let sandbox = Sandbox::with_program("gcc", "programs/counting.c");
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..200 {
        let (running, _) = sandbox.start("env CORETRACE_DIR=. CORETRACE_RING_SIZE=8K ./program", "ready");
        (0..random.u32(..100_000)).for_each(|spin| _ = std::hint::black_box(spin));
        drop(running);
        let begun = u64::from_le_bytes(sandbox.read("count").try_into().unwrap());
        sandbox.run("rm -rf out; coretrace recover . --out out --last all --no-source; test ! -e *.ctr");
        // Reading it also checks that the calls nest.
        let found = sandbox.report("extract out/*.ctb").in_detail();
        assert_eq!(found.notes(), ["death-unseen"], "round {round}");
        let steps: Vec<u64> =
            found.slices().filter_map(|slice| slice.name.strip_prefix("step")?.parse().ok()).collect();
        assert!(
            steps.len() >= 7 && steps.windows(2).all(|pair| pair[1] == (pair[0] + 1) % 7),
            "round {round}: {steps:?}"
        );
        // A step is logged just before it counts itself.
        assert!([(begun - 1) % 7, begun % 7].contains(steps.last().unwrap()), "round {round}");
        let depth_of =
            |name: &str| ["main", "round", "step", "leaf"].iter().position(|prefix| name.starts_with(prefix));
        assert!(found.slices().all(|slice| Some(slice.depth) == depth_of(&slice.name)), "round {round}");
    }
}

#[test]
fn a_bundle_gives_every_output_alone_and_holds_no_secret() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/own_handler.c");
    sandbox.write("start", r#"TOKEN=hunter2 exec ./program "$@""#);
    sandbox.crash("sh start --password=swordfish");
    let outputs = "--last all --no-source -o t.json -o t.pftrace -o t.txt -o t.raw -o t.html";
    let whole = sandbox.report("extract core -o crash.ctb");
    let digests =
        |input: &str| sandbox.run(&format!("coretrace extract {input} {outputs} --json >t.report; sha256sum t.*"));
    let from_core = digests("core");
    sandbox.run("coretrace extract core --bundle-values -o full.ctb");
    sandbox.run("coretrace extract core --no-command-line -o quiet.ctb; rm core program");
    assert_eq!(digests("full.ctb"), from_core);
    let quiet = sandbox.report("extract quiet.ctb");
    assert_eq!((quiet.recorded_events(), quiet.stack()), (whole.recorded_events(), whole.stack()));
    let count = |file: &str, word: &str| {
        sandbox.attempt(&format!("tail -c +13 {file} | zstd -d | grep -a {word} >/dev/null")).status.success()
    };
    assert_eq!(
        [count("crash.ctb", "swordfish"), count("quiet.ctb", "swordfish"), count("crash.ctb", "hunter2")],
        [true, false, false]
    );
    assert!(sandbox.read("crash.ctb").len() < 5000);
    assert_mentions(&sandbox.refusal("head -c 500 crash.ctb | coretrace extract -"), &["damaged"]);
    assert_mentions(
        &sandbox.refusal("printf 'CTBUNDLE\\x09\\0\\0\\0' | coretrace extract -"),
        &["version 9", "update"],
    );
}

#[test]
fn names_that_a_bundle_lacks_are_filled_in_later() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    sandbox.run("mkdir debug; objcopy --only-keep-debug program debug/any; strip program; coretrace extract core -o crash.ctb; rm core program");
    assert_eq!(sandbox.report("extract crash.ctb").notes(), ["no-symbols"]);
    let filled = sandbox.report("extract crash.ctb --search-dir debug");
    assert_eq!(
        (filled.trees(), &filled.stack()[..3], filled.notes()),
        (vec![NULL_WRITE.into()], &["store", "save", "main"][..], vec![])
    );
    assert_eq!(filled.report["threads"][0]["stack"][0]["line"], 7);
}

/// Both are of one run of programs/marks.c, whose binary is not kept.
#[test]
fn files_of_format_version_1_still_open() {
    let sandbox = Sandbox::new();
    let bundle = sandbox.report("extract $DATA/formats/v1.ctb");
    assert_eq!(bundle.trees(), [crate::marks::CALLS, crate::marks::SPANS]);
    assert_eq!(bundle.marks(), [crate::marks::MARKS]);
    let thread = &bundle.report["threads"][0];
    assert_eq!((&thread["stack"][0]["line"], &bundle.report["signal"]["address"]), (&22.into(), &"0x8".into()));
    assert!(thread["scheduling"]["page_faults"]["count"].as_u64() > Some(0));
    let rings = sandbox.report("extract $DATA/formats/v1.ctr.zst");
    assert_eq!((rings.marks()[0].len(), &rings.report["threads"][0]["scheduling"]), (7, &thread["scheduling"]));
    let shape = |found: &crate::harness::trace::Extracted| -> Vec<_> {
        found.slices().map(|slice| (slice.depth, slice.start, slice.end, slice.args.clone())).collect()
    };
    assert_eq!(
        (shape(&rings), &rings.report["signal"], &rings.report["time"]),
        (shape(&bundle), &bundle.report["signal"], &bundle.report["time"])
    );
}
