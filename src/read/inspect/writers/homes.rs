//! Where the program keeps its pointer to a block: by the code that allocated it, and by the memory as it is now.

use rustc_hash::FxHashSet;

use super::Search;
use super::program::Function;
use super::target::Target;
use super::values::{Source, Value};
use crate::base::bytes::words;
use crate::model::inspection::heap::ROUNDED_SIZE;
use crate::model::inspection::history::RecordedCall;
use crate::read::image::TypeKind;
use crate::read::inspect::history::pointers;
use crate::read::inspect::layout;
use crate::read::inspect::machine::{Flow, Instruction};

/// How much of a frame, an object or a module's data is searched for the pointer.
const MAX_BYTES: u64 = 1 << 20;
const MAX_FRAMES: usize = 32;
const MAX_COPIES: usize = 8;
/// Through how many returns a new block is followed.
const MAX_RETURNS: usize = 4;

/// Where the code keeps a block that it has allocated.
#[derive(Default)]
pub struct Homes {
    /// Each function that had it as a result, with that source.
    pub results: Vec<(u64, Source)>,
    pub pointers: Vec<Target>,
    /// The flexible array at the end of the struct that the block is, or the arrays of the structs in it.
    pub arrays: Vec<Target>,
    /// The running functions whose frames hold it, each with the slot.
    slots: Vec<(u64, i64)>,
    pub is_ambiguous: bool,
}

impl Homes {
    pub fn is_from_slot(&self, function: &Function, source: Source) -> bool {
        let slot = match source {
            Source::Slot(slot) => Some(slot.into()),
            Source::Load(load) => function.values.loads.get(&load).and_then(|address| address.stack_slot()),
            _ => None,
        };
        slot.is_some_and(|slot| self.slots.contains(&(function.code.entry, slot)))
    }
}

impl Search<'_> {
    /// Adds the globals, the crashed thread's frames and the objects of its variables that point to the block now.
    pub(super) fn add_present_homes(&self, block: u64, homes: &mut Homes) {
        let (scene, Some(thread)) = (self.scene, self.scene.crashed) else { return };
        let copies_in = |start: u64, size: u64| -> Vec<u64> {
            let bytes = scene.memory.read(start, size.min(MAX_BYTES) as usize).unwrap_or_default();
            let found = words(&bytes).enumerate().filter(|&(_, word)| word == block);
            found.map(|(index, _)| start.wrapping_add(8 * index as u64)).take(MAX_COPIES).collect()
        };
        for region in scene.process.regions.iter().filter(|region| region.writable) {
            if scene.is_in_own_module(region.range.start) {
                let copies = copies_in(region.range.start, region.range.end - region.range.start);
                homes.pointers.extend(copies.into_iter().filter_map(|copy| scene.fixed_target_at(copy, false)));
            }
        }
        for pointer in pointers::of_thread(scene, thread) {
            let copies = copies_in(pointer.address, pointer.target.size().unwrap_or(0)).into_iter();
            let fields =
                copies.filter_map(|copy| layout::field_at(&pointer.target, copy.wrapping_sub(pointer.address)));
            homes.pointers.extend(fields.map(|(field, _)| Target { field, ..Target::default() }));
        }
        let unwound = &scene.stacks[thread];
        for (frame, state) in unwound.stack.frames.iter().zip(&unwound.states).take(MAX_FRAMES) {
            let function = scene.image.function_around(frame.code_address());
            let (Some(function), Some(start), Some(cfa)) = (function, frame.stack_pointer, state.cfa) else { continue };
            // Slots count from the return address, which lies just below the canonical frame address.
            let slots = copies_in(start, cfa.saturating_sub(start)).into_iter();
            homes.slots.extend(slots.map(|copy| (function.start, copy.wrapping_sub(cfa).wrapping_add(8) as i64)));
        }
    }

    /// Follows the result of an allocation through the function that made it, and on through those that return it.
    pub(super) fn homes_of(&mut self, allocation: &RecordedCall, size: Option<u64>) -> Homes {
        let mut homes = Homes::default();
        let Some(mut function) = self.program.function(allocation.code_address) else { return homes };
        let holds_call = |each: &Instruction| (each.address..each.next).contains(&allocation.code_address);
        let mut calls = Vec::from_iter(function.code.instructions.iter().position(holds_call));
        let (first, mut size) = (self.scene.convention().arguments[0], size);
        let argument = |function: &Function, call: usize| Some(function.values.before(call)?.register(first));
        let mut callers = allocation.open_calls.iter();
        for _ in 0..MAX_RETURNS {
            homes.is_ambiguous |= calls.len() > 1;
            let mut is_returned = false;
            for &call in &calls {
                is_returned |= self.add_homes(&function, call, &mut homes);
            }
            // A function that returns nothing may still leave the block in the register of results.
            is_returned &= homes.pointers.is_empty();
            let passes_size = |&call: &usize| argument(&function, call) == Some(Value::of(Source::Argument(first)));
            size = size.filter(|&size| size < ROUNDED_SIZE && calls.iter().all(passes_size));
            let callee = function.code.entry;
            let mut outer = callers.by_ref().filter_map(|&address| self.program.function(address));
            let Some(caller) = outer.find(|caller| caller.code.entry != callee) else { break };
            if !is_returned {
                break;
            }
            let instructions = caller.code.instructions.iter().enumerate();
            calls = instructions
                .filter(|(_, each)| self.scene.fixed_target(each) == Some(callee))
                .map(|(at, _)| at)
                .collect();
            // Of several calls of a wrapper, one that asks for another size is not this one.
            let asked = |call: usize| argument(&caller, call)?.as_constant();
            calls.retain(|&call| size.zip(asked(call)).is_none_or(|(size, asked)| size == asked));
            if calls.len() > 1 && !homes.arrays.is_empty() {
                break;
            }
            function = caller;
        }
        homes
    }

    /// Returns whether the function may return the call's result.
    fn add_homes(&self, function: &Function, call: usize, homes: &mut Homes) -> bool {
        let (code, scene) = (&function.code, self.scene);
        let mut sources = FxHashSet::from_iter([Source::Result(call as u32)]);
        for _ in 0..MAX_RETURNS {
            let merges = function.values.merges.iter();
            let fed = merges.filter(|(_, inputs)| inputs.iter().any(|input| sources.contains(&input.source)));
            sources.extend(fed.map(|(&merge, _)| merge).collect::<Vec<_>>());
        }
        homes.results.extend(sources.iter().map(|&source| (code.entry, source)));
        for write in &function.writes {
            if sources.contains(&write.stored.source) && write.size == Some(8) {
                homes.pointers.extend(scene.target_at(function, write.index, write.target, false));
            }
            if sources.contains(&write.target.source) {
                let start = Value::of(write.target.source);
                for (object, _) in scene.objects_at(function, write.index, start).into_iter().filter(|each| each.1 == 0)
                {
                    let last = object.members().into_iter().max_by_key(|member| member.offset);
                    let last = last.filter(|last| matches!(last.of_type.kind(), TypeKind::Array(_)));
                    let field = last.and_then(|last| layout::field_at(&object, last.offset));
                    homes.arrays.extend(field.map(|(field, _)| Target { fixed: None, field, is_whole: true }));
                }
            }
        }
        homes.arrays.dedup();
        let result = scene.convention().results[0];
        let returns_it = |index: usize| {
            code.instructions[index].flow == Flow::Return
                && function.values.before(index).is_some_and(|state| sources.contains(&state.register(result).source))
        };
        !code.instructions[call].is_call() || (0..code.instructions.len()).any(returns_it)
    }
}
