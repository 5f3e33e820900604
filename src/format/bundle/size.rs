//! Tells whether a bundle fits in memory, before any is taken for it. A file of 45 KB can hold 150 million events.

use std::io::{self, BufReader, Read};

use super::msgpack::{self, Header};
use crate::model::capture::Capture;
use crate::model::names::Names;

/// The bytes that one stored value takes once it is decoded and has gone through the later stages. An event is three
/// values, and becomes an `Event` and at most one `Call`.
const COST_OF_VALUE: u64 = 32;
/// A struct has room also for the fields that the file leaves out.
const COST_OF_MAP: u64 = 128;
/// A text is held unpacked, decoded, in the timeline and in an output.
const COST_OF_BYTE: u64 = 4;
/// Numbers are scalars too, and `COST_OF_VALUE` covers them.
const LONGEST_NUMBER: u64 = 8;
/// One frame of the timeline, with what joining it to the calls needs.
const COST_OF_FRAME: u64 = 128;

/// The memory that a bundle may still use, in bytes.
pub struct Allowance(pub u64);

impl Allowance {
    fn spend(&mut self, cost: u64) -> io::Result<()> {
        self.0 = self.0.checked_sub(cost).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(())
    }

    /// Pays for all that the stream holds, and returns its length in bytes. A list is paid for as soon as its length is
    /// read.
    pub fn spend_on_contents(&mut self, unpacked: impl Read) -> io::Result<usize> {
        let mut stream = BufReader::with_capacity(1 << 16, unpacked.take(u64::MAX));
        msgpack::walk(&mut stream, |header| {
            self.spend(match *header {
                Header::Scalar(length) => length.saturating_sub(LONGEST_NUMBER) * COST_OF_BYTE,
                Header::Array(count) => count * COST_OF_VALUE,
                Header::Map(count) => count * COST_OF_VALUE + COST_OF_MAP,
            })
        })?;
        // zstd's checksum comes last, and is verified only if the stream is read to its end.
        if stream.read(&mut [0])? > 0 {
            return Err(io::Error::other("it goes on after its end"));
        }
        Ok((u64::MAX - stream.get_ref().limit()) as usize)
    }

    /// Pays for the frames of the timeline. Each stored frame becomes one for every function that is inlined at its
    /// address, so their number is a product of two lengths in the file.
    pub fn spend_on_inlined_frames(&mut self, capture: &Capture, names: &Names) -> io::Result<()> {
        let frames = capture.threads.iter().flat_map(|thread| &thread.stack.frames);
        let mut addresses = frames.map(|frame| frame.code_address()).chain(capture.inspection.code_addresses());
        addresses.try_for_each(|address| self.spend(names.places_at(address).len() as u64 * COST_OF_FRAME))
    }
}
