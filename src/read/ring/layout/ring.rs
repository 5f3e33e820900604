//! `[ring]`: one ring's buffer, cursor and owner.

use super::field::{Field, Holder, Number, Scope, elements_of};
use super::file::{Checked, CursorKind, CursorPlace, FieldKey, Spec, mistake};
use super::rings::Finder;
use super::shape::{Count, Elements, Shape};
use crate::base::limits::MAX_RING_SIZE;
use crate::read::image::Type;
use crate::read::ring::slots::Ring;
use crate::read::target::Fault;

pub struct RingReader {
    buffer: Option<Field>,
    entries: Elements,
    pub entry_size: u64,
    capacity: Option<Number>,
    cursor: Field,
    cursor_is: CursorKind,
    cursor_at: CursorPlace,
    wrapped: Option<Field>,
    pub thread: Option<Field>,
    pub thread_name: Option<Field>,
}

pub enum Trouble {
    Unreadable(Fault),
    Impossible(String),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault)
    }
}

impl RingReader {
    pub fn new(scope: Scope, spec: &Spec, finder: &Finder) -> Checked<Self> {
        let (ring, of_type) = (spec.ring.get_ref(), finder.ring_type.as_ref());
        let buffer = ring.buffer.as_ref().map(|key| scope.field(key, of_type)).transpose()?;
        let entries = elements_of(buffer.as_ref().map_or(finder.shape(), |buffer| &buffer.shape)).ok_or_else(|| {
            match &ring.buffer {
                Some(key) => mistake(key, "this field must be an array, a vector or a pointer"),
                None => {
                    mistake(&spec.ring, "[ring] needs a `buffer`, since the symbol of [rings] is no array of entries")
                }
            }
        })?;
        let entry_size = spec.entry.get_ref().size.or_else(|| entries.of_type.as_ref()?.size());
        let entry_size = entry_size.filter(|size| (1..=MAX_RING_SIZE).contains(size));
        if ring.capacity.is_none() && matches!(entries.count, Count::Unknown) {
            return Err(mistake(&spec.ring, "the length of the buffer is unknown, so [ring] needs a `capacity`"));
        }
        let number = |key: &Option<FieldKey>| key.as_ref().map(|key| scope.whole_number(key, of_type)).transpose();
        Ok(Self {
            entry_size: entry_size
                .ok_or_else(|| mistake(&spec.entry, "the size of an entry is unknown, so [entry] needs a `size`"))?,
            capacity: ring.capacity.as_ref().map(|key| scope.number(key, of_type)).transpose()?,
            cursor: scope.whole_number(&ring.cursor, of_type)?,
            cursor_is: ring.cursor_is,
            cursor_at: ring.cursor_at,
            wrapped: number(&ring.wrapped)?,
            thread: number(&ring.thread)?,
            thread_name: ring.thread_name.as_ref().map(|key| scope.value(key, of_type)).transpose()?,
            buffer,
            entries,
        })
    }

    pub fn entry_type(&self) -> Option<&Type> {
        self.entries.of_type.as_ref()
    }

    fn cursor_width(&self) -> u32 {
        if let Shape::Integer(integer) = &self.cursor.shape { integer.width.min(64) } else { 64 }
    }

    /// Reads a ring's buffer, size and cursor. `None` for a ring that has no buffer yet.
    pub fn read(&self, ring: Holder) -> Result<Option<Ring>, Trouble> {
        let Some(buffer) = self.buffer.as_ref().map_or(Ok(Some(ring.address)), |field| field.address(ring))? else {
            return Ok(None);
        };
        let (start, length) = self.entries.read(ring.memory, buffer, self.entry_size)?;
        let wanted = self.capacity.as_ref().map(|capacity| capacity.read(ring)).transpose()?;
        let (capacity, cursor) = (wanted.or(length).unwrap_or(0), self.cursor.whole_number(ring)?);
        if start == 0 || capacity == 0 || self.cursor_is == CursorKind::Pointer && cursor == 0 {
            return Ok(None);
        }
        let impossible = || {
            Trouble::Impossible(format!(
                "its buffer at {start:#x} has {capacity} entries, and its cursor is {cursor:#x}"
            ))
        };
        let size =
            capacity.checked_mul(self.entry_size).filter(|&size| size <= MAX_RING_SIZE).ok_or_else(impossible)?;
        let entry_size = i128::from(self.entry_size);
        let slot = match self.cursor_is {
            CursorKind::Pointer => {
                Some(cursor - i128::from(start)).filter(|bytes| bytes % entry_size == 0).ok_or_else(impossible)?
                    / entry_size
            }
            CursorKind::Index => cursor,
            // A signed count that overflowed is read as unsigned. But if it names the newest entry, -1 means that there
            // is none yet.
            CursorKind::Count if cursor == -1 && self.cursor_at == CursorPlace::Newest => cursor,
            CursorKind::Count => cursor.rem_euclid(1 << self.cursor_width()),
        };
        let next = u64::try_from(slot + i128::from(self.cursor_at == CursorPlace::Newest)).map_err(|_| impossible())?;
        // An array of one may stand for a longer one, and a vector may still be growing to its capacity.
        let shorter = length.filter(|&length| length < capacity);
        let is_too_short = match self.entries.count {
            Count::Fixed(_) => shorter > Some(1),
            _ => shorter.is_some_and(|length| length < next),
        };
        if is_too_short || next > capacity && self.cursor_is != CursorKind::Count {
            return Err(impossible());
        }
        let is_growing = shorter.is_some() && !matches!(self.entries.count, Count::Fixed(_));
        // A narrow count starts over, so it tells no more than an index does.
        let is_wide = self.cursor_width() >= 32;
        let has_wrapped = match &self.wrapped {
            _ if next >= capacity => true,
            _ if is_growing => false,
            Some(flag) => flag.whole_number(ring)? != 0,
            None if self.cursor_is == CursorKind::Count && is_wide => false,
            None => {
                let last = ring.memory.read(start.wrapping_add(size - self.entry_size), self.entry_size as usize)?;
                last.iter().any(|&byte| byte != 0)
            }
        };
        Ok(Some(Ring {
            address: start,
            size,
            cursor: next % capacity * self.entry_size,
            has_wrapped,
            unsure: self.entry_size,
        }))
    }
}
