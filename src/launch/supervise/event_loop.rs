//! Waits for whatever comes next while the command runs: a process's call, a signal, a child's end or the timeout.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::deaths::Deaths;
use super::idleness::Idleness;
use super::relay::Relay;
use super::signal_state::is_dying;
use super::switchboard::Switchboard;
use super::tree;
use crate::base::error::Error;
use crate::model::ids::{Pid, Tid};

/// How long a process that is dying as the command ends may take. Freeing much memory takes seconds.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// When a command that has not ended is read as a hang, and killed.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    /// How long all its processes may sleep at a stretch.
    pub idle: Option<Duration>,
}

pub enum CommandEnd {
    Finished {
        status: ExitStatus,
        /// Notes on what may have hidden a crash.
        blind_spots: Vec<Error>,
    },
    TimedOut,
}

pub struct EventLoop<'a> {
    pub deaths: Deaths<'a>,
    pub switchboard: Option<Switchboard>,
    pub relay: Relay,
    pub command: Child,
}

impl EventLoop<'_> {
    pub fn run(mut self, limits: Limits) -> CommandEnd {
        let time_given = self.serve_command(limits);
        let status_in_time = self.deaths.status_of_command();
        self.serve_the_dying();
        if status_in_time.is_some() {
            self.deaths.reader.watcher.release_all();
        }
        self.deaths.report_left_files(None, false);
        let Some(status) = status_in_time else {
            self.end_hangs(time_given);
            return CommandEnd::TimedOut;
        };
        if !status.success() {
            self.deaths.reports.send_routine_deaths();
        }
        CommandEnd::Finished { status, blind_spots: self.deaths.reports.notes_on_blind_spots(status) }
    }

    /// Serves until the command has ended or has reached a limit. Returns how much time it was given.
    fn serve_command(&mut self, limits: Limits) -> Duration {
        let began = Instant::now();
        let deadline = limits.timeout.and_then(|timeout| began.checked_add(timeout));
        let mut idleness = limits.idle.map(Idleness::new);
        while self.deaths.status_of_command().is_none() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            if idleness.as_mut().is_some_and(Idleness::has_reached_limit) {
                return began.elapsed();
            }
            let next_look = idleness.as_ref().map(|idleness| idleness.next_look);
            self.serve(deadline.into_iter().chain(next_look).min());
        }
        limits.timeout.unwrap_or_default()
    }

    /// A runner may kill a test and exit at once, and the test's ring file stays locked until the test is gone.
    fn serve_the_dying(&mut self) {
        let last_moment = Instant::now() + TIME_TO_DIE;
        while Instant::now() < last_moment {
            let is_any_dying = tree::descendants_of(tree::own_pid()).into_iter().any(is_dying);
            let was_called = self.serve(Some(Instant::now()));
            if !is_any_dying && !was_called {
                break;
            }
        }
    }

    /// Reports on the processes that have outlived `timeout`, and kills them.
    fn end_hangs(&mut self, timeout: Duration) {
        self.deaths.reports.add_hangs(self.deaths.reader.read_hangs(timeout));
        tree::kill_all();
        // Collect the killed processes here, since a container's first process may never do so.
        while reap().is_some() {}
        self.deaths.reports.send_routine_deaths();
    }

    /// Waits until `deadline` at most, and then handles a call, signals and ended children. Returns whether a process
    /// called.
    fn serve(&mut self, deadline: Option<Instant>) -> bool {
        self.wait(deadline);
        let was_called = self.answer_call();
        self.relay_signals();
        while let Some((tid, status)) = reap() {
            if !self.deaths.reader.watcher.take_status(tid, status) {
                self.deaths.after_own_wait(Pid(tid.0), status);
            }
        }
        self.deaths.reader.watcher.wake();
        was_called
    }

    fn wait(&self, deadline: Option<Instant>) {
        let patience = match deadline.into_iter().chain(self.deaths.reader.watcher.next_wake()).min() {
            None => PollTimeout::NONE,
            // `poll` counts whole milliseconds, and must not return just before the moment.
            Some(moment) => (moment.saturating_duration_since(Instant::now()) + Duration::from_millis(1))
                .try_into()
                .unwrap_or(PollTimeout::MAX),
        };
        let sources = self.switchboard.iter().flat_map(Switchboard::lines).chain(self.relay.lines());
        poll(&mut sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect::<Vec<_>>(), patience).ok();
    }

    /// Returns false if no process is calling.
    fn answer_call(&mut self) -> bool {
        let Some(switchboard) = &self.switchboard else { return false };
        let Some(call) = switchboard.next_call(&mut || self.deaths.reader.watcher.take_stops()) else { return false };
        self.deaths.answer(call);
        true
    }

    fn relay_signals(&mut self) {
        let signals = self.relay.receive(&self.command);
        if self.deaths.status_of_command().is_some() {
            return;
        }
        for received in signals {
            self.deaths.reader.watcher.note_signal(received.signal);
            if !received.has_reached_command {
                self.deaths.before_signal(received.sender, vec![Pid(self.command.id())], received.signal);
            }
            self.relay.pass_on(&received, &self.command);
        }
        self.relay.stop_with(&self.command);
    }
}

/// Collects the status of one ended child or traced thread without waiting. It calls libc directly, since nix's status
/// cannot hold a real-time signal.
fn reap() -> Option<(Tid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let tid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    if tid > 0 { Some((Tid(tid as u32), ExitStatus::from_raw(status))) } else { None }
}
