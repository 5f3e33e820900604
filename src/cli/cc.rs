use std::ffi::OsString;
use std::process::ExitCode;

use clap::Args;

use crate::base::error::{Error, Result};
use crate::launch::toolchain;

/// Compile and link with the recorder
#[derive(Args)]
#[command(after_help = "Examples:\n  coretrace cc gcc -O2 -g server.c -o server\n  make CC=\"coretrace cc gcc\"")]
pub struct Cc {
    /// Trace no calls, and record only the marks of coretrace.h
    #[arg(long)]
    marks_only: bool,
    /// gcc, g++, clang or clang++, and its arguments
    #[arg(value_name = "COMPILER ARGS", required = true, trailing_var_arg = true, allow_hyphen_values = true, value_hint = clap::ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

impl Cc {
    pub fn run(self) -> Result<ExitCode> {
        let mut build = toolchain::instrument(&self.words, !self.marks_only)?;
        let status = build.command.status().map_err(|error| {
            Error::new(format!("cannot run {}: {error}", self.words[0].display()), "name an installed compiler")
        })?;
        build.hint.filter(|_| !status.success()).into_iter().for_each(super::console::say);
        Ok(super::exit_code_of(status))
    }
}
