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
    /// The runtime addresses for a range of file addresses. It never ends before it starts, whatever the file claims.
    pub fn at_runtime(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start.wrapping_add(self.bias);
        start..start.saturating_add(range.end.saturating_sub(range.start))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_that_runs_off_the_address_space_ends_with_it() {
        let identity = Identity { bias: 0x1000, ..Identity::default() };
        assert_eq!(identity.at_runtime(&(0x10..0x20)), 0x1010..0x1020);
        assert_eq!(identity.at_runtime(&(0x10..u64::MAX - 8)), 0x1010..u64::MAX);
    }
}
