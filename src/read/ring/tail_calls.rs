//! Compares the calls that have left by a tail call with the final stacks.
//!
//! Such a call has no frame, and the recorder does not see an untraced target return. If a frame is about to return
//! to where the call would have, the call is still running, and gets a frame again. Otherwise it is over.

use rustc_hash::FxHashMap;

use crate::model::capture::{
    CapturedThread, Event, EventKind, History, Recording, TailCall, UnwoundFrame, UnwoundStack,
};
use crate::model::facts::FoundBy;

/// A call's caller has its stack pointer this far above the call's frame address, past the return address.
const TO_CALLER: u64 = 16;

/// The stack pointer and the low half of the pc that a frame has while it waits for a call to return.
pub type ReturnPoint = (u64, u32);

/// The addresses of the jumps that were made in place of one return, outermost first.
#[derive(Default)]
struct Chain {
    jumps: Vec<u64>,
    is_running: bool,
}

fn chains_of(recordings: &[Recording]) -> FxHashMap<ReturnPoint, Chain> {
    let histories = recordings.iter().flat_map(|each| &each.histories);
    let mut chains: FxHashMap<ReturnPoint, Chain> = FxHashMap::default();
    // A new thread may have the stack of one that has exited.
    for shadow in histories.filter(|history| !history.has_exited).filter_map(|history| history.shadow.as_ref()) {
        for (frame_address, jump) in shadow.calls.iter().filter_map(|call| Some((call.frame_address, call.tail_call?)))
        {
            chains.entry(return_point(frame_address, jump)).or_default().jumps.push(jump.address);
        }
    }
    chains
}

/// The points to which a later call returns, though a recorded one would have returned there too. `is_later` is given
/// the return address, the recorded call's last jump, and an address in the frame that now runs.
pub fn reused_return_points<'a>(
    recordings: &[Recording],
    stacks: impl Iterator<Item = &'a UnwoundStack>,
    is_later: impl Fn(u64, u64, u64) -> bool,
) -> Vec<ReturnPoint> {
    let chains = chains_of(recordings);
    let if_reused = |pair: &[UnwoundFrame]| {
        let (callee, caller) = (&pair[0], &pair[1]);
        let point = (caller.stack_pointer?, caller.pc as u32);
        let jump = *chains.get(&point)?.jumps.last()?;
        is_later(caller.pc, jump, callee.code_address()).then_some(point)
    };
    stacks.flat_map(|stack| stack.frames.windows(2)).filter_map(if_reused).collect()
}

pub fn reconcile(recordings: &mut [Recording], threads: &mut [CapturedThread], reused: &[ReturnPoint]) {
    let mut chains = chains_of(recordings);
    chains.retain(|point, _| !reused.contains(point));
    if !chains.is_empty() {
        threads.iter_mut().for_each(|thread| {
            restore_frames(&mut thread.stack.frames, &mut chains);
            renumber_interpreted(&mut thread.stack);
        });
    }
    recordings.iter_mut().flat_map(|each| &mut each.histories).for_each(|history| end_finished_calls(history, &chains));
}

fn return_point(frame_address: u64, jump: TailCall) -> ReturnPoint {
    (frame_address.wrapping_add(TO_CALLER), jump.return_address)
}

/// Keeps each interpreted frame beside its native one, now that frames have been put in before that.
fn renumber_interpreted(stack: &mut UnwoundStack) {
    if stack.interpreted.is_empty() {
        return;
    }
    let unwound: Vec<usize> =
        (0..stack.frames.len()).filter(|&index| stack.frames[index].found_by != FoundBy::TailCall).collect();
    for frame in &mut stack.interpreted {
        frame.runs_in = unwound.get(frame.runs_in).copied().unwrap_or(stack.frames.len());
    }
}

fn restore_frames(frames: &mut Vec<UnwoundFrame>, chains: &mut FxHashMap<ReturnPoint, Chain>) {
    for frame in std::mem::take(frames) {
        if !frame.was_interrupted()
            && let Some(sp) = frame.stack_pointer
            && let Some(chain) = chains.get_mut(&(sp, frame.pc as u32)).filter(|chain| !chain.is_running)
        {
            chain.is_running = true;
            // A call that has not yet got past its jump still has its own frame.
            let callee_pc = frames.last().map(|callee| callee.pc);
            frames.extend(chain.jumps.iter().rev().filter(|&&jump| Some(jump) != callee_pc).map(|&jump| {
                UnwoundFrame {
                    // Like a return address, it lies after the start of the instruction that it stands for.
                    pc: jump.wrapping_add(1),
                    stack_pointer: Some(sp.wrapping_sub(8)),
                    found_by: FoundBy::TailCall,
                    is_signal: false,
                }
            }));
        }
        frames.push(frame);
    }
}

/// Writes the events that the recorder would have written at the thread's next call.
fn end_finished_calls(history: &mut History, chains: &FxHashMap<ReturnPoint, Chain>) {
    let Some(shadow) = &mut history.shadow else { return };
    let is_running = |point| !history.has_exited && chains.get(&point).is_some_and(|chain| chain.is_running);
    while let Some(call) = shadow.calls.last().copied()
        && let Some(jump) = call.tail_call.filter(|&jump| !is_running(return_point(call.frame_address, jump)))
    {
        shadow.calls.pop();
        let last = history.events.last();
        // The thread may have stopped between ending the call in the ring and taking it off the shadow stack.
        if !last.is_some_and(|last| last.kind() == EventKind::Jump && last.depth() == Some(call.depth)) {
            let ticks = jump.ticks.max(call.ticks).max(last.map_or(0, |last| last.ticks));
            history.events.push(Event::new(EventKind::Jump, Some(call.depth), call.address, ticks));
        }
    }
    for call in &mut shadow.calls {
        let Some(jump) = call.tail_call.take() else { continue };
        call.has_returned_unseen = !is_running(return_point(call.frame_address, jump));
    }
}
