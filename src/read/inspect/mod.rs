//! What can only be learned while the process's memory is at hand. It blames nobody and writes no sentence.

mod allocator;
mod constants;
mod earlier;
mod full_stack;
mod glibc_heap;
mod history;
mod imports;
mod instruction;
mod last_words;
mod layout;
mod lifetimes;
mod machine;
pub mod python;
mod running_test;
mod runtime;
pub mod sanitizer;
mod spelling;
mod tail_jumps;
mod traps;
mod values;
mod waits;
mod wrappers;
mod writers;

pub use values::{Strings, rehearse};
pub use waits::MAX_AWAITED_FILES;

use crate::format::ring::history::Roots;
use crate::model::facts::Signal;
use crate::model::ids::Tid;
use crate::model::inspection::Inspection;
use crate::model::waiting::SystemCall;
use crate::read::image::{Image, Module};
use crate::read::target::{Memory, Process, StoppedThread};
use crate::read::unwind::Unwound;

/// A stopped process, as the earlier stages have read it.
pub struct Scene<'a> {
    pub process: &'a Process,
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
    /// One stack for each of the process's threads. The crashed thread's starts beneath the recorder's signal handler.
    pub stacks: &'a [Unwound],
    pub signal: Option<Signal>,
    /// The index of the crashed thread.
    pub crashed: Option<usize>,
    /// Whether a live process waits to carry on, so that no DWARF may be read now.
    pub is_paused: bool,
    /// The time of the fault, if its handler ran on. Nothing that was recorded later bears on the crash.
    pub fault_ticks: Option<u64>,
    pub history: Option<&'a Roots>,
    pub python: Option<&'a python::Python>,
}

impl<'a> Scene<'a> {
    /// All but the values, which `values` reads.
    pub fn inspect(&self) -> Inspection {
        let (instruction, last_words) = (self.faulting_instruction(), self.last_words());
        let crashed = self.crashed.and_then(|thread| self.stacks.get(thread));
        let (heap_damage, bad_release) =
            self.heap_faults(instruction.as_ref(), last_words.as_ref()).unwrap_or_default();
        let history = self.history_facts(instruction.as_ref(), last_words.as_ref(), bad_release.as_ref());
        Inspection {
            heap_damage,
            bad_release,
            handled_fault_pc: crashed.and_then(|unwound| Some(unwound.stack.frames.get(unwound.faulting_frame()?)?.pc)),
            history,
            runtime: self.runtime_facts(instruction.as_ref(), last_words.as_ref()),
            shortages: self.shortages(),
            has_full_stack: instruction.is_none() && self.has_full_stack(),
            instruction,
            last_words,
            waiting: self.waiting(),
            ..Inspection::default()
        }
    }

    /// Whether an address is in a library of a language, an allocator, a sanitizer or the recorder.
    fn is_in_runtime(&self, address: u64) -> bool {
        self.image.module_at(address).is_some_and(Module::is_language_runtime)
    }

    /// The module at an address, unless that is a runtime's.
    fn own_module_at(&self, address: u64) -> Option<&'a Module> {
        self.image.module_at(address).filter(|module| !module.is_language_runtime())
    }

    /// False for an address in no module, for which `is_in_runtime` is false too.
    fn is_in_own_module(&self, address: u64) -> bool {
        self.own_module_at(address).is_some()
    }

    fn is_interpreters(&self, code_address: u64) -> bool {
        self.python.is_some_and(|python| python.facts.has_code_at(code_address))
    }

    /// A thread's index among the process's threads and stacks.
    fn index_of(&self, tid: Tid) -> Option<usize> {
        self.process.threads.iter().position(|thread| thread.tid == tid)
    }

    /// The system call in which each of the process's threads is blocked. The thread at the index `in_recorder_handler`
    /// gets none, since a wait in the recorder's signal handler is not the program's.
    pub fn system_calls(&self, in_recorder_handler: Option<usize>) -> Vec<Option<SystemCall>> {
        let call_of = |(index, thread): (usize, &StoppedThread)| {
            if Some(index) == in_recorder_handler { None } else { self.blocked_in(&thread.registers) }
        };
        self.process.threads.iter().enumerate().map(call_of).collect()
    }
}
