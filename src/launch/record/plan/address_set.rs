//! A set of a module's code addresses, which several threads fill at once.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::code::Code;

/// One bit for each byte of code. Jump tables of unknown length give millions of addresses, too many to list and sort.
pub struct AddressSet {
    start: u64,
    words: Vec<AtomicU64>,
}

impl AddressSet {
    pub fn for_code(code: &Code) -> Self {
        let ranges = || code.ranges().filter(|&(_, is_code)| is_code).map(|(range, _)| range);
        Self::for_range(
            ranges().map(|range| range.start).min().unwrap_or(0)..ranges().map(|range| range.end).max().unwrap_or(0),
        )
    }

    fn for_range(range: Range<u64>) -> Self {
        let words = (0..(range.end - range.start).div_ceil(64)).map(|_| AtomicU64::new(0));
        Self { start: range.start, words: words.collect() }
    }

    fn word_and_bit(&self, address: u64) -> Option<(&AtomicU64, u64)> {
        let offset = address.checked_sub(self.start)?;
        Some((self.words.get((offset / 64) as usize)?, 1 << (offset % 64)))
    }

    /// Addresses outside the module's code are dropped.
    pub fn add(&self, addresses: impl IntoIterator<Item = u64>) {
        for (word, bit) in addresses.into_iter().filter_map(|address| self.word_and_bit(address)) {
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.word_and_bit(address).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
    }

    pub fn first_in(&self, mut range: Range<u64>) -> Option<u64> {
        range.find(|&address| self.contains(address))
    }
}

#[test]
fn it_holds_the_addresses_of_its_range() {
    let set = AddressSet::for_range(1000..1200);
    set.add([3, 1000, 1063, 1064, 1199, 5000]);
    assert_eq!(Vec::from_iter((0..6000).filter(|&address| set.contains(address))), [1000, 1063, 1064, 1199]);
    assert_eq!([set.first_in(1001..1063), set.first_in(1001..1200)], [None, Some(1063)]);
}
