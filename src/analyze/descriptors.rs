//! The process died after it had run out of descriptors, or had used one that was closed.

use super::case::Case;
use super::failed_call::what_failed;
use super::shortages::Consumer;
use super::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::shortage::DescriptorTrouble;
use crate::model::timeline::Lane;

reasons! {
    pub enum Rejected {
        NoFailure => "No call of the crashed thread is on record as failing with EMFILE, or with EBADF after a close.",
        NoHolder => "No function on record holds a large share of the descriptors.",
    }
}

const LEAST_HELD: u64 = 8;

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoFailure)?;
    let trouble = case.inspection.shortages.descriptors.as_ref().ok_or(Rejected::NoFailure)?;
    let failed = case.clue_of(format!("{} failed", trouble.failure.function), &trouble.failure.call);
    let failure = format!("{} in {}.", what_failed(&trouble.failure), case.account(&failed));
    let (kind, title, cause, clue) = match &trouble.closed {
        Some((number, call)) => {
            let closed = case.clue_of("closed", call);
            let cause = format!("Descriptor {number} had been closed by {}.", case.account(&closed));
            (FindingKind::ClosedDescriptor, "use of a closed descriptor", cause, closed)
        }
        None => {
            let Consumer { clue, count, .. } = main_holder(case, trouble).ok_or(Rejected::NoHolder)?;
            let cause = format!("{} had opened {count} descriptors that are still open.", clue.function_and_caller());
            (FindingKind::OutOfDescriptors, "out of descriptors", cause, clue)
        }
    };
    // Programs shrug off EBADF, as when they close twice. Few get over a lack of descriptors.
    let is_fatal = case.died_right_after(lane, &trouble.failure.call)
        && (trouble.closed.is_none() || case.died_within(lane, &failed) || is_caller_dying(case, lane, &failed));
    let (message, evidence) = (format!("{failure} {cause}"), vec![clue, failed]);
    let finding = Finding { kind, certainty: Certainty::Suspect, title: title.into(), message, evidence };
    Ok(if is_fatal {
        Conclusion::Finding(finding)
    } else {
        Conclusion::Lead(Lead::with_doubt(finding, "The program may have coped with that."))
    })
}

/// Whether the caller of the function that met the failure is itself the one that gave up, as by testing its result.
fn is_caller_dying(case: &Case, lane: &Lane, failed: &Clue) -> bool {
    let dying = case.final_clue("died", lane);
    failed
        .places
        .get(1)
        .zip(dying.places.first())
        .is_some_and(|(caller, dying)| caller.function_id == dying.function_id)
}

/// Whoever holds a third of the descriptors, with its caller if that is always the same.
fn main_holder(case: &Case, trouble: &DescriptorTrouble) -> Option<Consumer> {
    let largest = |callers| case.consumers("opened", &trouble.holdings, callers).into_iter().next();
    let is_large = |holder: &Consumer| holder.count >= LEAST_HELD.max(trouble.numbers_in_use / 3);
    largest(1).filter(is_large).or_else(|| largest(0).filter(is_large))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::facts::Signal;
    use crate::model::inspection::library_calls::Failure;
    use crate::model::inspection::shortage::Unreleased;

    /// `save` fails to open a file with 100 descriptors in use, and the thread aborts after `later_calls` calls.
    fn outcome(held: u64, later_calls: i64) -> Result<String, Rejected> {
        let mut sketch = Sketch::crashed_in(&["save", "main"]);
        sketch.timeline.signal = Some(Signal::plain(libc::SIGABRT));
        (0..later_calls).for_each(|index| sketch.ran(1, "serve", 2 * index - 800, Some(2 * index - 799)));
        let call = sketch.recorded(1, -900, &["save", "main"]);
        let failure = Failure { call, function: "open".into(), subject: None, size: None, errno: Some(libc::EMFILE) };
        let holdings = vec![Unreleased { call: sketch.recorded(1, -2000, &["load", "main"]), count: held, bytes: 0 }];
        let trouble = DescriptorTrouble { failure, closed: None, holdings, numbers_in_use: 100 };
        sketch.capture.inspection.shortages.descriptors = Some(trouble);
        find(&sketch.case()).map(|conclusion| conclusion.outline())
    }

    #[test]
    fn whoever_holds_most_descriptors_is_named() {
        assert_eq!(outcome(90, 1).unwrap(), "suspect: opened: load, open failed: save");
    }

    #[test]
    fn a_small_holder_is_not_blamed_for_what_was_opened_unseen() {
        assert_eq!(outcome(10, 1), Err(Rejected::NoHolder));
    }

    #[test]
    fn a_program_that_carried_on_has_coped() {
        assert_eq!(outcome(90, 50).unwrap(), "lead: opened: load, open failed: save");
    }
}
