//! Stands between the command and whoever signals it, so that each signal reaches the command once, and the shell
//! sees this process stop and die as the command does.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{getpgid, getpgrp};

use super::tree;
use super::witness::{Sent, Witness, next_signal};
use crate::model::ids::Pid;
use crate::read::target::live::for_kernel;

/// These tell of this process's own faults, or stop it together with its group, so they keep their usual effect.
const NOT_TAKEN: [Signal; 8] = {
    use Signal::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTTIN, SIGTTOU};
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGTTIN, SIGTTOU]
};
/// systemd and `timeout` signal the first process and then the rest. This is how long the rest is waited for.
const TIME_TO_REACH_ALL: Duration = Duration::from_millis(100);

pub struct Relay {
    signals: SignalFd,
    original_mask: SigSet,
    original_on_child: SigHandler,
    /// `None` where it could not be started, or is gone.
    witness: Option<Witness>,
    /// Whether a SIGTSTP has come that no SIGCONT has followed.
    is_asked_to_stop: bool,
}

/// A signal that this process got.
pub struct Received {
    pub signal: i32,
    pub sender: Pid,
    pub has_reached_command: bool,
}

impl Relay {
    /// Takes over this process's signals until it is dropped, and has `command` start with the signal state that this
    /// process had. Call it before any other thread starts.
    pub fn new(command: &mut Command) -> io::Result<Self> {
        let mut taken = SigSet::all();
        for signal in NOT_TAKEN {
            taken.remove(signal);
        }
        let signals = SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let original_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // While SIGCHLD is ignored, the kernel keeps no exit status.
        // SAFETY: the default action installs no handler, so no code of ours can run in one.
        let original_on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: `restore` is async-signal-safe and allocates nothing.
        unsafe { command.pre_exec(move || restore(original_mask, original_on_child)) };
        Ok(Self { signals, original_mask, original_on_child, witness: Witness::start().ok(), is_asked_to_stop: false })
    }

    /// The descriptors that become readable when `receive` has work, or a child has ended.
    pub fn lines(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.witness.iter().map(Witness::line).chain([self.signals.as_fd()])
    }

    fn waiting_signals(&self) -> impl Iterator<Item = Sent> {
        // The kernel names this process as the sender of the SIGPIPE or SIGXFSZ that its own write causes.
        let is_for_command = |sent: &Sent| sent.signal != libc::SIGCHLD && sent.sender != std::process::id();
        std::iter::from_fn(|| next_signal(&self.signals)).filter(is_for_command)
    }

    /// The signals that have come since the last call. Give each to `pass_on`.
    pub fn receive(&mut self, command: &Child) -> Vec<Received> {
        if let Some(witness) = &mut self.witness
            && witness.listen().is_err()
        {
            self.witness = None;
        }
        let mut waiting: VecDeque<Sent> = self.waiting_signals().collect();
        let (mut received, mut deadline) = (Vec::new(), Instant::now() + TIME_TO_REACH_ALL);
        while let Some(sent) = waiting.pop_front() {
            let was_sent_to_all = match &mut self.witness {
                Some(witness) => witness.confirms(sent, deadline).unwrap_or(false),
                // Without a witness, only a terminal's signals are known to go to the group.
                None => sent.sender == 0 && [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&sent.signal),
            };
            // `timeout` signals this process and then the group. The kernel merges such a pair for a lone process too.
            if was_sent_to_all && sent.signal < libc::SIGRTMIN() {
                waiting.extend(self.waiting_signals());
                waiting.retain(|&other| other != sent);
                deadline = Instant::now() + TIME_TO_REACH_ALL;
            }
            let is_in_our_group = getpgid(Some(for_kernel(Pid(command.id()).first_thread()))) == Ok(getpgrp());
            let has_reached_command = was_sent_to_all && is_in_our_group;
            received.push(Received { signal: sent.signal, sender: Pid(sent.sender), has_reached_command });
        }
        received
    }

    /// `command` must not have been collected.
    pub fn pass_on(&mut self, received: &Received, command: &Child) {
        if [libc::SIGTSTP, libc::SIGCONT].contains(&received.signal) {
            self.is_asked_to_stop = received.signal == libc::SIGTSTP;
        }
        if !received.has_reached_command {
            // SAFETY: the call takes no pointer. nix's `kill` cannot send a real-time signal.
            unsafe { libc::kill(command.id() as i32, received.signal) };
        }
    }

    /// After Ctrl-Z, stops this process once the command has stopped, which it may do late or never.
    pub fn stop_with(&mut self, command: &Child) {
        if self.is_asked_to_stop && tree::stat_of(Pid(command.id())).is_some_and(|stat| stat.state == 'T') {
            self.is_asked_to_stop = false;
            take_default_action(Signal::SIGTSTP);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.witness = None;
        while next_signal(&self.signals).is_some() {}
        restore(self.original_mask, self.original_on_child).ok();
    }
}

fn restore(mask: SigSet, on_child: SigHandler) -> io::Result<()> {
    // SAFETY: a process starts with each signal ignored or at its default, so this installs no handler.
    unsafe { signal(Signal::SIGCHLD, on_child) }?;
    Ok(mask.thread_set_mask()?)
}

fn take_default_action(number: Signal) {
    // SAFETY: the default action installs no handler, so no code of ours can run in one.
    unsafe { signal(number, SigHandler::SigDfl) }.ok();
    raise(number).ok();
    if let Ok(mask) = SigSet::from(number).thread_swap_mask(SigmaskHow::SIG_UNBLOCK) {
        mask.thread_set_mask().ok();
    }
}

/// Runs `work` with every signal blocked, so that the threads which it starts take none that a relay should.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = work();
    if let Ok(mask) = before {
        mask.thread_set_mask().ok();
    }
    result
}

/// Dies of SIGINT or SIGTERM if the command did. A shell goes on with its script after a command that only exits with
/// 130. Returns for any other status, and in the first process of a container, which no such signal can end.
pub fn die_like(status: ExitStatus) {
    match status.signal() {
        Some(libc::SIGINT) => take_default_action(Signal::SIGINT),
        Some(libc::SIGTERM) => take_default_action(Signal::SIGTERM),
        _ => {}
    }
}
