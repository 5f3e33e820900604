//! Which frame is blamed, and which crashes share a signature.

use serde_json::Value;

use crate::harness::{Sandbox, assert_mentions, text};

const SOURCE: &str = "$DATA/programs/two_crashes.c";

/// The text from which the signature is hashed, such as `SIGSEGV in parse < serve < main`.
fn signature(sandbox: &Sandbox, command: &str) -> String {
    sandbox.crash(command);
    signature_of_core(sandbox)
}

fn signature_of_core(sandbox: &Sandbox) -> String {
    let printed = sandbox
        .run("mkdir -p found; mv core found; coretrace ci found --full --search-dir . --out out; mv found/core .");
    let line = printed.lines().find_map(|line| line.trim_start().strip_prefix("1 × "));
    line.unwrap_or_else(|| panic!("{printed}")).rsplit_once(" [").unwrap().0.into()
}

#[test]
fn a_library_is_blamed_with_or_without_its_sources_and_debug_information() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "void serve(char **); int main(int count, char **words) { serve(words); return count; }");
    sandbox.run(&format!(
        "cp {SOURCE} lib.c; gcc -O2 -g -DLIBRARY -shared -fPIC lib.c -o libapp.so; gcc -O2 -g main.c ./libapp.so -o program"
    ));
    for (step, has_line) in [("true", true), ("rm lib.c", true), ("strip -g libapp.so", false)] {
        sandbox.run(step);
        assert_eq!(signature(&sandbox, "./program parse fault"), "SIGSEGV in parse < serve < main", "{step}");
        assert_eq!(signature(&sandbox, "./program commit abort"), "SIGABRT in commit < serve < main", "{step}");
        assert_eq!(sandbox.run("coretrace extract core -o tree.txt").contains("lib.c:18 in commit"), has_line);
        let annotated = sandbox.run("GITHUB_ACTIONS=true GITHUB_WORKSPACE=$PWD coretrace ci --out out");
        assert!(!annotated.contains("file=main.c"), "{annotated}");
    }
}

#[test]
fn a_distributions_library_passes_the_blame_to_its_caller() {
    let sandbox = Sandbox::new();
    sandbox
        .write("main.c", "long adler32(long, char *, int); int main(void) { return adler32(1, (char *)8, 99) + 1; }");
    sandbox.run("gcc -O2 -g main.c -l:libz.so.1 -o program");
    assert_eq!(signature(&sandbox, "./program"), "SIGSEGV in main");
}

#[test]
fn a_c_library_or_a_sanitizer_is_passed_over_however_it_is_linked() {
    let in_glibc = [("abort", "SIGABRT"), ("assert", "SIGABRT"), ("strlen", "SIGSEGV"), ("free", "SIGABRT")];
    for (compiler, deaths) in [
        ("gcc", &in_glibc[..]),
        ("gcc -static", &in_glibc),
        ("coretrace cc musl-gcc", &in_glibc[..3]),
        ("coretrace cc musl-gcc -static", &in_glibc[..3]),
        ("gcc -fsanitize=address", &in_glibc[3..]),
        ("clang -fsanitize=address", &in_glibc[3..]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{compiler} -O2 {SOURCE} -o program"));
        for (how, signal) in deaths {
            let command =
                format!("env ASAN_OPTIONS=abort_on_error=1:disable_coredump=0:symbolize=0 ./program commit {how}");
            assert_eq!(
                signature(&sandbox, &command),
                format!("{signal} in commit < serve < main"),
                "{compiler}: {how}"
            );
        }
    }
}

#[test]
fn the_cxx_runtimes_are_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.cpp",
        "#include <vector>
         namespace core { __attribute__((noinline)) int pick(std::vector<int> &all) { return all.at(7) + 1; } }
         int main() { std::vector<int> all; return core::pick(all) + 1; }",
    );
    for compiler in
        ["g++", "g++ -static", "g++ -static-libstdc++", "clang++ -stdlib=libc++", "clang++ -stdlib=libc++ -static"]
    {
        sandbox.run(&format!("{compiler} -O1 main.cpp -o program"));
        let found = signature(&sandbox, "./program");
        assert!(found.starts_with("SIGABRT in core::pick(") && found.ends_with(" < main"), "{compiler}: {found}");
    }
}

#[test]
fn rust_panics_differ_without_debug_information_and_without_symbols() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.rs",
        "#[inline(never)] fn pick(all: &[u32], index: usize) -> u32 { all[index] }
         #[inline(never)] fn head(all: &[u32], index: usize) -> u32 { all[..index].len() as u32 + 7 }
         fn main() { let n = std::env::args().count(); let all = vec![1; n];
                     println!(\"{}\", if n > 1 { pick(&all, n + 5) } else { head(&all, n + 5) }); }",
    );
    for options in ["-O", "-C opt-level=0"] {
        sandbox.run(&format!("rustc {options} -C panic=abort -C strip=debuginfo main.rs -o program"));
        assert!(signature(&sandbox, "./program pick").starts_with("SIGABRT in main::pick < main::main"), "{options}");
        assert!(signature(&sandbox, "./program").starts_with("SIGABRT in main::head < main::main"), "{options}");
    }
    sandbox.run("strip program");
    let [first, again, other] = ["pick", "pick", ""].map(|which| signature(&sandbox, &format!("./program {which}")));
    assert!(first == again && first != other, "{first}\n{again}\n{other}");
}

#[test]
fn gos_runtime_is_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "inner.c",
        "#include \"scenario.h\"\nFN void poke(void) { FAULT(); }\nvoid crash_in_c(void) { poke(); WORK(); }",
    );
    sandbox.run(
        "cp $DATA/programs/under_go.go .; echo 'module app' >go.mod
         CC='coretrace cc gcc' GOCACHE=$XDG_CACHE_HOME/go GOFLAGS=-buildvcs=false GOPROXY=off go build -o program",
    );
    let of = |arguments: &str| signature(&sandbox, &format!("env GOTRACEBACK=crash ./program {arguments}"));
    assert_eq!(of(""), "SIGABRT in poke < crash_in_c");
    assert_mentions(&sandbox.run("coretrace extract core -o tree.txt"), &["inner.c:2 in poke"]);
    assert_mentions(&of("load"), &[" in main.load < main.main"]);
    assert_mentions(&of("and store"), &[" in main.store < main.main"]);
}

#[test]
fn a_handler_that_reports_an_abort_is_not_blamed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
         FN void report(int number) { signal(number, SIG_DFL); raise(number); WORK(); }
         FN void give_up(void) { abort(); }
         int main(void) { sigaction(SIGABRT, &(struct sigaction){.sa_handler = report, .sa_flags = SA_NODEFER}, 0); give_up(); }",
    );
    sandbox.run("gcc -O2 -g main.c -o program");
    assert_eq!(signature(&sandbox, "./program"), "SIGABRT in give_up < main");
}

#[test]
fn look_alikes_of_runtime_code_are_the_programs_own() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
         FN void _parse(void) { FAULT(); }
         FN void __wrap_open(void) { FAULT(); }
         FN void number(void) { sink = atoi((char *)nowhere); }
         FN void log_crash(int signal) { FAULT(); }
         FN void huge(void) { volatile char frame[1 << 24]; frame[0] = 1; }
         int main(int count, char **words) {
             if (count == 1) _parse();
             if (count == 2) __wrap_open();
             if (count == 3) number();
             if (count == 4) signal(SIGUSR1, log_crash), raise(SIGUSR1);
             huge();
             return 1;
         }",
    );
    for options in ["-g", "-g -static", "-static"] {
        sandbox.run(&format!("gcc -O2 -w {options} main.c -o program"));
        for (count, name) in
            ["_parse < main", "__wrap_open < main", "number < main", "log_crash <", "huge < main"].iter().enumerate()
        {
            let found = signature(&sandbox, &format!("prlimit --stack=1000000 ./program {}", "x ".repeat(count)));
            assert!(found.starts_with(&format!("SIGSEGV in {name}")), "{options}: {found}");
        }
    }
}

/// A user's list of expected crashes holds these.
#[test]
fn signatures_of_the_first_release_stay() {
    for (scenario, text) in [
        ("null_write.c", "SIGSEGV in store < save < main"),
        ("named_thread.c", "SIGSEGV in flush < flusher < start_thread < clone3"),
    ] {
        let sandbox = Sandbox::with_core("gcc", &format!("scenarios/{scenario}"));
        let found = signature_of_core(&sandbox);
        assert_eq!(found.trim_end_matches('3').replace("__clone", "clone"), text.trim_end_matches('3'));
        assert_eq!(
            sandbox.extract().report["signature"],
            Value::from(format!("{:08x}", crc32fast::hash(found.as_bytes())))
        );
    }
}

#[test]
fn no_linkers_plt_entry_is_taken_for_a_function() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
         int **volatile block;
         FN void expire(void) { free(block); WORK(); }
         int main(void) { block = malloc(32); expire(); return **block; }",
    );
    for options in ["-fuse-ld=mold", "-fuse-ld=mold -fcf-protection -Wl,-z,now", "-fuse-ld=lld"] {
        sandbox.run(&format!("gcc -O2 -g -w {options} main.c -o program"));
        let printed = text(&sandbox.attempt("coretrace run --record -- ./program 2>&1").stdout);
        assert!(printed.contains("freed by expire") && !printed.contains("$plt"), "{options}: {printed}");
    }
}

/// The text of the signature of the one death under `coretrace run`.
fn signature_under_run(sandbox: &Sandbox, arguments: &str) -> String {
    let printed = text(&sandbox.attempt(&format!("coretrace run {arguments} 2>&1")).stdout);
    let line = printed.lines().find_map(|line| line.strip_prefix("==== signature "));
    line.unwrap_or_else(|| panic!("{printed}")).split_once(": ").unwrap().1.into()
}

fn assert_signed_with_or_without_recorder(sandbox: &Sandbox, command: &str, expected: &str) {
    for option in ["", "--record"] {
        assert_eq!(signature_under_run(sandbox, &format!("{option} -- {command}")), expected, "{option}");
    }
}

#[test]
fn recording_a_distributions_library_does_not_move_the_blame_into_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.cpp",
        "#include <glog/logging.h>
         __attribute__((noinline)) void reserve(int n) { CHECK_LT(n, 0); }
         __attribute__((noinline)) void join_peer(int n) { CHECK_EQ(n, 0); }
         int main(int count, char **) { count > 1 ? join_peer(count) : reserve(count); }",
    );
    sandbox.run("g++ -O1 -g main.cpp -o program -lglog");
    assert_signed_with_or_without_recorder(&sandbox, "./program", "SIGABRT in reserve(int) < main");
    assert_signed_with_or_without_recorder(&sandbox, "./program join", "SIGABRT in join_peer(int) < main");
}

#[test]
fn tail_calls_that_only_a_recorder_sees_are_in_no_signature() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
         #include <string.h>
         FN void leaf(void) { FAULT(); WORK(); }
         FN void relay(void) { WORK(); leaf(); }
         FN int compare(const void *a, const void *b) { WORK(); return strcmp((char *)nowhere, b); }
         int main(int count, char **words) { count > 1 ? qsort(words, 2, 8, compare) : relay(); return 1; }",
    );
    sandbox.run("gcc -O2 -g -w main.c -o program");
    assert_signed_with_or_without_recorder(&sandbox, "./program", "SIGSEGV in leaf < main");
    assert_signed_with_or_without_recorder(&sandbox, "./program sort", "SIGSEGV in main");

    sandbox.run("coretrace cc gcc -O2 -g -w -fsanitize=address main.c -o program");
    assert_mentions(&signature_under_run(&sandbox, "-- ./program"), &[" in leaf < main"]);
}

#[test]
fn a_process_that_another_kills_is_signed_by_all_of_its_threads() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "#include \"scenario.h\"
         #include <pthread.h>
         #include <unistd.h>
         #include <sys/eventfd.h>
         FN void *reads(void *unused) { read(eventfd(0, 0), &unused, 8); WORK(); return 0; }
         FN void *sleeps(void *unused) { sleep(999); WORK(); return 0; }
         FN void *resigns(void *unused) { kill(getpid(), SIGABRT); pause(); return 0; }
         int main(int count, char **words) {
             pthread_t test;
             pthread_create(&test, 0, count == 1 ? reads : count == 2 ? sleeps : resigns, 0);
             pthread_join(test, 0);
             return 1;
         }",
    );
    sandbox.run("gcc -O2 -g -w -pthread main.c -o program");
    // `run` reads no victim that is younger than 250 ms.
    sandbox.write(
        "runner",
        r#"./program $2 &
           until [ "$(cat /proc/$!/task/*/stat | grep -c '(program) S')" = 2 ] && [ $(ps -o etimes= -p $!) -ge 1 ]
           do sleep 0.05; done
           kill -s $1 $!; wait; exit 1"#,
    );
    for (arguments, parts) in
        [("TERM", ["SIGTERM in main;", "SIGTERM in reads <"]), ("ABRT x", ["SIGABRT in main;", "SIGABRT in sleeps <"])]
    {
        assert_mentions(&signature_under_run(&sandbox, &format!("-- sh runner {arguments}")), &parts);
    }
    assert!(!signature_under_run(&sandbox, "-- ./program x x").contains(';'));
}

#[test]
fn panics_differ_under_a_distributions_rustc() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.rs",
        "#[inline(never)] fn first(count: usize) { panic!(\"first {count}\") }
         #[inline(never)] fn second(count: usize) { \"é\".split_at(count); }
         fn main() { let count = std::env::args().count(); if count > 1 { first(count) } else { second(count) } }",
    );
    // Gives the library's sources the folder that Debian gives them, padded to the same length.
    sandbox.run(
        "rustc -g -C panic=abort -C symbol-mangling-version=v0 -A warnings main.rs -o program
         LC_ALL=C sed -i -E 's#/rustc/[0-9a-f]{40}#/usr/src/rustc-1.85.0/././././././././././././.#g' program",
    );
    for step in ["true", "strip -g program"] {
        sandbox.run(step);
        assert_mentions(&signature(&sandbox, "./program x"), &["SIGABRT in main::first < main::main"]);
        assert_mentions(&signature(&sandbox, "./program"), &["SIGABRT in main::second < main::main"]);
    }
}
