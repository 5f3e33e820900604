//! Tells a signal that was sent to this process alone from one that the command got too.
//!
//! The kernel does not say whether a signal was sent to a process or to its whole group, and the command must stay in
//! the group that the shell gave the terminal to. So a small process, the witness, sits in that group beside it, and
//! reports each signal that it gets. Nobody has a reason to signal the witness alone. Whatever reaches it was sent to
//! the group, or to every process of a service, and so has reached the command.

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::bytes::Fields;

/// What `ps` calls the witness.
pub const NAME: &CStr = c"signal-witness";
/// How long a report waits for this process's copy of the signal. A later one is another signal.
const SHELF_LIFE: Duration = Duration::from_secs(1);
/// Only a witness that someone has stopped takes this long to answer.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sent {
    pub signal: i32,
    /// 0 for the kernel, and for a process outside this PID namespace.
    pub sender: u32,
}

/// The witness's answer to a question, after it has reported every signal so far.
const THAT_IS_ALL: Sent = Sent { signal: 0, sender: 0 };

pub fn next_signal(signals: &SignalFd) -> Option<Sent> {
    signals.read_signal().ok()?.map(|info| Sent { signal: info.ssi_signo as i32, sender: info.ssi_pid })
}

pub struct Witness {
    process: Child,
    line: UnixStream,
    reports: Vec<(Sent, Instant)>,
}

/// The dynamic loader that started this process.
fn loader() -> Option<PathBuf> {
    // SAFETY: all zeros are a valid `Dl_info`. `dladdr` only compares the address, and its names are C strings.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(libc::getauxval(libc::AT_BASE) as *const _, &raw mut info) != 0;
        if !is_found || info.dli_fname.is_null() {
            return None;
        }
        Some(CStr::from_ptr(info.dli_fname).to_bytes().c_path())
    }
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let (line, its_line) = UnixStream::pair()?;
        // The witness goes by another name and runs through the loader, so that `pkill coretrace` and `pidof coretrace`
        // miss it. Their signal would otherwise seem to have reached the command.
        let program = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        let words: Vec<PathBuf> = loader().into_iter().chain([program]).collect();
        let mut command = Command::new(&words[0]);
        command.arg0(&*NAME.to_string_lossy()).args(&words[1..]).arg("witness");
        command.current_dir("/");
        command.stdin(OwnedFd::from(its_line)).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: setting the signal mask is async-signal-safe and allocates nothing.
        let process = unsafe { command.pre_exec(|| Ok(SigSet::all().thread_set_mask()?)) }.spawn()?;
        Ok(Self { process, line, reports: Vec::new() })
    }

    /// Becomes readable when there is a report, or the witness is gone.
    pub fn line(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }

    /// Takes in the next message, or gives `None` after `patience`. Fails if the witness is gone.
    fn hear(&mut self, patience: Duration) -> io::Result<Option<Sent>> {
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(self.line(), PollFlags::POLLIN)], timeout)? == 0 {
            return Ok(None);
        }
        let sent = Sent::read_from_io(&self.line)?;
        self.reports.push((sent, Instant::now()));
        Ok(Some(sent))
    }

    /// Takes in the reports that have come, and forgets those that are too old.
    pub fn listen(&mut self) -> io::Result<()> {
        self.reports.retain(|(_, time)| time.elapsed() < SHELF_LIFE);
        while self.hear(Duration::ZERO)?.is_some() {}
        Ok(())
    }

    /// Whether the witness has got this signal too, or gets it by `deadline`. Each report counts once.
    pub fn confirms(&mut self, sent: Sent, deadline: Instant) -> io::Result<bool> {
        let position = |witness: &Self| witness.reports.iter().position(|&(reported, _)| reported == sent);
        while position(self).is_none() && self.hear(deadline.saturating_duration_since(Instant::now()))?.is_some() {}
        if position(self).is_none() {
            // On a busy machine, the witness may not have had its turn yet.
            self.line.write_all(b"?")?;
            while self.hear(PATIENCE)?.is_some_and(|heard| heard != THAT_IS_ALL) {}
        }
        let Some(index) = position(self) else { return Ok(false) };
        self.reports.remove(index);
        Ok(true)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // `try_wait` fails if the supervisor has collected the process already, and its pid may then be another's.
        if let Ok(None) = self.process.try_wait() {
            self.process.kill().ok();
            self.process.wait().ok();
        }
    }
}

/// The witness's own work. It starts with every signal blocked, and ends when its standard input is closed.
pub fn testify() -> io::Result<()> {
    nix::sys::prctl::set_name(NAME)?;
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK)?;
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let mut sources = [line.as_fd(), signals.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        poll(&mut sources, PollTimeout::NONE)?;
        let is_asked = sources[0].any() == Some(true);
        while let Some(sent) = next_signal(&signals) {
            line.write_all(sent.as_bytes())?;
        }
        if is_asked {
            line.read_exact(&mut [0])?;
            line.write_all(THAT_IS_ALL.as_bytes())?;
        }
    }
}
