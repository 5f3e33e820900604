//! Finds the instructions that store to a global.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::bytes::words;
use crate::model::capture::UnwoundFrame;
use crate::model::ids::Tid;
use crate::model::inspection::{Store, Stored};
use crate::read::image::{Global, Module, TypeKind};
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Address, Code, Effect, Operand, Origin, low_bytes};

/// Of the functions that mention the global, only this many are decoded.
const MAX_FUNCTIONS: usize = 4096;
/// An operand may start this far before the global: a vector that covers it, with an immediate after the displacement.
const MAX_LEAD: u64 = 64 + 4;

/// The place in a global that held the bad value.
struct Target {
    address: u64,
    value: u64,
    global: Range<u64>,
    /// The size of the global's elements, if it is an array.
    stride: u64,
}

impl Scene<'_> {
    /// The instructions in `modules` that can store at `address`, which is within `global` and held the bad `value`.
    /// A store through a pointer that came from elsewhere cannot be seen.
    pub(super) fn stores_to(&self, global: &Global, address: u64, value: u64, modules: &[&Module]) -> Vec<Store> {
        let array = global.of_type.as_ref().filter(|of_type| matches!(of_type.kind(), TypeKind::Array(_)));
        let stride = array.and_then(|array| array.target()?.size()).unwrap_or(8);
        let target =
            Target { address, value, global: global.address..global.address.saturating_add(global.size), stride };
        let entries = modules.iter().flat_map(|module| self.functions_that_mention(module, &target.global));
        let functions = entries.take(MAX_FUNCTIONS).filter_map(|entry| self.code_around(entry));
        functions.flat_map(|code| self.stores_in(&code, &target)).collect()
    }

    fn stores_in(&self, code: &Code, target: &Target) -> Vec<Store> {
        let store_at = |index: usize| {
            let memory = code.instructions[index].stores().find(|memory| memory.origin == Origin::Zero)?;
            Some((index, memory, self.stored_by(code, index, memory, target)?))
        };
        let found: Vec<_> = (0..code.instructions.len()).filter_map(store_at).collect();
        let mut stores = Vec::new();
        for kind in [Stored::BadValue, Stored::OtherConstant, Stored::Computed] {
            let (of_kind, others): (Vec<_>, Vec<_>) = found.iter().partition(|&&(.., stored)| stored == kind);
            // A store with an index may go to another element.
            let unindexed = of_kind.iter().filter(|(_, memory, _)| memory.index.is_none());
            let sure: Vec<usize> = unindexed.map(|&(index, ..)| index).collect();
            let is_unavoidable = !sure.is_empty() && !code.can_leave_avoiding(code.entrances(), &sure);
            let passed_by = self.thread_past(code, &sure, others.iter().map(|&(index, ..)| index));
            stores.extend(of_kind.iter().map(|&(index, ..)| Store {
                code_address: code.instructions[index].address,
                stored: kind,
                is_unavoidable: Some(is_unavoidable && sure.contains(&index)),
                passed_by,
            }));
        }
        stores
    }

    /// A thread with a frame in `code`, at a place to which every path leads through one of `stores` and then none of
    /// `others`. Both are indices.
    pub(in crate::read::inspect) fn thread_past(
        &self,
        code: &Code,
        stores: &[usize],
        others: impl Iterator<Item = usize>,
    ) -> Option<Tid> {
        const MAX_FRAMES: usize = 64;
        if stores.is_empty() || !code.is_exact {
            return None;
        }
        let not_past = code.reached_avoiding(code.entrances().chain(others), stores);
        let is_past = |frame: &UnwoundFrame| {
            let index = if frame.was_interrupted() { code.index_of(frame.pc) } else { code.call_before(frame.pc) };
            index.is_some_and(|index| !not_past.contains(&index) && !stores.contains(&index))
        };
        let thread =
            self.stacks.iter().position(|unwound| unwound.stack.frames.iter().take(MAX_FRAMES).any(is_past))?;
        Some(self.process.threads[thread].tid)
    }

    /// What an instruction that writes `memory` puts in the target. `None` if it is not known to reach that.
    fn stored_by(&self, code: &Code, index: usize, memory: Address, target: &Target) -> Option<Stored> {
        if memory.is_based_on(self.process.arch.stack_pointer()) {
            return None;
        }
        let base = memory.base.map_or(Some(0), |base| self.constant_in(code, index, base))?;
        let start = base.wrapping_add(memory.displacement);
        let distance = target.address.checked_sub(start)?;
        let offset = match memory.index {
            None if distance < memory.size as u64 => distance,
            Some(_) if target.global.contains(&start) && distance.checked_rem(target.stride) == Some(0) => 0,
            _ => return None,
        };
        // The only constant that is known of a vector is zero.
        let constant = self.stored_constant(code, index).map(|constant| constant.unbounded_shr(8 * offset as u32));
        let size = memory.size.saturating_sub(offset as usize);
        Some(match constant {
            Some(constant) if low_bytes(constant, size) == low_bytes(target.value, size) => Stored::BadValue,
            Some(_) => Stored::OtherConstant,
            None => Stored::Computed,
        })
    }

    /// The entries of the functions with four bytes that lead to the global or to its GOT slot.
    /// Searching for those is far quicker than decoding a whole program.
    fn functions_that_mention(&self, module: &Module, global: &Range<u64>) -> BTreeSet<u64> {
        let near = |range: &Range<u64>| range.start.saturating_sub(MAX_LEAD)..range.end;
        let got = self.got_of(module).unwrap_or_default();
        let slots = self.memory.read(got.start, (got.end - got.start) as usize).unwrap_or_default();
        let slot = words(&slots).position(|target| target == global.start).map(|index| got.start + 8 * index as u64);
        let (direct, indirect) = (near(global), slot.map_or(0..0, |slot| slot..slot + 1));
        let mut entries = BTreeSet::new();
        for segment in module.facts().code {
            let bytes = self.image.code_at(segment.range.start).unwrap_or_default();
            for (after, window) in (segment.range.start.wrapping_add(4)..).zip(bytes.windows(4)) {
                let number = i32::from_le_bytes([window[0], window[1], window[2], window[3]]);
                let target = after.wrapping_add_signed(number.into());
                if direct.contains(&target) || indirect.contains(&target) || direct.contains(&(number as u64)) {
                    let function = module.function_at(module.file_address(after - 4));
                    entries.extend(function.map(|function| function.range.start.wrapping_add(module.identity.bias)));
                }
            }
        }
        entries
    }

    fn stored_constant(&self, code: &Code, index: usize) -> Option<u64> {
        match code.instructions[index].effect {
            Effect::Copy { from: Operand::Constant(constant), .. } => Some(constant),
            Effect::Copy { from: Operand::Register(register), .. } => self.constant_in(code, index, register),
            _ => None,
        }
    }
}
