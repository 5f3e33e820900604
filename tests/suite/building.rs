//! `coretrace cc` and `coretrace recorder`.

use crate::harness::{Sandbox, assert_mentions};

pub const NULL_WRITE: &str = "main(load(parse parse) save(store))";

#[test]
fn every_linker_and_layout() {
    for compiler in [
        "gcc -no-pie",
        "gcc -static",
        "gcc -static-pie",
        "gcc -flto -Wl,--gc-sections",
        "gcc -fuse-ld=gold",
        "gcc -fuse-ld=mold",
        "clang -fuse-ld=lld -Werror -fomit-frame-pointer",
        "clang -fuse-ld=lld -no-pie",
        "clang -fuse-ld=lld -flto",
        "musl-gcc",
        "musl-gcc -static",
    ] {
        let sandbox = Sandbox::with_core(compiler, "scenarios/null_write.c");
        let found = sandbox.extract();
        assert_eq!(
            (found.trees(), &found.stack()[..3]),
            (vec![NULL_WRITE.into()], &["store", "save", "main"][..]),
            "{compiler}"
        );
        assert!(!sandbox.run("readelf -d program").contains("stdc++"));
    }
}

/// Debian's C library is unmarked, and so is any program there. What counts is the object that the link gains.
#[test]
fn the_recorder_is_marked_for_branch_protection() {
    let sandbox = Sandbox::new();
    for (compiler, marks) in [("gcc", "IBT, SHSTK"), ("clang", "IBT, SHSTK"), ("aarch64-linux-gnu-gcc", "BTI, PAC")] {
        let inputs = format!("coretrace cc {compiler} -Wl,--trace $DATA/scenarios/null_write.c");
        assert_mentions(&sandbox.run(&format!("readelf -n $({inputs} | grep /recorder-)")), &[marks]);
    }
}

#[test]
fn a_clean_run_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "echo 'int main(void) { return 0; }' | XDG_CACHE_HOME=/dev/null coretrace cc cc -x c - -o program && ./program",
    );
    assert_eq!(sandbox.run("ls -A"), "program\n");
}

#[test]
fn libraries_share_one_recorder_however_they_are_loaded() {
    let sandbox = Sandbox::new();
    sandbox.write("exports", "{ global: plugin_run; local: *; };");
    sandbox.run(
        "build='-O2 -g -fPIC -shared -Wl,--version-script=exports'
         coretrace cc gcc $build -DNAME=first $DATA/programs/plugin.c -o first.so
         coretrace cc clang $build -DNAME=other $DATA/programs/plugin.c -o other.so",
    );
    for (compiler, tree) in [
        ("gcc", "plugin_run(first) plugin_run(other)"),
        ("coretrace cc gcc", "main(plugin_run(first) plugin_run(other))"),
    ] {
        sandbox.run(&format!("{compiler} -O2 -g $DATA/programs/plugin_host.c -o program"));
        sandbox.crash("./program ./first.so ./other.so");
        let found = sandbox.extract();
        assert_eq!((found.trees(), found.notes()), (vec![tree.into()], vec![]));
    }
}

#[test]
fn libraries_take_no_room_in_static_thread_local_storage() {
    let sandbox = Sandbox::new();
    sandbox.write("large.c", "__thread char large[100000]; char *get_large(void) { return large; }");
    for (compiler, linker) in [("gcc", "bfd"), ("clang", "lld"), ("gcc", "gold"), ("gcc", "mold"), ("musl-gcc", "bfd")]
    {
        sandbox.run(&format!("coretrace cc {compiler} -fuse-ld={linker} -O2 -g -fPIC -shared -DNAME=work $DATA/programs/plugin.c large.c -o large.so"));
        for (wrapper, tree) in [("", "plugin_run(work)"), ("coretrace cc", "main(plugin_run(work))")] {
            sandbox.run(&format!("{wrapper} {compiler} -O2 -g $DATA/programs/plugin_host.c -o program"));
            sandbox.crash("./program ./large.so");
            assert_eq!(sandbox.extract().trees(), [tree], "{compiler} {linker}");
        }
    }
}

#[test]
fn make_cmake_and_autoconf() {
    let sandbox = Sandbox::new();
    sandbox.run("cp $DATA/programs/plugin.c .");
    sandbox.write("main.c", "void plugin_run(int); int main(void) { plugin_run(1); return 0; }");
    sandbox.write("Makefile", "program: main.o libplugin.a\n\t$(CC) $^ -o $@\nlibplugin.a: plugin.o\n\tar rc $@ $^\n");
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(p C CXX)\nadd_library(plugin SHARED plugin.c)\n\
         add_executable(program main.c)\ntarget_link_libraries(program plugin)\n",
    );
    sandbox.write(
        "configure.ac",
        "AC_INIT([p],[1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nAC_CHECK_FUNCS([sigaction no_such_thing])\n\
         AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    );
    sandbox.write("Makefile.am", "bin_PROGRAMS = program\nprogram_SOURCES = main.c plugin.c\n");
    for build in [
        "CC='coretrace cc gcc' make; rm *.o",
        "CC='coretrace cc clang' CXX='coretrace cc g++' cmake -B build; make -C build; cp build/program .",
        "autoreconf -i; CC='coretrace cc gcc' ./configure; make; grep HAVE_SIGACTION Makefile; ! grep HAVE_NO_SUCH Makefile",
    ] {
        sandbox.run(&format!("rm -f program; export CFLAGS='-g -DNAME=work'; {build}"));
        sandbox.crash("./program");
        assert_eq!(sandbox.extract().trees(), ["main(plugin_run(work))"], "{build}");
    }
}

#[test]
fn the_exported_sources_and_flags_are_enough() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "Makefile",
        "include recorder/flags.mk\nprogram:\n\tgcc $(CORETRACE_RECORDER_CFLAGS) -c recorder/*.c recorder/*.S\n\
         \tgcc -O2 -g $(CORETRACE_CFLAGS_GCC) $(DATA)/scenarios/null_write.c *.o $(CORETRACE_LDFLAGS) -o $@\n",
    );
    sandbox.run("coretrace recorder recorder && make");
    sandbox.crash("./program");
    assert_eq!(sandbox.extract().trees(), [NULL_WRITE]);
}

#[test]
fn the_compiler_answers_for_itself() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("coretrace cc gcc --version"), sandbox.run("gcc --version"));
    assert_eq!(sandbox.run("coretrace cc gcc --help"), sandbox.run("gcc --help"));
    assert_eq!(sandbox.attempt("echo broken | coretrace cc gcc -x c -c -").status.code(), Some(1));
    assert_mentions(&sandbox.refusal("coretrace cc no-such-cc a.c"), &["no-such-cc", "installed compiler"]);
    let freestanding = sandbox.attempt("echo 'void _start(void) {}' | coretrace cc gcc -nostdlib -static -x c -");
    assert_mentions(&crate::harness::text(&freestanding.stderr), &["needs a C library"]);
    assert_mentions(&sandbox.refusal("coretrace cc gcc -m32 -c a.c"), &["64-bit"]);
    assert_mentions(&sandbox.refusal("coretrace cc gcc -fsplit-stack -c a.c"), &["-fsplit-stack", "--marks-only"]);
    for allowed in ["--marks-only gcc -fsplit-stack", "gcc -fsplit-stack -fno-split-stack"] {
        sandbox.run(&format!("coretrace cc {allowed} -c $DATA/scenarios/null_write.c"));
    }
}
