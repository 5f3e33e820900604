//! From an offset in a type to the field that source code would name.

use std::fmt::Write;

use super::{MAX_STEPS, Member, Type, TypeKind};

impl Type {
    /// The innermost scalar at an offset, and the path to it, such as `.slots[2].next`. The path of a scalar itself is
    /// empty. It ends early where members overlap, as at a union. Padding and offsets beyond the end give `None`.
    pub fn field_at(&self, mut offset: u64) -> Option<(String, Type)> {
        let (mut path, mut inner) = (String::new(), self.clone());
        for _ in 0..MAX_STEPS {
            match inner.kind() {
                TypeKind::Array(lengths) => {
                    let element = inner.target()?;
                    let size = element.size().filter(|&size| size > 0)?;
                    for (dimension, length) in lengths.iter().enumerate() {
                        let mut later = lengths[dimension + 1..].iter();
                        let stride = later.try_fold(size, |stride, &length| stride.checked_mul(length?))?;
                        let index = offset / stride;
                        if length.is_some_and(|length| index >= length) {
                            return None;
                        }
                        write!(path, "[{index}]").ok()?;
                        offset %= stride;
                    }
                    inner = element;
                }
                TypeKind::Struct { has_variants: false } if !inner.is_union() => {
                    let mut members = inner.members().into_iter().filter(|member| member.covers(offset));
                    let member = members.next()?;
                    if members.next().is_some() {
                        break;
                    }
                    // Nobody writes `lock._M_mutex`: the only member of a library's wrapper goes by the wrapper's name.
                    if !(is_reserved(&member.name) && inner.wrapped().is_some()) {
                        write!(path, ".{}", member.name).ok()?;
                    }
                    (offset, inner) = (offset - member.offset, member.of_type);
                }
                _ if inner.size().is_some_and(|size| offset >= size) => return None,
                _ => break,
            }
        }
        Some((path, inner))
    }
}

impl Member {
    fn covers(&self, offset: u64) -> bool {
        let Some(within) = offset.checked_sub(self.offset) else { return false };
        let size = self.bits.map(|(shift, width)| (u64::from(shift) + u64::from(width)).div_ceil(8));
        // A member of unknown size covers its first byte, and a flexible array at the end of a struct covers all the
        // rest.
        let is_open = within == 0 || matches!(self.of_type.kind(), TypeKind::Array(_));
        size.or_else(|| self.of_type.size()).map_or(is_open, |size| within < size) && self.of_type.holds_data()
    }
}

/// Whether a name starts with `__`, or with `_` and a capital. C and C++ reserve such names for their libraries.
fn is_reserved(name: &str) -> bool {
    matches!(name.as_bytes(), [b'_', b'_' | b'A'..=b'Z', ..])
}
