//! Makes what the fuzz targets start from, out of real crashes. `fuzz/corpus` gets a folder of seeds for each
//! target, `fuzz/specimens` and `fuzz/pythons` the crashes that targets edit, and `fuzz/files` what seeds refer to.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "suite/harness/mod.rs"]
mod harness;

use std::fs;

use harness::pt::{Encoding, Timing};
use harness::{ROOT, Sandbox};

const XRAY: &str = "clang++-19 -fxray-instrument -fxray-instruction-threshold=1";
/// funtrace's hooks are compiled apart, or they would call themselves until the stack overflows.
const FUNTRACE: &str =
    "g++ -O1 -g -c $DATA/funtrace/stand_in.cpp; g++ -fprofile -mfentry -minstrument-return=call stand_in.o";
const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";

const RECORDED: &str = "coretrace record --";
const GUARDED: &str = "coretrace record --guard=all --";
const ABORTED_FROM_OUTSIDE: &str = r#"sh -c '(sleep 2; kill -ABRT $$) & exec coretrace record -- "$@"' sh"#;

/// A name, a compiler, a source under testdata, what comes before the program, and its arguments.
///
/// Few are built with `coretrace cc`. The recorder that it links in has ten times their own code, and each input would
/// search all of that for stores.
const SPECIMENS: &[[&str; 5]] = &[
    ["freed", "gcc", "history/heap.c", RECORDED, "other_thread"],
    ["freed_twice", "gcc -gdwarf-4", "history/heap.c", RECORDED, "twice"],
    ["overwritten", "clang", "history/heap.c", RECORDED, "counted_after_free"],
    ["guarded", "gcc", "history/heap.c", GUARDED, "long_ago"],
    ["overflowed", "gcc", "history/damage.c", RECORDED, "in_threads_arena"],
    ["cached_link", "gcc", "history/damage.c", RECORDED, "cached_link"],
    ["fast_link", "gcc -gz", "history/damage.c", "", "fast_link"],
    ["unsorted", "gcc -gsplit-dwarf", "history/damage.c", "", "text_into_unsorted"],
    ["plausible_size", "clang", "history/damage.c", "", "plausible_size"],
    ["freed_inside", "gcc", "history/damage.c", "", "inside"],
    ["cleared", "gcc", "history/fields.c", RECORDED, "shown_by_a_free"],
    ["raced", "g++", "history/members.cpp", RECORDED, "two_locks"],
    ["failed_call", "gcc", "history/calls.c", RECORDED, "stream"],
    ["thrown", "g++", "history/objects.cpp", RECORDED, "through_future"],
    ["hung", "gcc", "history/hangs.c", ABORTED_FROM_OUTSIDE, "early_return"],
    ["panicked", "rustc -C panic=abort -C lto -C strip=debuginfo", "programs/panics.rs", "", "index"],
    ["values", "g++", "programs/values.cpp", "", ""],
    ["handled", "gcc", "programs/bad_operands.c", RECORDED, "handled"],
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
    (6, "<&mut [u8] as core::fmt::Write>::write_str\n/usr/src/rustc-1.85.0/lib.rs"),
    (7, "subdirs(\"a\")\n  add_test([=[reads [big] files]=] \"/b/my \\\"test\" bare)\n"),
    (8, "allocated\0three words of 8 bytes.."),
    (8, "/dev/shm/x/12.ctr\0"),
    (9, "\x01\0\x01\0\x01\x04\x10\x05\x20\0"),
    (10, "coretrace\0extract\0core\0--last=5ms\0--max-calls=all\0--substitute-path=a=b\0-oout.html"),
    (10, "coretrace\0run\0--timeout=2\0--record\0--budget=1%\0--module=lib*\0--guard=a.ctb\0--\0true"),
];

const RECORDERS_TEXTS: &[&str] = &[
    "\0CORETRACE_RING_SIZE=4KiB\0CORETRACE_BUDGET=0.5%\0CORETRACE_DIR=x\0CORETRACE_SLOW_US=9\0\
     LD_PRELOAD=/a/libcoretrace-record.so:b.so",
    "\x01\u{feff}parse # a\r\n  other.cold\n",
    "\x02/lib/libz.so\0lib*/!lib?.so",
    "\x04server\0--key=a1b2c3d4e5\0A_NAME_LONGER_THAN_ITS_VALUE=a1b2c3d4e5",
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
    let level = if source.ends_with(".rs") { "-O" } else { "-O2" };
    sandbox.run(&format!("mkdir -p {folder}; {compiler} {level} -g $DATA/{source} -o {folder}/program"));
    sandbox.crash(&format!(
        "env LD_LIBRARY_PATH=$ROOT/fuzz/files CORETRACE_RING_SIZE=4K {before} {folder}/program {arguments}"
    ));
    let layout = format!("$ROOT/docs/examples/{name}.toml");
    sandbox.run(&format!("cp core {folder}; test ! -e {layout} || cp {layout} {folder}"));
    sandbox.run("coretrace extract core --bundle-values -o out.ctb -o out.raw");
    seed_bundle(name, &sandbox.read("out.ctb"));
    seed("funtrace_raw", name, &sandbox.read("out.raw")[8..]);
    // The notes and the first segments are what the core's own parser reads. `memory` edits the rest.
    seed("core", name, &sandbox.read("core")[..1 << 16]);
}

/// qemu writes the guest's core itself, and the filter keeps the kernel's core of qemu small.
fn specimen_of_aarch64(sandbox: &Sandbox) {
    sandbox.run(
        "mkdir $ROOT/fuzz/specimens/aarch64; cd $ROOT/fuzz/specimens/aarch64
         aarch64-linux-gnu-gcc -O2 -g $DATA/history/calls.c -o program
         ulimit -c unlimited; echo 0 >/proc/self/coredump_filter
         qemu-aarch64 -s 262144 -L /usr/aarch64-linux-gnu ./program stream || true
         rm -f core core.*; mv qemu_program_*.core core",
    );
}

/// The specimens run on a C library with another build id. Its debug file would take most of the time of every input.
fn libc_without_debug_file(sandbox: &Sandbox) {
    let mut libc = fs::read(sandbox.run("gcc -print-file-name=libc.so.6").trim()).unwrap();
    let note = libc.windows(BUILD_ID_NOTE.len()).position(|bytes| bytes == BUILD_ID_NOTE).unwrap();
    libc[note + BUILD_ID_NOTE.len()] ^= 1;
    fs::write(format!("{ROOT}/fuzz/files/libc.so.6"), libc).unwrap();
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
        let program = format!("{ROOT}/fuzz/files/{name}");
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

/// A snapshot with one thread and the scheduler's events, less the tag that the `funtrace_raw` target puts before it.
fn scheduled_snapshot() -> Vec<u8> {
    let chunk = |tag: &[u8], content: &[u8]| [tag, &content.len().to_le_bytes(), content].concat();
    let events = "a-7 [001] d..2. 20: sched_switch: prev_comm=a prev_pid=7 prev_prio=1 prev_state=S ==> next_comm=b \
                  next_pid=8 next_prio=1\nb-8 [001] d..2. 30: sched_waking: comm=a pid=7 prio=1\n";
    [
        chunk(b"", b"1000-2000 r-xp 00000000 00:00 0 /a\n"),
        chunk(b"FUNTRACE", &1_000_000_000u64.to_le_bytes()),
        chunk(b"THREADID", [7, 7, 0, 0].map(u64::to_le_bytes).as_flattened()),
        chunk(b"TRACEBUF", [0x1000, 10, 1 << 63 | 0x1000, 40].map(u64::to_le_bytes).as_flattened()),
        chunk(b"FTRACETX", events.as_bytes()),
        chunk(b"ENDTRACE", b""),
    ]
    .concat()
}

/// The notes of a module in the form that `own_process` takes: two program headers, and a build id where they point.
fn note_segments() -> Vec<u8> {
    let note = [BUILD_ID_NOTE, &[7; 20]].concat();
    let header = [0, 0, 0, 0, 0, note.len() as u64, 4].map(u64::to_le_bytes);
    [&[0], header.as_flattened(), header.as_flattened(), &note].concat()
}

fn main() {
    let sandbox = Sandbox::new();
    sandbox.run("rm -rf $ROOT/fuzz/{specimens,pythons}; mkdir -p $ROOT/fuzz/files");
    libc_without_debug_file(&sandbox);
    SPECIMENS.iter().for_each(|&each| specimen(&sandbox, each));
    specimen_of_aarch64(&sandbox);
    // This core has a ring for every key of a layout.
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
    for index in 0..SPECIMENS.len() as u8 + 2 {
        let edits: Vec<u8> = [index].into_iter().chain((0..6 * 4).map(|_| random.u8(..))).collect();
        ["memory", "program", "heap", "ring"].into_iter().for_each(|target| seed(target, &index.to_string(), &edits));
    }
    for (index, (parser, text)) in TEXTS.iter().enumerate() {
        seed("texts", &index.to_string(), &[&[*parser], text.as_bytes()].concat());
    }
    for (index, text) in RECORDERS_TEXTS.iter().enumerate() {
        seed("recorder", &index.to_string(), text.as_bytes());
    }
    sandbox.run("echo 'int main(void) { return 0; }' | gcc -xc -c - -o module.o");
    seed("recorder", "module", &[vec![5], sandbox.read("module.o")].concat());
    seed("funtrace_raw", "scheduled", &scheduled_snapshot());
    seed("own_process", "notes", &note_segments());
    seed("own_process", "maps", b"\x011000-7ffffffff000 rw-p 00000000 00:00 0 [heap]\n");
    seed("own_process", "offsets", b"\x02monotonic -5 100\nboottime 0 0\n");
    seed("xray", "threads", &[xray_buffer(1), xray_buffer(2), xray_buffer(1)].concat());
    traces(&sandbox);
    pythons(&sandbox);
}
