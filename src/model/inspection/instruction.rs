//! The instruction at which the crashed thread faulted, and where its bad operand came from.

use serde::{Deserialize, Serialize};

use super::Pattern;
use super::layout::Layout;
use crate::model::ids::Tid;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FaultingInstruction {
    pub pc: u64,
    pub operation: Operation,
    /// The address that the instruction tried to read, write or jump to, even if the signal came without one.
    pub address: Option<u64>,
    pub obstacle: Obstacle,
    /// The source expression for what it tried to read or write, such as `user->age`.
    pub target: Option<String>,
    /// The operand that is to blame. `None` if there is none, as when the address is a constant.
    pub operand: Option<Operand>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Read,
    Write,
    /// A call or a jump through a pointer.
    Jump,
    Return,
    Divide,
}

/// Why the operation failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Unmapped,
    /// No process can have the address, because its upper bits are not all equal.
    Impossible,
    /// The page is mapped, and its permissions forbid the operation.
    Forbidden,
    Misaligned,
    /// The address is in a mapping of this file, and the file has no bytes for it.
    PastEndOfFile(String),
    ZeroDivisor,
    QuotientTooLarge,
}

/// The value that made the instruction fault: a pointer, an index or a divisor.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Operand {
    /// The bad value itself. `None` where values are withheld.
    pub value: Option<u64>,
    /// It is `Plain` for an index, and for a pointer that leads to mapped memory.
    pub pattern: Pattern,
    /// Whether the value was added to a pointer that leads to mapped memory.
    pub is_index: bool,
    /// For an index: the pointer that it was added to.
    #[serde(skip)]
    pub base: Option<u64>,
    /// Where the value was kept on its way to the instruction, the latest place first.
    pub holders: Vec<Holder>,
    /// An address in the function that returned the value, if that is where it came from.
    pub returned_by: Option<u64>,
    /// The instructions that store to the global from which the value was loaded, if it was.
    pub stores: Vec<Store>,
}

/// A variable or a field that held the value.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holder {
    /// The holder as the source would spell it, such as `session->peer`. `None` without debug information.
    pub expression: Option<String>,
    /// An instruction of the function in which the expression has that meaning.
    pub code_address: u64,
    /// How many of the functions that are inlined at `code_address` lie inside the one that the expression belongs to.
    pub inline_depth: u32,
    /// The memory from which the value was loaded, where that is known.
    pub address: Option<u64>,
    /// The pointer to which an index was added to get `address`, if one was.
    pub indexed_from: Option<u64>,
    pub is_global: bool,
    /// Whether `expression` is an object that has the value somewhere within, as a `std::map` has its nodes' addresses.
    pub is_container: bool,
    #[serde(skip)]
    pub layout: Option<Layout>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Store {
    pub code_address: u64,
    pub stored: Stored,
    /// Whether every path through the function makes this store, or another of the same kind of value. `None` where
    /// the paths were not examined.
    pub is_unavoidable: Option<bool>,
    /// A thread that is still in the function, at a place where its last store to the global must be of this kind.
    pub passed_by: Option<Tid>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stored {
    /// A constant that is the faulting operand's value.
    BadValue,
    OtherConstant,
    /// A value that the code alone does not tell.
    Computed,
}

impl Operand {
    /// Whether the value is a null pointer or a zero divisor.
    pub fn is_null(&self) -> bool {
        self.pattern == Pattern::Zero
    }

    pub fn is_index(&self) -> bool {
        self.is_index
    }
}

impl FaultingInstruction {
    /// The memory from which the bad operand was loaded, other than a stack slot.
    pub fn loaded_from(&self) -> Option<&Holder> {
        self.operand.as_ref()?.holders.iter().find(|holder| holder.address.is_some())
    }

    pub(super) fn code_addresses(&self) -> Vec<u64> {
        let Some(Operand { holders, returned_by, stores, .. }) = &self.operand else { return vec![self.pc] };
        let (holders, stores) =
            (holders.iter().map(|each| each.code_address), stores.iter().map(|each| each.code_address));
        holders.chain(stores).chain(*returned_by).chain([self.pc]).collect()
    }

    /// Whether the address is itself data that overwrote a pointer, as an impossible one usually is.
    pub fn address_is_data(&self) -> bool {
        self.obstacle == Obstacle::Impossible
            || self.operand.as_ref().is_some_and(|operand| operand.pattern == Pattern::Text)
    }

    pub(super) fn path(&mut self) -> Option<&mut String> {
        let Obstacle::PastEndOfFile(path) = &mut self.obstacle else { return None };
        Some(path)
    }

    pub(super) fn forget_words(&mut self, is_private: &dyn Fn(u64) -> bool) {
        self.address.take_if(|address| is_private(*address));
        let Some(operand) = &mut self.operand else { return };
        if operand.value.take_if(|value| is_private(*value)).is_some() {
            self.address = None;
        }
    }

    pub(super) fn forget_values(&mut self) {
        self.operand.iter_mut().for_each(|operand| (operand.value, operand.base) = (None, None));
        if self.address_is_data() {
            self.address = None;
        }
    }
}
