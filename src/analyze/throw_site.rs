//! Where the exception that ended the program was thrown, if the final stack does not show it.

use super::case::Case;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::LastWords;

pub fn find(case: &Case) -> Vec<Finding> {
    let finding = || {
        let thrown = case.clue_of("thrown", case.inspection.history.throw.as_ref()?);
        let lane = case.timeline.crashed_thread()?;
        let ended = case.final_clue("ended", lane);
        let is_on_stack = thrown.tid == ended.tid && thrown.function() == ended.function();
        let (certainty, exception) = match &case.inspection.last_words {
            Some(LastWords::Exception(exception)) if exception.was_caught => (Certainty::Suspect, "was being handled"),
            _ => (Certainty::Certain, "ended the program"),
        };
        (!is_on_stack).then(|| Finding {
            kind: FindingKind::ThrowSite,
            certainty,
            title: "where the exception was thrown".into(),
            message: format!(
                "The exception that {exception} in {} was first thrown by {}.",
                ended.function(),
                case.account(&thrown)
            ),
            evidence: vec![thrown, ended],
        })
    };
    finding().into_iter().collect()
}
