use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::base::error::Result;

/// Print the completions for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace completions bash > ~/.local/share/bash-completion/completions/coretrace")]
pub struct Completions {
    /// The shell that will load them
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Command::command(), "coretrace", &mut script);
        super::console::print(String::from_utf8_lossy(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}
