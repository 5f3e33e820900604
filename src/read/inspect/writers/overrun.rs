//! The array or the block whose contents run on past its end, and the code that fills it with no constant bound.

use std::ops::Range;
use std::rc::Rc;

use super::Search;
use super::homes::Homes;
use super::program::{Function, Write};
use super::target::Target;
use crate::model::inspection::Holder;
use crate::model::inspection::heap_damage::{HeapDamage, Spill};
use crate::model::inspection::writers::{Overrun, OverrunArray, WriteSite};
use crate::read::inspect::allocator::spill;
use crate::read::inspect::{Scene, layout};
use crate::read::target::PAGE;

/// Padding may lie between an array of numbers and the word that it has run into.
const MAX_PADDING: u64 = 24;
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
                let is_member = offset > 0 || size < global.size;
                let field = if is_member { layout::field_at(of_type, offset) } else { None };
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
        let mut homes = block.allocated().map_or_else(Homes::default, |call| self.homes_of(call, block.size()));
        if !block.is_free {
            self.add_present_homes(block.address, &mut homes);
        }
        let room = block.capacity?;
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
                || sources().into_iter().any(|source| homes.is_from_slot(function, source))
                || homes.pointers.iter().any(|home| scene.is_loaded_from(function, sources(), home))
                || homes.arrays.iter().any(|array| scene.touches(function, write.index, write.target, 1, array))
        };
        let found = self.writes_where(|function, write| {
            is_beyond(function, write) || trace.fits(write, room) && is_in_block(function, write)
        });
        Some(Overrun { array: None, fillers: sites(found), may_fill_others: homes.is_ambiguous })
    }
}
