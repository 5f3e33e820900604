//! The thread died releasing a heap block that had already been released.

use super::case::Case;
use super::freed_block::{UNCONFIRMED, tell, tell_earlier};
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::inspection::history::{Block, Usage};

pub fn find(case: &Case) -> Vec<Finding> {
    finding(case).into_iter().collect()
}

fn finding(case: &Case) -> Option<Finding> {
    let memory = case.inspection.history.freed_memory.as_ref().filter(|each| each.usage == Usage::Release)?;
    let (latest, earlier) = memory.blocks.split_first()?;
    let (story, again) = (tell(case, latest), case.final_clue("freed again", case.timeline.crashed_thread()?));
    let (releasers, doubt) = ([&again, story.evidence.first()?], if memory.is_confirmed { "" } else { UNCONFIRMED });
    let repeat = earlier.first().filter(|block| is_repeated_release(case, block, latest, releasers));
    let actor = again.function_and_caller();
    // Once memory is reused, a stale pointer frees the new block, and its true owner is the one who dies.
    let did = if earlier.is_empty() { "made a double free of" } else { "met a double free as it released" };
    let mut evidence: Vec<Clue> = [again].into_iter().chain(story.evidence).collect();
    let nearest = repeat.map_or(String::new(), |block| tell_stale(case, block, &mut evidence));
    let others = tell_earlier(case, &earlier[usize::from(repeat.is_some())..], &mut evidence);
    Some(Finding {
        kind: FindingKind::DoubleFree,
        certainty: if memory.is_confirmed { Certainty::Certain } else { Certainty::Suspect },
        title: "double free".into(),
        message: format!("{actor} {did} {}. {}{doubt}{nearest}{others}", story.block, story.sentences),
        evidence,
    })
}

/// Whether other code allocated an earlier block in the same memory, and one of the two releasers freed it too.
fn is_repeated_release(case: &Case, block: &Block, latest: &Block, releasers: [&Clue; 2]) -> bool {
    let allocator = |block: &Block| block.allocated.as_ref().map(|call| case.clue_of("", call).function_and_caller());
    let Some(release) = &block.released else { return false };
    let releaser = case.clue_of("", &release.call).function();
    allocator(block) != allocator(latest) && releasers.iter().any(|clue| clue.function() == releaser)
}

/// The whole story of the block that a stale pointer probably dates from. Its clues are added to `evidence`.
fn tell_stale(case: &Case, block: &Block, evidence: &mut Vec<Clue>) -> String {
    let stale = tell(case, block);
    evidence.extend(stale.evidence.into_iter().map(|clue| Clue { role: format!("earlier {}", clue.role), ..clue }));
    format!(
        " One of the two may have had a stale pointer to {} that was there before. {}",
        stale.block, stale.sentences
    )
}
