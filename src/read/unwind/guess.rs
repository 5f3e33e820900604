//! Finds a frame's caller where no unwind rules describe the frame.

use iced_x86::{Decoder, DecoderOptions};

use super::Unwinder;
use super::call_site::CallSite;
use crate::model::capture::UnwoundFrame;
use crate::model::facts::StackEnd;
use crate::read::image::machine_code::slot_of_stub;
use crate::read::target::{Arch, Registers};

const LINK_REGISTER: u16 = 30;
const MAX_FRAME_SIZE: u64 = 1 << 20;
/// Where a module's file is missing, this much code before an address is taken to be of the same function.
const LIKELY_FUNCTION_SIZE: u64 = 1024;

impl Unwinder<'_> {
    /// The caller of a frame that has stored nothing, so that its return address is still where the call put it.
    pub(super) fn caller_of_leaf(&self, frame: &UnwoundFrame, registers: &Registers) -> Result<Registers, StackEnd> {
        let unknown = StackEnd::NoUnwindInfo(frame.pc);
        let mut caller = registers.clone();
        match self.process.arch {
            Arch::X86_64 => {
                let stack_pointer = frame.stack_pointer.ok_or(unknown)?;
                caller.pc = Some(self.memory.read_u64(stack_pointer)?);
                caller.set(Arch::X86_64.stack_pointer(), Some(stack_pointer.wrapping_add(8)));
            }
            Arch::Aarch64 => caller.pc = Some(registers.get(LINK_REGISTER).ok_or(unknown)?),
        }
        Ok(caller)
    }

    /// Guesses the caller by the frame pointer, or as a leaf's if the function was only just called. A function that
    /// has made no frame record still has its caller's frame pointer, which would skip that caller.
    pub(super) fn guess_caller(&mut self, frame: &UnwoundFrame, registers: &Registers) -> Result<Registers, StackEnd> {
        let by_record = self.caller_by_frame_pointer(frame, registers);
        let as_leaf = self.caller_of_leaf(frame, registers).ok().filter(|leaf| {
            let return_address = |caller: &Registers| caller.pc.map(|pc| self.process.without_signature(pc));
            frame.was_interrupted() && by_record.as_ref().and_then(return_address) != return_address(leaf)
        });
        let as_leaf = as_leaf.filter(|leaf| leaf.pc.is_some_and(|pc| self.has_just_called(pc, frame.pc)));
        as_leaf.or(by_record).ok_or(StackEnd::NoUnwindInfo(frame.pc))
    }

    /// Whether `return_address` is that of the call which entered the function at `pc`.
    fn has_just_called(&mut self, return_address: u64, pc: u64) -> bool {
        let return_address = self.process.without_signature(return_address);
        let (function, site) = (self.image.function_around(pc), self.call_before(return_address));
        match self.process.arch {
            Arch::X86_64 => match site {
                CallSite::Direct { target } => {
                    function.is_some_and(|function| self.past_plt(target).unwrap_or(target) == function.start)
                }
                _ => false,
            },
            // Once a function has made a call of its own, the link register leads back into that function.
            Arch::Aarch64 => {
                let function = function.unwrap_or(pc.saturating_sub(LIKELY_FUNCTION_SIZE)..pc);
                let call = return_address.wrapping_sub(1);
                site != CallSite::None && self.is_code(call) && !function.contains(&call)
            }
        }
    }

    /// Where an entry of x86-64's procedure linkage table leads, if one is at this address.
    fn past_plt(&self, address: u64) -> Option<u64> {
        const LONGEST_ENTRY: usize = 11;
        let code = self.code(address, LONGEST_ENTRY)?;
        self.memory.read_u64(slot_of_stub(Decoder::with_ip(64, &code, address, DecoderOptions::NONE))?).ok()
    }

    /// The caller, from the frame record that the frame pointer leads to. On aarch64 a record may lie anywhere in its
    /// frame, so the caller's stack pointer is only a lower bound.
    fn caller_by_frame_pointer(&self, frame: &UnwoundFrame, registers: &Registers) -> Option<Registers> {
        let arch = self.process.arch;
        let record = registers.get(arch.frame_pointer())?;
        (record % 8 == 0 && record.checked_sub(frame.stack_pointer?)? < MAX_FRAME_SIZE).then_some(())?;
        let mut caller = Registers::default();
        caller.set(arch.frame_pointer(), Some(self.memory.read_u64(record).ok()?));
        caller.set(arch.stack_pointer(), record.checked_add(16));
        caller.pc = Some(self.memory.read_u64(record.checked_add(8)?).ok()?);
        Some(caller)
    }
}
