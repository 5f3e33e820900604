//! Where the exception that ended the program was thrown, if the final stack does not show it.

use super::case::Case;
use crate::model::findings::{Certainty, Finding, FindingKind};

pub fn find(case: &Case) -> Vec<Finding> {
    let finding = || {
        let thrown = case.clue_of("thrown", case.inspection.backstory.throw.as_ref()?);
        let lane = case.crashed_lane()?;
        let ended = case.final_clue("ended", lane);
        let is_on_stack = thrown.tid == ended.tid && thrown.function() == ended.function();
        (!is_on_stack).then(|| Finding {
            kind: FindingKind::ThrowSite,
            certainty: Certainty::Certain,
            title: "where the exception was thrown".into(),
            message: format!(
                "The exception that ended the program in {} was first thrown by {}.",
                ended.function(),
                case.account(&thrown)
            ),
            evidence: vec![thrown, ended],
        })
    };
    finding().into_iter().collect()
}
