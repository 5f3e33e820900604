//! Runs a command, and reads each recorded process of its tree that crashes, is killed or outlives the timeout.
//!
//! Nothing is traced until then, so sanitizers and debuggers work. The recorder keeps its rings in a private
//! folder, and on a fatal signal calls in on a socket there and waits. A ring file that is left over is a kill.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::base::bytes::Fields;
use crate::base::error::{Error, Result};
use crate::pipeline::{Evidence, Input, Occasion, Origin, ReadOptions, left_ring_files, read_file, read_process};

const PASSED_ON: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

/// What a process says in place of its ring file's path: `recorder/preload/panics.c` has the reasons.
const PANICKING: &[u8] = b"panicking\0";
const ENDED_BY_PANIC: &[u8] = b"ended by its panic\0";

pub enum Outcome {
    Ended(ExitStatus),
    TimedOut,
    NotStarted(io::Error),
}

pub struct Supervisor<'a> {
    pub read_options: &'a dyn Fn() -> Result<ReadOptions>,
    /// Gets each process that was read, or why it could not be.
    pub found: &'a mut dyn FnMut(Result<Evidence>),
}

impl Supervisor<'_> {
    /// Call it before any other thread starts: it takes over the signals that are meant for the command.
    pub fn run(&mut self, mut command: Command, timeout: Option<Duration>) -> Result<Outcome> {
        let unprepared = |error: io::Error| {
            Error::new(
                format!("cannot watch the command: {error}"),
                "set TMPDIR to a writable folder with a short path",
            )
        };
        let folder = private_folder().map_err(unprepared)?;
        let listener = UnixListener::bind(folder.path().join("supervisor")).map_err(unprepared)?;
        let signals = take_signals(&mut command).map_err(|error| unprepared(error.into()))?;
        let child = match command.env("CORETRACE_DIR", folder.path()).spawn() {
            Ok(child) => child.id(),
            Err(error) => return Ok(Outcome::NotStarted(error)),
        };

        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut statuses = BTreeMap::new();
        let mut panics = BTreeMap::new();
        let outcome = loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let wait = left.map_or(PollTimeout::NONE, |left| {
                (left + Duration::from_millis(1)).try_into().unwrap_or(PollTimeout::MAX)
            });
            let mut sources = [listener.as_fd(), signals.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            poll(&mut sources, wait).ok();
            if sources[0].any() == Some(true) {
                listener.accept().into_iter().for_each(|(line, _)| self.answer(&line, &folder, &mut panics));
                continue;
            }
            while let Ok(Some(info)) = signals.read_signal() {
                // The terminal sends its signals to the command too.
                let signal = Signal::try_from(info.ssi_signo as i32)
                    .ok()
                    .filter(|signal| PASSED_ON.contains(signal) && info.ssi_code <= 0);
                signal.map(|signal| kill(Pid::from_raw(child as i32), signal));
            }
            statuses.extend(std::iter::from_fn(reap));
            panics.retain(|&pid, _| kill(Pid::from_raw(pid as i32), None) != Err(nix::Error::ESRCH));
            if let Some(&status) = statuses.get(&child) {
                break Outcome::Ended(status);
            }
            if left.is_some_and(|left| left.is_zero()) {
                self.read_deaths(&folder, &statuses);
                self.read_hangs(timeout.unwrap_or_default());
                return Ok(Outcome::TimedOut);
            }
        };
        self.read_deaths(&folder, &statuses);
        Ok(outcome)
    }

    /// The process waits until the line is closed. `panics` holds, by pid, what was read at a panic that may yet be caught.
    fn answer(&mut self, line: &UnixStream, folder: &TempDir, panics: &mut BTreeMap<u32, Result<Evidence>>) {
        let mut message = Vec::new();
        line.set_read_timeout(Some(Duration::from_secs(5))).ok();
        BufReader::new(line.take(libc::PATH_MAX as u64)).read_until(0, &mut message).ok();
        let Ok(pid) = getsockopt(line, PeerCredentials).map(|peer| peer.pid() as u32) else { return };
        let read = |occasion| (self.read_options)().and_then(|options| read_process(pid, options, occasion));
        let death = match &message[..] {
            PANICKING => {
                panics.insert(pid, read(Occasion::Panic));
                None
            }
            ENDED_BY_PANIC => panics.remove(&pid),
            ring_file => {
                let evidence = read(Occasion::Crash);
                // If the process may not be traced, its ring file stays and is read later.
                if let Some(name) = ring_file.c_path().file_name().filter(|_| evidence.is_ok()) {
                    std::fs::remove_file(folder.path().join(name)).ok();
                }
                Some(evidence)
            }
        };
        line.shutdown(std::net::Shutdown::Both).ok();
        death.into_iter().for_each(&mut self.found);
    }

    fn read_deaths(&mut self, folder: &TempDir, statuses: &BTreeMap<u32, ExitStatus>) {
        for (path, _lock) in left_ring_files(folder.path()) {
            let input = Input { origin: Origin::Left(statuses), ..Input::new(&path) };
            let evidence = (self.read_options)().and_then(|options| read_file(&input, options));
            let status = evidence.as_ref().ok().and_then(|evidence| statuses.get(&evidence.capture().pid?));
            // A process that succeeded and still left its file ended by a raw system call, which is no death.
            if !status.is_some_and(ExitStatus::success) {
                (self.found)(evidence);
            }
        }
    }

    /// Reads them all before it kills any, since one's death may wake another.
    fn read_hangs(&mut self, timeout: Duration) {
        let read =
            |pid| (self.read_options)().and_then(|options| read_process(pid, options, Occasion::Timeout(timeout)));
        let all: Vec<_> = descendants().into_iter().map(read).collect();
        // A dying process can still leave a child behind.
        for _ in 0..500 {
            let alive = descendants();
            if alive.iter().filter(|&&pid| kill(Pid::from_raw(pid as i32), Signal::SIGKILL).is_ok()).count() == 0 {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        // A container's first process may never collect them.
        while reap().is_some() {}
        let is_unrecorded =
            |each: &Result<Evidence>| each.as_ref().is_ok_and(|each| each.capture().recordings.is_empty());
        all.into_iter().filter(|each| !is_unrecorded(each)).for_each(&mut self.found);
    }
}

pub fn command_of(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

/// In memory where possible, so that rings are never written back to a disk.
fn private_folder() -> io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    const ROOM: u64 = 256 << 20;
    let has_room =
        nix::sys::statvfs::statvfs("/dev/shm").is_ok_and(|shm| shm.blocks_available() * shm.fragment_size() >= ROOM);
    let mut builder = tempfile::Builder::new();
    builder.prefix("coretrace-").permissions(std::fs::Permissions::from_mode(0o700));
    has_room.then(|| builder.tempdir_in("/dev/shm").ok()).flatten().map_or_else(|| builder.tempdir(), Ok)
}

/// Also adopts orphans, so that the whole tree can be found.
fn take_signals(command: &mut Command) -> nix::Result<SignalFd> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let taken: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let original = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: setting the signal mask is async-signal-safe and allocates nothing.
    unsafe { command.pre_exec(move || Ok(original.thread_set_mask()?)) };
    SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// A raw call, since nix's status cannot hold a real-time signal.
fn reap() -> Option<(u32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status)))
}

/// Those that have not exited.
pub(super) fn descendants() -> Vec<u32> {
    let all: Vec<_> = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .filter_map(|process| process.ok()?.stat().ok())
        .collect();
    let mut tree = vec![std::process::id()];
    let mut next = 0;
    while let Some(&parent) = tree.get(next) {
        let is_alive = |stat: &&procfs::process::Stat| stat.state != 'Z' || stat.num_threads > 1;
        tree.extend(all.iter().filter(|stat| stat.ppid as u32 == parent).filter(is_alive).map(|stat| stat.pid as u32));
        next += 1;
    }
    tree.split_off(1)
}
