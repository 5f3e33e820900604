//! Stops a process's threads with ptrace, in a way that does no harm even if coretrace is killed.
//!
//! Seizing sends no signal. Stops are looked at and never reaped, so a signal that a thread stopped with stays
//! with it, and the kernel delivers it if the tracer dies.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::ptrace;

use super::{HOST, for_kernel, is_alive, tids_of};
use crate::model::ids::{Pid, Tid};
use crate::read::target::Registers;

/// How long to wait for threads to stop. One in an uninterruptible wait never does, and the others stand still
/// meanwhile.
pub const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Asked,
    /// The thread has stopped, with the signal that it was about to take, or 0.
    Stopped(i32),
    Gone,
}

/// Lets the threads go when it is dropped.
pub struct Stopped(pub BTreeMap<Tid, State>);

/// Stops every thread of a process. Fails with the tid of a thread that may not be traced.
pub fn all_threads(pid: Pid) -> Result<Stopped, Tid> {
    let mut stopped = Stopped(BTreeMap::new());
    let deadline = Instant::now() + PATIENCE;
    // List the threads again until none is new, since a thread that still runs can start another.
    loop {
        let new: Vec<Tid> = tids_of(pid).into_iter().filter(|tid| !stopped.0.contains_key(tid)).collect();
        if new.is_empty() {
            return Ok(stopped);
        }
        for &tid in &new {
            let thread = for_kernel(tid);
            let state = match ptrace::seize(thread, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(thread)) {
                Ok(()) => State::Asked,
                Err(Errno::EPERM) if is_alive(tid) => return Err(tid),
                Err(_) => State::Gone,
            };
            stopped.0.insert(tid, state);
        }
        stopped.await_all(deadline);
    }
}

/// The `si_code` and `si_status` of what has happened to a traced thread, if anything has. It neither waits nor collects
/// the event. This and `resume` use libc directly, since nix's signal type cannot hold a real-time signal.
pub fn peek(tid: Tid) -> nix::Result<Option<(i32, i32)>> {
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` either leaves it so or fills the fields read here.
    let (result, pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (libc::waitid(libc::P_PID, tid.0, &mut info, options), info.si_pid(), info.si_code, info.si_status())
    };
    Errno::result(result)?;
    Ok(if pid == 0 { None } else { Some((code, status)) })
}

/// Lets a stopped thread go on, with `signal` unless that is 0. `request` is one such as `PTRACE_CONT` or `PTRACE_DETACH`.
pub fn resume(request: libc::c_uint, tid: Tid, signal: i32) {
    // SAFETY: these requests ignore their address and take a signal number as their data, so they touch no memory.
    unsafe { libc::ptrace(request, tid.0, 0usize, signal as usize) };
}

/// Checks, without waiting, whether a thread has stopped.
pub fn poll(tid: Tid) -> State {
    match peek(tid) {
        Ok(None) => State::Asked,
        // A signal that the process ignores is queued while it is traced, and so interrupts a wait too.
        Ok(Some((libc::CLD_TRAPPED, status))) if status >> 8 != libc::PTRACE_EVENT_STOP => {
            restart_interrupted_wait(tid);
            State::Stopped(status)
        }
        Ok(Some((libc::CLD_TRAPPED | libc::CLD_STOPPED, status))) => {
            if status & 0xff == libc::SIGTRAP {
                restart_interrupted_wait(tid);
            }
            State::Stopped(0)
        }
        _ => State::Gone,
    }
}

/// Some system calls fail with EINTR after any stop. This has the kernel restart them like the others, unless a
/// signal handler runs first. Each has done nothing when it fails so, which is not true of all calls, such as `close`.
#[cfg(target_arch = "x86_64")]
pub fn restart_interrupted_wait(tid: Tid) {
    use libc::*;
    const RESTART_UNLESS_HANDLED: i64 = -514;
    const SYS_IO_PGETEVENTS: i64 = 333;
    #[rustfmt::skip]
    const WAITS: &[i64] = &[
        // signal(7) lists these. Those on a socket fail only if it has a timeout.
        SYS_accept, SYS_accept4, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
        SYS_connect, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
        SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_semop, SYS_semtimedop, SYS_rt_sigtimedwait,
        // The other ways to wait on such a socket.
        SYS_read, SYS_readv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwritev2, SYS_sendfile, SYS_splice,
        // Asynchronous I/O. `io_uring_enter` fails only if it has submitted nothing.
        SYS_io_getevents, SYS_IO_PGETEVENTS, SYS_io_uring_enter,
    ];
    let thread = for_kernel(tid);
    if let Ok(registers) = nix::sys::ptrace::getregs(thread)
        && registers.rax as i64 == -i64::from(EINTR)
        && WAITS.contains(&(registers.orig_rax as i64))
    {
        nix::sys::ptrace::setregs(thread, user_regs_struct { rax: RESTART_UNLESS_HANDLED as u64, ..registers }).ok();
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn restart_interrupted_wait(_tid: Tid) {}

fn register_set(tid: Tid, note: u32) -> Vec<u8> {
    let mut bytes = vec![0u8; 512];
    let mut place = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes to `bytes`, which outlives the call.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.0, note as usize, &raw mut place) };
    bytes.truncate(if result == 0 { place.iov_len } else { 0 });
    bytes
}

/// The registers of a thread that this thread traces. They are unknown unless it has stopped.
pub fn registers_of(tid: Tid) -> Registers {
    const NT_PRSTATUS: u32 = 1;
    const NT_ARM_TLS: u32 = 0x401;
    let mut registers = Registers::from_user_regs(HOST, &register_set(tid, NT_PRSTATUS));
    registers.thread_pointer =
        registers.thread_pointer.or_else(|| crate::base::bytes::words(&register_set(tid, NT_ARM_TLS)).next());
    registers
}

impl Stopped {
    /// Waits for the threads that have been asked to stop.
    pub fn await_all(&mut self, deadline: Instant) {
        for (&tid, state) in &mut self.0 {
            while *state == State::Asked {
                *state = poll(tid);
                if *state != State::Asked || Instant::now() > deadline {
                    break;
                }
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// Each thread's tid and registers.
    pub fn registers(&self) -> impl Iterator<Item = (Tid, Registers)> {
        self.0.iter().filter(|&(_, &state)| state != State::Gone).map(|(&tid, _)| (tid, registers_of(tid)))
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for (&tid, &state) in &self.0 {
            if let State::Stopped(signal) = state {
                resume(libc::PTRACE_DETACH, tid, signal);
            }
        }
    }
}
