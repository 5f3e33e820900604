//! Runs a command under the recorder's budget, and learns from its ring files which functions stayed hot.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

use nix::poll::{PollFd, PollFlags, poll};

use super::supervise::Relay;
use crate::base::files::open_regular;
use crate::base::text::{is_active, printable};
use crate::pipeline::ring_folder::{State, paths_in, state_of};
use crate::pipeline::steering::heat::switched_functions;
use crate::pipeline::{Input, ReadOptions, Readout, read_file};
use crate::read::image::demangle;

/// The budget prices a call at its cost on the hooks' slow path. With a list and no budget, the calls that stay traced
/// take the fast path, which is about this many times cheaper.
const SAVING_OF_FAST_PATH: f64 = 5.0;
/// The percentages that CORETRACE_BUDGET takes.
const BUDGETS: (f64, f64) = (0.01, 1000.0);
/// How often the files of ended processes are read and removed, so that a command with many cannot fill the disk.
const READING_INTERVAL_MS: u8 = 200;

/// What the budget did in all of a command's processes.
#[derive(Default)]
pub struct Heat {
    /// Each function that was ever switched off, by the symbol that a skip file would have, and whether it stayed hot.
    pub functions: BTreeMap<String, bool>,
    /// Whether a function that stayed hot has no symbol, and so cannot be listed.
    pub has_nameless: bool,
    pub has_traced_process: bool,
}

/// The symbol without a clone's suffix, which is how the recorder matches it. `None` if no line could hold it.
fn listed_symbol(symbol: &str) -> Option<&str> {
    let symbol = symbol.split('.').next()?;
    let breaks_line = |each: char| each <= ' ' || each == '#' || is_active(each);
    if symbol.is_empty() || symbol.contains(breaks_line) { None } else { Some(symbol) }
}

impl Heat {
    fn add(&mut self, readout: &Readout) {
        self.has_traced_process = true;
        for (address, is_hot) in readout.capture().recordings.iter().flat_map(switched_functions) {
            match readout.symbols_at(address).into_iter().find_map(listed_symbol) {
                Some(symbol) => *self.functions.entry(symbol.into()).or_default() |= is_hot,
                None => self.has_nameless |= is_hot,
            }
        }
    }

    /// Reads and removes the ring files in `folder`. Those of live processes wait, unless this is the last reading.
    fn take_files(&mut self, folder: &Path, is_last: bool) {
        for path in paths_in(folder) {
            let state = open_regular(&path).ok().and_then(|file| state_of(&file));
            if state.is_none() || state == Some(State::Running) && !is_last {
                continue;
            }
            if let Ok(readout) = read_file(&Input::new(&path), ReadOptions::default()) {
                self.add(&readout);
            }
            std::fs::remove_file(path).ok();
        }
    }

    pub fn hot_symbols(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().filter(|&(_, &is_hot)| is_hot).map(|(symbol, _)| symbol.as_str())
    }

    /// The text of a skip file. It is sorted by symbol and has no figures, so that tuning again changes few lines.
    pub fn skip_file(&self) -> String {
        let line = |symbol: &str| match name_of(symbol) {
            name if name == symbol => name + "\n",
            name => format!("{symbol}  # {name}\n"),
        };
        let lines: String = self.hot_symbols().map(line).collect();
        format!("# Functions that CORETRACE_SKIP leaves untraced: one symbol on each line.\n{lines}")
    }
}

pub fn name_of(symbol: &str) -> String {
    printable(&demangle(symbol)).into()
}

/// Runs the command to its end, with its ring files in `folder`. A signal such as Ctrl-C's ends the command and not
/// this process, so call it before any other thread starts.
pub fn measure(mut command: Command, percent: f64, folder: &Path) -> io::Result<(ExitStatus, Heat)> {
    let budget = (percent * SAVING_OF_FAST_PATH).clamp(BUDGETS.0, BUDGETS.1);
    command.env("CORETRACE_BUDGET", format!("{budget:.2}%")).env_remove("CORETRACE_SKIP");
    command.env("CORETRACE_DIR", folder).env("CORETRACE_KEEP_FILE", "1");
    let mut relay = Relay::new(&mut command)?;
    let (mut child, mut heat) = (command.spawn()?, Heat::default());
    loop {
        let mut lines: Vec<_> = relay.lines().map(|line| PollFd::new(line, PollFlags::POLLIN)).collect();
        poll(&mut lines, READING_INTERVAL_MS).ok();
        for received in relay.receive(&child) {
            relay.pass_on(&received, &child);
        }
        relay.stop_with(&child);
        let status = child.try_wait()?;
        heat.take_files(folder, status.is_some());
        if let Some(status) = status {
            return Ok((status, heat));
        }
    }
}
