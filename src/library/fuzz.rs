//! What the targets in fuzz/ call. Each takes any bytes all the way to every output.

use zerocopy::{FromZeros, IntoBytes};

use crate::base::bytes::word_pairs;
use crate::format::ring::{self, BlockHeader, PROCESS_MAGIC, THREAD_MAGIC};
use crate::pipeline::{ExplainOptions, Explanation, Input, ReadOptions, explain, read_bytes};
use crate::rebuild::Selection;
use crate::render::{self, report::Report};
use crate::resolve::Lines;

/// A core, a perf.data, a ring file, a bundle or a funtrace.raw.
pub fn input(bytes: Vec<u8>) {
    let Ok(evidence) = read_bytes(bytes, &Input::new("input".as_ref()), ReadOptions::default()) else { return };
    let selection = Selection { max_calls: Some(200), ..Selection::default() };
    let options = ExplainOptions { selection, lines: Lines::AroundCrash, ..ExplainOptions::default() };
    let Ok(Explanation { timeline, .. }) = explain(evidence, &options) else { return };
    for thread in &timeline.lanes {
        let mut ends = Vec::new();
        for call in &thread.calls {
            ends.truncate(call.depth as usize);
            assert!(ends.len() == call.depth as usize && call.start < call.end, "{call:?}");
            assert!(call.end <= ends.last().copied().unwrap_or(0), "{call:?} outlasts its caller");
            ends.push(call.end);
        }
    }
    for extension in render::extensions().filter(|&extension| extension != "html" || timeline.window_ns() % 16 == 0) {
        let render = render::for_path(format!("out.{extension}").as_ref(), timeline.window_ns() % 2 == 0);
        render.map(|render| render(&timeline, &mut std::io::sink()));
    }
    std::hint::black_box((
        Report { timeline: &timeline, files: &[] }.to_string(),
        render::json::report(&timeline, &[]),
    ));
}

/// The bytes of one thread's block, behind a header that is right enough for them to be read.
pub fn ring(bytes: &[u8]) {
    const ADDRESS: u64 = 0x10_0000;
    const RING: u64 = 4096;
    let Some((&[written, depth, excess, exited], rest)) = bytes.split_first_chunk() else { return };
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
    input(file.into_iter().chain(block.into_iter().flat_map(u64::to_le_bytes)).collect());
}
