use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Args;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::console;
use super::guarding::Guarding;
use super::options::parse_percent;
use crate::base::error::{Error, Result};
use crate::base::text::without_commands;
use crate::launch::record::{Recording, add_plan, ease_own_limits};
use crate::launch::supervise::command_of;

/// Become a command, and record its calls with no rebuild
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace record -- /usr/sbin/nginx")]
pub struct Record {
    #[command(flatten)]
    patching: Patching,
    #[command(flatten)]
    guarding: Guarding,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// The options that `record` and `run --record` share.
#[derive(Args)]
pub struct Patching {
    /// How much CPU time recording may take, or `none`. The hottest functions are switched off to stay within it
    /// [default: CORETRACE_BUDGET, or 3%]
    #[arg(long, value_name = "PERCENT|none", value_parser = parse_budget)]
    budget: Option<String>,
    /// Patch only the modules whose file name matches, such as 'libfoo*'; after `!`, leave them alone. Repeatable
    /// [default: the command itself, your own code, and their small libraries]
    #[arg(long = "module", value_name = "PATTERN", value_parser = parse_pattern)]
    modules: Vec<String>,
}

/// Makes the plan for the module on standard input. The preloaded library runs this.
#[derive(Args)]
pub struct Plan {
    path: PathBuf,
}

fn parse_budget(text: &str) -> std::result::Result<String, &'static str> {
    if text.eq_ignore_ascii_case("none") {
        return Ok("none".into());
    }
    match parse_percent(text) {
        Some(percent @ 0.01..=100.0) => Ok(format!("{percent:.2}%")),
        _ => Err("write it as 3%, from 0.01% to 100%, or as none"),
    }
}

fn parse_pattern(text: &str) -> std::result::Result<String, &'static str> {
    if text.starts_with("libc.so") {
        return Err("the recorder itself runs on libc, so libc is never patched; its frames still show in stacks");
    }
    if text.trim_start_matches('!').is_empty() || text.contains('/') {
        return Err("give a file name without its folder, in which * and ? may stand for any text");
    }
    Ok(text.into())
}

impl Patching {
    pub fn is_given(&self) -> bool {
        self.budget.is_some() || !self.modules.is_empty()
    }

    /// Returns a note for the user if the program's calls will not be recorded.
    pub fn apply_to(&self, command: &mut Command, parent: u32) -> Result<Option<String>> {
        /// The room that the preloaded library has for the patterns, with a separator after each.
        const MAX_PATTERN_BYTES: usize = 1024;
        if self.modules.iter().map(|pattern| pattern.len() + 1).sum::<usize>() > MAX_PATTERN_BYTES {
            let cause = format!("the patterns of --module are longer than {MAX_PATTERN_BYTES} bytes together");
            return Err(Error::new(cause, "use * to cover several modules with one pattern"));
        }
        let budget = match (&self.budget, std::env::var("CORETRACE_BUDGET").ok().filter(|text| !text.is_empty())) {
            (Some(budget), _) => budget.clone(),
            (None, Some(text)) => parse_budget(&text)
                .map_err(|remedy| Error::new(format!("CORETRACE_BUDGET={text} is no budget"), remedy))?,
            (None, None) => "3%".into(),
        };
        let recording = Recording { budget: &budget, modules: &self.modules, parent };
        Ok(recording.apply_to(command))
    }
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        ease_own_limits();
        let mut command = command_of(&self.command);
        if let Some(note) = self.patching.apply_to(&mut command, std::os::unix::process::parent_id())? {
            console::say(note);
        }
        self.guarding.apply_to(&mut command)?;
        Ok(super::start::replace_with(command))
    }
}

impl Plan {
    pub fn run(self) -> Result<ExitCode> {
        let module = std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let module = module.map_err(|error| Error::writing(&self.path, &error))?;
        let _spinner = spinner_for(&module);
        add_plan(&module, &self.path)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Shows a person at a terminal what a large program is waiting for. It is cleared when dropped.
fn spinner_for(module: &File) -> Option<ProgressBar> {
    const LEAST_BYTES_FOR_PROGRESS: u64 = 8 << 20;
    if !std::io::stdout().is_terminal() || module.metadata().ok()?.len() < LEAST_BYTES_FOR_PROGRESS {
        return None;
    }
    let path = std::fs::read_link(format!("/proc/self/fd/{}", module.as_raw_fd())).ok()?;
    let name = without_commands(&path.file_name()?.to_string_lossy());
    let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
        .with_style(ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}").ok()?)
        .with_message(format!("coretrace: planning the patches for {name}, which later runs reuse"));
    spinner.tick();
    spinner.enable_steady_tick(Duration::from_millis(200));
    Some(spinner)
}
