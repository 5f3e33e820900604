use std::process::ExitCode;

use clap::Args;

use crate::base::error::Result;

/// Print funtrace_gdb.py, which adds the commands `coretrace` and `funtrace` to gdb
#[derive(Args)]
#[command(
    after_help = "Example:\n  coretrace gdb-script > funtrace_gdb.py && gdb -x funtrace_gdb.py ./server core.1234"
)]
pub struct GdbScript;

impl GdbScript {
    pub fn run(self) -> Result<ExitCode> {
        super::console::print(include_str!("../../gdb-scripts/funtrace_gdb.py"))?;
        Ok(ExitCode::SUCCESS)
    }
}
