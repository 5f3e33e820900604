//! Whether a block was freed before a value was loaded from it. In `next = node->next; free(node); use(next)` it was
//! not, and there is no use after free.

use crate::analyze::case::Case;
use crate::model::inspection::heap::{Load, Route};
use crate::model::inspection::history::RecordedCall;
use crate::model::timeline::{Frame, Nanos, Start};

pub enum Order {
    ReleaseFirst,
    LoadFirst,
    Unknown,
}

/// The crashed thread's frames inside the function that made a load, and then that function's outermost frame.
fn frames_around<'a>(case: &Case<'a>, load: u64) -> Option<(&'a [Frame], &'a Frame)> {
    let loader = case.names.function_holding(load)?;
    let frames = &case.timeline.crashed_thread()?.stack.as_ref()?.frames;
    let is_loader = |frame: &Frame| case.timeline.place(frame).function_id == Some(loader);
    Some((&frames[..frames.iter().position(is_loader)?], frames.iter().rfind(|frame| is_loader(frame))?))
}

fn start_of(frame: &Frame) -> Option<Nanos> {
    frame.running.filter(|&(_, start)| start == Start::Observed).map(|(time, _)| time)
}

/// Whether the release came while a callee of the loader was running. In `work(job->settings)` the load comes before
/// `work` starts, and the job may be freed while that runs.
pub fn is_released_during_callee(case: &Case, load: u64, release: &RecordedCall) -> bool {
    let Some((callees, _)) = frames_around(case, load) else { return false };
    let mut outermost_first = callees.iter().rev().filter(|frame| !case.timeline.place(frame).is_inlined);
    let called = outermost_first.find_map(|frame| frame.running);
    called.zip(case.time_of(release.ticks)).is_some_and(|((called, _), released)| released > called)
}

pub fn of(case: &Case, load: &Load, release: &RecordedCall) -> Order {
    if load.got_allocators_link {
        return Order::ReleaseFirst;
    }
    if is_released_during_callee(case, load.code_address, release) {
        return Order::LoadFirst;
    }
    let (Some((inner, loader)), Some(lane)) = (frames_around(case, load.code_address), case.timeline.crashed_thread())
    else {
        return Order::Unknown;
    };
    let is_released_before =
        |time: Option<Nanos>| case.time_of(release.ticks).zip(time).is_some_and(|(released, time)| released < time);
    if is_released_before(start_of(loader)) {
        return Order::ReleaseFirst;
    }
    let is_same_thread = release.tid == lane.inner_tid;
    let nothing_came_between = match load.route {
        Route::Straight => true,
        // While a loop runs, another thread has time to free the block. A loop with no call cannot free it itself.
        Route::ThroughLoop => is_same_thread,
        Route::Unknown => false,
    };
    // The frames of functions that are inlined in the loader come last, and are no callees.
    let callee = inner.iter().rfind(|frame| !case.timeline.place(frame).is_inlined);
    let Some(callee) = callee else {
        let last_event = lane.coverage.as_ref().and_then(|coverage| coverage.last_event);
        let is_before_last_call = load.route == Route::ThroughLoop && is_released_before(last_event);
        return if nothing_came_between || is_before_last_call { Order::ReleaseFirst } else { Order::Unknown };
    };
    let is_before_callee = is_released_before(start_of(callee));
    let is_library_call = !inner.iter().any(|frame| {
        let place = case.timeline.place(frame);
        !place.is_inlined && case.is_own(place)
    });
    let is_outside_callee = is_same_thread && !may_be_under(case, release, inner) || !is_same_thread && is_library_call;
    if nothing_came_between && (is_before_callee || is_outside_callee) { Order::ReleaseFirst } else { Order::Unknown }
}

/// Whether the function of one of these frames may have been running when the same thread made the call.
fn may_be_under(case: &Case, call: &RecordedCall, frames: &[Frame]) -> bool {
    let callers = case.places_of_recorded(call);
    let places = frames.iter().map(|frame| case.timeline.place(frame));
    places.filter(|place| !place.is_inlined).filter_map(|place| place.function_id).any(|function| {
        let was_switched_off = case.timeline.switched.iter().any(|switched| switched.function == function);
        was_switched_off || callers.iter().any(|caller| caller.function_id == Some(function))
    })
}
