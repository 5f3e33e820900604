//! The preloaded library fits any program's C library, and any child that the program starts.

use crate::harness::{Sandbox, assert_mentions, glibc, text};

const WAYS: [&str; 3] = ["coretrace run --", "coretrace record --", "coretrace run --record --"];

/// Returns what the command prints on both streams, which must be the same in every way of running it.
#[track_caller]
fn unchanged(sandbox: &Sandbox, command: &str) -> String {
    let plain = sandbox.run(&format!("{command} 2>&1"));
    for way in WAYS {
        assert_eq!(sandbox.run(&format!("{way} {command} 2>&1")), plain, "{way} {command}");
    }
    plain
}

#[test]
fn the_library_asks_the_loader_for_no_function_of_libc() {
    let sandbox = Sandbox::new();
    let library = "$(coretrace record -- printenv LD_PRELOAD)";
    assert_eq!(sandbox.run(&format!("readelf -dW {library} | awk '/NEEDED|VERNEED/'")), "");
    let imports = sandbox.run(&format!("nm -D --undefined-only {library}"));
    assert_mentions(&imports, &["environ"]);
    for (kind, name) in imports.lines().map(|line| line.trim().split_once(' ').unwrap()) {
        let is_variable = ["environ", "_r_debug", "__libc_single_threaded"].contains(&name);
        let is_never_called = name == "seccomp_load";
        let is_sanitizers = ["__sanitizer_", "__asan_", "__tsan_"].iter().any(|prefix| name.starts_with(prefix));
        assert!(kind == "w" && (is_variable || is_never_called || is_sanitizers), "{kind} {name}");
    }
}

#[test]
fn a_program_with_a_glibc_of_its_own_runs_and_is_recorded() {
    let sandbox = Sandbox::new();
    let oldest = glibc::OLDEST;
    // Before glibc 2.34, libpthread comes either at start-up or with the plugin.
    for flags in [oldest, &format!("{oldest} -Wl,--no-as-needed -pthread"), glibc::CURRENT] {
        sandbox
            .run(&format!("gcc -O2 -g {flags} -DPLUGIN -fPIC -shared -pthread $DATA/record/any_glibc.c -o plugin.so"));
        sandbox.run(&format!("gcc -O2 -g $DATA/record/any_glibc.c {flags} -ldl -o program"));
        assert_eq!(unchanged(&sandbox, "./program"), "default handler\njumped\n300 threads\nchild 7\n", "{flags}");
        assert_mentions(&text(&sandbox.attempt("coretrace run -- ./program crash").stdout), &["SIGSEGV in use_block"]);
        let report = text(&sandbox.attempt("coretrace run --record -- ./program crash").stdout);
        assert_mentions(&report, &["Cause: use after free", "freed by drop_block"]);
    }
}

#[test]
fn a_faked_clock_starts_undisturbed_and_does_not_date_the_crash() {
    let sandbox = Sandbox::with_program("gcc", "record/moved_fault.c");
    sandbox
        .run("gcc -O2 -shared -fPIC $DATA/record/fake_clock.c -o fake.so; gcc -g $DATA/record/moved_fault.c -o plain");
    sandbox.write("faked", "LD_PRELOAD=\"$LD_PRELOAD $PWD/fake.so\" FAKE_NOW=981173106 exec \"$@\"");
    assert_eq!(unchanged(&sandbox, "sh faked date -u +%F"), "2001-02-03\n");
    for (way, program) in [("", "./program"), ("coretrace record --", "./plain")] {
        let before = sandbox.run("date -u +%F");
        sandbox.crash(&format!("{way} sh faked {program}"));
        let report = sandbox.run("TZ=UTC coretrace extract core");
        let after = sandbox.run("date -u +%F");
        assert!(report.contains(before.trim()) || report.contains(after.trim()), "{report}");
    }
}

#[test]
fn make_can_add_to_the_preloads() {
    let sandbox = Sandbox::new();
    sandbox.run("echo 'int shim;' | gcc -shared -fPIC -x c - -o shim.so");
    sandbox.write("Makefile", "export LD_PRELOAD += $(CURDIR)/shim.so\ncheck:\n\t@/bin/echo ok\n");
    assert_eq!(unchanged(&sandbox, "make -s check"), "ok\n");
    assert_eq!(unchanged(&sandbox, "sh -c 'eval \"LD_PRELOAD=\\\"$LD_PRELOAD\\\" make -s check\"'"), "ok\n");
}

#[test]
fn children_with_other_loaders_are_undisturbed_however_they_are_started() {
    let sandbox = Sandbox::new();
    sandbox.write("32.s", ".globl _start\n_start: mov $1, %eax\n xor %ebx, %ebx\n int $0x80\n");
    sandbox.run(&format!(
        "gcc -m32 -nostdlib -pie 32.s -o 32; readelf -l 32 | grep ld-linux.so.2
         echo 'int main(void) {{ return 0; }}' | musl-gcc -x c - -o musl
         gcc -O2 $DATA/record/starts.c {} -o starts
         gcc -O2 -static $DATA/record/starts.c -o static",
        glibc::CURRENT
    ));
    for child in ["./32", "./musl"] {
        let ways = "execv execl execve execveat syscall posix_spawn pidfd_spawn system";
        let script = format!("for way in {ways}; do ./starts $way {child} || echo $way; done; ./static execv {child}");
        assert_eq!(unchanged(&sandbox, &format!("sh -c '{script}'")), "");
    }
    // An exec that the library does not see passes on its plain path, which musl's loader does load.
    assert_eq!(sandbox.run("LD_PRELOAD=$(coretrace record -- printenv LD_PRELOAD) ./musl 2>&1"), "");
}

#[test]
fn no_form_of_exec_is_taken_for_a_death() {
    let sandbox = Sandbox::with_program("gcc", "record/starts.c");
    sandbox.run("mkdir rings; gcc -O2 $DATA/record/starts.c -o plain");
    for program in ["./program", "coretrace record -- ./plain"] {
        for way in ["execv", "execveat", "syscall"] {
            assert_eq!(sandbox.run(&format!("CORETRACE_DIR=rings {program} {way} /bin/true; ls rings")), "", "{way}");
        }
    }
}

#[test]
fn a_module_with_a_marked_plt_is_watched() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -g $DATA/record/marked_plt.c -o program; python3 $ROOT/tests/tools/mark_plt.py program");
    assert_eq!(unchanged(&sandbox, "./program"), "default\ndone\n");
    let report = text(&sandbox.attempt("coretrace run --record -- ./program crash").stdout);
    assert_mentions(&report, &["Cause: use after free"]);
}
