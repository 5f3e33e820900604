//! `coretrace cc --wrappers` under the build systems that need it, and ccache on either side.

use crate::harness::{Sandbox, assert_mentions};

const MAIN: &str = "#include <coretrace.h>\n#ifndef CORETRACE\n#include <not_there>\n#endif\n";

#[test]
fn cmake_scans_cxx_modules_with_clang() {
    let sandbox = Sandbox::new();
    sandbox.write("work.cppm", "export module work;\nexport extern \"C\" void work() { *(volatile int *)8 = 1; }\n");
    sandbox.write("main.cpp", format!("{MAIN}#include <cstddef>\nimport work;\nint main() {{ work(); }}\n"));
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.28)\nproject(p CXX)\nset(CMAKE_CXX_STANDARD 20)\n\
         add_executable(program main.cpp)\ntarget_sources(program PRIVATE FILE_SET CXX_MODULES FILES work.cppm)\n",
    );
    sandbox.run(
        "coretrace cc --wrappers 'my wrappers' clang++-19; PATH=$ROOT/target/test-tools/cmake/data/bin:$PATH
         export CCACHE_DIR=$PWD/cache
         CXX=\"$PWD/my wrappers/clang++-19\" cmake -G Ninja -B build -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
         ninja -C build; cp build/program .",
    );
    sandbox.crash("./program");
    assert_eq!(sandbox.extract().trees(), ["main(work)"]);
}

#[test]
fn meson_in_a_bare_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", format!("{MAIN}void plugin_run(int);\nint main(void) {{ plugin_run(1); }}\n"));
    sandbox.write(
        "meson.build",
        "project('p', 'c')\nplugin = shared_library('plugin', 'plugin.c', c_args: '-DNAME=work')\n\
         executable('program', 'main.c', link_with: plugin)\n",
    );
    // As in Bazel's sandbox, coretrace is not on the PATH and has no cache.
    let headers = sandbox.run(
        "cp $DATA/programs/plugin.c .; coretrace cc --wrappers traced gcc
         bare='env -i PATH=/usr/bin:/bin XDG_CACHE_HOME=/dev/null'
         $bare CC=$PWD/traced/gcc meson setup build >&2; $bare CPATH=$CPATH ninja -C build >&2; ln -s build/program .
         ninja -C build -t deps; $bare traced/gcc -Wl,--trace main.c build/libplugin.so",
    );
    assert_mentions(&headers, &["/traced/recorder/include-", "/traced/recorder/recorder-"]);
    sandbox.crash("./program");
    assert_eq!(sandbox.extract().trees(), ["main(plugin_run(work))"]);
}

#[test]
fn ccache_never_returns_another_compilers_object() {
    let sandbox = Sandbox::new();
    // ccache does not trust a file that is only just written.
    sandbox.run("echo 'int f(void) { return 1; }' >a.c; touch -d yesterday a.c; mkdir bin; ln -s /usr/bin/gcc bin/cc");
    let setting =
        "export PATH=$PWD/bin:$PATH CCACHE_DIR=$PWD/cache CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime";
    sandbox.run(&format!("{setting}; coretrace cc --wrappers plain cc; coretrace cc --wrappers cached ccache cc"));
    for command in ["ccache coretrace cc cc", "ccache plain/cc", "coretrace cc ccache cc", "cached/cc"] {
        sandbox.run("rm -rf cache");
        for (compiler, hook) in [("gcc", "__fentry__"), ("clang", "__cyg_profile_func_enter"), ("gcc", "__fentry__")] {
            let symbols =
                sandbox.run(&format!("{setting}; ln -sf /usr/bin/{compiler} bin/cc; {command} -c a.c; nm a.o"));
            assert!(symbols.contains(hook), "{command} with {compiler}: {symbols}");
        }
        let hits = sandbox
            .run(&format!("{setting}; ccache --print-stats | awk '/cache_hit/ {{ n += $2 }} END {{ print n }}'"));
        assert_eq!(hits, "1\n", "{command}");
    }
}

#[test]
fn a_wrapper_replaces_only_a_wrapper() {
    let sandbox = Sandbox::new();
    sandbox.run("coretrace cc --wrappers traced gcc; PATH=$PWD/traced:/usr/lib/ccache:$PATH coretrace cc --marks-only --wrappers traced gcc");
    assert_mentions(&sandbox.run("cat traced/gcc"), &["--marks-only /usr/bin/gcc "]);
    sandbox.write("gcc", "precious");
    assert_mentions(&sandbox.refusal("coretrace cc --wrappers . gcc"), &["not a wrapper", "empty folder"]);
    assert_mentions(&sandbox.refusal("coretrace cc --wrappers traced no-such-cc"), &["no-such-cc", "installed"]);
}
