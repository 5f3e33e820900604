//! Cores as they really come.

use bytesize::ByteSize;
use serde_json::Value;

use crate::building::NULL_WRITE;
use crate::harness::core_file::{Core, Segment, THREAD_MAGIC};
use crate::harness::trace::{Extracted, last_chain};
use crate::harness::{KERNEL_WRITES_CORES, Sandbox, assert_mentions};

const NT_FILE: u32 = 0x4649_4c45;
pub const HABITS: &str = "main(prepare touch)";

#[track_caller]
pub fn assert_same(found: &Extracted, whole: &Extracted) {
    assert_eq!((&found.events, found.stack(), found.notes()), (&whole.events, whole.stack(), whole.notes()));
}

#[test]
fn cut_before_inside_and_after_a_ring() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    let (whole, bytes) = (sandbox.extract(), Core::of(&sandbox).bytes());
    let block = bytes
        .windows(12)
        .position(|window| window[..8] == THREAD_MAGIC.to_le_bytes() && window[8..] == [1, 0, 0, 0])
        .unwrap();
    let cut_at = |length: usize| {
        sandbox.write("cut", &bytes[..length]);
        let found = sandbox.report("extract cut program");
        assert_mentions(
            &found.report["diagnostics"].to_string(),
            &[&format!("it lacks {} of its {}", ByteSize((bytes.len() - length) as u64), ByteSize(bytes.len() as u64))],
        );
        assert_eq!((found.stack()[0], &found.report["signal"]["address"]), ("reply", &"0x8".into()));
        found
    };
    let before = cut_at(block - 1);
    assert_eq!((before.slices().count(), before.notes().contains(&"ring-not-saved")), (0, true));

    let inside = cut_at(block + 860_001);
    assert!(
        (5000..whole.slices().count() / 2).contains(&inside.slices().count())
            && inside.notes().contains(&"ring-not-saved")
    );
    assert_eq!(last_chain(inside.threads.values().next().unwrap()), "main serve event_loop handle reply");
    assert!(inside.report["threads"][0]["gaps"].as_array().unwrap().iter().any(|gap| gap["reason"] == "missing"));

    assert_eq!(cut_at(bytes.len() - 20_000).trees(), whole.trees());
    sandbox.write("cut", &bytes[..70]);
    assert_mentions(&sandbox.refusal("coretrace extract cut"), &["ends within its headers"]);
}

#[test]
fn memory_that_was_left_out_is_named_and_never_zeros() {
    let sandbox = Sandbox::with_program("gcc", "programs/habits.c");
    for habit in ["dontdump", "filter 0x32", "shared"] {
        sandbox.crash(&format!("./program {habit}"));
        let found = sandbox.extract();
        assert_eq!((found.slices().count(), found.stack()[0]), (0, "touch"), "{habit}");
        assert!(
            found.notes().contains(&"ring-not-saved") && !found.notes().contains(&"no-rings"),
            "{habit}: {:?}",
            found.notes()
        );
        assert_mentions(&found.report["diagnostics"].to_string(), &["not saved"]);
    }
    sandbox.crash("./program filter 0x23");
    let found = sandbox.extract();
    assert_eq!((found.trees(), found.notes()), (vec![HABITS.into()], vec!["module-unverified"]));
    assert_eq!(found.stack().last(), Some(&"_start"));
}

#[test]
fn no_list_of_files_many_segments_and_any_order() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/libc_callback.c");
    let whole = sandbox.extract();
    assert_same(&sandbox.extract_changed(|core| core.notes.retain(|note| note.0 != NT_FILE)), &whole);
    assert_same(
        &sandbox.extract_changed(|core| {
            core.segments.reverse();
            core.notes.reverse();
        }),
        &whole,
    );
    let filler =
        |index: u64| Segment { flags: 6, address: 0x1_0000_0000 + 0x2000 * index, size: 0x1000, bytes: Vec::new() };
    assert_same(&sandbox.extract_changed(|core| drop(core.segments.splice(..0, (0..70_000).map(filler)))), &whole);
    sandbox.run("truncate -s -64 changed");
    assert_same(&sandbox.report("extract changed"), &whole);
}

#[test]
fn however_it_was_launched_and_whatever_else_it_mapped() {
    for linker in ["bfd", "lld"] {
        let sandbox = Sandbox::with_program(&format!("gcc -fuse-ld={linker}"), "programs/habits.c");
        sandbox.run("cp program doomed; ln -s program link");
        for command in [
            "/lib64/ld-linux-x86-64.so.2 ./program none",
            "./link none",
            "./doomed unlink",
            "./program maps program /bin/ls /lib64/ld-linux-x86-64.so.2",
        ] {
            sandbox.crash(command);
            let found = sandbox.extract();
            assert_eq!(
                (found.trees(), found.notes(), found.stack().len()),
                (vec![HABITS.into()], vec![], 5),
                "{command}"
            );
            assert_eq!(found.report["modules"].as_array().unwrap().len(), 4, "{command}");
            assert!(!found.report["program"].as_str().unwrap().contains("ld-"));
        }
    }
}

#[test]
fn in_a_pid_namespace() {
    let sandbox = Sandbox::with_program("gcc", "scenarios/named_thread.c");
    match *KERNEL_WRITES_CORES {
        true => sandbox.crash("prlimit --core=0: unshare -Urpf prlimit --core=unlimited ./program"),
        // While it is traced, a namespace's first process outlives its faults.
        false => sandbox.run("gdb -nx -batch -ex 'set follow-fork-mode child' -ex run -ex continue -ex 'gcore core' --args unshare -Urpf ./program"),
    };
    let found = sandbox.extract();
    assert_eq!((found.reported_threads().len(), &found.report["threads"][0]["name"]), (2, &"disk \"flush\"".into()));
    assert_eq!((&found.report["threads"][0]["stack"][0]["start"], found.notes()), (&"observed".into(), vec![]));
}

#[test]
fn address_sanitizer_and_terabytes_that_were_never_saved() {
    let sandbox = Sandbox::with_program("gcc -fsanitize=address", "scenarios/null_write.c");
    let program = "env ASAN_OPTIONS=disable_coredump=0:abort_on_error=1 setarch -R ./program";
    let printed = if *KERNEL_WRITES_CORES {
        sandbox.crash(program);
        sandbox.run("ulimit -d 500000; coretrace extract core --json")
    } else {
        // gcore would write the terabytes out, so the dying process is read instead.
        sandbox.run(&format!("coretrace run --json -- {program} || cp coretrace-reports/*.ctb core"))
    };
    let report: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!((&report["signal"]["name"], &report["fault"]["address"]), (&"SIGABRT".into(), &"0x8".into()));
    assert!(sandbox.extract().trees()[0].ends_with(NULL_WRITE));
}

#[test]
fn other_machines_are_named() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    for (class, order, machine, name) in [
        (1, 1, [3, 0], "32-bit x86"),
        (1, 1, [40, 0], "32-bit ARM"),
        (2, 1, [243, 0], "RISC-V"),
        (2, 2, [0, 22], "big-endian s390"),
    ] {
        let mut bytes = sandbox.read("core");
        bytes[4..6].copy_from_slice(&[class, order]);
        bytes[18..20].copy_from_slice(&machine);
        sandbox.write("foreign", bytes);
        assert_mentions(&sandbox.refusal("coretrace extract foreign"), &[name, "x86-64 and aarch64"]);
    }
}

#[test]
fn too_many_calls_for_a_viewer_are_thinned() {
    let sandbox = Sandbox::with_core("gcc", "workloads/busy.c");
    let (whole, thinned) = (sandbox.extract(), sandbox.report("extract core --max-calls 60000 -o trace.pftrace"));
    let crashed = whole.report["crashed_tid"].as_u64().unwrap();
    assert_eq!(
        (thinned.notes(), thinned.threads[&crashed].len()),
        (vec!["calls-dropped"], whole.threads[&crashed].len())
    );
    assert!((45_000..=60_000).contains(&thinned.slices().count()));
    let others = |found: &Extracted| -> Vec<(u64, u64)> {
        let slices = found.threads.iter().filter(|(tid, _)| **tid != crashed).flat_map(|(_, slices)| slices);
        let mut spans: Vec<_> = slices.map(|slice| (slice.end, slice.end - slice.start)).collect();
        spans.sort_unstable_by(|a, b| b.cmp(a));
        spans
    };
    let (all, kept) = (others(&whole), others(&thinned));
    assert_eq!(all[..13_000], kept[..13_000]);
    let shortest_old = kept[14_000..].iter().map(|span| span.1).min().unwrap();
    let long = |spans: &[(u64, u64)]| spans.iter().filter(|span| span.1 >= shortest_old).count();
    assert_eq!(long(&all), long(&kept));
    crate::viewers::assert_loads(&sandbox, &thinned);
}
