//! The error for which a sanitizer ends a process. The recorder notes what the sanitizer's interface tells, and the
//! names of the sanitizer's frames tell the rest.

use crate::base::bytes::Fields;
use crate::base::runtime_code::{is_sanitizer_function, is_sanitizer_library};
use crate::format::ring::{self, ADDRESS_SANITIZER, THREAD_SANITIZER};
use crate::model::capture::UnwoundFrame;
use crate::model::ids::InnerTid;
use crate::model::inspection::SanitizerError;
use crate::read::image::Image;
use crate::read::unwind::Unwound;

/// How far from the top of the stack the sanitizer's frames may begin. The recorder's and libc's come first.
const MAX_FRAMES_ABOVE: usize = 16;

/// The error as far as the recorder knows it.
pub fn noted(note: &ring::SanitizerError) -> SanitizerError {
    let sanitizer = match note.sanitizer {
        ADDRESS_SANITIZER => Some("AddressSanitizer"),
        THREAD_SANITIZER => Some("ThreadSanitizer"),
        _ => None,
    };
    SanitizerError {
        sanitizer: sanitizer.map(String::from),
        kind: Some(note.kind.c_text()).filter(|kind| !kind.is_empty()),
        tid: InnerTid(note.tid),
        call: note.return_address.checked_sub(1),
        is_earlier: note.sanitizer == THREAD_SANITIZER,
    }
}

/// The symbols of a frame's function, if that is part of a sanitizer's runtime.
fn runtime_symbols<'a>(image: &'a Image, frame: &UnwoundFrame) -> Option<Vec<&'a str>> {
    let module = image.module_at(frame.code_address())?;
    let symbols = image.symbols_at(frame.code_address());
    let is_runtime = is_sanitizer_library(&module.name()) || symbols.iter().any(|symbol| is_sanitizer_function(symbol));
    is_runtime.then_some(symbols)
}

/// The sanitizer and the kind of error that a function of a runtime stands for, and whether that error lies earlier.
fn meaning_of(symbol: &str) -> Option<(&'static str, String, bool)> {
    if let Some(check) = symbol.strip_prefix("__ubsan_handle_") {
        let kind = check.trim_end_matches("_abort").trim_end_matches("_v1").replace('_', "-");
        Some(("UndefinedBehaviorSanitizer", kind, false))
    } else if symbol.starts_with("__msan_warning") {
        Some(("MemorySanitizer", "use-of-uninitialized-value".into(), false))
    } else {
        (symbol.contains("__lsan") && symbol.contains("Leak")).then(|| ("LeakSanitizer", "memory-leak".into(), true))
    }
}

/// Takes the frames of the sanitizer off the stack of the thread that it ended, and completes the error from them.
/// Returns whether there were any.
pub fn take_off_stack(error: &mut SanitizerError, unwound: &mut Unwound, image: &Image) -> bool {
    let frames = &unwound.stack.frames;
    let is_runtime = |frame: &UnwoundFrame| runtime_symbols(image, frame).is_some();
    let Some(first) = frames.iter().take(MAX_FRAMES_ABOVE).position(is_runtime) else { return false };
    let own: Vec<Vec<&str>> = frames[first..].iter().map_while(|frame| runtime_symbols(image, frame)).collect();
    if error.kind.is_none()
        && let Some((sanitizer, kind, is_earlier)) = own.iter().flatten().find_map(|symbol| meaning_of(symbol))
    {
        (error.sanitizer, error.kind, error.is_earlier) = (Some(sanitizer.into()), Some(kind), is_earlier);
    }
    let count = (first + own.len()).min(frames.len() - 1);
    unwound.stack.frames.drain(..count);
    unwound.states.drain(..count.min(unwound.states.len()));
    true
}

/// Makes a fault that the sanitizer's handler caught the error. A sanitizer also ends a process for a fault, and an
/// error that it had reported earlier is then not the cause.
pub fn prefer_fault(error: &mut SanitizerError, unwound: &Unwound, tid: InnerTid) {
    if let Some(fault) = unwound.stack.handled_fault
        && (error.is_earlier || error.kind.is_none())
    {
        (error.kind, error.tid, error.call, error.is_earlier) = (Some(fault.name()), tid, None, false);
    }
}
