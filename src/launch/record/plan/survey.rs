//! One pass over a whole module, for every address that control can reach other than from the instruction before.
//!
//! A jump may cover such an address only with its first byte. Taking too many addresses for targets merely costs
//! patches, so whatever looks like one counts.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::Elf;
use iced_x86::{FlowControl, Instruction, Mnemonic};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::address_set::AddressSet;
use super::code::{Code, direct_target, falls_through, is_call, is_computed_jump, is_filler};
use super::computed_jumps::{computed_targets, thunk_register};
use super::filters;
use super::unwind_info::{PRESERVED, Piece};
use crate::base::bytes::words;

pub struct Survey {
    /// Every address that control can reach other than by falling through.
    targets: AddressSet,
    /// The targets of direct calls, and the addresses that code or data refer to.
    named: AddressSet,
    /// The code addresses that an instruction takes or reads. Sorted.
    pointed_at: Vec<u64>,
    /// The jumps from one piece to another.
    pub crossings: Vec<Crossing>,
    /// The ends of the runs of padding that nothing can reach, by their starts.
    pub padding: BTreeMap<u64, u64>,
    /// For each piece, whether it decodes as whole instructions that its own jumps agree with.
    pub is_decodable: Vec<bool>,
    /// Each data address that an instruction refers to relative to RIP, with how it is used, sorted by address.
    pub references: Vec<(u64, Use)>,
    pub may_confine_itself: bool,
}

pub struct Crossing {
    pub from: usize,
    pub target: u64,
    pub is_plain_jump: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Called,
    /// Loaded into a register that survives calls, as for a call in a loop.
    Kept,
    Other,
}

#[derive(Default)]
struct Notes {
    targets: Vec<u64>,
    named: Vec<u64>,
    crossings: Vec<Crossing>,
    padding: Vec<Range<u64>>,
    references: Vec<(u64, Use)>,
    /// The code addresses that an instruction takes or reads relative to RIP.
    pointed_at: Vec<u64>,
    /// The code addresses that an instruction reads as data.
    read: Vec<u64>,
    /// The code addresses among the constants of a module that lies at a fixed address.
    constants: Vec<u64>,
    has_computed_jump: bool,
    is_decodable: bool,
    may_confine_itself: bool,
}

impl Survey {
    pub fn of(elf: &Elf, code: &Code, pieces: &[Piece]) -> Self {
        let (targets, named) = (AddressSet::for_code(code), AddressSet::for_code(code));
        let take_addresses = |mut notes: Notes| {
            targets.add(std::mem::take(&mut notes.targets));
            targets.add(notes.named.iter().copied());
            named.add(std::mem::take(&mut notes.named));
            notes
        };
        let described: Vec<Notes> =
            (0..pieces.len()).into_par_iter().map(|index| take_addresses(survey_piece(code, pieces, index))).collect();
        let mut pointed_at: Vec<u64> = described.iter().flat_map(|notes| notes.pointed_at.iter().copied()).collect();
        pointed_at.par_sort_unstable();
        // If code points into the middle of a piece that has no computed jump, the piece holds data, however well it
        // decodes.
        let holds_data = |(notes, piece): (&Notes, &Piece)| {
            let next = pointed_at.get(pointed_at.partition_point(|&address| address <= piece.range.start));
            !notes.has_computed_jump && next.is_some_and(|&address| address < piece.range.end)
        };
        let read: FxHashSet<u64> = described.iter().flat_map(|notes| notes.read.iter().copied()).collect();
        let is_plain_code = |(notes, piece): (&Notes, &Piece)| {
            notes.is_decodable && !holds_data((notes, piece)) && !read.contains(&piece.range.start)
        };
        let is_decodable = described.iter().zip(pieces).map(is_plain_code).collect();
        pointed_at.extend(described.iter().flat_map(|notes| &notes.constants));
        pointed_at.par_sort_unstable();
        let mut all = Notes::default();
        for notes in
            described.into_iter().chain(gaps(code, pieces).iter().map(|gap| take_addresses(survey_gap(code, gap))))
        {
            all.crossings.extend(notes.crossings);
            all.padding.extend(notes.padding);
            all.references.extend(notes.references);
            all.may_confine_itself |= notes.may_confine_itself;
        }
        for address in pointers_in_data(elf, code).filter(|&address| code.is_code(address)) {
            targets.add([address]);
            named.add([address]);
        }
        targets.add(pieces.iter().map(|piece| piece.range.start));
        all.references.sort_unstable();
        let Notes { crossings, references, may_confine_itself, .. } = all;
        let before_any_target = |run: &Range<u64>| (run.start, targets.first_in(run.clone()).unwrap_or(run.end));
        let padding = all.padding.iter().map(before_any_target).filter(|(start, end)| start < end).collect();
        Self { targets, named, pointed_at, crossings, padding, is_decodable, references, may_confine_itself }
    }

    /// Whether control can arrive after the first byte of `range`, even in the middle of an instruction.
    pub fn has_target_inside(&self, range: Range<u64>) -> bool {
        self.targets.first_in(range.start + 1..range.end).is_some()
    }

    pub fn is_target(&self, address: u64) -> bool {
        self.targets.contains(address)
    }

    pub fn is_pointed_at(&self, address: u64) -> bool {
        self.pointed_at.binary_search(&address).is_ok()
    }

    pub fn is_named(&self, address: u64) -> bool {
        self.named.contains(address)
    }
}

/// The exported symbols, and the pointers in tables such as those of virtual functions and computed gotos.
fn pointers_in_data<'a>(elf: &'a Elf, code: &'a Code) -> impl Iterator<Item = u64> + 'a {
    let symbols = elf.dynsyms.iter().map(|symbol| symbol.st_value);
    let relocated = elf.dynrelas.iter().chain(elf.pltrelocs.iter()).map(|relocation| {
        let symbol = elf.dynsyms.get(relocation.r_sym).map_or(0, |symbol| symbol.st_value);
        symbol.wrapping_add_signed(relocation.r_addend.unwrap_or(0))
    });
    // Packed relocations leave their addends in place, and old linkers put constants in the segment of the code.
    let has_words_in_place = code.is_at_fixed_address || code.section(".relr.dyn").is_some();
    let data = code.ranges().filter(|(_, is_code)| !is_code).map(|(range, _)| range).chain(code.section(".rodata"));
    let in_place = data
        .filter(move |_| has_words_in_place)
        .flat_map(|range| words(code.bytes_in(&(range.start.next_multiple_of(8)..range.end)).unwrap_or_default()));
    symbols.chain(relocated).chain(in_place).chain([elf.entry])
}

/// The code that no unwind information describes, and that is not the padding after a piece.
fn gaps(code: &Code, pieces: &[Piece]) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for (segment, _) in code.ranges().filter(|(_, is_code)| *is_code) {
        let mut start = segment.start;
        for piece in pieces.iter().filter(|piece| segment.contains(&piece.range.start)) {
            gaps.push(start..piece.range.start);
            start = start.max(piece.range.end);
        }
        gaps.push(start..segment.end);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

fn survey_gap(code: &Code, gap: &Range<u64>) -> Notes {
    let mut notes = Notes::default();
    code.decoder(gap).into_iter().for_each(|instruction| notes.note(code, &instruction));
    notes
}

fn survey_piece(code: &Code, pieces: &[Piece], index: usize) -> Notes {
    let (piece, mut notes) = (&pieces[index], Notes::default());
    let instructions: Vec<Instruction> = code.decoder(&piece.range).into_iter().collect();
    let is_boundary = |address: u64| instructions.binary_search_by_key(&address, Instruction::ip).is_ok();
    notes.is_decodable = piece.landing_pads.is_some();
    for instruction in &instructions {
        notes.note(code, instruction);
        notes.is_decodable &= !instruction.is_invalid();
        let Some(target) = direct_target(instruction) else { continue };
        if piece.range.contains(&target) {
            // A call of its own middle plays tricks with the return address, as a retpoline does.
            notes.is_decodable &= is_boundary(target) && (!is_call(instruction) || target == piece.range.start);
        } else if !is_call(instruction) {
            let is_plain_jump = instruction.flow_control() == FlowControl::UnconditionalBranch;
            notes.crossings.push(Crossing { from: index, target, is_plain_jump });
        }
    }
    notes.targets.extend(piece.landing_pads.iter().flatten());
    notes.has_computed_jump =
        instructions.iter().any(|each| is_computed_jump(each) || thunk_register(code, each).is_some());
    if notes.has_computed_jump {
        notes.targets.extend(computed_targets(code, piece, &instructions));
    }
    notes.may_confine_itself = filters::may_install(&instructions);
    if notes.is_decodable {
        let next = pieces.get(index + 1).map_or(piece.range.end.next_multiple_of(16), |next| next.range.start);
        let after = code.decoder(&(piece.range.end..next)).into_iter().take_while(is_filler);
        // A function that ends in a call with its frame still up does not expect that call to return.
        let never_returns = |each: &Instruction| {
            is_call(each) && each.next_ip() == piece.range.end && !piece.is_frameless_at(each.ip())
        };
        notes.padding = padding_in(instructions.iter().copied().chain(after), never_returns);
    }
    notes
}

fn padding_in(
    instructions: impl Iterator<Item = Instruction>,
    never_returns: impl Fn(&Instruction) -> bool,
) -> Vec<Range<u64>> {
    let (mut runs, mut is_dead) = (Vec::<Range<u64>>::new(), false);
    for instruction in instructions {
        match runs.last_mut() {
            _ if !is_dead || !is_filler(&instruction) => {
                is_dead = !falls_through(&instruction) || never_returns(&instruction)
            }
            Some(run) if run.end == instruction.ip() => run.end = instruction.next_ip(),
            _ => runs.push(instruction.ip()..instruction.next_ip()),
        }
    }
    runs
}

impl Notes {
    fn note(&mut self, code: &Code, instruction: &Instruction) {
        match direct_target(instruction) {
            Some(target) if is_call(instruction) => self.named.push(target),
            target => self.targets.extend(target),
        }
        if instruction.mnemonic() == Mnemonic::Endbr64 {
            self.targets.push(instruction.ip());
        }
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            let is_kept = PRESERVED.contains(&instruction.op0_register());
            match instruction.mnemonic() {
                _ if code.is_code(address) => {
                    self.named.push(address);
                    self.pointed_at.push(address);
                    if instruction.mnemonic() != Mnemonic::Lea {
                        self.read.push(address);
                    }
                }
                Mnemonic::Call | Mnemonic::Jmp => self.references.push((address, Use::Called)),
                Mnemonic::Mov if is_kept => self.references.push((address, Use::Kept)),
                _ => self.references.push((address, Use::Other)),
            }
        }
        if code.is_at_fixed_address && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Push) {
            let constants = (0..instruction.op_count()).filter_map(|operand| instruction.try_immediate(operand).ok());
            for constant in constants.filter(|&constant| code.is_code(constant)) {
                self.named.push(constant);
                self.constants.push(constant);
            }
        }
    }
}
