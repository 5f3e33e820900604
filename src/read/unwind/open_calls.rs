//! Gets past code without unwind rules, such as musl's, by the open calls on the recorder's shadow stack.
//!
//! ```text
//! low addresses | abort's frames | return into fatal | fatal's frame | return into check | check's frame | ...
//!                 ^ unwinding stops   ^ searched for                    ^ the shadow stack says where this is
//! ```

use super::Unwinder;
use crate::base::bytes::words;
use crate::model::capture::{OpenCall, UnwoundFrame};
use crate::read::target::{Arch, Registers};

/// How far below an open call its callees' frames are searched.
const MAX_SEARCH: u64 = 1 << 20;

/// The slot that holds a return address while an open call runs: its own from gcc's hooks, its callee's from clang's.
fn slot_of(call: &OpenCall) -> u64 {
    call.frame_address.wrapping_add(8)
}

/// The open calls that the unwinder has not passed yet, outermost first.
pub struct OpenCalls<'a>(pub &'a [OpenCall]);

impl OpenCalls<'_> {
    /// Passes the calls whose slots lie in the frame between two stack pointers.
    pub fn pass(&mut self, low: Option<u64>, high: Option<u64>) {
        const LOOK_AHEAD: usize = 16;
        let Some((low, high)) = low.zip(high) else { return };
        let mut nearest = self.0.iter().enumerate().rev().take(LOOK_AHEAD);
        if let Some((index, _)) = nearest.rfind(|(_, call)| (low..high).contains(&slot_of(call))) {
            self.0 = &self.0[..index];
        }
    }
}

impl Unwinder<'_> {
    /// Whether frame pointers lead from a guessed frame into the innermost open call. If they leap over that call, or
    /// lead nowhere, the guess was made from a register that held something else.
    pub(super) fn leads_to_open_call(&self, guess: &Registers, calls: &OpenCalls) -> bool {
        const MAX_FRAMES: usize = 256;
        let Some((call, outer)) = calls.0.split_last() else { return true };
        let (arch, function) = (self.process.arch, self.image.function_around(call.address).unwrap_or_default());
        let next = |&(_, _, record): &(u64, u64, u64)| {
            let word = |offset| self.memory.read_u64(record.wrapping_add(offset)).ok();
            Some((word(8)?, record.wrapping_add(16), word(0)?))
        };
        let first = || Some((guess.pc?, guess.get(arch.stack_pointer())?, guess.get(arch.frame_pointer())?));
        let frames = std::iter::successors(first(), next).take(MAX_FRAMES);
        // In a recursion, the call's own return address leads into the same function, but not into this call.
        let is_recursive = outer.last().is_some_and(|caller| function.contains(&caller.address));
        let highest = slot_of(call).wrapping_add(if is_recursive { 0 } else { 8 });
        let mut beneath_call = frames.take_while(|&(_, stack_pointer, _)| stack_pointer <= highest);
        beneath_call.any(|(pc, ..)| function.contains(&pc.wrapping_sub(1)))
    }

    /// The registers of the next frame beyond `frame` that an open call vouches for.
    pub(super) fn resume_at_open_call(&mut self, frame: &UnwoundFrame, calls: &mut OpenCalls) -> Option<Registers> {
        match self.process.arch {
            Arch::X86_64 => {}
            // On aarch64 the recorder does not know where in a frame the return address is.
            Arch::Aarch64 => return None,
        }
        let mut low = frame.stack_pointer?;
        let mut is_in_next_call = true;
        while let Some((call, outer)) = calls.0.split_last() {
            let slot = slot_of(call);
            let function = if slot >= low { self.image.function_around(call.address) } else { None };
            let Some(function) = function else {
                calls.0 = outer;
                continue;
            };
            let in_slot = self.memory.read_u64(slot).ok().filter(|&pc| self.is_return_address(pc));
            let is_recursive = outer.last().is_some_and(|caller| function.contains(&caller.address));
            let is_callees = !is_recursive && in_slot.is_some_and(|pc| function.contains(&(pc - 1)));
            let is_own_frame = std::mem::take(&mut is_in_next_call) && function.contains(&frame.code_address());
            if !is_own_frame
                && !is_callees
                && let Some((pc, stack_pointer)) = self.return_into(&function, low, slot)
            {
                return Some(self.waiting_at(pc, stack_pointer, Some(slot + 8)));
            }
            (calls.0, low) = (outer, slot.saturating_add(8));
            if let Some(pc) = in_slot {
                return Some(self.waiting_at(pc, low, None));
            }
        }
        None
    }

    fn is_return_address(&mut self, address: u64) -> bool {
        address > 0 && self.is_code(address - 1) && (self.call_before(address).is_call() || self.is_sigreturn(address))
    }

    /// The address in `function` at which its present call waits, with the stack pointer that it has there.
    /// The stack also holds the return addresses of calls that are over, so one counts only if the function's rules
    /// put it exactly there, or if there is no other. Under a signal's frame, the function may not be in a call at all.
    fn return_into(&mut self, function: &std::ops::Range<u64>, low: u64, own_slot: u64) -> Option<(u64, u64)> {
        let length = own_slot.checked_sub(low).filter(|&length| length <= MAX_SEARCH)? & !7;
        let stack = self.memory.read(own_slot - length, length as usize).ok()?;
        let stack: Vec<u64> = words(&stack).collect();
        if stack.iter().any(|&word| self.image.module_at(word).is_some() && self.is_sigreturn(word)) {
            return None;
        }
        let mut unproven = Vec::new();
        for (index, &pc) in stack.iter().enumerate().rev().filter(|&(_, pc)| function.contains(&pc.wrapping_sub(1))) {
            let stack_pointer = own_slot - length + 8 * (index as u64 + 1);
            let frame_size =
                self.rules.at(pc - 1).and_then(|rule| rule.frame_address_above(self.process.arch.stack_pointer()));
            match frame_size.map(|size| stack_pointer.wrapping_add(size)) {
                // The entry hook's return address lies just below the function's own, unless the prologue overwrote it.
                _ if stack_pointer == own_slot || !self.call_before(pc).is_call() => {}
                Some(frame_address) if frame_address == own_slot + 8 => return Some((pc, stack_pointer)),
                Some(_) => {}
                None => unproven.push((pc, stack_pointer)),
            }
        }
        unproven.first().copied().filter(|&(first, _)| unproven.iter().all(|&(pc, _)| pc == first))
    }

    /// The registers of a frame that waits at `pc` for a call. Of those that calls preserve, only the frame pointer can
    /// be recovered, from the frame's address.
    fn waiting_at(&mut self, pc: u64, stack_pointer: u64, frame_address: Option<u64>) -> Registers {
        let arch = self.process.arch;
        let distance = self.rules.at(pc - 1).and_then(|rule| rule.frame_address_above(arch.frame_pointer()));
        let mut registers = Registers::default();
        registers.pc = Some(pc);
        registers.set(arch.stack_pointer(), Some(stack_pointer));
        registers
            .set(arch.frame_pointer(), frame_address.zip(distance).map(|(high, distance)| high.wrapping_sub(distance)));
        registers
    }
}
