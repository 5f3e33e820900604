use std::ffi::OsString;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::Args;

use super::console;
use crate::base::error::{Error, Result};
use crate::base::files::write_atomically;
use crate::launch::stopwatch::{Run, Stopwatch};
use crate::launch::supervise::command_of;
use crate::launch::tune::{self, Counts, Function};
use crate::read::image::{Locator, Search};

const ROWS: usize = 20;

/// Choose the functions that are too hot to trace, for CORETRACE_SKIP. Runs the command twice
#[derive(Args)]
#[command(
    after_help = "Example:\n  coretrace tune -o skip.txt -- ./server --benchmark\n  CORETRACE_SKIP=skip.txt ./server"
)]
pub struct Tune {
    /// The list to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How much CPU time the calls that stay traced may add
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_percent)]
    budget: f64,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn parse_percent(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or("write it as 10%")
}

impl Tune {
    pub fn run(self) -> Result<ExitCode> {
        let scratch = tempfile::tempdir().map_err(|error| Error::writing(&std::env::temp_dir(), &error))?;
        let mut input = std::io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from).ok();
        let input_start = input.as_mut().and_then(|input| input.stream_position().ok());
        let stopwatch = Stopwatch::new()
            .map_err(|error| Error::new(format!("cannot take signals: {error}"), "raise `ulimit -n`"))?;
        let mut counting = command_of(&self.command);
        counting.env("CORETRACE_COUNTS", scratch.path()).env_remove("CORETRACE_SKIP");
        let counted = self.execute(&stopwatch, &mut counting, &[scratch.path().into()])?;
        let Counts { functions, nameless, modules } = tune::counts(scratch.path(), &Locator::new(Search::default())?)?;
        if functions.is_empty() {
            return Err(Error::new(
                "the command called no traced function that has a symbol",
                "build it with `coretrace cc`, and do not strip it",
            ));
        }

        let mut timed = None;
        if !counted.is_interrupted {
            console::say("counted the calls; running it again with none traced, for its own time");
            if let Some((input, start)) = input.as_mut().zip(input_start) {
                input.seek(SeekFrom::Start(start)).ok();
            }
            let everything = scratch.path().join("everything");
            write(&everything, &functions)?;
            let mut untraced = command_of(&self.command);
            untraced.env("CORETRACE_SKIP", everything).env_remove("CORETRACE_BUDGET").stdout(Stdio::null());
            timed = Some(self.execute(&stopwatch, &mut untraced, &modules)?).filter(|run| !run.is_interrupted);
        }
        let own_time = timed.map(|run| run.traced_time).unwrap_or_else(|| {
            console::say("interrupted; its own time is a rough estimate from the run that counted");
            tune::time_without_counting(
                counted.traced_time,
                nameless + functions.iter().map(|each| each.calls).sum::<u64>(),
            )
        });

        let percent_per_call = 100.0 * tune::call_cost().as_secs_f64() / own_time.as_secs_f64().max(1e-6);
        let skipped = tune::fewest_to_skip(&functions, nameless, (self.budget / percent_per_call) as u64);
        write(&self.output, &functions[..skipped])?;
        console::print(self.table(&functions, nameless, skipped, percent_per_call))?;
        Ok(ExitCode::SUCCESS)
    }

    /// A command that fails still made its calls.
    fn execute(&self, stopwatch: &Stopwatch, command: &mut Command, traced: &[PathBuf]) -> Result<Run> {
        let name = self.command[0].display();
        let run = stopwatch
            .run(command, traced)
            .map_err(|error| Error::new(format!("cannot run {name}: {error}"), "check its path"))?;
        if !run.status.success() && !run.is_interrupted {
            console::say(format!("{name} ended with {}", run.status));
        }
        Ok(run)
    }

    fn table(&self, functions: &[Function], nameless: u64, skipped: usize, percent_per_call: f64) -> String {
        let calls_in =
            |functions: &[Function]| (nameless + functions.iter().map(|function| function.calls).sum::<u64>()) as f64;
        let mut table = format!("{:>14} {:>9}  {:<6} function\n", "calls", "share", "");
        for (index, function) in functions.iter().take(ROWS).enumerate() {
            let (share, fate) =
                (100.0 * function.calls as f64 / calls_in(functions), if index < skipped { "skip" } else { "trace" });
            table += &format!("{:>14} {share:>8.1}%  {fate:<6} {}\n", function.calls, function.name());
        }
        table
            + &format!(
                "Skipping {skipped} of {} functions cuts the estimated overhead from {:.0}% to {:.1}%.\nUse it with CORETRACE_SKIP={}\n",
                functions.len(),
                calls_in(functions) * percent_per_call,
                calls_in(&functions[skipped..]) * percent_per_call,
                self.output.display()
            )
    }
}

fn write(path: &Path, functions: &[Function]) -> Result<()> {
    write_atomically(path, |out| out.write_all(tune::skip_file(functions).as_bytes()))
}
