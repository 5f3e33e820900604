//! The calls as columns of varints, which script/calls.js reads.

use prost::encoding::encode_varint;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::model::timeline::{Call, End, Lane, Start, Timeline};
use crate::render::words;

pub struct PackedCalls {
    /// For each thread: times until the next call's start, durations, depths, functions and kinds.
    pub bytes: Vec<u8>,
    /// How many calls each thread has in `bytes`.
    pub counts: Vec<usize>,
    /// The kinds that `bytes` refers to by index. The first is that of a plain call.
    pub kinds: Vec<Kind>,
}

/// How much is known of a call, in words and in how it is drawn.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    /// What stands before its duration, such as `≥`.
    bound: &'static str,
    /// What stands before the duration of the call's part in fully recorded time. Neither an unknown start nor an open
    /// end affects that part.
    counted_bound: &'static str,
    /// Whether nothing was recorded at its end, so that the end is no event.
    lacks_end: bool,
    remarks: Vec<&'static str>,
    looks: Vec<Look>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Look {
    Inferred,
    Outlasts,
    Unwound,
    Open,
    Uncertain,
}

impl Kind {
    fn of(timeline: &Timeline, thread: &Lane, call: &Call) -> Self {
        let (mut looks, mut unexplained) = (Vec::new(), *call);
        if !call.started.is_known() {
            looks.push(Look::Inferred);
            unexplained.started = Start::Observed;
        }
        looks.extend(matches!(call.ended, End::Later | End::Lost).then_some(Look::Outlasts));
        for (end, look) in [(End::Unwound, Look::Unwound), (End::Open, Look::Open)] {
            if call.ended == end {
                looks.push(look);
                unexplained.ended = End::Observed;
            }
        }
        looks.extend((!unexplained.is_plain()).then_some(Look::Uncertain));
        let bound = match words::call_bound(timeline, call) {
            "" if call.ended == End::Open && timeline.delivery(thread).is_some() => "≤",
            bound => bound,
        };
        let started = if call.started == Start::Unrecorded { call.started } else { Start::Observed };
        let ended = if call.ended == End::Open { End::Observed } else { call.ended };
        let counted_bound = words::call_bound(timeline, &Call { started, ended, ..*call });
        Self { bound, counted_bound, lacks_end: !call.ends_in_event(), remarks: words::remarks(call).collect(), looks }
    }
}

pub fn pack(timeline: &Timeline, threads: &[&Lane]) -> PackedCalls {
    let (mut bytes, mut counts, mut kinds) = (Vec::new(), Vec::new(), vec![Kind::default()]);
    let mut numbers = FxHashMap::default();
    let mut look_up = |thread: &Lane, call: &Call| {
        *numbers.entry(Kind::of(timeline, thread, call)).or_insert_with_key(|kind| {
            kinds.push(kind.clone());
            kinds.len() as u64 - 1
        })
    };
    // Nearly all calls are observed, with exact or estimated times, so those two kinds skip the hash map.
    let mut of_observed = [Some(0), None];
    let mut kind_number = |thread: &Lane, call: &Call| match call.is_observed() {
        true => *of_observed[usize::from(call.is_estimated)].get_or_insert_with(|| look_up(thread, call)),
        false => look_up(thread, call),
    };
    for thread in threads {
        let calls: Vec<&Call> = timeline.calls_in_window(thread).collect();
        // Summed back from the end, recent times stay exact as doubles however old the first call is.
        let next_starts = calls.iter().skip(1).map(|call| call.start).chain([0]);
        (calls.iter().zip(next_starts).map(|(call, next)| next.abs_diff(call.start)))
            .chain(calls.iter().map(|call| call.duration()))
            .chain(calls.iter().map(|call| call.depth.into()))
            .chain(calls.iter().map(|call| call.function.0.into()))
            .chain(calls.iter().map(|call| kind_number(thread, call)))
            .for_each(|value| encode_varint(value, &mut bytes));
        counts.push(calls.len());
    }
    PackedCalls { bytes, counts, kinds }
}
