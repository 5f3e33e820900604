//! What the process said as it died. Memory may still hold words from something that the program survived, so each
//! kind counts only while the crashed thread's stack has the frames of the code that said them.

mod abort;
mod exception;
mod getter;
mod panic;
mod termination;

use super::Scene;
use crate::base::limits::MAX_TEXT;
use crate::model::inspection::LastWords;
use crate::read::image::{Module, demangle};

/// How many of a stack's innermost frames are searched. Handlers of signals and of `std::terminate` add to them.
const MAX_FRAMES: usize = 96;

/// The function of one frame.
struct Function<'a> {
    module: Option<&'a Module>,
    /// The function's symbols, still mangled.
    symbols: Vec<&'a str>,
}

impl Function<'_> {
    fn is(&self, symbol: &str) -> bool {
        self.symbols.contains(&symbol)
    }

    /// The suffix of a clone or a cold part, and the prefix of glibc's internal aliases, make no difference.
    fn is_one_of(&self, wanted: &[&str]) -> bool {
        let mut plain = self.symbols.iter().filter_map(|symbol| symbol.trim_start_matches("__GI_").split('.').next());
        plain.any(|symbol| wanted.contains(&symbol))
    }

    /// Whether it is the Rust function with one of these paths, or a closure in one.
    fn is_in_rust_function(&self, paths: &[&str]) -> bool {
        let mut names = self.symbols.iter().map(|symbol| demangle(symbol));
        names.any(|name| name.split("::{").next().is_some_and(|path| paths.contains(&path)))
    }
}

impl<'a> Scene<'a> {
    pub(super) fn last_words(&self) -> Option<LastWords> {
        let thread = self.crashed?;
        let functions = self.functions_of(thread);
        // A panic or an exception comes first, since its handler may have tripped over a check on its way out.
        let panic = || self.panic(thread, &functions).map(LastWords::Panic);
        let abort = || self.abort_message(thread, &functions).map(LastWords::Abort);
        match self.exception(thread, &functions) {
            Some(exception) if exception.was_caught => panic().or_else(abort).or(Some(LastWords::Exception(exception))),
            Some(exception) => Some(LastWords::Exception(exception)),
            None => panic().or_else(abort),
        }
    }

    fn functions_of(&self, thread: usize) -> Vec<Function<'a>> {
        let frames = self.stacks[thread].stack.frames.iter().take(MAX_FRAMES);
        frames.map(|frame| self.function_holding(frame.code_address())).collect()
    }

    fn function_holding(&self, address: u64) -> Function<'a> {
        Function { module: self.image.module_at(address), symbols: self.image.symbols_at(address) }
    }

    fn text_at(&self, address: u64) -> Option<String> {
        let bytes = self.memory.read_c_string(address, MAX_TEXT + 1).ok()?;
        Some(bounded(&bytes))
    }
}

fn bounded(bytes: &[u8]) -> String {
    let ellipsis = if bytes.len() > MAX_TEXT { "…" } else { "" };
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into_owned() + ellipsis
}
