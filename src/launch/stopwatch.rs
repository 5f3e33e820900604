//! Runs a command for `tune`, and tells the CPU time of its traced processes from that of the rest, such as a load
//! generator. The kernel adds a process's time to its parent's when it ends, so each is read while it runs.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::supervise::descendants;

const READING_INTERVAL_MS: u8 = 5;
/// Each process's last few milliseconds go unread, which is a small error only in a total of this much.
const WELL_READ: Duration = Duration::from_millis(100);

pub struct Stopwatch {
    signals: SignalFd,
    original_mask: SigSet,
}

pub struct Run {
    pub status: ExitStatus,
    pub is_interrupted: bool,
    pub traced_time: Duration,
}

#[derive(Default)]
struct Reading {
    is_traced: bool,
    time: Duration,
}

impl Stopwatch {
    /// Call it before any other thread starts. From then on, Ctrl-C ends the command and not this process.
    pub fn new() -> io::Result<Self> {
        let taken: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD].into_iter().collect();
        let original_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            signals: SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            original_mask,
        })
    }

    /// Runs the command to its end. A process counts as traced if it maps one of `traced`, or a file under one.
    pub fn run(&self, command: &mut Command, traced: &[PathBuf]) -> io::Result<Run> {
        let (mask, before) = (self.original_mask, children_cpu_time()?);
        // SAFETY: setting the signal mask is async-signal-safe and allocates nothing.
        let mut child = unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) }.spawn()?;
        let traced: Vec<_> =
            traced.iter().filter_map(|path| Some(path.canonicalize().ok()?.display().to_string())).collect();
        let (mut readings, mut is_interrupted) = (BTreeMap::new(), false);
        let status = loop {
            poll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], READING_INTERVAL_MS).ok();
            while let Some(info) = self.signals.read_signal()? {
                let signal = Signal::try_from(info.ssi_signo as i32)?;
                is_interrupted |= signal != Signal::SIGCHLD;
                // The terminal sends its signals to the command too.
                if signal != Signal::SIGCHLD && info.ssi_code <= 0 {
                    kill(Pid::from_raw(child.id() as i32), signal).ok();
                }
            }
            read_all(&mut readings, &traced);
            if let Some(status) = child.try_wait()? {
                break status;
            }
        };
        let sum = |is_traced| readings.values().filter(|each| each.is_traced == is_traced).map(|each| each.time).sum();
        let read: Duration = sum(true);
        let by_elimination = (children_cpu_time()? - before).saturating_sub(sum(false));
        Ok(Run { status, is_interrupted, traced_time: if read >= WELL_READ { read } else { read.max(by_elimination) } })
    }
}

/// Updates the CPU time of every process seen so far, so that a daemon that has left the tree is still followed.
fn read_all(readings: &mut BTreeMap<u32, Reading>, traced: &[String]) {
    for pid in descendants() {
        readings.entry(pid).or_default();
    }
    for (&pid, reading) in readings {
        let Ok(time) = clock_getcpuclockid(Pid::from_raw(pid as i32)).and_then(|clock| clock.now()) else { continue };
        let maps_traced_file = || {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            let maps = String::from_utf8_lossy(&maps);
            let is_mapped = |path: &String| maps.contains(&format!(" {path}\n")) || maps.contains(&format!(" {path}/"));
            traced.iter().any(is_mapped)
        };
        reading.is_traced = reading.is_traced || Duration::from(time) > reading.time && maps_traced_file();
        reading.time = reading.time.max(time.into());
    }
}

fn children_cpu_time() -> io::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}
