//! Makes one report of each death, whichever ways the supervisor hears of it: from the dying process, from its
//! killer, from its parent, or from the ring file that it left.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTERM, SIGTRAP};

use super::blind_spots::BlindSpots;
use super::closings::Closings;
use super::roster::{Entry, Roster};
use super::switchboard::{Call, Message};
use super::tree;
use super::watchpoints::Watcher;
use crate::base::error::{Error, Result};
use crate::base::files::name_of;
use crate::model::facts::{Ending, Signal};
use crate::model::ids::{Pid, ProcessId};
use crate::pipeline::ring_folder::left_ring_files;
use crate::pipeline::tree::{is_bystander, read_hangs};
use crate::pipeline::{Input, Occasion, Origin, ReadOptions, Readout, Witness, read_file, read_process};

const CRASH_SIGNALS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
/// Pipelines and test harnesses end their helpers with these all the time.
const ROUTINE_SIGNALS: [i32; 4] = [SIGTERM, SIGPIPE, SIGINT, SIGHUP];
/// No timeout kills a process that is younger, so its killer need not wait for it to be read.
const LEAST_AGE_OF_HANG: Duration = Duration::from_millis(250);
/// These bound the time and the memory that a command which kills many processes can cost.
const MAX_READINGS_BEFORE_KILLS: usize = 64;
const MAX_ROUTINE_DEATHS: usize = 16;
const MAX_SENDERS_READ: usize = 8;

/// What was read of a process that may not die after all.
struct Early {
    readout: Result<Readout>,
    ring_files: Vec<OsString>,
}

pub struct Deaths<'a> {
    command: ProcessId,
    folder: Option<&'a Path>,
    closings: Option<Arc<Closings>>,
    read_options: &'a dyn Fn() -> Result<ReadOptions>,
    found: SyncSender<Result<Readout>>,
    pub watcher: &'a mut Watcher,
    status_of_command: Option<ExitStatus>,
    crash_of_command: Option<i32>,
    roster: Roster,
    panicking: BTreeMap<ProcessId, Early>,
    blind_spots: BlindSpots,
    has_read_crash: bool,
    has_missed_crash: bool,
    readings_before_kills: usize,
    senders_read: usize,
    /// The latest deaths of the kind that only matters if the command fails.
    routine: VecDeque<Result<Readout>>,
}

fn name_of_process(pid: u32) -> String {
    tree::stat_of(pid).map_or(format!("process {pid}"), |stat| stat.comm)
}

impl<'a> Deaths<'a> {
    pub fn new(
        command: u32,
        folder: Option<&'a Path>,
        closings: Option<Arc<Closings>>,
        read_options: &'a dyn Fn() -> Result<ReadOptions>,
        found: SyncSender<Result<Readout>>,
        watcher: &'a mut Watcher,
    ) -> Self {
        Self {
            command: tree::id_of(command),
            folder,
            closings,
            read_options,
            found,
            watcher,
            status_of_command: None,
            crash_of_command: None,
            roster: Roster::default(),
            panicking: BTreeMap::new(),
            blind_spots: BlindSpots::default(),
            has_read_crash: false,
            has_missed_crash: false,
            readings_before_kills: 0,
            senders_read: 0,
            routine: VecDeque::new(),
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

    fn read(&mut self, pid: u32, occasion: Occasion) -> Early {
        let (ring_files, read_options) = (tree::ring_files_of(pid), self.read_options);
        let read = |watch_log| read_process(pid, ReadOptions { watch_log, ..read_options()? }, occasion);
        Early { readout: self.watcher.while_released(pid, read), ring_files }
    }

    /// Notes that a process needs no further reading. Returns false if that was known already, as when a sanitizer goes
    /// on to abort.
    fn settle(&mut self, process: ProcessId) -> bool {
        !std::mem::replace(&mut self.roster.enter(process).is_settled, true)
    }

    /// Removes the ring files of a process that has been read. If reading failed, they stay and are read later.
    fn retire_files(&self, Early { readout, ring_files }: Early) -> Result<Readout> {
        if let (Ok(_), Some(folder)) = (&readout, self.folder) {
            ring_files.iter().for_each(|name| _ = std::fs::remove_file(folder.join(name)));
        }
        readout
    }

    fn report(&mut self, death: Result<Readout>, is_of_command: bool) {
        let capture = death.as_ref().ok().map(Readout::capture);
        let signal = capture.and_then(|capture| capture.signal).map(|signal| signal.number);
        let is_unrecorded = capture.is_some_and(|capture| !capture.is_recorded());
        if is_of_command && capture.is_some() {
            self.crash_of_command = signal.filter(|signal| CRASH_SIGNALS.contains(signal));
        }
        match signal {
            Some(signal) if ROUTINE_SIGNALS.contains(&signal) || signal == SIGKILL && is_unrecorded => self.hold(death),
            _ => {
                self.has_read_crash |= death.is_ok();
                self.found.send(death).ok();
            }
        }
    }

    fn hold(&mut self, death: Result<Readout>) {
        self.routine.push_back(death);
        if self.routine.len() > MAX_ROUTINE_DEATHS {
            self.routine.pop_front();
        }
    }

    pub fn answer(&mut self, call: Call) {
        let (pid, caller) = (call.pid, tree::id_of(call.pid));
        let death = match &call.message {
            Message::Crash(ring_file) => self.settle(caller).then(|| {
                let mut early = self.read(pid, Occasion::Crash);
                early.ring_files.extend(ring_file.clone());
                early
            }),
            Message::SanitizerFailed(error) => self.settle(caller).then(|| self.read(pid, Occasion::Sanitizer(*error))),
            &Message::Failing(status) => {
                let early = self.read(pid, Occasion::Failure(status));
                let has_faulted = early.readout.as_ref().is_ok_and(|readout| readout.capture().crashed_tid.is_some());
                (has_faulted && self.settle(caller)).then_some(early)
            }
            Message::Panicking => {
                self.panicking.retain(|&process, _| tree::exists(process));
                let early = self.read(pid, Occasion::Panic);
                self.panicking.insert(caller, early);
                None
            }
            &Message::Announcing(announcement) => return self.watcher.hear(pid, announcement),
            Message::EndedByPanic => self.panicking.remove(&caller),
            &Message::StartingUnwatched(cause) => return self.blind_spots.add(cause, name_of_process(pid)),
            &Message::Killing { target, signal } => {
                return self.before_signal(pid, tree::targets_of(pid, target), signal);
            }
            &Message::Reaped { pid: child, signal } => {
                self.roster.enter(caller).signal_of_child = Some(signal);
                let parent = name_of_process(pid);
                let needs_note = self.note_wait(caller, Pid(child), Some(signal));
                drop(call);
                if !self.read_left_files(Some((Pid(child), ExitStatus::from_raw(signal))), false) && needs_note {
                    self.note_unread(&format!("process {child}, a child of {parent},"), signal);
                }
                return;
            }
        };
        let Some(death) = death.map(|early| self.retire_files(early)) else { return };
        if !death.as_ref().is_ok_and(|death| self.is_echo(caller, death)) {
            let sender = death.as_ref().ok().and_then(|death| death.capture().signal?.sender);
            // The number of a sender in another PID namespace means nothing here.
            let sender = sender.filter(|_| tree::pids_of(pid).len() == 1);
            let death = death.map(|death| self.with_sender(death, sender.map_or(pid, |sender| sender.0)));
            self.report(death, caller == self.command);
        }
    }

    /// Adds the process that sent the fatal signal, if it is another of the tree and its rings can tell what led to that.
    fn with_sender(&mut self, mut death: Readout, sender: u32) -> Readout {
        let capture = death.capture();
        let is_other = capture.pid != Some(Pid(sender)) && sender != std::process::id() && tree::is_descendant(sender);
        if is_other && self.senders_read < MAX_SENDERS_READ && !tree::ring_files_of(sender).is_empty() {
            self.senders_read += 1;
            let end_ticks = capture.recordings.iter().find(|each| each.is_native()).and_then(|each| each.ended_ticks);
            if let Ok(relative) = self.read(sender, Occasion::Sender(end_ticks)).readout {
                death.add_relative(relative);
            }
        }
        death
    }

    /// Wrappers such as `timeout` pass on the signal that ended their child by raising it, and that is no second death.
    fn is_echo(&self, process: ProcessId, death: &Readout) -> bool {
        let of_child = self.roster.get(process).and_then(|entry| entry.signal_of_child);
        let is_passed_on = |signal: Signal| signal.sender.is_some() && of_child == Some(signal.number);
        death.capture().signal.is_some_and(is_passed_on) && !death.has_crashed_in("abort")
    }

    /// Reads the processes that a signal is about to end, since this is the last chance to get their stacks.
    pub fn before_signal(&mut self, sender: u32, victims: Vec<u32>, signal: i32) {
        let stats: Vec<_> = victims.into_iter().filter_map(tree::stat_of).filter(tree::is_alive).collect();
        for stat in stats.iter().filter(|stat| tree::would_die_of(stat, signal)) {
            let (pid, victim) = (stat.pid as u32, tree::id_in(stat));
            // A runner that signals its whole group is among the victims.
            if pid == sender && stats.len() > 1 {
                self.settle(victim);
            }
            let is_settled = self.roster.get(victim).is_some_and(|entry| entry.is_settled);
            let may_hang = pid != sender && tree::age_of(stat) >= LEAST_AGE_OF_HANG;
            if is_settled || !may_hang || self.readings_before_kills == MAX_READINGS_BEFORE_KILLS {
                continue;
            }
            self.readings_before_kills += 1;
            let early = self.read(pid, Occasion::Kill(Signal::plain(signal)));
            let Ok(death) = self.retire_files(early) else { continue };
            self.settle(victim);
            if !(tree::has_children(pid) && is_bystander(death.capture())) {
                let death = self.with_sender(death, sender);
                self.report(Ok(death), victim == self.command);
            }
        }
    }

    pub fn after_own_wait(&mut self, pid: u32, status: ExitStatus) {
        let is_of_command = Pid(pid) == self.command.pid && self.status_of_command.is_none();
        if is_of_command {
            self.status_of_command = Some(status);
        }
        let needs_note = self.note_wait(tree::id_of(std::process::id()), Pid(pid), status.signal());
        let was_read = self.read_left_files(Some((Pid(pid), status)), is_of_command);
        if let (Some(signal), true) = (status.signal(), needs_note && !was_read) {
            self.note_unread(&format!("process {pid}"), signal);
        }
    }

    /// Takes in that `waiter` has seen the end of the process that it knows as `pid`. Returns whether that is news.
    fn note_wait(&mut self, waiter: ProcessId, pid: Pid, signal: Option<i32>) -> bool {
        let is_news = |entry: &Entry| !entry.is_settled && entry.signal_of_child != signal;
        // A tracer's wait reports a death before the parent's does.
        if let Some(traced) = tree::uncollected(waiter, pid) {
            let was_news = is_news(self.roster.enter(traced));
            self.settle(traced);
            return was_news;
        }
        self.roster.take_collected(waiter, pid).is_none_or(|entry| is_news(&entry))
    }

    fn note_unread(&mut self, process: &str, signal: i32) {
        let cause = format!("{process} died of {}, and could not be read", Signal::plain(signal).name());
        if CRASH_SIGNALS.contains(&signal) {
            let remedy = "`coretrace manual commands` lists the deaths that `run` cannot see; `coretrace extract` reads their cores";
            self.has_missed_crash = true;
            self.report(Err(Error::new(cause, remedy)), false);
        } else if ![SIGPIPE, SIGINT].contains(&signal) {
            let remedy = "patched code leaves its last calls, so try --record, with --module for an installed program";
            self.hold(Err(Error::new(cause, remedy)));
        }
    }

    /// Reports and removes the ring files of dead processes: those of the process in `only`, or else all. Returns
    /// whether there was any.
    pub fn read_left_files(&mut self, only: Option<(Pid, ExitStatus)>, is_of_command: bool) -> bool {
        let (prefix, status) = (only.map_or(String::new(), |(pid, _)| format!("{pid}-")), only.map(|only| only.1));
        let mut was_any = false;
        let all = self.folder.into_iter().flat_map(left_ring_files);
        for left in all.filter(|left| name_of(&left.path).starts_with(&prefix)) {
            let ticks = self.closings.as_ref().and_then(|closings| closings.ticks_of(&left.path));
            let input = Input { origin: Origin::Left(Witness { status, ticks }), ..Input::new(&left.path) };
            let death = (self.read_options)().and_then(|mut options| {
                options.search.defers_downloads = true;
                read_file(&input, options)
            });
            std::fs::remove_file(&left.path).ok();
            was_any = true;
            // A process that succeeded and still left its file ended by a bare system call, which is no death.
            let is_unexplained = death.as_ref().is_ok_and(|death| death.capture().ending == Ending::Unexplained);
            if !(is_unexplained && status.is_some_and(|status| status.success())) {
                self.report(death, is_of_command);
            }
        }
        was_any
    }

    /// Reads every process that is still alive. Call it before any is killed, since one's death may wake another.
    pub fn read_hangs(&mut self, timeout: Duration) {
        let (planners, others): (Vec<_>, Vec<_>) =
            tree::stats_of_descendants().into_iter().partition(|stat| tree::is_planner(stat.pid as u32));
        if !planners.is_empty() {
            let cause = "the timeout came while coretrace was still planning where to patch a program";
            _ = self.found.send(Err(Error::new(cause, "give the first run of a build more time; its plan is kept")));
        }
        let go_betweens = others.iter().filter(|stat| planners.iter().any(|planner| planner.ppid == stat.pid));
        let held_up: Vec<i32> = go_betweens.flat_map(|stat| [stat.pid, stat.ppid]).collect();
        let mut processes = Vec::new();
        for pid in others.into_iter().filter(|stat| !held_up.contains(&stat.pid)).map(|stat| stat.pid as u32) {
            let watch_log = self.watcher.release(pid);
            match (self.read_options)() {
                Ok(options) => processes.push((pid, ReadOptions { watch_log, ..options })),
                Err(error) => _ = self.found.send(Err(error)),
            }
        }
        self.watcher.release_all();
        read_hangs(processes, timeout).into_iter().for_each(|hang| _ = self.found.send(hang));
    }

    /// What may have hidden a crash, if one went unread or nothing explains why the command failed.
    pub fn blind_spots(&mut self, status: ExitStatus) -> impl Iterator<Item = Error> + use<> {
        let is_failure_unexplained = status.code().is_some_and(|code| code != 0) && !self.has_read_crash;
        let matter = self.has_missed_crash || is_failure_unexplained;
        if matter { std::mem::take(&mut self.blind_spots) } else { BlindSpots::default() }.notes()
    }

    /// Call it if the command has failed.
    pub fn report_routine_deaths(self) {
        self.routine.into_iter().for_each(|death| _ = self.found.send(death));
    }
}
