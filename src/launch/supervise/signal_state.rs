//! Which signals wait for another process, and what a signal would do to it, as /proc has it.

use procfs::process::{Stat, StatFlags};

use super::tree;
use crate::model::ids::{Pid, Tid};
use crate::read::target::live::status_of;

fn has_signal(set: u64, signal: i32) -> bool {
    set >> (signal - 1) & 1 == 1
}

/// Whether a signal is waiting for this very thread.
pub fn has_pending(tid: Tid, signal: i32) -> bool {
    status_of(tid).is_some_and(|status| has_signal(status.sigpnd, signal))
}

/// Whether some thread leaves the signal unblocked, and none may be about to take it with `sigwait`.
fn lets_in(pid: Pid, signal: i32) -> bool {
    // While a thread waits for a signal, /proc shows that signal as not blocked.
    let waits_for_signals = |thread: &Stat| {
        let call = std::fs::read_to_string(format!("/proc/{pid}/task/{}/syscall", thread.pid));
        call.map_or(true, |call| call.starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait)))
    };
    let threads: Vec<Stat> = tree::threads_of(pid).filter(|thread| thread.state != 'Z').collect();
    threads.iter().any(|thread| !has_signal(thread.blocked, signal)) && !threads.iter().any(waits_for_signals)
}

/// Whether the process is sure to die of `signal`. That is known only of SIGKILL and SIGTERM.
pub fn would_die_of(stat: &Stat, signal: i32) -> bool {
    if signal != libc::SIGTERM {
        return signal == libc::SIGKILL;
    }
    let pid = tree::pid_in(stat);
    let is_first_of_namespace = tree::pids_of(pid).last() == Some(&Pid(1));
    !has_signal(stat.sigcatch | stat.sigignore, signal) && !is_first_of_namespace && lets_in(pid, signal)
}

/// Whether every thread is exiting, or has the SIGKILL pending that the kernel gives them all at a fatal signal.
pub fn is_dying(pid: Pid) -> bool {
    let is_doomed = |stat: Stat| {
        stat.flags & (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits() != 0
            || has_signal(stat.signal, libc::SIGKILL)
    };
    let Some(status) = status_of(pid.first_thread()) else { return false };
    has_signal(status.shdpnd, libc::SIGKILL) || tree::threads_of(pid).all(is_doomed)
}

#[test]
fn a_signal_is_seen_to_wait_for_a_thread_whose_name_is_cut_within_a_character() {
    use nix::sys::signal::{SigSet, Signal, raise};
    let in_own_thread = || {
        nix::sys::prctl::set_name(c"caf\xc3").unwrap();
        let tid = Tid(nix::unistd::gettid().as_raw() as u32);
        SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
        assert!(!has_pending(tid, libc::SIGUSR2));
        raise(Signal::SIGUSR2).unwrap();
        assert!(has_pending(tid, libc::SIGUSR2));
    };
    std::thread::spawn(in_own_thread).join().unwrap();
}
