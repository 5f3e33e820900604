//! Turns an unwound stack into the timeline's: one frame for each inlined or interpreted function too.

use std::ops::Range;

use crate::model::capture;
use crate::model::facts::{FoundBy, Signal};
use crate::model::names::Names;
use crate::model::timeline::{Frame, FunctionId, Stack};

/// What the join needs to know about a frame.
pub struct JoinableFrame {
    pub function: Option<FunctionId>,
    pub is_inlined: bool,
    pub is_signal: bool,
    /// Whether unwind information led to the frame, and not the frame pointer or the ring.
    pub is_sure: bool,
    memory: Option<Range<u64>>,
}

impl JoinableFrame {
    /// Whether a recorder's frame address belongs to this frame, if that can be told.
    pub fn holds(&self, frame_address: u64) -> Option<bool> {
        // Eight bytes up is the return address, which is in the frame even before the prologue has run.
        self.memory.as_ref().map(|memory| memory.contains(&frame_address.wrapping_add(8)))
    }
}

/// The timeline's stack, and what the join needs of each frame. `hide_hooks` leaves out the recorder's own frames.
pub fn expand(stack: &capture::UnwoundStack, names: &Names, hide_hooks: bool) -> (Stack, Vec<JoinableFrame>) {
    let is_hook = |frame: &capture::UnwoundFrame| {
        names.addresses.get(&frame.code_address()).is_some_and(|resolved| resolved.is_hook)
    };
    let innermost = stack.frames.iter().take(12).take_while(|frame| !frame.is_signal).enumerate();
    let hook = innermost.filter(|(_, frame)| hide_hooks && is_hook(frame)).last();
    let shown = &stack.frames[hook.map_or(0, |(index, _)| index + 1).min(stack.frames.len().saturating_sub(1))..];

    let (mut frames, mut joinable) = (Vec::with_capacity(shown.len()), Vec::with_capacity(shown.len()));
    let (hidden, mut interpreted) = (stack.frames.len() - shown.len(), stack.interpreted.iter().peekable());
    // Interpreted frames may lie beyond the last native one, where unwinding stopped early.
    for index in 0..=shown.len() {
        while let Some(guest) = interpreted.next_if(|guest| guest.runs_in <= hidden + index) {
            let Some(&place) = names.interpreted.get(&*guest.source) else { continue };
            frames.push(Frame { pc: None, place, found_by: FoundBy::Interpreter, is_signal: false, running: None });
            // Like an inlined function, it has no frame of its own on the machine's stack.
            joinable.push(JoinableFrame {
                function: None,
                is_inlined: true,
                is_signal: false,
                is_sure: true,
                memory: None,
            });
        }
        let Some(frame) = shown.get(index) else { break };
        let Some(resolved) = names.addresses.get(&frame.code_address()) else { continue };
        // The recorder's watchers stand between the program and the library functions that it calls, and its shim
        // between the kernel and the program's signal handlers.
        let function = resolved.places.clone().last().map(|place| &names.places[place as usize].function);
        if index > 0
            && function
                .is_some_and(|name| name.starts_with("coretrace_watch_") || name == "coretrace_handle_in_true_place")
        {
            continue;
        }
        let is_sure = !frame.found_by.may_skip_frames();
        let caller = shown.get(index + 1).filter(|caller| is_sure && caller.found_by == FoundBy::Cfi);
        let memory =
            frame.stack_pointer.zip(caller.and_then(|caller| caller.stack_pointer)).map(|(low, high)| low..high);
        for place in resolved.places.clone() {
            frames.push(Frame {
                pc: Some(frame.pc),
                place,
                found_by: frame.found_by,
                is_signal: frame.is_signal,
                running: None,
            });
            joinable.push(JoinableFrame {
                function: names.places[place as usize].function_id,
                is_inlined: place + 1 < resolved.places.end,
                is_signal: frame.is_signal,
                is_sure,
                memory: memory.clone(),
            });
        }
    }
    (Stack::new(frames, stack.end.clone()), joinable)
}

/// Whether the fault is a stack overflow: its address is in or just below the frame that was running.
pub fn is_overflow(stack: &capture::UnwoundStack, fault: Option<Signal>) -> bool {
    const REACH: u64 = 4096;
    let beneath_handler =
        stack.frames.iter().rposition(|frame| frame.is_signal).filter(|_| stack.handled_fault.is_some());
    let [frame, caller, ..] = &stack.frames[beneath_handler.map_or(0, |signal| signal + 1)..] else { return false };
    let address = fault
        .filter(|fault| fault.number == libc::SIGSEGV && fault.code != Some(Signal::TAG_FAULT))
        .and_then(|fault| fault.address);
    let tip = frame.stack_pointer.zip(caller.stack_pointer).map(|(low, high)| low.saturating_sub(REACH)..high);
    address.zip(tip).is_some_and(|(address, tip)| address != frame.pc && tip.contains(&address))
}
