//! Gathers what the runtime, the loader and the CPU had against the program.

use super::Scene;
use super::history::record::Record;
use super::machine::describe_refused;
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::model::facts::Signal;
use crate::model::inspection::runtime::{RefusedInstruction, RevertedLibrary, RuntimeFacts};
use crate::model::inspection::{FaultingInstruction, LastWords};

/// How many of the crashed thread's frames count as the code that crashed.
const INNERMOST_FRAMES: usize = 8;

impl Scene<'_> {
    pub(super) fn runtime_facts(&self, fault: Option<&FaultingInstruction>, words: Option<&LastWords>) -> RuntimeFacts {
        let Some(thread) = self.crashed else { return RuntimeFacts::default() };
        RuntimeFacts {
            termination: self.termination(words),
            exception_path: self.exception_path(words),
            earlier_panics: self.earlier_panics(words),
            refused_instruction: self.refused_instruction(thread),
            reverted_libraries: self.reverted_libraries(thread),
            untimely_global: self.untimely_global(thread, fault),
        }
    }

    fn refused_instruction(&self, thread: usize) -> Option<RefusedInstruction> {
        let unwound = &self.stacks[thread];
        let Signal { number: libc::SIGILL, sender: None, .. } = unwound.stack.handled_fault.or(self.signal)? else {
            return None;
        };
        let pc = unwound.stack.frames.get(unwound.faulting_frame().unwrap_or(0))?.pc;
        // Data, or the middle of an instruction, may decode as anything.
        self.code_around(pc)?.index_of(pc)?;
        describe_refused(self.process.arch, self.image.code_at(pc)?)
    }

    fn reverted_libraries(&self, thread: usize) -> Vec<RevertedLibrary> {
        let paths = self.image.reverted_libraries(self.process, self.memory);
        let record = if paths.is_empty() { None } else { Record::read(self) };
        let frames = self.stacks[thread].stack.frames.iter().take(INNERMOST_FRAMES);
        let files: Vec<_> = frames.filter_map(|frame| self.process.file_at(frame.code_address())).collect();
        let library = |path: std::path::PathBuf| RevertedLibrary {
            is_on_stack: files.iter().any(|file| file.path == path),
            emptied: record.as_ref().and_then(|record| {
                let mut changes = record.file_changes().into_iter().filter(|call| call.length == 0);
                Some(record.library_call(&changes.find(|call| name_of(&call.name.c_path()) == name_of(&path))?))
            }),
            path: path.display().to_string(),
        };
        paths.into_iter().map(library).collect()
    }
}
