//! The facts that were read from a process's memory for the sake of findings. None of them is worded yet.

mod access;
mod death;
pub mod guard;
pub mod heap;
pub mod heap_damage;
pub mod history;
mod instruction;
pub mod judged;
mod last_words;
pub mod layout;
pub mod library_calls;
pub mod loops;
mod pattern;
pub mod peers;
mod privacy;
mod recorded_call;
mod running_test;
pub mod runs;
pub mod runtime;
pub mod shortage;
pub mod sighting;
mod values;
mod variable;
pub mod waits;
pub mod watch;
pub mod wrappers;
pub mod writers;

use serde::{Deserialize, Serialize};

pub use death::{LaterFault, SanitizerError};
pub use instruction::{FaultingInstruction, Holder, Obstacle, Operand, Operation, Store, Stored};
pub use last_words::{AbortMessage, Check, LastWords, UncaughtException};
pub use pattern::{Fill, Pattern};
pub use privacy::Disclosure;
pub use running_test::RunningTest;
pub use values::{FrameValues, InterpretedValues, ThreadValues};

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
    pub heap_damage: Option<heap_damage::HeapDamage>,
    pub bad_release: Option<heap_damage::BadRelease>,
    pub writers: writers::Writers,
    pub waiting: waits::Waiting,
    pub values: Vec<ThreadValues>,
    pub traps: runs::TrapFacts,
    /// Under `coretrace why`: every run of the command, this one among them.
    pub runs: Vec<runs::Run>,
    pub forwarders: Vec<wrappers::Forwarder>,
    pub runtime: runtime::RuntimeFacts,
    pub shortages: shortage::Shortages,
    pub running_tests: Vec<RunningTest>,
}

impl Inspection {
    /// What the traps saw in this run, and then in the later ones.
    pub fn trap_facts(&self) -> impl Iterator<Item = &runs::TrapFacts> {
        [&self.traps].into_iter().chain(self.runs.iter().map(|run| &run.traps))
    }

    /// The addresses of instructions that findings may speak of, which therefore need names and lines.
    /// A return address must be given less one.
    pub fn code_addresses(&self) -> Vec<u64> {
        let Self {
            instruction,
            history,
            heap_damage,
            writers,
            bad_release,
            sanitizer_error,
            final_address,
            waiting,
            forwarders,
            runtime,
            shortages,
            traps: _,
            runs: _,
            later_faults: _,
            last_words: _,
            values: _,
            running_tests: _,
            has_full_stack: _,
            handled_fault_pc: _,
        } = self;
        let of_death = sanitizer_error.iter().filter_map(|error| error.call).chain(*final_address);
        let of_death = of_death.chain(forwarders.iter().map(|forwarder| forwarder.code_address));
        let of_death = of_death.chain(runtime.code_addresses()).chain(shortages.code_addresses());
        let of_death = of_death.chain(self.trap_facts().flat_map(runs::TrapFacts::code_addresses));
        let of_instruction = instruction.iter().flat_map(FaultingInstruction::code_addresses);
        let of_instruction = of_instruction
            .chain(writers.code_addresses())
            .chain(heap_damage.iter().flat_map(|damage| damage.code_addresses()))
            .chain(bad_release.iter().flat_map(|release| release.code_addresses()));
        of_instruction.chain(history.code_addresses()).chain(waiting.code_addresses()).chain(of_death).collect()
    }

    /// Drops what may not be disclosed.
    pub fn limit_to(&mut self, disclosure: Disclosure) {
        if disclosure < Disclosure::NoStrings {
            runs::TrapFacts::all_of(&mut self.traps, &mut self.runs).for_each(|facts| facts.forget_words(&|_| true));
        }
        let Self {
            instruction,
            last_words,
            history,
            heap_damage: _,
            writers: _,
            bad_release,
            values,
            later_faults,
            sanitizer_error: _,
            final_address: _,
            waiting: _,
            forwarders: _,
            runtime,
            shortages: _,
            traps: _,
            runs: _,
            running_tests: _,
            has_full_stack: _,
            handled_fault_pc: _,
        } = self;
        last_words.iter_mut().for_each(|words| words.limit_to(disclosure));
        if disclosure == Disclosure::Nothing {
            runtime.forget_messages();
        }
        if disclosure < Disclosure::Everything {
            values.clear();
            history.forget_values();
        }
        if disclosure < Disclosure::NoStrings {
            later_faults.iter_mut().for_each(|fault| fault.signal = fault.signal.without_wild_address());
            instruction.iter_mut().for_each(FaultingInstruction::forget_values);
        }
        if disclosure < Disclosure::Everything {
            bad_release.iter_mut().for_each(|release| release.forget_wild_pointer());
        }
    }

    /// Every text that may have been copied from the process's memory.
    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        let of_values = self.values.iter_mut().flat_map(ThreadValues::texts);
        (self.last_words.iter_mut().flat_map(LastWords::text))
            .chain(self.instruction.iter_mut().filter_map(FaultingInstruction::path))
            .chain(self.history.texts())
            .chain(self.waiting.texts())
            .chain(runs::TrapFacts::all_of(&mut self.traps, &mut self.runs).flat_map(runs::TrapFacts::texts))
            .chain(of_values)
            .chain(self.running_tests.iter_mut().map(|test| &mut test.name))
            .collect()
    }

    /// Drops the registers, operands and addresses that spell out private text.
    pub(super) fn forget_words(&mut self, is_private: &dyn Fn(u64) -> bool) {
        self.values.iter_mut().for_each(|thread| thread.registers.retain(|register| !is_private(register.value)));
        self.instruction.iter_mut().for_each(|instruction| instruction.forget_words(is_private));
        self.bad_release.iter_mut().filter(|each| is_private(each.pointer)).for_each(|each| each.pointer = 0);
        runs::TrapFacts::all_of(&mut self.traps, &mut self.runs).for_each(|facts| facts.forget_words(is_private));
        for fault in &mut self.later_faults {
            fault.signal.address.take_if(|address| is_private(*address));
        }
    }
}
