//! The time within a trace, in ticks of the CPU's counter.
//!
//! TSC packets give the counter itself, but seldom. MTC packets count the crystal clock, whose ratio to the counter is
//! fixed. CYC packets count the core's cycles, whose ratio changes with its frequency, so they only fill the time since
//! the last of the other two.

use super::packets::Time;
use crate::read::perf::{PerfFile, TraceInfo};

/// How the clocks of one recording relate.
#[derive(Clone, Copy)]
pub struct Rates {
    info: TraceInfo,
    /// An MTC packet comes each time that this bit of the crystal clock changes.
    crystal_bit: u32,
}

impl Rates {
    pub fn of(file: &PerfFile) -> Option<Self> {
        let info = file.trace_info.filter(|info| info.format == TraceInfo::INTEL_PT)?;
        let config = file.trace_attributes().map_or(0, |event| event.config);
        let crystal_bit = (config & info.mtc_period_mask).checked_shr(info.mtc_period_mask.trailing_zeros());
        Some(Self { info, crystal_bit: crystal_bit.unwrap_or(0).min(15) as u32 })
    }

    /// `None` if the file does not relate the counter to perf's clock.
    pub fn ticks_per_second(&self) -> Option<u64> {
        let TraceInfo { time_shift, time_multiplier, has_time_zero, .. } = self.info;
        let rate = (1_000_000_000u64 << time_shift.min(32)).checked_div(time_multiplier)?;
        (has_time_zero != 0 && time_shift <= 32 && rate > 0).then_some(rate)
    }

    /// The counter at a time on perf's clock. 0 and `u64::MAX` stand for the ends of time, and are passed on as they
    /// are.
    pub fn ticks_at(&self, time: u64) -> u64 {
        if [0, u64::MAX].contains(&time) || self.ticks_per_second().is_none() {
            return time;
        }
        let scaled = u128::from(time.wrapping_sub(self.info.time_zero)) << self.info.time_shift;
        (scaled / u128::from(self.info.time_multiplier)) as u64
    }

    fn crystal_to_ticks(&self, crystal: u64) -> u64 {
        crystal.wrapping_mul(self.info.crystal_numerator).checked_div(self.info.crystal_denominator).unwrap_or(0)
    }
}

pub struct Clock {
    rates: Rates,
    /// A whole reading of the counter from about the same time, for the bits that TSC packets lack.
    reference: u64,
    /// The time of the last TSC or MTC packet, or 0 before the first.
    anchor: u64,
    /// The time from which `cycles` count. It is older than the anchor if no CYC packet came with that.
    cycles_origin: u64,
    cycles: u64,
    has_cycles: bool,
    /// The counter's ticks for each cycle of the core, with 16 bits of fraction, or 0 if that is unknown.
    ticks_per_cycle: u64,
    crystal: Option<Crystal>,
}

struct Crystal {
    /// The counter at the start of the MTC period in which the last TSC packet fell.
    origin: u64,
    periods_since_origin: u64,
    /// The number of the present period, of which only the bits of `mask` are known.
    period: u8,
    mask: u8,
}

impl Clock {
    pub fn new(rates: Rates, reference: u64) -> Self {
        Self {
            rates,
            reference,
            anchor: 0,
            cycles_origin: 0,
            cycles: 0,
            has_cycles: false,
            ticks_per_cycle: 0,
            crystal: None,
        }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.anchor.max(self.cycles_origin.wrapping_add(self.cycles.wrapping_mul(self.ticks_per_cycle) >> 16))
    }

    /// Whether CYC packets tell the time.
    pub fn counts_cycles(&self) -> bool {
        self.ticks_per_cycle != 0 && self.anchor != 0
    }

    /// `follows_cycles` is whether the packet just before this one was a CYC.
    #[inline]
    pub fn apply(&mut self, time: Time, follows_cycles: bool) {
        const COUNTER_BITS: u32 = 56;
        let bit = self.rates.crystal_bit;
        match time {
            Time::Cycles(cycles) => (self.cycles, self.has_cycles) = (self.cycles.wrapping_add(cycles), true),
            Time::Counter(low) => {
                let from_reference =
                    (low.wrapping_sub(self.reference) << (64 - COUNTER_BITS)) as i64 >> (64 - COUNTER_BITS);
                self.anchor_at(self.reference.checked_add_signed(from_reference).unwrap_or(low));
                self.crystal = None;
            }
            // The file does not say how fast the crystal clock runs, so its packets tell nothing.
            Time::Alignment { .. } if self.rates.crystal_to_ticks(1 << 16) == 0 => {}
            Time::Alignment { crystal, ticks_since } => {
                let into_period = self.rates.crystal_to_ticks(u64::from(crystal) % (1 << bit));
                let origin = self.anchor.wrapping_sub(ticks_since.into()).wrapping_sub(into_period);
                let (period, mask) = ((crystal >> bit) as u8, (u16::MAX >> bit) as u8);
                self.crystal = Some(Crystal { origin, periods_since_origin: 0, period, mask });
            }
            Time::Crystal(period) => {
                let Some(crystal) = &mut self.crystal else { return };
                crystal.periods_since_origin += u64::from(period.wrapping_sub(crystal.period) & crystal.mask);
                (crystal.period, crystal.mask) = (period, u8::MAX);
                let ticks =
                    crystal.origin.wrapping_add(self.rates.crystal_to_ticks(crystal.periods_since_origin << bit));
                // With a threshold, the CPU leaves some CYC packets out, and the next one counts their cycles too.
                let has_uncounted = !follows_cycles && self.has_cycles;
                self.anchor = ticks.max(self.anchor);
                if !has_uncounted {
                    self.anchor_at(self.anchor);
                }
            }
            Time::Ratio(ratio) => {
                self.anchor_at(self.now());
                self.ticks_per_cycle = (self.rates.info.nominal_ratio << 16).checked_div(ratio.into()).unwrap_or(0);
            }
        }
    }

    fn anchor_at(&mut self, ticks: u64) {
        (self.anchor, self.cycles_origin, self.cycles) = (ticks, ticks, 0);
    }
}
