//! What the heap's history and the allocator say of the addresses that bear on a crash.

use serde::{Deserialize, Serialize};

use super::access::Neighbour;
use super::recorded_call::RecordedCall;
use crate::base::lenient::{self, Fallback};

/// The recorder rounds the size of a block down from this one on, to its top ten bits.
pub const ROUNDED_SIZE: u64 = 0x8000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapFacts {
    /// Whether the crashed thread was running the allocator's code.
    pub is_inside_allocator: bool,
    /// The ticks from which every allocation is on record. `None` if some code allocates unseen.
    pub is_whole_since: Option<u64>,
    /// The block that the crashed thread was releasing, as it was before that call.
    pub releasing: Option<Occupancy>,
    /// The memory at the faulting address.
    pub accessed: Option<Occupancy>,
    /// The memory from which the faulting instruction's bad operand was loaded, the latest load first.
    pub loads: Vec<Load>,
    /// Where the code does not tell where the bad pointer came from: the words of the heap that are equal to it.
    pub copies: Vec<PointerCopy>,
    /// For a death within glibc's allocator: the free chunks whose links lead nowhere.
    pub broken_links: Vec<BrokenLink>,
}

/// One address, and the blocks that have held it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Occupancy {
    pub address: u64,
    /// The blocks, latest first. Only the latest can still be in use.
    pub blocks: Vec<Block>,
    /// Whether there were too many blocks to list, and one that is left out fits the pointer as well as any.
    pub has_more_blocks: bool,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub allocator_says: AllocatorSays,
    /// The crashed thread's pointer variable that has a member at the address.
    pub pointer: Option<TypedPointer>,
    /// The string that the latest block holds from its first byte to the address, if that block is in use. It is empty
    /// where values are withheld.
    pub text: Option<String>,
    /// Whether that string ends at the block's last byte, as a copy of a string does.
    pub text_fills_block: bool,
    /// Whether the function that allocated the latest block has a pointer to a type of just that size, in which the
    /// member at the address is no pointer.
    pub is_plain_data: bool,
}

/// What the allocator's own bookkeeping says of the latest block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocatorSays {
    /// coretrace cannot read this allocator.
    #[default]
    Unknown,
    Free,
    InUse,
    /// The block's header has been written over.
    Damaged,
}

impl Fallback for AllocatorSays {
    const FALLBACK: Self = Self::Unknown;
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TypedPointer {
    pub address: u64,
    /// The size in bytes of the type that it points to.
    pub size: u64,
    pub starts_with_text: bool,
    /// Whether the type has virtual functions, so that the object may be of a larger class.
    pub is_polymorphic: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Block {
    pub address: u64,
    /// The size in bytes. It is `None`, like `allocated`, if the allocation is too old to be on record.
    pub size: Option<u64>,
    pub allocated: Option<RecordedCall>,
    pub released: Option<Release>,
    /// How many earlier blocks at this address were allocated and released by the same calls. They are not listed.
    #[serde(default)]
    pub repeats: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Release {
    pub call: RecordedCall,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub by: Releaser,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Releaser {
    Free,
    Delete,
    Realloc,
}

impl Fallback for Releaser {
    const FALLBACK: Self = Self::Free;
}

/// One load on the bad operand's way to the faulting instruction.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub memory: Occupancy,
    /// The instruction that made the load.
    pub code_address: u64,
    /// The pointer to which the load added an index, if it did.
    pub indexed_from: Option<u64>,
    /// What the load's base register held, if the load has no index register.
    pub base: Option<u64>,
    /// Whether a loop moves that register by a fixed step, and one step earlier the load was in another block in use.
    pub may_step_from_live_block: bool,
    /// Whether the pointer that the load started from leads to another block, which is in use.
    pub starts_in_live_block: bool,
    /// Whether the loaded value is a link that the allocator wrote when the block was released.
    pub got_allocators_link: bool,
    #[serde(deserialize_with = "lenient::or_fallback")]
    pub route: Route,
}

/// What lies between a load and the instruction at which the load's function is on the crashed stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Straight,
    /// A loop, which may have run for any time, and no call.
    ThroughLoop,
    /// Calls, or code that could not be followed.
    #[default]
    Unknown,
}

impl Fallback for Route {
    const FALLBACK: Self = Self::Unknown;
}

/// A word of the heap that is equal to the bad pointer.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PointerCopy {
    pub memory: Occupancy,
    /// Whether a block that is in use holds a pointer to the word's block, or a variable points to the word itself.
    pub is_linked_to: bool,
    /// Whether the bad pointer's variable points to a type of the block's size, as in a linked list.
    pub has_pointers_size: bool,
}

/// A link of a free chunk that leads nowhere, though the chunk's header is intact.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokenLink {
    pub memory: Occupancy,
    /// The nearest block in use on each side.
    pub neighbours: Vec<Neighbour>,
}

impl Occupancy {
    /// The release of the latest block, if that block is not in use.
    pub fn release(&self) -> Option<&Release> {
        self.blocks.first()?.released.as_ref()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        self.blocks.iter().flat_map(|block| block.allocated.iter().chain(block.released.iter().map(|each| &each.call)))
    }
}

impl HeapFacts {
    pub(super) fn calls(&self) -> impl Iterator<Item = &RecordedCall> {
        (self.releasing.iter().chain(&self.accessed))
            .chain(self.loads.iter().map(|load| &load.memory))
            .chain(self.copies.iter().map(|copy| &copy.memory))
            .chain(self.broken_links.iter().map(|link| &link.memory))
            .flat_map(Occupancy::calls)
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        (self.releasing.iter_mut().chain(&mut self.accessed))
            .chain(self.loads.iter_mut().map(|load| &mut load.memory))
            .chain(self.copies.iter_mut().map(|copy| &mut copy.memory))
            .chain(self.broken_links.iter_mut().map(|link| &mut link.memory))
            .flat_map(|memory| &mut memory.text)
    }
}

/// What the crashed thread did with a freed block.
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
