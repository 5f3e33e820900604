//! Puts pieces together into functions. A compiler moves a function's unlikely code to a `.cold` part, which has
//! unwind information of its own and, in a stripped module, no name to tell it by.

use goblin::elf::Elf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::{Crossing, Survey};
use super::unwind_info::Piece;

pub struct Function<'a> {
    /// The piece with the entry comes first.
    pub pieces: Vec<&'a Piece>,
    pub is_decodable: bool,
}

impl Function<'_> {
    pub fn entry(&self) -> u64 {
        self.pieces[0].range.start
    }
}

/// Where the symbol table, if there is one, says that a whole function starts.
fn listed_entries(elf: &Elf) -> FxHashSet<u64> {
    let is_part = |name: &str| [".cold", ".__part.", ".eh"].iter().any(|suffix| name.contains(suffix));
    let is_whole =
        |symbol: &goblin::elf::Sym| symbol.is_function() && !elf.strtab.get_at(symbol.st_name).is_none_or(is_part);
    elf.syms.iter().filter(is_whole).map(|symbol| symbol.st_value).collect()
}

pub fn functions<'a>(elf: &Elf, pieces: &'a [Piece], survey: &Survey) -> Vec<Function<'a>> {
    let piece_at = |address: u64| {
        let index = pieces.partition_point(|piece| piece.range.start <= address).checked_sub(1)?;
        pieces[index].range.contains(&address).then_some(index)
    };
    let crossings: Vec<_> =
        survey.crossings.iter().filter_map(|crossing| Some((crossing, piece_at(crossing.target)?))).collect();
    let mut is_part: Vec<bool> = pieces.iter().map(|piece| !piece.is_frameless_at(piece.range.start)).collect();
    // clang reaches whole functions by conditional jumps too. A part has one parent, and no function's name.
    let (mut entries, mut first_jumpers) = (listed_entries(elf), FxHashMap::default());
    let has_second_jumper =
        |crossing: &&Crossing| *first_jumpers.entry(crossing.target).or_insert(crossing.from) != crossing.from;
    entries.extend(survey.crossings.iter().filter(has_second_jumper).map(|crossing| crossing.target));
    let is_entry = |address: u64| survey.is_named(address) || entries.contains(&address);
    // The part of a function that has no frame starts as a function does. But nothing calls it, and it is reached
    // by a conditional jump, or jumps back into the middle of its function.
    for &(crossing, to) in &crossings {
        let is_to_start = crossing.target == pieces[to].range.start;
        let is_nameless = |index: usize| !is_entry(pieces[index].range.start);
        if is_to_start {
            is_part[to] |= !crossing.is_plain_jump && is_nameless(to);
        } else if !is_part[to] && crossing.from < to && is_nameless(crossing.from) {
            is_part[crossing.from] = true;
        }
    }
    let mut parents: Vec<Option<usize>> = vec![None; pieces.len()];
    for &(crossing, to) in &crossings {
        match (is_part[crossing.from], is_part[to]) {
            (false, true) => parents[to] = Some(crossing.from),
            (true, false) if crossing.target != pieces[to].range.start => {
                parents[crossing.from] = parents[crossing.from].or(Some(to))
            }
            _ => {}
        }
    }
    let whole = |(index, piece): (usize, &'a Piece)| {
        (!is_part[index]).then(|| Function { pieces: vec![piece], is_decodable: survey.is_decodable[index] })
    };
    let mut functions: Vec<Option<Function>> = pieces.iter().enumerate().map(whole).collect();
    for (index, parent) in parents.into_iter().enumerate() {
        if let Some(function) = parent.and_then(|parent| functions[parent].as_mut()) {
            function.pieces.push(&pieces[index]);
            function.is_decodable &= survey.is_decodable[index];
        }
    }
    functions.into_iter().flatten().collect()
}
