//! What a walk through glibc's heaps found: the first word of its bookkeeping that is damaged, and what a pointer that
//! it was asked to release leads to. None of this needs a recorder.

use serde::{Deserialize, Serialize};

use super::heap::Occupancy;
use super::instruction::Holder;
use super::recorded_call::RecordedCall;
use crate::model::ids::Tid;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeapDamage {
    /// The address of the first damaged word.
    pub word: u64,
    pub kind: DamagedWord,
    /// The chunk that the word belongs to. `None` if malloc has since moved the word to the head of a list, and no
    /// record tells where from.
    pub chunk: Option<HeapBlock>,
    /// The block that ends just before that chunk's header.
    pub before: Option<HeapBlock>,
    /// How the contents of the block before go on into the word, if they do.
    pub spill: Option<Spill>,
    /// The next header from which the heap is in order again. The damage ends before it.
    pub next_intact: Option<u64>,
    /// Whether anything but the size before it shows that a header belongs at the word.
    pub is_confirmed: bool,
    pub bearing: Bearing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DamagedWord {
    /// A chunk's size, with its flags.
    Size,
    /// The size of the unused rest of a heap.
    TopSize,
    /// The copy of a free chunk's size, in that chunk's last word.
    PreviousSize,
    /// A link of a chunk in a thread's cache.
    CacheLink,
    FastBinLink,
    /// A link of a chunk in one of the doubly linked bins.
    BinLink,
}

/// What ties the damage to the crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bearing {
    /// The thread died in the allocator.
    AllocatorFailed,
    /// The bad value was loaded from this address, between the word and the next intact header.
    HoldsBadValue(u64),
    /// The bad value was loaded from another part of that heap.
    Elsewhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spill {
    /// Text runs into the word. It has `before` bytes up to there, and `after` from there on, with its terminator.
    Text { before: u64, after: u64 },
    /// The word is like those before it, as in an array. So are those that follow, for `after` bytes in all.
    Series { after: u64 },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapBlock {
    /// The address that malloc gave the program.
    pub address: u64,
    /// How many bytes it has room for. `None` if its size is the damaged word.
    pub capacity: Option<u64>,
    pub is_free: bool,
    /// Its type, where a vtable or a pointer variable tells.
    pub type_name: Option<String>,
    /// The recorded blocks that have lain there, each with its size, allocation and release.
    pub recorded: Option<Occupancy>,
}

/// A call of `free`, `realloc` or `delete` in which the thread died, and whose pointer is no block in use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BadRelease {
    /// It is 0 where it is withheld, since it may be data that overwrote a pointer.
    pub pointer: u64,
    pub function: ReleaseFunction,
    pub pointee: Pointee,
    /// Where the caller had kept the pointer, the latest place first.
    pub holders: Vec<Holder>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseFunction {
    Free,
    Realloc,
    Delete,
    DeleteArray,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Pointee {
    /// A place `offset` bytes after the start of a block in use.
    Inside {
        block: HeapBlock,
        offset: u64,
    },
    FreeMemory,
    /// A thread's stack, with an address in the function whose frame it is, if that is still running.
    Stack {
        tid: Tid,
        code_address: Option<u64>,
        variable: Option<String>,
    },
    Global(String),
    /// A literal, or other read-only data, of the module with this name.
    Constant(String),
    Unmapped,
}

impl HeapBlock {
    /// The call that allocated the latest block here, if it is on record.
    pub fn allocated(&self) -> Option<&RecordedCall> {
        self.recorded.as_ref()?.blocks.first()?.allocated.as_ref()
    }

    /// The size that the program asked for, if that is on record.
    pub fn size(&self) -> Option<u64> {
        self.recorded.as_ref()?.blocks.first()?.size
    }

    fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.recorded.iter().flat_map(Occupancy::calls).flat_map(RecordedCall::code_addresses)
    }
}

impl HeapDamage {
    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.chunk.iter().chain(&self.before).flat_map(HeapBlock::code_addresses)
    }
}

impl BadRelease {
    pub(super) fn code_addresses(&self) -> Vec<u64> {
        let mut addresses: Vec<u64> = self.holders.iter().map(|holder| holder.code_address).collect();
        match &self.pointee {
            Pointee::Inside { block, .. } => addresses.extend(block.code_addresses()),
            Pointee::Stack { code_address, .. } => addresses.extend(code_address),
            Pointee::FreeMemory | Pointee::Global(_) | Pointee::Constant(_) | Pointee::Unmapped => {}
        }
        addresses
    }

    /// A pointer that leads nowhere may be any bytes of the process.
    pub(super) fn forget_wild_pointer(&mut self) {
        if matches!(self.pointee, Pointee::Unmapped) {
            self.pointer = 0;
        }
    }
}
