//! `[rings]`: from a variable to the address of each ring.

use rustc_hash::FxHashSet;

use super::field::{Field, Holder, Number, Scope, elements_of};
use super::file::{Checked, Spec, mistake};
use super::shape::{Count, Elements, Shape};
use crate::base::limits::MAX_THREADS;
use crate::read::image::Type;
use crate::read::target::Fault;

pub struct Finder {
    start: Field,
    array: Option<Array>,
    /// Where the pointer to a ring is in each element, unless the element is the ring.
    pointer: Option<u64>,
    next: Option<Field>,
    pub ring_type: Option<Type>,
}

struct Array {
    elements: Elements,
    size: u64,
    count: Option<Number>,
}

impl Finder {
    pub fn new(scope: Scope, spec: &Spec, variable: Option<&Type>) -> Checked<Self> {
        let (rings, ring) = (&spec.rings, spec.ring.get_ref());
        let start = rings.field.as_ref().map_or(Ok(Field::whole(variable)), |key| scope.field(key, variable))?;
        let count = rings.count.as_ref().map(|key| scope.number(key, variable)).transpose()?;
        if ring.buffer.is_none() {
            // Without a `buffer`, the variable is itself the one ring's array of entries.
            return Ok(Self { start, array: None, pointer: None, next: None, ring_type: None });
        }
        let (array, element) = if count.is_some() || matches!(start.shape, Shape::Elements(_)) {
            let elements = elements_of(&start.shape)
                .ok_or_else(|| mistake(&rings.symbol, "with a `count`, this must be an array or a pointer to one"))?;
            if count.is_none() && matches!(elements.count, Count::Unknown) {
                return Err(mistake(&rings.symbol, "the length of this array is unknown, so [rings] needs a `count`"));
            }
            let (size, element) = match (&elements.of_type, ring.size) {
                (Some(of_type), _) => (of_type.size().unwrap_or(8), Shape::of(of_type)),
                (None, Some(size)) => (size, (0, Shape::Struct(None))),
                (None, None) => (8, (0, Shape::Pointer(None))),
            };
            (Some(Array { elements, size, count }), element)
        } else {
            (None, (0, start.shape.clone()))
        };
        let (pointer, ring_type) = match element {
            (offset, Shape::Pointer(target)) => (Some(offset), target),
            (_, Shape::Struct(of_type)) => (None, of_type),
            _ => return Err(mistake(&rings.symbol, "this is no ring, no pointer to one and no array of either")),
        };
        let next = rings.next.as_ref().map(|key| scope.whole_number(key, ring_type.as_ref())).transpose()?;
        Ok(Self { start, array, pointer, next, ring_type })
    }

    /// What the variable leads to, for a ring that is a bare array.
    pub fn shape(&self) -> &Shape {
        &self.start.shape
    }

    /// Adds the address of each ring to `found`. After a fault, `found` keeps the rings from before it.
    pub fn find(&self, variable: Holder, found: &mut Vec<u64>) -> Result<(), Fault> {
        let Some(address) = self.start.address(variable)? else { return Ok(()) };
        let (first, count, size) = match &self.array {
            None => (address, 1, 0),
            Some(Array { elements, size, count }) => {
                let (first, length) = elements.read(variable.memory, address, *size)?;
                let count = count.as_ref().map(|count| count.read(variable)).transpose()?;
                if first == 0 {
                    return Ok(());
                }
                (first, count.into_iter().chain(length).min().unwrap_or(0), *size)
            }
        };
        let mut seen = FxHashSet::default();
        for index in 0..count.min(MAX_THREADS as u64) {
            let element = first.wrapping_add(index.wrapping_mul(size));
            let mut ring =
                self.pointer.map_or(Ok(element), |offset| variable.memory.read_u64(element.wrapping_add(offset)))?;
            // A circular list may lead back to its head, which is no ring.
            seen.extend(self.pointer.map(|_| element));
            while ring != 0 && found.len() < MAX_THREADS && seen.insert(ring) {
                found.push(ring);
                let Some(next) = &self.next else { break };
                ring = next.whole_number(Holder { address: ring, ..variable })? as u64;
            }
        }
        Ok(())
    }
}
