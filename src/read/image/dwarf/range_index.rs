//! Finds the ranges that hold an address, among ranges that may overlap.

use std::ops::Range;

pub struct RangeIndex<T> {
    /// Sorted by the range's end and then by the value.
    items: Vec<Item<T>>,
}

struct Item<T> {
    range: Range<u64>,
    value: T,
    /// The lowest start of this range and all later ones, which tells a search when to stop.
    lowest_start: u64,
}

/// Code that the linker discarded is left at address zero, where it would overlap real code. It is not indexed.
impl<T: Ord> FromIterator<(Range<u64>, T)> for RangeIndex<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(ranges: I) -> Self {
        let real = ranges.into_iter().filter(|(range, _)| range.start != 0 && !range.is_empty());
        let mut items: Vec<_> = real.map(|(range, value)| Item { range, value, lowest_start: 0 }).collect();
        items.sort_unstable_by(|a, b| (a.range.end, &a.value).cmp(&(b.range.end, &b.value)));
        let mut lowest = u64::MAX;
        for item in items.iter_mut().rev() {
            lowest = lowest.min(item.range.start);
            item.lowest_start = lowest;
        }
        Self { items }
    }
}

impl<T> RangeIndex<T> {
    /// The values of the ranges that hold the address. Those of equal ranges come in their own order.
    pub fn holding(&self, address: u64) -> impl Iterator<Item = &T> {
        let later = &self.items[self.items.partition_point(|item| item.range.end <= address)..];
        let near = later.iter().take_while(move |item| item.lowest_start <= address);
        near.filter(move |item| item.range.start <= address).map(|item| &item.value)
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.items.iter().map(|item| item.range.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_range_around_an_address_but_not_discarded_code() {
        let ranges = [(10..90, 'w'), (20..30, 'b'), (20..30, 'a'), (40..50, 'c'), (0..60, 'x'), (25..25, 'y')];
        let index = RangeIndex::from_iter(ranges);
        let found = [5, 10, 25, 30, 49, 90].map(|address| String::from_iter(index.holding(address)));
        assert_eq!(found, ["", "w", "abw", "w", "cw", ""]);
    }
}
