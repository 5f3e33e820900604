//! Frames for the open calls that a stack lacks, because it was not saved or could not be unwound all the way.
//! They have no lines: a ring does not know where a call has got to.

use rustc_hash::FxHashMap;

use crate::model::facts::{FoundBy, StackEnd};
use crate::model::names::{Names, ResolvedAddress};
use crate::model::timeline::{Call, End, Frame, Lane, Place, Stack, Timeline};

/// Gives a lane without a stack one, and fills a stack that has one wherever unwinding may have missed frames.
pub fn complete(lane: &mut Lane, timeline: &mut Timeline) {
    let may_lack_frames =
        |stack: &Stack| stack.end.is_early() || stack.frames.iter().any(|each| each.found_by.may_skip_frames());
    if !lane.stack.as_ref().is_none_or(may_lack_frames) {
        return;
    }
    let (mut place_of, follows_branches) = (FxHashMap::default(), lane.follows_branches());
    let mut frame_of = |call: &Call| {
        let place = *place_of.entry(call.function).or_insert_with(|| {
            let place = timeline.place_of(call.function, follows_branches);
            timeline.places.push(Place { line: None, ..place });
            timeline.places.len() as u32 - 1
        });
        let running = Some((call.start, call.started));
        Frame {
            pc: Some(timeline.function(call.function).code.start),
            place,
            found_by: FoundBy::Ring,
            is_signal: false,
            running,
        }
    };
    let mut open = lane.calls.iter().rev().filter(|call| call.ended == End::Open).peekable();
    let Stack { frames: unwound, end, .. } = lane.stack.take().unwrap_or(Stack::new(Vec::new(), StackEnd::NoRegisters));
    // `hole` is the first place since the last timed frame at which frames may be missing.
    let (mut frames, mut hole) = (Vec::with_capacity(unwound.len()), None);
    for frame in unwound {
        hole = hole.or(frame.found_by.may_skip_frames().then_some(frames.len()));
        if let Some((start, _)) = frame.running {
            let inner: Vec<&Call> = std::iter::from_fn(|| open.next_if(|call| call.start > start)).collect();
            if let Some(hole) = hole.take() {
                frames.splice(hole..hole, inner.into_iter().map(&mut frame_of));
            }
            open.next_if(|call| call.start == start);
        }
        frames.push(frame);
    }
    if let Some(hole) = hole.or((end.is_early() || end == StackEnd::NoRegisters).then_some(frames.len())) {
        frames.splice(hole..hole, open.map(frame_of));
    }
    lane.stack = (!frames.is_empty()).then_some(Stack::new(frames, end));
}

/// Puts the place at which a thread stopped on top of a stack that was made from its open calls.
pub fn add_final_place(stack: &mut Option<Stack>, address: u64, names: &Names) {
    let has_line =
        |resolved: &&ResolvedAddress| resolved.places.clone().any(|place| names.places[place as usize].line.is_some());
    let Some(resolved) = names.addresses.get(&address).filter(has_line).filter(|resolved| !resolved.is_hook) else {
        return;
    };
    let stack = stack.get_or_insert_with(|| Stack::new(Vec::new(), StackEnd::NoRegisters));
    let function = names.function_holding(address).map(|function| &names.functions[function.index()]);
    let is_same_call =
        stack.frames.first().zip(function).is_some_and(|(top, function)| top.pc == Some(function.code.start));
    let running = is_same_call.then(|| stack.frames.remove(0).running).flatten();
    let frame = |place: u32| Frame {
        pc: Some(address),
        place,
        found_by: FoundBy::Registers,
        is_signal: false,
        running: running.filter(|_| place + 1 == resolved.places.end),
    };
    stack.frames.splice(..0, resolved.places.clone().map(frame));
}
