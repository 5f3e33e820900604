//! The identities of threads and processes.
//!
//! A thread in a PID namespace has two tids. /proc, a debugger and a core that was written outside the namespace give
//! a `Tid`. The process's own memory, such as a ring or a mutex's owner, holds an `InnerTid`. The types differ so that
//! the two cannot be compared by accident.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

macro_rules! kernel_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

kernel_id! {
    /// A thread's id as the input gives it, and as every output shows it.
    Tid
}

kernel_id! {
    /// A thread's id as the process itself knows it, from `gettid`.
    InnerTid
}

kernel_id! {
    /// A process's number. The kernel hands it out again after the process has ended, which `ProcessId` allows for.
    Pid
}

impl Tid {
    /// Stands for the thread of a ring that does not say who wrote it.
    pub const UNKNOWN: Self = Self(0);

    pub fn known(self) -> Option<Self> {
        (self != Self::UNKNOWN).then_some(self)
    }

    /// The same number as an inner tid. Use it only where nothing tells of a PID namespace.
    pub fn assume_inner(self) -> InnerTid {
        InnerTid(self.0)
    }
}

impl InnerTid {
    /// Stands for the thread of a ring that does not say who wrote it.
    pub const UNKNOWN: Self = Self(0);

    pub fn known(self) -> Option<Self> {
        (self != Self::UNKNOWN).then_some(self)
    }

    /// The same number as an outer tid. Use it only for a thread that the input knows by no other number.
    pub fn assume_outer(self) -> Tid {
        Tid(self.0)
    }
}

impl Pid {
    /// The thread that the process began with has the process's own number.
    pub fn first_thread(self) -> Tid {
        Tid(self.0)
    }

    /// Whether this sender of a signal is the process that has `pid` and `threads`. In a PID namespace a process shows by
    /// the pid that it has in there, and any process outside the namespace as 0.
    pub fn is_same_process(self, pid: Option<Pid>, mut threads: impl Iterator<Item = InnerTid>) -> bool {
        Some(self) == pid || self != Pid(0) && threads.any(|tid| tid.0 == self.0)
    }
}

/// One process among all that have had its pid since the machine booted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    pub pid: Pid,
    /// When the process started, in clock ticks since boot, as /proc/PID/stat has it. An `exec` does not change it.
    pub started: u64,
}
