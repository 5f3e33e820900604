//! What `run` and `why` share: their options, how they start the command, and how they end.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::Filing;
use super::expected::{Expectations, Expecting};
use super::guarding::Guarding;
use super::options::{Reading, parse_duration};
use super::record::Patching;
use crate::base::error::{Error, Result};
use crate::launch::record::{ease_own_limits, hand_down, watch};
use crate::launch::supervise::{CommandEnd, command_of, die_like};

// A doc comment here would replace each command's own in the help.
#[derive(Args)]
pub struct Supervising {
    /// Report on whatever still runs after this long, kill it, and exit with 124. A bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    pub timeout: Option<Duration>,
    /// If the command succeeds, only count the deaths
    #[arg(long)]
    pub only_on_failure: bool,
    #[command(flatten)]
    expecting: Expecting,
    #[command(flatten)]
    pub patching: Patching,
    #[command(flatten)]
    pub guarding: Guarding,
    #[command(flatten)]
    pub filing: Filing,
    #[command(flatten)]
    pub reading: Reading,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// What the preloaded library is to do in the command.
#[derive(Clone, Copy)]
pub enum Preloading {
    Record,
    OnlyWatch,
    Nothing,
}

impl Supervising {
    /// Does what must come before the command starts, so that a mistake does not wait for a crash to be found.
    pub fn prepare(&mut self) -> Result<Expectations> {
        ease_own_limits();
        self.reading.pass_over_broken_settings();
        self.reading.read_options(None)?;
        self.expecting.load()
    }

    /// The command, and a note for the user if something will keep it from being recorded or watched.
    pub fn command(&self, preloading: Preloading) -> Result<(Command, Option<String>)> {
        let mut command = command_of(&self.command);
        hand_down(&mut command);
        let note = match preloading {
            Preloading::Record => self.patching.apply_to(&mut command, std::process::id())?,
            Preloading::OnlyWatch => watch(&mut command),
            Preloading::Nothing => None,
        };
        Ok((command, note))
    }

    /// Becomes the command, which needs no second process, no thread and no descriptor.
    pub fn run_unwatched(&self, obstacle: &std::io::Error) -> ExitCode {
        // These errors are the command's own, and come again.
        if !matches!(obstacle.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) {
            let timeout = if self.timeout.is_some() { " and with no timeout" } else { "" };
            let cause = format!("the command runs unwatched{timeout}: {obstacle}");
            console::say(Error::new(cause, "raise the limit on open files, processes or memory"));
        }
        super::start::replace_with(command_of(&self.command))
    }
}

/// Says what may have hidden a crash, and gives this process the command's own end.
pub fn end_like(end: CommandEnd) -> ExitCode {
    match end {
        CommandEnd::Finished { status, blind_spots } => {
            blind_spots.into_iter().for_each(console::say);
            die_like(status);
            super::exit_code_of(status)
        }
        CommandEnd::TimedOut => {
            console::say("the command timed out, and was killed");
            ExitCode::from(124)
        }
    }
}
