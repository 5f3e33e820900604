//! Each thread's final stack.

mod call_site;
mod cfi;
mod guess;
mod left_frame;
mod open_calls;
mod signal_frame;
mod trampolines;

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::capture::{OpenCall, UnwoundFrame, UnwoundStack};
use crate::model::facts::{FoundBy, Signal, StackEnd};
use crate::read::image::Image;
use crate::read::target::{Arch, Fault, Memory, Process, Registers};
use call_site::CallSite;
use open_calls::OpenCalls;

/// How many of a stack's innermost frames keep their registers. A stack overflow has millions of frames.
const FRAMES_WITH_STATE: usize = 128;

/// A frame's caller and how it was found, or why there is none.
type Step = Result<(Registers, FoundBy), StackEnd>;

pub struct Unwound {
    pub stack: UnwoundStack,
    /// The registers of each of the stack's innermost frames. They stay out of the capture, which holds no stack bytes.
    pub states: Vec<FrameState>,
}

/// What it takes to find a frame's variables.
#[derive(Debug, Clone)]
pub struct FrameState {
    pub registers: Registers,
    /// DWARF's canonical frame address, where unwind information gave one.
    pub cfa: Option<u64>,
    /// Whether a fault interrupted the frame, and its handler is still running.
    has_faulted: bool,
}

impl Unwound {
    /// The index of the frame that `handled_fault` interrupted. Handlers of other signals may lie on either side of it.
    pub fn faulting_frame(&self) -> Option<usize> {
        self.states.iter().rposition(|state| state.has_faulted)
    }
}

pub struct Unwinder<'a> {
    process: &'a Process,
    memory: &'a dyn Memory,
    image: &'a Image,
    rules: cfi::Rules<'a>,
    call_sites: FxHashMap<u64, CallSite>,
}

impl From<Fault> for StackEnd {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault.to_string())
    }
}

impl<'a> Unwinder<'a> {
    pub fn new(process: &'a Process, memory: &'a dyn Memory, image: &'a Image) -> Self {
        Self { process, memory, image, rules: cfi::Rules::new(process.arch, image), call_sites: FxHashMap::default() }
    }

    /// The stack of what a signal interrupted, given the address of its `ucontext_t`.
    pub fn interrupted_stack(&mut self, now: &Registers, context: u64, max_frames: usize) -> Option<Unwound> {
        let (mut registers, _) = signal_frame::read(self, signal_frame::frame_of(self.process.arch, context)).ok()?;
        registers.thread_pointer = now.thread_pointer;
        Some(self.stack(&registers, max_frames))
    }

    /// Unwinds a stack again if it ended early or has guessed frames, now with the thread's open calls to fall back on.
    pub fn mend(&mut self, unwound: &mut Unwound, open_calls: &[OpenCall], max_frames: usize) {
        let has_guesses = unwound.stack.frames.iter().any(|frame| frame.found_by == FoundBy::FramePointer);
        if (has_guesses || unwound.stack.end.is_early())
            && let Some(first) = unwound.states.first()
        {
            *unwound = self.stack_with(&first.registers.clone(), OpenCalls(open_calls), max_frames);
        }
    }

    pub fn stack(&mut self, registers: &Registers, max_frames: usize) -> Unwound {
        self.stack_with(registers, OpenCalls(&[]), max_frames)
    }

    fn stack_with(&mut self, registers: &Registers, mut open_calls: OpenCalls, max_frames: usize) -> Unwound {
        let mut stack = UnwoundStack {
            frames: Vec::new(),
            end: StackEnd::NoRegisters,
            handled_fault: None,
            interpreted: Vec::new(),
        };
        let mut next = (registers.clone(), FoundBy::Registers);
        let (mut states, thread_pointer) = (Vec::new(), registers.thread_pointer);
        let (mut descents, mut fault) = (FxHashSet::default(), None);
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
            let (mut cfa, has_faulted) = (None, fault.take().is_some());
            let step = self.step(&mut frame, &registers, &mut cfa, &mut fault);
            stack.handled_fault = fault.or(stack.handled_fault);
            let step = self.or_by_open_calls(step, &frame, &mut open_calls);
            if states.len() < FRAMES_WITH_STATE {
                let mut registers =
                    if frame.was_interrupted() { registers } else { registers.after_call(self.process.arch) };
                registers.thread_pointer = thread_pointer;
                states.push(FrameState { registers, cfa, has_faulted });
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

    fn or_by_open_calls(&mut self, step: Step, frame: &UnwoundFrame, open_calls: &mut OpenCalls) -> Step {
        let arch = self.process.arch;
        let has_failed = match &step {
            Ok((guess, FoundBy::FramePointer)) => !self.leads_to_open_call(guess, open_calls),
            Ok(_) => false,
            Err(end) => end.is_early(),
        };
        if has_failed && let Some(caller) = self.resume_at_open_call(frame, open_calls) {
            return Ok((caller, FoundBy::Ring));
        }
        if let (Ok((caller, _)), false) = (&step, frame.is_signal) {
            open_calls.pass(frame.stack_pointer, caller.get(arch.stack_pointer()));
        }
        step
    }

    /// Finds the caller of `frame`. On the way it learns the frame's `cfa`, or for a signal frame its `fault`.
    fn step(
        &mut self,
        frame: &mut UnwoundFrame,
        registers: &Registers,
        cfa: &mut Option<u64>,
        fault: &mut Option<Signal>,
    ) -> Step {
        let rule = self.rules.at(frame.code_address());
        frame.is_signal = rule.as_ref().map_or_else(|| self.is_sigreturn(frame.pc), |rule| rule.is_signal_frame);
        if frame.is_signal {
            let stack_pointer = frame.stack_pointer.ok_or(StackEnd::NoUnwindInfo(frame.pc))?;
            let interrupted;
            (interrupted, *fault) = signal_frame::read(self, stack_pointer)?;
            return Ok((interrupted, FoundBy::SignalFrame));
        }
        let step = match rule.and_then(|rule| self.caller_by_rule(&rule, frame, registers, cfa)) {
            Some(Err(StackEnd::NoUnwindInfo(_))) | None if self.is_code(frame.code_address()) => {
                self.guess_caller(frame, registers).map(|caller| (caller, FoundBy::FramePointer))
            }
            Some(outcome) => outcome.map(|caller| (caller, FoundBy::Cfi)),
            // Nothing can have run at an address that is no code.
            None => self.caller_of_leaf(frame, registers).map(|caller| (caller, FoundBy::BadCall)),
        };
        let step = step.and_then(|(caller, found_by)| self.checked(frame, caller, found_by));
        step.map_err(|end| if self.is_in_entry_function(frame) { StackEnd::Outermost } else { end })
    }

    /// The caller's registers by the frame's unwind rule. `None` if the rule needs a stack pointer that the frame has
    /// only a bound for.
    fn caller_by_rule(
        &self,
        rule: &cfi::Rule,
        frame: &UnwoundFrame,
        registers: &Registers,
        cfa: &mut Option<u64>,
    ) -> Option<Result<Registers, StackEnd>> {
        let frame_address = match (self.process.arch, frame.found_by) {
            (Arch::Aarch64, FoundBy::FramePointer) if !rule.is_outermost() => {
                Ok(rule.frame_address_by_record(registers)?)
            }
            (Arch::X86_64 | Arch::Aarch64, _) => rule.frame_address(frame.pc, registers, self.memory),
        };
        Some(frame_address.and_then(|address| rule.caller(frame.pc, registers, *cfa.insert(address), self.memory)))
    }

    /// Passes a caller on if its address can be one that `frame` returns to.
    fn checked(&mut self, frame: &UnwoundFrame, mut caller: Registers, found_by: FoundBy) -> Step {
        let signed = caller.pc.ok_or(StackEnd::Outermost)?;
        let pc = Some(self.process.without_signature(signed)).filter(|&plain| self.is_code(plain)).unwrap_or(signed);
        caller.pc = Some(pc);
        let is_code = self.is_code(pc.wrapping_sub(1));
        if is_code && self.call_before(pc) != CallSite::None || self.is_sigreturn(pc) {
            return Ok((caller, found_by));
        }
        // Go's handler makes a fault look like a call of this function from the faulting instruction.
        if is_code
            && self.image.symbols_at(frame.code_address()).iter().any(|name| name.starts_with("runtime.sigpanic"))
        {
            return Ok((caller, FoundBy::SignalFrame));
        }
        // makecontext plants the first byte of a function as a return address.
        let is_planted = self.image.function_around(pc).is_some_and(|function| function.start == pc);
        match found_by {
            _ if is_planted => Err(StackEnd::Fiber),
            FoundBy::FramePointer => Err(StackEnd::NoUnwindInfo(frame.pc)),
            _ if is_code => Ok((caller, found_by)),
            _ => Err(StackEnd::BadReturnAddress(Some(pc))),
        }
    }

    /// The functions in which a program or a goroutine starts have no caller, even if they have no rule that says so.
    fn is_in_entry_function(&self, frame: &UnwoundFrame) -> bool {
        let function = self.image.function_around(frame.code_address());
        function.is_some_and(|function| Some(&function.start) == self.process.auxv.get(&libc::AT_ENTRY))
            || self.image.symbols_at(frame.code_address()).contains(&"runtime.goexit.abi0")
    }

    /// The machine code at an address. The file is preferred to memory, since `coretrace record` patches the code in
    /// memory.
    fn code(&self, address: u64, length: usize) -> Option<Cow<'a, [u8]>> {
        let in_file = self.image.code_at(address).and_then(|code| code.get(..length));
        in_file.map(Cow::from).or_else(|| self.memory.read(address, length).ok())
    }

    fn is_code(&self, address: u64) -> bool {
        let module = self.image.module_at(address);
        module
            .and_then(|module| Some(module.binary()?.is_code(module.file_address(address))))
            .unwrap_or_else(|| self.process.region_at(address).map_or(module.is_some(), |region| region.executable))
    }

    /// Whether the code at `pc` returns from a signal handler. This finds the trampolines that have no CFI, such as
    /// musl's and the aarch64 kernel's.
    pub fn is_sigreturn(&self, pc: u64) -> bool {
        let trampoline = signal_frame::trampoline(self.process.arch);
        self.code(pc, trampoline.len()).is_some_and(|code| *code == *trampoline)
    }
}
