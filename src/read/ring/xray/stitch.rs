//! Joins a thread's buffers. They are not numbered, so a missing one shows only by what it leaves behind.

use super::records::{Buffer, Record};
use crate::model::capture::{Event, EventKind, History};
use crate::model::ids::InnerTid;

/// A buffer, and the number of bytes that were left free in it.
pub type Filled = (Buffer, usize);

/// With less room than this, the next call needs a new buffer.
const LEAST_ROOM: usize = 24;
/// How many of the innermost open calls a return is compared with.
const MAX_SEARCH: usize = 256;

pub fn start_of((buffer, _): &Filled) -> u64 {
    buffer.records.first().map_or(u64::MAX, Record::ticks)
}

/// Makes one thread's history, with a gap wherever a buffer may be missing. `buffers` come oldest first. `lost_any` is
/// whether some buffer of the pool cannot be read: it could be any thread's, at any place.
pub fn stitch(buffers: Vec<Filled>, is_whole: bool, lost_any: bool) -> History {
    let mut history =
        History { tid: InnerTid(buffers.first().map_or(0, |(buffer, _)| buffer.tid)), is_whole, ..History::default() };
    let mut open = Vec::new();
    let mut previous_room = None;
    for (buffer, room) in buffers {
        // XRay leaves a buffer only when it is full, so if this one's first record would have fitted in the one before,
        // a buffer is missing between them.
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
    // End with a gap if later events may be missing. A thread whose buffer is full goes on unrecorded if none is free.
    if previous_room.is_some_and(|room| room < LEAST_ROOM || room == usize::MAX || lost_any) {
        history.events.push(Event::GAP);
    }
    history
}

/// Applies a record to the list of open calls. If it is a return that matches none of them, returns its function.
fn track(open: &mut Vec<u64>, record: &Record) -> Option<u64> {
    let Record::Call(event) = record else { return None };
    if event.kind() == EventKind::Enter {
        open.push(event.address());
        return None;
    }
    let Some(inner) = open.iter().rev().take(MAX_SEARCH).position(|&address| address == event.address()) else {
        return Some(event.address());
    };
    open.truncate(open.len() - 1 - inner);
    None
}

/// Whether the buffer's first return from an earlier call is from one that was open.
fn continues(open: &[u64], buffer: &Buffer) -> bool {
    let mut own = Vec::new();
    let first = buffer.records.iter().find_map(|record| track(&mut own, record));
    open.is_empty() || first.is_none_or(|address| open.contains(&address))
}
