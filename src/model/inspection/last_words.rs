//! What the process said as it died.

use serde::{Deserialize, Serialize};

use super::privacy::Disclosure;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum LastWords {
    Abort(AbortMessage),
    Exception(UncaughtException),
    /// A Rust panic, with its message where memory still held it.
    Panic(Option<String>),
}

/// What glibc printed before it called `abort`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AbortMessage {
    pub check: Check,
    /// The message itself. `None` where messages are withheld.
    pub text: Option<String>,
    /// Whether all of the text is found among the constants of the process's files.
    pub is_constant: bool,
    /// Whether another thread was aborting too. glibc keeps one message for all threads.
    pub may_be_anothers: bool,
}

/// Which of glibc's checks failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Check {
    Assertion,
    Heap,
    /// A check that `_FORTIFY_SOURCE` added.
    Fortify,
    StackProtector,
    Other,
}

/// The C++ exception that was current when the crashed thread terminated the program.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UncaughtException {
    /// The thrown object, which is what `__cxa_throw` was given. Rethrowing keeps it where it is.
    #[serde(skip)]
    pub object: u64,
    pub type_name: String,
    /// What `what()` returns, or the text itself where a C string was thrown.
    pub text: Option<String>,
    /// Whether a handler had caught it, and then something in that handler called `std::terminate`.
    pub was_caught: bool,
}

impl LastWords {
    pub(super) fn text(&mut self) -> &mut Option<String> {
        let (Self::Abort(AbortMessage { text, .. })
        | Self::Exception(UncaughtException { text, .. })
        | Self::Panic(text)) = self;
        text
    }

    pub(super) fn limit_to(&mut self, disclosure: Disclosure) {
        let is_constant = matches!(self, Self::Abort(AbortMessage { is_constant: true, .. }));
        if disclosure < if is_constant { Disclosure::NoMemory } else { Disclosure::NoStrings } {
            *self.text() = None;
        }
    }
}
