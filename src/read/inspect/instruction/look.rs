//! Recognizes what a bad pointer really is.

use crate::model::inspection::Look;

/// Bytes with which allocators and compilers fill memory that must not be read.
const FILLS: [(u8, &str); 8] = [
    (0x5a, "jemalloc's fill for freed memory"),
    (0xa5, "jemalloc's fill for memory that was allocated and never set"),
    (0xaa, "clang's fill for a variable that was never set"),
    (0xfe, "gcc's fill for a variable that was never set"),
    (0xbe, "AddressSanitizer's fill for memory that was allocated and never set"),
    (0xdd, "a debug allocator's fill for freed memory"),
    (0xcd, "a debug allocator's fill for memory that was allocated and never set"),
    (0xff, "-1, which mmap and others return when they fail"),
];
const MARKERS: [u32; 4] = [0xdead_beef, 0xdead_c0de, 0xbaad_f00d, 0xfeee_feee];

pub fn look_of(pointer: u64) -> Look {
    let (bytes, low, high) = (pointer.to_le_bytes(), pointer as u32, (pointer >> 32) as u32);
    let repeated = bytes.iter().all(|&byte| byte == bytes[0]).then_some(bytes[0]);
    if pointer == 0 {
        Look::Zero
    } else if let Some((_, whose)) = FILLS.iter().find(|(fill, _)| Some(*fill) == repeated) {
        Look::Poison((*whose).into())
    } else if MARKERS.contains(&low) && (high == 0 || high == low) {
        Look::Poison("a marker that programs write over memory that must not be used".into())
    } else if is_text(&bytes[..8 - pointer.leading_zeros() as usize / 8]) {
        Look::Text
    } else if repeated.is_some() {
        Look::Poison("one byte repeated, as memset or glibc's MALLOC_PERTURB_ leaves it".into())
    } else {
        Look::Ordinary
    }
}

/// Whether a pointer's significant bytes look like text. A real address has six, and one in fifty of those is printable
/// throughout, so six bytes count only if they look like a word.
fn is_text(bytes: &[u8]) -> bool {
    match bytes.len() {
        6 => bytes[1..].iter().all(u8::is_ascii_lowercase) && bytes[0].is_ascii_alphabetic(),
        5 | 7 | 8 => bytes.iter().all(|&byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()),
        _ => false,
    }
}

#[test]
fn addresses_and_small_numbers_are_neither_text_nor_poison() {
    for ordinary in [0x5555_5556_4b30, 0x7f41_4243_4448, 0x40_4142, 0x4142_4344, 16, 0x0001_dead_beef] {
        assert_eq!(look_of(ordinary), Look::Ordinary, "{ordinary:#x}");
    }
    for text in [b"GET /ind", b"AAAAAAAA", b"hello\0\0\0", b"Server\0\0"] {
        assert_eq!(look_of(u64::from_le_bytes(*text)), Look::Text);
    }
    for poison in [0x5a5a_5a5a_5a5a_5a5a, 0xdead_beef, 0xdead_beef_dead_beef, 0x9c9c_9c9c_9c9c_9c9c, u64::MAX] {
        assert!(matches!(look_of(poison), Look::Poison(_)), "{poison:#x}");
    }
}
