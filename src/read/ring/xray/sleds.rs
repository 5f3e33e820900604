//! The section `xray_instr_map`, which lists the places that XRay patches.
//!
//! Each place, or sled, has 32 bytes there. A function's id goes up whenever a sled's function differs from the
//! previous sled's.

use rustc_hash::FxHashMap;

use crate::base::bytes::Fields;
use crate::model::capture::{Event, EventKind};
use crate::read::image::machine_code::XRAY_SLED_SIZE;
use crate::read::image::{Image, Module};
use crate::read::ring::jumps::jump_at;

const VERSION: u8 = 2;
const TAIL_CALL: u8 = 2;

#[derive(Default)]
pub struct Sleds {
    /// The runtime address of the function with each of XRay's ids, which count from 1.
    pub functions: Vec<u64>,
    /// The targets of each function's tail calls, for the functions whose tail calls all go to traced ones.
    tail_targets: FxHashMap<u64, Vec<u64>>,
}

impl Sleds {
    /// Reads the program's sleds. `None` if it was not built for XRay.
    pub fn of(program: &Module, image: &Image) -> Option<Self> {
        let map = program.binary()?.section("xray_instr_map")?;
        let mut sleds = Self::default();
        for (index, sled) in (0u64..).zip(map.bytes.as_chunks::<32>().0).filter(|(_, sled)| sled[18] == VERSION) {
            let entry = map.address.wrapping_add(program.identity.bias).wrapping_add(index * 32);
            let function = entry.wrapping_add(8).wrapping_add(sled.u64_at(8)?);
            sleds.functions.push(function);
            if sled[16] == TAIL_CALL {
                let target = jump_at(entry.wrapping_add(sled.u64_at(0)?).wrapping_add(XRAY_SLED_SIZE), image, None);
                sleds.tail_targets.entry(function).or_default().push(target.flatten().unwrap_or(0));
            }
        }
        sleds.functions.dedup();
        let traced: rustc_hash::FxHashSet<&u64> = sleds.functions.iter().collect();
        sleds.tail_targets.retain(|_, targets| targets.iter().all(|target| traced.contains(target)));
        Some(sleds)
    }

    /// Marks the tail calls that led straight to the next logged call. A record does not say which of a function's tail
    /// calls it is, so that is known only if all of them go to traced functions.
    pub fn join_tail_calls(&self, events: &mut [Event]) {
        for index in 1..events.len() {
            let (jump, next) = (events[index - 1], events[index]);
            if (jump.kind(), next.kind()) == (EventKind::Jump, EventKind::Enter)
                && self.tail_targets.get(&jump.address()).is_some_and(|targets| targets.contains(&next.address()))
            {
                events[index - 1] = jump.with_kind(EventKind::JumpToNext);
            }
        }
    }
}
