use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory};

use crate::base::error::{Error, Result};
use crate::base::files::create_folder;

/// Write the man pages
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace man ~/.local/share/man/man1")]
pub struct Man {
    /// The folder to write to
    dir: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<ExitCode> {
        create_folder(&self.dir)?;
        clap_mangen::generate_to(super::Command::command(), &self.dir)
            .map_err(|error| Error::writing(&self.dir, &error))?;
        super::console::say(format!("wrote coretrace.1 and a page for each command to {}", self.dir.display()));
        Ok(ExitCode::SUCCESS)
    }
}
