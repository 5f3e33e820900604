//! Why the runtime of C++ or Rust ended the program, where it only wrote that to standard error.

use super::exception::GIVING_UP;
use super::{Function, Scene, bounded};
use crate::base::bytes::{Fields, words};
use crate::model::inspection::runtime::{ExceptionPath, PureVirtualCall, Termination};
use crate::model::inspection::{LastWords, UncaughtException};
use crate::read::image::demangle;
use crate::read::unwind::FrameState;

const PURE_VIRTUAL: &str = "__cxa_pure_virtual";
const RUST_ALLOCATION_HANDLERS: &[&str] = &["alloc::alloc::handle_alloc_error", "std::alloc::rust_oom"];
/// These take the file, the line, the function and the condition.
const GLIBCXX_CHECKS: &[&str] = &["_ZSt21__glibcxx_assert_failPKciS0_S0_", "_ZSt20__replacement_assertPKciS0_S0_"];
const GLIBCXX_DEBUG_MODE: &str = "_ZNK11__gnu_debug16_Error_formatter8_M_errorEv";
/// Up to LLVM 14, libc++ passes this a struct of the file, the line, the condition and a message.
const LIBCXX_DEBUG: &str = "_ZNSt3__129__libcpp_abort_debug_functionERKNS_19__libcpp_debug_infoE";
/// Later releases pass this a format and its arguments.
const LIBCXX_ABORT: &str = "_ZNSt3__122__libcpp_verbose_abortEPKcz";
const MAX_FRAME_SIZE: u64 = 1024;
const MAX_VIRTUAL_FUNCTIONS: u64 = 256;
/// How many of the callers of a pure virtual function may still hold the object's address.
const CALLERS_WITH_OBJECT: usize = 3;
const FRAMES_OF_SHARER: usize = 24;

impl Scene<'_> {
    pub(in crate::read::inspect) fn termination(&self, last_words: Option<&LastWords>) -> Option<Termination> {
        let thread = self.crashed?;
        let functions = self.functions_with_cold_parts(thread);
        let after_abort = functions.iter().position(|function| function.is("abort"))?;
        let frame_of = |symbols: &[&str]| (after_abort..functions.len()).find(|&it| functions[it].is_one_of(symbols));
        if let Some(frame) = frame_of(&[PURE_VIRTUAL]) {
            return Some(Termination::PureVirtual(self.pure_virtual_call(thread, frame + 1)));
        }
        if functions.iter().any(|function| function.is_in_rust_function(RUST_ALLOCATION_HANDLERS)) {
            return Some(Termination::RustAllocation);
        }
        if let Some(frame) = frame_of(GLIBCXX_CHECKS) {
            let call = self.stacks[thread].stack.frames.get(frame + 1);
            let condition = call.and_then(|call| self.constant_text(self.constant_argument(call.pc, 3)?));
            return Some(Termination::LibraryCheck(condition));
        }
        if let Some(frame) = frame_of(&[LIBCXX_DEBUG]) {
            return Some(Termination::LibraryCheck(self.libcxx_message(thread, frame + 1)));
        }
        if let Some(frame) = frame_of(&[LIBCXX_ABORT]) {
            let call = self.stacks[thread].stack.frames.get(frame + 1);
            return Some(Termination::LibraryCheck(call.and_then(|call| self.libcxx_formatted_message(call.pc))));
        }
        if frame_of(&[GLIBCXX_DEBUG_MODE]).is_some() {
            return Some(Termination::LibraryCheck(None));
        }
        let terminate = frame_of(&["_ZSt9terminatev"])?;
        if frame_of(GIVING_UP).is_none() {
            return Some(Termination::Terminate);
        }
        // Without the thread pointer an exception would not have been found.
        let has_none = last_words.is_none() && self.process.threads[thread].registers.thread_pointer.is_some();
        (has_none && functions.get(terminate + 1)?.is("__cxa_rethrow")).then_some(Termination::EmptyRethrow)
    }

    pub(in crate::read::inspect) fn exception_path(&self, last_words: Option<&LastWords>) -> Option<ExceptionPath> {
        let Some(LastWords::Exception(UncaughtException { was_caught: false, .. })) = last_words else { return None };
        let thread = self.crashed?;
        let (functions, frames) = (self.functions_of(thread), &self.stacks[thread].stack.frames);
        let frame_of = |symbol: &str| functions.iter().position(|function: &Function| function.is_one_of(&[symbol]));
        // gcc leaves such a function's calls out of its table, and then the personality routine gives up.
        let without_entry = |personality: usize| {
            let beneath = frames.iter().take(functions.len()).skip(personality + 1);
            beneath.map(|frame| frame.code_address()).find(|&call| self.image.stops_exceptions(call))
        };
        let calling_terminate = || {
            let frame = frame_of("__clang_call_terminate").or(frame_of("__cxa_call_terminate"))?;
            Some(frames.get(frame + 1)?.code_address())
        };
        let barrier = frame_of("__gxx_personality_v0").map_or_else(calling_terminate, without_entry);
        Some(ExceptionPath { is_at_throw: frame_of("__cxa_throw").is_some(), barrier })
    }

    /// A stripped library has no symbol for the cold part of a function, but its caller's instruction tells which it is.
    fn functions_with_cold_parts(&self, thread: usize) -> Vec<Function<'_>> {
        let mut functions = self.functions_of(thread);
        for (function, caller) in functions.iter_mut().zip(self.stacks[thread].stack.frames.iter().skip(1)) {
            let call = self.instructions_from(caller.pc.wrapping_sub(self.convention().call_size)).next();
            if let Some(call) =
                call.filter(|call| function.symbols.is_empty() && call.is_call() && call.next == caller.pc)
            {
                function.symbols = self.symbols_of_target(&call);
            }
        }
        functions
    }

    /// A string among the constants of a module's file.
    fn constant_text(&self, address: u64) -> Option<String> {
        let text = self.image.code_at(address)?.until_nul();
        (!text.is_empty() && text.iter().all(|byte| (b' '..=b'~').contains(byte))).then(|| bounded(text))
    }

    fn libcxx_message(&self, thread: usize, frame: usize) -> Option<String> {
        self.words_of_frame(self.stacks[thread].states.get(frame)?).windows(4).find_map(|fields| {
            self.constant_text(fields[0]).and(self.constant_text(fields[2]))?;
            if self.image.module_at(fields[1]).is_some() {
                return None;
            }
            self.constant_text(fields[3])
        })
    }

    /// The message is the last of the strings that the call before `return_address` formats, or else the format itself.
    fn libcxx_formatted_message(&self, return_address: u64) -> Option<String> {
        let text = |position| {
            let bytes = self.image.code_at(self.constant_argument(return_address, position)?)?.until_nul();
            Some(bounded(bytes.trim_ascii_end()))
        };
        let format = text(0)?;
        let last_is_string = format.rsplit_once('%').is_none_or(|(_, last)| last.starts_with('s'));
        if last_is_string { text(format.matches('%').count()) } else { None }
    }

    fn words_of_frame(&self, state: &FrameState) -> Vec<u64> {
        let read = || {
            let start = state.registers.get(self.process.arch.stack_pointer())?;
            self.memory.read(start, state.cfa?.checked_sub(start)?.min(MAX_FRAME_SIZE) as usize).ok()
        };
        read().map(|bytes| words(&bytes).collect()).unwrap_or_default()
    }

    fn values_in_frames(&self, thread: usize, first: usize, count: usize) -> impl Iterator<Item = u64> {
        let states = self.stacks[thread].states.iter().skip(first).take(count);
        states.flat_map(|state| {
            (0..32).filter_map(|number| state.registers.get(number)).chain(self.words_of_frame(state))
        })
    }

    /// The call itself has lost `this`, so the object is the one with an abstract class among those that the callers hold.
    fn pure_virtual_call(&self, thread: usize, caller: usize) -> PureVirtualCall {
        let values = self.values_in_frames(thread, caller, CALLERS_WITH_OBJECT);
        let objects: Vec<(u64, String)> = values.filter_map(|it| Some((it, self.abstract_class_of(it)?))).collect();
        let Some((object, class)) = objects.first() else { return PureVirtualCall::default() };
        if objects.iter().any(|(_, other)| other != class) {
            return PureVirtualCall::default();
        }
        let shares = |&other: &usize| {
            other != thread && self.values_in_frames(other, 0, FRAMES_OF_SHARER).any(|value| value == *object)
        };
        let sharers = (0..self.stacks.len()).filter(shares).map(|other| self.process.threads[other].tid);
        PureVirtualCall { class: Some(class.clone()), sharers: sharers.collect() }
    }

    /// The class of the object at an address, if its virtual table has a pure virtual function.
    fn abstract_class_of(&self, object: u64) -> Option<String> {
        let table = self.word(object, 0).filter(|&table| self.image.module_at(table).is_some())?;
        let slots = (0..MAX_VIRTUAL_FUNCTIONS).map_while(|index| self.word(table, index));
        // gcc leaves the slots of an abstract class's destructors empty.
        let mut functions =
            slots.filter(|&slot| slot != 0).take_while(|&slot| self.image.function_around(slot).is_some());
        if !functions.any(|function| self.image.symbols_at(function).contains(&PURE_VIRTUAL)) {
            return None;
        }
        let mangled = self.type_name(self.word(table.wrapping_sub(8), 0)?)?;
        demangle(&format!("_ZTS{mangled}")).strip_prefix("typeinfo name for ").map(String::from)
    }
}
