//! Tells which member or global an address in a function's code is, from the types of that function's variables.

use std::ops::Range;

use super::program::{Function, Write};
use super::values::{Source, Value};
use crate::model::inspection::layout::Field;
use crate::read::image::{Location, Type, TypeKind};
use crate::read::inspect::{Scene, layout};

/// How many loads lead from a typed variable to a pointer whose type is sought.
const MAX_LOADS: u32 = 4;
/// How much of one write is looked at.
const MAX_BYTES: u64 = 1024;

/// Memory that code can write to.
#[derive(Clone, Default, PartialEq)]
pub struct Target {
    /// Its addresses, if it is in a global.
    pub fixed: Option<Range<u64>>,
    /// It stands for that member in every object. Its path is empty for a global that is no member.
    pub field: Field,
    /// Whether the whole member is meant, and not one word of it.
    pub is_whole: bool,
}

impl Scene<'_> {
    /// The types of the objects that `value` points into before an instruction, each with the offset.
    pub(super) fn objects_at(&self, function: &Function, index: usize, value: Value) -> Vec<(Type, u64)> {
        self.objects_within(function, index, value, MAX_LOADS)
    }

    fn objects_within(&self, function: &Function, index: usize, value: Value, loads: u32) -> Vec<(Type, u64)> {
        let mut objects = Vec::new();
        for source in value.sources() {
            let mut places = vec![index];
            match source {
                Source::Zero => {
                    let global = self.image.global_at(value.offset);
                    objects.extend(global.and_then(|each| Some((each.of_type?, value.offset - each.address))));
                    continue;
                }
                Source::Stack | Source::Slot(_) | Source::Unknown => continue,
                Source::Argument(_) => places.extend(function.code.index_of(function.code.entry)),
                Source::Load(load) if loads > 0 => {
                    let address = function.values.loads.get(&load).copied().unwrap_or_default();
                    let holders = self.objects_within(function, load as usize, address, loads - 1).into_iter();
                    let pointers = holders.filter_map(|(holder, offset)| holder.field_at(offset));
                    objects.extend(pointers.filter_map(|(_, pointer)| Some((pointee(&pointer)?, value.offset))));
                }
                Source::Load(_) | Source::Result(_) | Source::Merge(..) => {}
            }
            // Each new place costs a search of the debug information, so the entry comes first.
            let mut found = places.into_iter().rev().map(|at| self.pointers_from(function, at, source));
            let is_typed = |pointers: &Vec<(Type, u64)>| pointers.iter().any(|(target, _)| target.size() > Some(8));
            let first = found.next().unwrap_or_default();
            let others = if is_typed(&first) { None } else { found.next() };
            for (of_type, offset) in first.into_iter().chain(others.into_iter().flatten()) {
                objects.push((of_type, value.offset.wrapping_sub(offset)));
            }
        }
        objects.retain(|(of_type, _)| matches!(of_type.kind(), TypeKind::Struct { .. } | TypeKind::Array(_)));
        objects
    }

    /// What the pointer variables that come from `source` point to, and what each adds to it.
    fn pointers_from(&self, function: &Function, index: usize, source: Source) -> Vec<(Type, u64)> {
        let Some(state) = function.values.before(index) else { return Vec::new() };
        // The canonical frame address is just above the return address.
        let cfa = Value::of(Source::Stack).plus(8);
        let variables = self.variables_at(function.code.instructions[index].address).into_iter();
        let pointers = variables.filter_map(|variable| {
            let value = match variable.location {
                Location::Register(number) => state.register(number),
                Location::AtRegister { register, offset } => {
                    state.slot(state.register(register).plus(offset as u64))?
                }
                Location::AtCfa(offset) => state.slot(cfa.plus(offset as u64))?,
                Location::Other => return None,
            };
            (value.source == source).then_some((pointee(&variable.of_type)?, value.offset))
        });
        pointers.collect()
    }

    /// The global or the member at a fixed address.
    pub(super) fn fixed_target_at(&self, address: u64, is_whole: bool) -> Option<Target> {
        let global = self.image.global_at(address)?;
        let typed = global.of_type.as_ref().and_then(|of_type| layout::field_at(of_type, address - global.address));
        let fixed = match &typed {
            _ if !is_whole => address..address.saturating_add(8),
            Some((field, member)) if !field.path.is_empty() => {
                address - field.within..(address - field.within).saturating_add(member.size()?)
            }
            _ => global.address..global.address.saturating_add(global.size),
        };
        Some(Target { fixed: Some(fixed), field: typed.map(|(field, _)| field).unwrap_or_default(), is_whole })
    }

    /// The global or the member at an address of a function's code, if the types tell.
    pub(super) fn target_at(&self, function: &Function, index: usize, at: Value, is_whole: bool) -> Option<Target> {
        if at.source == Source::Zero {
            return self.fixed_target_at(at.offset, is_whole);
        }
        let objects = self.objects_at(function, index, at).into_iter();
        let fields = objects.filter_map(|(object, offset)| field_in(&object, offset, at));
        let field = fields.filter(|field| !field.path.is_empty()).max_by_key(|field| field.path.len())?;
        Some(Target { fixed: None, field, is_whole })
    }

    /// Whether `size` bytes at an address of a function's code can be the target's.
    pub(super) fn touches(&self, function: &Function, index: usize, at: Value, size: u64, target: &Target) -> bool {
        if at.source == Source::Zero {
            let Some(fixed) = &target.fixed else { return false };
            if at.index.is_none() {
                return at.offset < fixed.end && fixed.start < at.offset.saturating_add(size);
            }
            let global = self.image.global_at(fixed.start);
            if global.is_none_or(|global| at.offset.wrapping_sub(global.address) >= global.size) {
                return false;
            }
            if target.field.path.is_empty() {
                return true;
            }
        }
        let is_target = |field: Field| {
            field.is_same_member(&target.field) && (target.is_whole || field.within == target.field.within)
        };
        !target.field.path.is_empty()
            && self.objects_at(function, index, at).into_iter().any(|(object, offset)| {
                let aligned = (offset.wrapping_neg() % 8..size.min(MAX_BYTES)).step_by(8);
                let words = [0].into_iter().chain(aligned).map(|step| offset.wrapping_add(step));
                words.filter_map(|offset| field_in(&object, offset, at)).any(is_target)
            })
    }

    /// Whether one of the sources is a load from the target.
    pub(super) fn is_loaded_from(
        &self,
        function: &Function,
        sources: impl IntoIterator<Item = Source>,
        target: &Target,
    ) -> bool {
        sources.into_iter().any(|source| {
            let Source::Load(load) = source else { return false };
            let address = function.values.loads.get(&load);
            address.is_some_and(|&address| self.touches(function, load as usize, address, 8, target))
        })
    }

    pub(super) fn writes_to(&self, function: &Function, write: &Write, target: &Target) -> bool {
        self.touches(function, write.index, write.target, write.size.unwrap_or(1), target)
    }
}

fn pointee(pointer: &Type) -> Option<Type> {
    if *pointer.kind() == TypeKind::Pointer { pointer.target() } else { None }
}

/// An indexed pointer may lead to any of several objects in a row, and any pointer to one with a flexible array at its end.
fn field_in(object: &Type, offset: u64, address: Value) -> Option<Field> {
    let in_row = || layout::field_at(object, (offset as i64).checked_rem_euclid(object.size()? as i64)? as u64);
    let inside = if (offset as i64) < 0 { None } else { layout::field_at(object, offset) };
    Some(inside.or_else(|| address.index.and_then(|_| in_row()))?.0)
}
