//! Tells the code that a language, a sanitizer or the recorder put into a process from the code that its authors wrote.

use crate::base::short_name::{outline, path_and_operator};
use crate::base::wrapped::{WRAPPED, WRAPPED_IF_CXX, WRAPPED_IF_STATIC};

/// Parts of the paths of the headers and sources that come with a compiler. parking_lot counts among them, since most
/// of Rust's other locks wait in it, and would all be blamed alike.
const FOLDERS: [&str; 11] = [
    "/include/c++/",
    "/include/python3.",
    "/usr/include/",
    "/lib/gcc/",
    "/lib/clang/",
    "/rustc/",
    "/rustlib/",
    "/rust/deps/",
    "/parking_lot-",
    "/parking_lot_core-",
    "/lock_api-",
];
const CXX_NAMESPACES: [&str; 4] = ["std::", "__gnu_cxx::", "__cxxabiv1::", "__gthread_"];
const RUST_NAMESPACES: [&str; 12] = [
    "std::",
    "core::",
    "alloc::",
    "panic_abort::",
    "panic_unwind::",
    "rust_panic",
    "rust_begin_unwind",
    "__rust",
    "__rdl_",
    "parking_lot::",
    "parking_lot_core::",
    "lock_api::",
];

/// The prefixes of the functions that belong to C++'s exceptions, to cgo and to the recorder.
const MACHINERY: [&str; 13] = [
    "__cxa_",
    "__gxx_",
    "_Unwind_",
    "__clang_call_terminate",
    "demangling_terminate_handler",
    "abort_message",
    "__abort_message",
    "_cgo_",
    "_cgoexp_",
    "x_cgo_",
    "crosscall",
    "coretrace_",
    "__cyg_profile_",
];
/// The outermost packages of Go's standard library.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug embed encoding errors \
    expvar flag fmt go hash html image index internal io iter log maps math mime net os path plugin reflect regexp runtime \
    slices sort strconv strings sync syscall testing text time unicode unique vendor weak";
const SANITIZER_SYMBOLS: [&str; 8] =
    ["__asan", "__hwasan", "__lsan", "__msan", "__tsan", "__ubsan", "__sanitizer", "__interceptor_"];

/// Libraries go by their file's name, less its extensions and any version or platform after a `-`.
const SANITIZER_LIBRARIES: [&str; 6] = ["libasan", "libhwasan", "liblsan", "libtsan", "libubsan", "libclang_rt"];
const C_LIBRARIES: [&str; 2] = ["libc", "ld"];
const OTHER_RUNTIME_LIBRARIES: [&str; 14] = [
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libunwind",
    "libstd",
    "libjemalloc",
    "libtcmalloc",
    "libcoretrace",
    "[vdso]",
];

/// The functions of the C library in which programs die, and which call no code of the program.
const C_LEAVES: [&str; 33] = [
    "abort",
    "raise",
    "gsignal",
    "kill",
    "pthread_kill",
    "malloc",
    "calloc",
    "realloc",
    "free",
    "cfree",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "memchr",
    "strlen",
    "strnlen",
    "strcpy",
    "strncpy",
    "stpcpy",
    "strcat",
    "strcmp",
    "strncmp",
    "strchr",
    "strdup",
    "puts",
    "fputs",
    "fwrite",
    "fread",
    "fclose",
];

/// The function in which CPython runs Python's code.
pub const INTERPRETER_LOOP: &str = "_PyEval_EvalFrameDefault";
/// The packages with which pytest runs a test. They count as Python's library, as unittest does.
const PYTHON_HARNESSES: [&str; 5] = ["_pytest/", "pytest/", "pluggy/", "xdist/", "execnet/"];

fn stem_of(library: &str) -> &str {
    let name = library.split('.').next().unwrap_or_default().trim_end_matches("_minimal");
    let is_variant = |&(_, rest): &(&str, &str)| {
        rest.chars().all(|each| each.is_ascii_hexdigit())
            || ["linux", "musl", "record"].iter().any(|start| rest.starts_with(start))
    };
    name.split_once('-').filter(is_variant).map_or(name, |(stem, _)| stem)
}

/// Whether a file of this name is glibc, musl or their dynamic loader.
pub fn is_c_library(library: &str) -> bool {
    C_LIBRARIES.contains(&stem_of(library))
}

pub fn is_sanitizer_library(library: &str) -> bool {
    SANITIZER_LIBRARIES.contains(&stem_of(library))
}

/// Whether a file of this name belongs to a language, an allocator, a sanitizer, the kernel or the recorder.
pub fn is_runtime_library(library: &str) -> bool {
    is_c_library(library) || is_sanitizer_library(library) || OTHER_RUNTIME_LIBRARIES.contains(&stem_of(library))
}

/// Whether a function belongs to a sanitizer's runtime. The name may be mangled.
pub fn is_sanitizer_function(name: &str) -> bool {
    sanitizer_path(name).is_some()
}

/// Whether a function is inside a sanitizer's namespace, and not one of its entry points.
pub fn is_sanitizer_internal(name: &str) -> bool {
    sanitizer_path(name).is_some_and(|path| path.contains("::"))
}

/// The scoped name of a function whose outermost name is one that the sanitizers reserve.
fn sanitizer_path(name: &str) -> Option<String> {
    // This spares most names the parsing.
    if !name.contains("__") {
        return None;
    }
    let outline = outline(name);
    let path = match name.strip_prefix("_Z") {
        Some(mangled) => mangled.trim_start_matches(|each: char| each.is_ascii_digit() || "NKLZ".contains(each)),
        None => path_and_operator(&outline).0,
    };
    // Since LLVM 17, an interceptor's body has a third underscore.
    let is_reserved = |path: &str| SANITIZER_SYMBOLS.iter().any(|start| path.starts_with(start));
    (is_reserved(path) || path.strip_prefix('_').is_some_and(is_reserved)).then(|| path.into())
}

/// Whether the function is one that raises, throws, panics, checks or records on behalf of its caller.
pub fn is_machinery(name: &str) -> bool {
    let is_wrapper = name.strip_prefix("__wrap_").is_some_and(|wrapped| {
        [WRAPPED, WRAPPED_IF_STATIC, &[WRAPPED_IF_CXX]].iter().any(|list| list.contains(&wrapped))
    });
    is_wrapper || MACHINERY.iter().any(|start| name.starts_with(start)) || is_sanitizer_function(name)
}

/// Whether a function is in Go's standard library. Ask this only of a process that has Go in it, since a C compiler may
/// call a clone `sort.part.0`.
pub fn is_gos_library(name: &str) -> bool {
    name.split_once(['.', '/']).is_some_and(|(package, _)| GO_PACKAGES.split(' ').any(|known| known == package))
}

/// Whether a file of Python's code belongs to its standard library or to a test harness.
pub fn is_pythons_library(file: &str) -> bool {
    if let Some((_, package)) = file.rsplit_once("/site-packages/").or(file.rsplit_once("/dist-packages/")) {
        return PYTHON_HARNESSES.iter().any(|harness| package.starts_with(harness));
    }
    file.starts_with("<frozen ") || file.contains("/lib/python3.") || file.contains("/lib64/python3.")
}

/// For a program that has the C library linked in: whether this function and all that it calls are that library's.
pub fn is_c_leaf(name: &str) -> bool {
    let public = name.trim_start_matches("__libc_").trim_start_matches("_IO_");
    let is_check =
        name.starts_with("__") && (name.ends_with("_chk") || name.ends_with("_chk_fail") || name == "__assert_fail");
    let is_printf = public
        .trim_start_matches('v')
        .strip_suffix("printf")
        .is_some_and(|kind| ["", "f", "s", "sn", "d", "as"].contains(&kind));
    let is_allocation =
        name.starts_with("_int_") || name.starts_with("operator new") || name.starts_with("operator delete");
    C_LEAVES.contains(&public) || is_check || is_printf || is_allocation
}

/// Whether the function comes from the standard library of C++ or Rust.
pub fn is_standard_library(name: &str, file: Option<&str>) -> bool {
    let Some(file) = file else { return is_rusts_by_name(name) || is_cxxs_by_name(name) };
    let is_in_folder = FOLDERS.iter().any(|folder| file.contains(folder));
    // A distribution's rustc has its sources wherever the distribution built it.
    is_in_folder || file.ends_with(".rs") && (is_in_rustcs_sources(file) || is_rusts_by_name(name))
}

/// Whether a path leads through a folder such as `rustc-1.85.0` or `rustc-1.85.0-src`.
fn is_in_rustcs_sources(file: &str) -> bool {
    let is_release = |version: &str| version.starts_with(|first: char| first.is_ascii_digit());
    file.split('/').any(|folder| folder.strip_prefix("rustc-").is_some_and(is_release))
}

/// Only C++ names list their parameters, and there `core::` is a namespace like any other.
fn is_cxx(name: &str) -> bool {
    name.rsplit("::").next().is_some_and(|last| last.contains(')')) && !name.ends_with('>')
}

fn is_cxxs_by_name(name: &str) -> bool {
    is_cxx(name) && is_within(path_and_operator(&outline(name)).0, &CXX_NAMESPACES)
}

fn is_within(path: &str, namespaces: &[&str]) -> bool {
    namespaces.iter().any(|namespace| path.starts_with(namespace))
}

fn is_rusts_by_name(name: &str) -> bool {
    let Some((of_type, of_trait)) = type_and_trait(name) else {
        return !is_cxx(name) && is_within(path_and_operator(&outline(name)).0, &RUST_NAMESPACES);
    };
    let of_type = of_type.trim_start_matches('&').trim_start_matches("mut ").trim_start_matches("dyn ");
    let is_rusts = is_within(of_type, &RUST_NAMESPACES) || !of_type.contains("::");
    match of_trait {
        // A method of a trait may be the program's if either the type or the trait is.
        Some(of_trait) => is_rusts && is_within(of_trait, &RUST_NAMESPACES),
        // Only the standard library can give methods to a slice or a pointer, whatever it points to.
        None => is_rusts || of_type.starts_with(['[', '*']),
    }
}

/// Splits the start of Rust's `<Type as Trait>::method` or `<Type>::method`.
fn type_and_trait(name: &str) -> Option<(&str, Option<&str>)> {
    let inside = name.strip_prefix('<')?;
    let mut depth = 0;
    for (at, letter) in inside.char_indices() {
        match letter {
            '<' => depth += 1,
            '>' if inside[..at].ends_with('-') => {}
            '>' if depth > 0 => depth -= 1,
            '>' => return inside[at..].starts_with(">::").then(|| (&inside[..at], None)),
            ' ' if depth == 0 && inside[at..].starts_with(" as ") => {
                return Some((&inside[..at], Some(&inside[at + 4..])));
            }
            _ => {}
        }
    }
    None
}

#[test]
fn a_sanitizers_function_is_known_by_its_outermost_name() {
    for name in ["__asan_report_load4", "___interceptor_free", "void __sanitizer::Die<int>()", "_ZN6__asan6ReportEv"] {
        assert!(is_sanitizer_function(name), "{name}");
    }
    for name in ["test__asan_options", "log(__sanitizer::Kind)", "app::__tsan_hint()", "_ZN3app11__tsan_hintEv"] {
        assert!(!is_sanitizer_function(name), "{name}");
    }
}

#[test]
fn a_function_is_known_by_its_file_or_else_by_its_namespace() {
    for (name, file, expected) in [
        ("std::_Sp_counted_ptr_inplace<Registry>::_M_destroy()", None, true),
        ("void std::__invoke_impl<void, void (Pool::*)()>(std::__invoke_memfun_deref)", None, true),
        ("std::vector<int> Pool::drain<int>() const", None, false),
        ("Registry::expire(std::string const&)", None, false),
        ("<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", None, true),
        ("<usize as core::slice::index::SliceIndex<[T]>>::index", None, true),
        ("<app::Table as core::ops::index::Index<usize>>::index", None, false),
        ("<alloc::string::String as app::Greet>::greet", None, false),
        ("std::vector<int> load<int>(int)", None, false),
        ("__rustc::__rust_dealloc", None, true),
        ("parking_lot_core::parking_lot::park", None, true),
        ("addr2line::line::path_push", Some("/rust/deps/addr2line-0.25.1/src/line.rs"), true),
        ("<str>::parse::<u32>", None, true),
        ("<[app::Item]>::copy_from_slice", None, true),
        ("<*const app::Item>::read", None, true),
        ("<core::option::Option<app::Item>>::unwrap", None, true),
        ("<app::Table<<u8 as core::ops::Add>::Output>>::get", None, false),
        ("<dyn app::Shape>::area", None, false),
        ("std::panicking::catch::<fn() -> ()>", None, true),
        ("core::panicking::panic_fmt", Some("library/core/src/panicking.rs"), true),
        ("std::process::abort", Some("/nix/store/x/lib/std/src/process.rs"), true),
        ("hashbrown::raw::find", Some("/usr/src/rustc-1.85.0/vendor/hashbrown/src/raw.rs"), true),
        ("rustc_demangle::v0::parse", Some("/home/a/rustc-demangle/src/v0.rs"), false),
        ("core::Engine::step()", Some("/src/core/engine.cpp"), false),
        ("core::Engine::step(std::string const&)", None, false),
        ("operator[]", Some("/usr/include/c++/12/bits/stl_vector.h"), true),
    ] {
        assert_eq!(is_standard_library(name, file), expected, "{name}");
    }
}

#[test]
fn a_library_is_known_by_the_stem_of_its_name() {
    for name in ["libc.so.6", "libc-2.17.so", "ld-musl-x86_64.so.1", "libstd-0a1b.so", "libtcmalloc_minimal.so.4"] {
        assert!(is_runtime_library(name), "{name}");
    }
    for name in ["libcache.so", "libmagic.so.1", "ldap_module.so", "libstdio_shim.so", "libc-client.so", "ld-plugin.so"]
    {
        assert!(!is_runtime_library(name), "{name}");
    }
}
