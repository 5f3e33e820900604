//! The system call in which a thread is blocked, from its registers.

use crate::format::ring::SLEEP_MAGIC;
use crate::model::waiting::SystemCall::{self, *};
use crate::read::inspect::Scene;
use crate::read::target::{Arch, Registers};

const NONE: u64 = u64::MAX;

/// The system calls that block, with their numbers on x86-64 and on aarch64.
#[rustfmt::skip]
const BLOCKING: &[(SystemCall, u64, u64)] = &[
    (Read, 0, 63), (Write, 1, 64), (Poll, 7, NONE), (Ioctl, 16, 29), (Readv, 19, 65), (Writev, 20, 66),
    (Select, 23, NONE), (Pause, 34, NONE), (Nanosleep, 35, 101), (Connect, 42, 203), (Accept, 43, 202),
    (Sendto, 44, 206), (Recvfrom, 45, 207), (Sendmsg, 46, 211), (Recvmsg, 47, 212), (Wait4, 61, 260), (Semop, 65, 193),
    (Msgrcv, 70, 188), (Fcntl, 72, 25), (Flock, 73, 32), (RtSigtimedwait, 128, 137), (RtSigsuspend, 130, 133),
    (Futex, 202, 98), (IoGetevents, 208, 4), (RestartSyscall, 219, 128), (Semtimedop, 220, 192),
    (ClockNanosleep, 230, 115), (EpollWait, 232, NONE), (MqTimedreceive, 243, 183), (Waitid, 247, 95),
    (Openat, 257, 56), (Pselect6, 270, 72), (Ppoll, 271, 73), (EpollPwait, 281, 22), (Accept4, 288, 242),
    (Recvmmsg, 299, 243), (IoUringEnter, 426, 426), (EpollPwait2, 441, 441), (Open, 2, NONE), (Msgsnd, 69, 189),
    (MqTimedsend, 242, 182),
    // These do not block, but a loop may retry them.
    (Access, 21, NONE), (Mkdir, 83, NONE), (Mkdirat, 258, 34), (Newfstatat, 262, 79), (Statx, 332, 291),
];

/// The arguments of a wait on a futex.
#[derive(Clone, Copy)]
pub struct FutexWait {
    pub address: u64,
    /// The operation without its flags, such as `FUTEX_WAIT`.
    pub command: i32,
    pub expected: u32,
    pub has_timeout: bool,
    /// Whether another process could end the wait.
    pub is_shared: bool,
    /// Whether the call is `restart_syscall`. A futex wait with a timeout goes on as that after a stop, but so does a
    /// sleep, whose arguments mean something else.
    pub is_restarted: bool,
}

/// The registers of a system call's first five arguments, in DWARF's numbering.
fn argument_registers(arch: Arch) -> [u16; 5] {
    match arch {
        Arch::X86_64 => [5, 4, 1, 10, 8],
        Arch::Aarch64 => [0, 1, 2, 3, 4],
    }
}

impl Scene<'_> {
    /// `None` also for a thread that the recorder has put to sleep, since that wait is not the program's.
    pub(in crate::read::inspect) fn blocked_in(&self, registers: &Registers) -> Option<SystemCall> {
        let arch = self.process.arch;
        if registers.get(argument_registers(arch)[2]) == Some(SLEEP_MAGIC) {
            return None;
        }
        self.interrupted_call(registers).map(|number| self.system_call(number)).or_else(|| self.cut_transfer(registers))
    }

    pub(super) fn arguments(&self, registers: &Registers) -> Option<[u64; 5]> {
        let known: Option<Vec<u64>> =
            argument_registers(self.process.arch).into_iter().map(|number| registers.get(number)).collect();
        known?.try_into().ok()
    }

    /// A call that was blocked after it had moved some bytes. The stop makes it return their number, and not fail.
    fn cut_transfer(&self, registers: &Registers) -> Option<SystemCall> {
        const MAX_BUFFERS: u64 = 1024;
        let (call, moved) = (self.system_call(registers.system_call?), registers.get(0)?);
        let [_, second, third, flags, _] = self.arguments(registers)?;
        let total_of = |list: u64, count: u64| {
            let mut lengths =
                (0..count.min(MAX_BUFFERS)).map(|index| self.memory.read_u64(list.wrapping_add(16 * index + 8)).ok());
            lengths.try_fold(0u64, |total, length| total.checked_add(length?))
        };
        let field_of_message = |offset| self.memory.read_u64(second.wrapping_add(offset)).ok();
        let wanted = match call {
            Write | Sendto => third,
            Recvfrom if flags as i32 & libc::MSG_WAITALL != 0 => third,
            Writev => total_of(second, third)?,
            Sendmsg => total_of(field_of_message(16)?, field_of_message(24)?)?,
            _ => return None,
        };
        (1..wanted).contains(&moved).then_some(call)
    }

    pub(super) fn system_call(&self, number: u64) -> SystemCall {
        let known = BLOCKING.iter().find(|&&(_, on_x86_64, on_aarch64)| match self.process.arch {
            Arch::X86_64 => number == on_x86_64,
            Arch::Aarch64 => number == on_aarch64,
        });
        known.map_or(Other(number), |&(call, ..)| call)
    }

    pub(super) fn futex(&self, registers: &Registers) -> Option<FutexWait> {
        let is_restarted = match self.blocked_in(registers)? {
            Futex => false,
            RestartSyscall => true,
            _ => return None,
        };
        let [address, operation, expected, timeout, _] =
            argument_registers(self.process.arch).map(|number| registers.get(number));
        Some(FutexWait {
            address: address?,
            command: operation? as i32 & libc::FUTEX_CMD_MASK,
            expected: expected? as u32,
            has_timeout: is_restarted || timeout? != 0,
            is_shared: operation? as i32 & libc::FUTEX_PRIVATE_FLAG == 0,
            is_restarted,
        })
    }

    /// The number of the system call in which the thread was blocked. Stopping the thread either sets such a call up to
    /// be restarted, or makes it fail with EINTR.
    fn interrupted_call(&self, registers: &Registers) -> Option<u64> {
        const SVC: &[u8] = b"\x01\x00\x00\xd4";
        const RESTART_CODES: std::ops::RangeInclusive<i64> = -516..=-512;
        let result = registers.get(0)? as i64;
        let is_interrupted = result == -i64::from(libc::EINTR) || RESTART_CODES.contains(&result);
        match self.process.arch {
            Arch::X86_64 if is_interrupted => registers.system_call,
            Arch::X86_64 => None,
            Arch::Aarch64 => {
                let at = registers.pc?.wrapping_sub(if is_interrupted { 4 } else { 0 });
                if self.image.code_at(at)?.starts_with(SVC) { registers.get(8) } else { None }
            }
        }
    }
}
