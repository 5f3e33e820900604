//! The dynamic linker's list of loaded modules.

use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashSet;

use crate::base::bytes::{Fields, word_pairs};
use crate::read::target::Memory;

const DT_DEBUG: u64 = 21;
const MAX_DYNAMIC_SIZE: u64 = 1 << 14;
const MAX_MODULES: usize = 1 << 16;

pub struct Entry {
    /// The address of the module's `struct link_map`.
    pub address: u64,
    pub bias: u64,
    pub path: PathBuf,
    pub dynamic: u64,
}

/// The modules in the order of loading, as far as the list can be read. `dynamic` is the program's dynamic section, at
/// its runtime address.
pub fn read(memory: &dyn Memory, dynamic: Range<u64>) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut seen = FxHashSet::default();
    let mut next = first_link(memory, dynamic);
    while let Some(address) = next.filter(|&address| seen.len() < MAX_MODULES && seen.insert(address)) {
        let Ok(link) = memory.read(address, 32) else { break };
        let path = link.u64_at(8).and_then(|name| memory.read_c_string(name, libc::PATH_MAX as usize).ok());
        let path = path.unwrap_or_default().c_path();
        entries.extend(link.u64_at(0).zip(link.u64_at(16)).map(|(bias, dynamic)| Entry {
            address,
            bias,
            path,
            dynamic,
        }));
        next = link.u64_at(24);
    }
    entries
}

fn first_link(memory: &dyn Memory, dynamic: Range<u64>) -> Option<u64> {
    let tags =
        memory.read(dynamic.start, dynamic.end.wrapping_sub(dynamic.start).min(MAX_DYNAMIC_SIZE) as usize).ok()?;
    let (_, r_debug) = word_pairs(&tags).find(|&(tag, _)| tag == DT_DEBUG)?;
    memory.read_u64(r_debug.wrapping_add(8)).ok()
}
