//! `funtrace.raw`: chunks of an 8-byte tag, a 64-bit length and that many bytes.
//!
//! `PROCMAPS` comes first, with the text of /proc/self/maps. Each snapshot then has `FUNTRACE` with the ticks per
//! second, `CMD LINE`, a `THREADID` and a `TRACEBUF` for each thread, `FTRACETX` and `ENDTRACE`.

use rayon::prelude::*;

use super::{NAME, events, ftrace};
use crate::base::bytes::{Fields, word_pairs};
use crate::model::capture::{Clock, Event, History, Recording};
use crate::read::image::Image;
use crate::read::ring::plausible_rate;
use crate::read::target::FileMapping;

/// A run of fewer bytes than this is not taken for a ring that has wrapped.
const SMALLEST_RING: usize = 960;

#[derive(Default)]
pub struct Snapshot<'a> {
    pub command: Option<String>,
    pub is_complete: bool,
    maps: &'a [u8],
    ticks_per_second: Option<u64>,
    /// Each thread's id and events.
    threads: Vec<(&'a [u8], &'a [u8])>,
    ftrace: &'a [u8],
}

pub fn is_raw(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PROCMAPS") || bytes.starts_with(b"FUNTRACE")
}

/// The snapshots in a `funtrace.raw`. A file that is cut gives what it still holds.
pub fn snapshots(mut bytes: &[u8]) -> Vec<Snapshot<'_>> {
    let mut snapshots: Vec<Snapshot> = Vec::new();
    let (mut maps, mut id): (&[u8], &[u8]) = (&[], &[]);
    while let Some((tag, length)) = bytes.array_at::<8>(0).zip(bytes.u64_at(8)) {
        let content;
        (content, bytes) = bytes[16..].split_at((length as usize).min(bytes.len() - 16));
        match (&tag, snapshots.last_mut()) {
            (b"PROCMAPS", _) => maps = content,
            (b"FUNTRACE", _) => {
                snapshots.push(Snapshot {
                    maps,
                    ticks_per_second: content.u64_at(0).and_then(plausible_rate),
                    ..Snapshot::default()
                });
            }
            (b"THREADID", _) => id = content,
            (b"CMD LINE", Some(snapshot)) => snapshot.command = Some(content.c_text()),
            (b"TRACEBUF", Some(snapshot)) => snapshot.threads.push((std::mem::take(&mut id), content)),
            (b"FTRACETX", Some(snapshot)) => snapshot.ftrace = content,
            (b"ENDTRACE", Some(snapshot)) => snapshot.is_complete = true,
            _ => {}
        }
    }
    snapshots
}

impl Snapshot<'_> {
    pub fn pid(&self) -> Option<u32> {
        self.threads.first()?.0.u64_at(0)?.try_into().ok()
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub fn slot_count(&self) -> usize {
        self.threads.iter().flat_map(|(_, slots)| word_pairs(slots)).filter(|&(_, ticks)| ticks != 0).count()
    }

    /// The process's mapped files, from lines as in /proc/self/maps. The path is what follows the fifth word.
    pub fn mappings(&self) -> Vec<FileMapping> {
        let parse = |line: &[u8]| {
            let mut rest = line.trim_ascii();
            let mut word = |separator: u8| {
                let (word, after) = rest.split_at(rest.iter().position(|&byte| byte == separator)?);
                rest = after[1..].trim_ascii_start();
                Some(u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok())
            };
            let [start, end, _, offset, _, _] = [b'-', b' ', b' ', b' ', b' ', b' '].map(&mut word);
            if !rest.contains(&b'/') {
                return None;
            }
            Some(FileMapping { range: start??..end??, offset: offset??, path: rest.c_path() })
        };
        self.maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
    }

    pub fn recording(&self, image: &Image) -> Recording {
        let history = |&(id, slots): &(&[u8], &[u8])| {
            let (mut events, is_whole) = in_order(slots, image);
            events::complete(&mut events, image, None);
            History { events, is_whole, ..events::identity(id).unwrap_or_default() }
        };
        let mut recording = Recording {
            recorder: NAME.into(),
            clock: Clock { ticks_per_second: self.ticks_per_second, ..Clock::default() },
            histories: self.threads.par_iter().map(history).collect(),
            ..Recording::default()
        };
        ftrace::add(&mut recording, &String::from_utf8_lossy(self.ftrace).lines().collect::<Vec<_>>());
        recording
    }
}

/// A thread's events, oldest first, and whether none was overwritten. `slots` is either a run of events, or a whole
/// ring whose cursor was not saved.
fn in_order(slots: &[u8], image: &Image) -> (Vec<Event>, bool) {
    let is_unwrapped_ring =
        slots.len().is_power_of_two() && word_pairs(slots).last().is_some_and(|(_, ticks)| ticks == 0);
    let decoded = word_pairs(slots).map(|(word, ticks)| (events::decode(word, ticks), ticks));
    if is_unwrapped_ring {
        // Old heap bytes follow the events, and may be those of an earlier ring.
        let first_ticks = slots.u64_at(8).unwrap_or_default().max(1);
        let is_event = |event: &Event| {
            event.ticks.wrapping_sub(first_ticks) < 1 << 58 && image.module_at(event.address()).is_some()
        };
        return (decoded.map(|(event, _)| event).take_while(is_event).collect(), true);
    }
    let mut events: Vec<Event> =
        decoded.filter(|&(event, ticks)| ticks != 0 && event != Event::GAP).map(|(event, _)| event).collect();
    let fall_before = |&index: &usize| events[index - 1].ticks.saturating_sub(events[index].ticks);
    let has_turned = events.first().zip(events.last()).is_some_and(|(first, last)| first.ticks >= last.ticks);
    if let Some(oldest) =
        (1..events.len()).max_by_key(fall_before).filter(|oldest| has_turned && fall_before(oldest) > 0)
    {
        events.rotate_left(oldest);
        // The oldest slot is the one at the cursor, which may be half written.
        events.remove(0);
    }
    // A ring holds a power of two of events, and a writer leaves out at most the two slots at its cursor.
    let could_be_full =
        (0..=2).any(|left_out| (slots.len() / 16 + left_out).is_power_of_two() && slots.len() >= SMALLEST_RING);
    (events, !could_be_full)
}
