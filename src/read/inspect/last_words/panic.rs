//! A Rust panic's message.
//!
//! The function that calls `panic_with_hook` keeps the payload in its own small frame: a `&'static str`, or the
//! `String` into which the hook formatted the message. The standard library ships without the DWARF of its variables,
//! so the payload is known by its shape.

use super::{Function, Scene, bounded};
use crate::base::bytes::words;
use crate::base::limits::MAX_TEXT;
use crate::read::inspect::machine::convention;
use crate::read::target::{Arch, Memory, Registers};

/// What releases of Rust have called the function that runs a panic's hook, and those that `panic!` goes through.
const HOOK_CALLERS: &[&str] = &["std::panicking::panic_with_hook", "std::panicking::rust_panic_with_hook"];
const HANDLERS: &[&str] = &[
    "std::panicking::panic_handler",
    "std::panicking::begin_panic_handler",
    "__rustc::rust_begin_unwind",
    "rust_begin_unwind",
];
const MAX_FRAME_SIZE: u64 = 256;
const MAX_MESSAGE_SIZE: u64 = 1 << 24;
/// Stands in a `String`'s capacity for `None`, when no hook has asked for the message.
const NOT_FORMATTED: u64 = 1 << 63;

impl Scene<'_> {
    /// `None` if the thread is not panicking, and `Some(None)` if the message is not at hand.
    pub(super) fn panic(&self, thread: usize, functions: &[Function]) -> Option<Option<String>> {
        // A panic within a panic's hook is not the cause, so the outermost one counts.
        let frame = functions.iter().rposition(|function| function.is_in_rust_function(HOOK_CALLERS))? + 1;
        // Only `panic!` is sure to have text as its payload. `panic_any` takes any type, and bypasses its handler.
        let is_text = functions.iter().any(|function| function.is_in_rust_function(HANDLERS));
        let in_flight = if is_text { self.payload_in_flight(thread) } else { None };
        Some(in_flight.or_else(|| self.payload_of(thread, frame)))
    }

    /// The message of a panic that has begun to unwind, and so has moved its payload into the exception. The recorder
    /// stops the thread as that is raised, when it is still the first argument.
    fn payload_in_flight(&self, thread: usize) -> Option<String> {
        let read_words =
            |address, count: usize| Some(words(&self.memory.read(address, count * 8).ok()?).collect::<Vec<_>>());
        let registers = &self.stacks[thread].states.first()?.registers;
        let exception = exception_being_raised(self.process.arch, registers, self.memory)?;
        // A `Box<dyn Any>` follows the unwinder's header, whose size differs between Rust's releases. Its vtable has the
        // payload's size, which tells a `&str` from a `String`.
        read_words(exception, 12)?[4..].windows(2).find_map(|boxed| {
            self.image.module_at(boxed[1])?;
            match (&read_words(boxed[1], 3)?[1..], &read_words(boxed[0], 3)?[..]) {
                ([16, 8], &[text, length, _]) => self.rust_text(text, length),
                ([24, 8], &[capacity, text, length]) if length <= capacity => self.rust_text(text, length),
                _ => None,
            }
        })
    }

    fn payload_of(&self, thread: usize, frame: usize) -> Option<String> {
        let state = self.stacks[thread].states.get(frame)?;
        let (start, end) = (state.registers.get(self.process.arch.stack_pointer())?, state.cfa?);
        let size = end.checked_sub(start).filter(|&size| size <= MAX_FRAME_SIZE)?;
        let slots: Vec<u64> = words(&self.memory.read(start, size as usize).ok()?).collect();
        let string = |slots: &[u64]| match *slots {
            [capacity, text, length, ..] if length <= capacity && capacity <= MAX_MESSAGE_SIZE => {
                self.rust_text(text, length)
            }
            _ => None,
        };
        let literal = |slots: &[u64]| match *slots {
            [text, length, ..] if self.image.code_at(text).is_some_and(|rest| length <= rest.len() as u64) => {
                self.rust_text(text, length)
            }
            _ => None,
        };
        // The frame also holds leftovers. A formatted message is the surest find, because a pointer to the arguments
        // in a caller's frame follows it.
        let is_in_caller = |pointer: u64| pointer.checked_sub(end).is_some_and(|above| above < 4 * MAX_FRAME_SIZE);
        let formatted = slots.windows(4).filter(|slots| is_in_caller(slots[3])).find_map(string);
        formatted.or_else(|| {
            let starts = (0..slots.len()).take_while(|&index| slots[index] != NOT_FORMATTED);
            starts.map(|index| &slots[index..]).find_map(|slots| literal(slots).or_else(|| string(slots)))
        })
    }

    fn rust_text(&self, address: u64, length: u64) -> Option<String> {
        if length == 0 {
            return None;
        }
        let bytes = self.memory.read(address, length.min(MAX_TEXT as u64 + 1) as usize).ok()?;
        let is_cut_short = |error: std::str::Utf8Error| error.error_len().is_none() && length > MAX_TEXT as u64;
        let is_text = str::from_utf8(&bytes)
            .map_or_else(is_cut_short, |text| !text.starts_with('\0') && !text.chars().all(char::is_control));
        is_text.then(|| bounded(&bytes))
    }
}

/// The first argument, if it points to one of Rust's exceptions.
fn exception_being_raised(arch: Arch, registers: &Registers, memory: &dyn Memory) -> Option<u64> {
    const CLASS: u64 = u64::from_be_bytes(*b"MOZ\0RUST");
    let exception = registers.get(convention(arch).arguments[0])?;
    let class = memory.read_u64(exception).ok()?;
    [CLASS, CLASS.swap_bytes()].contains(&class).then_some(exception)
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use super::*;
    use crate::read::target::{Fault, FaultCause};

    const EXCEPTION: u64 = 0x5000;

    struct OnlyException;

    impl Memory for OnlyException {
        fn read_some(&self, address: u64, _: usize) -> Result<Cow<'_, [u8]>, Fault> {
            if address != EXCEPTION {
                return Err(Fault { address, cause: FaultCause::Absent });
            }
            Ok(Cow::Borrowed(b"MOZ\0RUST"))
        }
    }

    #[test]
    fn the_exception_is_in_rdi_on_x86_64_and_in_x0_on_aarch64() {
        let found = |arch, register| {
            let mut registers = Registers::default();
            registers.set(register, Some(EXCEPTION));
            exception_being_raised(arch, &registers, &OnlyException)
        };
        assert_eq!([found(Arch::X86_64, 5), found(Arch::X86_64, 0)], [Some(EXCEPTION), None]);
        assert_eq!([found(Arch::Aarch64, 0), found(Arch::Aarch64, 5)], [Some(EXCEPTION), None]);
    }
}
