//! What the C library's functions do to their arguments and to other threads. Their code is not followed.

use crate::base::library_functions::{LOCKS, stood_in_for};

/// A function that fills the memory at one of its arguments.
#[derive(Clone, Copy)]
pub struct Filling {
    /// The positions of the arguments.
    pub target: usize,
    pub length: Option<usize>,
    pub byte: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Threading {
    pub takes_lock: bool,
    /// It waits for another thread in some other way, or has an atomic exchange, of which a lock can be made.
    pub synchronises: bool,
}

impl Threading {
    pub fn or(self, other: Self) -> Self {
        Self { takes_lock: self.takes_lock || other.takes_lock, synchronises: self.synchronises || other.synchronises }
    }
}

pub fn filling(name: &str) -> Option<Filling> {
    let (target, length) = match name {
        "memset" => return Some(Filling { target: 0, length: Some(2), byte: Some(1) }),
        "strcpy" | "stpcpy" | "strcat" | "strncat" | "sprintf" | "vsprintf" | "gets" | "wcscpy" | "wcscat" => (0, None),
        "fread" => (0, None),
        "memcpy" | "memmove" | "mempcpy" | "strncpy" | "stpncpy" | "strlcpy" | "strlcat" => (0, Some(2)),
        "snprintf" | "vsnprintf" | "fgets" => (0, Some(1)),
        "read" | "pread" | "pread64" | "recv" | "recvfrom" => (1, Some(2)),
        _ => return None,
    };
    Some(Filling { target, length, byte: None })
}

/// The function that a symbol stands for: `_FORTIFY_SOURCE` and the recorder call others in its place.
pub fn function_meant_by(symbol: &str) -> &str {
    let checked = symbol.strip_prefix("__").and_then(|name| name.strip_suffix("_chk"));
    checked.unwrap_or_else(|| stood_in_for(symbol))
}

pub fn threading(name: &str) -> Threading {
    #[rustfmt::skip]
    const OTHERS: &[&str] = &[
        "pthread_spin_lock", "pthread_spin_trylock", "mtx_lock", "sem_wait", "sem_timedwait", "sem_trywait", "syscall",
        "pthread_join", "pthread_barrier_wait", "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait",
        "_ZNSt6thread4joinEv", "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE", "read", "poll", "epoll_wait",
    ];
    Threading { takes_lock: LOCKS.contains(&name), synchronises: OTHERS.contains(&name) }
}
