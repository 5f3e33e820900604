//! Spells a number of things.

pub use indicatif::HumanCount;

/// Spells a number with its noun, such as `1 thread` or `12,345 threads`.
pub fn count_of(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}
