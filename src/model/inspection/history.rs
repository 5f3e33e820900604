//! The few entries of the recorder's history that bear on this crash or hang.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::ids::InnerTid;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryFacts {
    pub freed_memory: Option<FreedMemory>,
    /// Where the exception that ended the program was first thrown.
    pub throw: Option<RecordedCall>,
    /// The failed call whose result fits the fault, and then the one that made it fail, if any.
    pub failures: Vec<Failure>,
    pub withdrawal: Option<Withdrawal>,
}

/// A call that the program made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordedCall {
    pub tid: InnerTid,
    /// When the call was made. A hot loop does not read the clock at every call, and gets the latest earlier reading.
    pub ticks: u64,
    /// The entry of the function that made the call, if it did so by a tail call and so left no return address.
    pub tail_caller: Option<u64>,
    /// An address in the call instruction.
    pub code_address: u64,
    /// An address in each of the traced functions that were running, innermost first.
    pub open_calls: Vec<u64>,
}

/// The heap blocks that have occupied the memory that the crashed thread used.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FreedMemory {
    pub usage: Usage,
    pub address: u64,
    /// The blocks, latest first. Only the latest can still be in use.
    pub blocks: Vec<Block>,
    /// Whether the allocator's own bookkeeping shows that the memory is free.
    pub is_confirmed: bool,
    /// The string at the start of the latest block, if that block is in use. It is empty where values are withheld.
    pub text: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Usage {
    /// The thread was releasing the block.
    Release,
    /// The address is the one that faulted.
    Access,
    /// The faulting instruction's bad operand was loaded from the address.
    Load,
    /// The address holds the bad pointer, and nothing shows that it was loaded from there.
    Match,
    /// The allocator keeps a link at the address, and some code wrote over it after the release.
    Overwrite,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Block {
    pub address: u64,
    /// The size in bytes. It is `None`, like `allocated`, if the allocation is too old to be on record.
    pub size: Option<u64>,
    pub allocated: Option<RecordedCall>,
    pub released: Option<Release>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub call: RecordedCall,
    pub by: Releaser,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Releaser {
    Free,
    Delete,
    Realloc,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub call: RecordedCall,
    pub function: String,
    /// The path, or the name that was looked up.
    pub subject: Option<String>,
    /// How many bytes were asked for.
    pub size: Option<u64>,
    pub errno: Option<i32>,
}

/// The call that took away the memory at which the thread faulted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withdrawal {
    pub call: RecordedCall,
    pub function: String,
    pub loss: Loss,
    /// The library that was closed, or the file that was truncated.
    pub path: Option<String>,
    pub address: u64,
    pub mapped: Option<RecordedCall>,
    /// False if the call may have been about another file, or the address be wild by chance.
    pub is_sure: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    Unmapped(Range<u64>),
    Unloaded,
    /// The file was given this length.
    Truncated(u64),
}

impl RecordedCall {
    /// An address in the function that made the call, and in each of its known callers.
    pub fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.open_calls.iter().copied().chain(self.tail_caller).chain([self.code_address])
    }
}

impl HistoryFacts {
    fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        let blocks = self.freed_memory.iter().flat_map(|memory| &memory.blocks);
        let releases = blocks.clone().filter_map(|block| Some(&block.released.as_ref()?.call));
        (blocks.flat_map(|block| &block.allocated).chain(releases).chain(&self.throw))
            .chain(self.failures.iter().map(|failure| &failure.call))
            .chain(self.withdrawal.iter().flat_map(|each| each.mapped.iter().chain([&each.call])))
    }

    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        self.calls().flat_map(RecordedCall::code_addresses)
    }

    /// Every text that was copied from the process's memory.
    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        (self.freed_memory.iter_mut().flat_map(|memory| &mut memory.text))
            .chain(self.failures.iter_mut().flat_map(|failure| &mut failure.subject))
            .chain(self.withdrawal.iter_mut().flat_map(|withdrawal| &mut withdrawal.path))
    }

    /// Drops the text that came from the process's memory. The paths of libraries and mapped files stay, since the list
    /// of mappings is no secret.
    pub(super) fn forget_values(&mut self) {
        self.freed_memory.iter_mut().flat_map(|memory| &mut memory.text).for_each(String::clear);
        self.failures.iter_mut().for_each(|failure| failure.subject = None);
    }
}
