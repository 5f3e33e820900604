//! What the recordings of tests/suite/harness/pt do not hold: packets that only real CPUs write, and odd boundaries.

use iced_x86::{Decoder, DecoderOptions};
use zerocopy::FromZeros;

use super::blocks::{Exit, exit_of};
use super::chunks::Chunks;
use super::packets::{Packet, Packets, SYNC, Time, first_sync};
use crate::read::perf::TraceBuffer;

fn packets(bytes: &[u8]) -> Vec<Packet> {
    Packets::new(bytes).collect()
}

#[test]
fn addresses_take_their_upper_bytes_from_the_last_one_until_a_sync() {
    let kernel = [0x6d, 1, 0, 0, 0, 0, 0x80];
    let bytes = [&kernel[..], &[0x2d, 2, 0], &[0x8d, 3, 0, 0, 0, 0, 0x70], &[0x0d], SYNC, &[0x4d, 4, 0, 0, 0]].concat();
    let targets = [Some(0xffff_8000_0000_0001), Some(0xffff_8000_0000_0002), Some(0xffff_7000_0000_0003), None];
    assert_eq!(packets(&bytes), [&targets.map(Packet::Target)[..], &[Packet::Sync, Packet::Target(Some(4))]].concat());
}

#[test]
fn long_decisions_and_short_values_are_read() {
    let bytes = [0x02, 0xa3, 0x01, 0, 0, 0, 0, 0x80, 0, 0, 0x02, 0x92, 7, 0, 0, 1];
    let decisions = Packet::Decisions { bits: 1 << 47 | 1, count: 47 };
    assert_eq!(packets(&bytes), [decisions, Packet::Value { value: 0x100_0007, has_source: true }]);
}

#[test]
fn items_in_a_block_are_not_taken_for_decisions() {
    let found = packets(&[0x02, 0x63, 0x80, 0x0c, 6, 6, 6, 6, 0x02, 0x33, 0x0c]);
    assert_eq!(found[..3], [Packet::Other { has_source: false }; 3]);
    assert_eq!(found[3..], [Packet::Decisions { bits: 6, count: 2 }]);
}

#[test]
fn an_overflow_may_cut_a_count_of_cycles_short() {
    assert_eq!(packets(&[0x0f, 0x02, 0xf3, 0x0f, 0x04]), [Packet::Overflow, Packet::Time(Time::Cycles(65))]);
}

#[test]
fn user_code_never_runs_past_a_halt() {
    let (nop, hlt) = (0x90, 0xf4);
    let exits: Vec<_> = Decoder::new(64, &[nop, hlt], DecoderOptions::NONE).iter().map(|each| exit_of(&each)).collect();
    assert_eq!(exits, [None, Some(Exit::Invalid)]);
}

#[test]
fn damage_is_skipped_up_to_the_next_sync() {
    let bytes = [&[0x02, 0x04, 0x06, 0x02, 0x82][..], SYNC, &[0x02, 0x23]].concat();
    assert_eq!((first_sync(&bytes), packets(&bytes)), (Some(5), vec![Packet::Damage, Packet::Sync, Packet::SyncEnd]));
}

#[test]
fn buffers_are_joined_without_their_padding_unless_bytes_are_missing_between_them() {
    let (older, newer) = ([&SYNC[..], &[6, 6, 6, 0, 0, 0, 0, 0]].concat(), [&[4, 4][..], SYNC, &[8]].concat());
    let chunks = |offset: u64| {
        let mut buffers = [&older, &newer].map(|bytes| TraceBuffer { header: FromZeros::new_zeroed(), bytes });
        buffers[1].header.offset = offset;
        let chunks = Chunks::new(buffers.to_vec(), false);
        chunks.map(|chunk| (chunk.bytes[SYNC.len()..chunk.length].to_vec(), chunk.follows_hole)).collect::<Vec<_>>()
    };
    assert_eq!(chunks(19), [(vec![8], false), (vec![6, 6, 6, 4, 4], false)]);
    assert_eq!(chunks(99), [(vec![8], true), (vec![6, 6, 6, 0, 0, 0, 0, 0], false)]);
}
