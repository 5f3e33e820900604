//! The marks of coretrace.h. Each takes two slots: one with its name, and one with most of its value.

use std::sync::{Arc, LazyLock};

use crate::format::ring::{self, DEPTH_SHIFT, FIRST_MARK_KIND, KIND_SHIFT, PAYLOAD_KIND, RECORD_KIND, VALUE_KIND};
use crate::model::capture::{Event, Label, MarkKind, Marks, RecordedMark};
use crate::model::facts::{NamedValue, Value};

const LOW_BITS: u64 = (1 << KIND_SHIFT) - 1;

static VALUE_NAME: LazyLock<Arc<str>> = LazyLock::new(|| NamedValue::PLAIN.into());

fn mark(word: u64, value: u64, ticks: u64) -> Option<RecordedMark> {
    let (kind, value) = match (word >> KIND_SHIFT).checked_sub(FIRST_MARK_KIND)? {
        0 => (MarkKind::Instant, Some(Value::Unsigned(value))),
        1 => (MarkKind::Counter, Some(Value::Signed(value as i64))),
        2 => (MarkKind::Begin, Some(Value::Unsigned(value))),
        3 => (MarkKind::End, None),
        _ => return None,
    };
    let values = value.map(|value| NamedValue { name: VALUE_NAME.clone(), value }).into_iter().collect();
    Some(RecordedMark { ticks, kind, label: Some(Label::Literal(word & Event::ADDRESS_MASK)), values })
}

pub fn of_copy(copy: &ring::Mark) -> Option<RecordedMark> {
    mark(copy.word, copy.value, copy.ticks)
}

#[derive(Default)]
pub struct Decoder {
    pub marks: Marks,
    /// The slot with a name, until the next one completes it.
    first_half: Option<(u64, u64)>,
}

impl Decoder {
    /// Takes the next slot, and gives a mark's event once both its slots have come. A mark with only one is dropped:
    /// the other slot is overwritten, or was about to be written.
    pub fn decode(&mut self, word: u64, ticks: u64) -> Option<Event> {
        match word >> KIND_SHIFT {
            VALUE_KIND => {
                let (first, _) = self.first_half.take().filter(|&(_, first_ticks)| first_ticks == ticks)?;
                Some(self.marks.add(mark(first, first >> DEPTH_SHIFT << KIND_SHIFT | word & LOW_BITS, ticks)?))
            }
            ..VALUE_KIND => {
                self.first_half = Some((word, ticks));
                None
            }
            // This reader knows no type of record, and a reader skips the types that it does not know. Each slot of a
            // payload has a kind of its own, so that works even where the ring has overwritten the record's first slot.
            RECORD_KIND | PAYLOAD_KIND => None,
            _ => Some(Event::GAP),
        }
    }
}
