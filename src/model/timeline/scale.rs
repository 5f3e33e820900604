//! Turns one recording's ticks into the timeline's time.

use super::Nanos;

/// A time before every event: further back than any uptime, and far from overflow.
pub const DAWN: Nanos = -(1 << 60);

#[derive(Debug, Clone, Copy)]
pub struct Scale {
    pub end_ticks: u64,
    /// Nanoseconds per tick, with 32 bits of fraction.
    pub factor: u64,
    /// False if the recording's end is only its own newest event, while other recordings have another end.
    pub is_related: bool,
}

impl Scale {
    /// The nanoseconds from the end to `ticks`. The result is above zero for ticks after the end.
    #[inline]
    pub fn time_of(&self, ticks: u64) -> Nanos {
        let since_end = ticks.wrapping_sub(self.end_ticks) as i64;
        // Within two seconds of the end, the product fits in a word.
        if let Some(product) = i64::try_from(self.factor).ok().and_then(|factor| since_end.checked_mul(factor)) {
            return product >> 32;
        }
        let scaled = (i128::from(since_end) * i128::from(self.factor)) >> 32;
        scaled.clamp(DAWN.into(), (-DAWN).into()) as Nanos
    }

    /// The nanoseconds in a tick, rounded down.
    pub fn resolution(&self) -> u64 {
        self.factor >> 32
    }
}
