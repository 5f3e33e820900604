//! The thread died releasing a heap block that had already been released.

use super::case::Case;
use super::freed_block::{UNCONFIRMED, tell, tell_earlier};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::history::{Block, Usage};

pub fn find(case: &Case) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

fn finding(case: &Case) -> Option<Finding> {
    let memory = case.inspection.backstory.freed_memory.as_ref().filter(|each| each.usage == Usage::Release)?;
    let (latest, earlier) = memory.blocks.split_first()?;
    let (story, again) = (tell(case, latest), case.final_clue("freed again", case.timeline.crashed_thread()?));
    let (releasers, doubt) = ([&again, story.evidence.first()?], if memory.is_confirmed { "" } else { UNCONFIRMED });
    let repeat = earlier.iter().position(|block| is_repeated_release(case, block, latest, releasers));
    let actor = again.function_and_caller();
    let mut evidence: Vec<Clue> = [again].into_iter().chain(story.evidence).collect();
    let (deed, others) = match repeat {
        // Once memory is reused, a stale pointer frees the new block, and its true owner is the one who dies.
        Some(0) => {
            let stale = tell(case, &earlier[0]);
            let others = format!(
                " One of the two may have had a stale pointer to {} that was there before. {}",
                stale.block, stale.sentences
            );
            evidence
                .extend(stale.evidence.into_iter().map(|clue| Clue { role: format!("earlier {}", clue.role), ..clue }));
            ("met a double free as it released", others)
        }
        // The stale pointer could as well date from one of the blocks in between, so none is singled out.
        Some(_) => ("met a double free as it released", tell_earlier(case, earlier, &mut evidence)),
        None => ("made a double free of", tell_earlier(case, earlier, &mut evidence)),
    };
    Some(Finding {
        kind: FindingKind::DoubleFree,
        certainty: if memory.is_confirmed { Certainty::Certain } else { Certainty::Suspect },
        title: "double free".into(),
        message: format!("{actor} {deed} {}. {}{doubt}{others}", story.block, story.sentences),
        evidence,
    })
}

/// Whether other code allocated an earlier block in the same memory, and one of the two releasers freed it too.
fn is_repeated_release(case: &Case, block: &Block, latest: &Block, releasers: [&Clue; 2]) -> bool {
    let allocator = |block: &Block| block.allocated.as_ref().map(|deed| case.clue_of("", deed).function_and_caller());
    let Some(release) = &block.released else { return false };
    let releaser = case.clue_of("", &release.deed).function();
    allocator(block) != allocator(latest) && releasers.iter().any(|clue| clue.function() == releaser)
}
