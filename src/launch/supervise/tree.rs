//! What /proc says of the processes under this one.

use std::ffi::OsString;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::FromBufRead;
use procfs::process::{MMapPath, MemoryMap, MemoryMaps, Process, Stat, StatFlags};

use super::witness;
use crate::model::ids::{self, ProcessId, Tid};
use crate::read::target::live::status_of;

fn process(pid: u32) -> Option<Process> {
    Process::new(pid as i32).ok()
}

pub fn stat_of(pid: u32) -> Option<Stat> {
    process(pid)?.stat().ok()
}

pub fn id_in(stat: &Stat) -> ProcessId {
    ProcessId { pid: ids::Pid(stat.pid as u32), started: stat.starttime }
}

/// The process that has this pid now. Without /proc, no process has a known start.
pub fn id_of(pid: u32) -> ProcessId {
    stat_of(pid).map_or(ProcessId { pid: ids::Pid(pid), started: 0 }, |stat| id_in(&stat))
}

fn stat_by_id(process: ProcessId) -> Option<Stat> {
    stat_of(process.pid.0).filter(|stat| id_in(stat) == process)
}

/// Whether the process runs, or has yet to be collected.
pub fn exists(process: ProcessId) -> bool {
    stat_by_id(process).is_some()
}

pub fn is_running(process: ProcessId) -> bool {
    stat_by_id(process).is_some_and(|stat| is_alive(&stat))
}

pub fn parent_of(process: ProcessId) -> Option<ProcessId> {
    Some(id_of(stat_by_id(process)?.ppid as u32))
}

/// The dead process that `waiter` knows as `pid`, if it is still there because `waiter` was only its tracer.
pub fn uncollected(waiter: ProcessId, pid: ids::Pid) -> Option<ProcessId> {
    let is_dead = |stat: &Stat| !is_alive(stat);
    if pids_of(waiter.pid.0).len() == 1 {
        return stat_of(pid.0).filter(is_dead).as_ref().map(id_in);
    }
    let is_the_one = |stat: &Stat| {
        pids_of(stat.pid as u32).last() == Some(&pid.0) && namespace_of(stat.pid as u32) == namespace_of(waiter.pid.0)
    };
    all_stats().filter(is_dead).find(is_the_one).as_ref().map(id_in)
}

fn namespace_of(pid: u32) -> Option<std::path::PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

fn all_stats() -> impl Iterator<Item = Stat> {
    procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok())
}

/// The descendants of this process that have not exited, parents first. Witnesses of signals are left out.
pub fn stats_of_descendants() -> Vec<Stat> {
    stats_under(std::process::id())
}

/// The descendants of any process, parents first. This process is left out.
pub fn descendants_of(ancestor: u32) -> Vec<u32> {
    stats_under(ancestor).into_iter().map(|stat| stat.pid as u32).filter(|&pid| pid != std::process::id()).collect()
}

fn stats_under(ancestor: u32) -> Vec<Stat> {
    let mut others: Vec<Stat> =
        all_stats().filter(|stat| is_alive(stat) && stat.comm.as_bytes() != witness::NAME.to_bytes()).collect();
    let mut tree: Vec<Stat> = others.extract_if(.., |stat| stat.ppid as u32 == ancestor).collect();
    let mut next = 0;
    while let Some(parent) = tree.get(next).map(|stat| stat.pid) {
        tree.extend(others.extract_if(.., |stat| stat.ppid == parent));
        next += 1;
    }
    tree
}

pub fn descendants() -> Vec<u32> {
    stats_of_descendants().into_iter().map(|stat| stat.pid as u32).collect()
}

/// Whether the process is the one that plans a module's patches. Its parent is a go-between, and that one's is the
/// program.
pub fn is_planner(pid: u32) -> bool {
    let words = process(pid).and_then(|process| process.cmdline().ok()).unwrap_or_default();
    matches!(&words[..], [program, verb, _] if program.ends_with("/planner") && verb == "plan")
}

/// Whether the process has children. Dead ones that it has not collected count too, since a runner may kill a tree from
/// its leaves up.
pub fn has_children(pid: u32) -> bool {
    all_stats().any(|stat| stat.ppid as u32 == pid)
}

pub fn is_descendant(pid: u32) -> bool {
    const MAX_DEPTH: usize = 4096;
    let ancestors = std::iter::successors(Some(pid), |&pid| Some(stat_of(pid)?.ppid as u32));
    ancestors.take(MAX_DEPTH).any(|ancestor| ancestor == std::process::id())
}

/// The descendants that `kill(target, …)` in `sender` reaches.
pub fn targets_of(sender: u32, target: i32) -> Vec<u32> {
    let level = pids_of(sender).len() - 1;
    if level == 0 && target > 0 {
        return is_descendant(target as u32).then_some(target as u32).into_iter().collect();
    }
    // The numbers are those of the sender's PID namespace.
    let is_target = |stat: &Stat| match target {
        0 => stat_of(sender).is_some_and(|own| own.pgrp == stat.pgrp),
        _ if level == 0 => Some(stat.pgrp) == target.checked_neg(),
        _ if namespace_of(stat.pid as u32) != namespace_of(sender) => false,
        _ => status_of(Tid(stat.pid as u32)).is_some_and(|status| {
            let numbers = if target > 0 { status.nspid } else { status.nspgid };
            numbers.and_then(|mut all| all.pop()) == target.checked_abs()
        }),
    };
    stats_of_descendants().into_iter().filter(is_target).map(|stat| stat.pid as u32).collect()
}

/// All the pids of a process: the one in this PID namespace, and then one for each nested namespace that it is in.
pub fn pids_of(pid: u32) -> Vec<u32> {
    let all = status_of(Tid(pid)).and_then(|status| status.nspid);
    all.map_or(vec![pid], |all| all.into_iter().map(|pid| pid as u32).collect())
}

pub fn age_of(stat: &Stat) -> Duration {
    let start = Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second());
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::ZERO, |now| Duration::from(now).saturating_sub(start))
}

fn has_signal(set: u64, signal: i32) -> bool {
    set >> (signal - 1) & 1 == 1
}

/// Whether the process is sure to die of SIGKILL or SIGTERM, whichever `signal` is.
pub fn would_die_of(stat: &Stat, signal: i32) -> bool {
    let pid = stat.pid as u32;
    // While a thread waits for a signal, /proc shows that signal as not blocked.
    let waits_for_signals = |thread: &Stat| {
        let call = std::fs::read_to_string(format!("/proc/{pid}/task/{}/syscall", thread.pid));
        call.map_or(true, |call| call.starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait)))
    };
    let lets_it_in = || {
        let threads: Vec<Stat> = threads_of(pid).filter(|thread| thread.state != 'Z').collect();
        threads.iter().any(|thread| !has_signal(thread.blocked, signal)) && !threads.iter().any(waits_for_signals)
    };
    let is_spared = || has_signal(stat.sigcatch | stat.sigignore, signal) || pids_of(pid).last() == Some(&1);
    signal == libc::SIGKILL || signal == libc::SIGTERM && !is_spared() && lets_it_in()
}

fn threads_of(pid: u32) -> impl Iterator<Item = Stat> {
    let tasks = process(pid).and_then(|process| process.tasks().ok());
    tasks.into_iter().flatten().filter_map(|task| task.ok()?.stat().ok())
}

pub fn tids_of(pid: u32) -> Vec<u32> {
    threads_of(pid).map(|thread| thread.pid as u32).collect()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    Some(status_of(Tid(tid))?.tgid as u32)
}

/// Whether a signal is waiting for this very thread.
pub fn has_pending(tid: u32, signal: i32) -> bool {
    status_of(Tid(tid)).is_some_and(|status| has_signal(status.sigpnd, signal))
}

/// procfs's own reader refuses the whole list if one path in it is no UTF-8.
fn mappings_of(pid: u32) -> impl Iterator<Item = MemoryMap> {
    let listing = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    MemoryMaps::from_buf_read(String::from_utf8_lossy(&listing).as_bytes()).ok().into_iter().flatten()
}

/// The lowest address at which the process has mapped a file.
pub fn start_of_mapping(pid: u32, file: &std::path::Path) -> Option<u64> {
    mappings_of(pid).find(|map| matches!(&map.pathname, MMapPath::Path(path) if path == file)).map(|map| map.address.0)
}

/// Whether any thread still runs. A process shows as a zombie once its first thread has exited, even if others go on.
pub fn is_alive(stat: &Stat) -> bool {
    stat.state != 'Z' || stat.num_threads > 1
}

/// Whether every thread is exiting, or has the SIGKILL pending that the kernel gives them all at a fatal signal.
pub fn is_dying(pid: u32) -> bool {
    let is_doomed = |stat: Stat| {
        stat.flags & (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits() != 0
            || has_signal(stat.signal, libc::SIGKILL)
    };
    let Some(status) = status_of(Tid(pid)) else { return false };
    has_signal(status.shdpnd, libc::SIGKILL) || threads_of(pid).all(is_doomed)
}

/// The names of the ring files that the process has mapped.
pub fn ring_files_of(pid: u32) -> Vec<OsString> {
    let name = |pathname| match pathname {
        MMapPath::Path(path) if path.extension()? == "ctr" => path.file_name().map(OsString::from),
        _ => None,
    };
    let mut names: Vec<OsString> = mappings_of(pid).filter_map(|map| name(map.pathname)).collect();
    names.dedup();
    names
}

pub fn kill_all() {
    // A dying process can still leave a child behind.
    for _ in 0..500 {
        let alive = descendants();
        if alive.iter().filter(|&&pid| kill(Pid::from_raw(pid as i32), Signal::SIGKILL).is_ok()).count() == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_signal_is_seen_to_wait_for_a_thread_whose_name_is_cut_within_a_character() {
    let in_own_thread = || {
        nix::sys::prctl::set_name(c"caf\xc3").unwrap();
        let tid = nix::unistd::gettid().as_raw() as u32;
        nix::sys::signal::SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
        assert!(!has_pending(tid, libc::SIGUSR2));
        nix::sys::signal::raise(Signal::SIGUSR2).unwrap();
        assert!(has_pending(tid, libc::SIGUSR2));
    };
    std::thread::spawn(in_own_thread).join().unwrap();
}
