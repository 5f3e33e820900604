//! A word of glibc's bookkeeping was overwritten, and the allocator or the block behind it failed.
//!
//! No record has the write. What it tells is whose block overflowed, or whose freed block was written to.

use super::freed_block::{choose, is_routine, makers_of};
use crate::analyze::case::Case;
use crate::analyze::stores::overflow_writers::{self, Fillers};
use crate::analyze::verdict::{Conclusion, reasons};
use crate::analyze::words::names::holder_name;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead};
use crate::model::inspection::heap::{Block, ROUNDED_SIZE};
use crate::model::inspection::heap_damage::{Bearing, DamagedWord, HeapBlock, HeapDamage, Spill};
use crate::model::timeline::Nanos;

const KIND: FindingKind = FindingKind::HeapDamage;
const MAX_LEADS: usize = 3;

reasons! {
    pub enum Rejected {
        NoDamage => "The heap is not in question, is not glibc's, or has no damaged header or link.",
        DoubleFree => "The thread died in a double free, which is what disordered the heap.",
        ToldAsUseAfterFree => "The damaged link is in a freed block that the finder of uses after free has judged.",
    }
}

pub fn find(case: &Case) -> Result<Vec<Conclusion>, Rejected> {
    let damage = case.inspection.heap_damage.as_ref().ok_or(Rejected::NoDamage)?;
    let lane = case.timeline.crashed_thread().ok_or(Rejected::NoDamage)?;
    let is_header = matches!(damage.kind, DamagedWord::Size | DamagedWord::TopSize);
    if !is_header && super::double_free::is_the_crash(case) {
        return Err(Rejected::DoubleFree);
    }
    if damage.kind == DamagedWord::BinLink && !case.inspection.history.heap.broken_links.is_empty() {
        return Err(Rejected::ToldAsUseAfterFree);
    }
    let (mut finding, leads) = if is_header { header(case, damage) } else { link(case, damage) };
    if damage.bearing == Bearing::Elsewhere {
        return Ok(vec![Conclusion::Lead(Lead::with_doubt(finding, "The bad value did not come from there."))]);
    }
    let noticed = case.final_clue("noticed", lane);
    finding.message += &match damage.bearing {
        Bearing::HoldsBadValue(address) => {
            let (function, name) = (noticed.function(), case.holder_at(address).and_then(holder_name));
            let name = name.map_or(String::new(), |name| format!(", {name},"));
            format!(
                " The bad value of {function}{name} lay {} after that word.",
                bytes(address.wrapping_sub(damage.word))
            )
        }
        _ => format!(" The allocator then failed under {}.", noticed.function()),
    };
    finding.evidence.push(noticed);
    Ok([Conclusion::Finding(finding)].into_iter().chain(leads).collect())
}

pub fn bytes(count: u64) -> String {
    if count == 1 { "1 byte".into() } else { format!("{count} bytes") }
}

/// Such as ``a block of 24 bytes (a `session`) at 0x4052a0``. `size` is what the program asked for.
pub fn block_words(block: &HeapBlock, size: Option<u64>) -> String {
    let size = match (size, block.capacity) {
        (Some(size @ ..ROUNDED_SIZE), _) => format!(" of {}", bytes(size)),
        (_, Some(capacity)) => format!(" of up to {capacity} bytes"),
        (_, None) => String::new(),
    };
    let of_type = block.type_name.as_ref().map_or(String::new(), |name| format!(" (of type `{name}`)"));
    format!("a block{size}{of_type} at {:#x}", block.address)
}

fn word_name(damage: &HeapDamage, chunk: &str) -> String {
    let what = match damage.kind {
        DamagedWord::TopSize => "the size of the top chunk, which is the heap's unused rest".into(),
        _ => format!("the size of {chunk}"),
    };
    format!("the word at {:#x}, {what}", damage.word)
}

/// The blocks that lay before the damaged header and can have overflowed into it, the likeliest first.
fn overflowers<'a>(case: &Case, damage: &'a HeapDamage, before: &'a HeapBlock) -> Vec<&'a Block> {
    let mut blocks: Vec<&Block> = before.recorded.iter().flat_map(|memory| &memory.blocks).collect();
    let Some(&latest) = blocks.first() else { return blocks };
    // The allocator disagrees with the record, which has therefore missed a call.
    if latest.released.is_some() != before.is_free {
        return Vec::new();
    }
    let text_length = if let Some(Spill::Text { before, .. }) = damage.spill { Some(before) } else { None };
    if !before.is_free && text_length == before.capacity {
        return vec![latest];
    }
    // The header was sound when its own chunk was last handed out.
    let sound_at = damage.chunk.as_ref().and_then(HeapBlock::allocated).map_or(0, |call| call.ticks);
    blocks.retain(|block| block.released.as_ref().is_none_or(|release| release.call.ticks >= sound_at));
    // What came and went many times did no harm the other times.
    if blocks.iter().any(|block| block.repeats == 0) {
        blocks.retain(|block| block.repeats == 0);
    }
    blocks.dedup_by_key(|block| block.allocated.as_ref().map(|call| makers_of(case, call)));
    blocks
}

/// A sentence on who allocated a block, with the clue for it.
fn allocation(case: &Case, block: &Block) -> Option<(String, Clue)> {
    let clue = case.clue_of("allocated", block.allocated.as_ref()?);
    Some((format!(" It was allocated by {}.", case.account(&clue)), clue))
}

fn suspect(title: &str, message: String) -> Finding {
    Finding { kind: KIND, certainty: Certainty::Suspect, title: title.into(), message, evidence: Vec::new() }
}

/// For a header that nothing shows to have been reached from the block before it.
fn overwritten_header(case: &Case, damage: &HeapDamage) -> Finding {
    let own = damage.chunk.as_ref().map_or("a block".into(), |chunk| block_words(chunk, chunk.size()));
    let mut finding = suspect("damaged heap", format!("Some code overwrote {}.", word_name(damage, &own)));
    if damage.before.is_some() {
        finding.message += " The write ran past the end of the block before, or began before the start of this one.";
    }
    let own = damage.chunk.iter().filter(|chunk| !chunk.is_free).filter_map(HeapBlock::allocated);
    finding.evidence.extend(own.map(|call| case.clue_of("allocated", call)));
    finding
}

fn header(case: &Case, damage: &HeapDamage) -> (Finding, Vec<Conclusion>) {
    let candidates = damage.before.as_ref().map_or(Vec::new(), |before| overflowers(case, damage, before));
    // Nobody has a pointer from which to reach back into the header of a free chunk.
    let is_unowned = damage.chunk.as_ref().is_some_and(|chunk| chunk.is_free);
    let is_explained = |before: &&HeapBlock| damage.spill.is_some() || is_unowned && !before.is_free;
    let Some(before) = damage.before.as_ref().filter(is_explained) else {
        return (overwritten_header(case, damage), leads(case, damage, &candidates));
    };
    let chosen = match candidates[..] {
        [only] if !(before.is_free && only.repeats > 0) => Some(only),
        _ => None,
    };
    let size = chosen.and_then(|block| block.size);
    // The block's own padding was overrun on the way to the header.
    let padding = match (before.capacity, size) {
        (Some(capacity), Some(size @ ..ROUNDED_SIZE)) => capacity.saturating_sub(size),
        _ => 0,
    };
    let (what, after) = match damage.spill {
        Some(Spill::Text { after, .. }) => ("Text runs on for", after),
        Some(Spill::Series { after }) => ("Data runs on for", after),
        None => ("A write reached", 1),
    };
    let (reach, block) = (bytes(padding.saturating_add(after)), block_words(before, size));
    let mut finding = suspect("heap overflow", format!("{what} {reach} or more past the end of {block}."));
    if let Some((sentence, clue)) = chosen.and_then(|block| allocation(case, block)) {
        finding.message += &sentence;
        finding.evidence.push(clue);
    }
    finding.message += &format!(" That overwrote {}.", word_name(damage, "the next chunk"));
    let is_text_from_start =
        matches!(damage.spill, Some(Spill::Text { before: length, .. }) if Some(length) == before.capacity);
    if is_text_from_start && damage.is_confirmed && !before.is_free {
        finding.certainty = Certainty::Certain;
    }
    if before.recorded.is_none()
        && let Fillers::Some(lead) = overflow_writers::of(case, KIND, Nanos::MIN, "the block")
    {
        return (finding, vec![Conclusion::Lead(lead)]);
    }
    let Some(chosen) = chosen else { return (finding, leads(case, damage, &candidates)) };
    // The code was searched for what fills the latest block.
    let is_latest = before.allocated().map(|call| call.ticks) == chosen.allocated.as_ref().map(|call| call.ticks);
    let since = before.allocated().and_then(|call| case.time_of(call.ticks));
    let fillers = match since {
        Some(since) if is_latest => overflow_writers::of(case, KIND, since, "the block"),
        _ => Fillers::None,
    };
    match fillers {
        Fillers::One(sentence, clue) => {
            // That the block overflowed may be certain, but that this function did it is not.
            finding.certainty = Certainty::Suspect;
            finding.message += &sentence;
            finding.evidence.insert(0, clue);
            (finding, Vec::new())
        }
        Fillers::Some(lead) => (finding, vec![Conclusion::Lead(lead)]),
        Fillers::None => (finding, Vec::new()),
    }
}

fn leads(case: &Case, damage: &HeapDamage, candidates: &[&Block]) -> Vec<Conclusion> {
    let lead = |block: &&Block| {
        let (sentence, clue) = allocation(case, block)?;
        let words = block_words(damage.before.as_ref()?, block.size);
        let message = format!("Just before the damaged word lay {words}, which may have overflowed.{sentence}");
        let title = "the block before the damage".into();
        Some(Conclusion::Lead(Lead { kind: KIND, title, message, evidence: vec![clue] }))
    };
    candidates.iter().filter_map(lead).take(MAX_LEADS).collect()
}

fn link(case: &Case, damage: &HeapDamage) -> (Finding, Vec<Conclusion>) {
    let what = match damage.kind {
        DamagedWord::CacheLink => "the link of the thread's cache",
        DamagedWord::FastBinLink => "the link of a fast bin",
        DamagedWord::PreviousSize => "the copy of its size",
        _ => "a link of a bin",
    };
    let message = format!("Some code wrote to a freed block, where glibc keeps {what}.");
    let mut finding = suspect("write to a freed block", message);
    let mut leads = Vec::new();
    if let Some(chunk) = &damage.chunk {
        let memory = chunk.recorded.as_ref().filter(|memory| memory.release().is_some());
        let choice = memory.map(|memory| choose(case, memory, memory.blocks.iter().collect(), None));
        // A temporary has the link only by passing through, or lay there by chance.
        let chosen = choice.as_ref().and_then(|choice| choice.block).filter(|block| !is_routine(case, block));
        let address = chosen.map_or(chunk.address, |block| block.address);
        let block = block_words(&HeapBlock { address, ..chunk.clone() }, chosen.and_then(|block| block.size));
        finding.message = format!("Some code wrote to {block} after it was freed, where glibc keeps {what}.");
        if let Some(mut choice) = choice {
            if chosen.is_some() {
                let story = choice.story(case);
                finding.message += &format!(" {}", story.sentences);
                finding.evidence = story.evidence;
            } else {
                choice.rivals.splice(..0, choice.block);
            }
            leads = choice.leads(case, KIND);
        }
    }
    finding.message += " The write may have come through a stale pointer, or from a wild index.";
    (finding, leads)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{BLOCK, Sketch};

    const TEXT: Option<Spill> = Some(Spill::Text { before: 56, after: 5 });
    const NUMBERS: Option<Spill> = Some(Spill::Series { after: 8 });

    /// The allocator failed, and these blocks have lain before a damaged size or at a damaged link.
    fn outcome(lives: &[(&str, Option<&str>)], adjust: impl FnOnce(&mut HeapDamage)) -> Vec<String> {
        let mut sketch = Sketch::crashed_in(&["close_session", "main"]);
        let (recorded, is_free) = (Some(sketch.occupancy(0, lives)), lives[0].1.is_some());
        let mut damage = HeapDamage {
            word: BLOCK + 56,
            kind: DamagedWord::Size,
            chunk: None,
            before: Some(HeapBlock { address: BLOCK, capacity: Some(56), is_free, type_name: None, recorded }),
            spill: None,
            next_intact: None,
            is_confirmed: true,
            bearing: Bearing::AllocatorFailed,
        };
        adjust(&mut damage);
        sketch.capture.inspection.heap_damage = Some(damage);
        find(&sketch.case()).unwrap().iter().map(Conclusion::outline).collect()
    }

    const NAME: (&str, Option<&str>) = ("copy_name", None);

    #[test]
    fn the_block_whose_contents_run_on_is_named() {
        let named = "allocated: copy_name, noticed: close_session";
        assert_eq!(outcome(&[NAME], |damage| damage.spill = TEXT), [format!("certain: {named}")]);
        assert_eq!(outcome(&[NAME], |damage| damage.spill = NUMBERS), [format!("suspect: {named}")]);
    }

    #[test]
    fn the_block_before_an_underflow_is_only_a_lead() {
        assert_eq!(outcome(&[NAME], |_| {}), ["suspect: noticed: close_session", "lead: allocated: copy_name"]);
    }

    #[test]
    fn a_block_that_took_the_place_of_the_overflowed_one_is_not_accused() {
        let found = outcome(&[NAME, ("fill_row", Some("fill_row"))], |damage| damage.spill = NUMBERS);
        assert_eq!(found[0], "suspect: noticed: close_session");
        assert_eq!(found[1..], ["lead: allocated: copy_name", "lead: allocated: fill_row"]);
    }

    #[test]
    fn damage_away_from_the_bad_value_is_a_lead() {
        let found = outcome(&[NAME], |damage| (damage.spill, damage.bearing) = (TEXT, Bearing::Elsewhere));
        assert_eq!(found, ["lead: allocated: copy_name"]);
    }

    #[test]
    fn a_damaged_link_names_who_freed_its_block_but_no_temporary() {
        let at_link = |damage: &mut HeapDamage| {
            (damage.kind, damage.chunk) = (DamagedWord::CacheLink, damage.before.take());
        };
        let found = outcome(&[("open_job", Some("cancel_job"))], at_link);
        assert_eq!(found, ["suspect: freed: cancel_job, allocated: open_job, noticed: close_session"]);
        let found = outcome(&[("tidy", Some("tidy"))], at_link);
        assert_eq!(found, ["suspect: noticed: close_session", "lead: freed: tidy, allocated: tidy"]);
    }
}
