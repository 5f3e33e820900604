//! One process whose threads are traced: what each stop means, and how the thread goes on from it.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use nix::errno::Errno;

use super::debug_registers::{self, Watched};
use super::tracing::{self, AT_SYSTEM_CALL, Stop};
use super::words::Words;
use super::{Plan, Start};
use crate::launch::supervise::signal_state::has_pending;
use crate::launch::supervise::tree;
use crate::model::ids::{Pid, Tid};
use crate::read::target::live::{TIME_TO_STOP, is_alive, restart_interrupted_wait, resume, tids_of};
use crate::read::target::watch_log::WatchLog;

pub struct Traced {
    pid: Pid,
    words: Words,
    /// What each thread's registers watch at present. They can be set only while it is stopped.
    threads: BTreeMap<Tid, Watched>,
    follows_system_calls: bool,
    pub is_refused: bool,
}

impl Traced {
    /// `parent` is the traced process that has forked this one, if any has.
    pub fn begin(pid: Pid, plan: &Plan, start: &Start, parent: Option<&Self>) -> io::Result<Self> {
        let mut traced = Self {
            pid,
            words: Words::new(pid, plan, start, parent.map(|parent| &parent.words))?,
            threads: BTreeMap::new(),
            follows_system_calls: plan.follows_system_calls,
            is_refused: false,
        };
        traced.seize()?;
        traced.find_words();
        Ok(traced)
    }

    /// Each thread stops before it runs any more of the program, and gets its watchpoints then.
    pub fn seize(&mut self) -> io::Result<()> {
        let mut refusal = Errno::ESRCH;
        for tid in tids_of(self.pid) {
            match tracing::seize(tid) {
                Ok(()) => _ = self.threads.insert(tid, Watched::default()),
                Err(error) => refusal = error,
            }
        }
        self.interrupt_all();
        if self.threads.is_empty() { Err(refusal.into()) } else { Ok(()) }
    }

    fn interrupt_all(&self) {
        self.tids().for_each(tracing::interrupt);
    }

    pub fn tids(&self) -> impl Iterator<Item = Tid> {
        self.threads.keys().copied()
    }

    pub fn has_thread(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn forget_thread(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    pub fn find_words(&mut self) {
        if self.words.find() {
            self.interrupt_all();
        }
    }

    pub fn follow_block(&mut self, address: u64, site: u32, ordinal: u32) {
        if self.words.follow_block(address, site, ordinal) {
            self.interrupt_all();
        }
    }

    /// Takes in why a thread has stopped, and returns the signal that it is still to get.
    fn take_in(&mut self, tid: Tid, stop: Stop) -> i32 {
        match (stop.event(), stop.signal()) {
            (libc::PTRACE_EVENT_STOP, SIGTRAP) => restart_interrupted_wait(tid),
            (1.., _) => {}
            (_, AT_SYSTEM_CALL) => self.words.note_system_call(tid),
            (_, SIGTRAP) if tracing::is_at_watchpoint(tid) => {
                let watched = self.threads.get(&tid).copied().unwrap_or_default();
                self.words.note_hits(tid, debug_registers::take_hits(tid, &watched));
            }
            (_, SIGSEGV | SIGBUS | SIGFPE | SIGILL | SIGABRT | SIGTRAP) => {
                self.words.note_fault(tid, tracing::fault_of(tid));
                return stop.signal();
            }
            _ => {
                restart_interrupted_wait(tid);
                return stop.signal();
            }
        }
        0
    }

    /// Lets a stopped thread go on. Returns false if the process has become another program, and is traced no longer.
    pub fn take_stop(&mut self, tid: Tid, stop: Stop) -> bool {
        if stop.event() == libc::PTRACE_EVENT_EXEC {
            tracing::let_go(tid, 0);
            return false;
        }
        if let Some(new) = tracing::new_clone(tid, stop)
            && tree::process_of(new) == Some(self.pid)
        {
            self.threads.entry(new).or_default();
        }
        let signal = self.take_in(tid, stop);
        self.update_registers(tid);
        let request = if stop.is_of_group() {
            libc::PTRACE_LISTEN
        } else if self.follows_system_calls && self.words.pace.is_watching() {
            libc::PTRACE_SYSCALL
        } else {
            libc::PTRACE_CONT
        };
        resume(request, tid, signal);
        true
    }

    fn update_registers(&mut self, tid: Tid) {
        let (wanted, watched) = (self.words.to_watch(), self.threads.entry(tid).or_default());
        if *watched != wanted {
            *watched = wanted;
            self.is_refused |= debug_registers::watch(tid, &wanted).is_err_and(|error| error != Errno::ESRCH);
        }
    }

    pub fn resting_until(&self) -> Option<Instant> {
        self.words.pace.resting_until()
    }

    /// Sets the watchpoints again if their rest is over.
    pub fn wake(&mut self) {
        if self.words.pace.wake(Instant::now()) {
            self.words.note_unseen_changes(None);
            self.interrupt_all();
        }
    }

    /// Stops tracing every thread, and returns the log.
    pub fn release(&mut self) -> WatchLog {
        self.interrupt_all();
        let deadline = Instant::now() + TIME_TO_STOP;
        while Instant::now() < deadline {
            let Some(tid) = self.tids().next() else { break };
            match tracing::poll_stop(tid) {
                Ok(Some(stop)) => self.release_stopped(tid, stop),
                Ok(None) if is_alive(tid) => std::thread::yield_now(),
                _ => self.forget_thread(tid),
            }
        }
        self.words.note_unseen_changes(None);
        self.words.log.clone()
    }

    fn release_stopped(&mut self, tid: Tid, stop: Stop) {
        if stop.event() == libc::PTRACE_EVENT_CLONE {
            self.take_stop(tid, stop);
            tracing::interrupt(tid);
        } else if stop.event() == libc::PTRACE_EVENT_STOP && has_pending(tid, SIGTRAP) {
            // The kernel tells of an interruption before a signal, and a watchpoint's would kill an untraced thread.
            resume(libc::PTRACE_CONT, tid, 0);
        } else {
            let signal = self.take_in(tid, stop);
            tracing::let_go(tid, signal);
            self.forget_thread(tid);
        }
    }
}
