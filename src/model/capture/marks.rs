//! The events that a program logs on purpose: moments, counters, and the two ends of a span.

use super::{Event, EventKind};
use crate::model::facts::NamedValue;

#[derive(Debug, Default)]
pub struct Marks {
    /// Those that the history's events refer to.
    pub in_events: Vec<RecordedMark>,
    /// Those from before the first event, in order.
    pub older: Vec<RecordedMark>,
    /// Whether `older` goes back to the thread's first mark.
    pub older_are_whole: bool,
}

#[derive(Debug, Clone)]
pub struct RecordedMark {
    pub ticks: u64,
    pub kind: MarkKind,
    /// An end without one ends the innermost span.
    pub label: Option<Label>,
    pub values: Vec<NamedValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarkKind {
    Instant,
    Counter,
    Begin,
    End,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    Text(String),
    /// The address of a string in a module's file.
    Literal(u64),
    /// An address in a function.
    Code(u64),
}

impl Marks {
    /// Returns the event that stands for it.
    pub fn add(&mut self, mark: RecordedMark) -> Event {
        let event = Event::new(EventKind::Mark, None, self.in_events.len() as u64, mark.ticks);
        self.in_events.push(mark);
        event
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.older.iter().chain(&self.in_events).filter_map(|mark| mark.label.as_ref())
    }
}
