//! Which machine code is the interpreter's own, and not that of an extension or of a program that embeds it.
//!
//! In a program that has Python linked in statically, Python's code is what lies between functions named `Py…` or
//! `_Py…`.

use std::ops::Range;

use crate::read::image::{Image, Module};

/// `interpreter` is the module with the interpreter's loop. The ranges are in order.
pub fn of(interpreter: &Module, image: &Image) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for module in image.modules() {
        if comes_with_python(module) {
            ranges.push(module.identity.range.clone());
        } else if std::ptr::eq(module, interpreter) {
            let functions = module.binary().map(|binary| binary.global_functions()).unwrap_or_default();
            let loaded = |address: u64| address.wrapping_add(module.identity.bias);
            ranges.extend(linked_in(&functions).into_iter().map(|range| loaded(range.start)..loaded(range.end)));
        }
    }
    ranges
}

/// The interpreter's program and library, the modules of its standard library, and the library through which ctypes
/// makes its calls.
fn comes_with_python(module: &Module) -> bool {
    let (name, path) = (module.name(), &module.identity.path);
    let is_then_version = |stem: &str| {
        name.strip_prefix(stem).is_some_and(|rest| rest.chars().next().is_none_or(|next| next.is_ascii_digit()))
    };
    is_then_version("python")
        || is_then_version("libpython")
        || name.starts_with("libffi.")
        || name.starts_with("libffi-")
        || path.parent().is_some_and(|folder| folder.ends_with("lib-dynload"))
}

/// Python's part of a program that has it linked in. All of Python's global functions have one prefix, and a linker
/// keeps each file's functions together, so whatever lies between two of those is Python's too.
fn linked_in(global_functions: &[(Range<u64>, &str)]) -> Vec<Range<u64>> {
    let is_pythons = |name: &str| name.starts_with("Py") || name.starts_with("_Py");
    // Anyone's module starts at a function of such a name.
    let telling: Vec<_> = global_functions.iter().filter(|(_, name)| !name.starts_with("PyInit_")).collect();
    let runs = telling.chunk_by(|one, next| is_pythons(one.1) == is_pythons(next.1));
    runs.filter(|run| is_pythons(run[0].1)).map(|run| run[0].0.start..run[run.len() - 1].0.end).collect()
}

#[test]
fn a_programs_own_module_is_no_part_of_the_python_beside_it() {
    let names =
        ["PyObject_Cold", "main", "_start", "PyInit_shop", "Py_Main", "PyInit_posix", "_PyEval_Vector", "atexit"];
    let functions: Vec<_> = (0..).step_by(100).zip(names).map(|(start, name)| (start..start + 10, name)).collect();
    assert_eq!(linked_in(&functions), [0..10, 400..610]);
}
