//! Cuts the trace of one ring into chunks that can be decoded apart, from its end backwards.

use std::borrow::Cow;

use memchr::memmem;

use super::packets::{first_sync, last_sync};
use crate::read::perf::TraceBuffer;

/// The size that a chunk aims for: small enough to share a snapshot among the cores, and large enough to repay starting
/// on it.
const LEAST_SIZE: usize = 64 << 10;
/// The longest that the CPU can be told to go between two `Sync` packets.
const MAX_SIZE: usize = 64 << 20;
/// Enough bytes to hold a `Sync` packet and the CPU's state that follows it.
const STATUS_SIZE: usize = 256;

pub struct Chunk<'a> {
    /// The chunk's packets, from a `Sync` on. After `length` bytes comes the start of the next chunk, unless packets
    /// are missing between the two.
    pub bytes: Cow<'a, [u8]>,
    pub length: usize,
    /// The CPU's counter when perf read the chunk's buffer.
    pub reference: u64,
    /// Whether older packets of the ring are missing just before it.
    pub follows_hole: bool,
}

pub struct Chunks<'a> {
    /// What remains to be cut, oldest first. The newest buffer ends where the last chunk began.
    buffers: Vec<TraceBuffer<'a>>,
    is_snapshot: bool,
    /// The bytes that follow the newest buffer, of which the first `tail_length` are in no chunk yet.
    tail: Vec<u8>,
    tail_length: usize,
}

impl<'a> Chunks<'a> {
    pub fn new(buffers: Vec<TraceBuffer<'a>>, is_snapshot: bool) -> Self {
        Self { buffers, is_snapshot, tail: Vec::new(), tail_length: 0 }
    }

    /// Drops the newest buffer, and joins the part of it that is in no chunk to the buffer before. `chunk` is the one
    /// that starts at the newest buffer's first `Sync`, if it has one. Returns false if packets are missing between the
    /// two buffers.
    fn join(&mut self, newest: TraceBuffer, chunk: Option<&[u8]>) -> bool {
        self.buffers.pop();
        let Some(older) = self.buffers.last_mut() else {
            return newest.header.offset == 0 && newest.bytes.iter().all(|&byte| byte == 0);
        };
        // Snapshots overlap unless the ring wrapped between them, and the time in a `Sync`'s state makes it unique.
        let overlap = match chunk.and_then(|chunk| chunk.get(..32)) {
            Some(start) if self.is_snapshot => memmem::rfind(older.bytes, start),
            _ => None,
        };
        // perf pads each buffer to a multiple of eight bytes.
        let unpadded = newest.header.offset.wrapping_sub(older.header.offset) as usize;
        if let Some(start) = overlap {
            older.bytes = &older.bytes[..start];
        } else if older.bytes.len().wrapping_sub(unpadded) < 8 && self.tail.len() + newest.bytes.len() < MAX_SIZE {
            older.bytes = &older.bytes[..unpadded];
            self.tail.splice(..0, newest.bytes.iter().copied());
            self.tail_length += newest.bytes.len();
        } else {
            (self.tail, self.tail_length) = (Vec::new(), 0);
            return false;
        }
        true
    }
}

impl<'a> Iterator for Chunks<'a> {
    type Item = Chunk<'a>;

    fn next(&mut self) -> Option<Chunk<'a>> {
        loop {
            let newest = self.buffers.last_mut()?;
            let earlier = newest.bytes.len().checked_sub(LEAST_SIZE).and_then(|limit| last_sync(newest.bytes, limit));
            let Some(start) = earlier.or_else(|| first_sync(newest.bytes)) else {
                let newest = *newest;
                self.join(newest, None);
                continue;
            };
            let (before, own) = newest.bytes.split_at(start);
            let (own, tail) = if own.len() > MAX_SIZE { (&own[..MAX_SIZE], &[][..]) } else { (own, &self.tail[..]) };
            let bytes: Cow<[u8]> = if tail.is_empty() { own.into() } else { [own, tail].concat().into() };
            let length = (own.len() + self.tail_length).min(bytes.len());
            newest.bytes = before;
            let newest = *newest;
            (self.tail, self.tail_length) = (bytes[..length.min(STATUS_SIZE)].to_vec(), 0);
            let mut follows_hole = last_sync(before, before.len()).is_none() && !self.join(newest, Some(&bytes));
            // A buffer without a `Sync` is decoded with the one before it, so a hole between those two is this chunk's.
            while !follows_hole
                && let Some(&older) = self.buffers.last().filter(|each| first_sync(each.bytes).is_none())
            {
                let adjacent = if self.tail_length == 0 { Some(&*bytes) } else { None };
                follows_hole = !self.join(older, adjacent);
            }
            return Some(Chunk { bytes, length, reference: newest.header.reference, follows_hole });
        }
    }
}
