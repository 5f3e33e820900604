//! Chooses which bound a call with an unseen end is drawn to.
//!
//! ```text
//! entry        its function goes off                   the thread's next event, or the end
//!   | surely running |                 may be running                 |
//! ```
//!
//! The replay ends such a call at the upper bound. That may lie seconds later, and a viewer would show the thread in
//! the call for all that time. So a call is cut back to its sure part if the final stack rules it out, or if the upper
//! bound is far and little was recorded on the way. Its later callees then hang from its caller, as the callees of any
//! function that is off do.

use super::unseen::{Running, Unseen};
use crate::model::timeline::{Call, End, Nanos};

/// An upper bound that lies within this of the switch says more than the lower one.
const TIGHT: Nanos = 1_000_000;

/// Leaves the calls' depths out of date. `has_overflowed` says that the thread used up its stack,
/// which a recursion can only do by not returning.
pub fn cut_back(calls: &mut [Call], unseen: &Unseen, running: &Running, has_overflowed: bool) {
    // A callee's end is settled before its caller's.
    for index in (0..calls.len()).rev() {
        let call = calls[index];
        if call.ended != End::Unseen {
            continue;
        }
        let (switch, is_over) = (unseen.switch_during(&call), running.perhaps.binary_search(&index).is_err());
        let is_ruled_out = is_over && call.end == 0;
        if !is_ruled_out {
            let seems_running = !is_over && (has_overflowed || Some(index) < running.last_sure);
            if seems_running || !switch.is_some_and(|switch| is_upper_bound_idle(calls, &call, switch)) {
                continue;
            }
        }
        let sure_until = switch.filter(|_| !unseen.has_silent_exit(call.function)).unwrap_or(call.start);
        let (end, is_rough) = past_callees(calls, index, sure_until, switch.unwrap_or(call.end));
        if end < call.end && (is_ruled_out || !is_rough) {
            let ended = if is_over { End::Later } else { End::Lost };
            calls[index] = Call { end, ended, is_estimated: call.is_estimated || is_rough, ..call };
        }
    }
}

/// Whether the call's upper bound is no nearby event, and no callee began in the second half of the way to it.
fn is_upper_bound_idle(calls: &[Call], call: &Call, switch: Nanos) -> bool {
    if call.end < 0 && call.end - switch <= TIGHT {
        return false;
    }
    let begun = &calls[..calls.partition_point(|other| other.start < call.end)];
    begun.last().is_none_or(|last| last.start <= switch.midpoint(call.end))
}

/// A call outlasts the callees that began before `switch`. Returns `sure_until` or the end of the last of those, and
/// whether that end is only an upper bound itself.
fn past_callees(calls: &[Call], index: usize, sure_until: Nanos, switch: Nanos) -> (Nanos, bool) {
    let (mut end, mut is_rough) = (sure_until.max(calls[index].start + 1), false);
    let mut later = &calls[index + 1..];
    while let Some(callee) = later.first().filter(|callee| callee.start < switch.max(end)) {
        if callee.end > end {
            (end, is_rough) = (callee.end, callee.ended == End::Unseen || callee.is_estimated);
        }
        later = &later[later.partition_point(|inner| inner.start < callee.end).max(1)..];
    }
    (end, is_rough)
}
