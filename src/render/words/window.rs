//! What a thread's ring has of the window, and what it lacks.

use std::ops::Range;

use crate::base::duration::duration;
use crate::model::timeline::{Lane, Nanos, Timeline};

/// The label of a span in which the budget had functions switched off.
pub const SWITCHED_OFF: &str = "hot functions off";

/// The thread's gaps and its spans with functions off, in order and each with its label.
pub fn missing_spans(timeline: &Timeline, thread: &Lane) -> Vec<(&'static str, Range<Nanos>)> {
    let mut spans: Vec<_> = timeline.gaps_in_window(thread).map(|gap| (gap.kind.label(), gap.span)).collect();
    spans.extend(timeline.switched_off_in_window(thread).into_iter().map(|span| (SWITCHED_OFF, span)));
    spans.sort_by_key(|(_, span)| span.start);
    spans
}

/// Such as `covers 392 ms, 1.20 ms with every call, 391 ms with hot functions off`.
pub fn coverage(timeline: &Timeline, thread: &Lane) -> String {
    let Some(coverage) = &thread.coverage else { return "no ring".into() };
    let (window, covered, detailed) = (timeline.window_ns(), timeline.covered_ns(thread), timeline.detailed_ns(thread));
    let off: u64 = timeline.switched_off_in_window(thread).iter().map(|span| span.end.abs_diff(span.start)).sum();
    let complete = detailed.saturating_sub(off);
    let mut words = if covered < window {
        format!("covers {} of {}", duration(covered), duration(window))
    } else if off > 0 {
        format!("covers {}", duration(window))
    } else {
        "covers the whole window".into()
    };
    if off > 0 && off == covered {
        return format!("{words}, all with {SWITCHED_OFF}");
    }
    if complete < covered && (complete > 0 || off == 0) {
        words += &format!(", {} with every call", duration(complete));
    }
    if off > 0 {
        words += &format!(", {} with {SWITCHED_OFF}", duration(off));
    }
    if let Some(slow_ns) = coverage.slow_ns.filter(|_| detailed < covered) {
        words += &format!(", the rest from {} up", duration(slow_ns));
    }
    words
}
