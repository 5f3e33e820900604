//! What a blocked thread waits for.

use super::Scene;
use crate::base::bytes::Fields;
use crate::format::ring::SLEEP_MAGIC;
use crate::model::facts::{MutexWait, Wait};
use crate::read::target::{Arch, Registers};

const NONE: u64 = u64::MAX;

/// The system calls that block, with their numbers on x86-64 and on aarch64.
#[rustfmt::skip]
const BLOCKING: &[(&str, u64, u64)] = &[
    ("read", 0, 63), ("write", 1, 64), ("poll", 7, NONE), ("ioctl", 16, 29), ("readv", 19, 65), ("writev", 20, 66),
    ("select", 23, NONE), ("pause", 34, NONE), ("nanosleep", 35, 101), ("connect", 42, 203), ("accept", 43, 202),
    ("sendto", 44, 206), ("recvfrom", 45, 207), ("sendmsg", 46, 211), ("recvmsg", 47, 212), ("wait4", 61, 260),
    ("semop", 65, 193), ("msgrcv", 70, 188), ("fcntl", 72, 25), ("flock", 73, 32), ("rt_sigtimedwait", 128, 137),
    ("rt_sigsuspend", 130, 133), ("futex", 202, 98), ("io_getevents", 208, 4), ("restart_syscall", 219, 128),
    ("semtimedop", 220, 192), ("clock_nanosleep", 230, 115), ("epoll_wait", 232, NONE), ("mq_timedreceive", 243, 183),
    ("waitid", 247, 95), ("openat", 257, 56), ("pselect6", 270, 72), ("ppoll", 271, 73), ("epoll_pwait", 281, 22),
    ("accept4", 288, 242), ("recvmmsg", 299, 243), ("io_uring_enter", 426, 426), ("epoll_pwait2", 441, 441),
];

/// The registers of a system call's first three arguments, in DWARF's numbering.
fn argument_registers(arch: Arch) -> [u16; 3] {
    match arch {
        Arch::X86_64 => [5, 4, 1],
        Arch::Aarch64 => [0, 1, 2],
    }
}

/// A wait on a futex.
#[derive(Clone, Copy)]
pub struct Futex {
    pub address: u64,
    pub expected: u32,
    pub has_timeout: bool,
    /// Whether another process could end the wait.
    pub is_shared: bool,
}

impl Scene<'_> {
    pub(super) fn futex(&self, registers: &Registers) -> Option<Futex> {
        let system_call = self.wait(registers)?.system_call;
        let [address, operation, expected] = argument_registers(self.process.arch).map(|number| registers.get(number));
        let timeout = registers.get(match self.process.arch {
            Arch::X86_64 => 10,
            Arch::Aarch64 => 3,
        });
        // A futex wait with a timeout goes on as `restart_syscall` after a stop. So does a sleep, so that call counts
        // only if its arguments lead to a mutex.
        let is_futex = system_call == "futex" || system_call == "restart_syscall" && self.mutex(registers).is_some();
        is_futex.then_some(Futex {
            address: address?,
            expected: expected? as u32,
            has_timeout: timeout? != 0,
            is_shared: operation? as i32 & libc::FUTEX_PRIVATE_FLAG == 0,
        })
    }

    pub(super) fn wait(&self, registers: &Registers) -> Option<Wait> {
        let arch = self.process.arch;
        let is_held = registers.get(argument_registers(arch)[2]) == Some(SLEEP_MAGIC);
        let number = self.interrupted_call(registers).filter(|_| !is_held)?;
        let known = BLOCKING.iter().find(|&&(_, on_x86_64, on_aarch64)| match arch {
            Arch::X86_64 => number == on_x86_64,
            Arch::Aarch64 => number == on_aarch64,
        });
        let system_call = known.map_or_else(|| format!("system call {number}"), |(name, ..)| (*name).into());
        let is_futex = system_call == "futex" || system_call == "restart_syscall";
        Some(Wait { mutex: is_futex.then(|| self.mutex(registers)).flatten(), system_call })
    }

    /// The number of the system call in which the thread was blocked. Stopping the thread either sets such a call up to
    /// be restarted, or makes it fail with EINTR.
    fn interrupted_call(&self, registers: &Registers) -> Option<u64> {
        const SVC: &[u8] = b"\x01\x00\x00\xd4";
        const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
        let result = registers.get(0)? as i64;
        let is_interrupted = result == -i64::from(libc::EINTR) || RESTART_CODES.contains(&result);
        match self.process.arch {
            Arch::X86_64 => registers.system_call.filter(|_| is_interrupted),
            Arch::Aarch64 => {
                let at = registers.pc?.wrapping_sub(if is_interrupted { 4 } else { 0 });
                registers.get(8).filter(|_| self.image.code_at(at).is_some_and(|code| code.starts_with(SVC)))
            }
        }
    }

    /// The mutex that a futex call waits for, if it is one. glibc's `pthread_mutex_t` is the futex word, a count, the
    /// owner, the number of users and the kind. Other users of futexes are told apart by the operation, and by fields
    /// that do not fit.
    fn mutex(&self, registers: &Registers) -> Option<MutexWait> {
        const CONTENDED: u32 = 2;
        const HAS_WAITERS: u32 = 1 << 31;
        const MAX_TID: u32 = 1 << 22;
        let [address, operation, expected] = argument_registers(self.process.arch).map(|number| registers.get(number));
        let (address, expected) = (address?, expected? as u32);
        let mutex = self.memory.read(address, 20).ok()?;
        let (word, owner_tid, users, kind) = (mutex.u32_at(0)?, mutex.u32_at(8)?, mutex.u32_at(12)?, mutex.u32_at(16)?);
        let names_owner = word == HAS_WAITERS | owner_tid;
        let is_mutex = match operation? as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => word == expected && (word == CONTENDED || names_owner),
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => names_owner,
            _ => false,
        };
        let fits = (1..=MAX_TID).contains(&owner_tid) && (1..=MAX_TID).contains(&users) && kind < 1 << 10;
        (is_mutex && fits && address % 8 == 0).then_some(MutexWait { address, owner_tid })
    }
}
