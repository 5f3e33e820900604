//! The records in one buffer of the flight data recorder.
//!
//! A record with bit 0 clear has 8 bytes: its kind in bits 1-3, the function's id above them, and 32 bits of ticks
//! since the last record. One with bit 0 set has 16 bytes of metadata, such as a new buffer's tid, a full reading of
//! the clock, an argument, or the head of a custom event.

use crate::base::bytes::Fields;
use crate::base::limits::MAX_TEXT;
use crate::model::capture::{Event, EventKind, History, Label, MarkKind, RecordedMark};
use crate::model::facts::{NamedValue, Value};

const METADATA: usize = 16;
const FUNCTION: usize = 8;

const NEW_BUFFER: u8 = 0;
const NEW_CPU: u8 = 2;
const TICK_WRAP: u8 = 3;
const WALL_TIME: u8 = 4;
const CUSTOM_EVENT: u8 = 5;
const ARGUMENT: u8 = 6;
const TYPED_EVENT: u8 = 8;
const PID: u8 = 9;

pub enum Record {
    Call(Event),
    Custom(RecordedMark),
}

pub struct Buffer {
    pub tid: u32,
    pub records: Vec<Record>,
    /// The bytes that XRay asked for before it wrote the first record.
    pub first_need: usize,
    pub is_damaged: bool,
}

impl Record {
    pub fn ticks(&self) -> u64 {
        match self {
            Self::Call(event) => event.ticks,
            Self::Custom(mark) => mark.ticks,
        }
    }

    pub fn add_to(self, history: &mut History) {
        match self {
            Self::Call(event) => history.events.push(event),
            Self::Custom(mark) => history.push_mark(mark),
        }
    }
}

/// Parses a buffer, or gives `None` if it names no thread. `functions` has the address for each function id, from 1.
pub fn parse(mut bytes: &[u8], functions: &[u64]) -> Option<Buffer> {
    if *bytes.first()? != NEW_BUFFER << 1 | 1 {
        return None;
    }
    let tid = bytes.u32_at(1)?;
    let mut buffer = Buffer { tid, records: Vec::new(), first_need: 2 * METADATA + FUNCTION, is_damaged: false };
    let mut ticks = 0;
    while !bytes.is_empty() && !buffer.is_damaged {
        match next(bytes, &mut ticks, functions)
            .and_then(|(length, record)| Some((length, record, bytes.get(length..)?)))
        {
            Some((length, record, rest)) => {
                if buffer.records.is_empty() && record.is_some() {
                    buffer.first_need = buffer.first_need.max(METADATA + length);
                }
                buffer.records.extend(record);
                bytes = rest;
            }
            None => buffer.is_damaged = true,
        }
    }
    Some(buffer)
}

/// Parses the first record of `bytes`, and advances `ticks`. Returns its length in bytes, and the record itself unless
/// it is only metadata. `None` if it is damaged or cut.
fn next(bytes: &[u8], ticks: &mut u64, functions: &[u64]) -> Option<(usize, Option<Record>)> {
    let head = bytes.u32_at(0)?;
    if head & 1 == 0 {
        let kind =
            *[EventKind::Enter, EventKind::Exit, EventKind::Jump, EventKind::Enter].get(head as usize >> 1 & 7)?;
        let address = *functions.get((head as usize >> 4).checked_sub(1)?)?;
        *ticks = ticks.wrapping_add(bytes.u32_at(4)?.into());
        return Some((FUNCTION, Some(Record::Call(Event::new(kind, None, address, *ticks)))));
    }
    match bytes[0] >> 1 {
        NEW_CPU => *ticks = bytes.u64_at(3)?,
        TICK_WRAP => *ticks = bytes.u64_at(1)?,
        NEW_BUFFER | WALL_TIME | ARGUMENT | PID => {}
        kind @ (CUSTOM_EVENT | TYPED_EVENT) => {
            let content = bytes.get(METADATA..)?.get(..bytes.u32_at(1)? as usize)?;
            *ticks = ticks.wrapping_add(bytes.u32_at(5)?.into());
            let event_type = if kind == TYPED_EVENT { bytes.u16_at(9) } else { None };
            let values =
                event_type.map(|number| NamedValue { name: "type".into(), value: Value::Unsigned(number.into()) });
            let text = String::from_utf8_lossy(&content[..content.len().min(MAX_TEXT)]).trim_end_matches('\0').into();
            let mark = RecordedMark {
                ticks: *ticks,
                kind: MarkKind::Instant,
                label: Some(Label::Copied(text)),
                values: values.into_iter().collect(),
            };
            return Some((METADATA + content.len(), Some(Record::Custom(mark))));
        }
        _ => return None,
    }
    Some((METADATA, None))
}
