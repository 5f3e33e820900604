//! What the supervisor knows of each process of the tree, kept until its parent has collected it.
//!
//! A pid is no identity: it comes again, and each PID namespace has its own. Once a process has been collected, all
//! that is left to know it by is who collected it, and by which number.

use std::collections::BTreeMap;

use super::tree;
use crate::model::ids::{Pid, ProcessId};

/// Beyond this many entries, those of processes that are gone are dropped. Only a death by a signal is announced.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
pub struct Entry {
    parent: Option<ProcessId>,
    /// Its pid in this PID namespace, and then in each nested one that it is in.
    pids: Vec<Pid>,
    /// Whether its death has been read or noted.
    pub is_settled: bool,
    /// The signal that ended the last of its children to die of one.
    pub signal_of_child: Option<i32>,
}

#[derive(Default)]
pub struct Roster(BTreeMap<ProcessId, Entry>);

impl Roster {
    pub fn get(&self, process: ProcessId) -> Option<&Entry> {
        self.0.get(&process)
    }

    /// Call it while /proc still has the process.
    pub fn enter(&mut self, process: ProcessId) -> &mut Entry {
        if self.0.len() > MAX_ENTRIES {
            self.0.retain(|&process, _| tree::exists(process));
        }
        self.0.entry(process).or_insert_with(|| Entry {
            parent: tree::parent_of(process),
            pids: tree::pids_of(process.pid),
            ..Entry::default()
        })
    }

    /// Notes that a process needs no further reading. Returns false if that was known already, as when a sanitizer goes
    /// on to abort.
    pub fn settle(&mut self, process: ProcessId) -> bool {
        !std::mem::replace(&mut self.enter(process).is_settled, true)
    }

    /// Takes in that `waiter` has seen the end of the process that it knows as `pid`. Returns whether that is news.
    pub fn note_wait(&mut self, waiter: ProcessId, pid: Pid, signal: Option<i32>) -> bool {
        let is_news = |entry: &Entry| !entry.is_settled && entry.signal_of_child != signal;
        // A tracer's wait reports a death before the parent's does.
        if let Some(traced) = tree::uncollected(waiter, pid) {
            let was_news = is_news(self.enter(traced));
            self.settle(traced);
            return was_news;
        }
        self.take_collected(waiter, pid).is_none_or(|entry| is_news(&entry))
    }

    /// What was known of the process that `waiter` has collected as `pid`.
    fn take_collected(&mut self, waiter: ProcessId, pid: Pid) -> Option<Entry> {
        let level = tree::nesting_of(waiter.pid);
        let is_collected = |process: ProcessId, entry: &Entry| {
            let was_adopted = || process.started >= waiter.started && !entry.parent.is_some_and(tree::is_running);
            entry.pids.get(level) == Some(&pid)
                && !tree::exists(process)
                && (entry.parent == Some(waiter) || was_adopted())
        };
        let candidates = self.0.iter().filter(|&(&process, entry)| is_collected(process, entry));
        let latest = candidates.map(|(&process, _)| process).max_by_key(|process| process.started)?;
        self.0.remove(&latest)
    }
}
