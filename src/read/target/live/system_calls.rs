//! Watches the system calls of busy threads for a moment. Only that shows which call a loop keeps making in vain.
//!
//! It can cut a write short, so it is only for processes that are about to be killed.

use std::time::{Duration, Instant};

use nix::sys::ptrace;

use super::stop::{PATIENCE, State, Stopped, poll, registers_of};
use super::{HOST, as_tracer, for_kernel, read_text, tids_of};
use crate::model::ids::{Pid, Tid};
use crate::read::target::{Arch, SeenCall};

const TIME_TO_WATCH: Duration = Duration::from_millis(120);
/// A thread that makes calls gets longer, since it may have few turns on a busy machine.
const TIME_TO_WATCH_CALLER: Duration = Duration::from_millis(600);
const MAX_THREADS: usize = 32;
const CALLS_OF_THREAD: usize = 24;
/// What `PTRACE_O_TRACESYSGOOD` makes of a stop at a system call.
const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// Whether the thread runs or only lets time pass. A stop would disturb any other wait.
fn is_busy(tid: Tid) -> bool {
    let Ok(state) = read_text(format!("/proc/{tid}/syscall")) else { return false };
    let call = state.split_whitespace().next().unwrap_or_default();
    call == "running" || call.parse().is_ok_and(|call| [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&call))
}

/// The call that a thread has stopped at the end of. At a call's start, the result is still `ENOSYS`.
fn finished_call(tid: Tid) -> Option<SeenCall> {
    let registers = registers_of(tid);
    let (result, first_argument) = match HOST {
        Arch::X86_64 => (registers.get(0)? as i64, registers.get(5)?),
        Arch::Aarch64 => return None,
    };
    if result == -i64::from(libc::ENOSYS) {
        return None;
    }
    Some(SeenCall { tid, number: registers.system_call?, first_argument, result })
}

pub fn watch(pids: &[Pid]) -> Vec<SeenCall> {
    as_tracer(|| {
        let seize = |tid: &Tid| {
            let thread = for_kernel(*tid);
            ptrace::seize(thread, ptrace::Options::PTRACE_O_TRACESYSGOOD)
                .and_then(|()| ptrace::interrupt(thread))
                .is_ok()
        };
        let busy = pids.iter().flat_map(|&pid| tids_of(pid)).filter(|&tid| is_busy(tid)).take(MAX_THREADS);
        let mut threads = Stopped(busy.filter(seize).map(|tid| (tid, State::Asked)).collect());
        let (mut seen, began) = (Vec::new(), Instant::now());
        let has_time = |tid: Tid, seen: &[SeenCall]| {
            began.elapsed() < if seen.iter().any(|call| call.tid == tid) { TIME_TO_WATCH_CALLER } else { TIME_TO_WATCH }
        };
        while threads.0.iter().any(|(&tid, &state)| state == State::Asked && has_time(tid, &seen)) {
            for (&tid, state) in threads.0.iter_mut().filter(|(_, state)| **state == State::Asked) {
                *state = follow(tid, &mut seen);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        for (&tid, _) in threads.0.iter().filter(|(_, state)| **state == State::Asked) {
            ptrace::interrupt(for_kernel(tid)).ok();
        }
        threads.await_all(Instant::now() + PATIENCE);
        // Letting a thread go delivers the signal that it stopped with, and a stop at a system call is no signal.
        let at_calls = threads.0.values_mut().filter(|state| **state == State::Stopped(AT_SYSTEM_CALL));
        at_calls.for_each(|state| *state = State::Stopped(0));
        seen
    })
}

/// If the thread has stopped, notes the call that it finished. It then runs to its next call, unless it has made enough.
fn follow(tid: Tid, seen: &mut Vec<SeenCall>) -> State {
    let state = poll(tid);
    let State::Stopped(mut signal) = state else { return state };
    // The first stop shows the sleep that it has interrupted.
    if [0, AT_SYSTEM_CALL].contains(&signal) {
        seen.extend(finished_call(tid));
        signal = 0;
    }
    if seen.iter().filter(|call| call.tid == tid).count() >= CALLS_OF_THREAD {
        return state;
    }
    // SAFETY: `PTRACE_SYSCALL` ignores its address and takes a signal number as its data, so it touches no memory.
    unsafe { libc::ptrace(libc::PTRACE_SYSCALL, tid.0, 0usize, signal as usize) };
    State::Asked
}
