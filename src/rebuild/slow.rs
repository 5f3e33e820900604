//! The ring of slow calls, which reaches further back than the ring of events.
//!
//! ```text
//!  overwritten | only slow calls kept     | every event
//!              |  [older]   [ ends in the | ring ]   [in the ring]
//! ```
//!
//! An older call is added as it is. One that ends in the ring gives its start to that event, in `replay`.
//! One that lies in the ring is there already.

use super::clock::Scale;
use crate::model::capture::{EventKind, History, SlowCall};
use crate::model::names::Names;
use crate::model::timeline::{Call, End, Gap, GapKind, Start};

/// The slow calls that ended at exactly these ticks, innermost first.
pub fn ending_at(history: &History, ticks: u64) -> &[SlowCall] {
    let calls = history.slow.as_ref().map_or(&[][..], |slow| &slow.calls);
    let from = &calls[calls.partition_point(|call| call.end_ticks < ticks)..];
    &from[..from.iter().take_while(|call| call.end_ticks == ticks).count()]
}

/// Adds the calls that ended before the first event, and marks how far back they are complete.
pub fn add_older(history: &History, names: &Names, scale: Scale, inferred: &mut Vec<Call>, gaps: &mut Vec<Gap>) {
    let (Some(slow), Some(first_gap)) = (&history.slow, gaps.first_mut().filter(|_| !history.is_whole)) else { return };
    let first_event = history.events.iter().find(|event| event.kind() != EventKind::Gap);
    let older = slow.calls.iter().rev().filter(|call| first_event.is_none_or(|first| call.end_ticks < first.ticks));
    let call = |slow: &SlowCall| {
        let ended = match slow.ended_by {
            EventKind::Exit => End::Observed,
            EventKind::Jump => End::TailCall,
            EventKind::Suspend => End::Suspended,
            _ => End::Unwound,
        };
        let (start, end) = (scale.time_of(slow.start_ticks), scale.time_of(slow.end_ticks).min(first_gap.span.end));
        (start < end).then_some(Call {
            end,
            ended,
            ..Call::open(*names.function_at.get(&slow.address)?, start, Start::Observed)
        })
    };
    inferred.extend(older.filter_map(call));

    let complete_from = match slow.calls.first() {
        _ if slow.is_whole => first_gap.span.start,
        Some(oldest) => scale.time_of(oldest.end_ticks).max(first_gap.span.start),
        None => return,
    };
    if complete_from < first_gap.span.end {
        let span = complete_from..std::mem::replace(&mut first_gap.span.end, complete_from);
        gaps.insert(1, Gap { span, kind: GapKind::SlowCallsOnly });
        gaps.retain(|gap| !gap.span.is_empty());
    }
}
