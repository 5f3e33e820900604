//! A small cache in front of a hash table, for loops over millions of events that repeat a few addresses.

const SLOTS: usize = 1024;

/// Remembers a value for each of the keys that were seen lately. It may forget any of them.
pub struct Recent<T>(Box<[Option<(u64, T)>; SLOTS]>);

impl<T: Copy> Default for Recent<T> {
    fn default() -> Self {
        Self(Box::new([None; SLOTS]))
    }
}

impl<T: Copy> Recent<T> {
    /// The key's value, from `look_up` unless it is remembered.
    #[inline]
    pub fn get_or(&mut self, key: u64, look_up: impl FnOnce() -> T) -> T {
        /// The odd number nearest to 2^64 over the golden ratio, which spreads keys that differ in any bits.
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        match &mut self.0[(key.wrapping_mul(SPREAD) >> (u64::BITS - SLOTS.ilog2())) as usize] {
            Some((known, value)) if *known == key => *value,
            slot => slot.insert((key, look_up())).1,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_that_share_a_slot_keep_their_own_values() {
        let mut recent = super::Recent::default();
        for key in (0..5000).chain(0..5000) {
            assert_eq!(recent.get_or(key, || key + 1), key + 1);
            assert_eq!(recent.get_or(key, || 0), key + 1);
        }
    }
}
