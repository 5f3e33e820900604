//! Processes and files that are damaged. Each gives what can be saved, and says what could not.

use crate::building::NULL_WRITE;
use crate::cores::HABITS;
use crate::harness::bundle_file::Bundle;
use crate::harness::core_file::{Core, PROCESS_MAGIC, THREAD_MAGIC};
use crate::harness::{Sandbox, assert_mentions, text};

#[test]
fn a_trampled_registry_or_list_loses_no_call_and_the_crash_stays_the_same() {
    let sandbox = Sandbox::with_program("gcc", "programs/habits.c");
    // A link to nowhere looks like a ring that gcore left out.
    for (habit, note) in [
        ("pointer", "ring-damaged"),
        ("registry", "ring-damaged"),
        ("cycle", "ring-damaged"),
        ("link", "ring-not-saved"),
    ] {
        sandbox.crash(&format!("./program {habit}"));
        let found = sandbox.extract();
        assert_eq!((found.trees(), found.notes()), (vec![HABITS.into()], vec![note]), "{habit}");
        assert_eq!((found.stack()[0], &found.report["signal"]["address"]), ("touch", &"0x8".into()), "{habit}");
    }
}

#[test]
fn absurd_sizes_and_a_newer_format() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    for (offset, value) in [(56, 1 << 60), (56, 1 << 30), (56, 12345), (128, 7)] {
        let found = sandbox.extract_changed(|core| core.set_word(core.blocks(THREAD_MAGIC)[0] + offset, value));
        assert_eq!(
            (found.trees(), found.notes()),
            (vec!["main(save(store))".into()], vec!["ring-damaged"]),
            "{offset}"
        );
    }
    let deep = sandbox.extract_changed(|core| core.set_word(core.blocks(THREAD_MAGIC)[0] + 144, u64::MAX));
    assert_eq!((deep.trees(), deep.notes()), (vec![NULL_WRITE.into()], vec!["ring-damaged"]));
    let newer = sandbox.extract_changed(|core| {
        [PROCESS_MAGIC, THREAD_MAGIC]
            .map(|magic| core.blocks(magic)[0])
            .into_iter()
            .for_each(|block| core.memory(block + 8, 1)[0] = 99);
    });
    assert_eq!((newer.slices().count(), newer.notes()), (0, vec!["ring-too-new"]));
}

#[test]
fn a_torn_last_slot_is_no_call() {
    for source in ["scenarios/null_write.c", "scenarios/wrapped_ring.c"] {
        let sandbox = Sandbox::with_core("gcc", source);
        let whole = sandbox.extract();
        // Claimed and not filled, and then with its word and not its ticks.
        for has_word in [false, true] {
            let torn = sandbox.extract_changed(|core| {
                let thread = core.blocks(THREAD_MAGIC)[0];
                let written = core.word(thread + 128);
                core.set_word(thread + 128, written + 16);
                let (last, next) =
                    (core.slot(thread, (written / 16 - 1) % 65536), core.slot(thread, written / 16 % 65536));
                let word = core.word(if has_word { last } else { next });
                core.set_word(next, word);
            });
            let tail = |found: &crate::harness::trace::Extracted| found.report["threads"][0]["last_calls"].clone();
            assert_eq!((tail(&torn), torn.notes()), (tail(&whole), vec![]));
        }
    }
}

#[test]
fn an_event_that_was_written_after_the_cursor_was_copied_spoils_no_time() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    let overtaken = sandbox.extract_changed(|core| {
        let thread = core.blocks(THREAD_MAGIC)[0];
        let cursor = core.word(thread + 128) / 16;
        let (newest, oldest) = (core.slot(thread, (cursor - 1) % 65536), core.slot(thread, cursor % 65536));
        let ticks = core.word(newest + 8);
        core.set_word(oldest + 8, ticks + 20);
    });
    let tail = |found: &crate::harness::trace::Extracted| found.report["threads"][0]["last_calls"].clone();
    assert_eq!((tail(&overtaken), overtaken.notes()), (tail(&sandbox.extract()), vec![]));
}

#[test]
fn clocks_that_tie_step_back_or_leap_keep_the_order() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    type TicksOf = fn(u64, u64) -> u64;
    let changes: [(TicksOf, &[&str]); 3] = [
        (|first, _| first, &[]),
        (|first, index| if index >= 4 { first - 5_000_000 + index } else { first + index }, &["clock-stepped"]),
        (|first, index| if index == 3 { first + (1 << 50) } else { first + index }, &["clock-stepped"]),
    ];
    for (ticks_of, notes) in changes {
        let found = sandbox.extract_changed(|core| {
            let thread = core.blocks(THREAD_MAGIC)[0];
            let slots: Vec<u64> = (0..9).map(|index| core.slot(thread, index)).collect();
            let first = core.word(slots[0] + 8);
            (0..).zip(&slots).for_each(|(index, slot)| core.set_word(slot + 8, ticks_of(first, index)));
            // The open calls have their ticks on the shadow stack too.
            for (depth, index) in [(1, 0), (2, 7), (3, 8)] {
                core.set_word(thread + 512 + 32 * depth + 16, ticks_of(first, index));
            }
        });
        assert_eq!((found.trees(), &*found.notes()), (vec![NULL_WRITE.into()], notes));
    }
}

#[test]
fn text_written_over_a_ring_is_a_gap() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/wrapped_ring.c");
    for filler in [b'A', 0, 0xff, 0x11] {
        let found = sandbox.extract_changed(|core| {
            let thread = core.blocks(THREAD_MAGIC)[0];
            let slot = core.slot(thread, 30_000);
            core.memory(slot, 4000).fill(filler);
        });
        assert!(
            found
                .slices()
                .all(|slice| ["main", "serve", "event_loop", "handle", "parse", "reply"].contains(&&*slice.name)),
            "{filler}"
        );
        assert_eq!(
            (found.notes(), &found.report["threads"][0]["gaps"][1]["reason"]),
            (vec!["ring-damaged"], &"missing".into()),
            "{filler}"
        );
    }
}

#[test]
fn fibers_that_the_recorder_cannot_see_are_admitted() {
    let found = Sandbox::with_core("gcc", "programs/own_fibers.c").extract();
    assert_eq!((found.notes(), found.stack()[0]), (vec!["returns-unmatched"], "touch"));
    assert!(
        found
            .slices()
            .all(|slice| slice.args["end"] != "unwound" && (slice.depth == 0 || slice.args["caller"] == "uncertain"))
    );
}

#[test]
fn past_a_limit_it_refuses_quickly() {
    let sandbox = Sandbox::with_core("gcc", "scenarios/null_write.c");
    let capped = "ulimit -t 20 -d 1000000; coretrace extract changed";
    let mut core = Core::of(&sandbox);
    let thread = core.notes.iter().find(|note| note.0 == 1).unwrap().clone();
    core.notes.extend(vec![thread; 100_000]);
    sandbox.write("changed", core.bytes());
    assert_mentions(&sandbox.refusal(capped), &["100001 threads", "limit is 100000"]);

    let mut bytes = Core::of(&sandbox).bytes();
    let (count, size) = (usize::from(bytes[56]), bytes.len() as u64);
    for header in bytes[64..].chunks_mut(56).take(count).skip(1) {
        header[8..16].fill(0);
        header[32..40].copy_from_slice(&size.to_le_bytes());
    }
    sandbox.write("changed", bytes);
    assert_mentions(&sandbox.refusal(capped), &["same bytes many times"]);
}

#[test]
fn seeded_mutations_of_real_cores_never_panic_or_hang() {
    let funtraced = Sandbox::with_stand_in("-g");
    funtraced.build_for_funtrace(crate::funtrace::PG, "scenarios/untraced_catcher.cpp");
    funtraced.crash("./program");
    let xrayed = crate::xray::built(19);
    xrayed.crash(&format!("./program short {}:buffer_max=4", crate::xray::KEEP_ALL));
    let in_house = Sandbox::new();
    in_house.run("g++ -O2 -g $ROOT/docs/examples/span_registry.cpp -o program");
    in_house.crash("./program");
    let mut random = fastrand::Rng::with_seed(4);
    for (sandbox, options) in [
        (Sandbox::with_core("gcc", "scenarios/own_handler.c"), ""),
        (Sandbox::with_core("clang", "scenarios/fibers.c"), ""),
        (funtraced, ""),
        (xrayed, ""),
        (in_house, "--layout $ROOT/docs/examples/span_registry.toml"),
    ] {
        let mut core = Core::of(&sandbox);
        core.segments.iter_mut().for_each(|segment| segment.bytes.truncate(3 << 20));
        let original = core.bytes();
        let in_use: Vec<usize> =
            (0..original.len() / 8).map(|word| word * 8).filter(|&at| original[at..at + 8] != [0; 8]).collect();
        let headers: Vec<usize> = in_use
            .iter()
            .copied()
            .filter(|&at| {
                at < 5000 || at >= 600 && original[at - 600..at].windows(4).any(|window| window == b"\xde\xc0tc")
            })
            .collect();
        for round in 0..100 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..40) {
                let at = *random.choice(if round % 2 == 0 { &in_use } else { &headers }).unwrap();
                let other = u64::from_le_bytes(original[*random.choice(&in_use).unwrap()..][..8].try_into().unwrap());
                let value = [0, u64::MAX, 1 << random.u32(..64), random.u64(..), other][random.usize(..5)];
                bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
            sandbox.write("mutant", bytes);
            let output = sandbox.attempt(&format!(
                "ulimit -t 20 -d 2000000; coretrace extract mutant {options} --last all -o t.json -o t.pftrace -o t.txt -o t.raw",
            ));
            assert!(
                matches!(output.status.code(), Some(0 | 1)),
                "round {round}: {}: {}",
                output.status,
                text(&output.stderr)
            );
        }
    }
}

/// The routes to all that lies within `value`, each as a list of positions in arrays and maps.
fn routes_within(value: &mut rmpv::Value) -> Vec<Vec<usize>> {
    let from = |(position, part)| {
        let inner = routes_within(part).into_iter().chain([Vec::new()]);
        inner.map(move |route| [vec![position], route].concat())
    };
    parts_of(value).into_iter().enumerate().flat_map(from).collect()
}

/// A map's keys count too, unless they are the names of fields.
fn parts_of(value: &mut rmpv::Value) -> Vec<&mut rmpv::Value> {
    match value {
        rmpv::Value::Array(items) => items.iter_mut().collect(),
        rmpv::Value::Map(entries) => entries
            .iter_mut()
            .flat_map(|(key, value)| (!key.is_str()).then_some(key).into_iter().chain([value]))
            .collect(),
        _ => Vec::new(),
    }
}

/// Most changes keep the value's type, so that the bundle still decodes and the later stages see it.
fn mutate(value: &mut rmpv::Value, random: &mut fastrand::Rng) {
    match value {
        rmpv::Value::Boolean(flag) => *flag ^= true,
        rmpv::Value::Integer(number) => {
            let old = number.as_u64().unwrap_or(0);
            let width = [16, 32, 64].into_iter().find(|&width| old <= u64::MAX >> (64 - width)).unwrap();
            let width = if random.u8(..8) == 0 { 64 } else { width };
            let all_ones = u64::MAX >> (64 - width);
            let flipped = old ^ 1 << random.u32(..width);
            let choices = [0, all_ones, all_ones / 2, all_ones / 2 + 1, old.wrapping_add(1), flipped, flipped];
            *value = random.choice(choices).unwrap().into();
        }
        rmpv::Value::F64(number) => *number = random.choice([f64::NAN, f64::INFINITY, f64::MIN]).unwrap(),
        rmpv::Value::String(_) => *value = random.choice(["", "é(<", "/", "a::b [c"]).unwrap().into(),
        rmpv::Value::Array(items) if !items.is_empty() => {
            let at = random.usize(..items.len());
            match random.u8(..4) {
                0 => items.truncate(at),
                1 => drop(items.remove(at)),
                2 => items.push(items[at].clone()),
                _ => random.shuffle(items),
            }
        }
        rmpv::Value::Map(entries) if !entries.is_empty() => drop(entries.remove(random.usize(..entries.len()))),
        _ => *value = rmpv::Value::Nil,
    }
}

#[test]
fn seeded_mutations_beneath_a_bundles_checksum_never_panic_or_hang() {
    let sandbox = Sandbox::with_core("gcc", "programs/marks.c");
    sandbox.run("coretrace extract core -o present.ctb; cp $DATA/formats/v1/every_variant.ctb released.ctb");
    let mut random = fastrand::Rng::with_seed(6);
    for (file, rounds) in [("released.ctb", 400), ("present.ctb", 100)] {
        let mut original = Bundle::of(&sandbox.read(file));
        let routes = routes_within(&mut original.contents);
        let mut opened = 0;
        for round in 0..rounds {
            let (mut mutant, mut changes) = (original.clone(), Vec::new());
            for _ in 0..random.usize(1..4) {
                let route = random.choice(&routes).unwrap();
                // An earlier change may have removed the place.
                let place =
                    route.iter().try_fold(&mut mutant.contents, |value, &at| parts_of(value).into_iter().nth(at));
                let Some(place) = place else { continue };
                mutate(place, &mut random);
                changes.push(format!("{route:?} = {:.60}", place.to_string()));
            }
            sandbox.write("mutant", mutant.bytes());
            let options = ["--last all", "--json --last all", "--interleave --max-calls 5"][round % 3];
            let output = sandbox.attempt(&format!(
                "ulimit -t 20 -d 2000000; coretrace extract mutant {options} -o t.json -o t.pftrace -o t.txt -o t.raw -o t.html -o t.ctb",
            ));
            let (status, message) = (output.status, text(&output.stderr));
            assert!(matches!(status.code(), Some(0 | 1)), "{file}, round {round}, {changes:?}: {status}: {message}");
            opened += usize::from(status.success());
        }
        assert!(opened > rounds / 5, "only {opened} mutants of {file} got past decoding");
    }
}
