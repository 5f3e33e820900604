//! Findings that quote what the process said as it died.

use super::Case;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::{AbortMessage, Check, LastWords, UncaughtException};

pub fn find(case: &Case) -> Vec<Finding> {
    let (Some(words), Some(lane)) = (&case.inspection.last_words, case.timeline.crashed_thread()) else {
        return Vec::new();
    };
    // The blamed frame is that of a fault, and these words come from the handler that ran after it.
    let clue = |role| match case.timeline.fault.filter(|fault| fault.number != libc::SIGABRT) {
        Some(_) => case.clue_from(role, lane, 0),
        None => case.final_clue(role, lane),
    };
    vec![match words {
        LastWords::Abort(message) => aborted(message, clue("aborted")),
        LastWords::Exception(exception) => terminated(exception, clue("terminated")),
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
    }]
}

/// Ends a sentence, with the process's words where they are known.
fn quoting(text: &Option<String>) -> String {
    text.as_ref().map_or(".".into(), |text| format!(": \"{text}\""))
}

fn aborted(AbortMessage { check, text, may_be_anothers, .. }: &AbortMessage, clue: Clue) -> Finding {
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
    let mut message = format!("{what} {}, in {}{}", clue.function(), clue.thread(), quoting(text));
    if *check == Check::Heap {
        message += " The heap may have been damaged earlier, by other code.";
    }
    let is_doubtful = *may_be_anothers && text.is_some();
    if is_doubtful {
        message += " Another thread was aborting too, and these words may be its own.";
    }
    let certainty = if is_doubtful { Certainty::Suspect } else { Certainty::Certain };
    Finding { kind, certainty, title: title.into(), message, evidence: vec![clue] }
}

fn terminated(UncaughtException { type_name, text, was_caught, .. }: &UncaughtException, clue: Clue) -> Finding {
    let (function, thread, quote) = (clue.function(), clue.thread(), quoting(text));
    let (certainty, title, message) = match was_caught {
        false => (
            Certainty::Certain,
            "uncaught exception",
            format!("Nothing in {thread} caught an exception of type {type_name}{quote}"),
        ),
        true => (
            Certainty::Suspect,
            "std::terminate while handling an exception",
            format!(
                "{function} called std::terminate while {thread} was handling an exception of type {type_name}{quote}"
            ),
        ),
    };
    Finding { kind: FindingKind::UncaughtException, certainty, title: title.into(), message, evidence: vec![clue] }
}
