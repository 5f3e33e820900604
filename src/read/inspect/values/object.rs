//! A typed piece of the process's state, whose bytes may be in memory, gathered from registers, or lost.

use std::rc::Rc;

use crate::base::bytes::Fields;
use crate::model::values::Content;
use crate::read::image::{Member, Type};
use crate::read::target::Memory;

/// Why a byte is not known.
#[derive(Debug, Clone, Copy)]
pub enum Absence {
    OptimisedOut,
    Unavailable,
}

pub type Known<T> = Result<T, Absence>;

impl From<Known<String>> for Content {
    fn from(text: Known<String>) -> Self {
        match text {
            Ok(text) => Self::Known(text),
            Err(Absence::OptimisedOut) => Self::OptimisedOut,
            Err(Absence::Unavailable) => Self::Unavailable,
        }
    }
}

#[derive(Clone)]
pub enum Storage {
    Memory(u64),
    /// Bytes that were collected from registers, constants or pieces. Any part of the object beyond them is optimised
    /// out.
    Gathered(Rc<[Known<u8>]>),
    Absent(Absence),
}

#[derive(Clone)]
pub struct Object {
    storage: Storage,
    /// Where in the storage it starts.
    offset: u64,
    /// For a bit field: how far it is shifted, and its width.
    bits: Option<(u32, u32)>,
    pub of_type: Type,
}

impl Object {
    pub fn new(storage: Storage, of_type: Type) -> Self {
        Self { storage, offset: 0, bits: None, of_type }
    }

    pub fn at(address: u64, of_type: Type) -> Self {
        Self::new(Storage::Memory(address), of_type)
    }

    /// `None` unless it is in memory.
    pub fn address(&self) -> Option<u64> {
        let Storage::Memory(base) = self.storage else { return None };
        Some(base.wrapping_add(self.offset))
    }

    pub fn part(&self, offset: u64, of_type: Type) -> Self {
        Self { storage: self.storage.clone(), offset: self.offset.wrapping_add(offset), bits: None, of_type }
    }

    pub fn member(&self, member: Member) -> Self {
        Self { bits: member.bits, ..self.part(member.offset, member.of_type) }
    }

    pub fn bytes(&self, memory: &dyn Memory, offset: u64, length: usize) -> Known<Vec<u8>> {
        let start = self.offset.wrapping_add(offset);
        match &self.storage {
            Storage::Memory(base) => {
                memory.read(base.wrapping_add(start), length).map(Vec::from).or(Err(Absence::Unavailable))
            }
            Storage::Gathered(bytes) => {
                let wanted = bytes.get(start as usize..).and_then(|rest| rest.get(..length));
                wanted.ok_or(Absence::OptimisedOut)?.iter().copied().collect()
            }
            Storage::Absent(absence) => Err(*absence),
        }
    }

    /// Up to `limit` bytes, as far as they are known, and whether a NUL ended them. Fails if the first is not known.
    pub fn bytes_until_nul(&self, memory: &dyn Memory, limit: usize) -> Known<(Vec<u8>, bool)> {
        const STEP: usize = 64;
        let mut text = Vec::new();
        while text.len() < limit {
            let read = |length| self.bytes(memory, text.len() as u64, length);
            let next = match read(STEP.min(limit - text.len())).or_else(|_| read(1)) {
                Ok(next) => next,
                Err(absence) if text.is_empty() => return Err(absence),
                Err(_) => break,
            };
            text.extend(next.until_nul());
            if next.contains(&0) {
                return Ok((text, true));
            }
        }
        Ok((text, false))
    }

    pub fn word(&self, memory: &dyn Memory, offset: u64) -> Known<u64> {
        Ok(little_endian(&self.bytes(memory, offset, 8)?) as u64)
    }

    /// The object's value as an integer, extended to 128 bits.
    pub fn number(&self, memory: &dyn Memory, is_signed: bool) -> Known<u128> {
        let whole = || Some((0, u32::try_from(self.of_type.size()?).ok()?.checked_mul(8)?));
        let fits = |&(shift, width): &(u32, u32)| width > 0 && shift.saturating_add(width) <= 128;
        let (shift, width) = self.bits.or_else(whole).filter(fits).ok_or(Absence::Unavailable)?;
        let top = little_endian(&self.bytes(memory, 0, (shift + width).div_ceil(8) as usize)?) << (128 - shift - width);
        Ok(if is_signed { (top as i128 >> (128 - width)) as u128 } else { top >> (128 - width) })
    }

    /// Why nothing of it is known, if that is so. Of memory, only the first byte is tried.
    pub fn absence(&self, memory: &dyn Memory) -> Option<Absence> {
        let has_any = |bytes: &[Known<u8>]| {
            let size = self.of_type.size().unwrap_or(1) as usize;
            bytes.iter().skip(self.offset as usize).take(size).any(Result::is_ok)
        };
        match &self.storage {
            Storage::Gathered(bytes) if has_any(bytes) => None,
            _ => self.bytes(memory, 0, 1).err(),
        }
    }
}

pub fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |high, &byte| high << 8 | u128::from(byte))
}
