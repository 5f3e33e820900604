//! Reads whole pages from memory that is slow to reach, so that unwinding does not ask word by word.

use std::borrow::Cow;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{Fault, FaultCause, Memory, PAGE};
use crate::base::lock::lock;

/// Memory with a cache of its pages. `read` gives the bytes up to the first that is missing. The process must stay
/// stopped while this is used.
pub struct Paged<Read> {
    read: Read,
    pages: Mutex<FxHashMap<u64, Vec<u8>>>,
}

impl<Read: Fn(u64, usize) -> Vec<u8> + Sync> Paged<Read> {
    pub fn new(read: Read) -> Self {
        Self { read, pages: Mutex::default() }
    }
}

impl<Read: Fn(u64, usize) -> Vec<u8> + Sync> Memory for Paged<Read> {
    fn read_some(&self, address: u64, length: usize) -> Result<Cow<'_, [u8]>, Fault> {
        /// The most that one large read fetches, so that the bytes stay in the CPU's cache until they are decoded.
        const MAX_BULK: usize = 256 << 10;
        let mut bytes = if length > PAGE as usize { (self.read)(address, length.min(MAX_BULK)) } else { Vec::new() };
        if bytes.is_empty() {
            let mut pages = lock(&self.pages);
            let page = pages.entry(address / PAGE).or_insert_with(|| (self.read)(address & !(PAGE - 1), PAGE as usize));
            bytes = page.iter().skip((address % PAGE) as usize).take(length).copied().collect();
        }
        if bytes.is_empty() { Err(Fault { address, cause: FaultCause::Absent }) } else { Ok(bytes.into()) }
    }
}
