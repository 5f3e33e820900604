//! The facts that were read from a process's memory for the sake of findings. None of them is worded yet.

mod death;
pub mod history;
mod instruction;
mod last_words;
mod values;

use serde::{Deserialize, Serialize};

pub use death::{LaterFault, SanitizerError};
pub use instruction::{FaultingInstruction, Holder, Look, Obstacle, Operand, Operation, Store};
pub use last_words::{AbortMessage, Check, LastWords, UncaughtException};
pub use values::{FrameValues, ThreadValues};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    pub instruction: Option<FaultingInstruction>,
    pub last_words: Option<LastWords>,
    pub sanitizer_error: Option<SanitizerError>,
    pub later_faults: Vec<LaterFault>,
    /// For an input without stacks: an address in the instruction at which the crashed thread stopped.
    pub final_address: Option<u64>,
    /// The pc of the frame that the crashed thread's `handled_fault` interrupted.
    pub handled_fault_pc: Option<u64>,
    /// Whether the crashed thread's stack overflowed, where the signal has no address to show that.
    pub has_full_stack: bool,
    pub history: history::HistoryFacts,
    pub values: Vec<ThreadValues>,
}

/// How much of the process's private data may be shown or stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disclosure {
    /// No value and no message.
    Nothing,
    /// Nothing that was copied from the program's heap or stacks. This is what a bundle holds by default.
    NoMemory,
    #[default]
    Everything,
}

impl Inspection {
    /// The addresses of instructions that findings may speak of, which therefore need names and lines.
    /// A return address must be given less one.
    pub fn code_addresses(&self) -> Vec<u64> {
        let Self {
            instruction,
            history,
            sanitizer_error,
            final_address,
            later_faults: _,
            last_words: _,
            values: _,
            has_full_stack: _,
            handled_fault_pc: _,
        } = self;
        let of_death = sanitizer_error.iter().filter_map(|error| error.call).chain(*final_address);
        let of_instruction = instruction.iter().flat_map(FaultingInstruction::code_addresses);
        of_instruction.chain(history.code_addresses()).chain(of_death).collect()
    }

    /// Drops what may not be disclosed.
    pub fn limit_to(&mut self, disclosure: Disclosure) {
        let Self {
            instruction,
            last_words,
            history,
            values,
            later_faults,
            sanitizer_error: _,
            final_address: _,
            has_full_stack: _,
            handled_fault_pc: _,
        } = self;
        last_words.iter_mut().for_each(|words| words.limit_to(disclosure));
        if disclosure < Disclosure::Everything {
            values.clear();
            later_faults.iter_mut().for_each(|fault| fault.signal = fault.signal.without_wild_address());
            instruction.iter_mut().for_each(FaultingInstruction::forget_values);
            history.forget_values();
        }
    }
}
