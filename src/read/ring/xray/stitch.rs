//! Joins a thread's buffers. They are not numbered, so a missing one shows only by what it leaves behind.

use super::records::{Buffer, Record};
use crate::model::capture::{Event, EventKind, History};

/// With the bytes that were left free in it.
pub type Filled = (Buffer, usize);

/// With less room than this, the next call needs a new buffer.
const LEAST_ROOM: usize = 24;

pub fn start_of((buffer, _): &Filled) -> u64 {
    buffer.records.first().map_or(u64::MAX, Record::ticks)
}

/// `buffers` come oldest first. `lost_any` is whether some buffer of the pool cannot be read: it could be any
/// thread's, at any place.
pub fn stitch(buffers: Vec<Filled>, is_whole: bool, lost_any: bool) -> History {
    let mut history =
        History { tid: buffers.first().map_or(0, |(buffer, _)| buffer.tid), is_whole, ..History::default() };
    let mut open = Vec::new();
    let mut previous_room = None;
    for (buffer, room) in buffers {
        // XRay only leaves a buffer that is full.
        let follows = |room: usize| room < buffer.first_need && !lost_any;
        let is_continued = previous_room.is_none_or(follows) && continues(&open, &buffer);
        if !is_continued {
            history.events.push(Event::GAP);
            open.clear();
        }
        previous_room = Some(if buffer.is_damaged { usize::MAX } else { room });
        for record in buffer.records {
            track(&mut open, &record);
            record.add_to(&mut history);
        }
    }
    // A thread that finds no free buffer goes on unrecorded.
    history
        .events
        .extend(previous_room.filter(|&room| room < LEAST_ROOM || room == usize::MAX || lost_any).map(|_| Event::GAP));
    history
}

/// Returns the function of a return that finds no open call.
fn track(open: &mut Vec<u64>, record: &Record) -> Option<u64> {
    let Record::Call(event) = record else { return None };
    if event.kind() == EventKind::Enter {
        open.push(event.address());
        return None;
    }
    let position = open.iter().rev().take(256).position(|&address| address == event.address());
    position.map(|inner| open.truncate(open.len() - 1 - inner)).is_none().then_some(event.address())
}

/// Whether the buffer's first return from an earlier call is from one that was open.
fn continues(open: &[u64], buffer: &Buffer) -> bool {
    let mut own = Vec::new();
    let first = buffer.records.iter().find_map(|record| track(&mut own, record));
    open.is_empty() || first.is_none_or(|address| open.contains(&address))
}
