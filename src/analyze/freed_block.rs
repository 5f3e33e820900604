//! The words and the evidence that a use after free and a double free share.

use super::case::Case;
use crate::model::findings::Clue;
use crate::model::inspection::history::{Block, Releaser};

pub struct Story {
    /// Such as `a 48-byte block`.
    pub block: String,
    /// Sentences on who released and who allocated it.
    pub sentences: String,
    pub evidence: Vec<Clue>,
}

pub fn tell(case: &Case, block: &Block) -> Story {
    let released = block.released.as_ref().map(|release| {
        let (role, verb) = match release.by {
            Releaser::Free => ("freed", "freed"),
            Releaser::Delete => ("deleted", "deleted"),
            Releaser::Realloc => ("reallocated", "freed, through a realloc that moved it,"),
        };
        (verb, case.clue_of(role, &release.call))
    });
    let allocated = block.allocated.as_ref().map(|call| case.clue_of("allocated", call));
    let release = released.iter().map(|(verb, clue)| format!("It was {verb} by {}.", case.account(clue)));
    let allocation = allocated.iter().map(|clue| format!("{} had allocated it.", clue.function_and_caller()));
    Story {
        block: match block.size {
            Some(size @ ..0x8000) => format!("a block of {size} bytes"),
            Some(size) => format!("a block of about {} KiB", size.div_ceil(1024)),
            None => "a block".into(),
        },
        sentences: release.chain(allocation).collect::<Vec<_>>().join(" "),
        evidence: released.map(|(_, clue)| clue).into_iter().chain(allocated).collect(),
    }
}

/// A sentence on who freed the earlier blocks in the same memory, since a stale pointer may date from any of them.
/// Only the newest few blocks are known, so it gives them as examples. Their releases are added to `evidence`.
pub fn tell_earlier(case: &Case, blocks: &[Block], evidence: &mut Vec<Clue>) -> String {
    let releases = blocks.iter().filter_map(|block| block.released.as_ref());
    let clues: Vec<Clue> = releases.map(|release| case.clue_of("earlier freed", &release.call)).collect();
    let mut functions: Vec<String> = clues.iter().map(Clue::function_and_caller).collect();
    functions.dedup();
    evidence.extend(clues);
    match functions.is_empty() {
        true => String::new(),
        false => format!(
            " The pointer may also be to an earlier block there, such as one freed by {}.",
            functions.join(" or by ")
        ),
    }
}

/// What must be said where the allocator's own state could not be checked.
pub const UNCONFIRMED: &str = " No later allocation of it was recorded.";
