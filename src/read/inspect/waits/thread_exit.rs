//! The exit of a thread. `pthread_join` waits on the tid in that thread's descriptor, which the kernel clears when the
//! thread exits.

use super::holds::Holds;
use super::{Awaited, Waiter};
use crate::model::ids::InnerTid;
use crate::model::inspection::waits::Holding;
use crate::model::waiting::ResourceKind;
use crate::read::target::{PAGE, StoppedThread};

pub fn read(holds: &Holds, waiter: &Waiter) -> Option<Awaited> {
    let (_, futex) = waiter.blocked.filter(|(_, futex)| !futex.is_restarted)?;
    let tid = InnerTid(futex.expected);
    let is_joined = |thread: &StoppedThread| {
        let is_in_descriptor = |pointer: u64| pointer.abs_diff(futex.address) < PAGE;
        thread.registers.thread_pointer.is_some_and(is_in_descriptor) && holds.scene.inner_tid(thread) == tid
    };
    if !holds.scene.process.threads.iter().any(is_joined) {
        return None;
    }
    let holding = Holding { tid, is_confirmed: true, ..Holding::default() };
    Some(Awaited { kind: ResourceKind::Exit, address: 0, holdings: vec![holding] })
}
