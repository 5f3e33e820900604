//! Scripts that stand for compilers, for build systems that need a compiler to be one word.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::arguments::{is_launcher, split_driver};
use super::compiler::Compiler;
use super::recorder::{self, Variant};
use super::store::Store;
use crate::base::error::{Error, Result};
use crate::base::files::{create_folder, name_of, write_atomically};

const HEADING: &[u8] = b"#!/bin/sh\n# Written by `coretrace cc --wrappers`.\n";

/// Writes a script for each compiler in `words`, which may begin with a launcher such as ccache. Returns their paths.
pub fn write(folder: &Path, words: &[OsString], traces_calls: bool) -> Result<Vec<PathBuf>> {
    let launcher = &words[..split_driver(words).0.len() - 1];
    let probe = |name: &OsString| Compiler::probe(locate(name)?.as_os_str(), Vec::new());
    let compilers = words[launcher.len()..].iter().map(probe).collect::<Result<Vec<_>>>()?;
    let folder = std::path::absolute(folder).map_err(|error| Error::writing(folder, &error))?;
    let prebuilt = folder.join("recorder");
    let include = prebuild(&compilers, &prebuilt)?;

    let own_path = std::env::current_exe()
        .map_err(|error| Error::new(format!("cannot find coretrace's own file: {error}"), "mount /proc"))?;
    let mut before: Vec<OsString> = vec![own_path.into(), "cc".into(), "--prebuilt".into(), prebuilt.into()];
    if !traces_calls {
        before.push("--marks-only".into());
    }
    before.extend_from_slice(launcher);
    let wrapper_of = |compiler: &Compiler| folder.join(name_of(compiler.program.as_ref()));
    for compiler in &compilers {
        let command = quoted(before.iter().chain([&compiler.program]));
        write_script(&wrapper_of(compiler), &[b"exec ", &command, b" \"$@\"\n"])?;
    }

    // CMake runs clang-scan-deps on a compiler's command line without running the compiler, and looks for it first
    // beside the compiler, under a name with the version. This one puts the real compiler and our options in that line.
    let replace = |compiler: &Compiler| {
        let real = [compiler.program.clone()].into_iter().chain(super::preprocessor_flags(&include));
        [
            b"[ \"$word\" -ef ",
            &*quoted([wrapper_of(compiler)]),
            b" ] && set -- \"$@\" ",
            &quoted(real),
            b" && continue\n",
        ]
        .concat()
    };
    let replacements: Vec<u8> = compilers.iter().flat_map(replace).collect();
    for (version, scanner) in compilers.iter().filter_map(Compiler::dependency_scanner) {
        let rest = [b"set -- \"$@\" \"$word\"\ndone\nexec ", &*quoted([scanner]), b" \"$@\"\n"].concat();
        write_script(
            &folder.join(format!("clang-scan-deps-{version}")),
            &[b"for word; do\nshift\n", &replacements, &rest],
        )?;
    }
    Ok(compilers.iter().map(wrapper_of).collect())
}

/// A sandboxed build has no cache, so the folder gets the recorder and its header. Returns the header's folder.
fn prebuild(compilers: &[Compiler], folder: &Path) -> Result<PathBuf> {
    create_folder(folder)?;
    let store = Store::open(None)?;
    for (compiler, is_shared) in compilers.iter().flat_map(|compiler| [(compiler, false), (compiler, true)]) {
        let object = recorder::object(
            &store,
            compiler,
            Variant { is_shared, is_cxx: compiler.is_cxx(), wraps_for_history: false },
        )?;
        write_atomically(&folder.join(name_of(&object)), |out| out.write_all(&fs::read(&object)?))?;
    }
    recorder::include_folder(&Store::at(folder))
}

/// The compiler itself. A wrapper, or a launcher's link under the compiler's name, could lead back to this script.
fn locate(name: &OsStr) -> Result<PathBuf> {
    let is_real = |path: &PathBuf| !is_wrapper(path) && !fs::canonicalize(path).is_ok_and(|path| is_launcher(&path));
    crate::base::files::programs_called(name).find(is_real).ok_or_else(|| {
        let remedy = "name installed compilers, as in `coretrace cc --wrappers DIR gcc g++`";
        Error::new(format!("cannot find the compiler {}", name.display()), remedy)
    })
}

fn is_wrapper(path: &Path) -> bool {
    let mut start = [0; HEADING.len()];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == HEADING
}

fn quoted(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &OsStr| shlex::bytes::try_quote(word.as_bytes()).expect("an argument has no NUL").into_owned();
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(&b' ')
}

fn write_script(path: &Path, parts: &[&[u8]]) -> Result<()> {
    if path.exists() && !is_wrapper(path) {
        return Err(Error::new(
            format!("{} is not a wrapper, and would be lost", path.display()),
            "name an empty folder",
        ));
    }
    write_atomically(path, |out| out.write_all(&[HEADING, &parts.concat()].concat()))?;
    fs::set_permissions(path, Permissions::from_mode(0o755)).map_err(|error| Error::writing(path, &error))
}
