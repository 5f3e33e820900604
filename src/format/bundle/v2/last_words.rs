//! The process's last words, as version 2 stores them.

use crate::format::bundle::upgrade::{Upgrade, released};
use crate::model::inspection;

released!(enum LastWords for inspection::LastWords {
    Abort(message: AbortMessage) as Abort,
    Exception(exception: Exception) as Exception,
    Panic(text: Option<String>) as Panic,
});

released!(struct AbortMessage for inspection::AbortMessage {
    check: Check,
    text: Option<String>,
    is_constant: bool,
    may_be_anothers: bool,
});

released!(enum Check for inspection::Check {
    Assertion as Assertion,
    Heap as Heap,
    Fortify as Fortify,
    StackProtector as StackProtector,
    Other as Other,
});

released!(struct Exception for inspection::UncaughtException {
    type_name: String,
    text: Option<String>,
    was_caught: bool,
} lacks { object });
