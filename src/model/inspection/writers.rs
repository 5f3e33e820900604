//! The code that can write to the memory which a bad value came from. All of it is read from the program's instructions,
//! so it says what a function can do. Only the timeline says which functions ran.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::heap_damage::Spill;
use super::instruction::Stored;
use super::recorded_call::RecordedCall;
use super::waits::Variable;
use crate::model::ids::Tid;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Writers {
    pub field: Option<FieldWriters>,
    pub overrun: Option<Overrun>,
    pub shared: Vec<SharedObject>,
}

/// One write, as an address in the instruction that makes it and then in each call that leads there. The last is in the
/// function that knows what the memory is.
pub type WriteSite = Vec<u64>;

/// The functions that store to the field, in any object of its type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldWriters {
    /// The word that held the bad value.
    pub address: u64,
    /// The type and its member, such as `server::config`. `None` for a global that is no member.
    pub member: Option<String>,
    /// Whether it is the link of a list or a tree, where null marks every end.
    pub is_link: bool,
    /// The allocation of the block that holds the word, if that is on record.
    pub allocated: Option<RecordedCall>,
    pub writers: Vec<FieldWriter>,
}

/// What one function does to the field.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FieldWriter {
    /// The store that says most about the bad value.
    pub site: WriteSite,
    pub stored: Stored,
    /// Whether it also stores values of another kind there.
    pub has_other_stores: bool,
    /// Whether it stores to an object that it has just allocated, or constructs.
    pub is_initialiser: bool,
    /// Whether every path through the function leaves the bad value there.
    pub always_leaves_it: bool,
    /// Whether every path through it stores a new block or another constant, neither of which is the bad value.
    pub always_sets_it: bool,
    /// A thread that is in the function, at a place where its last store to the field must be of the bad value.
    pub passed_by: Option<Tid>,
    /// The functions that it calls only on paths which leave the bad value there.
    pub proving_callees: Vec<u64>,
    /// The latest allocation or release that it made on such a path.
    pub proving_call: Option<RecordedCall>,
}

/// Memory whose contents run on past its end, and the code that fills it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrun {
    /// `None` if the memory is the block before a damaged header of the heap.
    pub array: Option<OverrunArray>,
    /// For each function that writes there with no constant bound, one such write.
    pub fillers: Vec<WriteSite>,
    /// Whether they may fill another block, since the calls that allocated this one cannot be told from others.
    pub may_fill_others: bool,
}

/// An array that lies before the bad value, in the same struct or among the globals.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OverrunArray {
    /// Such as `banner` or `user::name`.
    pub name: String,
    pub is_global: bool,
    pub range: Range<u64>,
    /// The word that held the bad value, and how the array's contents go on into it.
    pub word: u64,
    pub spill: Spill,
}

/// A container or a field from which the crashed thread had its bad pointer, in a process with other threads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedObject {
    pub name: String,
    pub is_global: bool,
    /// An instruction of the crashed thread's that uses the object.
    pub used_at: u64,
    pub writers: Vec<ObjectWriter>,
    /// The crashed thread comes first.
    pub threads: Vec<Sharer>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectWriter {
    pub site: WriteSite,
    /// Whether every path to each of its writes takes some lock first.
    pub locks_first: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sharer {
    pub tid: Tid,
    /// Whether it is known to work on this very object, and not merely on one of its type.
    pub has_object: bool,
    /// An address in a writer on its stack, with writes both behind it and ahead.
    pub amid_writes: Option<u64>,
    /// Whether it is making one of those writes, or running between them.
    pub is_writing: bool,
    /// Its latest allocation or release that a writer made.
    pub last_write: Option<RecordedCall>,
    /// The pthread locks that it holds. `None` without a recorder.
    pub locks: Option<Vec<Variable>>,
    /// Whether a function on its stack has code that takes a pthread lock.
    pub may_lock: bool,
    /// Whether the function that uses the object has code that waits for a thread, or that can be a lock of its own.
    pub may_synchronise: bool,
}

impl Writers {
    pub(super) fn code_addresses(&self) -> Vec<u64> {
        let (mut addresses, mut calls) = (Vec::new(), Vec::new());
        for writer in self.field.iter().flat_map(|field| &field.writers) {
            addresses.extend(writer.site.iter().chain(&writer.proving_callees));
            calls.extend(&writer.proving_call);
        }
        addresses.extend(self.overrun.iter().flat_map(|overrun| &overrun.fillers).flatten());
        for object in &self.shared {
            addresses.extend(object.writers.iter().flat_map(|writer| &writer.site).chain([&object.used_at]));
            addresses.extend(object.threads.iter().filter_map(|thread| thread.amid_writes));
            calls.extend(object.threads.iter().flat_map(|thread| &thread.last_write));
        }
        addresses.extend(calls.into_iter().flat_map(RecordedCall::code_addresses));
        addresses
    }
}
