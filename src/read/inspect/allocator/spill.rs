//! Whether the bytes before a word go on into it, as those of an overflow do.

use crate::model::inspection::heap_damage::Spill;
use crate::read::target::Memory;

/// How far the bytes are followed on each side of the word.
const MAX_BYTES: u64 = 64 << 10;
/// Fewer printable bytes than this before the word may be a number.
const MIN_TEXT: usize = 8;
/// The largest element of an array that is recognised.
const MAX_STRIDE: usize = 128;

/// `start` is where the memory before the word begins.
pub fn into(memory: &dyn Memory, start: u64, word: u64) -> Option<Spill> {
    let length = word.checked_sub(start)?.min(MAX_BYTES);
    let before = memory.read(word - length, length as usize).ok()?;
    let after = [MAX_BYTES as usize, 4096, 256, 8].into_iter().find_map(|length| memory.read(word, length).ok())?;
    text(&before, &after).or_else(|| series(&before, &after)).or_else(|| noise(&before, &after))
}

fn is_text(byte: &&u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

fn text(before: &[u8], after: &[u8]) -> Option<Spill> {
    let leading = before.iter().rev().take_while(is_text).count();
    let following = after.iter().take_while(is_text).count();
    let is_terminated = after.get(following) == Some(&0);
    let after = following + usize::from(is_terminated);
    (leading >= MIN_TEXT.min(before.len()).max(1) && after > 0)
        .then_some(Spill::Text { before: leading as u64, after: after as u64 })
}

fn series(before: &[u8], after: &[u8]) -> Option<Spill> {
    let bytes = [before, after].concat();
    let number = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let length_at = |stride: usize| {
        let follows = |&at: &usize| {
            let earlier = [2 * stride, stride].map(|distance| number(at.checked_sub(distance)?));
            let ([Some(first), Some(second)], Some(third)) = (earlier, number(at)) else { return false };
            let is_near = |one: u32, other: u32| one != 0 && other != 0 && one.abs_diff(other) <= one.min(other) / 4;
            third.wrapping_sub(second) == second.wrapping_sub(first) || is_near(first, second) && is_near(second, third)
        };
        let length = 4 * (before.len()..bytes.len()).step_by(4).take_while(follows).count();
        // Zeros lie everywhere, so they count only where nothing else does, and only as far as the word.
        let last_nonzero = after[..length].iter().rposition(|&byte| byte != 0);
        let is_fill = stride == 4 && length > 0;
        last_nonzero.map(|last| (last + 1).next_multiple_of(4)).or(is_fill.then_some(1))
    };
    let after = (4..=MAX_STRIDE).step_by(4).find_map(length_at);
    // One byte too many of a fill leaves the rest of the word as it was.
    let fill = || {
        let byte = *before.last().filter(|&&byte| before.iter().rev().take(MIN_TEXT).all(|&each| each == byte))?;
        Some(bytes[before.len()..].iter().take(8).take_while(|&&each| each == byte).count()).filter(|&count| count > 0)
    };
    after.or_else(fill).map(|after| Spill::Series { after: after as u64 })
}

/// Bytes that are packed, hashed or random have hardly a zero among them, unlike any size, count or pointer.
fn noise(before: &[u8], after: &[u8]) -> Option<Spill> {
    let is_dense = |word: &&[u8]| word.iter().filter(|&&byte| byte == 0).count() <= 1;
    let length = 8 * after.chunks_exact(8).take_while(is_dense).count() as u64;
    (length > 0 && before.rchunks_exact(8).take_while(is_dense).count() >= 2).then_some(Spill::Series { after: length })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_numbers(before: &[u64], after: &[u64]) -> Option<Spill> {
        let bytes = |numbers: &[u64]| numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>();
        series(&bytes(before), &bytes(after))
    }

    #[test]
    fn text_counts_with_its_terminator() {
        assert_eq!(text(b"\x01a long name", b"!\0rest"), Some(Spill::Text { before: 11, after: 2 }));
        assert_eq!(text(b"a long name", b"\0\x01"), Some(Spill::Text { before: 11, after: 1 }));
        assert_eq!(text(b"a long name\0\0\0\0", b"text"), None);
    }

    #[test]
    fn an_array_goes_on_in_steps_or_in_like_values() {
        assert_eq!(of_numbers(&[5, 10, 15], &[20, 25, 7]), Some(Spill::Series { after: 12 }));
        assert!(of_numbers(&[0x5555_1234_5000, 0x5555_1234_5a20], &[0x5555_1234_5140, 0]).is_some());
        assert_eq!(noise(&[0x93; 16], b"\x9f\x01\xc3\x88\x10\xfe\x07\x99\0\0"), Some(Spill::Series { after: 8 }));
    }

    #[test]
    fn a_header_that_was_changed_from_the_other_side_continues_nothing() {
        assert_eq!(of_numbers(&[0, 0, 0, 0], &[0x59, 0]), None);
        assert_eq!(of_numbers(&[1, 2, 3, 4], &[7 << 32 | 0x51, 0]), None);
    }
}
