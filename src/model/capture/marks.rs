//! The events that a program logs on purpose: moments, counters, and the two ends of a span.

use serde::{Deserialize, Serialize};

use super::{Event, EventKind};
use crate::base::lenient::{self, Fallback};
use crate::model::facts::NamedValue;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Marks {
    /// The marks that the history's events refer to, by their index here.
    pub in_events: Vec<RecordedMark>,
    /// The marks from before the ring's first event, in order. The recorder keeps copies of marks for longer.
    pub older: Vec<RecordedMark>,
    /// Whether `older` goes back to the thread's first mark.
    pub older_are_whole: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedMark {
    pub ticks: u64,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub kind: MarkKind,
    /// An end that has no label ends the innermost span.
    #[serde(default, deserialize_with = "lenient::or_fallback")]
    pub label: Option<Label>,
    #[serde(deserialize_with = "lenient::known_items")]
    pub values: Vec<NamedValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MarkKind {
    Instant,
    Counter,
    Begin,
    End,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Label {
    Text(String),
    /// A string that was copied from the process's memory, and so may be private.
    Copied(String),
    /// The address of a string in a module's file.
    Literal(u64),
    /// An address in a function.
    Code(u64),
}

impl Fallback for MarkKind {
    const FALLBACK: Self = Self::Instant;
}

impl Marks {
    /// Keeps the mark, and returns the event that stands for it in the history.
    pub fn add(&mut self, mark: RecordedMark) -> Event {
        let event = Event::new(EventKind::Mark, None, self.in_events.len() as u64, mark.ticks);
        self.in_events.push(mark);
        event
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.older.iter().chain(&self.in_events).filter_map(|mark| mark.label.as_ref())
    }
}
