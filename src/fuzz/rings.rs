//! Targets whose input is a ring's own bytes, with all that leads to the ring made up around them.

use std::borrow::Cow;

use zerocopy::{FromZeros, IntoBytes};

use super::outputs;
use crate::base::bytes::word_pairs;
use crate::format::ring::{self, BlockHeader, PROCESS_MAGIC, THREAD_MAGIC};
use crate::read::ring::xray::Pool;
use crate::read::target::{Fault, FaultCause, Memory};

/// Memory from address 0 on.
struct Flat(Vec<u8>);

impl Memory for Flat {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        let rest = self.0.get(address as usize..).filter(|rest| !rest.is_empty());
        rest.map(|rest| rest[..length.min(rest.len())].into()).ok_or(Fault { address, cause: FaultCause::Absent })
    }
}

/// XRay's buffers, each 256 bytes long. A buffer's last byte says how many of them are in use.
pub fn xray(bytes: &[u8]) {
    const SIZE: usize = 256;
    const HEADER: [u8; 64] = [0; 64];
    let buffers = bytes.as_chunks::<SIZE>().0;
    let mut memory = [&HEADER, buffers.as_flattened(), &HEADER].concat();
    let extents = (memory.len() - HEADER.len()) as u64;
    for buffer in buffers {
        memory.extend([buffer[SIZE - 1]].iter().chain(&HEADER[1..]));
    }
    let pool = Pool { size: SIZE as u64, count: buffers.len() as u64, data: 0, extents };
    if pool.is_possible() {
        let functions: Vec<u64> = (1..=16).map(|id| id * 0x100).collect();
        outputs::of_recordings(vec![pool.recording(&Flat(memory), &functions, &mut Vec::new())]);
    }
}

/// A ring file with one thread, whose block is made from `bytes` behind a header that is right enough to be read.
pub fn ring_file(bytes: &[u8]) -> Option<Vec<u8>> {
    const ADDRESS: u64 = 0x10_0000;
    const RING: u64 = 4096;
    let (&[written, depth, excess, exited], rest) = bytes.split_first_chunk()?;
    let mut block = [0u64; 128 + RING as usize / 8];
    let header = ring::Thread {
        header: BlockHeader { magic: THREAD_MAGIC, version: ring::VERSION, size: 1024 + RING as u32, address: ADDRESS },
        tid: 7,
        frames_offset: 512,
        frame_size: 32,
        ring_offset: 1024,
        ring_size: RING,
        ticks_per_second: 1_000_000_000,
        started_ticks: 1,
        exited_ticks: (exited & 1).into(),
        written: u64::from(written) * 32,
        mask: RING - 1,
        top: u64::from(depth % 16) * 32,
        excess: excess.into(),
        ..FromZeros::new_zeroed()
    };
    block.as_mut_bytes()[..size_of_val(&header)].copy_from_slice(header.as_bytes());
    // Four bytes make an event, so that most mutations are events still.
    let mut ticks = 1000u64;
    let mut expand = |[kind, depth, function, step]: [u8; 4]| {
        ticks = ticks.wrapping_add_signed(i64::from(step as i8 | 1) * 40 + 2000);
        [
            u64::from(kind % 15) << 60
                | if depth > 200 { 0xfff } else { u64::from(depth % 16) } << 48
                | u64::from(function % 8),
            ticks,
        ]
    };
    let events: Vec<[u64; 2]> = rest.as_chunks().0.iter().map(|&each| expand(each)).collect();
    block[128..].iter_mut().zip(events.as_flattened()).for_each(|(word, value)| *word = *value);
    for (depth, frame) in (0u64..).zip(block[64..128].chunks_mut(4)) {
        let entry =
            events.iter().rev().find(|[word, _]| word >> 48 == depth).copied().unwrap_or([depth << 48 | 1, depth]);
        frame[1..3].copy_from_slice(&entry);
    }
    if let Some((index, value)) = word_pairs(rest).last() {
        block[index as usize % block.len()] = value;
    }
    let mut file = PROCESS_MAGIC.to_le_bytes().to_vec();
    file.resize(4096, 0);
    Some([&file, block.as_bytes()].concat())
}
