//! Each thread's final stack.

mod cfi;
mod signal_frame;
mod trampolines;

use rustc_hash::FxHashSet;

use crate::model::capture::{UnwoundFrame, UnwoundStack};
use crate::model::facts::{FoundBy, StackEnd};
use crate::read::image::Image;
use crate::read::target::{Arch, Fault, Memory, Process, Registers};

/// How many of a stack's innermost frames keep their registers. A stack overflow has millions of frames.
const FRAMES_WITH_STATE: usize = 128;

pub struct Unwound {
    pub stack: UnwoundStack,
    /// One for each of the stack's innermost frames. They stay out of the capture, which holds no stack bytes.
    pub states: Vec<FrameState>,
}

/// What it takes to find a frame's variables.
#[derive(Debug, Clone)]
pub struct FrameState {
    pub registers: Registers,
    /// DWARF's canonical frame address, where unwind information gave one.
    pub cfa: Option<u64>,
}

pub struct Unwinder<'a> {
    process: &'a Process,
    memory: &'a dyn Memory,
    image: &'a Image,
    rules: cfi::Rules<'a>,
}

impl From<Fault> for StackEnd {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault.to_string())
    }
}

impl<'a> Unwinder<'a> {
    pub fn new(process: &'a Process, memory: &'a dyn Memory, image: &'a Image) -> Self {
        Self { process, memory, image, rules: cfi::Rules::new(process.arch, image) }
    }

    /// The stack of what a signal interrupted, given the address of its `ucontext_t`.
    pub fn interrupted_stack(&mut self, now: &Registers, context: u64, max_frames: usize) -> Option<Unwound> {
        let (mut registers, _) =
            signal_frame::read(self.process, self.memory, signal_frame::frame_of(self.process.arch, context)).ok()?;
        registers.thread_pointer = now.thread_pointer;
        Some(self.stack(&registers, max_frames))
    }

    pub fn stack(&mut self, registers: &Registers, max_frames: usize) -> Unwound {
        let mut stack = UnwoundStack { frames: Vec::new(), end: StackEnd::NoRegisters, handled_fault: None };
        let mut next = (registers.clone(), FoundBy::Registers);
        let (mut states, thread_pointer) = (Vec::new(), registers.thread_pointer);
        let mut descents = FxHashSet::default();
        loop {
            let (mut registers, found_by) = next;
            if matches!(found_by, FoundBy::Registers | FoundBy::SignalFrame) {
                self.leave_trampoline(&mut registers);
            }
            let Some(pc) = registers.pc else { break };
            let stack_pointer = registers.get(self.process.arch.stack_pointer());
            // The stack pointer only falls at a change of stacks, and never twice to the same frame.
            let fell = stack.frames.last().is_some_and(|inner| stack_pointer <= inner.stack_pointer);
            if fell && (!descents.insert((pc, stack_pointer)) || descents.len() > 1024) {
                stack.end = StackEnd::Loops;
                break;
            }
            let mut frame = UnwoundFrame { pc, stack_pointer, found_by, is_signal: false };
            let mut cfa = None;
            let step = self.step(&mut frame, &registers, &mut cfa, &mut stack);
            if states.len() < FRAMES_WITH_STATE {
                let mut registers =
                    if frame.was_interrupted() { registers } else { registers.after_call(self.process.arch) };
                registers.thread_pointer = thread_pointer;
                states.push(FrameState { registers, cfa });
            }
            stack.frames.push(frame);
            match step {
                Ok(_) if stack.frames.len() >= max_frames => stack.end = StackEnd::TooDeep(max_frames),
                Ok(caller) => {
                    next = caller;
                    continue;
                }
                Err(end) => stack.end = end,
            }
            break;
        }
        Unwound { stack, states }
    }

    fn step(
        &mut self,
        frame: &mut UnwoundFrame,
        registers: &Registers,
        cfa: &mut Option<u64>,
        stack: &mut UnwoundStack,
    ) -> Result<(Registers, FoundBy), StackEnd> {
        let arch = self.process.arch;
        let rule = self.rules.at(frame.code_address());
        frame.is_signal = rule.as_ref().map_or_else(|| self.is_sigreturn(frame.pc), |rule| rule.is_signal_frame);
        if frame.is_signal {
            let stack_pointer = frame.stack_pointer.ok_or(StackEnd::NoUnwindInfo(frame.pc))?;
            let (interrupted, fault) = signal_frame::read(self.process, self.memory, stack_pointer)?;
            stack.handled_fault = fault.or(stack.handled_fault);
            return Ok((interrupted, FoundBy::SignalFrame));
        }
        let (mut caller, found_by) = match rule {
            Some(rule) => {
                let frame_address = *cfa.insert(rule.frame_address(frame.pc, registers, self.memory)?);
                (rule.caller(frame.pc, registers, frame_address, self.memory)?, FoundBy::Cfi)
            }
            None if !self.is_code(frame.code_address()) => {
                (self.caller_of_bad_call(frame, registers)?, FoundBy::BadCall)
            }
            None => (self.caller_by_frame_pointer(frame, registers)?, FoundBy::FramePointer),
        };
        let mut pc = caller.pc.ok_or(StackEnd::Outermost)?;
        if !self.is_code(pc) && self.is_code(without_signature(arch, pc)) {
            pc = without_signature(arch, pc);
        }
        caller.pc = Some(pc);
        // makecontext plants the first byte of a function as a return address. No call comes before it.
        if self.rules.at(pc.wrapping_sub(1)).is_none() && self.rules.at(pc).is_some() && !self.is_sigreturn(pc) {
            return Err(StackEnd::Fiber);
        }
        match found_by {
            _ if self.is_code(pc.wrapping_sub(1)) || self.is_sigreturn(pc) => Ok((caller, found_by)),
            FoundBy::FramePointer => Err(StackEnd::NoUnwindInfo(frame.pc)),
            _ => Err(StackEnd::BadReturnAddress(pc)),
        }
    }

    fn is_code(&self, address: u64) -> bool {
        let module = self.image.module_at(address);
        module
            .and_then(|module| Some(module.binary()?.is_code(module.file_address(address))))
            .unwrap_or_else(|| self.process.region_at(address).map_or(module.is_some(), |region| region.executable))
    }

    /// For signal trampolines that have no CFI, as musl's and the aarch64 kernel's.
    fn is_sigreturn(&self, pc: u64) -> bool {
        let trampoline = signal_frame::trampoline(self.process.arch);
        self.image.code_at(pc).is_some_and(|code| code.starts_with(trampoline))
            || self.memory.read(pc, trampoline.len()).is_ok_and(|code| *code == *trampoline)
    }

    /// Nothing ran at the bad address, so the return address is where the call put it.
    fn caller_of_bad_call(&self, frame: &UnwoundFrame, registers: &Registers) -> Result<Registers, StackEnd> {
        let unknown = StackEnd::NoUnwindInfo(frame.pc);
        let mut caller = registers.clone();
        match self.process.arch {
            Arch::X86_64 => {
                let stack_pointer = frame.stack_pointer.ok_or(unknown)?;
                caller.pc = Some(self.memory.read_u64(stack_pointer)?);
                caller.set(Arch::X86_64.stack_pointer(), Some(stack_pointer.wrapping_add(8)));
            }
            Arch::Aarch64 => caller.pc = Some(registers.get(30).ok_or(unknown)?),
        }
        Ok(caller)
    }

    fn caller_by_frame_pointer(&self, frame: &UnwoundFrame, registers: &Registers) -> Result<Registers, StackEnd> {
        const MAX_FRAME_SIZE: u64 = 1 << 20;
        let arch = self.process.arch;
        let caller = registers.get(arch.frame_pointer()).and_then(|record| {
            (record % 8 == 0 && record.checked_sub(frame.stack_pointer?)? < MAX_FRAME_SIZE).then_some(())?;
            let mut caller = Registers::default();
            caller.set(arch.frame_pointer(), Some(self.memory.read_u64(record).ok()?));
            caller.set(arch.stack_pointer(), record.checked_add(16));
            caller.pc = Some(self.memory.read_u64(record.checked_add(8)?).ok()?);
            Some(caller)
        });
        caller.ok_or(StackEnd::NoUnwindInfo(frame.pc))
    }
}

/// Pointer authentication signs a return address in the bits above the 48 that a process uses.
fn without_signature(arch: Arch, address: u64) -> u64 {
    match arch {
        Arch::X86_64 => address,
        Arch::Aarch64 => address & ((1 << 48) - 1),
    }
}
