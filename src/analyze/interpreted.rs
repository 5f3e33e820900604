//! What an interpreter adds to the findings: the lines that led to their native code, and what its allocator hides.

use super::case::Case;
use crate::base::diagnostic::{Diagnostic, PYMALLOC};
use crate::base::platform::PAGE;
use crate::model::findings::Finding;
use crate::model::inspection::watch::{Home, Part};
use crate::model::interpreter::ObjectAllocator;
use crate::model::timeline::Place;

const MAX_CALLERS_TOLD: usize = 3;

/// Ends a finding's message with a sentence such as `Python reached lookup from test_empty at suite.py:2.`
pub fn tell_callers(finding: &mut Finding) {
    let (mut reached, mut running): (Vec<String>, Vec<String>) = (Vec::new(), Vec::new());
    for clue in &finding.evidence {
        let Some(caller) = clue.interpreted_caller.as_deref().map(Place::function_and_line) else { continue };
        let (parts, part) = match clue.doer().filter(|doer| !doer.is_in_interpreter) {
            Some(_) => (&mut reached, format!("{} from {caller}", clue.function())),
            None => (&mut running, caller),
        };
        if !parts.contains(&part) && parts.len() < MAX_CALLERS_TOLD {
            parts.push(part);
        }
    }
    for (verb, parts) in [("reached", reached), ("was in", running)] {
        if !parts.is_empty() {
            finding.message += &format!(" Python {verb} {}.", parts.join(", and "));
        }
    }
}

/// A note for a bad access that has no known cause, and that the use of a freed object would explain.
pub fn allocator_note(case: &Case, findings: &[Finding]) -> Option<Diagnostic> {
    let (timeline, inspection) = (case.timeline, case.inspection);
    let has_pools = timeline.interpreter.as_ref()?.allocator == ObjectAllocator::Optional;
    let is_bad_access = [libc::SIGSEGV, libc::SIGBUS].contains(&case.fatal_signal()?.number);
    // `why` has already tried without the pools.
    let is_open =
        !timeline.is_stack_overflow && inspection.runs.len() < 2 && !findings.iter().any(Finding::names_cause);
    let is_near_null = case.fatal_signal()?.address.is_some_and(|address| (1..PAGE).contains(&address));
    let may_be_from_heap = match inspection.traps.words.first() {
        Some(word) => word.part == Part::Load || word.home == Home::Elsewhere,
        None => timeline.is_pointer_null != Some(true) && !is_near_null,
    };
    (has_pools && is_bad_access && is_open && may_be_from_heap).then(|| {
        PYMALLOC.because(
            "Python keeps small objects in pools of its own, in which a use after free or an overflow cannot be seen.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::watch::Word;
    use crate::model::interpreter::Interpreter;

    fn has_note(allocator: ObjectAllocator, home: Home) -> bool {
        let mut sketch = Sketch::crashed_in(&["lookup"]);
        sketch.timeline.interpreter = Some(Interpreter { allocator, ..Interpreter::default() });
        sketch.capture.inspection.traps.words.push(Word {
            part: Part::Pointer,
            address: 8,
            size: 8,
            expression: None,
            home,
        });
        allocator_note(&sketch.case(), &[]).is_some()
    }

    #[test]
    fn the_pools_are_named_only_if_they_can_be_turned_off_and_the_bad_value_may_come_from_them() {
        assert!(has_note(ObjectAllocator::Optional, Home::Elsewhere));
        assert!(
            !has_note(ObjectAllocator::Malloc, Home::Elsewhere) && !has_note(ObjectAllocator::Fixed, Home::Elsewhere)
        );
        assert!(!has_note(ObjectAllocator::Optional, Home::Module { path: "shop.so".into(), offset: 8 }));
    }
}
