//! The thread died releasing a heap block that had already been released.

use super::case::Case;
use super::freed_block::{UNCONFIRMED, tell};
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::history::Usage;

pub fn find(case: &Case) -> Vec<Finding> {
    let finding = || {
        let memory = case.inspection.backstory.freed_memory.as_ref().filter(|each| each.usage == Usage::Release)?;
        let (story, again) = (tell(case, memory.blocks.first()?), case.final_clue("freed again", case.crashed_lane()?));
        let doubt = if memory.is_confirmed { "" } else { UNCONFIRMED };
        Some(Finding {
            kind: FindingKind::DoubleFree,
            certainty: if memory.is_confirmed { Certainty::Certain } else { Certainty::Suspect },
            title: "double free".into(),
            message: format!(
                "{} made a double free of {}. {}{doubt}",
                again.function_and_caller(),
                story.block,
                story.sentences
            ),
            evidence: [again].into_iter().chain(story.evidence).collect(),
        })
    };
    finding().into_iter().collect()
}
