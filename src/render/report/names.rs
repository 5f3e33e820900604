//! How the report spells functions, and what a thread waits for.

use crate::base::short_name::{is_closure_call, without_copy_suffix};
use crate::base::text::fitted;
use crate::model::timeline::{Call, End, Function, Lane, Nanos, Timeline};
use crate::render::words;

/// A function's name ends in what matters most, so a long one loses its outer scopes and its parameters first.
pub fn fitted_symbol(name: &str, width: usize) -> String {
    match without_copy_suffix(name) {
        words::UNSCOPED_CALL => "(function object)".into(),
        name if is_closure_call(name) => fitted(&words::short_name(name), width),
        name if name.chars().count() <= width => fitted(name, width),
        name => fitted(&words::short_name(name), width),
    }
}

pub fn fitted_name(function: &Function, width: usize) -> String {
    if function.is_label() { fitted(&function.name, width) } else { fitted_symbol(&function.name, width) }
}

/// What the thread is blocked in, and since when as far as its ring tells.
pub fn waiting(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let sentence = fitted(&words::wait_sentence(timeline, thread)?, 240);
    let at_least = if timeline.end_is_stamped { "" } else { "≥" };
    let since = words::silent_ns(thread).map(|ns| format!(", silent for {at_least}{}", words::duration(ns)));
    Some(sentence + &since.unwrap_or_default())
}

/// Whether the record shows the call to be over.
pub fn is_finished(call: &Call) -> bool {
    matches!(call.ended, End::Observed | End::Unwound | End::TailCall | End::Suspended | End::Later)
}

/// When `main` began, if the thread is still in it. Earlier calls are those of the initialisers of globals.
pub fn end_of_start_up(timeline: &Timeline, thread: &Lane) -> Nanos {
    let pid = timeline.process_of(thread).map(|process| process.pid).or(timeline.pid);
    if pid.is_some_and(|pid| pid.0 != thread.tid.0) {
        return Nanos::MIN;
    }
    let is_main =
        |call: &&Call| call.depth == 0 && !is_finished(call) && timeline.function(call.function).name == "main";
    thread.calls.iter().find(is_main).map_or(Nanos::MIN, |main| main.start)
}
