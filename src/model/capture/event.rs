//! The one kind of event that every recorder is read into.

use serde::{Deserialize, Serialize};

/// Bundles store a kind's position here, so a new kind goes last. Only the first sixteen can have a depth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    Enter,
    /// The address is in the function that returns.
    Exit,
    /// The calls at the event's depth and deeper were left without a return.
    Unwind,
    /// The calls at the event's depth and deeper belong to a fiber that stops running.
    Suspend,
    /// A call of a fiber that runs again.
    Resume,
    /// A return that the recorder could match with no open call.
    StrayExit,
    /// Events are missing here. It has no time of its own.
    Gap,
    /// A tail call whose target is unknown or untraced. The address is in the function that jumps.
    Jump,
    /// A tail call to the function that is entered next.
    JumpToNext,
    /// A return whose address is in the caller.
    ExitToCaller,
    /// A call that logs its return even when an exception unwinds it.
    EnterGuarded,
    /// The address is in the function that catches.
    Catch,
    Pause,
    /// The calls at the event's depth and deeper ended during the pause.
    Unpause,
    /// The address is an index into `Marks::in_events`.
    Mark,
    /// A call that was open already where the events begin, or go on after a gap. It has a depth of 0 if calls may be
    /// missing between it and the open one.
    Reveal,
}

impl EventKind {
    /// The index of a kind here is its number in an `Event`.
    const ALL: &[Self] = {
        use EventKind::*;
        &[
            Enter,
            Exit,
            Unwind,
            Suspend,
            Resume,
            StrayExit,
            Gap,
            Jump,
            JumpToNext,
            ExitToCaller,
            EnterGuarded,
            Catch,
            Pause,
            Unpause,
            Mark,
            Reveal,
        ]
    };

    #[inline]
    pub fn of_number(number: usize) -> Option<Self> {
        Self::ALL.get(number).copied()
    }
}

/// One entry of a thread's history. A capture holds millions, so each takes only sixteen bytes: the ticks, and a word
/// with four bits of kind, twelve of depth, and an address.
///
/// A mark has no depth, so the kinds from the seventeenth on share its four bits, and have their number, less sixteen,
/// in place of a depth.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    word: u64,
    pub ticks: u64,
}

impl Event {
    pub const GAP: Self = Self::new(EventKind::Gap, None, 0, 0);
    pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
    const NO_DEPTH: u16 = 0xfff;
    /// How many kinds fit in the word's four bits.
    const SHORT_KINDS: u16 = 16;
    const SHARED_BITS: u16 = EventKind::Mark as u16;

    /// `depth` counts open calls from 1, where the recorder knows it.
    #[inline]
    pub const fn new(kind: EventKind, depth: Option<u16>, address: u64, ticks: u64) -> Self {
        Self::of_kind_number(kind as u16, depth, address, ticks)
    }

    #[inline]
    const fn of_kind_number(number: u16, depth: Option<u16>, address: u64, ticks: u64) -> Self {
        let (kind_bits, depth_bits) = match depth {
            _ if number >= Self::SHORT_KINDS => (Self::SHARED_BITS, number - Self::SHORT_KINDS),
            Some(depth) if depth < Self::NO_DEPTH && number != Self::SHARED_BITS => (number, depth),
            _ => (number, Self::NO_DEPTH),
        };
        Self { word: (kind_bits as u64) << 60 | (depth_bits as u64) << 48 | address & Self::ADDRESS_MASK, ticks }
    }

    #[inline]
    fn kind_and_depth_bits(&self) -> (u16, u16) {
        ((self.word >> 60) as u16, (self.word >> 48) as u16 & Self::NO_DEPTH)
    }

    #[inline]
    fn known_kind(&self) -> Option<EventKind> {
        let number = match self.kind_and_depth_bits() {
            (Self::SHARED_BITS, rest) if rest != Self::NO_DEPTH => Self::SHORT_KINDS + rest,
            (number, _) => number,
        };
        EventKind::of_number(number.into())
    }

    #[inline]
    pub fn kind(&self) -> EventKind {
        self.known_kind().unwrap_or(EventKind::Gap)
    }

    #[inline]
    pub fn depth(&self) -> Option<u16> {
        match self.kind_and_depth_bits() {
            (Self::SHARED_BITS, _) | (_, Self::NO_DEPTH) => None,
            (_, depth) => Some(depth),
        }
    }

    /// Whether the event is of this kind, which is quicker to tell than what its kind is.
    #[inline]
    pub fn is(&self, kind: EventKind) -> bool {
        match self.kind_and_depth_bits() {
            (Self::SHARED_BITS, _) => self.kind() == kind,
            (number, _) => number == kind as u16,
        }
    }

    /// The event's address, or 0 for a kind of event that has none.
    #[inline]
    pub fn address(&self) -> u64 {
        self.word & Self::ADDRESS_MASK
    }

    /// The event's kind and address as one number.
    #[inline]
    pub fn kind_and_address(&self) -> u64 {
        match self.kind_and_depth_bits() {
            (Self::SHARED_BITS, _) => self.word,
            _ => self.word & !(u64::from(Self::NO_DEPTH) << 48),
        }
    }

    pub fn mark_index(&self) -> Option<usize> {
        (self.kind() == EventKind::Mark).then_some(self.address() as usize)
    }

    pub fn with_kind(self, kind: EventKind) -> Self {
        Self::new(kind, self.depth(), self.address(), self.ticks)
    }

    pub fn with_address(self, address: u64) -> Self {
        Self::new(self.kind(), self.depth(), address, self.ticks)
    }
}

/// Stores each event as its word and the step from the previous event's ticks, which compresses several times better
/// than the ticks do. Reading leaves out the kinds of event that a later release added.
pub mod as_steps {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Event;

    pub fn serialize<S: Serializer>(events: &[Event], to: S) -> Result<S::Ok, S::Error> {
        let mut previous = 0;
        let mut step_to = |ticks: u64| ticks.wrapping_sub(std::mem::replace(&mut previous, ticks));
        to.collect_seq(events.iter().map(|event| (event.word, step_to(event.ticks))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Event>, D::Error> {
        let mut ticks = 0u64;
        let event_of = |(word, step)| {
            ticks = ticks.wrapping_add(step);
            Event { word, ticks }
        };
        let events = Vec::<(u64, u64)>::deserialize(from)?.into_iter().map(event_of);
        Ok(events.filter(|event| event.known_kind().is_some()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_comes_back_from_its_word() {
        for &kind in EventKind::ALL {
            for depth in [None, Some(0), Some(4094)] {
                let event = Event::new(kind, depth, Event::ADDRESS_MASK, 1);
                assert_eq!((event.kind(), event.address()), (kind, Event::ADDRESS_MASK));
                assert!(EventKind::ALL.iter().all(|&other| event.is(other) == (other == kind)));
            }
        }
    }

    #[test]
    fn a_later_kind_is_no_entry_and_a_bundle_drops_it_without_losing_time() {
        let (enter, exit) = (Event::new(EventKind::Enter, Some(1), 8, 10), Event::new(EventKind::Exit, Some(1), 8, 30));
        for number in [EventKind::ALL.len() as u16, 32, 4000] {
            let later = Event::of_kind_number(number, Some(1), 8, 20);
            assert_eq!((later.kind(), later.depth(), later.mark_index()), (EventKind::Gap, None, None));
            let stored = as_steps::serialize(&[enter, later, exit], serde_json::value::Serializer).unwrap();
            assert_eq!(as_steps::deserialize(stored).unwrap(), [enter, exit]);
        }
    }
}
