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
            pids: tree::pids_of(process.pid.0).into_iter().map(Pid).collect(),
            ..Entry::default()
        })
    }

    /// What was known of the process that `waiter` has collected as `pid`.
    pub fn take_collected(&mut self, waiter: ProcessId, pid: Pid) -> Option<Entry> {
        let level = tree::pids_of(waiter.pid.0).len() - 1;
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
