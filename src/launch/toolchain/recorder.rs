//! The recorder's sources, the flags that go with it, and its compiled object.

use std::path::{Path, PathBuf};

use super::compiler::{Compiler, Family};
use super::store::{Store, digest, scratch_folder};
use crate::base::error::{Error, Result};
use crate::base::files::{create_folder, write_atomically};
use crate::base::wrapped::{WRAPPED, WRAPPED_IF_CXX, WRAPPED_IF_STATIC};

/// Each file's name and text. The build script lists them.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/recorder_sources.rs"));
/// The line that tells this version of the recorder from others.
const HASH_DEFINITION: &str = "#define CORETRACE_SOURCES_HASH ";
const PUBLIC_HEADER: &str = include_str!("../../../recorder/coretrace.h");

#[derive(Debug, Clone, Copy, Hash)]
pub struct Variant {
    pub is_shared: bool,
    pub is_cxx: bool,
    /// Whether history sees calls through the linker's `--wrap`, for want of a PLT.
    pub wraps_for_history: bool,
}

pub fn compile_flags(family: Family, is_x86: bool) -> &'static [&'static str] {
    match (family, is_x86) {
        // -fprofile is -pg without gprof's start-up code, which would write gmon.out. It implies -fno-ipa-ra only
        // until an optimize pragma, and under -mcmodel=large gcc's own code to call a hook overwrites r10 and r11.
        (Family::Gcc, true) => &["-fprofile", "-mfentry", "-minstrument-return=call", "-fno-ipa-ra"],
        // No tail call of the program's survives these hooks. Allowing them would only make one of the exit hook,
        // which then gets the wrong frame, and crashes gcc 12 in coroutines.
        (Family::Gcc, false) => &[
            "-fno-optimize-sibling-calls",
            "-finstrument-functions",
            "-finstrument-functions-exclude-file-list=/include/c++/,/bits/",
            "-fno-omit-frame-pointer",
        ],
        (Family::Clang, _) => &["-finstrument-functions-after-inlining", "-fno-omit-frame-pointer"],
    }
}

pub fn link_flags(variant: Variant) -> Vec<String> {
    let mut wrapped = WRAPPED.to_vec();
    if variant.is_cxx {
        wrapped.push(WRAPPED_IF_CXX);
    }
    if variant.wraps_for_history {
        wrapped.extend(WRAPPED_IF_STATIC);
    }
    let wraps: String = wrapped.iter().map(|name| format!(",--wrap={name}")).collect();
    let mut flags = vec![format!("-Wl,--build-id{wraps}"), "-pthread".into()];
    if variant.is_shared {
        flags.push("-ldl".into());
    }
    flags
}

/// The flags that the recorder itself is compiled with. A stack protector would read the thread pointer, which a static
/// program's first hooks do not have yet. Lazy binding would take kilobytes of a signal stack.
fn own_flags(variant: Variant) -> Vec<&'static str> {
    let mut flags = vec![
        "-O2",
        "-fno-omit-frame-pointer",
        "-fno-stack-protector",
        "-fno-plt",
        if variant.is_shared { "-fPIC" } else { "-fPIE" },
    ];
    if variant.is_cxx {
        flags.push("-DCORETRACE_CXX");
    }
    if variant.wraps_for_history {
        flags.push("-DCORETRACE_STATIC");
    }
    flags
}

/// A program is marked as protected only if all its objects are. The link command does not show whether the others
/// are, so the recorder always is. Where the others are not, that has no effect.
fn branch_protection(is_x86: bool) -> &'static str {
    if is_x86 { "-fcf-protection=full" } else { "-mbranch-protection=standard" }
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Users' builds compile `DIR/*.c DIR/*.S`, so the sources leave their folders, and their includes follow.
fn write_sources(folder: &Path) -> Result<()> {
    SOURCES.iter().try_for_each(|(name, text)| {
        write_atomically(&folder.join(name), |out| {
            text.lines().try_for_each(|line| match line.strip_prefix("#include \"") {
                Some(included) => writeln!(out, "#include \"{}", file_name(included)),
                None if line.starts_with(HASH_DEFINITION) => {
                    writeln!(out, "{HASH_DEFINITION}{}", env!("CORETRACE_SOURCES_HASH"))
                }
                None => writeln!(out, "{line}"),
            })
        })
    })
}

/// The sources, and the flags as a file that make can include.
pub fn export(folder: &Path) -> Result<()> {
    create_folder(folder)?;
    write_sources(folder)?;
    let program = Variant { is_shared: false, is_cxx: false, wraps_for_history: false };
    let (library, cxx) = (Variant { is_shared: true, ..program }, Variant { is_cxx: true, ..program });
    let instrument = |family, is_x86| format!("-DCORETRACE {}", compile_flags(family, is_x86).join(" "));
    let flags = format!(
        "# Compile the code to trace with one of these, and with this folder on the include path.\n\
         CORETRACE_CFLAGS_GCC = {}\nCORETRACE_CFLAGS_GCC_AARCH64 = {}\nCORETRACE_CFLAGS_CLANG = {}\n\n\
         # Compile this folder's .c and .S files with one of these and no instrumentation, and link the\n\
         # objects into each executable and shared library. For C++, add -DCORETRACE_CXX. To keep a\n\
         # program's branch protection, add {} on x86-64 or {} on aarch64.\n\
         CORETRACE_RECORDER_CFLAGS = {}\nCORETRACE_RECORDER_CFLAGS_SHARED = {}\n\n\
         # Link with one of these. A shared library also needs -ldl before glibc 2.34.\n\
         CORETRACE_LDFLAGS = {}\nCORETRACE_LDFLAGS_CXX = {}\n",
        instrument(Family::Gcc, true),
        instrument(Family::Gcc, false),
        instrument(Family::Clang, true),
        branch_protection(true),
        branch_protection(false),
        own_flags(program).join(" "),
        own_flags(library).join(" "),
        link_flags(program).join(" "),
        link_flags(cxx).join(" "),
    );
    write_atomically(&folder.join("flags.mk"), |out| out.write_all(flags.as_bytes()))
}

/// A folder with `coretrace.h` and nothing else.
pub fn include_folder(store: &Store) -> Result<PathBuf> {
    let mut path =
        store.file(&format!("include-{}/coretrace.h", digest(PUBLIC_HEADER)), || Ok(PUBLIC_HEADER.into()))?;
    path.pop();
    Ok(path)
}

/// The path of the compiled recorder. It is built once for each compiler and variant.
pub fn object(store: &Store, compiler: &Compiler, variant: Variant) -> Result<PathBuf> {
    let flags = [own_flags(variant), vec![branch_protection(compiler.is_x86)]].concat();
    store.file(&format!("recorder-{}.o", digest((SOURCES, &flags, compiler.identity()))), || {
        let scratch = scratch_folder()?;
        write_sources(scratch.path())?;
        let object = scratch.path().join("recorder.o");
        let mut command = compiler.command();
        command.args(&flags).args(["-r", "-nostdlib", "-o"]).arg(&object);
        for (name, _) in SOURCES.iter().filter(|(name, _)| !name.ends_with(".h")) {
            command
                .args(["-x", if name.ends_with(".c") { "c" } else { "assembler-with-cpp" }])
                .arg(scratch.path().join(name));
        }
        compiler.run(&mut command)?;
        std::fs::read(&object).map_err(|error| Error::writing(&object, &error))
    })
}
