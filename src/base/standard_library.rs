//! Tells the code that a language's library put into a program from the code that the program's authors wrote.

use crate::base::short_name::outline;

/// Parts of the paths of the headers and sources that come with a compiler.
const FOLDERS: [&str; 7] =
    ["/include/c++/", "/usr/include/", "/lib/gcc/", "/lib/clang/", "/rustc/", "/rustlib/", "/rust/deps/"];
const NAMESPACES: [&str; 6] = ["std::", "__gnu_cxx::", "__cxxabiv1::", "__gthread_", "__rust", "__rdl_"];
/// These could be a C++ program's own, so they count only where no file tells.
const RUST_CRATES: [&str; 2] = ["core::", "alloc::"];

pub fn is_standard_library(name: &str, file: Option<&str>) -> bool {
    if let Some(file) = file {
        return FOLDERS.iter().any(|folder| file.contains(folder));
    }
    // The name of a template's instance starts with its return type.
    let outline = outline(name);
    let path = outline.rsplit(' ').find(|word| word.contains("::")).unwrap_or(&outline);
    NAMESPACES.iter().chain(&RUST_CRATES).any(|namespace| path.starts_with(namespace))
}

#[test]
fn a_function_is_known_by_its_file_or_else_by_its_namespace() {
    for (name, file, expected) in [
        ("std::_Sp_counted_ptr_inplace<Registry>::_M_destroy()", None, true),
        ("void std::__invoke_impl<void, void (Pool::*)()>(std::__invoke_memfun_deref)", None, true),
        ("std::vector<int> Pool::drain<int>() const", None, false),
        ("Registry::expire(std::string const&)", None, false),
        ("<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", None, true),
        ("__rustc::__rust_dealloc", None, true),
        ("addr2line::line::path_push", Some("/rust/deps/addr2line-0.25.1/src/line.rs"), true),
        ("core::Engine::step()", Some("/src/core/engine.cpp"), false),
        ("operator[]", Some("/usr/include/c++/12/bits/stl_vector.h"), true),
    ] {
        assert_eq!(is_standard_library(name, file), expected, "{name}");
    }
}
