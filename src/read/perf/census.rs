//! The threads of all processes in a file, and which of them had each CPU when.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::records::{Record, Stamp};
use super::{PerfFile, keep_newest};
use crate::base::bytes::Fields;
use crate::base::limits::MAX_PERF_RECORDS;
use crate::model::ids::{Pid, Tid};

/// Bounds a walk up the parents, which a damaged file can lead in a circle.
const MAX_GENERATIONS: usize = 64;

#[derive(Default)]
pub struct Census {
    /// Every thread in the file.
    pub tasks: BTreeMap<Tid, Task>,
    /// The tenures of all CPUs together. Each CPU's are in the order of time.
    pub tenures: VecDeque<Tenure>,
    /// Whether the kernel dropped records because perf read them too slowly.
    pub has_lost_records: bool,
    pub is_whole: bool,
    on_cpus: BTreeMap<u32, Tenure>,
}

#[derive(Default)]
pub struct Task {
    pub pid: Pid,
    /// The thread's latest name, with the time from which it had that name.
    name: Option<(u64, String)>,
    /// When the thread was created. `None` for a thread that is older than the recording.
    pub born: Option<u64>,
    pub exited: Option<u64>,
    /// The pid and the tid of the thread that started it.
    parent: Option<(Pid, Tid)>,
    execs: Vec<u64>,
    /// The last time at which it is known to have run.
    last_run: Option<u64>,
}

/// A time in which one thread had a CPU.
#[derive(Clone, Copy)]
pub struct Tenure {
    pub cpu: u32,
    pub tid: Tid,
    pub from: u64,
    pub until: u64,
}

impl Task {
    /// When its present program began to run in it, if that was recorded.
    pub fn started(&self) -> Option<u64> {
        self.execs.iter().copied().max().or(self.born)
    }
}

impl Census {
    pub fn of(file: &PerfFile) -> Self {
        let mut census = Self::default();
        census.is_whole = file.for_each_record(|stamp, record| census.add(stamp, &record));
        for tenure in std::mem::take(&mut census.on_cpus).into_values() {
            census.tenures.push_back(tenure);
        }
        for tid in file.buffers.iter().map(|buffer| Tid(buffer.header.tid)) {
            census.tasks.entry(tid).and_modify(|task| task.last_run = task.last_run.or(Some(0)));
        }
        census
    }

    fn add(&mut self, stamp: Stamp, record: &Record) {
        self.note_cpu(stamp, record);
        self.has_lost_records |= matches!(record, Record::RecordsLost);
        let Stamp { pid, tid, time, .. } = stamp;
        // The ids 0 and -1 stand for the idle task, the kernel, and a thread that has given up its id.
        if [pid.0, tid.0].iter().any(|id| [0, u32::MAX].contains(id))
            || self.tasks.len() >= MAX_PERF_RECORDS && !self.tasks.contains_key(&tid)
        {
            return;
        }
        let task = self.tasks.entry(tid).or_default();
        if matches!(record, Record::Fork { .. }) && task.exited.is_some_and(|exited| exited < time) {
            *task = Task::default();
        }
        task.pid = pid;
        match *record {
            Record::Name { name, is_of_exec } => {
                if task.name.as_ref().is_none_or(|(since, _)| *since <= time) {
                    task.name = Some((time, name.c_text()));
                }
                if is_of_exec && task.execs.len() < MAX_GENERATIONS {
                    task.execs.push(time);
                }
            }
            Record::Fork { parent_pid, parent_tid } if time > 0 => {
                (task.born, task.parent) = (Some(time), Some((parent_pid, parent_tid)));
            }
            Record::Exit => task.exited = Some(time),
            Record::SwitchIn | Record::SwitchOut { .. } | Record::Sample(_) => {
                task.last_run = task.last_run.max(Some(time));
            }
            _ => {}
        }
    }

    fn note_cpu(&mut self, Stamp { tid, time, cpu, .. }: Stamp, record: &Record) {
        let Some(cpu) = cpu.filter(|&cpu| cpu <= u16::MAX.into()) else { return };
        let present = self.on_cpus.get(&cpu).copied();
        let new = Tenure { cpu, tid, from: time, until: u64::MAX };
        let ended = match record {
            Record::SwitchIn if present.is_none_or(|present| present.tid != tid) => self.on_cpus.insert(cpu, new),
            Record::SwitchOut { .. } => self.on_cpus.remove(&cpu).or(Some(new)),
            Record::Exit if present.is_some_and(|present| present.tid == tid) => self.on_cpus.remove(&cpu),
            _ => None,
        };
        if let Some(ended) = ended {
            keep_newest(&mut self.tenures, Tenure { until: time, ..ended }, MAX_PERF_RECORDS);
        }
    }

    /// The pids of the processes that ran, the one that ended last first. Those that outlived the recording come last.
    pub fn processes(&self) -> Vec<Pid> {
        let mut ends = BTreeMap::<Pid, (Option<u64>, Option<u64>)>::new();
        for task in self.tasks.values() {
            let (exited, last_run) = ends.entry(task.pid).or_default();
            (*exited, *last_run) = (task.exited.max(*exited), task.last_run.max(*last_run));
        }
        let mut pids: Vec<Pid> = ends.iter().filter(|(_, end)| **end != (None, None)).map(|(&pid, _)| pid).collect();
        pids.sort_by_key(|&pid| Reverse((self.end_of(pid), ends[&pid].1)));
        pids
    }

    /// When a process's first thread exited.
    pub fn end_of(&self, pid: Pid) -> Option<u64> {
        self.tasks.get(&pid.first_thread())?.exited
    }

    pub fn threads_of(&self, pid: Pid) -> impl Iterator<Item = (Tid, &Task)> {
        self.tasks.iter().filter(move |(_, task)| task.pid == pid).map(|(&tid, task)| (tid, task))
    }

    /// A thread's name. One that never named itself has the name of the thread that started it.
    pub fn name_of(&self, tid: Tid) -> Option<String> {
        let ancestors = std::iter::successors(self.tasks.get(&tid), |task| self.tasks.get(&task.parent?.1));
        ancestors.take(MAX_GENERATIONS).find_map(|task| Some(task.name.as_ref()?.1.clone()))
    }

    /// The processes whose mappings a process has, itself first, each with the time in which it made them. A child
    /// of `fork` keeps its parent's until it calls `exec`.
    pub fn lineage(&self, mut pid: Pid) -> Vec<(Pid, RangeInclusive<u64>)> {
        let (mut lineage, mut until) = (Vec::new(), u64::MAX);
        while lineage.len() < MAX_GENERATIONS {
            let task = self.tasks.get(&pid.first_thread());
            let exec = task.and_then(|task| task.execs.iter().copied().filter(|&time| time <= until).max());
            lineage.push((pid, exec.unwrap_or(0)..=until));
            if exec.is_some() {
                break;
            }
            let fork = task.and_then(|task| task.parent.zip(task.born));
            let Some(((parent, _), born)) = fork else { break };
            (pid, until) = (parent, born);
        }
        lineage
    }
}
