//! Intel PT's packets, as the chapter on Processor Trace in volume 3 of Intel's manual defines them.

use memchr::memmem;

use crate::base::bytes::Fields;

/// A PSB packet. Decoding can start only at one, and no other packets can spell it.
pub const SYNC: &[u8; 16] = b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
const OVERFLOW: u16 = u16::from_le_bytes([0x02, 0xf3]);

/// An address is `None` where the CPU withholds it, as it does with the kernel's from a trace of user code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packet {
    /// TNT: whether each of the next conditional branches was taken. The first is the highest of `count` bits.
    Decisions {
        bits: u64,
        count: u32,
    },
    /// TIP: where an indirect branch or an interrupt went.
    Target(Option<u64>),
    /// TIP.PGE and TIP.PGD: tracing starts and stops.
    Enable(Option<u64>),
    Disable(Option<u64>),
    /// FUP: where the thread was when it was interrupted, or when the packet before this one was written.
    Source(Option<u64>),
    /// PSB and PSBEND, between which the CPU repeats its state.
    Sync,
    SyncEnd,
    /// OVF: the CPU has dropped packets.
    Overflow,
    /// MODE.Exec.
    Mode {
        is_64_bit: bool,
    },
    /// MODE.TSX, for a hardware transaction that aborts. A `Source` and a `Target` follow, as for an interrupt.
    Abort,
    /// PTW: the operand of a `ptwrite` instruction.
    Value {
        value: u64,
        has_source: bool,
    },
    Time(Time),
    /// A packet that says nothing about calls. If it has a source, the next `Source` belongs to it and is no interrupt.
    Other {
        has_source: bool,
    },
    /// Bytes that are no packet. Everything up to the next `Sync` has been skipped.
    Damage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Time {
    /// TSC: the low 56 bits of the CPU's counter.
    Counter(u64),
    /// TMA: the crystal clock at the last `Counter`, and how many of the counter's ticks ago it had ticked.
    Alignment { crystal: u16, ticks_since: u16 },
    /// MTC: eight bits of the crystal clock, which have just changed.
    Crystal(u8),
    /// CYC: the core's cycles since the last such packet.
    Cycles(u64),
    /// CBR: the core's frequency, as a multiple of the bus's.
    Ratio(u8),
}

pub struct Packets<'a> {
    bytes: &'a [u8],
    pub position: usize,
    /// The last address in any packet. Later packets leave out the upper bytes that they share with it.
    last_address: u64,
    /// Within a block of PEBS items: the size of each.
    item_size: Option<usize>,
}

/// The true start of a `Sync` that was matched at `start`. The packet before it may end in the same two bytes that a
/// `Sync` repeats, which makes the match too early.
fn last_of_run(bytes: &[u8], mut start: usize) -> usize {
    while bytes[start + 2..].starts_with(SYNC) && !bytes[start + SYNC.len()..].starts_with(SYNC) {
        start += 2;
    }
    start
}

pub fn first_sync(bytes: &[u8]) -> Option<usize> {
    memmem::find(bytes, SYNC).map(|start| last_of_run(bytes, start))
}

/// Where the last `Sync` starts that does so before `limit`, or at most a few bytes after it.
pub fn last_sync(bytes: &[u8], limit: usize) -> Option<usize> {
    memmem::rfind(&bytes[..bytes.len().min(limit + SYNC.len())], SYNC).map(|start| last_of_run(bytes, start))
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The packet for a TNT's payload, whose highest set bit marks where the decisions begin.
fn decisions(bits: u64) -> Option<Packet> {
    Some(Packet::Decisions { bits, count: bits.checked_ilog2()? })
}

impl<'a> Packets<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, last_address: 0, item_size: None }
    }

    /// The first packet of `rest`, and its size.
    #[inline(always)]
    fn read(&mut self, rest: &[u8]) -> Option<(Packet, usize)> {
        const NOTHING: Packet = Packet::Other { has_source: false };
        let first = rest[0];
        Some(match first {
            0x02 => self.read_extended(rest)?,
            _ if first & 7 == 4 && self.item_size.is_some() => (NOTHING, 1 + self.item_size?),
            _ if first & 1 == 0 => (decisions((first >> 1).into())?, 1),
            _ if first & 3 == 3 => read_cycles(rest)?,
            0x19 => (Packet::Time(Time::Counter(number(rest.get(1..8)?))), 8),
            0x59 => (Packet::Time(Time::Crystal(*rest.get(1)?)), 2),
            0x99 => match *rest.get(1)? {
                mode @ 0..0x20 => (Packet::Mode { is_64_bit: mode & 1 == 1 }, 2),
                mode @ 0x20..0x40 if mode & 2 != 0 => (Packet::Abort, 2),
                0x20..0x40 => (Packet::Other { has_source: true }, 2),
                _ => return None,
            },
            0xd9 => rest.get(1).map(|flags| {
                (Packet::Other { has_source: flags & 0x80 != 0 }, if flags & 0x40 == 0 { 3 } else { 5 })
            })?,
            _ => {
                let kind = match first & 0x1f {
                    0x0d => Packet::Target,
                    0x11 => Packet::Enable,
                    0x01 => Packet::Disable,
                    0x1d => Packet::Source,
                    _ => return None,
                };
                let size = [Some(0), Some(2), Some(4), Some(6), Some(6), None, Some(8), None][usize::from(first >> 5)]?;
                let low = number(rest.get(1..1 + size)?);
                self.last_address = match first >> 5 {
                    3 => ((low << 16) as i64 >> 16) as u64,
                    6 => low,
                    _ => self.last_address & u64::MAX << (8 * size) | low,
                };
                (kind((size > 0).then_some(self.last_address)), 1 + size)
            }
        })
    }

    fn read_extended(&mut self, rest: &[u8]) -> Option<(Packet, usize)> {
        let second = *rest.get(1)?;
        let other = |has_source: bool, size: usize| (Packet::Other { has_source }, size);
        let item_size = self.item_size.take();
        Some(match second {
            0x82 if rest.starts_with(SYNC) => {
                self.last_address = 0;
                (Packet::Sync, SYNC.len())
            }
            0x23 => (Packet::SyncEnd, 2),
            0xf3 => (Packet::Overflow, 2),
            0xa3 => (decisions(number(rest.get(2..8)?))?, 8),
            0x03 => {
                self.item_size = item_size;
                (Packet::Time(Time::Ratio(*rest.get(2)?)), 4)
            }
            0x73 => {
                let (crystal, ticks_since) = (number(rest.get(2..4)?) as u16, number(rest.get(5..7)?) as u16 & 0x1ff);
                (Packet::Time(Time::Alignment { crystal, ticks_since }), 7)
            }
            0x12 | 0x32 | 0x92 | 0xb2 => {
                let size = if second & 0x20 == 0 { 6 } else { 10 };
                (Packet::Value { value: number(rest.get(2..size)?), has_source: second & 0x80 != 0 }, size)
            }
            0x63 => {
                self.item_size = Some(if rest.get(2)? & 0x80 == 0 { 8 } else { 4 });
                other(false, 3)
            }
            // EXSTOP, BEP and CFE.
            0x62 | 0xe2 | 0x33 | 0xb3 => other(second & 0x80 != 0, 2),
            0x13 => other(rest.get(2)? & 0x80 != 0, 4),
            // TraceStop, PWRE, VMCS and PWRX, PIP, MWAIT, and MNT and EVD.
            0x83 => other(false, 2),
            0x22 => other(false, 4),
            0xc8 | 0xa2 => other(false, 7),
            0x43 => other(false, 8),
            0xc2 => other(false, 10),
            0xc3 | 0x53 => other(false, 11),
            _ => return None,
        })
    }
}

#[inline(always)]
fn read_cycles(rest: &[u8]) -> Option<(Packet, usize)> {
    let (mut cycles, mut size, mut goes_on) = (u64::from(rest[0] >> 3), 1, rest[0] & 4 != 0);
    // On Skylake an overflow may take the place of all but the first byte (erratum SKD007).
    if goes_on && rest.u16_at(1) == Some(OVERFLOW) {
        return Some((Packet::Overflow, 3));
    }
    while goes_on {
        let byte = *rest.get(size)?;
        cycles |= u64::from(byte >> 1).checked_shl(7 * size as u32 - 2)?;
        (size, goes_on) = (size + 1, byte & 1 == 1);
    }
    Some((Packet::Time(Time::Cycles(cycles)), size))
}

impl Iterator for Packets<'_> {
    type Item = Packet;

    #[inline(always)]
    fn next(&mut self) -> Option<Packet> {
        while *self.bytes.get(self.position)? == 0 {
            self.position += 1;
        }
        let rest = &self.bytes[self.position..];
        let (packet, size) = self
            .read(rest)
            .unwrap_or_else(|| (Packet::Damage, first_sync(&rest[1..]).map_or(rest.len(), |start| start + 1)));
        self.position += size;
        Some(packet)
    }
}
