//! What a compiler command line asks for.

use std::ffi::OsString;
use std::path::Path;

use crate::base::files::name_of;

const LAUNCHERS: [&str; 4] = ["ccache", "sccache", "distcc", "icecc"];
const STOP_BEFORE_LINKING: [&str; 8] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-r", "--precompile"];
const HEADER_EXTENSIONS: [&str; 6] = ["h", "hh", "hpp", "hxx", "h++", "H"];
/// Options whose value is the next word, and so no input.
const WITH_VALUE: [&str; 33] = [
    "-o",
    "-x",
    "-I",
    "-L",
    "-l",
    "-D",
    "-U",
    "-B",
    "-T",
    "-u",
    "-z",
    "-e",
    "-MF",
    "-MT",
    "-MQ",
    "-MJ",
    "-include",
    "-imacros",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-isysroot",
    "-include-pch",
    "--sysroot",
    "-target",
    "-specs",
    "--param",
    "-Xlinker",
    "-Xassembler",
    "-Xpreprocessor",
    "-Xclang",
    "-mllvm",
    "-dumpdir",
];
/// Prefixes of the options that choose the machine, its reserved registers and its C library. The recorder needs the
/// same.
const TARGET: [&str; 12] = [
    "-target",
    "--target",
    "--sysroot",
    "-isysroot",
    "-B",
    "-specs",
    "--specs",
    "--gcc-",
    "-m32",
    "-mx32",
    "-mcmodel",
    "-ffixed-x",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    /// A question such as `--version`.
    Nothing,
    /// Anything short of a final link.
    Object,
    Library,
    Program,
}

pub struct Job {
    pub product: Product,
    pub target_flags: Vec<String>,
    pub has_default_libraries: bool,
    pub has_libc: bool,
    pub splits_stack: bool,
    pub is_static: bool,
    pub avoids_plt: bool,
    /// Whether the link uses `--wrap` itself, or optimises at link time, which GNU ld's `--wrap` does not always
    /// survive.
    pub clashes_with_wrapping: bool,
}

pub fn is_launcher(program: &Path) -> bool {
    LAUNCHERS.contains(&name_of(program).as_str())
}

/// Splits a command line into the compiler, with any launcher such as ccache before it, and its arguments.
pub fn split_driver(words: &[OsString]) -> (&[OsString], &[OsString]) {
    let has_launcher = words.len() > 1 && is_launcher(words[0].as_ref());
    words.split_at(1 + usize::from(has_launcher))
}

/// The arguments, with each `@file` replaced by the words in that file.
fn expanded(words: impl Iterator<Item = String>, depth: u32) -> Vec<String> {
    const MAX_DEPTH: u32 = 8;
    if depth == MAX_DEPTH {
        return words.collect();
    }
    let read = |word: &str| shlex::split(&String::from_utf8_lossy(&std::fs::read(word.strip_prefix('@')?).ok()?));
    let expand = |word: String| read(&word).map_or(vec![word], |inner| expanded(inner.into_iter(), depth + 1));
    words.flat_map(expand).collect()
}

impl Job {
    pub fn of(arguments: &[OsString]) -> Self {
        let mut job = Self {
            product: Product::Nothing,
            target_flags: Vec::new(),
            has_default_libraries: true,
            has_libc: true,
            splits_stack: false,
            is_static: false,
            avoids_plt: false,
            clashes_with_wrapping: false,
        };
        let (mut has_input, mut has_linkable, mut stops, mut is_shared, mut is_header) =
            (false, false, false, false, false);
        let mut words = expanded(arguments.iter().map(|word| word.to_string_lossy().into()), 0).into_iter();
        while let Some(word) = words.next() {
            let value = if WITH_VALUE.contains(&word.as_str()) { words.next() } else { None };
            if TARGET.iter().any(|prefix| word.starts_with(prefix)) {
                job.target_flags.extend([word.clone()].into_iter().chain(value.clone()));
            }
            let for_linker: Vec<&str> = match word.as_str() {
                "-Xlinker" => value.as_deref().into_iter().collect(),
                _ => word.strip_prefix("-Wl,").into_iter().flat_map(|list| list.split(',')).collect(),
            };
            stops |= STOP_BEFORE_LINKING.contains(&word.as_str())
                || for_linker.iter().any(|&flag| flag == "-r" || flag == "--relocatable");
            is_shared |= word == "-shared" || word == "--shared" || for_linker.contains(&"-shared");
            job.has_default_libraries &= word != "-nodefaultlibs" && word != "-nostdlib++";
            job.avoids_plt |= word == "-fno-plt";
            job.is_static |= ["-static", "--static", "-static-pie"].contains(&word.as_str());
            job.clashes_with_wrapping |= word.starts_with("-flto")
                || for_linker
                    .iter()
                    .any(|flag| flag.starts_with('@') || flag.trim_start_matches('-').starts_with("wrap"));
            job.has_libc &= word != "-nostdlib" && word != "-nolibc";
            job.splits_stack = word == "-fsplit-stack" || job.splits_stack && word != "-fno-split-stack";
            if let Some(language) = word.strip_prefix("-x") {
                is_header = value.as_deref().unwrap_or(language).ends_with("-header");
            } else if word == "-" || !word.starts_with('-') {
                let extension = Path::new(&word).extension().unwrap_or_default();
                has_input = true;
                has_linkable |= !is_header && !HEADER_EXTENSIONS.iter().any(|header| extension == *header);
            } else if word.starts_with("-l")
                || for_linker.iter().any(|flag| flag.ends_with(".a") || flag.ends_with(".o"))
            {
                (has_input, has_linkable) = (true, true);
            }
        }
        job.product = if !has_input {
            Product::Nothing
        } else if stops || !has_linkable {
            Product::Object
        } else if is_shared {
            Product::Library
        } else {
            Product::Program
        };
        job
    }
}

#[cfg(test)]
mod tests {
    use super::{Job, Product::*};

    #[test]
    fn only_a_final_link_takes_the_recorder() {
        for (line, product) in [
            ("--version", Nothing),
            ("-v -o x", Nothing),
            ("-Wl,--version", Nothing),
            ("-c a.c -o a.o", Object),
            ("-E -", Object),
            ("-x c-header all -o all.gch", Object),
            ("all.hpp", Object),
            ("-nostdlib -Wl,-r a.o b.o", Object),
            ("-MD -MF a.d a.c", Program),
            ("-Xlinker -E a.o", Program),
            ("-x c -", Program),
            ("-lmain", Program),
            ("-shared -Wl,--whole-archive,liba.a", Library),
        ] {
            assert_eq!(Job::of(&line.split(' ').map(Into::into).collect::<Vec<_>>()).product, product, "{line}");
        }
    }
}
