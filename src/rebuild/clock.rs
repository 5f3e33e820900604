//! Turns a recording's ticks into times that count back from the end.

use crate::model::capture::{ClockBase, Event, Recording};
use crate::model::timeline::Nanos;
pub use crate::model::timeline::{DAWN, Scale};

const NS_PER_SECOND: u64 = 1_000_000_000;

/// A scale for each recording, such that as many as possible count back from one moment.
///
/// A stamped end is that moment. Without one it is the newest event on the clock of the first recording.
pub fn relate(recordings: &[Recording]) -> Vec<Scale> {
    let is_stamped = recordings.iter().any(|recording| recording.ended_ticks.is_some());
    let first = recordings.iter().find(|recording| recording.newest_ticks().is_some());
    let is_on_first_clock = |recording: &Recording| {
        first.is_none_or(|first| {
            std::ptr::eq(first, recording)
                || first.clock.base == recording.clock.base && first.clock.base != ClockBase::Own
        })
    };
    let scale = |recording: &Recording| {
        let converted = |other: &Recording| {
            Some(
                (u128::from(other.newest_ticks()?) * u128::from(rate_of(recording)) / u128::from(rate_of(other)))
                    as u64,
            )
        };
        let shared = (!is_stamped && is_on_first_clock(recording))
            .then(|| recordings.iter().filter(|other| is_on_first_clock(other)).filter_map(converted).max());
        let end_ticks = recording.ended_ticks.or(shared.flatten());
        Scale {
            end_ticks: end_ticks.or(recording.newest_ticks()).unwrap_or_default(),
            factor: (NS_PER_SECOND << 32) / rate_of(recording),
            is_related: end_ticks.is_some() || recording.newest_ticks().is_none(),
        }
    };
    recordings.iter().map(scale).collect()
}

/// Without a rate, a tick counts as a nanosecond.
fn rate_of(recording: &Recording) -> u64 {
    recording.clock.ticks_per_second.unwrap_or(NS_PER_SECOND).max(1)
}

/// Nanoseconds since the Unix epoch at the end, by a recording's own clock.
pub fn wall_ns_at_end(recording: &Recording, scale: &Scale) -> Option<u64> {
    if recording.clock.base == ClockBase::Realtime && scale.end_ticks > 0 {
        return (u128::from(scale.end_ticks) * u128::from(NS_PER_SECOND) / u128::from(rate_of(recording)))
            .try_into()
            .ok();
    }
    let (ticks, wall_ns) = recording.clock.wall?;
    wall_ns.checked_add_signed(-scale.time_of(ticks))
}

/// Gives each event of a ring a time later than the one before, so that order alone settles nesting.
/// Where the clock ties or steps back, events are a nanosecond apart.
pub struct Pacer {
    previous: Nanos,
    events_left: Nanos,
    /// The previous reading, if it was earlier than the event before it by more than `JITTER`.
    late: Option<Nanos>,
    pub has_stepped: bool,
}

impl Pacer {
    /// Room before the end for the calls that only the shadow stack knows.
    const RESERVE: Nanos = 2;
    /// Threads record on for a moment after the end is stamped.
    const OVERRUN: Nanos = 100_000_000;
    const JITTER: Nanos = 1000;

    pub fn new(events: &[Event]) -> Self {
        Self { previous: DAWN, events_left: events.len() as Nanos + Self::RESERVE, late: None, has_stepped: false }
    }

    #[inline]
    pub fn next(&mut self, read: Nanos) -> Nanos {
        let is_impossible = read > Self::OVERRUN;
        let is_off = read < self.previous - Self::JITTER;
        // One late reading is no step: a signal handler ran after its hook had read the clock. The returns of a chain
        // of tail calls share their reading.
        self.has_stepped |= is_impossible || is_off && self.late.is_some_and(|late| late != read);
        self.late = is_off.then_some(read);
        self.events_left -= 1;
        let time = if is_impossible && self.previous > DAWN { self.previous } else { read };
        self.previous = time.max(self.previous + 1).min(-self.events_left);
        self.previous
    }
}
