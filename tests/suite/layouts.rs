//! `--layout`: in-house rings.

use serde_json::json;

use crate::harness::trace::Extracted;
use crate::harness::{Sandbox, assert_mentions};
use crate::live::through_gdb_with;
use crate::viewers::assert_loads;

const SOURCE: &str = "$DATA/programs/own_rings.c";
const RING: &str = r#"buffer = "slots"
capacity = "capacity"
cursor = "cursor"
cursor_is = "pointer"
thread = "tid""#;
const ENTRY: &str = r#"time = "ns"
unit = "ns"
clock = "monotonic"
name = "text"
values = ["value"]"#;
const BARE: &str = "cursor = { symbol = 'bare_count' }\ncursor_is = 'count'";

fn layout(rings: &str, ring: &str, entry: &str) -> String {
    format!("[rings]\n{rings}\n[ring]\n{ring}\n[entry]\n{entry}\n")
}

fn crashed(build: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{build} -o program"));
    sandbox.crash("./program");
    sandbox
}

fn read(sandbox: &Sandbox, text: &str) -> Extracted {
    sandbox.write("own.toml", text);
    sandbox.report("extract core --layout own.toml -o trace.pftrace")
}

/// A wrapped ring loses the entry at its cursor, which may be half written.
#[track_caller]
fn assert_entries(found: &Extracted, first: u32) {
    let spell = |values: std::ops::RangeInclusive<u32>| values.map(|value| format!("text {value}")).collect::<Vec<_>>();
    assert_eq!(found.marks(), [spell(first..=20), spell(101..=103)], "{:#}", found.report["diagnostics"]);
    let counts: Vec<_> = found.reported_threads().iter().map(|thread| thread["stack_depth"] != 0).collect();
    assert_eq!(counts, [true; 3], "each ring belongs to a live thread");
}

fn example(compiler: &str, file: &str) -> (Sandbox, Extracted) {
    let sandbox = crashed(&format!("{compiler} -g $ROOT/docs/examples/{file}"));
    let stem = file.split('.').next().unwrap();
    let found = sandbox.report(&format!(
        "extract core --layout $ROOT/docs/examples/{stem}.toml -o trace.pftrace -o t.html -o t.txt -o t.raw -o t.ctb --bundle-values"
    ));
    assert_eq!(found.notes(), [""; 0]);
    assert_eq!(sandbox.report("extract t.ctb").events, found.events);
    (sandbox, found)
}

#[test]
fn the_c_example() {
    for compiler in ["gcc -O2", "clang -O2"] {
        let (sandbox, found) = example(compiler, "log_ring.c");
        let marks = found.marks();
        assert_eq!(marks[0][29..], ["REPLIED 99 200 OK", "ACCEPTED 100", "PARSED 100 GET /"]);
        assert_eq!(
            (&marks[1][..], &found.report["threads"][0]["mark_count"]),
            (&["CLOSED 100 idle".to_owned()][..], &json!(63))
        );
        let report = sandbox.run("coretrace extract core --layout $ROOT/docs/examples/log_ring.toml");
        assert_mentions(&report, &["ACCEPTED fd=99\n", "ACCEPTED fd=100\n", "logged CLOSED fd=100 detail=idle"]);
    }
}

#[test]
fn the_cpp_example() {
    for compiler in ["g++ -O2", "clang++ -std=c++17 -O2 -gdwarf-4 -fdebug-types-section"] {
        let (sandbox, found) = example(compiler, "span_registry.cpp");
        assert_eq!(found.trees(), ["query(plan scan) query(plan scan) query(plan scan)", "load"]);
        let last = &found.report["threads"][0]["last_calls"][8];
        assert_eq!((&last["values"], &last["end"]), (&json!({"amount": 2}), &json!("open")));
        assert_eq!(
            (&found.report["threads"][1]["name"], &found.report["threads"][1]["exited"]),
            (&json!("loader"), &json!(true))
        );
        assert_eq!(found.marks(), [["rows 2"; 3]]);
        assert_loads(&sandbox, &found);
    }
}

#[test]
fn the_rust_example() {
    let (sandbox, found) = example("rustc -O -C panic=abort", "steps.rs");
    assert_eq!(found.trees(), ["job job job"]);
    for job in &found.report["threads"][0]["last_calls"].as_array().unwrap()[..2] {
        let duration = job["end_ns"].as_i64().unwrap() - job["start_ns"].as_i64().unwrap();
        assert_eq!(job["estimated"], duration < 1000, "the clock counts microseconds");
    }
    assert_eq!(found.marks(), [["weigh 0", "weigh 1", "weigh 2"]]);
    assert_mentions(
        &sandbox.run("coretrace extract core"),
        &["steps.rs:44 in ", "weights[job as usize]", " steps::main  "],
    );
}

#[test]
fn every_way_to_the_rings_and_every_cursor() {
    let sandbox = crashed(&format!("gcc -O2 -g {SOURCE}"));
    let by_index = RING.replace(r#""cursor""#, "'newest'\ncursor_at = 'newest'").replace("pointer", "index");
    for (rings, ring) in [
        ("symbol = 'own'", RING),
        ("symbol = 'array'", RING),
        ("symbol = 'pointers'", &RING.replace(r#""tid""#, "'self'")),
        ("symbol = 'table'\nfield = 'all'\ncount = 'used'", RING),
        ("symbol = 'list'\nnext = 'next'", &by_index),
        ("symbol = 'bare'", BARE),
    ] {
        let found = read(&sandbox, &layout(rings, ring, ENTRY));
        assert_entries(&found, 14);
        assert_eq!((found.notes(), found.gaps()), (vec![], vec!["overwritten"]), "{rings}");
    }
    let ring = "buffer = 'slots'\ncursor = 'count'\ncursor_is = 'count'";
    assert_entries(&read(&sandbox, &layout("symbol = 'common'", ring, &format!("{ENTRY}\nthread = 'tid'"))), 1);
}

#[test]
fn every_kind_of_name_value_and_time() {
    let sandbox = crashed(&format!("gcc -O2 -g {SOURCE}"));
    let newest = |entry: &str| {
        let found = read(&sandbox, &layout("symbol = 'own'", RING, entry));
        let times = found.report["threads"][0]["last_marks"].as_array().unwrap().iter();
        (found.marks()[0].pop().unwrap(), times.map(|mark| mark["time_ns"].as_i64().unwrap()).collect::<Vec<_>>())
    };
    let (_, exact) = newest(ENTRY);
    let (text, floats) = newest("time = 'seconds'\nunit = 's'\nname = 'code'\nvalues = ['tag', 'colour', 'spare']");
    assert_eq!(text, "note tags 2 7");
    assert!(exact.iter().zip(floats).all(|(exact, float)| exact.abs_diff(float) < 100));
    let (text, narrow) = newest("time = 'short_us'\nrate = 1000000\nname = { field = 'colour', enum = 'colour' }");
    assert_eq!(text, "GREEN");
    assert!(narrow.windows(2).all(|pair| (pair[1] - pair[0]).abs_diff(10_000) < 10), "{narrow:?}");
}

#[test]
fn awkward_rings_lose_nothing_and_invent_nothing() {
    let sandbox = crashed("gcc -O2 -g $DATA/programs/odd_rings.c");
    let of = |symbol: &str, time: &str| {
        let ring = "buffer = 'slots'\ncapacity = 'capacity'\ncursor = 'count'\ncursor_is = 'count'";
        read(&sandbox, &layout(&format!("symbol = '{symbol}'"), ring, &format!("name = 'value'\nunit = 'ns'\n{time}")))
    };
    let ring = |found: &Extracted| found.rings().find(|ring| ring["mark_count"] != 0).unwrap().clone();
    assert_eq!(of("idle", "").marks(), [["0", "1", "2", "3"]]);
    assert_eq!(of("early", "time = 'ns'").marks(), [["1", "2"]]);
    let idle = ring(&of("idle", "time = 'narrow_ns'"));
    let times: Vec<_> = (0..3).map(|index| idle["last_marks"][index]["time_ns"].as_i64().unwrap()).collect();
    assert!(idle["tid"].is_null() && (times[2] - times[1]).abs_diff(3_000_000_000) < 5, "{idle}");

    let overflowed = of("overflowed", "time = 'ns'");
    assert_eq!(overflowed.marks(), [["3", "4", "5", "6", "7", "8"]]);
    assert_mentions(&ring(&overflowed)["gaps"].to_string(), &["missing"]);
    let trampled = of("trampled", "time = 'ns'");
    assert!(trampled.marks().is_empty() && trampled.notes().contains(&"ring-damaged"));
}

#[test]
fn offsets_need_no_debug_information() {
    let ring = "buffer = { offset = 0, type = 'pointer' }\ncapacity = 8\ncursor = { offset = 8, type = 'pointer' }\n\
                cursor_is = 'pointer'\nthread = { offset = 20, type = 'u32' }";
    let entry = "size = 56\ntime = { offset = 0, type = 'u64' }\nunit = 'ns'\nname = { offset = 16, type = 'string' }\n\
                 values = [{ offset = 28, type = 'i32' }]";
    let sandbox = crashed(&format!("gcc -O2 {SOURCE}"));
    for rings in ["symbol = 'own'\nfield = { type = 'pointer' }", "symbol = 'pointers'\ncount = 4"] {
        assert_entries(&read(&sandbox, &layout(rings, ring, entry)), 14);
    }
    let note = &read(&sandbox, &layout("symbol = 'own'", RING, ENTRY)).report["diagnostics"][0]["message"];
    assert_mentions(note.as_str().unwrap(), &["own.toml:4:", "build with -g, or give an offset"]);
}

#[test]
fn thread_local_variables_wherever_they_are() {
    let linked = "int run(int, char **); __thread char own_too[24] = {1}; int main(void) { return run(1, 0); }";
    let loaded = "#include <dlfcn.h>\nint main(void) { return ((int (*)(int, char **))dlsym(dlopen(\"./lib.so\", RTLD_NOW), \"run\"))(1, 0); }";
    let text = layout("symbol = 'bare'", BARE, ENTRY);
    for compiler in ["gcc", "musl-gcc"] {
        for (host, flags) in [(linked, "./lib.so"), (loaded, "")] {
            let host = shlex::try_quote(host).unwrap();
            let build = format!(
                "{compiler} -O2 -g -fPIC -shared -Wl,--build-id -Dmain=run {SOURCE} -o lib.so; echo {host} >host.c; {compiler} host.c {flags}"
            );
            assert_entries(&read(&crashed(&build), &text), 14);
        }
    }
    for build in ["gcc -static", "clang -fuse-ld=lld -no-pie"] {
        assert_entries(&read(&crashed(&format!("{build} -O2 -g {SOURCE}")), &text), 14);
    }
    let sandbox = crate::arm64::crash("aarch64-linux-gnu-gcc -static", "programs/own_rings.c");
    sandbox.write("own.toml", &text);
    let note = &sandbox.report("extract core program --layout own.toml").report["diagnostics"];
    assert_mentions(&note.to_string(), &["the input has no thread pointers"]);
}

#[test]
fn attach_gdb_run_and_ci_take_a_layout() {
    let sandbox = crashed(&format!("coretrace cc gcc -O2 -g {SOURCE}"));
    sandbox.write("own.toml", layout("symbol = 'bare'", BARE, ENTRY));
    let (running, _) = sandbox.start("./program wait", "ready");
    let pid = running.pid();
    assert_entries(&sandbox.report(&format!("attach {pid} --layout own.toml")), 14);
    for target in ["program core", &format!("-p {pid}")] {
        assert_entries(&through_gdb_with(&sandbox, target, "--layout own.toml", ""), 14);
    }
    for command in ["ci . --layout own.toml", "run --layout own.toml -- ./program || true"] {
        assert_mentions(&sandbox.run(&format!("coretrace {command}")), &["text 20"]);
    }
}

#[test]
fn clocks_are_related_where_they_can_be_and_never_guessed() {
    let sandbox = crashed(&format!("coretrace cc gcc -O2 -g {SOURCE}"));
    let found = read(&sandbox, &layout("symbol = 'own'", RING, ENTRY));
    assert_eq!(found.notes(), [""; 0]);
    let thread = &found.report["threads"][0];
    let notes = thread["last_calls"].as_array().unwrap().iter().rev();
    for (call, mark) in notes.zip(thread["other_rings"][0]["last_marks"].as_array().unwrap().iter().rev()) {
        let [start, end, time] = [&call["start_ns"], &call["end_ns"], &mark["time_ns"]].map(|ns| ns.as_i64().unwrap());
        assert!((start - 2000..end + 2000).contains(&time), "{mark} is not within {call}");
    }
    assert_loads(&sandbox, &found);
    for clock in ["", "clock = 'cpu'"] {
        let entry = ENTRY.replace(r#"clock = "monotonic""#, clock).replace(r#"time = "ns""#, "time = 'short_us'");
        let found = read(&sandbox, &layout("symbol = 'own'", RING, &entry));
        assert_eq!(found.notes(), ["clocks-unrelated"]);
        assert_eq!(found.report["threads"][0]["other_rings"][0]["own_clock"], true);
    }
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let sandbox = crashed(&format!("gcc -O2 -g {SOURCE}"));
    let good = layout("symbol = 'own'", RING, ENTRY);
    for (from, to, parts) in [
        ("cursor_is", "cursoris", ["own.toml:7:", "`cursor_is`"]),
        ("[entry]", "[Entry]", ["own.toml:9:", "`entry`"]),
        (r#""pointer""#, "'Pointer'", ["own.toml:7:", "`pointer`"]),
        (r#""slots""#, "slots", ["own.toml:4:", "quote"]),
        (r#"["value"]"#, "['value', 'value']", ["own.toml:14:", "give one a `label`"]),
        ("'own'\n[ring]\nbuffer = \"slots\"", "'own'\ncount = 2\n[ring]", ["own.toml:3:", "needs a `buffer`"]),
        ("[rings]", "version = 2\n[rings]", ["own.toml:1:", "version 1"]),
    ] {
        sandbox.write("own.toml", good.replace(from, to));
        assert_mentions(&sandbox.refusal("coretrace extract core --layout own.toml"), &parts);
    }
    for (from, to, parts) in [
        ("'own'", "'owl'", ["own.toml:2:", "no variable `owl`"]),
        (r#""cursor""#, "'Cursor'", ["own.toml:6:", "the fields are slots, cursor, capacity, tid, next, self, newest"]),
        (r#""text""#, "'txet'", ["own.toml:13:", "ns, code, text, tag"]),
        (r#""value""#, "{ offset = 52, type = 'u64' }", ["own.toml:14:", "outside an entry of 56 bytes"]),
        (r#""text""#, "{ field = 'text', length = 2 }", ["own.toml:13:", "`length` goes with"]),
        (r#""cursor""#, "'tid'", ["not as the layout says", "its cursor is"]),
    ] {
        let found = read(&sandbox, &good.replace(from, to));
        assert_mentions(&found.report["diagnostics"].to_string(), &parts);
        assert_eq!((found.marks().len(), found.stack()[0]), (0, "main"));
    }
    assert_entries(&read(&sandbox, &format!("\u{feff}{}", good.replace('\n', "\r\n"))), 14);
}
