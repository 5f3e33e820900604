//! Turns an unwound stack into the timeline's: one frame for each inlined function too.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::capture;
use crate::model::facts::{FoundBy, Signal, StackEnd};
use crate::model::names::{Names, Site};
use crate::model::timeline::{Call, End, Frame, Function, FunctionId, Place, Stack};

/// What the join needs to know about a frame.
pub struct JoinableFrame {
    pub function: Option<FunctionId>,
    pub is_inlined: bool,
    /// Whether unwind information led to the frame, and not a guess from the frame pointer.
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

/// The recorder's own frames are left out if `hide_hooks`: they are not the program's.
pub fn expand(stack: &capture::UnwoundStack, names: &Names, hide_hooks: bool) -> (Stack, Vec<JoinableFrame>) {
    let is_hook =
        |frame: &capture::UnwoundFrame| names.sites.get(&frame.code_address()).is_some_and(|site| site.is_hook);
    let innermost = stack.frames.iter().take(12).take_while(|frame| !frame.is_signal).enumerate();
    let hook = innermost.filter(|(_, frame)| hide_hooks && is_hook(frame)).last();
    let shown = &stack.frames[hook.map_or(0, |(index, _)| index + 1).min(stack.frames.len().saturating_sub(1))..];

    let (mut frames, mut joinable) = (Vec::with_capacity(shown.len()), Vec::with_capacity(shown.len()));
    for (index, frame) in shown.iter().enumerate() {
        let Some(site) = names.sites.get(&frame.code_address()) else { continue };
        // The recorder's watchers stand between the program and the library functions that it calls.
        let function = site.places.clone().last().map(|place| &names.places[place as usize].function);
        if index > 0 && function.is_some_and(|name| name.starts_with("coretrace_watch_")) {
            continue;
        }
        let is_sure = frame.found_by != FoundBy::FramePointer;
        let caller = shown.get(index + 1).filter(|caller| is_sure && caller.found_by == FoundBy::Cfi);
        let memory =
            frame.stack_pointer.zip(caller.and_then(|caller| caller.stack_pointer)).map(|(low, high)| low..high);
        for (place, &function) in site.places.clone().zip(&site.functions) {
            frames.push(Frame {
                pc: frame.pc,
                place,
                found_by: frame.found_by,
                is_signal: frame.is_signal,
                running: None,
            });
            joinable.push(JoinableFrame {
                function,
                is_inlined: place + 1 < site.places.end,
                is_sure,
                memory: memory.clone(),
            });
        }
    }
    (Stack::new(frames, stack.end.clone()), joinable)
}

/// Stands in for a stack that was not saved. It has no lines: a ring does not know where a call has got to.
pub fn of_open_calls(calls: &[Call], functions: &[Function], places: &mut Vec<Place>) -> Option<Stack> {
    let mut place_of = FxHashMap::default();
    let frame = |call: &Call| {
        let function = &functions[call.function.index()];
        let place = *place_of.entry(call.function).or_insert_with(|| {
            places.push(Place { function: function.name.clone(), file: function.file.clone(), ..Place::default() });
            places.len() as u32 - 1
        });
        Frame {
            pc: function.code.start,
            place,
            found_by: FoundBy::Ring,
            is_signal: false,
            running: Some((call.start, call.started)),
        }
    };
    let frames: Vec<Frame> = calls.iter().rev().filter(|call| call.ended == End::Open).map(frame).collect();
    (!frames.is_empty()).then_some(Stack::new(frames, StackEnd::NoRegisters))
}

/// Puts the place at which a thread stopped on top of a stack that was made from its open calls.
pub fn add_final_place(stack: &mut Option<Stack>, address: u64, names: &Names) {
    let has_line = |site: &&Site| site.places.clone().any(|place| names.places[place as usize].line.is_some());
    let Some(site) = names.sites.get(&address).filter(has_line).filter(|site| !site.is_hook) else { return };
    let stack = stack.get_or_insert_with(|| Stack::new(Vec::new(), StackEnd::NoRegisters));
    let function = site.functions.last().copied().flatten().map(|function| &names.functions[function.index()]);
    let is_same_call = stack.frames.first().zip(function).is_some_and(|(top, function)| top.pc == function.code.start);
    let running = is_same_call.then(|| stack.frames.remove(0).running).flatten();
    let frame = |place: u32| Frame {
        pc: address,
        place,
        found_by: FoundBy::Registers,
        is_signal: false,
        running: running.filter(|_| place + 1 == site.places.end),
    };
    stack.frames.splice(..0, site.places.clone().map(frame));
}

/// Whether the fault is at the tip of the stack that was running.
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
