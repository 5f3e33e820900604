use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::base::error::{Error, Result};
use crate::launch::toolchain;

/// Compile and link with the recorder
#[derive(Args)]
#[command(
    after_help = "Examples:\n  coretrace cc gcc -O2 -g server.c -o server\n  make CC=\"coretrace cc gcc\"\n  coretrace cc --wrappers traced gcc g++ && CC=$PWD/traced/gcc CXX=$PWD/traced/g++ cmake -B build"
)]
pub struct Cc {
    /// Trace no calls, and record only the marks of coretrace.h
    #[arg(long)]
    marks_only: bool,
    /// Compile nothing, and write a script to this folder for each compiler that follows, for a build system to use
    #[arg(long, value_name = "DIR")]
    wrappers: Option<PathBuf>,
    /// Where such a script keeps the compiled recorder
    #[arg(long, hide = true)]
    prebuilt: Option<PathBuf>,
    /// gcc, g++, clang or clang++, and its arguments
    #[arg(value_name = "COMPILER ARGS", required = true, trailing_var_arg = true, allow_hyphen_values = true, value_hint = clap::ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

impl Cc {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(folder) = &self.wrappers {
            let scripts = toolchain::wrappers::write(folder, &self.words, !self.marks_only)?;
            scripts.iter().for_each(|script| super::console::say(format!("wrote {}", script.display())));
            return Ok(ExitCode::SUCCESS);
        }
        let mut build = toolchain::instrument(&self.words, !self.marks_only, self.prebuilt)?;
        let status = build.command.status().map_err(|error| {
            Error::new(format!("cannot run {}: {error}", self.words[0].display()), "name an installed compiler")
        })?;
        if !status.success()
            && let Some(hint) = build.hint
        {
            super::console::say(hint);
        }
        Ok(super::exit_code_of(status))
    }
}
