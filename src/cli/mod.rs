//! The command line: one file for each command. This is the only code that prints.

mod attach;
mod backlog;
mod cc;
mod ci;
mod completions;
mod console;
mod deliver;
mod demo;
pub mod expected;
mod extract;
mod gdb;
mod gdb_script;
mod guarding;
mod man;
mod manual;
mod options;
mod record;
mod recorder;
mod recover;
mod run;
mod start;
mod supervising;
mod tune;
mod why;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::base::error::Result;

const ABOUT: &str = "Says why a program crashed or hangs, and shows the last milliseconds of every thread";
const EXAMPLE: &str = "Examples:\n  coretrace demo\n  coretrace why -- ./server\n  coretrace run --record -- make check\n  coretrace extract core.1234 ./server";

#[derive(Parser)]
#[command(name = "coretrace", version, about = ABOUT, after_help = EXAMPLE)]
enum Command {
    Demo(demo::Demo),
    Extract(extract::Extract),
    Attach(attach::Attach),
    Record(record::Record),
    Run(run::Run),
    Why(why::Why),
    Ci(ci::Ci),
    Recover(recover::Recover),
    Cc(cc::Cc),
    Tune(tune::Tune),
    Recorder(recorder::Recorder),
    GdbScript(gdb_script::GdbScript),
    Completions(completions::Completions),
    Man(man::Man),
    Manual(manual::Manual),
}

/// Adds what only coretrace's own parts run, which thus stays out of the manual and the completions.
#[derive(Parser)]
#[command(name = "coretrace", version, about = ABOUT, long_about = None, after_help = EXAMPLE)]
enum AnyCommand {
    #[command(flatten)]
    Public(Command),
    #[command(hide = true)]
    Gdb(gdb::Gdb),
    #[command(hide = true)]
    Plan(record::Plan),
    #[command(hide = true)]
    Witness,
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo(command) => command.run(),
            Self::Extract(command) => command.run(),
            Self::Attach(command) => command.run(),
            Self::Record(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Ci(command) => command.run(),
            Self::Recover(command) => command.run(),
            Self::Cc(command) => command.run(),
            Self::Tune(command) => command.run(),
            Self::Recorder(command) => command.run(),
            Self::GdbScript(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Manual(command) => command.run(),
        }
    }
}

/// Runs the `coretrace` command. The first argument is the program's name.
pub fn run_command_line(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match AnyCommand::try_parse_from(arguments) {
        Ok(AnyCommand::Public(command)) => command.run(),
        Ok(AnyCommand::Gdb(command)) => command.run(),
        Ok(AnyCommand::Plan(command)) => command.run(),
        Ok(AnyCommand::Witness) => Ok(ExitCode::from(u8::from(crate::launch::supervise::testify().is_err()))),
        Err(usage) => {
            usage.print().ok();
            Ok(ExitCode::from(usage.exit_code() as u8))
        }
    };
    outcome.unwrap_or_else(|error| {
        console::say(error);
        ExitCode::FAILURE
    })
}

/// Parses a command line, and runs nothing.
#[cfg(feature = "fuzzing")]
pub fn is_command_line<'a>(words: impl Iterator<Item = &'a str>) -> bool {
    AnyCommand::try_parse_from(words).is_ok()
}

/// As a shell reports it.
fn exit_code_of(status: std::process::ExitStatus) -> ExitCode {
    use std::os::unix::process::ExitStatusExt;
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
