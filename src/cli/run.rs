use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::Filing;
use super::options::{Reading, parse_duration};
use super::record::Patching;
use crate::base::error::{Error, Result};
use crate::launch::supervise::{Outcome, Supervisor, command_of};
use crate::pipeline::Evidence;

/// Run a command, and report on each recorded process that crashes, is killed or hangs. Needs no core file
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace run --timeout 10m -- make check")]
pub struct Run {
    /// Report on whatever still runs after this long, kill it, and exit with 124. A bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    timeout: Option<Duration>,
    /// Record the programs with no rebuild, as `coretrace record` does
    #[arg(long)]
    record: bool,
    #[command(flatten)]
    patching: Patching,
    #[command(flatten)]
    filing: Filing,
    #[command(flatten)]
    reading: Reading,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        // A mistake in a layout should not wait for a crash to be found.
        self.reading.read_options(None)?;
        let mut command = command_of(&self.command);
        if self.record {
            self.patching.apply_to(&mut command);
        } else if self.patching.is_given() {
            return Err(Error::new(
                "--budget and --module are options of --record",
                "add --record, or set CORETRACE_BUDGET for a rebuilt program",
            ));
        }
        let report = |evidence: Result<Evidence>| {
            let delivered = self.filing.file(evidence?, &self.reading, "")?;
            self.filing.print(&delivered)?;
            delivered.failure.map_or(Ok(()), Err)
        };
        let mut found = |evidence| report(evidence).unwrap_or_else(console::say);
        let mut supervisor = Supervisor { read_options: &|| self.reading.read_options(None), found: &mut found };
        Ok(match supervisor.run(command, self.timeout)? {
            Outcome::Ended(status) => super::exit_code_of(status),
            Outcome::TimedOut => {
                console::say("the command timed out, and was killed");
                ExitCode::from(124)
            }
            Outcome::NotStarted(error) => not_started(&self.command[0], &error),
        })
    }
}

/// Says why, and gives the status that a shell would.
pub fn not_started(program: &OsStr, error: &std::io::Error) -> ExitCode {
    console::say(format!("cannot run {}: {error}", program.display()));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
