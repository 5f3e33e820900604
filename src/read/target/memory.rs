//! Reading a process's memory, where any byte may be missing.

use std::borrow::Cow;
use std::fmt::{self, Display};

use zerocopy::FromBytes;

use crate::base::bytes::Fields;
pub use crate::base::platform::PAGE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    pub address: u64,
    pub cause: FaultCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultCause {
    /// The input has no such memory. It was unmapped, or left out without a record.
    Absent,
    NotSaved,
    Cut,
}

impl Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.cause {
            FaultCause::Absent => "is not mapped, or was not saved",
            FaultCause::NotSaved => "was not saved",
            FaultCause::Cut => "is in the part of the core that is cut off",
        };
        write!(formatter, "the memory at {:#x} {cause}", self.address)
    }
}

pub trait Memory: Sync {
    /// Between one and `length` bytes from `address` on, for a `length` above zero.
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault>;

    fn read(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        let mut bytes = Cow::<[u8]>::default();
        while bytes.len() < length {
            let next = self.read_some(address.wrapping_add(bytes.len() as u64), length - bytes.len())?;
            if bytes.is_empty() {
                bytes = next;
            } else {
                bytes.to_mut().extend_from_slice(&next);
            }
        }
        Ok(bytes)
    }

    fn read_u64(&self, address: u64) -> Result<u64, Fault> {
        self.read(address, 8)?.u64_at(0).ok_or(Fault { address, cause: FaultCause::Absent })
    }

    /// A NUL-terminated string, cut at `limit` bytes.
    fn read_c_string(&self, address: u64, limit: usize) -> Result<Vec<u8>, Fault> {
        let mut string = Vec::new();
        while string.len() < limit {
            let next = self.read_some(address.wrapping_add(string.len() as u64), (limit - string.len()).min(256))?;
            string.extend_from_slice(next.until_nul());
            if next.contains(&0) {
                break;
            }
        }
        Ok(string)
    }
}

impl dyn Memory + '_ {
    /// The `#[repr(C)]` struct at `address`.
    pub fn read_as<T: FromBytes>(&self, address: u64) -> Result<T, Fault> {
        let bytes = self.read(address, size_of::<T>())?;
        T::read_from_bytes(&bytes).map_err(|_| Fault { address, cause: FaultCause::Absent })
    }
}
