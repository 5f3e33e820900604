//! A plan's bytes, with the places in them that depend on where the plan and its module are mapped.

use zerocopy::{Immutable, IntoBytes};

use crate::format::patch_plan::Table;

/// Each list holds offsets in `bytes`, which the preloaded library adjusts.
#[derive(Default)]
pub struct Linked {
    pub bytes: Vec<u8>,
    /// 32-bit distances from the plan to the module.
    pub distances: Vec<u32>,
    /// 64-bit addresses in the module.
    pub module_addresses: Vec<u32>,
    /// 64-bit addresses in the plan.
    pub own_addresses: Vec<u32>,
}

impl Linked {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn align(&mut self) {
        self.bytes.resize(self.len().next_multiple_of(8), 0);
    }

    pub fn put_table<T: IntoBytes + Immutable>(&mut self, entries: &[T]) -> Table {
        self.align();
        let table = Table { offset: self.len() as u32, count: entries.len() as u32 };
        self.put(entries.as_bytes());
        table
    }

    /// Writes the distance to `target` in the module from the plan's offset `from`.
    pub fn put_distance(&mut self, target: u64, from: usize) {
        self.distances.push(self.len() as u32);
        self.put(&(target as u32).wrapping_sub(from as u32).to_le_bytes());
    }

    pub fn put_module_address(&mut self, address: u64) {
        self.module_addresses.push(self.len() as u32);
        self.put(&address.to_le_bytes());
    }

    pub fn put_own_address(&mut self, offset: usize) {
        self.own_addresses.push(self.len() as u32);
        self.put(&(offset as u64).to_le_bytes());
    }

    /// Takes back everything from this offset on.
    pub fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        for offsets in [&mut self.distances, &mut self.module_addresses, &mut self.own_addresses] {
            offsets.truncate(offsets.partition_point(|&offset| (offset as usize) < length));
        }
    }
}
