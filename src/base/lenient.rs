//! Lets a stored field hold a variant that a later release added. Name one of these functions in `deserialize_with`.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// A type with a value that claims the least, and so can stand in for one that cannot be understood.
pub trait Fallback {
    const FALLBACK: Self;
}

impl<T> Fallback for Option<T> {
    const FALLBACK: Self = None;
}

impl<T> Fallback for Vec<T> {
    const FALLBACK: Self = Vec::new();
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored<T> {
    Known(T),
    Unknown(IgnoredAny),
}

impl<T> Stored<T> {
    fn known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown(_) => None,
        }
    }
}

pub fn or_fallback<'de, T: Deserialize<'de> + Fallback, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    Ok(Stored::deserialize(from)?.known().unwrap_or(T::FALLBACK))
}

/// Reads a list, and leaves out the items that cannot be understood.
pub fn known_items<'de, T: Deserialize<'de>, Items: FromIterator<T>, D: Deserializer<'de>>(
    from: D,
) -> Result<Items, D::Error> {
    Ok(Vec::<Stored<T>>::deserialize(from)?.into_iter().filter_map(Stored::known).collect())
}
