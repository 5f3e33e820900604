//! Builds the library that `coretrace record` preloads, so that the machine which runs it needs no compiler.

#[expect(dead_code, reason = "the preloaded library is neither static nor C++")]
#[path = "src/base/wrapped.rs"]
mod wrapped;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

/// The planner's sources count towards the version, since a cached plan is good only for the code that made it.
const INPUTS: [&str; 3] = ["recorder", "src/launch/record", "src/format/patch_plan.rs"];
/// What starts, counts and skips in a module that `coretrace cc` built.
const ONLY_FOR_REBUILT_CODE: [&str; 2] = ["recorder/intercept/start.c", "recorder/intercept/skip.c"];

fn main() -> std::io::Result<()> {
    let entries = INPUTS.into_iter().flat_map(|input| walkdir::WalkDir::new(input).sort_by_file_name());
    let paths = entries.map(|entry| Ok(entry?.into_path())).collect::<std::io::Result<Vec<PathBuf>>>()?;
    let is_source = |path: &&PathBuf| {
        path.extension().is_some_and(|end| end == "c" || end == "S")
            && !ONLY_FOR_REBUILT_CODE.iter().any(|other| path.ends_with(other))
    };
    let library = Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("libcoretrace-record.so");
    let mut build = cc::Build::new();
    build
        .opt_level(2)
        .debug(false)
        .pic(true)
        .warnings(false)
        .define("CORETRACE_PRELOAD", None)
        .files(paths.iter().filter(is_source));
    // A stack protector and _FORTIFY_SOURCE would call into the C library from the hooks.
    build
        .flag("-fno-omit-frame-pointer")
        .flag("-fno-stack-protector")
        .flag("-U_FORTIFY_SOURCE")
        .flag("-fvisibility=hidden");
    build.flag_if_supported("-fcf-protection=full").flag_if_supported("-mbranch-protection=standard");
    let wraps: String = wrapped::WRAPPED.iter().map(|name| format!(",--wrap={name}")).collect();
    let mut link = build.get_compiler().to_command();
    link.args(build.compile_intermediates()).args(["-shared", "-pthread", "-ldl", "-o"]).arg(&library);
    let status = link.arg(format!("-Wl,-z,initfirst,-z,now,-z,nodelete,-z,defs,--build-id{wraps}")).status()?;
    assert!(status.success(), "the preloaded library did not link");

    let mut version = DefaultHasher::new();
    for path in paths.iter().filter(|path| path.is_file()).chain([&library]) {
        std::fs::read(path)?.hash(&mut version);
    }
    println!("cargo::rustc-env=CORETRACE_RECORD_VERSION={:016x}", version.finish());
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed={input}"));
    Ok(())
}
