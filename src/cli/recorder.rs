use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::console;
use crate::base::error::Result;
use crate::launch::toolchain::recorder;

/// Write out the recorder's sources and the flags to use
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace recorder third_party/coretrace")]
pub struct Recorder {
    /// The folder to write to
    dir: PathBuf,
}

impl Recorder {
    pub fn run(self) -> Result<ExitCode> {
        recorder::export(&self.dir)?;
        console::say(format!("wrote the sources; the flags are in {}", self.dir.join("flags.mk").display()));
        Ok(ExitCode::SUCCESS)
    }
}
