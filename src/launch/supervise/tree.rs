//! Which processes are under this one, and how they are related, as /proc has it.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use procfs::process::{Process, Stat};

use super::witness;
use crate::model::ids::{Pid, ProcessId, Tid};
use crate::read::target::live::{for_kernel, status_of, tids_of};

pub fn own_pid() -> Pid {
    Pid(std::process::id())
}

pub fn stat_of(pid: Pid) -> Option<Stat> {
    Process::new(pid.0 as i32).ok()?.stat().ok()
}

pub fn threads_of(pid: Pid) -> impl Iterator<Item = Stat> {
    let process = Process::new(pid.0 as i32).ok();
    tids_of(pid).into_iter().filter_map(move |tid| process.as_ref()?.task_from_tid(tid.0 as i32).ok()?.stat().ok())
}

pub fn pid_in(stat: &Stat) -> Pid {
    Pid(stat.pid as u32)
}

pub fn parent_in(stat: &Stat) -> Pid {
    Pid(stat.ppid as u32)
}

pub fn id_in(stat: &Stat) -> ProcessId {
    ProcessId { pid: pid_in(stat), started: stat.starttime }
}

/// The process that has this pid now. Without /proc, no process has a known start.
pub fn id_of(pid: Pid) -> ProcessId {
    stat_of(pid).map_or(ProcessId { pid, started: 0 }, |stat| id_in(&stat))
}

fn stat_by_id(process: ProcessId) -> Option<Stat> {
    stat_of(process.pid).filter(|stat| id_in(stat) == process)
}

/// Whether the process runs, or has yet to be collected.
pub fn exists(process: ProcessId) -> bool {
    stat_by_id(process).is_some()
}

/// Whether any thread still runs. A process shows as a zombie once its first thread has exited, even if others go on.
pub fn is_alive(stat: &Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

pub fn is_running(process: ProcessId) -> bool {
    stat_by_id(process).is_some_and(|stat| is_alive(&stat))
}

pub fn parent_of(process: ProcessId) -> Option<ProcessId> {
    Some(id_of(parent_in(&stat_by_id(process)?)))
}

/// The process that a thread belongs to.
pub fn process_of(tid: Tid) -> Option<Pid> {
    Some(Pid(status_of(tid)?.tgid as u32))
}

pub fn age_of(stat: &Stat) -> Duration {
    let start = Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::ZERO, |now| Duration::from(now).saturating_sub(start))
}

/// All the pids of a process: the one in this PID namespace, and then one for each nested namespace that it is in.
pub fn pids_of(pid: Pid) -> Vec<Pid> {
    let all = status_of(pid.first_thread()).and_then(|status| status.nspid);
    all.map_or(vec![pid], |all| all.into_iter().map(|pid| Pid(pid as u32)).collect())
}

/// How many PID namespaces below this process's the process is.
pub fn nesting_of(pid: Pid) -> usize {
    pids_of(pid).len() - 1
}

fn namespace_of(pid: Pid) -> Option<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

/// The dead process that `waiter` knows as `pid`, if it is still there because `waiter` was only its tracer.
pub fn uncollected(waiter: ProcessId, pid: Pid) -> Option<ProcessId> {
    let is_dead = |stat: &Stat| !is_alive(stat);
    if nesting_of(waiter.pid) == 0 {
        return stat_of(pid).filter(is_dead).as_ref().map(id_in);
    }
    let is_the_one = |stat: &Stat| {
        pids_of(pid_in(stat)).last() == Some(&pid) && namespace_of(pid_in(stat)) == namespace_of(waiter.pid)
    };
    all_stats().filter(is_dead).find(is_the_one).as_ref().map(id_in)
}

fn all_stats() -> impl Iterator<Item = Stat> {
    procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok())
}

fn stats_under(ancestor: Pid) -> Vec<Stat> {
    let mut others: Vec<Stat> =
        all_stats().filter(|stat| is_alive(stat) && stat.comm.as_bytes() != witness::NAME.to_bytes()).collect();
    let mut tree: Vec<Stat> = others.extract_if(.., |stat| parent_in(stat) == ancestor).collect();
    let mut next = 0;
    while let Some(parent) = tree.get(next).map(pid_in) {
        tree.extend(others.extract_if(.., |stat| parent_in(stat) == parent));
        next += 1;
    }
    tree
}

/// The descendants of this process that have not exited, parents first. Witnesses of signals are left out.
pub fn stats_of_descendants() -> Vec<Stat> {
    stats_under(own_pid())
}

/// The descendants of any process, parents first. This process is left out.
pub fn descendants_of(ancestor: Pid) -> Vec<Pid> {
    stats_under(ancestor).iter().map(pid_in).filter(|&pid| pid != own_pid()).collect()
}

/// Whether the process is the one that plans a module's patches. Its parent is a go-between, and that one's is the
/// program.
pub fn is_planner(pid: Pid) -> bool {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words: Vec<&[u8]> = line.split(|&byte| byte == 0).filter(|word| !word.is_empty()).collect();
    matches!(words[..], [program, b"plan", _] if program.ends_with(b"/planner"))
}

/// Whether the process has children. Dead ones that it has not collected count too, since a runner may kill a tree from
/// its leaves up.
pub fn has_children(pid: Pid) -> bool {
    all_stats().any(|stat| parent_in(&stat) == pid)
}

pub fn is_descendant(pid: Pid) -> bool {
    const MAX_DEPTH: usize = 4096;
    let ancestors = std::iter::successors(Some(pid), |&pid| Some(parent_in(&stat_of(pid)?)));
    ancestors.take(MAX_DEPTH).any(|ancestor| ancestor == own_pid())
}

/// The descendants that `kill(target, …)` in `sender` reaches.
pub fn targets_of(sender: Pid, target: i32) -> Vec<Pid> {
    let is_nested = nesting_of(sender) > 0;
    if !is_nested && target > 0 {
        let target = Pid(target as u32);
        return if is_descendant(target) { vec![target] } else { Vec::new() };
    }
    let is_target = |stat: &&Stat| {
        if target == 0 {
            return stat_of(sender).is_some_and(|own| own.pgrp == stat.pgrp);
        }
        if !is_nested {
            return Some(stat.pgrp) == target.checked_neg();
        }
        if namespace_of(pid_in(stat)) != namespace_of(sender) {
            return false;
        }
        // `target` is a pid or a group of the sender's PID namespace, which comes last in each list.
        let Some(status) = status_of(pid_in(stat).first_thread()) else { return false };
        let numbers = if target > 0 { status.nspid } else { status.nspgid };
        numbers.and_then(|mut all| all.pop()) == target.checked_abs()
    };
    stats_of_descendants().iter().filter(is_target).map(pid_in).collect()
}

pub fn kill_all() {
    // A dying process can still leave a child behind.
    for _ in 0..500 {
        let mut has_killed = false;
        for pid in descendants_of(own_pid()) {
            has_killed |= kill(for_kernel(pid.first_thread()), Signal::SIGKILL).is_ok();
        }
        if !has_killed {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
