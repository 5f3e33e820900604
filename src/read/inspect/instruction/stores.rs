//! Finds the instructions that store to a global.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::bytes::words;
use crate::model::inspection::Store;
use crate::read::image::{Global, Module, TypeKind};
use crate::read::inspect::Scene;
use crate::read::inspect::machine::{Code, Effect, Operand, Origin, Register, Setter, Slot, low_bytes};

/// Of the functions that mention the global, only this many are decoded.
const MAX_FUNCTIONS: usize = 4096;
/// An operand may start this far before the global: a vector that covers it, with an immediate after the displacement.
const MAX_LEAD: u64 = 64 + 4;

impl Scene<'_> {
    /// The instructions in `modules` that can have stored `value` at `address`, which is within `global`.
    /// A store through a pointer that came from elsewhere cannot be seen.
    pub(super) fn stores_to(&self, global: &Global, address: u64, value: u64, modules: &[&Module]) -> Vec<Store> {
        let extent = global.address..global.address.saturating_add(global.size);
        let element = global.of_type.as_ref().filter(|of_type| matches!(of_type.kind(), TypeKind::Array(_)));
        let stride = element.and_then(|array| array.target()?.size()).unwrap_or(8);
        let mut stores = Vec::new();
        for entry in modules.iter().flat_map(|module| self.functions_that_mention(module, &extent)).take(MAX_FUNCTIONS)
        {
            let Some(code) = self.code_around(entry) else { continue };
            for (index, instruction) in code.instructions.iter().enumerate() {
                let Some(write) = instruction.stores().find(|write| write.origin == Origin::Zero) else { continue };
                if write.is_based_on(self.process.arch.stack_pointer()) {
                    continue;
                }
                let base = write.base.map_or(Some(0), |base| self.constant_in(&code, index, base));
                let Some(start) = base.map(|base| base.wrapping_add(write.displacement)) else { continue };
                let (distance, size) = (address.wrapping_sub(start), write.size);
                let reaches = match write.index {
                    None => distance < size as u64,
                    _ => extent.contains(&start) && start <= address && distance.checked_rem(stride) == Some(0),
                };
                let constant = (reaches && distance == 0).then(|| self.stored_constant(&code, index)).flatten();
                let stores_the_value = constant.map(|constant| low_bytes(constant, size) == low_bytes(value, size));
                if reaches && stores_the_value != Some(false) {
                    stores.push(Store {
                        code_address: instruction.address,
                        stores_the_value: stores_the_value == Some(true),
                    });
                }
            }
        }
        stores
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

    fn got_of(&self, module: &Module) -> Option<Range<u64>> {
        let section = module.binary()?.section(".got")?;
        let start = section.address.wrapping_add(module.identity.bias);
        Some(start..start.checked_add(section.bytes.len() as u64)?)
    }

    /// The value of a register before an instruction, if it is the same whenever that instruction runs.
    fn constant_in(&self, code: &Code, index: usize, register: Register) -> Option<u64> {
        let reach = code.setter_of(Slot::Register(register.number), index)?;
        let Setter::Instruction(setter) = reach.setter else { return None };
        let setter = &code.instructions[setter];
        let is_filled = |to: Register| to.number == register.number && to.size >= 4;
        match setter.effect {
            Effect::AddressOf { to, of } if is_filled(to) => of.fixed(),
            Effect::Copy { to: Operand::Register(to), from } if is_filled(to) => match from {
                Operand::Constant(constant) => Some(constant),
                Operand::Memory(slot) => self.slot_of_got(setter.address, slot.fixed()?),
                Operand::Register(_) | Operand::Other => None,
            },
            _ => None,
        }
    }

    /// The word at `slot`, if that is in the GOT of the module that holds `code_address`.
    fn slot_of_got(&self, code_address: u64, slot: u64) -> Option<u64> {
        let is_in_got = self.got_of(self.image.module_at(code_address)?)?.contains(&slot);
        if is_in_got { self.memory.read_u64(slot).ok() } else { None }
    }

    fn stored_constant(&self, code: &Code, index: usize) -> Option<u64> {
        match code.instructions[index].effect {
            Effect::Copy { from: Operand::Constant(constant), .. } => Some(constant),
            Effect::Copy { from: Operand::Register(register), .. } => self.constant_in(code, index, register),
            _ => None,
        }
    }
}
