//! The array or the block whose contents run on past its end, and the code that fills it with no constant bound.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Search;
use super::program::{Function, Write};
use super::target::Target;
use super::values::{Source, Value};
use crate::model::inspection::Holder;
use crate::model::inspection::heap_damage::{HeapDamage, Spill};
use crate::model::inspection::history::RecordedCall;
use crate::model::inspection::writers::{Overrun, OverrunArray, WriteSite};
use crate::read::image::TypeKind;
use crate::read::inspect::allocator::spill;
use crate::read::inspect::machine::{Flow, Instruction};
use crate::read::inspect::{Scene, layout};
use crate::read::target::PAGE;

/// Padding may lie between an array of numbers and the word that it has run into.
const MAX_PADDING: u64 = 24;
/// The record has only a rounded size for a block from this size on.
const LARGE_BLOCK: u64 = 0x8000;
/// Through how many returns a new block is followed.
const MAX_RETURNS: usize = 4;

/// Where the code keeps a block that it has allocated.
#[derive(Default)]
struct Homes {
    /// Each function that had it as a result, with that source.
    results: Vec<(u64, Source)>,
    pointers: Vec<Target>,
    /// The flexible array at the end of the struct that the block is, or the arrays of the structs in it.
    arrays: Vec<Target>,
    is_ambiguous: bool,
}

/// What an overflow has left at the word that it reached.
#[derive(Clone, Copy)]
struct Trace {
    is_text: bool,
    first_byte: u8,
}

impl Trace {
    fn at(scene: &Scene, word: u64, spill: Option<Spill>) -> Option<Self> {
        let first_byte = *scene.memory.read(word, 1).ok()?.first()?;
        Some(Self { is_text: matches!(spill, Some(Spill::Text { .. })), first_byte })
    }

    /// Whether a write can go beyond `room` bytes and leave this.
    fn fits(self, write: &Write, room: u64) -> bool {
        let is_wide_number = write.target.index.is_some() && matches!(write.size, Some(2 | 4));
        let is_terminator = self.first_byte == 0 && write.size == Some(1);
        let fits_value = match write.stored.as_constant() {
            Some(constant) => constant as u8 == self.first_byte && (!self.is_text || constant != 0 || is_terminator),
            None => !(self.is_text && is_wide_number),
        };
        fits_value && (write.target.index.is_some() || write.size.is_none_or(|size| size > room))
    }
}

fn sites(found: Vec<(Rc<Function>, Vec<Write>)>) -> Vec<WriteSite> {
    let mut sites: Vec<WriteSite> = found.into_iter().flat_map(|(_, writes)| writes).map(|each| each.site).collect();
    sites.dedup_by_key(|site| site.last().copied());
    sites
}

impl Search<'_> {
    /// The arrays that end before a word, nearest last.
    fn arrays_before(&self, holder: &Holder, word: u64, from: u64) -> Vec<(OverrunArray, Target)> {
        let array = |name, range: Range<u64>, field, is_global: bool| {
            let target = Target { fixed: is_global.then(|| range.clone()), field, is_whole: true };
            (OverrunArray { name, is_global, range, word, spill: Spill::Series { after: 0 } }, target)
        };
        let mut arrays = Vec::new();
        let mut next = from;
        while next < word && self.scene.image.module_at(word).is_some() {
            let Some(global) = self.scene.image.global_at(next) else {
                next += 1;
                continue;
            };
            next = global.address.saturating_add(global.size);
            let Some(of_type) = &global.of_type else { continue };
            for (offset, size) in layout::arrays_in(of_type) {
                let start = global.address.wrapping_add(offset);
                let name = global.expression_at(start).split('[').next().unwrap_or_default().into();
                let field = layout::field_at(of_type, offset).filter(|_| offset > 0 || size < global.size);
                arrays.push(array(
                    name,
                    start..start.saturating_add(size),
                    field.map(|(field, _)| field).unwrap_or_default(),
                    true,
                ));
            }
        }
        arrays.retain(|(array, _)| array.range.end <= word);
        if arrays.is_empty() {
            for (field, distance, size) in holder.layout.iter().flat_map(|layout| &layout.arrays).rev() {
                let start = word.wrapping_sub(*distance);
                arrays.extend(
                    field.name().map(|name| array(name, start..start.saturating_add(*size), field.clone(), false)),
                );
            }
        }
        arrays.retain(|(array, _)| from < array.range.end);
        arrays
    }

    pub(super) fn overrun_array(&mut self, holder: &Holder) -> Option<Overrun> {
        let (scene, word) = (self.scene, holder.address?);
        let mapped_from = scene.process.region_at(word)?.range.start;
        let (array, target, spill) = match spill::into(scene.memory, word.saturating_sub(PAGE).max(mapped_from), word)?
        {
            // The text starts in the array that overflowed, and fills any others on its way.
            spill @ Spill::Text { before, .. } => {
                let (array, target) = self.arrays_before(holder, word, word - before).into_iter().next()?;
                (array, target, spill)
            }
            Spill::Series { .. } => {
                let (array, target) = self.arrays_before(holder, word, word.saturating_sub(MAX_PADDING + 1)).pop()?;
                let spill = spill::into(scene.memory, array.range.start, word)?;
                (array, target, spill)
            }
        };
        let (room, trace) = (array.range.end.wrapping_sub(array.range.start), Trace::at(scene, word, Some(spill))?);
        let found = self.writes_where(|function, write| {
            trace.fits(write, room) && scene.touches(function, write.index, write.target, 1, &target)
        });
        Some(Overrun { array: Some(OverrunArray { spill, ..array }), fillers: sites(found), may_fill_others: false })
    }

    pub(super) fn overrun_block(&mut self, damage: &HeapDamage) -> Option<Overrun> {
        let (block, trace) = (damage.before.as_ref()?, Trace::at(self.scene, damage.word, damage.spill)?);
        let (homes, room) = (self.homes_of(block.allocated()?, block.size()), block.capacity?);
        let scene = self.scene;
        let is_on_result = |function: &Function, write: &Write| {
            write.target.sources().any(|source| homes.results.contains(&(function.code.entry, source)))
        };
        // A struct is given a block that is too small for it.
        let is_beyond = |function: &Function, write: &Write| {
            let end = write.size.map(|size| write.target.offset.wrapping_add(size) as i64);
            write.target.index.is_none() && end > Some(room as i64) && is_on_result(function, write)
        };
        let is_in_block = |function: &Function, write: &Write| {
            let sources = || function.values.possible_sources(write.target);
            is_on_result(function, write)
                || homes.pointers.iter().any(|home| scene.is_loaded_from(function, sources(), home))
                || homes.arrays.iter().any(|array| scene.touches(function, write.index, write.target, 1, array))
        };
        let found = self.writes_where(|function, write| {
            is_beyond(function, write) || trace.fits(write, room) && is_in_block(function, write)
        });
        Some(Overrun { array: None, fillers: sites(found), may_fill_others: homes.is_ambiguous })
    }

    /// Follows the result of an allocation through the function that made it, and on through those that return it.
    fn homes_of(&mut self, allocation: &RecordedCall, size: Option<u64>) -> Homes {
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
            size = size.filter(|&size| size < LARGE_BLOCK && calls.iter().all(passes_size));
            let callee = function.code.entry;
            let mut outer = callers.by_ref().filter_map(|&address| self.program.function(address));
            let Some(caller) = outer.find(|caller| caller.code.entry != callee).filter(|_| is_returned) else { break };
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
