//! Runs a command, and reads each process of its tree that crashes, is killed or outlives the timeout.
//!
//! Nothing is traced until then, so sanitizers and debuggers work. The recorder keeps its rings in a private
//! folder, and at a death calls in on a socket and waits. A ring file that is left over is a kill.

mod blind_spots;
mod closings;
mod deaths;
mod relay;
mod roster;
mod switchboard;
mod tree;
mod watchpoints;
mod witness;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_child_subreaper;

use crate::base::error::{Error, Result};
use crate::pipeline::{ReadOptions, Readout};
use closings::Closings;
use deaths::Deaths;
pub(super) use relay::Relay;
pub use relay::{die_like, without_signals};
use switchboard::Switchboard;
#[cfg(feature = "fuzzing")]
pub use switchboard::read_message;
use tree::descendants;
pub use tree::{descendants_of, is_dying};
pub use watchpoints::{Aim, Base, Plan, Start, Watcher};
pub use witness::testify;

/// How long a process that is dying as the command ends may take. Freeing much memory takes seconds.
const TIME_TO_DIE: Duration = Duration::from_secs(10);
/// Beyond this, a dying process waits for earlier reports, so that a storm of crashes takes bounded memory.
const MAX_DEATHS_QUEUED: usize = 16;

pub enum Outcome {
    /// With the command's status, and notes on what may have hidden a crash.
    Ended(ExitStatus, Vec<Error>),
    TimedOut,
}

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
    pub fn run(self, mut command: Command, timeout: Option<Duration>) -> io::Result<Outcome> {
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
            let child = command.spawn().inspect_err(|_| _ = set_child_subreaper(false))?.id();
            // The relay ends with `watch`, so that Ctrl-C can end the last reports, which may wait for a slow server.
            Ok(watch(child, timeout, relay, switchboard, read_options, sender, watcher))
        })
    }
}

fn watch(
    child: u32,
    timeout: Option<Duration>,
    mut relay: Relay,
    switchboard: Option<Switchboard>,
    read_options: &dyn Fn() -> Result<ReadOptions>,
    found: SyncSender<Result<Readout>>,
    watcher: &mut Watcher,
) -> Outcome {
    let folder = switchboard.as_ref().map(Switchboard::folder);
    let mut deaths = Deaths::new(child, folder, folder.and_then(Closings::watch), read_options, found, watcher);
    // Waits up to `patience`, and then handles a call, signals and ended children. Returns whether a process called.
    let mut serve = |deaths: &mut Deaths, patience: Option<Duration>| {
        let until_wake = deaths.watcher.next_wake().map(|moment| moment.saturating_duration_since(Instant::now()));
        let wait = (patience.into_iter().chain(until_wake).min())
            .map_or(PollTimeout::NONE, |left| (left + Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX));
        let sources = switchboard.iter().flat_map(Switchboard::lines).chain(relay.lines());
        poll(&mut sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect::<Vec<_>>(), wait).ok();
        let call = switchboard.as_ref().and_then(|board| board.next_call(&mut || deaths.watcher.take_stops()));
        let was_called = call.map(|call| deaths.answer(call)).is_some();
        let signals = relay.receive(child);
        if deaths.status_of_command().is_none() {
            for received in signals {
                deaths.watcher.note_signal(received.signal);
                if !received.has_reached_command {
                    deaths.before_signal(received.sender, vec![child], received.signal);
                }
                relay.pass_on(&received, child);
            }
            relay.stop_with(child);
        }
        for (pid, status) in std::iter::from_fn(reap) {
            if !deaths.watcher.take_status(pid, status) {
                deaths.after_own_wait(pid, status);
            }
        }
        deaths.watcher.wake();
        was_called
    };

    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let left_until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
    while deaths.status_of_command().is_none() && deadline.is_none_or(|deadline| !left_until(deadline).is_zero()) {
        serve(&mut deaths, deadline.map(left_until));
    }
    let has_ended_in_time = deaths.status_of_command().is_some();
    // A runner may kill a test and exit at once, and the test's ring file stays locked until the test is gone.
    let last_moment = Instant::now() + TIME_TO_DIE;
    loop {
        let is_any_dying = descendants().into_iter().any(is_dying);
        let was_called = serve(&mut deaths, Some(Duration::ZERO));
        if !(is_any_dying || was_called) || left_until(last_moment).is_zero() {
            break;
        }
    }
    if has_ended_in_time {
        deaths.watcher.release_all();
    }
    deaths.read_left_files(None, false);
    let (true, Some(status)) = (has_ended_in_time, deaths.status_of_command()) else {
        deaths.read_hangs(timeout.unwrap_or_default());
        tree::kill_all();
        // Collect the killed processes here, since a container's first process may never do so.
        while reap().is_some() {}
        deaths.report_routine_deaths();
        return Outcome::TimedOut;
    };
    let blind_spots = deaths.blind_spots(status).collect();
    if !status.success() {
        deaths.report_routine_deaths();
    }
    Outcome::Ended(status, blind_spots)
}

pub fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Collects one ended child without waiting. It calls libc directly, since nix's status cannot hold a real-time signal.
fn reap() -> Option<(u32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status)))
}
