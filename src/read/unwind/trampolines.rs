//! A thread of a process under `coretrace record` may stop in a trampoline, among instructions that were moved there.
//! The trampoline's plan says where each came from, and unwinding goes on from that place.

use super::Unwinder;
use crate::base::bytes::Fields;
use crate::format::patch_plan::{MAGIC, Origin, PLACE_OFFSET_BITS, Plan};
use crate::read::target::Registers;

const NEAR_JUMP: u8 = 0xe9;

impl Unwinder<'_> {
    /// Changes the registers of an interrupted frame to what they would be in code without patches.
    pub(super) fn leave_trampoline(&self, registers: &mut Registers) -> Option<()> {
        let pc = self.past_patch(registers.pc?)?;
        let start = self.process.region_at(pc).filter(|region| region.executable)?.range.start;
        let plan: Plan = self
            .memory
            .read_as(start)
            .ok()
            .filter(|plan: &Plan| plan.magic == MAGIC && pc - start < plan.size.into())?;
        let place = |index: u32| {
            self.memory.read_as::<Origin>(start.wrapping_add(u64::from(plan.places.offset) + 8 * u64::from(index))).ok()
        };
        let (mut low, mut high) = (0, plan.places.count);
        while low < high {
            let middle = low.midpoint(high);
            match u64::from(place(middle)?.offset % (1 << PLACE_OFFSET_BITS)) <= pc - start {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let found = place(low.checked_sub(1)?)?;
        let (stack_pointer, lowered) =
            (self.process.arch.stack_pointer(), u64::from(found.offset >> PLACE_OFFSET_BITS) * 8);
        registers.set(stack_pointer, registers.get(stack_pointer).map(|value| value.wrapping_add(lowered)));
        registers.pc = Some(plan.bias.wrapping_add(found.address.into()));
        Some(())
    }

    /// The address at which to look for a trampoline. A `pc` in no module is returned as it is. One in a module gives
    /// the target of the jump that a patch has put there, perhaps in another function's padding, or else `None`.
    fn past_patch(&self, pc: u64) -> Option<u64> {
        let Some(original) = self.image.code_at(pc) else { return Some(pc) };
        let present =
            self.memory.read(pc, 5).ok().filter(|present| present[0] == NEAR_JUMP && !original.starts_with(present))?;
        Some(pc.wrapping_add(5).wrapping_add_signed(present.i32_at(1)?.into()))
    }
}
