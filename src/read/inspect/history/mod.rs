//! Picks from the recorder's history of the heap, locks and library calls what bears on this crash or hang.

mod access;
pub(super) mod blocks;
mod calls;
pub(super) mod code;
mod failures;
mod heap;
mod heap_events;
mod occupancy;
mod panics;
pub(super) mod pointers;
pub(super) mod record;
mod shortage;
mod stack_copies;
mod withdrawal;

use super::Scene;
use crate::model::capture::UnwoundFrame;
use crate::model::ids::InnerTid;
use crate::model::inspection::heap_damage::BadRelease;
use crate::model::inspection::history::HistoryFacts;
use crate::model::inspection::{FaultingInstruction, LastWords, Operand};
use crate::read::target::{Registers, StoppedThread};
use record::Record;

/// The crashed thread, from the frame that faulted or aborted outwards.
pub(super) struct Crash<'a> {
    tid: InnerTid,
    /// The innermost frames, each with its registers.
    pub frames: Vec<(&'a UnwoundFrame, &'a Registers)>,
    signal: i32,
    /// Whether the signal came from a bad access to memory.
    pub is_fault: bool,
    address: Option<u64>,
    instruction: Option<&'a FaultingInstruction>,
}

impl Crash<'_> {
    fn operand(&self) -> Option<&Operand> {
        self.instruction?.operand.as_ref()
    }

    /// What the general registers of the innermost few frames hold.
    fn register_values(&self, frames: usize) -> impl Iterator<Item = u64> {
        self.frames.iter().take(frames).flat_map(|(_, registers)| (0..32).filter_map(|number| registers.get(number)))
    }
}

impl<'a> Scene<'a> {
    pub(super) fn history_facts(
        &self,
        instruction: Option<&FaultingInstruction>,
        last_words: Option<&LastWords>,
        bad_release: Option<&BadRelease>,
    ) -> HistoryFacts {
        let mut story = HistoryFacts::default();
        let Some(record) = Record::read(self) else { return story };
        story.has_unwatched_module = record.has_unwatched_module();
        if let Some(LastWords::Exception(exception)) = last_words {
            story.throw = record.throw_of(exception.object);
            if let Some(throw) = &mut story.throw {
                stack_copies::add_callers(&record, exception.object, throw);
            }
        }
        let Some(crash) = self.crash_for_history(instruction) else { return story };
        story.heap = heap::facts(&record, &crash, last_words, bad_release);
        let Some(address) = crash.address else { return story };
        story.failed_calls = failures::facts(&record, &crash, address);
        story.unmappings = withdrawal::unmappings(&record, address);
        if crash.signal == libc::SIGBUS {
            story.short_file = withdrawal::short_file(&record, address);
        }
        if story.heap.accessed.is_some() || !story.unmappings.is_empty() || story.short_file.is_some() {
            story.access = Some(access::facts(self, &crash, address));
        }
        story
    }

    /// The tid by which the process knows a thread. In a PID namespace only the recorder can tell that at this stage.
    pub(super) fn inner_tid(&self, thread: &StoppedThread) -> InnerTid {
        let blocks = self.history.iter().flat_map(|roots| &roots.threads);
        let own = blocks
            .filter(|block| block.exited_ticks == 0 && Some(block.thread_pointer) == thread.registers.thread_pointer);
        let recorded = own.max_by_key(|block| block.started_ticks).map(|block| InnerTid(block.tid));
        thread.inner_tid.or(recorded).unwrap_or(thread.tid.assume_inner())
    }

    pub(super) fn crash_for_history<'b>(&self, instruction: Option<&'b FaultingInstruction>) -> Option<Crash<'b>>
    where
        'a: 'b,
    {
        const MAX_FRAMES: usize = 32;
        let (thread, unwound) = (&self.process.threads[self.crashed?], &self.stacks[self.crashed?]);
        let signal = unwound.stack.handled_fault.or(self.signal)?;
        // The program's own handler for the fault is no part of the cause.
        let first = unwound.faulting_frame().unwrap_or(0);
        let frames = unwound.stack.frames.iter().zip(unwound.states.iter().map(|state| &state.registers));
        let is_fault = matches!(signal.number, libc::SIGSEGV | libc::SIGBUS) && signal.sender.is_none();
        Some(Crash {
            tid: self.inner_tid(thread),
            frames: frames.skip(first).take(MAX_FRAMES).collect(),
            signal: signal.number,
            is_fault,
            address: if is_fault { instruction.and_then(|each| each.address).or(signal.address) } else { None },
            instruction,
        })
    }
}
