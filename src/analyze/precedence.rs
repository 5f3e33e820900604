//! Several finders can account for one crash. This file decides which accounts stay, and in which order.

use super::case::Case;
use super::verdict::Verdicts;
use crate::model::findings::FindingKind::{self, *};
use crate::model::findings::{Certainty, Finding};

/// A verdict of one of these kinds.
enum Account {
    Finding(&'static [FindingKind]),
    /// A finding that says what some thread is stuck on.
    Hang(&'static [FindingKind]),
    Lead(&'static [FindingKind]),
}

/// Where there is the `better` account, the findings and the leads of these kinds go.
struct Rule {
    better: Account,
    findings: &'static [FindingKind],
    leads: &'static [FindingKind],
}

/// Each rule sees only what the earlier ones have left.
const RULES: [Rule; 5] = [
    Rule {
        better: Account::Finding(&[UseAfterFree, FailedCall, StoreToGlobal]),
        findings: &[StoreToField],
        leads: &[StoreToField],
    },
    Rule { better: Account::Finding(&[StoreToField, OverrunArray]), findings: &[], leads: &[StoreToGlobal, DataRace] },
    Rule {
        better: Account::Hang(&[Deadlock, UnreleasedLock, LostWakeUp]),
        findings: &[EndlessWait, EndlessLoop],
        leads: &[],
    },
    Rule { better: Account::Finding(&[OverrunArray]), findings: &[], leads: &[HeapDamage] },
    Rule { better: Account::Lead(&[StoreToGlobal]), findings: &[], leads: &[StoreToField] },
];

/// The kinds that say what happened to the heap.
const OF_HEAP: [FindingKind; 5] = [DoubleFree, UseAfterFree, HeapDamage, BadRelease, HeapOverflow];

impl Account {
    fn is_among(&self, Verdicts { findings, leads, .. }: &Verdicts) -> bool {
        match self {
            Self::Finding(kinds) => findings.iter().any(|each| kinds.contains(&each.kind)),
            Self::Hang(kinds) => findings.iter().any(|each| kinds.contains(&each.kind) && each.has_stuck_thread()),
            Self::Lead(kinds) => leads.iter().any(|each| kinds.contains(&each.kind)),
        }
    }
}

/// `observed` is what the traps of `why` saw, and `verdicts` is what the other finders inferred.
pub fn settle(case: &Case, observed: Vec<Finding>, verdicts: &mut Verdicts) {
    for rule in &RULES {
        if rule.better.is_among(verdicts) {
            verdicts.findings.retain(|finding| !rule.findings.contains(&finding.kind));
            verdicts.leads.retain(|lead| !rule.leads.contains(&lead.kind));
        }
    }
    put_first(observed, verdicts);
    if case.has_failed_heap_check() && !Account::Finding(&OF_HEAP).is_among(verdicts) {
        for finding in verdicts.findings.iter_mut().filter(|finding| finding.kind == FailedLibcCheck) {
            finding.message += " The heap may have been damaged earlier, by other code.";
        }
    }
}

/// Adds the observed findings, and sorts them all. Once the cause has been seen, guesses at it could only mislead, and
/// the guard and a watchpoint need not both name one culprit.
fn put_first(mut observed: Vec<Finding>, verdicts: &mut Verdicts) {
    observed.sort_by_key(|finding| (finding.certainty, finding.kind == Overwritten));
    observed.dedup_by(|later, earlier| {
        later.evidence.first().zip(earlier.evidence.first()).is_some_and(|(one, other)| one.has_same_doer(other))
    });
    if observed.iter().any(Finding::names_cause) {
        let is_new = |finding: &Finding| observed.iter().all(|own| own.kind != finding.kind);
        verdicts.findings.retain(|finding| finding.certainty == Certainty::Certain && is_new(finding));
        verdicts.leads.clear();
    }
    verdicts.findings.sort_by_key(|finding| (finding.certainty, finding.kind));
    verdicts.findings.splice(..0, observed);
    verdicts.findings.sort_by_key(|finding| finding.certainty);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::{AbortMessage, Check, LastWords};

    fn settled(check: Check, kinds: &[FindingKind]) -> Vec<Finding> {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let message = AbortMessage { check, text: None, is_constant: true, may_be_anothers: false };
        sketch.capture.inspection.last_words = Some(LastWords::Abort(message));
        let finding = |&kind| Finding {
            kind,
            certainty: Certainty::Certain,
            title: String::new(),
            message: String::new(),
            evidence: Vec::new(),
        };
        let mut verdicts = Verdicts { findings: kinds.iter().map(finding).collect(), ..Verdicts::default() };
        settle(&sketch.case(), Vec::new(), &mut verdicts);
        verdicts.findings
    }

    #[test]
    fn the_caller_of_free_may_be_innocent_unless_the_damage_is_known() {
        let warns = |check, kinds: &[FindingKind]| {
            settled(check, kinds).iter().any(|each| each.message.contains("by other code"))
        };
        assert!(warns(Check::Heap, &[FailedLibcCheck]));
        assert!(!warns(Check::Heap, &[FailedLibcCheck, DoubleFree]) && !warns(Check::Fortify, &[FailedLibcCheck]));
    }

    #[test]
    fn a_use_after_free_supersedes_a_guess_at_who_stored_the_value() {
        let left = settled(Check::Other, &[StoreToField, NullPointer, UseAfterFree]);
        assert_eq!(Vec::from_iter(left.iter().map(|finding| finding.kind)), [UseAfterFree, NullPointer]);
    }
}
