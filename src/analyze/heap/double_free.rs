//! The thread died releasing a heap block that had already been released.

use super::freed_block::{Choice, choose, doubt_about_release, is_still_free};
use crate::analyze::case::Case;
use crate::analyze::verdict::{Conclusion, reasons};
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::inspection::heap::{Occupancy, Usage};
use crate::model::timeline::Lane;

reasons! {
    pub enum Rejected {
        NotReleasing => "The thread did not die releasing a block that is on record.",
        FirstRelease => "The block had not been released before.",
        NotABlock => "The pointer that was released is not the start of a block.",
        NotFree => "The block may have been allocated again where the recorder did not see it.",
    }
}

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NotReleasing)?;
    let memory = released_twice(case)?;
    let choice = if case.inspection.history.judged.freed_memory.is_some() {
        Choice { block: memory.blocks.first(), rivals: memory.blocks.iter().skip(1).collect() }
    } else {
        choose(case, memory, memory.blocks.iter().collect(), Some(memory.address))
    };
    Ok(conclusions(case, lane, memory, &choice))
}

/// Whether the thread died in a double free, which then explains whatever else is wrong with the heap.
pub fn is_the_crash(case: &Case) -> bool {
    released_twice(case).is_ok()
}

fn released_twice<'a>(case: &Case<'a>) -> Result<&'a Occupancy, Rejected> {
    let history = &case.inspection.history;
    if let Some((Usage::Release, memory)) = &history.judged.freed_memory {
        return Ok(memory);
    }
    let memory = history.heap.releasing.as_ref().ok_or(Rejected::NotReleasing)?;
    if memory.release().is_none() {
        return Err(Rejected::FirstRelease);
    }
    if memory.blocks[0].address != memory.address {
        return Err(Rejected::NotABlock);
    }
    if !is_still_free(case, memory) {
        return Err(Rejected::NotFree);
    }
    Ok(memory)
}

fn conclusions(case: &Case, lane: &Lane, memory: &Occupancy, choice: &Choice) -> Vec<Conclusion> {
    let (story, again) = (choice.story(case), case.final_clue("freed again", lane));
    // Once memory is reused, a stale pointer frees the new block, and its true owner is the one who dies.
    let did = if memory.blocks.len() == 1 { "made a double free of" } else { "met a double free as it released" };
    let doubt = doubt_about_release(case, memory);
    let finding = Finding {
        kind: FindingKind::DoubleFree,
        certainty: if doubt.is_none() { Certainty::Certain } else { Certainty::Suspect },
        title: "double free".into(),
        message: format!("{} {did} {}. {}", again.function_and_caller(), story.block, story.sentences)
            + doubt.unwrap_or_default(),
        evidence: [again].into_iter().chain(story.evidence).collect(),
    };
    [Conclusion::Finding(finding)].into_iter().chain(choice.leads(case, FindingKind::DoubleFree)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::heap::AllocatorSays;

    fn outcome(lives: &[(&str, Option<&str>)], adjust: fn(&mut Occupancy)) -> Result<Vec<String>, Rejected> {
        let mut sketch = Sketch::crashed_in(&["write_off", "main"]);
        let mut memory = sketch.occupancy(0, lives);
        adjust(&mut memory);
        sketch.capture.inspection.history.heap.releasing = Some(memory);
        Ok(find(&sketch.case())?.iter().map(Conclusion::outline).collect())
    }

    const SOLD: (&str, Option<&str>) = ("stock", Some("sell"));

    #[test]
    fn both_releases_are_named() {
        assert_eq!(
            outcome(&[SOLD], |_| {}).unwrap(),
            ["certain: freed again: write_off, freed: sell, allocated: stock"]
        );
    }

    #[test]
    fn a_temporary_that_passed_through_the_memory_is_not_accused() {
        let found = outcome(&[("tidy", Some("tidy")), SOLD], |_| {}).unwrap();
        let leads = ["lead: freed: tidy, allocated: tidy", "lead: freed: sell, allocated: stock"];
        assert_eq!((found[0].as_str(), &found[1..]), ("certain: freed again: write_off", &leads.map(String::from)[..]));
    }

    #[test]
    fn other_bad_releases_are_no_double_free() {
        assert_eq!(outcome(&[("stock", None)], |_| {}), Err(Rejected::FirstRelease));
        assert_eq!(outcome(&[SOLD], |memory| memory.address += 16), Err(Rejected::NotABlock));
        assert_eq!(outcome(&[SOLD], |memory| memory.allocator_says = AllocatorSays::InUse), Err(Rejected::NotFree));
    }
}
