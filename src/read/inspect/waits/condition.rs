//! A wait on a condition variable. Nobody holds one, so the facts are about its last signal.

use super::system_call::FutexWait;
use crate::format::ring::history::{CONDITION, IS_ESTIMATE, RELEASE_BITS, TAG_SHIFT, address_in, slot_for};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::waits::MissedSignal;
use crate::read::inspect::Scene;
use crate::read::inspect::history::record::{Record, ThreadRecord};
use crate::read::inspect::spelling::Namer;
use crate::read::target::StoppedThread;

/// How many functions are examined, from the one that waits outwards.
const MAX_CALLERS: usize = 6;

/// What the waiter's code can do with the wait while it has the mutex.
struct Paths {
    can_repeat: bool,
    can_skip: bool,
}

impl Paths {
    const UNKNOWN: Self = Self { can_repeat: true, can_skip: true };
}

/// The facts on a thread's wait, if the condition's last signal came before it and no thread can have heard that.
pub fn missed_signal(
    record: &Record,
    namer: &mut Namer,
    thread: &StoppedThread,
    futex: FutexWait,
) -> Option<MissedSignal> {
    let (scene, tid) = (record.scene, record.scene.inner_tid(thread));
    let history = &record.thread(tid)?.history;
    // musl's waiters sleep on their own stacks, so the futex's address says nothing.
    if history.awaited >> TAG_SHIFT != CONDITION || futex.has_timeout || futex.is_shared {
        return None;
    }
    let condition = address_in(history.awaited);
    let signal = record.last_signal_of(condition).filter(|signal| signal.ticks < history.wait_site.ticks)?;
    let last_release = |thread: &ThreadRecord| thread.history.release_ticks[slot_for(history.wait_mutex, RELEASE_BITS)];
    let may_have_heard = |thread: &ThreadRecord| {
        let is_later = last_release(thread) >= signal.ticks || last_release(thread) & IS_ESTIMATE != 0;
        is_later && (InnerTid(thread.block.tid) != signal.tid || signal.tid == tid)
    };
    if record.lacks_threads || record.threads.iter().any(may_have_heard) {
        return None;
    }
    let frames = &scene.stacks[scene.process.threads.iter().position(|each| each.tid == thread.tid)?].stack.frames;
    let from_wait = frames.iter().map(|frame| frame.pc).skip_while(|&pc| pc != address_in(history.wait_site.callers));
    let mut holds = history.holds.iter().take(history.hold_count as usize);
    let locked =
        holds.rfind(|hold| address_in(hold.lock) == history.wait_mutex).map(|hold| record.call_at(tid, hold.site));
    let paths = paths_around_wait(scene, from_wait, locked.as_ref()).unwrap_or(Paths::UNKNOWN);
    Some(MissedSignal {
        condition: namer.variable(thread.tid, condition),
        is_in_loop: paths.can_repeat,
        can_skip_wait: paths.can_skip,
        signaller_locks: record.thread(signal.tid).is_none_or(|thread| last_release(thread) != 0),
        signal,
        wait: record.call_at(tid, history.wait_site),
    })
}

/// Examines each function from the one that waits out to the one under which the mutex was `locked`, since a helper
/// that only waits leaves the predicate to its caller. `callers` are their return addresses.
fn paths_around_wait(
    scene: &Scene,
    callers: impl Iterator<Item = u64>,
    locked: Option<&RecordedCall>,
) -> Option<Paths> {
    let (locked, mut paths) = (locked?, Paths { can_repeat: false, can_skip: false });
    for return_address in callers.take(MAX_CALLERS) {
        let code = scene.code_around(return_address.wrapping_sub(1))?;
        let call = code.call_before(return_address)?;
        let start = code.call_before(locked.code_address.wrapping_add(1)).or(code.index_of(code.entry))?;
        paths.can_repeat |= code.reached_avoiding(code.successors(call).to_vec(), &[]).contains(&call);
        paths.can_skip |= code.can_leave_avoiding([start], &[call]);
        let is_this_function = |address| scene.image.function_around(address).is_some_and(|it| it.start == code.entry);
        if locked.code_addresses().any(is_this_function) {
            return Some(paths);
        }
    }
    None
}
