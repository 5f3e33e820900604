//! The call of `free`, `realloc` or `delete` in which the thread died, and what its pointer leads to.

use super::Allocator;
use crate::base::library_functions::watched_by;
use crate::model::inspection::heap_damage::{BadRelease, Pointee, ReleaseFunction};
use crate::model::inspection::{AbortMessage, Holder, LastWords};
use crate::read::inspect::Scene;

pub struct Releasing {
    pub pointer: u64,
    function: ReleaseFunction,
    pub holders: Vec<Holder>,
}

/// What a function is, by one of its symbols. The recorder's watcher for a function stands for it.
fn release_function(symbol: &str) -> Option<ReleaseFunction> {
    match watched_by(symbol) {
        "free" => Some(ReleaseFunction::Free),
        "realloc" | "reallocarray" => Some(ReleaseFunction::Realloc),
        // Each operator has forms that also take a size, an alignment or `nothrow`.
        name if name.starts_with("_ZdlPv") => Some(ReleaseFunction::Delete),
        name if name.starts_with("_ZdaPv") => Some(ReleaseFunction::DeleteArray),
        _ => None,
    }
}

/// `recorded` is the pointer of the unfinished release, if that is on record.
pub fn in_progress(scene: &Scene, recorded: Option<(u64, ReleaseFunction)>) -> Option<Releasing> {
    let kind_of = |target: u64| scene.image.symbols_at(target).into_iter().find_map(release_function);
    let passed = scene.first_argument_of(&|target| kind_of(target).is_some(), recorded.map(|(pointer, _)| pointer));
    match (passed, recorded) {
        (Some((target, operand)), _) => {
            Some(Releasing { pointer: operand.value?, function: kind_of(target)?, holders: operand.holders })
        }
        (None, Some((pointer, function))) => Some(Releasing { pointer, function, holders: Vec::new() }),
        (None, None) => None,
    }
}

/// Whether glibc's message is that of a check of the pointer, which it makes before it changes anything. Its other
/// checks, of the neighbours and the bins, may come when the release has already marked a sound block as free.
fn refused_at_once(last_words: Option<&LastWords>) -> bool {
    let Some(LastWords::Abort(AbortMessage { text: Some(text), .. })) = last_words else { return false };
    ["double free", "free(): invalid", "realloc(): invalid", "munmap_chunk()"].iter().any(|check| text.contains(check))
}

impl Allocator<'_> {
    /// `None` if the pointer is that of a block in use, or may be.
    pub(super) fn bad_release(&self, releasing: Releasing, last_words: Option<&LastWords>) -> Option<BadRelease> {
        let Releasing { pointer, function, holders } = releasing;
        let pointee = self.pointee(pointer)?;
        if matches!(pointee, Pointee::FreeMemory) && !refused_at_once(last_words) {
            return None;
        }
        Some(BadRelease { pointer, function, pointee, holders })
    }

    fn pointee(&self, pointer: u64) -> Option<Pointee> {
        let scene = self.scene;
        if let Some(heap) = self.heap_at(pointer) {
            let (chunk, _) = self.walk(heap, |walk| walk.chunk_at(pointer))?;
            let block = self.block(chunk);
            if block.is_free {
                return Some(Pointee::FreeMemory);
            }
            let offset = pointer.checked_sub(chunk.block()).filter(|&offset| offset > 0)?;
            return Some(Pointee::Inside { block, offset });
        }
        if let Some(global) = scene.image.global_at(pointer) {
            let name = if pointer == global.address { global.name } else { global.expression_at(pointer) };
            return Some(Pointee::Global(name));
        }
        let region = scene.process.region_at(pointer);
        if let Some(module) = scene.image.module_at(pointer) {
            return region.is_none_or(|region| !region.writable).then(|| Pointee::Constant(module.name()));
        }
        if region.is_none() {
            return (pointer != 0).then_some(Pointee::Unmapped);
        }
        (0..scene.stacks.len()).find_map(|thread| self.in_stack(thread, pointer))
    }

    /// Only the frames themselves count, since the kernel may merge a stack's mapping with a block's.
    fn in_stack(&self, thread: usize, pointer: u64) -> Option<Pointee> {
        let unwound = &self.scene.stacks[thread];
        let (frame, state) = unwound.stack.frames.iter().zip(&unwound.states).find(|(frame, state)| {
            frame.stack_pointer.zip(state.cfa).is_some_and(|(start, end)| (start..end).contains(&pointer))
                && !frame.is_signal
        })?;
        let is_own = self.scene.is_in_own_module(frame.code_address());
        Some(Pointee::Stack {
            tid: self.scene.process.threads[thread].tid,
            code_address: is_own.then(|| frame.code_address()),
            variable: self.scene.variable_of_frame(frame.code_address(), state, pointer),
        })
    }
}
