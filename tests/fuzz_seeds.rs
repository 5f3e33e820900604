//! Makes what the fuzz targets start from, out of real crashes: `fuzz/specimens`, `fuzz/pythons` and `fuzz/corpus`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "suite/harness/mod.rs"]
mod harness;

use std::fs;

use harness::pt::{Encoding, Timing};
use harness::{ROOT, Sandbox};

const XRAY: &str = "clang++-19 -fxray-instrument -fxray-instruction-threshold=1";
const FUNTRACE: &str = "g++ -fprofile -mfentry -minstrument-return=call $DATA/funtrace/stand_in.cpp";
const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";

/// A name, a compiler, a source under testdata, what comes before the program, and its arguments.
const SPECIMENS: &[[&str; 5]] = &[
    ["freed", "gcc", "history/heap.c", "coretrace record --", "other_thread"],
    ["freed_twice", "coretrace cc gcc", "history/heap.c", "", "twice"],
    ["overwritten", "coretrace cc clang", "history/heap.c", "", "counted_after_free"],
    ["overflowed", "coretrace cc gcc", "history/damage.c", "", "in_threads_arena"],
    ["cached_link", "coretrace cc gcc", "history/damage.c", "", "cached_link"],
    ["cleared", "coretrace cc gcc", "history/fields.c", "", "shown_by_a_free"],
    ["raced", "coretrace cc g++", "history/members.cpp", "", "two_locks"],
    ["failed_call", "coretrace cc gcc", "history/calls.c", "", "stream"],
    ["thrown", "g++", "history/objects.cpp", "coretrace record --", "through_future"],
    ["values", "g++", "programs/values.cpp", "", ""],
    ["handled", "coretrace cc gcc", "programs/bad_operands.c", "", "handled"],
    ["overflow", "gcc", "scenarios/stack_overflow.c", "prlimit --stack=200000", ""],
    ["marks", "coretrace cc gcc", "programs/marks.c", "env CORETRACE_BUDGET=0.01%", ""],
    ["xray", XRAY, "programs/flight.cpp", "", "short func_duration_threshold_us=0:buffer_size=4096:buffer_max=4"],
    ["funtrace", FUNTRACE, "scenarios/caught_exception.cpp", "", ""],
    ["log_ring", "gcc", "../docs/examples/log_ring.c", "", ""],
    ["span_registry", "g++", "../docs/examples/span_registry.cpp", "", ""],
];

const TEXTS: &[(u8, &str)] = &[
    (0, "ProblemType: Crash\nCoreDump: base64\n H4sIAAAAAAAAA6t39XEDAFqlxzIEAAAA\nDate: today\n"),
    (1, "test *Death?.*  # a comment\r\nsignature 0aac45df\ncrash SIGABRT in *\ncommand */chaos*\n"),
    (
        2,
        r#"{"protocol":1,"process":{"architecture":"aarch64","pid":7,"auxv":[[9,4096]],"mappings":[{"start":4096,"end":8192,"offset":0,"permissions":"r-xp","path":"/a\\012b (deleted)"}],"threads":[{"tid":7,"name":"t","registers":{"pc":4100,"sp":4200,"x29":4208},"signal":[11,1,8]}]}}
"#,
    ),
    (3, "-x c-header a.h -Wl,--wrap=f,-r -Xlinker b.o --target arm -static -shared -o out"),
    (4, "ima:enforcing https://user:word@[::1]:80/ localhost file:///x\nAuthorization: Bearer x\n"),
    (5, "TOKEN=a1b2c3d4e5f6\0URL=db://u:swordfish@h\0P=/usr/bin"),
    (6, "_ZNSt6vectorIiSaIiEE9push_backERKi.isra.0"),
    (6, "_RNvCs1234_7mycrate3foo"),
];

fn seed(target: &str, name: &str, bytes: &[u8]) {
    let folder = format!("{ROOT}/fuzz/corpus/{target}");
    fs::create_dir_all(&folder).unwrap();
    fs::write(format!("{folder}/{name}"), bytes).unwrap();
}

/// A large seed would slow every run that starts from it.
fn seed_bundle(name: &str, file: &[u8]) {
    let contents = zstd::decode_all(&file[12..]).unwrap();
    if contents.len() < 100_000 {
        seed("bundle", name, &[&file[8..9], &contents].concat());
    }
}

/// The programs stay in their folders, where the paths in their cores lead.
fn specimen(sandbox: &Sandbox, [name, compiler, source, before, arguments]: [&str; 5]) {
    let folder = format!("$ROOT/fuzz/specimens/{name}");
    sandbox.run(&format!("mkdir -p {folder}; {compiler} -O2 -g $DATA/{source} -o {folder}/program"));
    sandbox.crash(&format!(
        "env LD_LIBRARY_PATH=$ROOT/fuzz/corpus/files CORETRACE_RING_SIZE=4K {before} {folder}/program {arguments}"
    ));
    let layout = format!("$ROOT/docs/examples/{name}.toml");
    sandbox.run(&format!("cp core {folder}; test ! -e {layout} || cp {layout} {folder}"));
    sandbox.run("coretrace extract core --bundle-values -o out.ctb -o out.raw");
    seed_bundle(name, &sandbox.read("out.ctb"));
    seed("funtrace_raw", name, &sandbox.read("out.raw")[8..]);
    // The notes and the first segments are what the core's own parser reads. `memory` edits the rest.
    seed("core", name, &sandbox.read("core")[..1 << 16]);
}

/// The specimens run on a C library with another build id. Its debug file would take most of the time of every input.
fn libc_without_debug_file(sandbox: &Sandbox) {
    let mut libc = fs::read(sandbox.run("gcc -print-file-name=libc.so.6").trim()).unwrap();
    let note = libc.windows(BUILD_ID_NOTE.len()).position(|bytes| bytes == BUILD_ID_NOTE).unwrap();
    libc[note + BUILD_ID_NOTE.len()] ^= 1;
    seed("files", "libc.so.6", &libc);
}

/// A core of each Python, with threads in every kind of frame and in waits for each kind of lock.
fn pythons(sandbox: &Sandbox) {
    let programs = sandbox.run("ls /usr/bin/python3 $ROOT/target/pythons/*/bin/python");
    let mut random = fastrand::Rng::with_seed(1);
    for (index, python) in (0u8..).zip(programs.lines()) {
        let folder = format!("$ROOT/fuzz/pythons/{index}");
        let include = format!("$({python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')");
        sandbox.run(&format!(
            "mkdir -p {folder}; gcc -O1 -shared -fPIC -I{include} $DATA/python/shop.c -o {folder}/shop.so"
        ));
        sandbox.crash(&format!("env PYTHONPATH={folder} {python} -B $DATA/python/specimen.py"));
        sandbox.run(&format!("cp core {folder}"));
        seed(
            "python",
            &index.to_string(),
            &[index].into_iter().chain((0..6 * 4).map(|_| random.u8(..))).collect::<Vec<_>>(),
        );
    }
}

fn traces(sandbox: &Sandbox) {
    for name in ["long_jump", "own_handler", "fibers", "named_thread"] {
        let program = format!("{ROOT}/fuzz/corpus/files/{name}");
        sandbox.run(&format!("gcc -O2 -g -static $DATA/scenarios/{name}.c -o {program}"));
        let log = sandbox.single_step(&program);
        let kept_from = log.len().saturating_sub(3000);
        let per_thread = Encoding { is_per_cpu: false, timing: Timing::Mtc, sample_period: 500, ..Encoding::default() };
        let in_pieces = Encoding { sync_period: 200, buffer_size: 400, overlaps: true, ..Encoding::default() };
        for (index, encoding) in [per_thread, in_pieces].into_iter().enumerate() {
            sandbox.record_unchecked(&log, &Encoding { kept_from, ..encoding });
            seed("perf_data", &format!("{name}{index}"), &sandbox.read("perf.data")[8..]);
        }
    }
}

/// One of XRay's buffers in the form that its target takes: a thread, the clock, and calls in and out.
fn xray_buffer(tid: u8) -> Vec<u8> {
    let metadata = |head: &[u8]| [head, &[0; 16][head.len()..]].concat();
    let calls = [0x10, 0x20, 0x24, 0x30, 0x32, 0x12].map(|head| [head, 0, 0, 0, 9, 0, 0, 0]);
    let mut buffer = [&metadata(&[1, tid]), &metadata(&[5, 0, 0, tid]), calls.as_flattened()].concat();
    let length = buffer.len() as u8;
    buffer.resize(255, 0);
    [buffer, vec![length]].concat()
}

/// The notes of a module in the form that `own_process` takes: two program headers, and a build id where they point.
fn note_segments() -> Vec<u8> {
    let note = [BUILD_ID_NOTE, &[7; 20]].concat();
    let header = [0, 0, 0, 0, 0, note.len() as u64, 4].map(u64::to_le_bytes);
    [&[0], header.as_flattened(), header.as_flattened(), &note].concat()
}

fn main() {
    let sandbox = Sandbox::new();
    sandbox.run("rm -rf $ROOT/fuzz/{specimens,pythons}");
    libc_without_debug_file(&sandbox);
    SPECIMENS.iter().for_each(|&each| specimen(&sandbox, each));
    // The first release's core has a ring for every key of a layout.
    sandbox.run(
        "mkdir $ROOT/fuzz/specimens/released; cd $ROOT/fuzz/specimens/released; v1=$DATA/formats/v1
         zstd -qd $v1/core.zst -o core; zstd -qd $v1/server.zst -o program; cp $v1/layouts/* .",
    );
    for path in sandbox.run("ls $ROOT/fuzz/specimens/*/*.toml").lines() {
        let name = path.rsplit('/').next().unwrap();
        (0..3)
            .for_each(|core| seed("layout", &format!("{core}{name}"), &[vec![core], fs::read(path).unwrap()].concat()));
    }
    for path in sandbox.run("find $DATA/formats -name '*.ctb'").lines() {
        seed_bundle(&path.rsplit("formats/").next().unwrap().replace('/', "-"), &fs::read(path).unwrap());
    }
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..=SPECIMENS.len() as u8 {
        let edits: Vec<u8> = [index].into_iter().chain((0..6 * 16).map(|_| random.u8(..))).collect();
        ["memory", "program", "ring"].into_iter().for_each(|target| seed(target, &index.to_string(), &edits));
    }
    for (index, (parser, text)) in TEXTS.iter().enumerate() {
        seed("texts", &index.to_string(), &[&[*parser], text.as_bytes()].concat());
    }
    let settings = "\0CORETRACE_RING_SIZE=4KiB\0CORETRACE_BUDGET=0.5%\0CORETRACE_DIR=x\0CORETRACE_SLOW_US=9\0\
                    LD_PRELOAD=/a/libcoretrace-record.so:b.so";
    for (index, text) in
        [settings, "\x01\u{feff}parse # a\r\n  other.cold\n", "\x02/lib/libz.so\0lib*/!lib?.so"].iter().enumerate()
    {
        seed("recorder", &index.to_string(), text.as_bytes());
    }
    seed("own_process", "notes", &note_segments());
    seed("own_process", "maps", b"\x011000-7ffffffff000 rw-p 00000000 00:00 0 [heap]\n");
    seed("own_process", "offsets", b"\x02monotonic -5 100\nboottime 0 0\n");
    seed("xray", "threads", &[xray_buffer(1), xray_buffer(2), xray_buffer(1)].concat());
    traces(&sandbox);
    pythons(&sandbox);
}
