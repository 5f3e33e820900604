//! What the guard and the watchpoints of `coretrace why` showed, and what the next run should find out.

pub mod caught;
pub mod last_writer;
pub mod lock_taker;
mod overwrite;
pub mod question;
pub mod runs;
mod sightings;
mod subject;
mod suspects;
#[cfg(test)]
mod tests;
mod unwritten;

pub use suspects::guarding_for;

use super::verdict::Verdicts;
use crate::model::findings::{Certainty, Finding};

/// Adds what the traps observed to the other finders' verdicts, and sorts the findings. Once the cause has been seen,
/// guesses at it could only mislead, and the guard and a watchpoint need not both name one culprit.
pub(super) fn put_first(mut observed: Vec<Finding>, verdicts: &mut Verdicts) {
    observed
        .sort_by_key(|finding| (finding.certainty, finding.kind == crate::model::findings::FindingKind::Overwritten));
    observed.dedup_by(|later, earlier| {
        later.evidence.first().zip(earlier.evidence.first()).is_some_and(|(one, other)| one.has_same_doer(other))
    });
    let is_certain = |finding: &Finding| finding.certainty == Certainty::Certain;
    if observed.iter().any(Finding::names_cause) {
        verdicts.findings.retain(|finding| is_certain(finding) && observed.iter().all(|own| own.kind != finding.kind));
        verdicts.leads.clear();
    }
    verdicts.findings.sort_by_key(|finding| (finding.certainty, finding.kind));
    verdicts.findings.splice(..0, observed);
    verdicts.findings.sort_by_key(|finding| finding.certainty);
}
