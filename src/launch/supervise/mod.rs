//! Runs a command, and reads each process of its tree that crashes, is killed or outlives the timeout.
//!
//! Nothing is traced until then, so sanitizers and debuggers work. The recorder keeps its rings in a private
//! folder, and at a death calls in on a socket and waits. A ring file that is left over is a kill.

mod closings;
mod deaths;
mod switchboard;
mod tree;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::base::error::{Error, Result};
use crate::pipeline::{ReadOptions, Readout};
use closings::Closings;
use deaths::Deaths;
use switchboard::Switchboard;
pub(super) use tree::descendants;

const PASSED_ON: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];
/// How long a process that is dying as the command ends may take. Freeing much memory takes seconds.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

pub enum Outcome {
    Ended(ExitStatus),
    TimedOut,
    NotStarted(io::Error),
}

pub struct Supervisor<'a> {
    pub read_options: &'a dyn Fn() -> Result<ReadOptions>,
    /// Gets each process that was read, or why it could not be. It runs on a thread of its own, so that no process
    /// waits for another's report.
    pub found: &'a mut (dyn FnMut(Result<Readout>) + Send),
}

fn unprepared(error: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot watch the command: {error}"), "set TMPDIR to a writable folder with a short path")
}

impl Supervisor<'_> {
    /// Call it before any other thread starts: it takes over the signals that are meant for the command.
    pub fn run(&mut self, mut command: Command, timeout: Option<Duration>) -> Result<Outcome> {
        let (signals, original_mask) = take_signals(&mut command).map_err(unprepared)?;
        // A download blocks a thread of its pool, and reading a process must not queue behind it.
        let reporting = rayon::ThreadPoolBuilder::new().build().map_err(unprepared)?;
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| reporting.install(|| receiver.into_iter().for_each(&mut *self.found)));
            let outcome = watch(command, timeout, &signals, self.read_options, sender);
            // The last reports may wait for a slow server, and Ctrl-C should end that.
            while let Ok(Some(_)) = signals.read_signal() {}
            original_mask.thread_set_mask().ok();
            outcome
        })
    }
}

fn watch(
    mut command: Command,
    timeout: Option<Duration>,
    signals: &SignalFd,
    read_options: &dyn Fn() -> Result<ReadOptions>,
    found: Sender<Result<Readout>>,
) -> Result<Outcome> {
    let switchboard = Switchboard::open(&mut command).map_err(unprepared)?;
    let closings = Closings::watch(switchboard.folder());
    let child = match command.spawn() {
        Ok(child) => child.id(),
        Err(error) => return Ok(Outcome::NotStarted(error)),
    };
    let mut deaths = Deaths::new(child, switchboard.folder(), closings, read_options, found);
    // Waits up to `patience`, and then handles a call, signals and ended children. Returns whether a process called.
    let serve = |deaths: &mut Deaths, patience: Option<Duration>| {
        let wait = patience
            .map_or(PollTimeout::NONE, |left| (left + Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX));
        let sources = switchboard.lines().chain([signals.as_fd()]);
        poll(&mut sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect::<Vec<_>>(), wait).ok();
        let was_called = switchboard.next_call().map(|call| deaths.answer(call)).is_some();
        while let Ok(Some(info)) = signals.read_signal() {
            // The terminal sends its signals to the command too.
            let is_ours = |signal: &Signal| PASSED_ON.contains(signal) && info.ssi_code <= 0;
            let signal = Signal::try_from(info.ssi_signo as i32).ok().filter(is_ours);
            if let Some(signal) = signal.filter(|_| deaths.status_of_command().is_none()) {
                deaths.before_signal(info.ssi_pid, vec![child], signal as i32);
                kill(Pid::from_raw(child as i32), signal).ok();
            }
        }
        std::iter::from_fn(reap).for_each(|(pid, status)| deaths.after_own_wait(pid, status));
        was_called
    };

    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let left_until = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
    while deaths.status_of_command().is_none() && deadline.is_none_or(|deadline| !left_until(deadline).is_zero()) {
        serve(&mut deaths, deadline.map(left_until));
    }
    let has_timed_out = deaths.status_of_command().is_none();
    // A runner may kill a test and exit at once, and the test's ring file stays locked until the test is gone.
    let last_moment = Instant::now() + TIME_TO_DIE;
    loop {
        let is_any_dying = descendants().into_iter().any(tree::is_dying);
        let was_called = serve(&mut deaths, Some(Duration::ZERO));
        if !(is_any_dying || was_called) || left_until(last_moment).is_zero() {
            break;
        }
    }
    deaths.read_left_files(None);
    let Some(status) = deaths.status_of_command().filter(|_| !has_timed_out) else {
        deaths.read_hangs(timeout.unwrap_or_default());
        tree::kill_all();
        // Collect the killed processes here, since a container's first process may never do so.
        while reap().is_some() {}
        deaths.finish(false);
        return Ok(Outcome::TimedOut);
    };
    deaths.finish(status.success());
    Ok(Outcome::Ended(status))
}

pub fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// Routes SIGCHLD and the signals that are passed on to a descriptor, and adopts orphans so that the whole tree can be
/// found. Returns the descriptor, and the signal mask that the thread had.
fn take_signals(command: &mut Command) -> nix::Result<(SignalFd, SigSet)> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let taken: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let original = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // While SIGCHLD is ignored, the kernel keeps no exit status.
    // SAFETY: the default action installs no handler, so no code of ours can run in one.
    let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: setting the signal mask and a disposition is async-signal-safe and allocates nothing.
    unsafe { command.pre_exec(move || Ok(signal(Signal::SIGCHLD, on_child).and(original.thread_set_mask())?)) };
    Ok((SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?, original))
}

/// Collects one ended child without waiting. It calls libc directly, since nix's status cannot hold a real-time signal.
fn reap() -> Option<(u32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status)))
}
