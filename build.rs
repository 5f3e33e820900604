//! Builds the library that `coretrace record` preloads, so that the machine which runs it needs no compiler, and lists
//! the sources that `coretrace cc` compiles.

#[expect(dead_code, reason = "the preloaded library is neither static nor C++")]
#[path = "src/base/wrapped.rs"]
mod wrapped;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

/// The planner's sources count towards the version, since a cached plan is good only for the code that made it.
const INPUTS: [&str; 3] = ["recorder", "src/launch/record", "src/format/patch_plan.rs"];
/// What starts, counts and skips in a module that `coretrace cc` built.
const ONLY_FOR_REBUILT_CODE: [&str; 2] = ["recorder/intercept/start.c", "recorder/intercept/skip.c"];

/// Whether a rebuilt program links this file, or includes it.
fn is_linked(path: &&PathBuf) -> bool {
    let is_source = path.extension().is_some_and(|end| end == "c" || end == "h" || end == "S");
    is_source && path.starts_with("recorder") && !path.starts_with("recorder/preload")
}

fn hash_of<'a>(files: impl Iterator<Item = &'a PathBuf>) -> std::io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for path in files {
        std::fs::read(path)?.hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// A Rust expression for the file name and text of each source that a rebuilt program links.
fn table_of_sources(paths: &[PathBuf]) -> String {
    let row = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default();
        format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n")
    };
    format!("&[{}]", paths.iter().filter(is_linked).map(row).collect::<String>())
}

/// gdb accepts only a global symbol as the list of recorder/preload/debuggers.c. The linker makes every symbol local that
/// it does not export, and an exported one would take the place of a JIT compiler's own.
fn show_to_debuggers(compiler: &cc::Tool, library: &std::path::Path) -> std::io::Result<()> {
    let objcopy = compiler.to_command().arg("-print-prog-name=objcopy").output()?.stdout;
    let mut command = std::process::Command::new(String::from_utf8_lossy(&objcopy).trim());
    assert!(
        command.arg("--globalize-symbol=__jit_debug_descriptor").arg(library).status()?.success(),
        "objcopy failed"
    );
    Ok(())
}

fn main() -> std::io::Result<()> {
    let entries = INPUTS.into_iter().flat_map(|input| walkdir::WalkDir::new(input).sort_by_file_name());
    let paths = entries.map(|entry| Ok(entry?.into_path())).collect::<std::io::Result<Vec<PathBuf>>>()?;
    let is_source = |path: &&PathBuf| {
        path.extension().is_some_and(|end| end == "c" || end == "S")
            && !ONLY_FOR_REBUILT_CODE.iter().any(|other| path.ends_with(other))
    };
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(out.join("recorder_sources.rs"), table_of_sources(&paths))?;
    // The top bit keeps it apart from the type of note that coretrace 0.1 used.
    let sources_hash = format!("{:#x}", hash_of(paths.iter().filter(is_linked))? as u32 | 1 << 31);
    println!("cargo::rustc-env=CORETRACE_SOURCES_HASH={sources_hash}");
    let library = out.join("libcoretrace-record.so");
    let mut build = cc::Build::new();
    build
        .opt_level(2)
        .debug(false)
        .pic(true)
        .warnings(false)
        .define("CORETRACE_PRELOAD", None)
        .define("CORETRACE_SOURCES_HASH", sources_hash.as_str())
        .files(paths.iter().filter(is_source));
    // A stack protector and _FORTIFY_SOURCE would call into the C library from the hooks.
    build
        .flag("-fno-omit-frame-pointer")
        .flag("-fno-stack-protector")
        .flag("-U_FORTIFY_SOURCE")
        .flag("-fvisibility=hidden");
    // The library is linked against nothing, not even libc: recorder/preload/libc.c says why.
    build.flag("-fno-builtin").flag_if_supported("-fno-tree-loop-distribute-patterns");
    build.flag_if_supported("-mno-outline-atomics");
    build.flag_if_supported("-fcf-protection=full").flag_if_supported("-mbranch-protection=standard");
    let wraps: String = wrapped::WRAPPED.iter().map(|name| format!(",--wrap={name}")).collect();
    let mut link = build.get_compiler().to_command();
    link.args(build.compile_intermediates())
        .args(["-shared", "-nostdlib", "-lgcc", "-T", "recorder/preload/variables.ld", "-o"])
        .arg(&library);
    // Each further mapping would cost every process that starts about a hundredth of a millisecond.
    link.arg("-Wl,-z,noseparate-code,-z,norelro");
    let status =
        link.arg(format!("-Wl,-z,initfirst,-z,now,-z,nodelete,-z,defs,--eh-frame-hdr,--build-id{wraps}")).status()?;
    assert!(status.success(), "the preloaded library did not link");
    show_to_debuggers(&build.get_compiler(), &library)?;

    let version = hash_of(paths.iter().filter(|path| path.is_file()).chain([&library]))?;
    println!("cargo::rustc-env=CORETRACE_RECORD_VERSION={version:016x}");
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed={input}"));
    Ok(())
}
