use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::{Explained, Filing};
use super::expected::{Expectations, Expecting};
use super::options::{Reading, parse_duration};
use super::record::Patching;
use crate::base::error::{Error, Result};
use crate::base::text::{fitted, without_commands};
use crate::launch::record::{ease_own_limits, hand_down, watch};
use crate::launch::supervise::{Outcome, Supervisor, command_of, die_like};
use crate::pipeline::Readout;

/// Run a command, and report on each process that crashes, is killed or hangs. Needs no core file
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace run --timeout 10m -- make check")]
pub struct Run {
    /// Report on whatever still runs after this long, kill it, and exit with 124. A bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    timeout: Option<Duration>,
    /// Record the programs with no rebuild, as `coretrace record` does
    #[arg(long)]
    record: bool,
    /// Preload nothing, and so see only the programs that have a recorder
    #[arg(long, conflicts_with = "record")]
    no_preload: bool,
    /// If the command succeeds, only count the deaths
    #[arg(long)]
    only_on_failure: bool,
    /// Print each report as soon as it is ready, and not when the command has ended. It may land in mid-line
    #[arg(long, conflicts_with = "only_on_failure")]
    at_once: bool,
    #[command(flatten)]
    expecting: Expecting,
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
    pub fn run(mut self) -> Result<ExitCode> {
        ease_own_limits();
        self.reading.pass_over_broken_settings();
        // A mistake in a layout should not wait for a crash to be found.
        self.reading.read_options(None)?;
        let expectations = self.expecting.load()?;
        let mut command = command_of(&self.command);
        hand_down(&mut command);
        if self.record {
            self.patching.apply_to(&mut command)?;
        } else if self.patching.is_given() {
            return Err(Error::new(
                "--budget and --module are options of --record",
                "add --record, or set CORETRACE_BUDGET for a rebuilt program",
            ));
        } else if !self.no_preload {
            watch(&mut command).into_iter().for_each(console::say);
        }
        let had_folder = self.filing.out.exists();
        let mut backlog = Backlog::default();
        let mut found = |readout: Result<Readout>| {
            match readout.and_then(|readout| self.filing.explain(readout, &self.reading)) {
                Ok(death) => self.take(death, &expectations, &mut backlog),
                Err(error) => backlog.notes.push(error),
            }
            if self.at_once {
                backlog.print();
            }
        };
        let read_options = || self.reading.read_options(None);
        let supervisor = Supervisor { read_options: &read_options, found: &mut found, warn: &console::say };
        let outcome = match supervisor.run(command, self.timeout) {
            Ok(outcome) => outcome,
            Err(error) => return Ok(self.run_unwatched(&error)),
        };
        let is_discarded = self.only_on_failure && matches!(outcome, Outcome::Ended(status, _) if status.success());
        if is_discarded {
            backlog.discard();
            if !had_folder {
                std::fs::remove_dir(&self.filing.out).ok();
            }
        }
        backlog.print();
        for (rule, count) in backlog.expected {
            console::say(format!("{} as expected by `{rule}`", deaths(count)));
        }
        Ok(match outcome {
            Outcome::Ended(status, blind_spots) => {
                if !is_discarded {
                    blind_spots.into_iter().for_each(console::say);
                }
                die_like(status);
                super::exit_code_of(status)
            }
            Outcome::TimedOut => {
                console::say("the command timed out, and was killed");
                ExitCode::from(124)
            }
        })
    }

    /// Becomes the command, which needs no second process, no thread and no descriptor.
    fn run_unwatched(&self, obstacle: &std::io::Error) -> ExitCode {
        // These errors are the command's own, and come again.
        if !matches!(obstacle.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) {
            let timeout = if self.timeout.is_some() { " and with no timeout" } else { "" };
            let cause = format!("the command runs unwatched{timeout}: {obstacle}");
            console::say(Error::new(cause, "raise the limit on open files, processes or memory"));
        }
        super::start::replace_with(command_of(&self.command))
    }

    /// The files are written at once, in case this process is killed with the command.
    fn take<'a>(&self, death: Explained, expectations: &'a Expectations, backlog: &mut Backlog<'a>) {
        if let Some(rule) = expectations.rule_for(&death) {
            *backlog.expected.entry(rule).or_default() += 1;
            return;
        }
        let delivered = self.filing.file(death, "");
        let signature = &delivered.timeline.signature;
        // The first line break ends a line that the command has left unfinished.
        let heading = format!("\n==== signature {}: {}\n", signature.hash(), fitted(&signature.0, 140));
        let heading = if self.filing.content.json { String::new() } else { without_commands(&heading) };
        backlog.reports.push(heading + &self.filing.spell(&delivered));
        backlog.files.extend(delivered.files);
        backlog.notes.extend(delivered.failure);
    }
}

/// What waits to be printed. The command shares standard output, and may be in the middle of a line at any moment.
#[derive(Default)]
struct Backlog<'a> {
    reports: Vec<String>,
    notes: Vec<Error>,
    files: Vec<PathBuf>,
    /// How many deaths each rule has expected.
    expected: BTreeMap<&'a str, usize>,
}

fn deaths(count: usize) -> String {
    format!("{count} {}", if count == 1 { "death" } else { "deaths" })
}

impl Backlog<'_> {
    fn print(&mut self) {
        self.reports.drain(..).try_for_each(console::print).unwrap_or_else(console::say);
        self.notes.drain(..).for_each(console::say);
    }

    fn discard(&mut self) {
        self.files.drain(..).for_each(|file| _ = std::fs::remove_file(file));
        match std::mem::take(&mut self.reports).len() + std::mem::take(&mut self.notes).len() {
            0 => {}
            count => console::say(format!("{} left unreported, since the command succeeded", deaths(count))),
        }
    }
}
