use std::process::{Command, ExitCode};

use clap::Args;

use super::backlog::Backlog;
use super::console;
use super::deliver::IgnoredOptions;
use super::supervising::{Preloading, Supervising, end_like};
use crate::base::error::{Error, Result};
use crate::launch::supervise::{CommandEnd, Limits, Supervisor, Watcher};
use crate::pipeline::Readout;

/// Run a command, and report on each process that crashes, is killed or hangs. Needs no core file
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace run --timeout 10m -- make check")]
pub struct Run {
    /// Record the programs with no rebuild, as `coretrace record` does
    #[arg(long)]
    record: bool,
    /// Preload nothing, and so see only the programs that have a recorder
    #[arg(long, conflicts_with_all = ["record", "guard"])]
    no_preload: bool,
    /// Print each report as soon as it is ready, and not when the command has ended. It may land in mid-line
    #[arg(long, conflicts_with = "only_on_failure")]
    at_once: bool,
    #[command(flatten)]
    options: Supervising,
    #[command(flatten)]
    _ignored: IgnoredOptions,
}

impl Run {
    pub fn run(mut self) -> Result<ExitCode> {
        let expectations = self.options.prepare()?;
        let command = self.command()?;
        let Supervising { filing, reading, .. } = &self.options;
        let had_folder = filing.out.exists();
        let mut backlog = Backlog::default();
        let mut found = |readout: Result<Readout>| {
            match readout.and_then(|readout| filing.explain(readout, reading)) {
                Ok(death) => backlog.add(death, &expectations, filing),
                Err(error) => backlog.add_note(error),
            }
            if self.at_once {
                backlog.print();
            }
        };
        let read_options = || reading.read_options(None);
        let watcher = &mut Watcher::default();
        let supervisor = Supervisor { read_options: &read_options, found: &mut found, warn: &console::say, watcher };
        let mut end = match supervisor.run(command, Limits { timeout: self.options.timeout, idle: None }) {
            Ok(end) => end,
            Err(error) => return Ok(self.options.run_unwatched(&error)),
        };
        if let CommandEnd::Finished { status, blind_spots } = &mut end
            && status.success()
            && self.options.only_on_failure
        {
            backlog.discard();
            blind_spots.clear();
            if !had_folder {
                std::fs::remove_dir(&filing.out).ok();
            }
        }
        backlog.finish();
        Ok(end_like(end))
    }

    fn command(&self) -> Result<Command> {
        if !self.record && self.options.patching.is_given() {
            return Err(Error::new(
                "--budget and --module are options of --record",
                "add --record, or set CORETRACE_BUDGET for a rebuilt program",
            ));
        }
        let preloading = if self.record {
            Preloading::Record
        } else if self.no_preload {
            Preloading::Nothing
        } else {
            Preloading::OnlyWatch
        };
        let (mut command, note) = self.options.command(preloading)?;
        if let Some(note) = note {
            console::say(note);
        }
        self.options.guarding.apply_to(&mut command)?;
        Ok(command)
    }
}
