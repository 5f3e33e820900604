//! After `dlclose`, another library can be loaded at the same address. The events of an unloaded library
//! therefore move to addresses that no process uses, where a module of its own names them.

use super::registry::LoadedModule;
use crate::model::capture::{History, Label};
use crate::read::image::Identity;

const UNUSED_ADDRESSES: u64 = 0x8000_0000_0000;
const ROOM_PER_MODULE: u64 = 1 << 32;

/// Adds the unloaded libraries that have events to `moved`, at their new addresses.
pub fn separate(modules: &[LoadedModule], histories: &mut [History], moved: &mut Vec<Identity>) {
    if modules.iter().all(|module| module.unloaded_ticks.is_none()) {
        return;
    }
    let mut mover = Mover { modules, moved, latest: None };
    for history in histories {
        for mark in history.marks.in_events.iter_mut().chain(&mut history.marks.older) {
            if let Some(Label::Literal(address)) = &mut mark.label {
                *address = mover.address_of(*address, mark.ticks);
            }
        }
        for event in history.events.iter_mut().filter(|event| event.mark_index().is_none()) {
            *event = event.with_address(mover.address_of(event.address(), event.ticks));
        }
        for call in history.slow.iter_mut().flat_map(|slow| &mut slow.calls) {
            call.address = mover.address_of(call.address, call.end_ticks);
        }
        for call in history.shadow.iter_mut().flat_map(|shadow| &mut shadow.calls) {
            call.address = mover.address_of(call.address, call.ticks);
        }
    }
}

struct Mover<'a> {
    modules: &'a [LoadedModule],
    moved: &'a mut Vec<Identity>,
    latest: Option<&'a LoadedModule>,
}

impl Mover<'_> {
    fn address_of(&mut self, address: u64, ticks: u64) -> u64 {
        let holds = |module: &&LoadedModule| module.identity.range.contains(&address);
        let was_there = |module: &&LoadedModule| {
            holds(module) && (module.loaded_ticks..=module.unloaded_ticks.unwrap_or(u64::MAX)).contains(&ticks)
        };
        self.latest = self.latest.filter(was_there).or_else(|| self.modules.iter().find(was_there));
        let Some(module) = self.latest else {
            // Older than every library on record there: it belongs to one whose record was reused.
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
