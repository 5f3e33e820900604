//! Picks the pointer, the index or the divisor that the fault depends on, and turns its trail into plain facts.

use super::origin::{Point, Tracer, Trail};
use crate::model::inspection::{Holder, Obstacle, Operand, Pattern, Store};
use crate::read::image::Module;
use crate::read::inspect::layout;
use crate::read::inspect::machine::{self, Address, Register};

/// How many variables and fields are listed for one value.
const MAX_HOLDERS: usize = 6;

impl Tracer<'_> {
    /// The pointer in a memory operand, or its index if the pointer leads to mapped memory.
    pub(super) fn address_operand(&self, point: &Point, memory: Address, obstacle: &Obstacle) -> Option<Operand> {
        let trail_of = |register: Option<Register>| self.trail_of(point, machine::Operand::Register(register?));
        let is_mapped = |address: u64| {
            self.scene.process.region_at(address).is_some() || self.scene.image.module_at(address).is_some()
        };
        let leads_somewhere = |trail: &Trail| trail.value.is_some_and(is_mapped);
        let (pointer, index) = match (trail_of(memory.base), trail_of(memory.index)) {
            (None, Some(index)) if is_mapped(memory.displacement) => {
                return self.index_operand(index, memory.displacement);
            }
            // Unscaled, the two registers are interchangeable, so either may be the pointer.
            (Some(base), Some(index)) if memory.scale == 1 => {
                let rank = |trail: &Trail| {
                    (trail.is_of_pointer(), leads_somewhere(trail), trail.value.is_some_and(|value| value >> 32 != 0))
                };
                match rank(&base).cmp(&rank(&index)) {
                    std::cmp::Ordering::Less => (index, Some(base)),
                    std::cmp::Ordering::Greater => (base, Some(index)),
                    std::cmp::Ordering::Equal => return None,
                }
            }
            _ if memory.is_based_on(self.stack_pointer()) => return None,
            (base, index) => (base?, index),
        };
        let is_astray = matches!(obstacle, Obstacle::Unmapped | Obstacle::Impossible);
        match index {
            Some(index) if is_astray && leads_somewhere(&pointer) => self.index_operand(index, pointer.value?),
            _ if is_astray => self.pointer_operand(self.through_library(point, pointer), obstacle),
            _ => self.pointer_operand(pointer, obstacle),
        }
    }

    pub(super) fn pointer_operand(&self, mut trail: Trail, obstacle: &Obstacle) -> Option<Operand> {
        let value = trail.value?;
        // A pointer to a member of a null object is small, but the variable to name is the one that is null.
        let sums =
            trail.stops.iter().filter(|stop| stop.named.is_some() || stop.address.is_some()).map(|stop| stop.added);
        let sums: Vec<u64> = sums.chain(trail.returned_by.map(|(_, added)| added)).collect();
        let is_telling = |added: &&u64| Pattern::of(value.wrapping_sub(**added)) != Pattern::Plain;
        let is_astray = matches!(obstacle, Obstacle::Unmapped | Obstacle::Impossible);
        let telling = if is_astray { sums.iter().find(is_telling) } else { None };
        let added = telling.or(sums.first()).copied().unwrap_or(0);
        let pointer = value.wrapping_sub(added);
        let is_bad = is_astray && self.scene.process.region_at(pointer).is_none();
        if is_astray && !is_bad && added != 0 {
            let unnamed = || Trail::of_value(Some(added));
            return self.index_operand(trail.index.take().map_or_else(unnamed, |index| *index), pointer);
        }
        self.facts_of(trail, added, if is_bad { Pattern::of(pointer) } else { Pattern::Plain }, is_bad)
    }

    fn index_operand(&self, trail: Trail, base: u64) -> Option<Operand> {
        let added = trail.stops.iter().find(|stop| stop.named.is_some()).map_or(0, |stop| stop.added);
        Some(Operand { base: Some(base), is_index: true, ..self.facts_of(trail, added, Pattern::Plain, false)? })
    }

    pub(super) fn divisor_operand(&self, trail: Trail) -> Option<Operand> {
        let is_zero = trail.value? == 0;
        self.facts_of(trail, 0, if is_zero { Pattern::Zero } else { Pattern::Plain }, is_zero)
    }

    /// Keeps the places that held the trail's value less `added`. `is_bad` says that the value is wrong in itself.
    pub(super) fn facts_of(&self, trail: Trail, added: u64, pattern: Pattern, is_bad: bool) -> Option<Operand> {
        let value = trail.value?.wrapping_sub(added);
        let stops = trail
            .stops
            .into_iter()
            .filter(|stop| stop.added == added && (stop.named.is_some() || stop.address.is_some() || stop.is_lost));
        let mut holders: Vec<Holder> = stops
            .map(|stop| Holder {
                layout: stop.owner().and_then(|(object, offset)| layout::of(object, *offset)),
                is_global: stop.named.as_ref().is_some_and(|named| named.is_global),
                is_container: stop.named.as_ref().is_some_and(|named| named.is_container),
                inline_depth: stop.named.as_ref().map_or(0, |named| named.inline_depth),
                expression: stop.named.map(|named| named.expression),
                code_address: stop.code_address,
                address: stop.address,
                indexed_from: stop.indexed_from,
            })
            .collect();
        // In a long chain of calls, the source of the value matters more than the middle.
        if holders.len() > MAX_HOLDERS {
            holders.drain(MAX_HOLDERS - 1..holders.len() - 1);
        }
        let global = holders.iter().find(|holder| holder.is_global && is_bad);
        Some(Operand {
            value: Some(value),
            pattern,
            is_index: false,
            base: None,
            returned_by: trail.returned_by.filter(|&(_, since)| since == added).map(|(function, _)| function),
            stores: global.and_then(|holder| self.stores_behind(holder, value)).unwrap_or_default(),
            holders,
        })
    }

    /// The instructions that can have stored the bad value in a global. Searches the global's own module, the module
    /// that read it, and every module that has the recorder.
    fn stores_behind(&self, holder: &Holder, value: u64) -> Option<Vec<Store>> {
        let (image, address) = (self.scene.image, holder.address?);
        let recorded = image.variables("coretrace_registry").map(|(module, _)| module);
        let mut modules: Vec<&Module> =
            [address, holder.code_address].into_iter().filter_map(|at| image.module_at(at)).chain(recorded).collect();
        modules.sort_by_key(|module| module.identity.range.start);
        modules.dedup_by_key(|module| module.identity.range.start);
        Some(self.scene.stores_to(&image.global_at(address)?, address, value, &modules))
    }
}
