//! Reads constants, such as the names of types, which a core leaves out.
//!
//! The process's memory is filled in only from files that a build id has verified, and conda's Python has none. Its
//! file is good enough here, since a wrong one fails the check of `PyCode_Type`'s name before anything else is read.

use std::ops::Range;
use std::sync::Arc;

use crate::base::bytes::Fields;
use crate::read::image::{Binary, Image};
use crate::read::target::{Memory, find_range};

struct LoadedFile {
    range: Range<u64>,
    bias: u64,
    binary: Arc<Binary>,
}

#[derive(Default)]
pub struct Constants(Vec<LoadedFile>);

impl Constants {
    pub fn of(image: &Image) -> Self {
        let files = image.modules().iter().filter_map(|module| {
            Some(LoadedFile {
                range: module.identity.range.clone(),
                bias: module.identity.bias,
                binary: module.binary()?.clone(),
            })
        });
        Self(files.collect())
    }

    fn in_file(&self, address: u64) -> Option<&[u8]> {
        let file = find_range(&self.0, address, |file| &file.range)?;
        file.binary.constant_bytes(address.wrapping_sub(file.bias))
    }

    pub fn int(&self, memory: &dyn Memory, address: u64) -> Option<u32> {
        memory.read_as(address).ok().or_else(|| self.in_file(address)?.u32_at(0))
    }

    pub fn c_string(&self, memory: &dyn Memory, address: u64, limit: usize) -> Option<Vec<u8>> {
        let from_file = || self.in_file(address).map(|bytes| bytes[..bytes.len().min(limit)].until_nul().into());
        memory.read_c_string(address, limit).ok().or_else(from_file)
    }
}
