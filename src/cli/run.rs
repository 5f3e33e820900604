use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Args;

use super::console;
use super::deliver::{Explained, Filing};
use super::expected::{Expectations, Expecting};
use super::guarding::Guarding;
use super::options::{Reading, parse_duration};
use super::record::Patching;
use crate::base::error::{Error, Result};
use crate::launch::record::{ease_own_limits, hand_down, watch};
use crate::launch::supervise::{Outcome, Supervisor, Watcher, command_of, die_like};
use crate::model::timeline::Timeline;
use crate::pipeline::Readout;

/// Further repeats of a crash are only counted.
const REPORTS_OF_EACH_SIGNATURE: usize = 5;

/// Run a command, and report on each process that crashes, is killed or hangs. Needs no core file
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace run --timeout 10m -- make check")]
pub struct Run {
    #[command(flatten)]
    options: Options,
}

// The options that `run` and `why` share. A doc comment here would replace each command's own in the help.
#[derive(Args)]
pub struct Options {
    /// Report on whatever still runs after this long, kill it, and exit with 124. A bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_duration(text, "s"))]
    pub timeout: Option<Duration>,
    /// Record the programs with no rebuild, as `coretrace record` does
    #[arg(long)]
    record: bool,
    /// Preload nothing, and so see only the programs that have a recorder
    #[arg(long, conflicts_with_all = ["record", "guard"])]
    pub no_preload: bool,
    /// If the command succeeds, only count the deaths
    #[arg(long)]
    pub only_on_failure: bool,
    /// Print each report as soon as it is ready, and not when the command has ended. It may land in mid-line
    #[arg(long, conflicts_with = "only_on_failure")]
    at_once: bool,
    #[command(flatten)]
    expecting: Expecting,
    #[command(flatten)]
    patching: Patching,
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

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        self.options.run()
    }
}

/// Says what may have hidden a crash, and gives this process the command's own end.
pub fn end_like(outcome: Outcome) -> ExitCode {
    match outcome {
        Outcome::Ended(status, blind_spots) => {
            blind_spots.into_iter().for_each(console::say);
            die_like(status);
            super::exit_code_of(status)
        }
        Outcome::TimedOut => {
            console::say("the command timed out, and was killed");
            ExitCode::from(124)
        }
    }
}

impl Options {
    /// Does what must come before the command starts, so that a mistake does not wait for a crash to be found.
    pub fn prepare(&mut self) -> Result<Expectations> {
        ease_own_limits();
        self.reading.pass_over_broken_settings();
        self.reading.read_options(None)?;
        self.expecting.load()
    }

    /// `warn` gets what will keep the command from being recorded or watched.
    pub fn command(&self, is_recorded: bool, warn: &dyn Fn(String)) -> Result<Command> {
        let mut command = command_of(&self.command);
        hand_down(&mut command);
        if is_recorded {
            self.patching.apply_to(&mut command, std::process::id())?.into_iter().for_each(warn);
        } else if !self.no_preload {
            watch(&mut command).into_iter().for_each(warn);
        }
        Ok(command)
    }

    fn run(mut self) -> Result<ExitCode> {
        let expectations = self.prepare()?;
        if !self.record && self.patching.is_given() {
            return Err(Error::new(
                "--budget and --module are options of --record",
                "add --record, or set CORETRACE_BUDGET for a rebuilt program",
            ));
        }
        let mut command = self.command(self.record, &console::say)?;
        self.guarding.guard()?.into_iter().for_each(|guard| guard.apply_to(&mut command));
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
        let watcher = &mut Watcher::default();
        let supervisor = Supervisor { read_options: &read_options, found: &mut found, warn: &console::say, watcher };
        let mut outcome = match supervisor.run(command, self.timeout) {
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
        for (Repeat { hash, .. }, count) in
            backlog.counts.into_iter().filter(|&(_, count)| count > REPORTS_OF_EACH_SIGNATURE)
        {
            console::say(format!(
                "a crash with the signature {hash} came {count} times; the first {REPORTS_OF_EACH_SIGNATURE} are reported"
            ));
        }
        for (rule, count) in backlog.expected {
            console::say(format!("{} as expected by `{rule}`", deaths(count)));
        }
        if let (Outcome::Ended(_, blind_spots), true) = (&mut outcome, is_discarded) {
            blind_spots.clear();
        }
        Ok(end_like(outcome))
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

    /// The files are written at once, in case this process is killed with the command.
    fn take<'a>(&self, death: Explained, expectations: &'a Expectations, backlog: &mut Backlog<'a>) {
        if let Some(rule) = expectations.rule_for(&death.explanation.timeline, death.command.as_ref()) {
            *backlog.expected.entry(rule).or_default() += 1;
            return;
        }
        let count = backlog.counts.entry(Repeat::of(&death.explanation.timeline)).or_default();
        *count += 1;
        if *count > REPORTS_OF_EACH_SIGNATURE {
            return;
        }
        let delivered = self.filing.file(death, "");
        backlog.reports.push(self.filing.spell_under_signature(&delivered));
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
    /// How often each unexpected death has come.
    counts: BTreeMap<Repeat, usize>,
}

/// What the repeats of one crash share. A signature such as `SIGSEGV in main` can be that of many.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Repeat {
    hash: String,
    program: Option<String>,
    lines: Vec<Option<u32>>,
}

impl Repeat {
    fn of(timeline: &Timeline) -> Self {
        let stack = timeline.crashed_thread().and_then(|lane| lane.stack.as_ref());
        let frames = stack.and_then(|stack| stack.frames.get(..=stack.blamed?)).unwrap_or_default();
        let lines = frames.last().into_iter().chain(frames.first()).map(|frame| timeline.place(frame).line).collect();
        Self { hash: timeline.signature.hash(), program: timeline.program.clone(), lines }
    }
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
        self.reports.clear();
        match std::mem::take(&mut self.counts).values().sum::<usize>() + std::mem::take(&mut self.notes).len() {
            0 => {}
            count => console::say(format!("{} left unreported, since the command succeeded", deaths(count))),
        }
    }
}
