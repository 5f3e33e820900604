//! Ends the calls that an unrecorded jump left behind.
//!
//! Some recorders log nothing for a longjmp, or for an exception that untraced code catches. The calls that
//! were left then seem to be the callers of what follows, until a return or the final stack gives them away:
//!
//! ```text
//! as logged   protect( run( raise( recover() ...  protect returns
//! in truth    protect( run( raise ) recover() )
//! ```
//!
//! This finds where such calls ended. A catch says so, and so does a call that only an outer function has
//! in its code. Where neither does, the call stays where it was logged, marked as uncertain.

use crate::model::names::Names;
use crate::model::timeline::{Call, End, FunctionId, Nanos};

/// The times, in order, that hint at when an exception left calls behind.
#[derive(Default)]
pub struct Clues {
    pub throws: Vec<Nanos>,
    pub untraced_catches: Vec<Nanos>,
}

fn within(times: &[Nanos], after: Nanos, until: Nanos) -> &[Nanos] {
    &times[times.partition_point(|&time| time <= after).min(times.partition_point(|&time| time <= until))
        ..times.partition_point(|&time| time <= until)]
}

/// Ends the calls that an unrecorded jump left behind. `dead` has their indices, outermost first, and all had ended by
/// `noticed`. `survivor` is the function that called the first of them.
pub fn end_abandoned(
    calls: &mut [Call],
    dead: &[usize],
    survivor: Option<FunctionId>,
    noticed: Nanos,
    clues: &Clues,
    names: &Names,
) {
    let Some(&outermost) = dead.first() else { return };
    let began = calls[outermost].start;
    let mut catches = within(&clues.untraced_catches, began, noticed);
    let is_one_exception = catches.len() == 1;
    let throws = within(&clues.throws, began, noticed);
    // Until something is thrown, every call is where it was logged.
    let doubt_begins = if catches.is_empty() { throws.last() } else { throws.first() }.copied().unwrap_or(began);

    let mut alive = vec![outermost];
    let mut later_dead = &dead[1..];
    let mut index = outermost + 1;
    let mut was_caught = false;
    while let Some(&call) = calls.get(index).filter(|call| call.start < noticed) {
        while let Some((&catch, rest)) = catches.split_first().filter(|&(&catch, _)| catch < call.start) {
            end(calls, &mut alive, 0, catch);
            (catches, was_caught) = (rest, true);
        }
        if call.start > doubt_begins && !(was_caught && is_one_exception) {
            let is_caller = |function| names.calls_directly(function, call.function);
            let caller = alive.iter().rev().take(MAX_SEARCH).position(|&each| is_caller(calls[each].function));
            match caller.map(|skipped| alive.len() - skipped).or(survivor.is_some_and(is_caller).then_some(0)) {
                Some(keep) => end(calls, &mut alive, keep, call.start),
                None => calls[index].caller_is_uncertain = !names.properties_of(call.function).is_runtime,
            }
        }
        if let Some(rest) = later_dead.strip_prefix(&[index]) {
            alive.push(index);
            (later_dead, index) = (rest, index + 1);
        } else {
            index += calls[index..].partition_point(|inner| inner.start < call.end).max(1);
        }
    }
    end(calls, &mut alive, 0, catches.first().copied().unwrap_or(noticed));
}

/// Keeps the work linear when thousands of calls were left.
pub const MAX_SEARCH: usize = 256;

fn end(calls: &mut [Call], alive: &mut Vec<usize>, keep: usize, time: Nanos) {
    for index in alive.drain(keep..) {
        // Where the clock has jumped, the call that gave this one away may seem to have begun before it.
        (calls[index].end, calls[index].ended) = (time.max(calls[index].start + 1), End::Unwound);
    }
}

#[test]
fn an_abandoned_call_never_ends_before_it_began() {
    let mut calls = [Call::open(FunctionId(0), -5, crate::model::timeline::Start::Observed)];
    end_abandoned(&mut calls, &[0], None, -900, &Clues::default(), &Names::default());
    assert_eq!((calls[0].end, calls[0].ended), (-4, End::Unwound));
}
