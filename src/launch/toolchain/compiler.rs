//! Which compiler this is, by its own word: `cc` may be either, and either may target another CPU.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::base::error::{Error, Result};
use crate::base::files::name_of;
use crate::base::files::programs_called;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Gcc,
    Clang,
}

pub struct Compiler {
    pub family: Family,
    pub is_x86: bool,
    /// Its predefined macros, which hold its version and target.
    macros: String,
    pub program: OsString,
    target_flags: Vec<String>,
}

impl Compiler {
    pub fn probe(program: &OsStr, target_flags: Vec<String>) -> Result<Self> {
        let mut compiler =
            Self { family: Family::Gcc, is_x86: true, macros: String::new(), program: program.into(), target_flags };
        compiler.macros = compiler.run(compiler.command().args(["-dM", "-E", "-x", "c", "/dev/null"]))?;
        let has = |name| compiler.value_of(name).is_some();
        if !(has("__linux__") && has("__LP64__") && has("__GNUC__") && (has("__x86_64__") || has("__aarch64__"))) {
            let cause = format!("{} does not build for 64-bit x86-64 or aarch64 Linux here", program.display());
            return Err(Error::new(cause, "build this part without `coretrace cc`"));
        }
        (compiler.family, compiler.is_x86) =
            (if has("__clang__") { Family::Clang } else { Family::Gcc }, has("__x86_64__"));
        Ok(compiler)
    }

    fn value_of(&self, name: &str) -> Option<&str> {
        self.macros.lines().find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name)?.strip_prefix(' '))
    }

    /// What tells one compiler's objects from another's.
    pub fn identity(&self) -> impl std::hash::Hash {
        (programs_called(&self.program).next(), &self.target_flags, &self.macros)
    }

    /// clang's version as `MAJOR.MINOR`, and the clang-scan-deps that is installed with it.
    pub fn dependency_scanner(&self) -> Option<(String, PathBuf)> {
        let version = format!("{}.{}", self.value_of("__clang_major__")?, self.value_of("__clang_minor__")?);
        let name = self.run(self.command().arg("-print-prog-name=clang-scan-deps")).ok()?;
        Some((version, programs_called(name.trim_end().as_ref()).next()?))
    }

    pub fn is_cxx(&self) -> bool {
        name_of(self.program.as_ref()).contains("++")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.target_flags).stdin(Stdio::null()).env_remove("DEPENDENCIES_OUTPUT");
        command
    }

    /// Runs a command of this compiler, and returns its standard output.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let name = self.program.display();
        let output = command.output().map_err(|error| {
            Error::new(
                format!("cannot run {name}: {error}"),
                "name an installed compiler, as in `coretrace cc gcc ...`",
            )
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        let first = errors.lines().find(|line| line.contains("error")).or(errors.lines().next()).unwrap_or_default();
        Err(Error::new(format!("{name} failed ({first})"), "check that it is gcc or clang, and can build a C program"))
    }

    /// Surrounds `flags` so that clang does not warn if a step leaves them unused. Builds turn warnings into errors.
    pub fn quietly(&self, flags: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
        let (before, after) = match self.value_of("__clang_major__").and_then(|major| major.parse::<u32>().ok()) {
            None => (None, None),
            Some(14..) => (Some("--start-no-unused-arguments"), Some("--end-no-unused-arguments")),
            Some(_) => (Some("-Qunused-arguments"), None),
        };
        before.map(OsString::from).into_iter().chain(flags).chain(after.map(OsString::from)).collect()
    }
}
