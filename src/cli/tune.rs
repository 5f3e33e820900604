use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::console;
use super::options::parse_percent;
use crate::base::count::count_of;
use crate::base::error::{Error, Result};
use crate::base::files::write_atomically;
use crate::launch::supervise::command_of;
use crate::launch::tune::{self, Heat};

const ROWS: usize = 20;

/// Choose the functions that are too hot to trace, for CORETRACE_SKIP
#[derive(Args)]
#[command(
    after_help = "Example:\n  coretrace tune -o skip.txt -- ./server --benchmark\n  CORETRACE_SKIP=skip.txt ./server"
)]
pub struct Tune {
    /// The list to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How much CPU time the calls that stay traced may add
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = |text: &str| parse_percent(text).ok_or("write it as 10%"))]
    budget: f64,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Tune {
    pub fn run(self) -> Result<ExitCode> {
        let scratch = tempfile::tempdir().map_err(|error| Error::writing(&std::env::temp_dir(), &error))?;
        let name = self.command[0].display();
        let (status, heat) = tune::measure(command_of(&self.command), self.budget, scratch.path())
            .map_err(|error| Error::new(format!("cannot run {name}: {error}"), "check its path"))?;
        // A command that fails still made its calls, and a daemon is meant to be interrupted.
        if !status.success() && !matches!(status.signal(), Some(libc::SIGINT | libc::SIGTERM)) {
            console::say(format!("{name} ended with {status}"));
        }
        if !heat.has_traced_process {
            let remedy = "build it with this version's `coretrace cc`, and check that TMPDIR has room";
            return Err(Error::new("the command called no traced function", remedy));
        }
        if heat.has_nameless {
            let trouble = Error::new("some hot functions have no symbol to list", "do not strip the program");
            if heat.hot_symbols().next().is_none() {
                return Err(trouble);
            }
            console::say(trouble);
        }
        write_atomically(&self.output, |out| out.write_all(heat.skip_file().as_bytes()))?;
        console::print(self.summary(&heat))?;
        Ok(ExitCode::SUCCESS)
    }

    fn summary(&self, heat: &Heat) -> String {
        let rows: String =
            heat.hot_symbols().take(ROWS).map(|symbol| format!("  {}\n", tune::name_of(symbol))).collect();
        let count = heat.hot_symbols().count();
        format!(
            "{rows}{}Skipping {} that stayed hot, of {} that the budget switched off.\nUse it with CORETRACE_SKIP={}\n",
            if count > ROWS { "  …\n" } else { "" },
            count_of(count, "function"),
            heat.functions.len(),
            self.output.display()
        )
    }
}
