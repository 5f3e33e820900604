//! Findings that quote what the process said as it died.

use super::case::Case;
use super::verdict::reasons;
use super::words::names::source_name;
use crate::base::runtime_code::{is_machinery, is_runtime_library};
use crate::model::facts::StackEnd;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::{AbortMessage, Check, LastWords, UncaughtException};
use crate::model::timeline::Lane;

reasons! {
    pub enum Rejected {
        NoCrash => "No thread crashed.",
        NotSpeaking => "The crashed thread was in no failed check of glibc, no uncaught exception and no panic.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoCrash)?;
    let words = case.inspection.last_words.as_ref().ok_or(Rejected::NotSpeaking)?;
    // The blamed frame is that of a fault, and these words come from the handler that ran after it.
    let clue = |role| match case.timeline.fault.filter(|fault| fault.number != libc::SIGABRT) {
        Some(_) => case.clue_from(role, lane, 0),
        None => case.final_clue(role, lane),
    };
    Ok(match words {
        LastWords::Abort(message) => aborted(message, clue("aborted"), is_under_library(case, lane)),
        LastWords::Exception(exception) => {
            let finding = terminated(exception, clue("terminated"));
            Finding { message: finding.message.clone() + &path_of_exception(case, lane), ..finding }
        }
        LastWords::Panic(text) => {
            let clue = clue("panicked");
            let message = format!("{} panicked in {}{}", clue.function(), clue.thread(), quoting(text));
            Finding {
                kind: FindingKind::Panic,
                certainty: Certainty::Certain,
                title: "panic".into(),
                message,
                evidence: vec![clue],
            }
        }
    })
}

/// Ends a sentence, with the process's words where they are known.
pub fn quoting(text: &Option<String>) -> String {
    text.as_ref().map_or(".".into(), |text| format!(": \"{text}\""))
}

/// Whether a library other than the language's own lies between the blamed frame and the abort.
fn is_under_library(case: &Case, lane: &Lane) -> bool {
    let Some(stack) = &lane.stack else { return false };
    let inner = stack.frames[..stack.blamed.unwrap_or(0)].iter().rev().take_while(|frame| !frame.is_signal);
    inner.map(|frame| case.timeline.place(frame)).any(|place| {
        !place.is_in_program
            && !is_machinery(&place.function)
            && place.module.as_deref().is_some_and(|module| !is_runtime_library(module))
    })
}

fn aborted(
    AbortMessage { check, text, may_be_anothers, .. }: &AbortMessage,
    clue: Clue,
    is_under_library: bool,
) -> Finding {
    let (kind, title, what) = match check {
        Check::Assertion => (FindingKind::FailedAssertion, "failed assertion", "An assertion failed in"),
        Check::Heap => {
            (FindingKind::FailedLibcCheck, "failed heap check", "glibc's allocator found an error when called by")
        }
        Check::Fortify => (FindingKind::FailedLibcCheck, "failed fortify check", "glibc refused an unsafe call by"),
        Check::StackProtector => {
            (FindingKind::FailedLibcCheck, "stack smashing", "Something overwrote the stack frame of")
        }
        Check::Other => (FindingKind::FailedLibcCheck, "fatal error in glibc", "glibc gave up when called by"),
    };
    let library = if is_under_library { "library code under " } else { "" };
    let mut message = format!("{what} {library}{}, in {}{}", clue.function(), clue.thread(), quoting(text));
    let is_doubtful = *may_be_anothers && text.is_some();
    if is_doubtful {
        message += " Another thread was aborting too, and these words may be its own.";
    }
    let certainty = if is_doubtful { Certainty::Suspect } else { Certainty::Certain };
    Finding { kind, certainty, title: title.into(), message, evidence: vec![clue] }
}

fn terminated(UncaughtException { type_name, text, was_caught, .. }: &UncaughtException, clue: Clue) -> Finding {
    let (function, thread, quote) = (clue.function(), clue.thread(), quoting(text));
    let (certainty, title, message) = if *was_caught {
        (
            Certainty::Suspect,
            "std::terminate while handling an exception",
            format!(
                "{function} called std::terminate while {thread} was handling an exception of type {type_name}{quote}"
            ),
        )
    } else {
        (
            Certainty::Certain,
            "uncaught exception",
            format!("Nothing in {thread} caught an exception of type {type_name}{quote}"),
        )
    };
    Finding { kind: FindingKind::UncaughtException, certainty, title: title.into(), message, evidence: vec![clue] }
}

/// Sentences on where an uncaught exception came from, and on what it could not leave.
fn path_of_exception(case: &Case, lane: &Lane) -> String {
    let Some(path) = &case.inspection.runtime.exception_path else { return String::new() };
    let (mut sentences, thrower) = (String::new(), case.final_clue("thrown", lane));
    if path.is_at_throw && thrower.places.first().is_some_and(|place| case.is_own(place)) {
        sentences += &format!(" It came from {}.", thrower.function_and_caller());
    }
    let barrier = path.barrier.map_or(&[][..], |address| case.places_at(address));
    if let Some((function, inlined)) = barrier.split_last() {
        let or_inlined = if inlined.is_empty() { "" } else { ", or a function that is inlined there," };
        let name = source_name(&function.function);
        return format!("{sentences} {name}{or_inlined} lets no exception out, as with noexcept or a destructor.");
    }
    let places = case.final_places(lane);
    let is_spawned = case.timeline.pid.is_some_and(|pid| pid.first_thread() != lane.tid);
    let is_whole = lane.stack.as_ref().is_some_and(|stack| stack.end == StackEnd::Outermost);
    match places.rev().find(|place| case.is_own(place)) {
        Some(first) if is_spawned && is_whole => {
            format!("{sentences} It would have left {}, where the thread began.", source_name(&first.function))
        }
        _ => sentences,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::facts::Signal;

    fn saying(words: LastWords) -> Sketch {
        let mut sketch = Sketch::crashed_in(&["ship", "main"]);
        sketch.timeline.signal = Some(Signal::plain(libc::SIGABRT));
        sketch.capture.inspection.last_words = Some(words);
        sketch
    }

    fn abort(check: Check, text: Option<&str>, may_be_anothers: bool) -> Finding {
        let message = AbortMessage { check, text: text.map(String::from), is_constant: true, may_be_anothers };
        find(&saying(LastWords::Abort(message)).case()).unwrap()
    }

    #[test]
    fn an_assertion_is_quoted_for_the_function_that_made_it() {
        let finding = abort(Check::Assertion, Some("`stock > 0' failed."), false);
        assert_eq!((finding.kind, finding.certainty), (FindingKind::FailedAssertion, Certainty::Certain));
        assert_eq!(roles(&finding.evidence), ["aborted: ship"]);
        assert!(finding.message.ends_with(": \"`stock > 0' failed.\""), "{}", finding.message);
    }

    #[test]
    fn words_that_another_thread_may_have_said_are_in_doubt_only_if_they_are_quoted() {
        assert_eq!(abort(Check::Assertion, Some("`a' failed."), true).certainty, Certainty::Suspect);
        let withheld = abort(Check::Assertion, None, true);
        assert_eq!(withheld.certainty, Certainty::Certain);
        assert!(!withheld.message.contains("Another thread"), "{}", withheld.message);
    }

    #[test]
    fn an_exception_that_was_caught_is_not_called_uncaught() {
        let terminated = |was_caught| {
            let exception = UncaughtException { was_caught, object: 0x1000, type_name: "Full".into(), text: None };
            let finding = find(&saying(LastWords::Exception(exception)).case()).unwrap();
            (finding.certainty, finding.message.starts_with("Nothing in"))
        };
        assert_eq!([false, true].map(terminated), [(Certainty::Certain, true), (Certainty::Suspect, false)]);
    }

    #[test]
    fn a_panic_is_told_of_with_or_without_its_message() {
        let message =
            |text: Option<&str>| find(&saying(LastWords::Panic(text.map(String::from))).case()).unwrap().message;
        assert!(message(Some("no stock")).ends_with(": \"no stock\""));
        assert!(message(None).starts_with("ship panicked in") && message(None).ends_with('.'));
    }

    #[test]
    fn a_plain_crash_and_a_live_process_have_no_last_words() {
        assert_eq!(find(&Sketch::crashed_in(&["main"]).case()).unwrap_err(), Rejected::NotSpeaking);
        let mut alive = Sketch::new();
        alive.thread(1, &["main"]);
        alive.capture.inspection.last_words = Some(LastWords::Panic(None));
        assert_eq!(find(&alive.case()).unwrap_err(), Rejected::NoCrash);
    }
}
