//! Works out who made each write that a watchpoint saw, and what it meant for the frames and blocks of its time.

use super::guard::Guard;
use super::{homes, sighting};
use crate::base::platform::{DEBUG_REGISTERS, RED_ZONE};
use crate::model::inspection::watch::{Content, FrameThen, Home, Part, WatchedWord, Word, Write};
use crate::model::inspection::{Inspection, Pattern};
use crate::read::inspect::Scene;
use crate::read::inspect::earlier::Earlier;
use crate::read::inspect::history::code::is_allocators;
use crate::read::inspect::instruction::StoredValue;
use crate::read::target::watch_log::{Change, Seen, WatchLog, WordLog, Writer};
use crate::read::unwind::Unwound;

/// The watched ones among `words`. The word from which a watched one got its value is added to those.
pub fn of_words(
    scene: &Scene,
    inspection: &Inspection,
    guard: Option<&Guard>,
    log: &WatchLog,
    words: &mut Vec<Word>,
) -> Vec<WatchedWord> {
    let (logs, mut watched, mut next) = (at_crash(scene, log), Vec::new(), 0);
    while let Some(word) = words.get(next).cloned() {
        next += 1;
        let Some(log) = logs.iter().find(|log| log.address == word.address) else { continue };
        let writes: Vec<(Write, Option<StoredValue>)> =
            log.changes.iter().map(|change| write_of(scene, log, change)).collect();
        let idle = match &log.idle_write {
            Some(change) if word.part != Part::Load => Some(write_of(scene, log, change)),
            _ => None,
        };
        let origin = writes.iter().rfind(|(write, _)| !write.is_step).or(idle.as_ref());
        let source = origin.and_then(|(_, stored)| stored.as_ref()?.source.clone());
        if let Some((address, expression)) = source
            && [Part::Pointer, Part::Released, Part::Divisor, Part::PointerToStack, Part::Source].contains(&word.part)
            && words.len() < DEBUG_REGISTERS
            && words.iter().all(|known| known.address != address)
        {
            let home = homes::home_of(scene, guard, address);
            words.push(Word { part: Part::Source, address, size: word.size, expression, home });
        }
        let stack = match word.home {
            Home::Stack { .. } => homes::thread_with_stack_at(scene, word.address).map(|thread| &scene.stacks[thread]),
            _ => None,
        };
        watched.push(WatchedWord {
            writes: writes.into_iter().map(|(write, _)| write).collect(),
            has_every_write: log.has_every_change,
            has_last_write: log.has_last_change,
            idle_write: idle.map(|(write, _)| write),
            block: guard.and_then(|guard| Some(guard.facts_of(&guard.block_at(word.address)?))),
            frame: stack.and_then(|stack| Some(stack.stack.frames[frame_holding(stack, word.address)?].code_address())),
            has_had_one_block: has_had_one_block(inspection, word.address),
            word,
        });
    }
    watched
}

/// What the crashed thread read when it last came to the load at `code_address`, if that memory still has `value`.
pub fn address_of_last_load(scene: &Scene, log: &WatchLog, code_address: u64, value: Option<u64>) -> Option<u64> {
    let stop = at_crash(scene, log).iter().find(|log| log.address == code_address)?.idle_write.as_ref()?;
    let stopped = stop
        .writer
        .as_ref()
        .filter(|stopped| scene.crashed.is_some_and(|thread| scene.process.threads[thread].tid == stopped.tid))?;
    let operand = scene.instructions_from(code_address).next()?.memory_operand?;
    let address = operand.value_in(&stopped.registers)?;
    let held = scene.memory.read(address, operand.size.min(8)).ok()?;
    value?.to_le_bytes().starts_with(&held).then_some(address)
}

/// The words as they were at the fault that is the crash.
fn at_crash<'a>(scene: &Scene, log: &'a WatchLog) -> &'a [WordLog] {
    let Some(thread) = scene.crashed else { return &log.words };
    let (tid, unwound) = (scene.process.threads[thread].tid, &scene.stacks[thread]);
    let frame = unwound.stack.frames.get(unwound.faulting_frame().unwrap_or(0));
    let stack_pointer = frame.and_then(|frame| frame.stack_pointer);
    let own = || log.at_faults.iter().filter(|fault| fault.tid == tid);
    let same = own().rfind(|fault| fault.registers.get(scene.process.arch.stack_pointer()) == stack_pointer);
    log.fault_raised_again(tid).or(same).or_else(|| own().next_back()).map_or(&log.words, |fault| &fault.words)
}

fn has_had_one_block(inspection: &Inspection, address: u64) -> bool {
    let heap = &inspection.history.heap;
    let Some(load) = heap.loads.iter().find(|load| load.memory.address == address) else { return false };
    let is_only = matches!(&load.memory.blocks[..], [only] if only.repeats == 0 && only.released.is_none());
    is_only && !load.memory.has_more_blocks && heap.is_whole_since == Some(0)
}

fn content_of(seen: Seen) -> Content {
    Content {
        value: seen.value,
        pattern: seen.value.map_or(Pattern::Zero, Pattern::of),
        is_address: seen.leads_to_memory,
    }
}

/// The index of the frame that holds an address.
fn frame_holding(unwound: &Unwound, address: u64) -> Option<usize> {
    unwound.stack.frames.iter().zip(&unwound.states).position(|(frame, state)| {
        let below = if frame.was_interrupted() { RED_ZONE } else { 0 };
        frame
            .stack_pointer
            .zip(state.cfa)
            .is_some_and(|(low, high)| (low.saturating_sub(below)..high).contains(&address))
    })
}

/// A frame is still there if the thread has one of the same function at the same place, beneath the same call.
fn frame_then(scene: &Scene, writer: &Writer, then: &Unwound, address: u64) -> Option<FrameThen> {
    let index = frame_holding(then, address)?;
    let identity = |unwound: &Unwound, index: usize| {
        let function = scene.image.function_around(unwound.stack.frames[index].code_address());
        (function, unwound.states[index].cfa)
    };
    let caller = |unwound: &Unwound, index: usize| unwound.stack.frames.get(index + 1).map(|frame| frame.pc);
    let thread = scene.process.threads.iter().position(|thread| thread.tid == writer.tid);
    let is_gone = thread.map(|thread| &scene.stacks[thread]).is_none_or(|now| match frame_holding(now, address) {
        Some(found) => {
            let has_other_caller = caller(then, index).zip(caller(now, found)).is_some_and(|(one, other)| one != other);
            identity(now, found).1 != identity(then, index).1
                || has_other_caller
                || !is_same_function(scene, then, index, now, found)
        }
        // Only the innermost frames are known well enough, so the address must lie beneath them all.
        None => now.stack.frames.first().and_then(|frame| frame.stack_pointer).is_some_and(|lowest| address < lowest),
    });
    Some(FrameThen { code_address: then.stack.frames[index].code_address(), is_innermost: index == 0, is_gone })
}

/// A compiler may split a function's rare paths off, under the same name with a suffix.
fn is_same_function(scene: &Scene, one: &Unwound, in_one: usize, other: &Unwound, in_other: usize) -> bool {
    let [one, other] = [one.stack.frames[in_one], other.stack.frames[in_other]].map(|frame| frame.code_address());
    let stem = |address| scene.image.symbols_at(address).first().and_then(|symbol| symbol.split('.').next());
    scene.image.function_around(one) == scene.image.function_around(other)
        || stem(one).is_some() && stem(one) == stem(other)
}

fn write_of(scene: &Scene, log: &WordLog, change: &Change) -> (Write, Option<StoredValue>) {
    const FLAG_BITS: u64 = 7;
    /// The allocator's helpers have no symbols in a stripped C library, and lie this near to its public functions.
    const ALLOCATOR_DEPTH: usize = 8;
    let (before, after) = (content_of(change.before), content_of(change.after));
    let found =
        Write { before, after, changes_only_flags: change.changed_bits() & !FLAG_BITS == 0, ..Write::default() };
    let Some(writer) = &change.writer else { return (found, None) };
    let stack = Earlier { start: writer.stack_start, bytes: &writer.stack, memory: scene.memory };
    let then = stack.unwind(scene, &writer.registers);
    let thread = scene.process.threads.iter().find(|thread| thread.tid == writer.tid);
    let tid = thread.map_or(writer.tid.assume_inner(), |thread| scene.inner_tid(thread));
    let mut by = sighting::of_stack(scene, &then, 0, tid, writer.ticks);
    by.interpreted.clone_from(&writer.interpreted);

    let old_bytes = change.before.value.unwrap_or(0).to_le_bytes();
    let before_write = Earlier { start: log.address, bytes: &old_bytes[..log.size.into()], memory: &stack };
    let stored = Scene { memory: &before_write, ..*scene }.stored_value(&then, log.address);
    if let (Some(stored), Some(innermost)) = (&stored, by.code.first_mut()) {
        *innermost = stored.instruction;
    }
    let write = Write {
        is_system_call: writer.is_system_call,
        is_by_allocator: by.code.iter().take(ALLOCATOR_DEPTH).any(|&address| is_allocators(scene, address)),
        is_step: stored.as_ref().is_some_and(|stored| stored.is_step),
        source: stored.as_ref().and_then(|stored| Some(stored.source.as_ref()?.0)),
        frame_of_word: frame_then(scene, writer, &then, log.address),
        frame_of_value: change.after.value.and_then(|value| frame_then(scene, writer, &then, value)),
        by,
        ..found
    };
    (write, stored)
}
