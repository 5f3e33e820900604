//! glibc's abort message. `__abort_msg` points to a 32-bit size and the text of the last check that failed.

use super::{Function, Scene};
use crate::model::inspection::{AbortMessage, Check};
use crate::read::image::Module;

/// The functions of glibc that store a message and then call `abort`.
const SPEAKERS: &[&str] = &[
    "__assert_fail",
    "__assert_fail_base",
    "__assert_perror_fail",
    "__libc_message",
    "__libc_message_impl",
    "__malloc_assert",
];
/// How the messages of the checks in glibc's malloc.c begin, where they do not begin with a function's name.
const HEAP_MESSAGES: &[&str] =
    &["double free", "corrupted ", "invalid fastbin", "break adjusted", "Fatal glibc error: malloc"];
const HEAP_FUNCTIONS: &[&str] = &["alloc", "free", "chunk", "tcache"];

impl Scene<'_> {
    pub(super) fn abort_message(&self, thread: usize, functions: &[Function]) -> Option<AbortMessage> {
        let callers = self.callers_of_abort(functions)?;
        let libc = callers[0].module?;
        let pointer = libc.variables("__abort_msg").first()?.wrapping_add(libc.identity.bias);
        let message = self.memory.read_u64(pointer).ok().filter(|&message| message != 0)?;
        let whole = self.text_at(message.wrapping_add(4))?;
        let is_under_assert =
            callers.iter().take(4).any(|caller| caller.is("__assert_fail") || caller.is("__assert_perror_fail"));
        // In glibc 2.41 those two end in a jump, and leave no frame.
        let is_assertion = is_under_assert || (whole.contains(": Assertion `") && whole.ends_with("' failed.\n"));
        let check = if is_assertion { Check::Assertion } else { check_of(&whole) };
        let text = if is_assertion { without_program_name(&whole) } else { &whole }.trim_end();
        let is_aborting = |other: usize| other != thread && self.is_speaking(&self.functions_of(other));
        Some(AbortMessage {
            check,
            is_constant: is_made_of_constants(text, functions),
            text: Some(text.into()),
            may_be_anothers: (0..self.stacks.len()).any(is_aborting),
        })
    }

    /// The frames that led to `abort`, if glibc called it after storing a message.
    fn callers_of_abort<'f, 'm>(&self, functions: &'f [Function<'m>]) -> Option<&'f [Function<'m>]> {
        (1..functions.len()).rev().find_map(|index| {
            let (callee, caller) = (&functions[index - 1], &functions[index]);
            // A stripped libc names only its exports, which most `SPEAKERS` are not, so a nameless caller in libc
            // counts too.
            let is_in_libc = caller.module.zip(callee.module).is_some_and(|(one, other)| std::ptr::eq(one, other));
            let is_speaker = caller.is_one_of(SPEAKERS) || caller.symbols.is_empty() && is_in_libc;
            (callee.is("abort") && is_speaker).then(|| &functions[index..])
        })
    }

    fn is_speaking(&self, functions: &[Function]) -> bool {
        self.callers_of_abort(functions).is_some() || functions.iter().any(|function| function.is_one_of(SPEAKERS))
    }
}

fn check_of(text: &str) -> Check {
    let names_heap_function =
        || text.split_once(':').is_some_and(|(function, _)| HEAP_FUNCTIONS.iter().any(|part| function.contains(part)));
    match text.strip_prefix("*** ") {
        Some(what) if what.starts_with("stack smashing") => Check::StackProtector,
        Some(_) => Check::Fortify,
        None if HEAP_MESSAGES.iter().any(|start| text.starts_with(start)) || names_heap_function() => Check::Heap,
        None => Check::Other,
    }
}

/// Takes the program's name off an assertion's message, `program: file:line: function: …`. The name is a copy of
/// `argv[0]`, and may be absent.
fn without_program_name(text: &str) -> &str {
    let is_location = |part: &str| part.rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    text.split_once(": ").filter(|(first, _)| !is_location(first)).map_or(text, |(_, rest)| rest)
}

/// Whether each part between glibc's punctuation is a line number or a constant of a module on the stack.
/// A program may pass `__assert_fail` text of its own making.
fn is_made_of_constants(text: &str, functions: &[Function]) -> bool {
    let mut modules: Vec<&Module> = functions.iter().filter_map(|function| function.module).collect();
    modules.sort_by_key(|module| module.identity.range.start);
    modules.dedup_by_key(|module| module.identity.range.start);
    let constants: Vec<&[u8]> =
        modules.iter().filter_map(|module| Some(module.binary()?.section(".rodata")?.bytes)).collect();
    let mut parts = text.split([':', '`', '\'', '*', '\n']).map(str::trim);
    let line = text.split(':').nth(1).filter(|line| line.parse::<u32>().is_ok());
    parts.all(|part| {
        Some(part) == line || constants.iter().any(|bytes| memchr::memmem::find(bytes, part.as_bytes()).is_some())
    })
}
