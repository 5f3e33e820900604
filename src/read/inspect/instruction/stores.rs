//! Finds the instructions that store to a global.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::code::{Code, Setter, Slot, is_write};
use super::registers::{immediate, low_bytes};
use crate::base::bytes::words;
use crate::model::inspection::Store;
use crate::read::image::{Global, Module, TypeKind};
use crate::read::inspect::Scene;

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
        let mut factory = InstructionInfoFactory::new();
        let mut stores = Vec::new();
        for entry in modules.iter().flat_map(|module| self.functions_that_mention(module, &extent)).take(MAX_FUNCTIONS)
        {
            let Some(code) = Code::around(self.image, self.memory, entry) else { continue };
            for (index, instruction) in code.instructions.iter().enumerate() {
                let writes =
                    factory.info(instruction).used_memory().iter().find(|used| is_write(used.access())).copied();
                let Some(write) = writes.filter(|used| used.base() != Register::RSP) else { continue };
                let base =
                    if write.base() == Register::None { Some(0) } else { self.constant_in(&code, index, write.base()) };
                let Some(start) = base.map(|base| base.wrapping_add(write.displacement())) else { continue };
                let (distance, size) = (address.wrapping_sub(start), write.memory_size().size());
                let reaches = match write.index() {
                    Register::None => distance < size as u64,
                    _ => extent.contains(&start) && start <= address && distance.checked_rem(stride) == Some(0),
                };
                let constant = (reaches && distance == 0).then(|| self.stored_constant(&code, index)).flatten();
                let stores_the_value = constant.map(|constant| low_bytes(constant, size) == low_bytes(value, size));
                if reaches && stores_the_value != Some(false) {
                    stores.push(Store {
                        code_address: instruction.ip(),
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
        let Setter::Instruction(setter) = code.setter_of(Slot::Register(register.full_register()), index)?.setter
        else {
            return None;
        };
        let setter: &Instruction =
            Some(&code.instructions[setter]).filter(|setter| setter.op0_register().size() >= 4)?;
        let relative = setter.is_ip_rel_memory_operand().then(|| setter.ip_rel_memory_address());
        match setter.mnemonic() {
            Mnemonic::Xor if setter.op0_register() == setter.op1_register() => Some(0),
            Mnemonic::Lea => relative,
            Mnemonic::Mov if setter.op1_kind() == OpKind::Memory => {
                let is_in_got = self.got_of(self.image.module_at(setter.ip())?)?.contains(&relative?);
                self.memory.read_u64(relative.filter(|_| is_in_got)?).ok()
            }
            Mnemonic::Mov => immediate(setter, 1),
            _ => None,
        }
    }

    fn stored_constant(&self, code: &Code, index: usize) -> Option<u64> {
        let store = Some(&code.instructions[index])
            .filter(|store| matches!(store.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg))?;
        let source = u32::from(store.op0_kind() == OpKind::Memory);
        match store.op_kind(source) {
            OpKind::Register => self.constant_in(code, index, store.op_register(source)),
            _ => immediate(store, source),
        }
    }
}
