//! How the crashed thread came to the faulting address, and what lies beside that address.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The access that faulted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub address: u64,
    /// The pointer to which the code added an offset or an index to get the address, if the instruction was read.
    pub pointer: Option<u64>,
    /// Whether that pointer itself leads to mapped memory.
    pub is_indexed: bool,
    /// Whether the pointer was loaded from a global or the heap, or was returned by a call, with no loop in between.
    pub has_known_source: bool,
    /// Whether neither the faulting instruction nor any of the nearest calls that led to it is in a loop.
    pub is_outside_loops: bool,
    pub is_jump: bool,
    pub is_near_stack_pointer: bool,
    /// The nearest mapping on each side, if it can hold a buffer.
    pub neighbours: Vec<Neighbour>,
}

/// Live memory beside an address.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Neighbour {
    pub range: Range<u64>,
    /// Whether a register, or a word near where the bad pointer was kept, points into it.
    pub is_pointed_to: bool,
}
