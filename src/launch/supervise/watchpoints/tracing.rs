//! The ptrace requests on one thread.

use libc::SIGTRAP;
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};

use super::debug_registers::{self, Watched};
use crate::model::facts::Signal;
use crate::model::ids::Tid;
use crate::read::target::live::{for_kernel, peek, resume};

/// What `PTRACE_O_TRACESYSGOOD` makes of a stop at a system call.
pub const AT_SYSTEM_CALL: i32 = SIGTRAP | 0x80;

/// Why a thread has stopped, as the status from `waitpid` gives it.
#[derive(Clone, Copy)]
pub struct Stop(pub i32);

impl Stop {
    pub fn signal(self) -> i32 {
        self.0 >> 8 & 0xff
    }

    /// One of the `PTRACE_EVENT_…`, or 0.
    pub fn event(self) -> i32 {
        self.0 >> 16
    }

    /// Whether the whole process has been stopped, as by Ctrl-Z.
    pub fn is_of_group(self) -> bool {
        self.event() == libc::PTRACE_EVENT_STOP && self.signal() != SIGTRAP
    }
}

pub fn seize(tid: Tid) -> nix::Result<()> {
    let options = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD;
    ptrace::seize(for_kernel(tid), options)
}

pub fn interrupt(tid: Tid) {
    ptrace::interrupt(for_kernel(tid)).ok();
}

/// Clears the thread's watchpoints, and stops tracing it.
pub fn let_go(tid: Tid, signal: i32) {
    debug_registers::watch(tid, &Watched::default()).ok();
    resume(libc::PTRACE_DETACH, tid, signal);
}

/// Collects the thread's stop, if it has stopped. Fails if it has ended, which is left for the supervisor to collect.
pub fn poll_stop(tid: Tid) -> nix::Result<Option<Stop>> {
    let Some((code, _)) = peek(tid)? else { return Ok(None) };
    if code != libc::CLD_TRAPPED {
        return Err(Errno::ESRCH);
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(tid.0 as i32, &mut status, libc::WNOHANG | libc::__WALL) };
    Ok(Some(Stop(status)))
}

/// The thread or process that `tid` has just made, if it has stopped to tell of that.
pub fn new_clone(tid: Tid, stop: Stop) -> Option<Tid> {
    if stop.event() != libc::PTRACE_EVENT_CLONE {
        return None;
    }
    Some(Tid(ptrace::getevent(for_kernel(tid)).ok()? as u32))
}

/// Whether the SIGTRAP at which a thread has stopped comes from a debug register.
pub fn is_at_watchpoint(tid: Tid) -> bool {
    ptrace::getsiginfo(for_kernel(tid)).is_ok_and(|info| info.si_code == libc::TRAP_HWBKPT)
}

/// The fault at which a thread has stopped, unless its signal was sent.
pub fn fault_of(tid: Tid) -> Option<Signal> {
    let info = ptrace::getsiginfo(for_kernel(tid)).ok().filter(|info| info.si_code > 0)?;
    // SAFETY: the kernel has filled in the whole struct, and the address is only taken as a number.
    let address = unsafe { info.si_addr() } as u64;
    Some(Signal { number: info.si_signo, code: Some(info.si_code), address: Some(address), sender: None })
}
