//! The one kind of event that every recorder is read into.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    const ALL: [Self; 16] = {
        use EventKind::*;
        [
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
}

/// One entry of a thread's history. A capture holds millions, so each takes only sixteen bytes: the ticks, and a word
/// with four bits of kind, twelve of depth, and an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event {
    word: u64,
    pub ticks: u64,
}

impl Event {
    pub const GAP: Self = Self::new(EventKind::Gap, None, 0, 0);
    pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
    const NO_DEPTH: u16 = 0xfff;

    /// `depth` counts open calls from 1, where the recorder knows it.
    pub const fn new(kind: EventKind, depth: Option<u16>, address: u64, ticks: u64) -> Self {
        let depth = match depth {
            Some(depth) if depth < Self::NO_DEPTH => depth,
            _ => Self::NO_DEPTH,
        };
        Self { word: (kind as u64) << 60 | (depth as u64) << 48 | address & Self::ADDRESS_MASK, ticks }
    }

    pub fn kind(&self) -> EventKind {
        EventKind::ALL[(self.word >> 60) as usize]
    }

    pub fn depth(&self) -> Option<u16> {
        Some((self.word >> 48) as u16 & Self::NO_DEPTH).filter(|&depth| depth != Self::NO_DEPTH)
    }

    /// The event's address, or 0 for a kind of event that has none.
    pub fn address(&self) -> u64 {
        self.word & Self::ADDRESS_MASK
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
