//! Picks one candidate for each entry and exit, and shares the module's padding among the short jumps.

use std::collections::BTreeMap;
use std::ops::Range;

use super::sites::{Candidate, Choices, Exit, Hook, NEAR_JUMP_SIZE, SHORT_JUMP_SIZE};
use super::survey::Survey;

/// A run of instructions that a jump replaces.
pub struct Site {
    pub span: Range<u64>,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    /// Where the near jump is: at the site's start, or in padding.
    pub jump_address: u64,
    runs_on: bool,
}

pub struct Patch {
    pub entry: u64,
    /// The site of the entry's hook comes first.
    pub sites: Vec<Site>,
    pub has_every_exit: bool,
}

impl Patch {
    /// The address that the function's events have.
    pub fn event_address(&self) -> u64 {
        self.entry + u64::from(!self.has_every_exit)
    }

    pub fn enters_late(&self) -> bool {
        self.sites[0].hooks[0].point.is_late
    }

    fn add_exit(&mut self, exit: &Exit, padding: &mut Padding, survey: &Survey) -> bool {
        // An exit's hook must not run before the entry's.
        let before_entry_hook = self.entry..self.sites[0].span.start;
        for hook in exit.hooks.iter().filter(|hook| !before_entry_hook.contains(&hook.address)) {
            let borders = |site: &&mut Site| {
                let follows = hook.address == site.span.end && site.runs_on && !survey.is_target(hook.address);
                hook.address == site.span.start || follows
            };
            if let Some(site) = self.sites.iter_mut().find(borders) {
                site.hooks.push(*hook);
                return true;
            }
        }
        let is_free = |candidate: &&Candidate| {
            let overlaps = |site: &Site| site.span.start < candidate.span.end && candidate.span.start < site.span.end;
            !before_entry_hook.contains(&candidate.span.start) && !self.sites.iter().any(overlaps)
        };
        let Some(site) = exit.candidates.iter().filter(is_free).find_map(|each| padding.site_for(each)) else {
            return false;
        };
        self.sites.push(site);
        true
    }
}

struct Padding {
    /// The ends of the free runs, by their starts.
    free: BTreeMap<u64, u64>,
    /// The same for the bytes that are kept for the jump of the instruction before them.
    reserved: BTreeMap<u64, u64>,
}

impl Padding {
    /// Keeps the bytes by which the candidate's own jump outgrows its instructions. Returns false if they are taken.
    fn reserve(&mut self, candidate: &Candidate) -> bool {
        let span = &candidate.span;
        let jump_end = span.start + if candidate.needs_short_jump { SHORT_JUMP_SIZE } else { NEAR_JUMP_SIZE };
        let start = self.reserved.get(&span.end).copied().unwrap_or(span.end);
        if jump_end <= start {
            return true;
        }
        let Some(&end) = self.free.get(&start).filter(|&&end| jump_end <= end) else { return false };
        self.free.remove(&start);
        self.free.insert(jump_end, end);
        self.reserved.insert(span.end, jump_end);
        true
    }

    /// Takes room for a near jump from the end of a run, so that its start stays free for the instruction before it.
    fn take_within_reach_of(&mut self, short_jump: u64) -> Option<u64> {
        let after = short_jump + SHORT_JUMP_SIZE;
        let reach = after.saturating_sub(128)..after + 128;
        let has_room = |(start, end): &(&u64, &mut u64)| {
            **start + NEAR_JUMP_SIZE <= **end && reach.contains(&(**end - NEAR_JUMP_SIZE))
        };
        let (_, end) = self.free.range_mut(reach.start.saturating_sub(64)..reach.end).find(has_room)?;
        *end -= NEAR_JUMP_SIZE;
        Some(*end)
    }

    fn site_for(&mut self, candidate: &Candidate) -> Option<Site> {
        if !self.reserve(candidate) {
            return None;
        }
        let start = candidate.span.start;
        let jump_address = if candidate.needs_short_jump { self.take_within_reach_of(start)? } else { start };
        Some(Site {
            span: candidate.span.clone(),
            hooks: vec![candidate.hook],
            jump_address,
            runs_on: candidate.runs_on,
        })
    }
}

/// The patches of the functions whose entries have room. Entries get padding before exits do.
pub fn patches(functions: &[Choices], survey: &Survey) -> Vec<Patch> {
    let mut padding = Padding { free: survey.padding.clone(), reserved: BTreeMap::new() };
    for exit in functions.iter().flat_map(|function| &function.exits) {
        if let Some(best) = exit.candidates.first() {
            padding.reserve(best);
        }
    }
    let at_entries: Vec<Option<Site>> =
        functions.iter().map(|function| function.at_entry.iter().find_map(|each| padding.site_for(each))).collect();
    let mut patches = Vec::new();
    for (function, at_entry) in functions.iter().zip(at_entries) {
        let Some(at_entry) = at_entry else { continue };
        let mut patch =
            Patch { entry: function.entry, sites: vec![at_entry], has_every_exit: !function.has_other_exit };
        for exit in &function.exits {
            patch.has_every_exit &= patch.add_exit(exit, &mut padding, survey);
        }
        patches.push(patch);
    }
    patches
}
