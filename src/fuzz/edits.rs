//! Reads an input as a list of edits to the words of a real file or process.

use std::collections::BTreeMap;

/// The new value of each edited word, by its place. Each six bytes of `edits` pick one of `places`, a way to change the
/// word there, and an operand for that.
pub fn edited_words(edits: &[u8], places: &[u64], original: impl Fn(u64) -> u64) -> BTreeMap<u64, u64> {
    let mut words = BTreeMap::new();
    for &[low, middle, high, way, first, second] in edits.as_chunks().0 {
        let (index, operand) = (u32::from_le_bytes([low, middle, high, 0]), i16::from_le_bytes([first, second]));
        let [place, other] =
            [index, index + u32::from(operand.unsigned_abs())].map(|index| places[index as usize % places.len()]);
        let word_at = |place: u64| words.get(&place).copied().unwrap_or_else(|| original(place));
        let word = match way % 13 {
            byte @ 0..8 => word_at(place) & !(0xff << (8 * byte)) | u64::from(first) << (8 * byte),
            8 => word_at(place).wrapping_add_signed(operand.into()),
            9 => i64::from(operand) as u64,
            10 => (1u64 << (first % 64)).wrapping_sub((second % 2).into()),
            11 => word_at(other),
            _ => other,
        };
        words.insert(place, word);
    }
    words
}
