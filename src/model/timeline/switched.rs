//! The functions that the recorder's budget switched off, and when.

use std::ops::Range;

use super::{FunctionId, Nanos};

/// When a function was switched off. The recorder keeps only the first switch and the latest each way, so between those
/// the function may have been on or off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SwitchedFunction {
    pub function: FunctionId,
    pub first_off: Nanos,
    pub last_off: Nanos,
    pub last_on: Option<Nanos>,
}

impl SwitchedFunction {
    pub fn is_off_at_end(&self) -> bool {
        self.last_on.is_none_or(|on| on < self.last_off)
    }

    /// The spans in which the function may have been off. Either may be empty.
    pub fn spans_off(&self) -> [Range<Nanos>; 2] {
        match self.last_on {
            Some(on) if self.is_off_at_end() => [self.first_off..on, self.last_off..0],
            Some(on) => [self.first_off..on, 0..0],
            None => [self.first_off..0, 0..0],
        }
    }

    /// The earliest time from `start` on at which the function may have been off.
    pub fn off_from(&self, start: Nanos) -> Option<Nanos> {
        match self.last_on {
            Some(on) if start >= on => self.is_off_at_end().then_some(start.max(self.last_off)),
            _ => Some(start.max(self.first_off)),
        }
    }
}
