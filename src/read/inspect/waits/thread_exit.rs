//! The exit of a thread. `pthread_join` waits on a word in that thread's descriptor, which the kernel clears when the
//! thread exits. The word is the tid before glibc 2.43, and a state since.

use super::holds::Holds;
use super::{Awaited, Waiter};
use crate::model::ids::InnerTid;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind;
use crate::read::target::{PAGE, StoppedThread};

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (thread, futex) = waiter.blocked.filter(|(_, futex)| !futex.is_restarted)?;
    let distance = |other: &StoppedThread| {
        other.registers.thread_pointer.map_or(u64::MAX, |pointer| pointer.abs_diff(futex.address))
    };
    let joined = holds
        .scene
        .process
        .threads
        .iter()
        .filter(|other| distance(other) < PAGE)
        .min_by_key(|other| distance(other))?;
    let tid = holds.scene.inner_tid(joined);
    if tid != InnerTid(futex.expected) && !holds.way_in(thread.tid)?.has(&["*pthread_*join*", "thrd_join"]) {
        return None;
    }
    let holding = Holding { tid, is_confirmed: true, ..Holding::default() };
    Some(Awaited { kind: ResourceKind::Exit, address: 0, holdings: vec![holding] })
}
