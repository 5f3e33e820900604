//! Picks from the recorder's history of the heap, locks and library calls what bears on this crash or hang.

pub(super) mod code;
mod failures;
mod glibc_heap;
mod heap;
pub(super) mod pointers;
pub(super) mod record;
mod withdrawal;

use super::Scene;
use crate::model::capture::UnwoundFrame;
use crate::model::ids::InnerTid;
use crate::model::inspection::history::{HistoryFacts, Usage};
use crate::model::inspection::{FaultingInstruction, LastWords};
use crate::read::target::{Registers, StoppedThread};
use record::Record;

/// The crashed thread, from the frame that faulted or aborted outwards.
pub(super) struct Crash<'a> {
    tid: InnerTid,
    /// The innermost frames, each with its registers.
    frames: Vec<(&'a UnwoundFrame, &'a Registers)>,
    signal: i32,
    /// Whether the signal came from a bad access to memory.
    is_fault: bool,
    address: Option<u64>,
    instruction: Option<&'a FaultingInstruction>,
}

impl<'a> Scene<'a> {
    pub(super) fn history_facts(
        &self,
        instruction: Option<&FaultingInstruction>,
        last_words: Option<&LastWords>,
    ) -> HistoryFacts {
        let mut story = HistoryFacts::default();
        let Some(record) = Record::read(self) else { return story };
        if let Some(LastWords::Exception(exception)) = last_words {
            story.throw = record.throw_of(exception.object);
        }
        if let Some(crash) = self.crash_for_history(instruction) {
            let heap = heap::Heap::read(&record);
            story.freed_memory =
                heap.freed_memory(&crash, last_words).or_else(|| heap.written_after_release(&crash, last_words));
            story.failures = failures::fitting(&record, &crash);
            story.withdrawal = withdrawal::find(&record, &heap, &crash);
            keep_the_later_cause(&mut story);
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

    fn crash_for_history<'b>(&self, instruction: Option<&'b FaultingInstruction>) -> Option<Crash<'b>>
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
            address: instruction.and_then(|each| each.address).or(signal.address).filter(|_| is_fault),
            instruction,
        })
    }
}

/// If the faulting address was both freed and unmapped, keeps only the later of the two as the cause. The allocator and
/// the program's own mappings use the same addresses again and again.
fn keep_the_later_cause(story: &mut HistoryFacts) {
    let (Some(memory), Some(withdrawal)) = (&story.freed_memory, &story.withdrawal) else { return };
    let Some(release) = memory.blocks[0].released.as_ref().filter(|_| memory.usage == Usage::Access) else { return };
    if withdrawal.call.ticks < release.call.ticks {
        story.withdrawal = None;
    } else {
        story.freed_memory = None;
    }
}
