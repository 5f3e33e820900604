//! After `dlclose`, another library can be loaded at the same address. The events of an unloaded library
//! therefore move to addresses that no process uses, where a module of its own names them.

use std::ops::RangeInclusive;

use super::registry::LoadedModule;
use crate::model::capture::{Label, Recording};
use crate::read::image::{Identity, UNUSED_ADDRESSES};

const ROOM_PER_MODULE: u64 = 1 << 32;

/// Adds the unloaded libraries that have events to `moved`, at their new addresses.
pub fn separate(modules: &[LoadedModule], recording: &mut Recording, moved: &mut Vec<Identity>) {
    if modules.iter().all(|module| module.unloaded_ticks.is_none()) {
        return;
    }
    let mut mover = Mover { modules, moved, latest: None };
    for switch in &mut recording.switches {
        switch.address = mover.address_of(switch.address, switch.last_off_ticks..=switch.last_off_ticks);
    }
    for history in &mut recording.histories {
        // The sampled clock repeats its last reading with the lowest bit set, so such an event lies before the next
        // one.
        let is_sampled = history.is_sampled;
        let readings: Vec<u64> = history
            .events
            .iter()
            .map(|event| event.ticks)
            .filter(|ticks| is_sampled && ticks & 1 == 0 && *ticks != 0)
            .collect();
        let next_reading = |ticks: u64| {
            readings.get(readings.partition_point(|&reading| reading <= ticks)).map_or(u64::MAX, |&next| next)
        };
        let when = |ticks: u64| ticks..=if is_sampled && ticks & 1 == 1 { next_reading(ticks) } else { ticks };
        for mark in history.marks.in_events.iter_mut().chain(&mut history.marks.older) {
            if let Some(Label::Literal(address)) = &mut mark.label {
                *address = mover.address_of(*address, when(mark.ticks));
            }
        }
        for event in history.events.iter_mut().filter(|event| event.mark_index().is_none()) {
            *event = event.with_address(mover.address_of(event.address(), when(event.ticks)));
        }
        for call in history.slow.iter_mut().flat_map(|slow| &mut slow.calls) {
            call.address = mover.address_of(call.address, when(call.end_ticks));
        }
        for call in history.shadow.iter_mut().flat_map(|shadow| &mut shadow.calls) {
            call.address = mover.address_of(call.address, when(call.ticks));
        }
    }
}

struct Mover<'a> {
    modules: &'a [LoadedModule],
    moved: &'a mut Vec<Identity>,
    latest: Option<&'a LoadedModule>,
}

impl Mover<'_> {
    /// `ticks` are the earliest and the latest moment at which the address may have been logged.
    fn address_of(&mut self, address: u64, ticks: RangeInclusive<u64>) -> u64 {
        let holds = |module: &&LoadedModule| module.identity.range.contains(&address);
        let lifetime = |module: &LoadedModule| module.loaded_ticks..=module.unloaded_ticks.unwrap_or(u64::MAX);
        let was_there = |module: &&LoadedModule| {
            holds(module) && lifetime(module).contains(ticks.start()) && lifetime(module).contains(ticks.end())
        };
        let only_candidate = || {
            let overlaps = |module: &&LoadedModule| {
                lifetime(module).start() <= ticks.end() && ticks.start() <= lifetime(module).end()
            };
            let mut candidates = self.modules.iter().filter(holds).filter(overlaps);
            let first = candidates.next()?;
            let is_same = |other: &LoadedModule| {
                (&other.identity.path, other.identity.bias) == (&first.identity.path, first.identity.bias)
            };
            candidates.all(is_same).then_some(first)
        };
        self.latest = self.latest.filter(was_there).or_else(only_candidate);
        let Some(module) = self.latest else {
            // The record of the library that was there has been reused, or the clock cannot tell two libraries apart.
            let is_nameless = self.modules.iter().any(|module| holds(&module));
            return if is_nameless { UNUSED_ADDRESSES + address % ROOM_PER_MODULE } else { address };
        };
        if module.unloaded_ticks.is_none() {
            return address;
        }
        let old = &module.identity;
        let known = self.moved.iter().position(|moved| moved.path == old.path && moved.build_id == old.build_id);
        let index = known.unwrap_or_else(|| {
            let bias = UNUSED_ADDRESSES + (self.moved.len() as u64 + 1) * ROOM_PER_MODULE;
            self.moved.push(Identity {
                bias,
                range: bias..bias + old.range.end.wrapping_sub(old.bias) % ROOM_PER_MODULE,
                ..old.clone()
            });
            self.moved.len() - 1
        });
        self.moved[index].bias + address.wrapping_sub(old.bias) % ROOM_PER_MODULE
    }
}
