//! Watches words of one program's memory with the CPU's debug registers, for `coretrace why`.
//!
//! Only the processes that are like the one which crashed are traced, and only from when they announce themselves until
//! they are read. All of it happens on the supervisor's thread, since only a tracer's own thread may use ptrace.
//!
//! A process is like the one that crashed if it has the same command line, or the same place among that program's
//! starts.

mod debug_registers;
mod interpreted;
mod pace;
mod start;
mod system_calls;
mod traced;
mod tracing;
mod words;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

pub use start::Start;
use traced::Traced;
use tracing::Stop;

use super::tree;
use crate::model::ids::{Pid, Tid};
use crate::model::interpreter::InterpreterState;
use crate::read::target::watch_log::WatchLog;

/// Only `coretrace why` has its processes say these things. The process waits meanwhile.
#[derive(Clone, Copy)]
pub enum Announcement {
    Starting,
    Forked,
    LoadedModules,
    Allocated { address: u64, site: u32, ordinal: u32 },
}

/// What to watch, and in which process.
#[derive(Clone)]
pub struct Plan {
    pub process: Start,
    pub aims: Vec<Aim>,
    /// Whether to stop at every system call as well, since the kernel's writes set off no watchpoint.
    pub follows_system_calls: bool,
    /// How long the process takes to crash when it is not held up.
    pub lifetime: Duration,
    pub interpreter: Option<InterpreterState>,
}

#[derive(Clone)]
pub struct Aim {
    pub base: Base,
    pub offset: u64,
    pub size: u8,
}

/// What a word's address is reckoned from, so that it is found although the addresses differ between runs.
#[derive(Clone)]
pub enum Base {
    Zero,
    FirstStack,
    Break,
    Module(String),
    /// The latest few guarded blocks of a site, among those with these ordinals.
    Blocks {
        site: u32,
        ordinals: Range<u32>,
    },
}

#[derive(Default)]
pub struct Watcher {
    plan: Option<Plan>,
    starts: BTreeMap<Pid, Start>,
    /// How often each program has been started.
    counts: BTreeMap<std::path::PathBuf, u32>,
    traced: BTreeMap<Pid, Traced>,
    /// Whether the system refused to trace a process, or to set its debug registers.
    pub is_refused: bool,
    /// A signal with which the user asked for the end.
    pub interruption: Option<i32>,
}

impl Watcher {
    pub fn new(plan: Option<Plan>) -> Self {
        Self { plan, ..Self::default() }
    }

    pub fn start_of(&self, pid: Pid) -> Option<&Start> {
        self.starts.get(&pid)
    }

    pub(super) fn note_signal(&mut self, signal: i32) {
        if [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&signal) {
            self.interruption = Some(signal);
        }
    }

    pub(super) fn hear(&mut self, pid: Pid, announcement: Announcement) {
        match announcement {
            Announcement::Starting => {
                let Some(mut start) = Start::read(pid) else { return };
                let count = self.counts.entry(start.program.clone()).or_default();
                (start.ordinal, *count) = (*count, *count + 1);
                self.begin(pid, start, None);
            }
            Announcement::Forked => {
                let parent = tree::stat_of(pid).as_ref().map(tree::parent_in);
                // A daemon's parent may be gone already, and the child is then known only by its own command.
                let inherited = parent.and_then(|parent| self.starts.get(&parent).cloned());
                let Some(start) = inherited.or_else(|| Start::read(pid)) else { return };
                self.begin(pid, Start { is_fork: true, began: Instant::now(), ..start }, parent);
            }
            Announcement::LoadedModules => {
                if let Some(traced) = self.traced.get_mut(&pid) {
                    traced.find_words();
                }
            }
            Announcement::Allocated { address, site, ordinal } => {
                if let Some(traced) = self.traced.get_mut(&pid) {
                    traced.follow_block(address, site, ordinal);
                }
            }
        }
    }

    fn begin(&mut self, pid: Pid, start: Start, parent: Option<Pid>) {
        // A traced child could not run a setuid program, so forks are left alone unless it was one that crashed.
        let plan =
            self.plan.as_ref().filter(|plan| start.is_like(&plan.process) && (plan.process.is_fork || !start.is_fork));
        if let Some(plan) = plan {
            let parent = parent.and_then(|parent| self.traced.get(&parent));
            match Traced::begin(pid, plan, &start, parent) {
                Ok(traced) => _ = self.traced.insert(pid, traced),
                Err(_) => self.is_refused = true,
            }
        }
        self.starts.insert(pid, start);
    }

    /// Takes what `waitpid` said. Returns false if that is the end of a process, and so the supervisor's business.
    pub(super) fn take_status(&mut self, tid: Tid, status: ExitStatus) -> bool {
        if status.stopped_signal().is_some() {
            self.take_stop(tid, Stop(status.into_raw()));
            return true;
        }
        let Some((&pid, traced)) = self.traced.iter_mut().find(|(_, traced)| traced.has_thread(tid)) else {
            return false;
        };
        if tid == pid.first_thread() {
            self.traced.remove(&pid);
            return false;
        }
        traced.forget_thread(tid);
        true
    }

    fn take_stop(&mut self, tid: Tid, stop: Stop) {
        let owner = self.traced.iter().find(|(_, traced)| traced.has_thread(tid)).map(|(&pid, _)| pid);
        // A new thread can stop before the thread that made it has told of it.
        let pid = owner.or_else(|| tree::process_of(tid)).unwrap_or(Pid(tid.0));
        let Some(traced) = self.traced.get_mut(&pid) else { return tracing::let_go(tid, 0) };
        let goes_on = traced.take_stop(tid, stop);
        self.is_refused |= traced.is_refused;
        if !goes_on {
            self.traced.remove(&pid);
        }
    }

    /// Lets every stopped thread go on, and collects no exit.
    pub(super) fn take_stops(&mut self) {
        let tids: Vec<Tid> = self.traced.values().flat_map(Traced::tids).collect();
        for tid in tids {
            if let Ok(Some(Stop(status))) = tracing::poll_stop(tid) {
                self.take_status(tid, ExitStatus::from_raw(status));
            }
        }
    }

    /// When `wake` next has work.
    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.traced.values().filter_map(Traced::resting_until).min()
    }

    pub(super) fn wake(&mut self) {
        self.traced.values_mut().for_each(Traced::wake);
    }

    fn note_lifetime(&mut self, pid: Pid) {
        if let Some(start) = self.starts.get_mut(&pid) {
            start.lifetime = start.began.elapsed();
        }
    }

    /// Lets go of a process while `read` reads it, since a thread can have only one tracer.
    pub(super) fn while_released<T>(&mut self, pid: Pid, read: impl FnOnce(Option<WatchLog>) -> T) -> T {
        self.note_lifetime(pid);
        let Some(traced) = self.traced.get_mut(&pid) else { return read(None) };
        let result = read(Some(traced.release()));
        // It may live on, as after a panic that is caught.
        if traced.seize().is_err() {
            self.traced.remove(&pid);
        }
        result
    }

    /// Stops tracing a process for good, and returns its log.
    pub(super) fn release(&mut self, pid: Pid) -> Option<WatchLog> {
        self.note_lifetime(pid);
        Some(self.traced.remove(&pid)?.release())
    }

    /// Call it when the command has ended. A process that outlives it would die of its next write to a watched word.
    pub(super) fn release_all(&mut self) {
        for mut traced in std::mem::take(&mut self.traced).into_values() {
            traced.release();
        }
    }
}
