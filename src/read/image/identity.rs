//! A module as the process describes it, before any file is found for it.

use std::ops::Range;
use std::path::PathBuf;

/// What the process says about one of its executables and libraries.
#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    pub range: Range<u64>,
    pub bias: u64,
    pub is_program: bool,
}

impl Identity {
    /// The runtime addresses for a range of file addresses.
    pub fn at_runtime(&self, range: &Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.bias)..range.end.wrapping_add(self.bias)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }
}
