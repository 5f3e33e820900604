//! Decides which deaths are reported at once and which only if the command fails, and what is said of unread ones.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::sync::mpsc::SyncSender;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTERM, SIGTRAP};

use super::blind_spots::BlindSpots;
use crate::base::error::{Error, Result};
use crate::model::facts::Signal;
use crate::pipeline::Readout;

pub const CRASH_SIGNALS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
/// Pipelines and test harnesses end their helpers with these all the time.
const ROUTINE_SIGNALS: [i32; 4] = [SIGTERM, SIGPIPE, SIGINT, SIGHUP];
/// This bounds the memory that a command which kills many processes can cost.
const MAX_ROUTINE_DEATHS: usize = 16;

pub struct Reports {
    found: SyncSender<Result<Readout>>,
    /// The latest deaths of the kind that only matters if the command fails.
    routine: VecDeque<Result<Readout>>,
    pub blind_spots: BlindSpots,
    has_read_crash: bool,
    has_missed_crash: bool,
}

fn is_routine(death: &Readout) -> bool {
    let capture = death.capture();
    let Some(signal) = capture.signal else { return false };
    ROUTINE_SIGNALS.contains(&signal.number) || signal.number == SIGKILL && !capture.is_recorded()
}

impl Reports {
    pub fn new(found: SyncSender<Result<Readout>>) -> Self {
        let (routine, blind_spots) = Default::default();
        Self { found, routine, blind_spots, has_read_crash: false, has_missed_crash: false }
    }

    pub fn add(&mut self, death: Result<Readout>) {
        if death.as_ref().is_ok_and(is_routine) {
            return self.hold(death);
        }
        self.has_read_crash |= death.is_ok();
        self.found.send(death).ok();
    }

    fn hold(&mut self, death: Result<Readout>) {
        self.routine.push_back(death);
        if self.routine.len() > MAX_ROUTINE_DEATHS {
            self.routine.pop_front();
        }
    }

    /// Adds a death of which only the signal is known. `process` is the words for who died.
    pub fn add_unread(&mut self, process: &str, signal: i32) {
        let cause = format!("{process} died of {}, and could not be read", Signal::plain(signal).name());
        if CRASH_SIGNALS.contains(&signal) {
            let remedy = "`coretrace manual commands` lists the deaths that `run` cannot see; `coretrace extract` reads their cores";
            self.has_missed_crash = true;
            self.add(Err(Error::new(cause, remedy)));
        } else if ![SIGPIPE, SIGINT, SIGHUP].contains(&signal) {
            let remedy =
                "only patched code leaves its last calls, which takes --record, and --module for an installed program";
            self.hold(Err(Error::new(cause, remedy)));
        }
    }

    pub fn add_hangs(&mut self, hangs: Vec<Result<Readout>>) {
        for hang in hangs {
            self.found.send(hang).ok();
        }
    }

    /// Call it if the command has failed or timed out.
    pub fn send_routine_deaths(&mut self) {
        for death in self.routine.drain(..) {
            self.found.send(death).ok();
        }
    }

    /// What may have hidden a crash, if one went unread or nothing explains why the command failed.
    pub fn notes_on_blind_spots(self, status: ExitStatus) -> Vec<Error> {
        let is_failure_unexplained = status.code().is_some_and(|code| code != 0) && !self.has_read_crash;
        if self.has_missed_crash || is_failure_unexplained { self.blind_spots.notes().collect() } else { Vec::new() }
    }
}
