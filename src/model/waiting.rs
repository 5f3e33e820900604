//! What a thread can be blocked in, and what it can wait for.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

macro_rules! system_calls {
    ($($variant:ident $name:literal,)*) => {
        /// A system call in which a thread is blocked.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum SystemCall {
            $($variant,)*
            /// One that is not known to block, by its number on the process's CPU.
            Other(u64),
        }

        impl SystemCall {
            pub const NAMED: &[Self] = &[$(Self::$variant),*];
        }

        impl Display for SystemCall {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => formatter.write_str($name),)*
                    Self::Other(number) => write!(formatter, "system call {number}"),
                }
            }
        }
    };
}

system_calls! {
    Read "read", Write "write", Poll "poll", Ioctl "ioctl", Readv "readv", Writev "writev", Select "select",
    Pause "pause", Nanosleep "nanosleep", Connect "connect", Accept "accept", Sendto "sendto", Recvfrom "recvfrom",
    Sendmsg "sendmsg", Recvmsg "recvmsg", Wait4 "wait4", Semop "semop", Msgrcv "msgrcv", Fcntl "fcntl", Flock "flock",
    RtSigtimedwait "rt_sigtimedwait", RtSigsuspend "rt_sigsuspend", Futex "futex", IoGetevents "io_getevents",
    RestartSyscall "restart_syscall", Semtimedop "semtimedop", ClockNanosleep "clock_nanosleep", EpollWait "epoll_wait",
    MqTimedreceive "mq_timedreceive", Waitid "waitid", Openat "openat", Pselect6 "pselect6", Ppoll "ppoll",
    EpollPwait "epoll_pwait", Accept4 "accept4", Recvmmsg "recvmmsg", IoUringEnter "io_uring_enter",
    EpollPwait2 "epoll_pwait2", Open "open", Msgsnd "msgsnd", MqTimedsend "mq_timedsend", Access "access",
    Mkdir "mkdir", Mkdirat "mkdirat", Newfstatat "newfstatat", Statx "statx",
}

impl SystemCall {
    /// Whether the call only lets time pass. A sleep that was stopped and resumed goes on as `restart_syscall`.
    pub fn is_sleep(self) -> bool {
        matches!(self, Self::Nanosleep | Self::ClockNanosleep | Self::RestartSyscall)
    }

    pub fn waits_for_signal(self) -> bool {
        matches!(self, Self::Pause | Self::RtSigsuspend | Self::RtSigtimedwait)
    }

    /// Whether it is how a shell or a runner waits for a child.
    pub fn may_wait_for_child(self) -> bool {
        matches!(self, Self::Wait4 | Self::Waitid | Self::RtSigsuspend)
    }
}

/// A kind of thing that a thread waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResourceKind {
    Mutex,
    /// A read-write lock, under which the waiter wants to read.
    ReadLock,
    WriteLock,
    /// The exit of a thread, which that thread holds for as long as it lives.
    Exit,
    /// Python's global interpreter lock.
    Gil,
    /// A `Lock` or an `RLock` of Python's `threading`.
    PythonLock,
    /// The end of an initialisation under `call_once`, `pthread_once` or Rust's `Once`.
    Once,
    /// The end of the initialisation of a function's static variable in C++.
    Static,
    StreamLock,
    LoaderLock,
    AllocatorLock,
    /// Any other lock of the C library's own.
    LibraryLock,
    Condition,
    Semaphore,
    Barrier,
    Latch,
    Future,
    /// A message on one of Rust's channels.
    Message,
    /// Room for a message on one of Rust's channels.
    Room,
    /// The end of the threads of Rust's `thread::scope`.
    Scope,
    Unpark,
    /// A change of a word, by `atomic::wait` or by a futex that no reader knows.
    Word,
    /// Input or room on one descriptor, or on any of several.
    Descriptor,
    FileLock,
    /// The exit of a child process.
    Child,
}

impl ResourceKind {
    /// Whether the kernel keeps it, so that processes and not threads are at its other end.
    pub fn is_kernels(self) -> bool {
        matches!(self, Self::Descriptor | Self::FileLock | Self::Child)
    }

    /// Whether nobody holds it, so that any thread may end the wait.
    pub fn is_event(self) -> bool {
        use ResourceKind::*;
        matches!(self, Condition | Semaphore | Barrier | Latch | Future | Message | Room | Scope | Unpark | Word)
    }

    /// Whether a thread takes it, and is meant to give it back.
    pub fn is_lock(self) -> bool {
        !self.is_kernels() && !self.is_event() && self != Self::Exit
    }

    /// The word that the JSON report has for it, which is its name in snake case.
    pub fn key(self) -> String {
        let mut key = String::new();
        for letter in format!("{self:?}").chars() {
            if letter.is_uppercase() && !key.is_empty() {
                key.push('_');
            }
            key.push(letter.to_ascii_lowercase());
        }
        key
    }
}
