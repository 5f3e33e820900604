//! The options that say what to read, which every command with a report shares.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use crate::base::error::{Error, Result};
use crate::base::files::open_regular;
use crate::base::limits::{DEFAULT_MAX_CALLS, DEFAULT_WINDOW};
use crate::library::Options;
use crate::pipeline::ReadOptions;
use crate::read::image::Servers;
use crate::rebuild::Selection;

/// What to read, and how much of it to keep.
#[derive(Args, Clone)]
pub struct Reading {
    /// The window before the crash, such as 50ms or 2s. A bare number is milliseconds; `all` keeps everything
    /// [default: 100ms, and for a hang back to 100ms before the threads went silent]
    #[arg(long, value_name = "TIME", value_parser = parse_window)]
    last: Option<Window>,
    /// Keep only this thread. Repeatable
    #[arg(long = "thread", value_name = "TID|NAME")]
    threads: Vec<String>,
    /// Beyond this many calls, drop the shortest old ones so that viewers cope; `all` keeps every call
    #[arg(long, value_name = "N", default_value_t = CallLimit(Some(DEFAULT_MAX_CALLS)), value_parser = parse_call_limit)]
    max_calls: CallLimit,
    /// A copy of the crashed machine's file system
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// A folder to search for binaries and debug files, by build id. Repeatable
    #[arg(long = "search-dir", value_name = "DIR")]
    search_dirs: Vec<PathBuf>,
    /// Look under B for the binaries and sources that were under A. Repeatable
    #[arg(long = "substitute-path", value_name = "A=B", value_parser = parse_substitution)]
    substitutions: Vec<(PathBuf, PathBuf)>,
    /// Also read the in-house rings that this TOML file describes. Repeatable
    #[arg(long = "layout", value_name = "FILE")]
    layouts: Vec<PathBuf>,
    #[arg(skip)]
    servers: Arc<Servers>,
    #[arg(skip)]
    settled_replacements: Option<Vec<(String, String)>>,
}

#[derive(Clone, Copy)]
struct Window(Option<Duration>);

#[derive(Clone, Copy)]
struct CallLimit(Option<usize>);

impl Display for CallLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or("all".into(), |count| count.to_string()).fmt(formatter)
    }
}

fn parse_call_limit(text: &str) -> std::result::Result<CallLimit, &'static str> {
    match text.parse::<u32>() {
        Ok(count @ 1..) => Ok(CallLimit(Some(count as usize))),
        _ if text.eq_ignore_ascii_case("all") => Ok(CallLimit(None)),
        _ => Err("write a number of calls, or all"),
    }
}

fn parse_window(text: &str) -> std::result::Result<Window, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Window(None));
    }
    parse_duration(text, "ms")
        .map(|last| Window(Some(last)))
        .map_err(|error| format!("{error}; write it as 50ms, 2s or all"))
}

/// A bare number is in `unit`.
pub fn parse_duration(text: &str, unit: &str) -> std::result::Result<Duration, String> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { unit } else { "" };
    match humantime::parse_duration(&format!("{text}{unit}")) {
        Ok(Duration::ZERO) => Err("it must be longer than zero".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// The number in `3%` or `3`.
pub fn parse_percent(text: &str) -> Option<f64> {
    text.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
}

fn parse_substitution(text: &str) -> std::result::Result<(PathBuf, PathBuf), &'static str> {
    text.split_once('=').map(|(from, to)| (from.into(), to.into())).ok_or("write it as OLD_FOLDER=NEW_FOLDER")
}

/// funtrace's users keep these in the current folder. Its own example has a trailing comma, hence JSON5.
fn funtrace_replacements() -> Result<Vec<(String, String)>> {
    let path = Path::new("substitute-path.json");
    let remedy = r#"write it as [["/old/folder", "/new/folder"]], or remove it"#;
    match open_regular(path).and_then(std::io::read_to_string) {
        Ok(text) => json5::from_str(&text).map_err(|error| Error::new(format!("{}: {error}", path.display()), remedy)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::new(format!("cannot read {}: {error}", path.display()), remedy)),
    }
}

impl Reading {
    fn options(&self) -> Options {
        Options {
            last: self.last.map_or(Some(DEFAULT_WINDOW), |window| window.0),
            threads: self.threads.clone(),
            max_calls: self.max_calls.0,
            sysroot: self.sysroot.clone(),
            search_dirs: self.search_dirs.clone(),
            substitute_paths: self.substitutions.clone(),
            layouts: self.layouts.clone(),
            ..Options::default()
        }
    }

    /// For the commands that run unattended, where a file that nobody named must not cost the command or its reports.
    pub fn pass_over_broken_settings(&mut self) {
        self.settled_replacements = Some(funtrace_replacements().map_err(super::console::say).unwrap_or_default());
    }

    pub fn read_options(&self, binary: Option<&Path>) -> Result<ReadOptions> {
        let mut read_options = Options { binary: binary.map(Path::to_path_buf), ..self.options() }.read_options()?;
        read_options.search.replacements = self.settled_replacements.clone().map_or_else(funtrace_replacements, Ok)?;
        read_options.search.servers = self.servers.clone();
        Ok(read_options)
    }

    pub fn selection(&self) -> Selection {
        Selection { reaches_before_silence: self.last.is_none(), ..self.options().selection() }
    }
}
