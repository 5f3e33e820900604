//! What a language's runtime, the loader or the CPU had against the program, where it left no message to quote.

use serde::{Deserialize, Serialize};

use super::recorded_call::RecordedCall;
use crate::model::ids::Tid;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeFacts {
    pub termination: Option<Termination>,
    pub exception_path: Option<ExceptionPath>,
    pub earlier_panics: Option<EarlierPanics>,
    pub refused_instruction: Option<RefusedInstruction>,
    pub reverted_libraries: Vec<RevertedLibrary>,
    pub untimely_global: Option<UntimelyGlobal>,
}

/// The function of the runtime through which the crashed thread gave up.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Termination {
    PureVirtual(PureVirtualCall),
    /// `std::terminate`, called by other code than that which handles exceptions.
    Terminate,
    /// `throw;` with no exception to throw again.
    EmptyRethrow,
    /// A failed check of libstdc++ or libc++, with its condition. That text is a constant of the module's file.
    LibraryCheck(Option<String>),
    /// Rust's handler for an allocation that failed.
    RustAllocation,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PureVirtualCall {
    /// The abstract class whose virtual table the object has.
    pub class: Option<String>,
    /// The other threads whose innermost frames hold the object's address.
    pub sharers: Vec<Tid>,
}

/// What the final stack shows of an uncaught exception's way.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExceptionPath {
    /// Whether nothing has been unwound, so that the thrower is still on the stack.
    pub is_at_throw: bool,
    /// An address in the function that lets no exception out.
    pub barrier: Option<u64>,
}

/// The panics that a Rust program survived, where its last one is about an earlier one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierPanics {
    pub aftermath: Aftermath,
    /// Oldest first.
    pub panics: Vec<EarlierPanic>,
    /// How many more there were, which the record lacks.
    pub unrecorded: u64,
}

/// What an earlier panic left behind for the last one to meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aftermath {
    Poison,
    /// The error that joining a thread gives.
    FailedThread,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierPanic {
    pub call: RecordedCall,
    /// Whether it came of unwrapping a poisoned lock itself.
    pub met_poison: bool,
}

/// The instruction at which the CPU raised SIGILL.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RefusedInstruction {
    pub mnemonic: String,
    /// Whether it is one that is there to be refused.
    pub is_trap: bool,
    /// The extensions of the instruction set that it needs.
    pub extensions: Vec<String>,
}

/// A library whose memory has lost the loader's relocations. The kernel drops a process's own copies of a file's pages
/// when the file is truncated.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RevertedLibrary {
    pub path: String,
    /// Whether the crashed thread's innermost frames are in it.
    pub is_on_stack: bool,
    /// The process's own latest call that emptied a file of this name.
    pub emptied: Option<RecordedCall>,
}

/// A global that the crashed code was using outside its lifetime.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UntimelyGlobal {
    pub name: String,
    pub stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The static initialiser that sets it is still to come.
    Uninitialised,
    /// `exit` has run its destructor, in this thread.
    Destroyed(Tid),
    /// `exit` has begun its destructor, and no later one, in this thread.
    LastDestroyed(Tid),
}

impl RuntimeFacts {
    pub(super) fn code_addresses(&self) -> impl Iterator<Item = u64> {
        let panics = self.earlier_panics.iter().flat_map(|earlier| &earlier.panics).map(|panic| &panic.call);
        let calls = panics.chain(self.reverted_libraries.iter().flat_map(|library| &library.emptied));
        calls.flat_map(RecordedCall::code_addresses).chain(self.exception_path.iter().filter_map(|path| path.barrier))
    }

    pub(super) fn forget_messages(&mut self) {
        if let Some(Termination::LibraryCheck(condition)) = &mut self.termination {
            *condition = None;
        }
    }
}
