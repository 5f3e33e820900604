//! Makes one report of each death, whichever ways the supervisor hears of it: from the dying process, from its
//! killer, from its parent, or from the ring file that it left.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::reader::{Early, Reader};
use super::reports::{CRASH_SIGNALS, Reports};
use super::roster::Roster;
use super::signal_state::would_die_of;
use super::switchboard::{Call, Message};
use super::tree;
use crate::base::error::Result;
use crate::model::facts::{Ending, Signal};
use crate::model::ids::{Pid, ProcessId};
use crate::pipeline::tree::is_bystander;
use crate::pipeline::{Occasion, Readout};

/// No timeout kills a process that is younger, so its killer need not wait for it to be read.
const LEAST_AGE_OF_HANG: Duration = Duration::from_millis(250);
/// This bounds the time that a command which kills many processes can cost.
const MAX_READINGS_BEFORE_KILLS: usize = 64;

pub struct Deaths<'a> {
    pub reader: Reader<'a>,
    pub reports: Reports,
    roster: Roster,
    command: ProcessId,
    status_of_command: Option<ExitStatus>,
    crash_of_command: Option<i32>,
    /// Each process as it was at its latest Rust panic, which it may yet catch.
    panicking: BTreeMap<ProcessId, Early>,
    readings_before_kills: usize,
}

fn name_of_process(pid: Pid) -> String {
    tree::stat_of(pid).map_or(format!("process {pid}"), |stat| stat.comm)
}

impl<'a> Deaths<'a> {
    pub fn new(command: Pid, reader: Reader<'a>, reports: Reports) -> Self {
        Self {
            reader,
            reports,
            roster: Roster::default(),
            command: tree::id_of(command),
            status_of_command: None,
            crash_of_command: None,
            panicking: BTreeMap::new(),
            readings_before_kills: 0,
        }
    }

    /// A crash wins over an exit that another thread made, by a bare system call, while the crash was being read.
    pub fn status_of_command(&self) -> Option<ExitStatus> {
        let status = self.status_of_command?;
        match self.crash_of_command {
            Some(signal) if status.success() => Some(ExitStatus::from_raw(signal)),
            _ => Some(status),
        }
    }

    fn report(&mut self, death: Result<Readout>, is_of_command: bool) {
        if is_of_command && let Ok(readout) = &death {
            let signal = readout.capture().signal.map(|signal| signal.number);
            self.crash_of_command = signal.filter(|signal| CRASH_SIGNALS.contains(signal));
        }
        self.reports.add(death);
    }

    /// The caller stays blocked until `call` is dropped.
    pub fn answer(&mut self, call: Call) {
        let (pid, caller) = (call.pid, tree::id_of(call.pid));
        match call.message {
            Message::Crash(ref ring_file) => self.at_crash(caller, Occasion::Crash, ring_file.clone()),
            Message::SanitizerFailed(error) => self.at_crash(caller, Occasion::Sanitizer(error), None),
            Message::Failing(status) => self.at_failing_exit(caller, status),
            Message::Panicking => {
                self.panicking.retain(|&process, _| tree::exists(process));
                self.panicking.insert(caller, self.reader.read(pid, Occasion::Panic));
            }
            Message::EndedByPanic => {
                if let Some(early) = self.panicking.remove(&caller) {
                    self.report_caller(caller, early);
                }
            }
            Message::Killing { target, signal } => self.before_signal(pid, tree::targets_of(pid, target), signal),
            Message::Reaped { pid: child, signal } => self.after_parents_wait(call, caller, child, signal),
            Message::Announcing(announcement) => self.reader.watcher.hear(pid, announcement),
            Message::StartingUnwatched(cause) => self.reports.blind_spots.add(cause, name_of_process(pid)),
        }
    }

    fn at_crash(&mut self, caller: ProcessId, occasion: Occasion, ring_file: Option<OsString>) {
        if self.roster.settle(caller) {
            let mut early = self.reader.read(caller.pid, occasion);
            early.ring_files.extend(ring_file);
            self.report_caller(caller, early);
        }
    }

    /// An exit is a death only if it is made by the handler of a fault.
    fn at_failing_exit(&mut self, caller: ProcessId, status: i32) {
        let early = self.reader.read(caller.pid, Occasion::Failure(status));
        let has_faulted = early.readout.as_ref().is_ok_and(|readout| readout.capture().crashed_tid.is_some());
        if has_faulted && self.roster.settle(caller) {
            self.report_caller(caller, early);
        }
    }

    /// Reports a process that has told of its own death.
    fn report_caller(&mut self, caller: ProcessId, early: Early) {
        let mut death = self.reader.retire_files(early);
        if let Ok(readout) = &mut death {
            if self.is_echo(caller, readout) {
                return;
            }
            // The number of a sender in another PID namespace means nothing here.
            if let Some(sender) = readout.capture().signal.and_then(|signal| signal.sender)
                && tree::nesting_of(caller.pid) == 0
            {
                self.reader.add_sender(readout, sender);
            }
        }
        self.report(death, caller == self.command);
    }

    /// Wrappers such as `timeout` pass on the signal that ended their child by raising it, and that is no second death.
    fn is_echo(&self, process: ProcessId, death: &Readout) -> bool {
        let of_child = self.roster.get(process).and_then(|entry| entry.signal_of_child);
        let is_passed_on = |signal: Signal| signal.sender.is_some() && of_child == Some(signal.number);
        death.capture().signal.is_some_and(is_passed_on) && !death.has_crashed_in("abort")
    }

    /// Reads the processes that a signal is about to end, since this is the last chance to get their stacks.
    pub fn before_signal(&mut self, sender: Pid, victims: Vec<Pid>, signal: i32) {
        let stats: Vec<_> = victims.into_iter().filter_map(tree::stat_of).filter(tree::is_alive).collect();
        for stat in stats.iter().filter(|stat| would_die_of(stat, signal)) {
            let victim = tree::id_in(stat);
            // A runner that signals its whole group is among the victims.
            if victim.pid == sender && stats.len() > 1 {
                self.roster.settle(victim);
            }
            let is_settled = self.roster.get(victim).is_some_and(|entry| entry.is_settled);
            let may_hang = victim.pid != sender && tree::age_of(stat) >= LEAST_AGE_OF_HANG;
            if may_hang && !is_settled && self.readings_before_kills < MAX_READINGS_BEFORE_KILLS {
                self.readings_before_kills += 1;
                self.report_victim(victim, sender, signal);
            }
        }
    }

    fn report_victim(&mut self, victim: ProcessId, sender: Pid, signal: i32) {
        let early = self.reader.read(victim.pid, Occasion::Kill(Signal::plain(signal)));
        let Ok(mut death) = self.reader.retire_files(early) else { return };
        self.roster.settle(victim);
        if tree::has_children(victim.pid) && is_bystander(death.capture()) {
            return;
        }
        self.reader.add_sender(&mut death, sender);
        self.report(Ok(death), victim == self.command);
    }

    /// The parent is let go before its child's ring files are read.
    fn after_parents_wait(&mut self, call: Call, parent: ProcessId, child: Pid, signal: i32) {
        self.roster.enter(parent).signal_of_child = Some(signal);
        let name = name_of_process(parent.pid);
        let is_news = self.roster.note_wait(parent, child, Some(signal));
        drop(call);
        let was_read = self.report_left_files(Some((child, ExitStatus::from_raw(signal))), false);
        if is_news && !was_read {
            self.reports.add_unread(&format!("process {child}, a child of {name},"), signal);
        }
    }

    pub fn after_own_wait(&mut self, pid: Pid, status: ExitStatus) {
        let is_of_command = pid == self.command.pid && self.status_of_command.is_none();
        if is_of_command {
            self.status_of_command = Some(status);
        }
        let is_news = self.roster.note_wait(tree::id_of(tree::own_pid()), pid, status.signal());
        let was_read = self.report_left_files(Some((pid, status)), is_of_command);
        if is_news
            && !was_read
            && let Some(signal) = status.signal()
        {
            self.reports.add_unread(&format!("process {pid}"), signal);
        }
    }

    /// Reports and removes the ring files of dead processes: those of the process in `only`, or else all. Returns
    /// whether there was any.
    pub fn report_left_files(&mut self, only: Option<(Pid, ExitStatus)>, is_of_command: bool) -> bool {
        let (owner, status) = only.unzip();
        let mut was_any = false;
        for left in self.reader.left_files(owner) {
            let death = self.reader.take_left_file(&left.path, status);
            was_any = true;
            // A process that succeeded and still left its file ended by a bare system call, which is no death.
            let is_unexplained = death.as_ref().is_ok_and(|death| death.capture().ending == Ending::Unexplained);
            if !(is_unexplained && status.is_some_and(|status| status.success())) {
                self.report(death, is_of_command);
            }
        }
        was_any
    }
}
