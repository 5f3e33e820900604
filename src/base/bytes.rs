//! Little-endian fields of a record that may be shorter than it should be.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub trait Fields {
    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]>;
    /// The bytes before the first NUL.
    fn until_nul(&self) -> &[u8];

    fn u16_at(&self, offset: usize) -> Option<u16> {
        self.array_at(offset).map(u16::from_le_bytes)
    }

    fn u32_at(&self, offset: usize) -> Option<u32> {
        self.array_at(offset).map(u32::from_le_bytes)
    }

    fn i32_at(&self, offset: usize) -> Option<i32> {
        self.array_at(offset).map(i32::from_le_bytes)
    }

    fn u64_at(&self, offset: usize) -> Option<u64> {
        self.array_at(offset).map(u64::from_le_bytes)
    }

    fn c_text(&self) -> String {
        String::from_utf8_lossy(self.until_nul()).into_owned()
    }

    fn c_path(&self) -> PathBuf {
        OsStr::from_bytes(self.until_nul()).into()
    }
}

impl Fields for [u8] {
    fn array_at<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.get(offset..)?.first_chunk().copied()
    }

    fn until_nul(&self) -> &[u8] {
        self.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// As much of a part as `bytes` hold, which is all that a cut file has of it.
pub fn present_part(bytes: &[u8], offset: u64, length: u64) -> &[u8] {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    &rest[..rest.len().min(length as usize)]
}

pub fn words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

#[inline]
pub fn word_pairs(bytes: &[u8]) -> impl ExactSizeIterator<Item = (u64, u64)> {
    bytes.as_chunks().0.iter().map(|pair| u128::from_le_bytes(*pair)).map(|pair| (pair as u64, (pair >> 64) as u64))
}
