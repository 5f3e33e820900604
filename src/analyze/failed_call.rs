//! A library call failed, and the fault is what using its result would bring.

use nix::errno::Errno;

use super::case::Case;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::history::Failure;

/// Such as `fopen("app.conf") failed with ENOENT (No such file or directory)`.
fn what_failed(failure: &Failure) -> String {
    let call = match (&failure.subject, failure.size) {
        (Some(subject), _) => format!("{}(\"{subject}\")", failure.function),
        (None, Some(size)) => format!("{} of {size} bytes", failure.function),
        (None, None) => failure.function.clone(),
    };
    match failure.errno.map(Errno::from_raw) {
        Some(errno) => format!("{call} failed with {errno:?} ({})", errno.desc()),
        None => format!("{call} returned null"),
    }
}

pub fn find(case: &Case) -> Vec<Finding> {
    let failures = &case.inspection.history.failures;
    let (Some(last), Some(lane)) = (failures.first(), case.timeline.crashed_thread()) else { return Vec::new() };
    let used = case.final_clue("crashed", lane);
    let clues = failures.iter().map(|failure| case.clue_of(&format!("{} failed", failure.function), &failure.call));
    let evidence: Vec<_> = clues.collect();
    let sentence = |(failure, clue)| format!("{} in {}.", what_failed(failure), case.account(clue));
    let sentences: Vec<String> = failures.iter().zip(&evidence).rev().map(sentence).collect();
    let fault = match last.function.as_str() {
        "mmap" | "mremap" => "used an address that fits MAP_FAILED",
        "ftruncate" => "went past the end of that file",
        _ => "used a null pointer that fits that result",
    };
    vec![Finding {
        kind: FindingKind::FailedCall,
        certainty: Certainty::Suspect,
        title: format!("{} had failed", last.function),
        message: format!("{} {} then {fault}.", sentences.join(" "), used.function()),
        evidence: [used].into_iter().chain(evidence).collect(),
    }]
}
