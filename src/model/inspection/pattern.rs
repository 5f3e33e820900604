//! What kind of bits a bad pointer has. The kind can be stored and shown where the value itself is withheld.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    Zero,
    /// Its bytes are printable characters.
    Text,
    /// Its bits are those of a `double` with few decimal digits, as people write them.
    Decimal,
    /// One byte repeated, which a known tool fills memory with.
    Fill(Fill),
    /// Any other byte repeated.
    RepeatedByte,
    /// A number such as 0xdeadbeef.
    Marker,
    #[default]
    Plain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fill {
    JemallocFreed,
    JemallocUnset,
    ClangUnset,
    GccUnset,
    AddressSanitizerUnset,
    DebugAllocatorFreed,
    DebugAllocatorUnset,
    MinusOne,
}

const MARKERS: [u32; 4] = [0xdead_beef, 0xdead_c0de, 0xbaad_f00d, 0xfeee_feee];
/// The sizes of the numbers that programs usually keep in a `double`.
const EVERYDAY: std::ops::Range<f64> = 1e-6..1e15;
/// Arbitrary bits take 15 to 17 digits to write as a `double`.
const MAX_DIGITS_OF_DECIMAL: usize = 10;

impl Fill {
    fn of(byte: u8) -> Option<Self> {
        Some(match byte {
            0x5a => Self::JemallocFreed,
            0xa5 => Self::JemallocUnset,
            0xaa => Self::ClangUnset,
            0xfe => Self::GccUnset,
            0xbe => Self::AddressSanitizerUnset,
            0xdd => Self::DebugAllocatorFreed,
            0xcd => Self::DebugAllocatorUnset,
            0xff => Self::MinusOne,
            _ => return None,
        })
    }
}

impl Pattern {
    pub fn of(value: u64) -> Self {
        let (bytes, low, high) = (value.to_le_bytes(), value as u32, (value >> 32) as u32);
        let is_repeated = bytes.iter().all(|&byte| byte == bytes[0]);
        if value == 0 {
            Self::Zero
        } else if is_repeated && let Some(fill) = Fill::of(bytes[0]) {
            Self::Fill(fill)
        } else if MARKERS.contains(&low) && (high == 0 || high == low) {
            Self::Marker
        } else if is_decimal(f64::from_bits(value)) {
            Self::Decimal
        } else if is_text(value) {
            Self::Text
        } else if is_repeated {
            Self::RepeatedByte
        } else {
            Self::Plain
        }
    }
}

fn is_decimal(number: f64) -> bool {
    let digits = format!("{number:e}").chars().take_while(|&each| each != 'e').filter(char::is_ascii_digit).count();
    EVERYDAY.contains(&number.abs()) && digits <= MAX_DIGITS_OF_DECIMAL
}

/// Whether a value's significant bytes look like text, and like nothing else.
fn is_text(value: u64) -> bool {
    let bytes = &value.to_le_bytes()[..8 - value.leading_zeros() as usize / 8];
    match bytes.len() {
        // A real address has six bytes, and one in fifty of those is printable throughout, so these must be a word.
        6 => bytes[1..].iter().all(u8::is_ascii_lowercase) && bytes[0].is_ascii_alphabetic(),
        // A fraction repeats a printable byte or two, as 128/3 does in "UUUUUUE@". Only letters are taken for text.
        8 if EVERYDAY.contains(&f64::from_bits(value)) => bytes.iter().all(u8::is_ascii_alphabetic),
        5 | 7 | 8 => bytes.iter().all(|&byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()),
        _ => false,
    }
}

#[test]
fn addresses_and_numbers_are_neither_text_nor_fills() {
    let fraction = (128f64 / 3.0).to_bits();
    for plain in [0x5555_5556_4b30, 0x7f41_4243_4448, 0x40_4142, 0x4142_4344, 16, 0x0001_dead_beef, fraction] {
        assert_eq!(Pattern::of(plain), Pattern::Plain, "{plain:#x}");
    }
    for cents in 1..100_000 {
        assert_eq!(Pattern::of((f64::from(cents) / 100.0).to_bits()), Pattern::Decimal, "{cents}");
    }
    for text in [b"GET /ind", b"AAAAAAAA", b"hello\0\0\0", b"Server\0\0", b"33333333"] {
        assert_eq!(Pattern::of(u64::from_le_bytes(*text)), Pattern::Text);
    }
    let others = [0x5a5a_5a5a_5a5a_5a5a, 0xdead_beef, 0xdead_beef_dead_beef, 0x9c9c_9c9c_9c9c_9c9c].map(Pattern::of);
    assert_eq!(others, [Pattern::Fill(Fill::JemallocFreed), Pattern::Marker, Pattern::Marker, Pattern::RepeatedByte]);
}
