//! Runs a command, and reads each process of its tree that crashes, is killed or outlives the timeout.
//!
//! Nothing is traced until then, so sanitizers and debuggers work. The recorder keeps its rings in a private
//! folder, and at a death calls in on a socket and waits. A ring file that is left over is a kill.

mod blind_spots;
mod closings;
mod deaths;
mod event_loop;
mod idleness;
mod mappings;
mod reader;
mod relay;
mod reports;
mod roster;
mod signal_state;
mod switchboard;
mod tree;
mod watchpoints;
mod witness;

use std::ffi::OsString;
use std::io;
use std::process::Command;
use std::sync::mpsc;

use nix::sys::prctl::set_child_subreaper;

use crate::base::error::{Error, Result};
use crate::model::ids::Pid;
use crate::pipeline::{ReadOptions, Readout};
use deaths::Deaths;
use event_loop::EventLoop;
pub use event_loop::{CommandEnd, Limits};
use reader::Reader;
pub(super) use relay::Relay;
pub use relay::{die_like, without_signals};
use reports::Reports;
pub use signal_state::is_dying;
use switchboard::Switchboard;
#[cfg(feature = "fuzzing")]
pub use switchboard::read_message;
pub use tree::descendants_of;
pub use watchpoints::{Aim, Base, Plan, Start, Watcher};
pub use witness::testify;

/// Beyond this, a dying process waits for earlier reports, so that a storm of crashes takes bounded memory.
const MAX_DEATHS_QUEUED: usize = 16;

pub struct Supervisor<'a> {
    pub read_options: &'a dyn Fn() -> Result<ReadOptions>,
    /// Gets each process that was read, or why it could not be. It runs on a thread of its own, so that no process
    /// waits for another's report.
    pub found: &'a mut (dyn FnMut(Result<Readout>) + Send),
    /// Gets what keeps some deaths from being seen.
    pub warn: &'a dyn Fn(Error),
    pub watcher: &'a mut Watcher,
}

impl Supervisor<'_> {
    /// Call it before any other thread starts: it takes over the signals that are meant for the command.
    ///
    /// It fails only if the command has not started, and then leaves this process as it was, fit to become the command.
    pub fn run(self, mut command: Command, limits: Limits) -> io::Result<CommandEnd> {
        let Self { read_options, found, warn, watcher } = self;
        let relay = Relay::new(&mut command)?;
        // A download blocks a thread of its pool, and reading a process must not queue behind it.
        let reporting = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
        let (sender, receiver) = mpsc::sync_channel(MAX_DEATHS_QUEUED);
        std::thread::scope(|scope| {
            let report = || reporting.install(|| receiver.into_iter().for_each(found));
            std::thread::Builder::new().spawn_scoped(scope, report)?;
            let unheard = |error| {
                let cause = format!("crashes cannot be read, since there is no folder for coretrace's socket: {error}");
                warn(Error::new(cause, "set TMPDIR to a writable folder with a short path"));
            };
            let switchboard = Switchboard::open(&mut command).map_err(unheard).ok();
            // Orphans come to this process, so that the whole tree can be found.
            set_child_subreaper(true).ok();
            let command = command.spawn().inspect_err(|_| _ = set_child_subreaper(false))?;
            let reader = Reader::new(switchboard.as_ref().map(Switchboard::folder), read_options, watcher);
            let deaths = Deaths::new(Pid(command.id()), reader, Reports::new(sender));
            // The relay ends with the loop, so that Ctrl-C can end the last reports, which may wait for a slow server.
            Ok(EventLoop { deaths, switchboard, relay, command }.run(limits))
        })
    }
}

pub fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}
