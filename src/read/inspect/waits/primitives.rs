//! The library functions that wait for each kind of resource, and those that end such a wait.

use super::way_in::{WayIn, first_match};
use crate::model::waiting::ResourceKind::{self, *};

/// Patterns for the names in a `WayIn`.
pub struct Primitive {
    pub waits: &'static [&'static str],
    pub ends: &'static [&'static str],
}

pub const MUTEX: Primitive = Primitive {
    waits: &[
        "pthread_mutex_*lock",
        "mtx_lock",
        "std::*mutex::lock",
        "std::*_lock::lock",
        "std::lock_guard::lock_guard",
        "std::*_lock::*_lock",
        "*Mutex::lock",
        "*Mutex::lock_contended",
        "*Mutex::try_lock",
    ],
    ends: &["pthread_mutex_unlock", "mtx_unlock", "std::*mutex::unlock"],
};
const READ_WRITE_LOCK: Primitive = Primitive {
    waits: &[
        "pthread_rwlock_*rdlock",
        "pthread_rwlock_*wrlock",
        "std::shared_*mutex::lock*",
        "*RwLock::read*",
        "*RwLock::write*",
    ],
    ends: &["pthread_rwlock_unlock", "std::shared_*mutex::unlock*"],
};
pub const SPIN_LOCK: Primitive =
    Primitive { waits: &["pthread_spin_lock", "pthread_spin_trylock"], ends: &["pthread_spin_unlock"] };
pub const ATOMIC: Primitive = Primitive {
    waits: &[],
    ends: &[
        "core::sync::atomic::*::store",
        "core::sync::atomic::*::swap",
        "core::sync::atomic::*::fetch_*",
        "std::*atomic*::store",
        "std::*atomic*::exchange",
        "std::*atomic*::fetch_*",
    ],
};

const DESCRIPTOR: Primitive = Primitive {
    waits: &["read", "__read_chk", "readv", "recv", "recvfrom", "recvmsg", "eventfd_read", "accept", "accept4"],
    ends: &["write", "writev", "send", "sendto", "sendmsg", "eventfd_write", "shutdown", "epoll_ctl"],
};

/// The resources that nobody holds. One that is built of others comes before those, as a barrier of a condition variable.
#[rustfmt::skip]
const EVENTS: &[(ResourceKind, Primitive)] = &[
    (Barrier, Primitive {
        waits: &["pthread_barrier_wait", "std::*Barrier::wait", "std::*barrier::wait", "std::*barrier::arrive*"],
        ends: &[],
    }),
    (Latch, Primitive { waits: &["std::*latch::wait", "std::*latch::arrive_and_wait"], ends: &["std::*latch::count_down"] }),
    (Semaphore, Primitive {
        waits: &["sem_wait", "sem_timedwait", "sem_clockwait", "__new_sem_wait*", "std::*semaphore::*acquire*"],
        ends: &["sem_post", "std::*semaphore::release"],
    }),
    (Future, Primitive {
        waits: &["std::*future::get", "std::*future::wait*", "std::__future_base::*::wait*",
            "std::__atomic_futex_unsigned_base::_M_futex_wait*", "std::*__assoc_sub_state::*wait"],
        ends: &["std::*promise::set_*", "std::*packaged_task::operator()"],
    }),
    (Message, Primitive { waits: &["std::sync::mp*::recv*"], ends: &["std::sync::mp*::send", "std::sync::mp*::try_send"] }),
    (Room, Primitive { waits: &["std::sync::mp*::send*"], ends: &["std::sync::mp*::recv*", "std::sync::mp*::try_recv"] }),
    (Condition, Primitive {
        waits: &["pthread_cond_*wait", "cnd_*wait", "std::*condition_variable*::wait*", "*Condvar::wait*"],
        ends: &["pthread_cond_signal", "pthread_cond_broadcast", "cnd_signal", "cnd_broadcast",
            "std::*condition_variable*::notify_*", "*Condvar::notify_*"],
    }),
    (Scope, Primitive { waits: &["std::thread::scoped::scope"], ends: &[] }),
    (Unpark, Primitive { waits: &["std::*thread*::park*"], ends: &["std::thread::*Thread::unpark"] }),
    (Word, Primitive { waits: &["std::*__atomic_wait*"], ends: &["std::*atomic*::notify_*"] }),
];

/// What a thread waits for, among the resources that nobody holds.
pub fn event_of(way: &WayIn) -> Option<ResourceKind> {
    EVENTS.iter().find(|(_, primitive)| way.has(primitive.waits)).map(|&(kind, _)| kind)
}

pub fn of_kind(kind: ResourceKind) -> Option<&'static Primitive> {
    match kind {
        Mutex => Some(&MUTEX),
        Descriptor => Some(&DESCRIPTOR),
        ReadLock | WriteLock => Some(&READ_WRITE_LOCK),
        _ => EVENTS.iter().find(|(each, _)| *each == kind).map(|(_, primitive)| primitive),
    }
}

impl Primitive {
    /// The function among `names` that uses the primitive, and whether it ends waits.
    pub fn use_among<'a>(&self, names: &'a [String]) -> Option<(&'a String, bool)> {
        let ending = first_match(names, self.ends).map(|name| (name, true));
        ending.or_else(|| Some((first_match(names, self.waits)?, false)))
    }
}

#[test]
fn a_primitive_goes_before_those_that_it_is_built_of() {
    let kind =
        |names: &[&str]| event_of(&WayIn { names: names.iter().map(|&name| name.into()).collect(), own_frame: None });
    let condition = "std::sync::poison::condvar::Condvar::wait";
    assert_eq!(kind(&["syscall", condition]), Some(Condition));
    assert_eq!(kind(&["syscall", condition, "std::sync::barrier::Barrier::wait"]), Some(Barrier));
    assert_eq!(kind(&["std::thread::Thread::park", "std::sync::mpmc::list::Channel::recv"]), Some(Message));
    assert_eq!(kind(&["syscall"]), None);
}
