//! Writes the packets that a CPU would, for one ring.

use iced_x86::{FlowControl, Instruction};

/// The counter's ticks for each of the crystal clock's, and the bit of that clock which MTC packets follow.
pub const CRYSTAL_RATIO: u64 = 80;
pub const CRYSTAL_BIT: u64 = 3;
/// The core runs at twice this.
pub const NOMINAL_RATIO: u64 = 20;
const MTC_PERIOD: u64 = CRYSTAL_RATIO << CRYSTAL_BIT;
const TIP: u8 = 0x0d;
const ENABLE: u8 = 0x11;
const DISABLE: u8 = 0x01;
const FUP: u8 = 0x1d;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Timing {
    None,
    Tsc,
    Mtc,
    Cyc,
}

/// A taken branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Branch {
    pub tid: u32,
    pub from: u64,
    pub to: u64,
}

pub struct Ring {
    pub bytes: Vec<u8>,
    /// Those that the packets tell, each with its time.
    pub branches: Vec<(u64, Branch)>,
    /// The position of each PSB, with how many branches came before it.
    pub syncs: Vec<(usize, usize)>,
    /// The positions at which tracing stopped. perf takes bytes only up to such a one.
    pub stops: Vec<usize>,
    pub is_enabled: bool,
    timing: Timing,
    /// How many branches the packets so far lead past.
    told: usize,
    /// The decisions that wait for their packet to fill, after a leading 1, and the time of the first.
    decisions: (u8, u64),
    /// Without CYC packets, a target waits for the decisions around it too.
    deferred: Vec<u64>,
    last_address: u64,
    returns: Vec<u64>,
    /// The times that the last CYC and MTC packets told.
    cycles_until: u64,
    period: u64,
}

impl Ring {
    pub fn new(timing: Timing) -> Self {
        let (bytes, branches, syncs, stops, deferred, returns) = Default::default();
        Self {
            bytes,
            branches,
            syncs,
            stops,
            is_enabled: false,
            timing,
            told: 0,
            decisions: (1, 0),
            deferred,
            last_address: 0,
            returns,
            cycles_until: 0,
            period: 0,
        }
    }

    fn cycles(&mut self, now: u64) {
        if self.timing == Timing::Cyc {
            let mut count = 2 * (now - std::mem::replace(&mut self.cycles_until, now));
            self.bytes.push((count << 3) as u8 | u8::from(count >> 5 > 0) << 2 | 3);
            count >>= 5;
            while count > 0 {
                self.bytes.push((count << 1) as u8 | u8::from(count >> 7 > 0));
                count >>= 7;
            }
        }
    }

    fn address(&mut self, kind: u8, address: u64) {
        let (form, size) = match (address ^ std::mem::replace(&mut self.last_address, address)).leading_zeros() {
            48.. => (1, 2),
            32.. => (2, 4),
            16.. => (3, 6),
            _ => (6, 8),
        };
        self.bytes.push(form << 5 | kind);
        self.bytes.extend(&address.to_le_bytes()[..size]);
    }

    pub fn flush(&mut self) {
        if let (bits @ 2.., time) = std::mem::replace(&mut self.decisions, (1, 0)) {
            self.cycles(time);
            self.bytes.push(bits << 1);
        }
        std::mem::take(&mut self.deferred).into_iter().for_each(|target| self.address(TIP, target));
    }

    fn begin_packet(&mut self, now: u64) {
        self.flush();
        self.cycles(now);
        self.told = self.branches.len();
    }

    /// Writes the MTC packets up to now, or a PSB after a long silence.
    pub fn pass_time(&mut self, now: u64, at: u64) {
        if self.syncs.is_empty() || self.timing >= Timing::Tsc && now / MTC_PERIOD - self.period > 100 {
            self.sync(now, at);
        }
        while self.timing >= Timing::Mtc && self.period < now / MTC_PERIOD {
            self.flush();
            self.period += 1;
            self.cycles(self.period * MTC_PERIOD);
            self.bytes.extend([0x59, self.period as u8]);
        }
    }

    pub fn sync(&mut self, now: u64, at: u64) {
        self.flush();
        self.syncs.push((self.bytes.len(), self.branches.len()));
        self.bytes.extend([0x02, 0x82].repeat(8));
        (self.last_address, self.returns, self.cycles_until, self.period) = (0, Vec::new(), now, now / MTC_PERIOD);
        if self.timing >= Timing::Tsc {
            self.bytes.push(0x19);
            self.bytes.extend(&now.to_le_bytes()[..7]);
        }
        if self.timing >= Timing::Mtc {
            let [low, high] = ((now / CRYSTAL_RATIO) as u16).to_le_bytes();
            self.bytes.extend([0x02, 0x73, low, high, 0, (now % CRYSTAL_RATIO) as u8, 0]);
        }
        self.bytes.extend([0x02, 0x03, 2 * NOMINAL_RATIO as u8, 0]);
        if self.is_enabled {
            self.bytes.extend([0x99, 0x01]);
            self.address(FUP, at);
            self.told = self.branches.len();
        }
        self.bytes.extend([0x02, 0x23]);
    }

    pub fn enable(&mut self, now: u64, at: u64) {
        self.begin_packet(now);
        self.bytes.extend([0x99, 0x01]);
        self.address(ENABLE, at);
        self.is_enabled = true;
    }

    /// For a system call, or an interrupt before the instruction at an address.
    pub fn disable(&mut self, now: u64, interrupted: Option<u64>) {
        self.begin_packet(now);
        interrupted.into_iter().for_each(|address| self.address(FUP, address));
        self.bytes.push(DISABLE);
        self.stops.push(self.bytes.len());
        self.is_enabled = false;
    }

    pub fn abort(&mut self, now: u64, at: u64, to: u64) {
        self.begin_packet(now);
        self.bytes.extend([0x99, 0x22]);
        self.address(FUP, at);
        self.address(TIP, to);
    }

    pub fn value(&mut self, now: u64, value: u64) {
        self.begin_packet(now);
        self.bytes.extend([0x02, 0x32]);
        self.bytes.extend(value.to_le_bytes());
    }

    /// Drops what no packet has told yet.
    pub fn begin_overflow(&mut self) {
        self.flush();
        self.branches.truncate(self.told);
        self.returns.clear();
    }

    pub fn end_overflow(&mut self, at: u64) {
        self.bytes.extend([0x02, 0xf3]);
        self.last_address = 0;
        self.address(FUP, at);
    }

    fn decide(&mut self, now: u64, is_taken: bool) {
        let (bits, first) = self.decisions;
        self.decisions = (bits << 1 | u8::from(is_taken), if bits == 1 { now } else { first });
        if self.decisions.0 >= 0x40 {
            self.flush();
        }
    }

    pub fn run(&mut self, now: u64, tid: u32, instruction: &Instruction, to: u64) {
        let flow = instruction.flow_control();
        let is_taken =
            to != instruction.next_ip() || !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
        self.branches.extend(is_taken.then_some((now, Branch { tid, from: instruction.ip(), to })));
        if matches!(flow, FlowControl::Call | FlowControl::IndirectCall) && to != instruction.next_ip() {
            self.returns.push(instruction.next_ip());
            self.returns.drain(..self.returns.len().saturating_sub(64));
        }
        match flow {
            FlowControl::ConditionalBranch => self.decide(now, is_taken),
            FlowControl::Return if self.returns.pop() == Some(to) => self.decide(now, true),
            FlowControl::IndirectBranch | FlowControl::IndirectCall
                if self.decisions.0 > 1 && self.timing < Timing::Cyc =>
            {
                self.deferred.push(to);
            }
            FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => {
                self.begin_packet(now);
                self.address(TIP, to);
            }
            _ => return,
        }
        self.told = self.branches.len();
    }
}
