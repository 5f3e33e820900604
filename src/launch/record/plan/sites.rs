//! Chooses the runs of instructions that jumps replace, so that a function's entry and each exit lie in one.
//!
//! A near jump takes five bytes, for which the padding after an exit counts too. Where there are only two, a short
//! jump leads to a near one in padding close by. The last resort for an entry is to move a call as well.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::code::{Code, direct_target, falls_through, is_call, is_computed_jump};
use super::pieces::Function;
use super::survey::Survey;
use super::unwind_info::Piece;
use crate::format::patch_plan::Hook;
use crate::format::patching::Fate;

pub const NEAR_JUMP_SIZE: u64 = 5;
pub const SHORT_JUMP_SIZE: u64 = 2;
/// Keeps a trampoline's two copies less than 256 bytes apart.
const MAX_SPAN: u64 = 24;

#[derive(Clone, Default)]
pub struct Site {
    /// The instructions that move to the trampoline, each with the hooks that run before it.
    pub moved: Vec<(Instruction, Vec<Hook>)>,
    /// Where the near jump is: at the site's start, or in padding. `None` while padding is still to be found.
    pub jump_address: Option<u64>,
}

pub struct Draft {
    pub entry: u64,
    /// The function's sites. The one at its entry comes first.
    pub sites: Vec<Site>,
    pub has_every_exit: bool,
    /// A longer site for the entry, which moves a call too. It is used if no padding is found for the short jump.
    with_moved_call: Option<Site>,
}

impl Site {
    pub fn span(&self) -> Range<u64> {
        self.moved[0].0.ip()..self.moved[self.moved.len() - 1].0.next_ip()
    }
}

impl Draft {
    pub fn fate(&self) -> Fate {
        if self.has_every_exit { Fate::Patched } else { Fate::EndUnseen }
    }
}

/// One piece's instructions, with what is known of each.
struct Listing<'a> {
    instructions: Vec<Instruction>,
    hooks: Vec<Vec<Hook>>,
    survey: &'a Survey,
    has_probes: bool,
}

pub fn draft(function: &Function, code: &Code, survey: &Survey) -> Result<Draft, Fate> {
    if !function.is_decodable {
        return Err(Fate::Undecodable);
    }
    let has_probes = code.section(".note.stapsdt").is_some();
    let listing_of = |piece: &&Piece| {
        let instructions: Vec<Instruction> = code.decoder(&piece.range).into_iter().collect();
        Listing { hooks: vec![Vec::new(); instructions.len()], instructions, survey, has_probes }
    };
    let mut listings: Vec<Listing> = function.pieces.iter().map(listing_of).collect();
    // An indirect call must still land on the endbr64.
    let first = usize::from(listings[0].instructions[0].mnemonic() == Mnemonic::Endbr64);
    let entry = function.pieces[0].range.start;
    let start = entry..=listings[0].instructions.get(first).ok_or(Fate::NoRoomAtEntry)?.ip();
    let jumps = listings.iter().flat_map(|listing| &listing.instructions).filter(|each| !is_call(each));
    let loops = jumps.filter_map(direct_target).any(|target| start.contains(&target));
    listings[0].hooks[first].push(if loops { Hook::EnterOrLoop } else { Hook::Enter });

    let mut has_every_exit = true;
    for (listing, piece) in listings.iter_mut().zip(&function.pieces) {
        has_every_exit &= listing.mark_exits(piece, function);
    }
    let (at_entry, with_moved_call) = listings[0].entry_site(first).ok_or(Fate::NoRoomAtEntry)?;
    let mut sites = Vec::new();
    for (listing, mut runs) in listings.iter().zip(std::iter::once(vec![at_entry]).chain(std::iter::repeat(Vec::new())))
    {
        for exit in (0..listing.hooks.len())
            .filter(|&index| listing.hooks[index].iter().any(|hook| matches!(hook, Hook::Return | Hook::Jump)))
        {
            has_every_exit &= runs.last().is_some_and(|run| run.contains(&exit)) || listing.cover_exit(exit, &mut runs);
        }
        sites.extend(runs.into_iter().map(|run| listing.site(run)));
    }
    Ok(Draft { entry, sites, has_every_exit, with_moved_call: with_moved_call.map(|run| listings[0].site(run)) })
}

impl Listing<'_> {
    /// Gives each return and tail call a hook. Returns false if the piece may leave its function in any other way.
    fn mark_exits(&mut self, piece: &Piece, function: &Function) -> bool {
        let mut are_all_marked = true;
        for (index, instruction) in self.instructions.iter().enumerate() {
            let leaves = direct_target(instruction)
                .is_none_or(|target| !function.pieces.iter().any(|piece| piece.range.contains(&target)));
            // With its frame still up, a jump stays within the function, whatever the pieces suggest.
            let is_frameless = piece.is_frameless_at(instruction.ip());
            let has_frame_somewhere = || self.instructions.iter().any(|each| !piece.is_frameless_at(each.ip()));
            let follows_epilogue = || {
                self.instructions[index.saturating_sub(4)..index].iter().any(|each| {
                    each.mnemonic() == Mnemonic::Pop
                        || each.mnemonic() == Mnemonic::Leave
                        || each.op0_register() == Register::RSP
                }) && has_frame_somewhere()
            };
            match instruction.flow_control() {
                FlowControl::Return => self.hooks[index].push(Hook::Return),
                // Without a frame, a `switch` looks like a tail call. Only a function of straight code has no table.
                FlowControl::IndirectBranch if is_frameless && is_computed_jump(instruction) => {
                    let is_straight = || !self.survey.has_target_inside(piece.range.clone());
                    if follows_epilogue() || is_straight() {
                        self.hooks[index].push(Hook::Jump)
                    } else {
                        are_all_marked = false
                    }
                }
                FlowControl::IndirectBranch | FlowControl::UnconditionalBranch if leaves && is_frameless => {
                    self.hooks[index].push(Hook::Jump)
                }
                FlowControl::ConditionalBranch if leaves && is_frameless => are_all_marked = false,
                _ => {}
            }
        }
        are_all_marked
    }

    /// Whether the instruction does the same at another address, once its distances are adjusted.
    fn is_movable(&self, index: usize) -> bool {
        let instruction = &self.instructions[index];
        // A tracer puts its breakpoint on a probe's one-byte nop.
        let is_probe = self.has_probes && instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 1;
        match instruction.flow_control() {
            FlowControl::Next => {
                !is_probe && !instruction.is_privileged() && instruction.memory_base() != Register::EIP
            }
            FlowControl::ConditionalBranch => instruction.is_jcc_short_or_near(),
            FlowControl::UnconditionalBranch => instruction.is_jmp_short_or_near(),
            FlowControl::IndirectBranch => instruction.is_jmp_near_indirect(),
            FlowControl::Return => instruction.mnemonic() == Mnemonic::Ret,
            _ => false,
        }
    }

    fn span(&self, run: &Range<usize>) -> Range<u64> {
        self.instructions[run.start].ip()..self.instructions[run.end - 1].next_ip()
    }

    /// The bytes that a jump may take: the run's, and the padding after it.
    fn room(&self, run: &Range<usize>) -> u64 {
        let span = self.span(run);
        self.survey.padding.get(&span.end).unwrap_or(&span.end) - span.start
    }

    /// Whether control enters the run at its start only, and goes straight through it.
    fn is_one_way(&self, run: &Range<usize>) -> bool {
        let span = self.span(run);
        span.end - span.start <= MAX_SPAN
            && !self.survey.has_target_inside(span)
            && self.instructions[run.start..run.end - 1].iter().all(falls_through)
    }

    fn can_move(&self, run: &Range<usize>) -> bool {
        run.end <= self.instructions.len() && run.clone().all(|index| self.is_movable(index)) && self.is_one_way(run)
    }

    /// The run for the entry, and the one with a moved call if the first has no room for a near jump.
    fn entry_site(&self, first: usize) -> Option<(Range<usize>, Option<Range<usize>>)> {
        let runs = || (first + 1..).map(|end| first..end).take_while(|run| self.can_move(run));
        if let Some(run) = runs().find(|run| self.room(run) >= NEAR_JUMP_SIZE) {
            return Some((run, None));
        }
        let call = runs().last().map_or(first, |run| run.end);
        let is_plain_call = |each: &Instruction| {
            each.is_call_near() || each.is_call_near_indirect() && each.memory_base() != Register::RSP
        };
        let with_call = Some(first..call + 1).filter(|run| {
            self.instructions.get(call).is_some_and(is_plain_call)
                && self.is_one_way(run)
                && self.room(run) >= NEAR_JUMP_SIZE
        });
        match runs().find(|run| self.room(run) >= SHORT_JUMP_SIZE) {
            Some(short) => Some((short, with_call)),
            None => Some((with_call?, None)),
        }
    }

    /// Adds a run that ends in the exit, or extends the one before to reach it.
    fn cover_exit(&self, exit: usize, runs: &mut Vec<Range<usize>>) -> bool {
        let earliest = runs.last().map_or(0, |run| run.end);
        let candidates = || (earliest..=exit).rev().map(|start| start..exit + 1).take_while(|run| self.can_move(run));
        let extended = runs.last().map(|run| run.start..exit + 1).filter(|run| self.can_move(run));
        match (candidates().find(|run| self.room(run) >= NEAR_JUMP_SIZE), extended) {
            (Some(run), _) => runs.push(run),
            (None, Some(extended)) => *runs.last_mut().expect("it was extended") = extended,
            (None, None) => {
                return candidates().find(|run| self.room(run) >= SHORT_JUMP_SIZE).map(|run| runs.push(run)).is_some();
            }
        }
        true
    }

    fn site(&self, run: Range<usize>) -> Site {
        let jump_address = (self.room(&run) >= NEAR_JUMP_SIZE).then(|| self.span(&run).start);
        Site { moved: run.map(|index| (self.instructions[index], self.hooks[index].clone())).collect(), jump_address }
    }
}

/// Shares the padding among the short jumps, entries first, and drops what still has no room.
pub fn finish(drafts: &mut [Result<Draft, Fate>], survey: &Survey) {
    let mut free = survey.padding.clone();
    for site in drafts.iter().flatten().flat_map(|draft| &draft.sites) {
        let (span, size) = (site.span(), if site.jump_address.is_some() { NEAR_JUMP_SIZE } else { SHORT_JUMP_SIZE });
        if span.start + size > span.end
            && let Some(end) = free.remove(&span.end)
        {
            free.insert(span.start + size, end);
        }
    }
    for outcome in drafts.iter_mut() {
        let Ok(draft) = outcome else { continue };
        if !place_jump(&mut draft.sites[0], &mut free) {
            match draft
                .with_moved_call
                .take()
                .filter(|site| draft.sites.get(1).is_none_or(|next| !site.span().contains(&next.span().start)))
            {
                Some(site) => draft.sites[0] = site,
                None => *outcome = Err(Fate::NoRoomAtEntry),
            }
        }
    }
    for draft in drafts.iter_mut().flatten() {
        let count = draft.sites.len();
        draft.sites.retain_mut(|site| place_jump(site, &mut free));
        draft.has_every_exit &= draft.sites.len() == count;
    }
}

fn place_jump(site: &mut Site, free: &mut BTreeMap<u64, u64>) -> bool {
    let after = site.span().start + SHORT_JUMP_SIZE;
    let mut nearby = free.range(after.saturating_sub(128)..after + 128).map(|(&start, &end)| (start, end));
    if site.jump_address.is_none()
        && let Some((start, end)) = nearby.find(|&(start, end)| start + NEAR_JUMP_SIZE <= end)
    {
        free.remove(&start);
        free.insert(start + NEAR_JUMP_SIZE, end);
        site.jump_address = Some(start);
    }
    site.jump_address.is_some()
}
