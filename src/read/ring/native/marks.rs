//! The marks of coretrace.h. Each takes two slots: one with its name, and one with most of its value.

use std::sync::{Arc, LazyLock};

use crate::base::bytes::Fields;
use crate::model::capture::{Event, Label, MarkKind, Marks, RecordedMark};
use crate::model::facts::{NamedValue, Value};

const VALUE_KIND: u64 = 12;
const LOW_BITS: u64 = (1 << 60) - 1;

static VALUE_NAME: LazyLock<Arc<str>> = LazyLock::new(|| NamedValue::PLAIN.into());

fn mark(word: u64, value: u64, ticks: u64) -> Option<RecordedMark> {
    let (kind, value) = match word >> 60 {
        8 => (MarkKind::Instant, Some(Value::Unsigned(value))),
        9 => (MarkKind::Counter, Some(Value::Signed(value as i64))),
        10 => (MarkKind::Begin, Some(Value::Unsigned(value))),
        11 => (MarkKind::End, None),
        _ => return None,
    };
    let values = value.map(|value| NamedValue { name: VALUE_NAME.clone(), value }).into_iter().collect();
    Some(RecordedMark { ticks, kind, label: Some(Label::Literal(word & Event::ADDRESS_MASK)), values })
}

/// From a `struct coretrace_mark`.
pub fn of_copy(copy: &[u8; 32]) -> Option<RecordedMark> {
    mark(copy.u64_at(0)?, copy.u64_at(8)?, copy.u64_at(16)?)
}

#[derive(Default)]
pub struct Decoder {
    pub marks: Marks,
    /// The slot with a name, until the next one completes it.
    first_half: Option<(u64, u64)>,
}

impl Decoder {
    /// Half a mark is none: the other half is overwritten, or was about to be written.
    pub fn decode(&mut self, word: u64, ticks: u64) -> Option<Event> {
        match word >> 60 {
            VALUE_KIND => {
                let (first, _) = self.first_half.take().filter(|&(_, first_ticks)| first_ticks == ticks)?;
                Some(self.marks.add(mark(first, first >> 48 << 60 | word & LOW_BITS, ticks)?))
            }
            ..VALUE_KIND => {
                self.first_half = Some((word, ticks));
                None
            }
            _ => Some(Event::GAP),
        }
    }
}
