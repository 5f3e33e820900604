//! The blocks in which the recorder keeps its history.

use zerocopy::{FromBytes, FromZeros};

use super::calls::{Maker, maker};
use crate::format::ring::Thread;
use crate::format::ring::history::{
    ALLOCATION_SAMPLES_OFFSET, CHANGES, CallSite, DESCRIPTOR_CALLS, DESCRIPTOR_CALLS_OFFSET, DESCRIPTOR_FAILURES,
    DESCRIPTOR_FAILURES_OFFSET, DescriptorFailure, FILE_CHANGES_OFFSET, FORK_OFFSET, IS_ESTIMATE, LibraryCall, MAGIC,
    OBJECT_CALL_BITS, ObjectCall, PANIC_COUNT_OFFSET, PANICS, PANICS_OFFSET, ProcessHistory, SIGNALS_OFFSET,
    STACK_COPIES_OFFSET, STACK_COPY_BITS, STACKS, STACKS_OFFSET, Stack, StackCopy, TAG_SHIFT, THROWS_OFFSET,
    ThreadHistory, UNMAPPINGS_OFFSET, WATCHED_MODULES_OFFSET, address_in, slot_for,
};
use crate::model::ids::InnerTid;
use crate::model::inspection::history::RecordedCall;
use crate::read::inspect::Scene;
use crate::read::unwind::Unwinder;

pub struct Record<'a> {
    pub scene: &'a Scene<'a>,
    pub process: ProcessHistory,
    pub threads: Vec<ThreadRecord<'a>>,
    /// Whether some thread's history is gone, or cannot be read.
    pub lacks_threads: bool,
    has_unreadable_thread: bool,
}

pub struct ThreadRecord<'a> {
    pub block: &'a Thread,
    pub address: u64,
    pub history: ThreadHistory,
}

impl<'a> Record<'a> {
    pub fn read(scene: &'a Scene<'a>) -> Option<Self> {
        let roots = scene.history?;
        let is_whole = |each: &ProcessHistory| each.header.magic == MAGIC && each.header.address == roots.address;
        let process = match scene.memory.read_as(roots.address) {
            // A ring file has each thread's part of the history, and not the process's.
            Err(_) if scene.process.threads.is_empty() => ProcessHistory::new_zeroed(),
            process => process.ok().filter(is_whole)?,
        };
        let (mut threads, mut has_unreadable_thread) = (Vec::new(), false);
        for block in roots.threads.iter().filter(|block| block.history_offset != 0) {
            let address = block.header.address.wrapping_add(block.history_offset.into());
            match scene.memory.read_as::<ThreadHistory>(address) {
                Ok(history) if history.started_ticks == block.started_ticks => {
                    threads.push(ThreadRecord { block, address, history });
                }
                Ok(_) => {}
                Err(_) => has_unreadable_thread = true,
            }
        }
        let lacks_threads = roots.has_forgotten_threads || has_unreadable_thread;
        Some(Self { scene, process, threads, lacks_threads, has_unreadable_thread })
    }

    /// The time up to which the history bears on the crash.
    pub fn last_ticks(&self) -> u64 {
        self.scene.fault_ticks.unwrap_or(u64::MAX)
    }

    /// The newest thread with this tid, since the kernel may give an exited thread's tid to a new one.
    pub fn thread(&self, tid: InnerTid) -> Option<&ThreadRecord<'a>> {
        let namesakes = self.threads.iter().filter(|thread| thread.block.tid == tid.0);
        namesakes.max_by_key(|thread| thread.block.started_ticks)
    }

    fn entry<T: FromBytes>(&self, table: usize, index: usize) -> Option<T> {
        let offset = table + index * size_of::<T>();
        self.scene.memory.read_as(self.process.header.address.wrapping_add(offset as u64)).ok()
    }

    /// Whether a module is loaded whose calls the recorder has not watched.
    pub fn has_unwatched_module(&self) -> bool {
        let indices = 0..usize::from(self.process.watched_count);
        let watched: Vec<u64> = indices.filter_map(|index| self.entry(WATCHED_MODULES_OFFSET, index)).collect();
        !watched.is_empty() && self.scene.image.modules().iter().any(|module| !watched.contains(&module.identity.bias))
    }

    /// The ticks from which every thread's history is here. Exited threads are forgotten in the order of their exits.
    pub fn has_every_thread_since(&self) -> Option<u64> {
        if self.has_unreadable_thread {
            return None;
        }
        let roots = self.scene.history?;
        if !roots.has_forgotten_threads {
            return Some(0);
        }
        roots.threads.iter().map(|block| block.exited_ticks).filter(|&ticks| ticks != 0).min()
    }

    pub fn call_at(&self, tid: InnerTid, site: CallSite) -> RecordedCall {
        let index = (site.callers >> TAG_SHIFT) as usize % STACKS;
        let functions = self.entry::<Stack>(STACKS_OFFSET, index).into_iter().flat_map(|stack| stack.functions);
        let return_address = address_in(site.callers);
        let Maker { tail_caller, may_hide_tail_call } = maker(self.scene, return_address);
        RecordedCall {
            tid,
            ticks: site.ticks & !IS_ESTIMATE,
            is_time_estimated: site.ticks & IS_ESTIMATE != 0,
            tail_caller,
            may_hide_tail_call,
            is_handlers_tail_call: Unwinder::new(self.scene.process, self.scene.memory, self.scene.image)
                .is_sigreturn(return_address),
            unwound_callers: Vec::new(),
            code_address: return_address.wrapping_sub(1),
            open_calls: functions.filter(|&address| address != 0).collect(),
        }
    }

    pub fn library_call(&self, call: &LibraryCall) -> RecordedCall {
        self.call_at(InnerTid(call.tid), call.site)
    }

    fn latest_call_on(&self, table: usize, object: u64) -> Option<RecordedCall> {
        let entry: ObjectCall = self.entry(table, slot_for(object, OBJECT_CALL_BITS))?;
        (entry.object == object).then(|| self.call_at(InnerTid(entry.tid), entry.site))
    }

    pub fn throw_of(&self, exception: u64) -> Option<RecordedCall> {
        self.latest_call_on(THROWS_OFFSET, exception)
    }

    /// The stack at the latest throw or release of an object, if the recorder copied it.
    pub fn stack_copy_of(&self, object: u64) -> Option<StackCopy> {
        if (self.process.header.size as usize) < STACK_COPIES_OFFSET + (size_of::<StackCopy>() << STACK_COPY_BITS) {
            return None;
        }
        let copy: StackCopy = self.entry(STACK_COPIES_OFFSET, slot_for(object, STACK_COPY_BITS))?;
        (copy.object == object).then_some(copy)
    }

    pub fn last_signal_of(&self, condition: u64) -> Option<RecordedCall> {
        self.latest_call_on(SIGNALS_OFFSET, condition)
    }

    /// The calls in one of the process's circular tables, the latest first. `count` is how many were ever written to
    /// it.
    fn changes(&self, table: usize, count: u64) -> Vec<LibraryCall> {
        let indices = (count.saturating_sub(CHANGES as u64)..count).rev().map(|number| number as usize % CHANGES);
        indices
            .filter_map(|index| self.entry::<LibraryCall>(table, index))
            .filter(|call| call.site.ticks != 0 && call.site.ticks <= self.last_ticks())
            .collect()
    }

    /// A whole table, or nothing if the block is an earlier release's and ends before it.
    fn table<T: FromBytes>(&self, offset: usize, count: usize) -> Vec<T> {
        if (self.process.header.size as usize) < offset + count * size_of::<T>() {
            return Vec::new();
        }
        (0..count).filter_map(|index| self.entry(offset, index)).collect()
    }

    pub fn allocation_samples(&self) -> Vec<StackCopy> {
        self.table(ALLOCATION_SAMPLES_OFFSET, 1 << STACK_COPY_BITS)
    }

    pub fn descriptor_calls(&self) -> Vec<ObjectCall> {
        self.table(DESCRIPTOR_CALLS_OFFSET, DESCRIPTOR_CALLS)
    }

    pub fn descriptor_failures(&self) -> Vec<DescriptorFailure> {
        let mut failures: Vec<DescriptorFailure> = self.table(DESCRIPTOR_FAILURES_OFFSET, DESCRIPTOR_FAILURES);
        failures.retain(|failure| failure.call.site.ticks <= self.last_ticks());
        failures
    }

    /// How many of Rust's panics have begun to unwind, and the first of them, each with the key of its stack's copy.
    pub fn panics(&self) -> (u64, Vec<(u64, RecordedCall)>) {
        let noted = self.table::<ObjectCall>(PANICS_OFFSET, PANICS).into_iter().filter(|entry| entry.object != 0);
        let calls = noted.map(|entry| (entry.object, self.call_at(InnerTid(entry.tid), entry.site))).collect();
        (self.table(PANIC_COUNT_OFFSET, 1).pop().unwrap_or(0), calls)
    }

    /// The call by which the process's parent made it.
    pub fn fork(&self) -> Option<RecordedCall> {
        let entry = self.table::<ObjectCall>(FORK_OFFSET, 1).pop().filter(|entry| entry.object != 0)?;
        Some(self.call_at(InnerTid(entry.tid), entry.site))
    }

    pub fn unmappings(&self) -> Vec<LibraryCall> {
        self.changes(UNMAPPINGS_OFFSET, self.process.unmapping_count)
    }

    pub fn file_changes(&self) -> Vec<LibraryCall> {
        self.changes(FILE_CHANGES_OFFSET, self.process.file_change_count)
    }
}

impl ThreadRecord<'_> {
    pub fn failures(&self) -> impl Iterator<Item = &LibraryCall> {
        self.history.failures.iter().take(self.history.failure_count as usize).filter(|call| call.site.ticks != 0)
    }
}
