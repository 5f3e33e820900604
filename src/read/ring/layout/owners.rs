//! Which thread a ring's entries belong to.

use rustc_hash::FxHashMap;

use crate::model::capture::History;
use crate::model::ids::InnerTid;
use crate::read::target::{Arch, Process};

/// Gives a history the thread that `id` stands for. `id` is a tid if it is small, and otherwise a `pthread_t`.
pub fn identify(history: &mut History, id: u64, process: &Process) {
    /// On aarch64 the thread pointer lies just past the structure that a `pthread_t` points to.
    const MAX_STRUCTURE: u64 = 4096;
    const MAX_TID: u64 = 1 << 22;
    if id <= MAX_TID {
        history.tid = InnerTid(id as u32);
        return;
    }
    let reach = match process.arch {
        Arch::X86_64 => 0,
        Arch::Aarch64 => MAX_STRUCTURE,
    };
    let mut pointers =
        process.threads.iter().filter_map(|thread| Some((thread.own_tid(), thread.registers.thread_pointer?)));
    match pointers.find(|&(_, pointer)| pointer.wrapping_sub(id) <= reach) {
        Some((tid, pointer)) => (history.tid, history.thread_pointer) = (tid, Some(pointer)),
        None => _ = history.name.get_or_insert_with(|| format!("thread {id:#x}")),
    }
}

/// A new thread often gets the `pthread_t` of one that has exited. So where a ring ends before another with that
/// id begins, its thread is unknown.
pub fn doubt_reused_ids(histories: &mut [History]) {
    let mut latest_start = FxHashMap::<u64, u64>::default();
    for history in histories.iter() {
        if let Some((pointer, first)) = history.thread_pointer.zip(history.events.iter().find(|event| event.ticks != 0))
        {
            latest_start.entry(pointer).and_modify(|start| *start = first.ticks.max(*start)).or_insert(first.ticks);
        }
    }
    for history in histories {
        if let Some(id) = history.thread_pointer.filter(|id| history.newest_ticks() < latest_start.get(id).copied()) {
            (history.tid, history.thread_pointer) = (InnerTid::UNKNOWN, None);
            history.name.get_or_insert_with(|| format!("earlier thread {id:#x}"));
        }
    }
}
