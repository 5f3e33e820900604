//! Lists, for a function's entry and each exit, the runs of instructions that a jump could replace.
//!
//! A near jump takes five bytes, for which the padding after an exit counts too. Where there are only two, a short
//! jump leads to a near one in padding close by. No run has a place inside it where control can arrive, or where a
//! debugger or a uprobe would put its breakpoint, since that byte is part of the jump.
//!
//! A stripped module's lines may turn up later in a debug file, so there a jump replaces a single instruction. A
//! function's first instruction is moved only if it may fault or nothing else has room.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::code::{Code, direct_target, falls_through, is_call, is_computed_jump};
use super::debug_info::DebugInfo;
use super::hook_points::{self, Point, sets_frame_pointer};
use super::pieces::Function;
use super::survey::Survey;
use super::unwind_info::Piece;

pub const NEAR_JUMP_SIZE: u64 = 5;
pub const SHORT_JUMP_SIZE: u64 = 2;
/// Keeps a trampoline's two copies less than 256 bytes apart.
const MAX_SPAN: u64 = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Passage {
    /// `may_loop` says that a loop in the function jumps back to its entry.
    Entry {
        may_loop: bool,
    },
    Return,
    /// The target is 0 for a jump through a register or memory.
    TailCall {
        target: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Hook {
    pub passage: Passage,
    pub point: Point,
    /// The instruction that comes next.
    pub address: u64,
}

/// One way to run a hook, which is before, among or after the instructions that move.
#[derive(Clone)]
pub struct Candidate {
    pub span: Range<u64>,
    pub hook: Hook,
    pub needs_short_jump: bool,
    /// Whether the trampoline goes on after the last instruction, so that a hook can follow it.
    pub runs_on: bool,
    moves_call: bool,
}

pub struct Exit {
    /// Each hook that would serve, for where a site is there already.
    pub hooks: Vec<Hook>,
    pub candidates: Vec<Candidate>,
}

/// A function's candidates. In each list the best comes first.
pub struct Choices {
    pub entry: u64,
    pub at_entry: Vec<Candidate>,
    pub exits: Vec<Exit>,
    /// Whether it may leave in a way that no hook can follow.
    pub has_other_exit: bool,
}

/// One piece's instructions, with what is known of them.
struct Listing<'a> {
    piece: &'a Piece,
    instructions: Vec<Instruction>,
    /// Where a breakpoint on the function lands, or a uprobe on it resumes.
    function_stops: Vec<u64>,
    survey: &'a Survey,
    debug_info: &'a DebugInfo,
    has_probes: bool,
}

pub fn choices(function: &Function, code: &Code, survey: &Survey, debug_info: &DebugInfo) -> Choices {
    let has_probes = code.section(".note.stapsdt").is_some();
    let mut listings = Vec::new();
    for &piece in &function.pieces {
        let instructions = code.decoder(&piece.range).into_iter().collect();
        listings.push(Listing { piece, instructions, function_stops: Vec::new(), survey, debug_info, has_probes });
    }
    listings[0].note_function_stops();

    // An indirect call must still land on the endbr64.
    let first = usize::from(listings[0].instructions[0].mnemonic() == Mnemonic::Endbr64);
    let mut choices =
        Choices { entry: function.entry(), at_entry: Vec::new(), exits: Vec::new(), has_other_exit: false };
    let Some(first_instruction) = listings[0].instructions.get(first) else { return choices };
    let start = function.entry()..=first_instruction.ip();
    let jumps = listings.iter().flat_map(|listing| &listing.instructions).filter(|each| !is_call(each));
    let may_loop = jumps.filter_map(direct_target).any(|target| start.contains(&target));
    choices.at_entry = listings[0].entry_candidates(first, Passage::Entry { may_loop });
    for listing in &listings {
        listing.add_exits(function, &mut choices);
    }
    choices
}

impl Listing<'_> {
    fn note_function_stops(&mut self) {
        let first = &self.instructions[0];
        let prologue = self.instructions.iter().take(3).find(|each| sets_frame_pointer(each));
        let stops =
            [Some(first.next_ip()), prologue.map(Instruction::next_ip), self.debug_info.second_row_of(first.ip())];
        self.function_stops = stops.into_iter().flatten().collect();
    }

    fn entry_candidates(&self, first: usize, passage: Passage) -> Vec<Candidate> {
        let mut ranked = Vec::new();
        for point in hook_points::after_entry(&self.instructions, first, self.survey) {
            // gdb reads `push %rbp; mov %rsp, %rbp` from memory to learn where a function's arguments are in place.
            let hides_prologue = sets_frame_pointer(&self.instructions[point.index]);
            // Linux sets no uprobe on an instruction that differs from its file.
            let hides_entry = point.index == 0;
            let runs = (point.index + 1..=self.instructions.len()).map(|end| point.index..end);
            for candidate in self.shortest_of(runs, self.hook(passage, point)) {
                // A moved call is slow, since the CPU cannot predict its return.
                let rank =
                    (hides_prologue, point.is_late, hides_entry, candidate.moves_call, candidate.needs_short_jump);
                ranked.push((rank, candidate));
            }
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, candidate)| candidate).collect()
    }

    fn add_exits(&self, function: &Function, choices: &mut Choices) {
        for (index, instruction) in self.instructions.iter().enumerate() {
            let target = direct_target(instruction);
            let leaves = target.is_none_or(|target| !function.pieces.iter().any(|piece| piece.range.contains(&target)));
            // With its frame still up, a jump stays within the function, whatever the pieces suggest.
            let may_be_tail_call = || leaves && self.piece.is_frameless_at(instruction.ip());
            match instruction.flow_control() {
                FlowControl::Return => {
                    let points = hook_points::before_return(&self.instructions, index, self.survey);
                    choices.exits.push(self.exit(Passage::Return, &points));
                }
                FlowControl::IndirectBranch | FlowControl::UnconditionalBranch if may_be_tail_call() => {
                    if is_computed_jump(instruction) && self.may_be_switch(index) {
                        choices.has_other_exit = true;
                        continue;
                    }
                    let passage = Passage::TailCall { target: target.unwrap_or_default() };
                    choices.exits.push(self.exit(passage, &[Point::at(index)]));
                }
                FlowControl::ConditionalBranch if may_be_tail_call() => choices.has_other_exit = true,
                _ => {}
            }
        }
    }

    /// Without a frame, a `switch` looks like a tail call. A function of straight code has no table, and neither has a
    /// jump that follows an epilogue.
    fn may_be_switch(&self, jump: usize) -> bool {
        let is_of_epilogue = |each: &Instruction| {
            matches!(each.mnemonic(), Mnemonic::Pop | Mnemonic::Leave) || each.op0_register() == Register::RSP
        };
        let follows_epilogue = self.instructions[jump.saturating_sub(4)..jump].iter().any(is_of_epilogue)
            && self.instructions.iter().any(|each| !self.piece.is_frameless_at(each.ip()));
        !follows_epilogue && self.survey.has_target_inside(self.piece.range.clone())
    }

    fn exit(&self, passage: Passage, points: &[Point]) -> Exit {
        let hooks: Vec<Hook> = points.iter().map(|&point| self.hook(passage, point)).collect();
        let mut candidates = Vec::new();
        for &hook in &hooks {
            let index = hook.point.index;
            candidates.extend(self.shortest_of((index + 1..=self.instructions.len()).map(|end| index..end), hook));
            if index > 0 && falls_through(&self.instructions[index - 1]) && !self.survey.is_target(hook.address) {
                candidates.extend(self.shortest_of((0..index).rev().map(|start| start..index), hook));
            }
        }
        // A last statement may have room only together with the epilogue, though it must run before the hook.
        if let Some(&hook) = hooks.first() {
            let end = hook.point.index + 1;
            candidates.extend(self.shortest_of((0..hook.point.index).rev().map(|start| start..end), hook));
        }
        candidates.retain(|candidate| !candidate.moves_call);
        // Padding is scarce, and the short jumps of entries need it.
        let takes_padding = |candidate: &Candidate| candidate.span.end - candidate.span.start < NEAR_JUMP_SIZE;
        candidates.sort_by_key(|candidate| (candidate.needs_short_jump, takes_padding(candidate)));
        Exit { hooks, candidates }
    }

    fn hook(&self, passage: Passage, point: Point) -> Hook {
        Hook { passage, point, address: self.instructions[point.index].ip() }
    }

    /// Of ever longer `runs`, the first with room for a short jump and the first with room for a near one.
    fn shortest_of(&self, runs: impl Iterator<Item = Range<usize>>, hook: Hook) -> Vec<Candidate> {
        let mut found = Vec::new();
        for run in runs.take_while(|run| self.can_move(run)) {
            let span = self.span(&run);
            let room = self.survey.padding.get(&span.end).unwrap_or(&span.end) - span.start;
            let needs_short_jump = room < NEAR_JUMP_SIZE;
            if !needs_short_jump || room >= SHORT_JUMP_SIZE && found.is_empty() {
                let last = &self.instructions[run.end - 1];
                let (runs_on, moves_call) = (falls_through(last) && !is_call(last), is_call(last));
                found.push(Candidate { span, hook, needs_short_jump, runs_on, moves_call });
            }
            if !needs_short_jump {
                break;
            }
        }
        found
    }

    fn span(&self, run: &Range<usize>) -> Range<u64> {
        self.instructions[run.start].ip()..self.instructions[run.end - 1].next_ip()
    }

    fn can_move(&self, run: &Range<usize>) -> bool {
        let span = self.span(run);
        let Some((last, others)) = self.instructions[run.clone()].split_last() else { return false };
        if span.end - span.start > MAX_SPAN || self.survey.has_target_inside(span.clone()) {
            return false;
        }
        if !others.is_empty() && self.may_have_breakpoint_inside(&span) {
            return false;
        }
        others.iter().all(|each| self.is_movable(each) && falls_through(each))
            && (self.is_movable(last) || is_plain_call(last))
    }

    fn may_have_breakpoint_inside(&self, span: &Range<u64>) -> bool {
        self.debug_info.may_have_line_inside(span)
            || self.function_stops.iter().any(|&stop| span.start < stop && stop < span.end)
    }

    /// Whether the instruction does the same at another address, once its distances are adjusted.
    fn is_movable(&self, instruction: &Instruction) -> bool {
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
}

/// A call that can move, as a push of its return address and a jump.
fn is_plain_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect() && instruction.memory_base() != Register::RSP
}
