//! A wait on a condition variable. Nobody holds one, so the facts are about its last signal.

use super::naming::Namer;
use super::system_call::FutexWait;
use crate::format::ring::history::{CONDITION, IS_ESTIMATE, RELEASE_BITS, TAG_SHIFT, address_in, slot_for};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::waits::MissedSignal;
use crate::read::inspect::Scene;
use crate::read::inspect::history::code::is_tail_call;
use crate::read::inspect::history::record::{Record, ThreadRecord};
use crate::read::inspect::machine::{Flow, Instruction, Operand};
use crate::read::target::StoppedThread;

/// How many functions are examined, from the one that waits outwards.
const MAX_CALLERS: usize = 4;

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
    let callers: Vec<u64> = from_wait.take(MAX_CALLERS).collect();
    let mut holds = history.holds.iter().take(history.hold_count as usize);
    let locked =
        holds.rfind(|hold| address_in(hold.lock) == history.wait_mutex).map(|hold| record.call_at(tid, hold.site));
    Some(MissedSignal {
        condition: namer.variable(thread.tid, condition),
        is_in_loop: waits_in_loop(scene, &callers),
        can_skip_wait: can_skip_wait(scene, &callers, locked.as_ref()),
        signaller_locks: record.thread(signal.tid).is_none_or(|thread| last_release(thread) != 0),
        signal,
        wait: record.call_at(tid, history.wait_site),
    })
}

/// Whether a wait is in a loop, or is followed at once by a test. True if unknown. `callers` are the return addresses
/// from the wait's own outwards, since a function that only waits leaves the loop to its caller.
fn waits_in_loop(scene: &Scene, callers: &[u64]) -> bool {
    const MAX_INSTRUCTIONS: usize = 1 << 14;
    let is_hook = |each: &Instruction| {
        scene.calls_preserving_hook(each) || scene.symbols_of_target(each).contains(&"__cyg_profile_func_exit")
    };
    for &return_address in callers {
        let Some(function) = scene.image.function_around(return_address.wrapping_sub(1)) else { break };
        let rest = || {
            scene
                .instructions_from(return_address)
                .take(MAX_INSTRUCTIONS)
                .take_while(|each| each.address < function.end)
        };
        let leads_back = |target: u64| (function.start..return_address).contains(&target);
        if is_tail_call(scene, return_address) || rest().filter_map(|each| each.jump_target()).any(leads_back) {
            return true;
        }
        match rest().find(|each| each.flow != Flow::Next && !is_hook(each)).map(|each| each.flow) {
            Some(Flow::Return) => {}
            flow => return !matches!(flow, Some(Flow::Call(Operand::Constant(_)))),
        }
    }
    true
}

/// Whether one of `callers`, out to the function under which the mutex was `locked`, has a way past its call.
fn can_skip_wait(scene: &Scene, callers: &[u64], locked: Option<&RecordedCall>) -> bool {
    for &return_address in callers {
        let Some(code) = scene.code_around(return_address.wrapping_sub(1)) else { return true };
        let lock_call = locked.and_then(|call| code.call_before(call.code_address.wrapping_add(1)));
        let (Some(start), Some(call)) = (lock_call.or(code.index_of(code.entry)), code.call_before(return_address))
        else {
            return true;
        };
        if code.can_leave_avoiding([start], &[call]) {
            return true;
        }
        let is_this_function = |address| scene.image.function_around(address).is_some_and(|it| it.start == code.entry);
        if locked.is_some_and(|call| call.code_addresses().any(is_this_function)) {
            break;
        }
    }
    false
}
