//! Puts pieces together into functions. A compiler moves a function's unlikely code to a `.cold` part, which has
//! unwind information of its own and, in a stripped module, no name to tell it by.

use super::survey::Survey;
use super::unwind_info::Piece;

pub struct Function<'a> {
    /// The piece with the entry comes first.
    pub pieces: Vec<&'a Piece>,
    pub is_decodable: bool,
}

pub fn functions<'a>(pieces: &'a [Piece], survey: &Survey) -> Vec<Function<'a>> {
    let piece_at = |address: u64| {
        let index = pieces.partition_point(|piece| piece.range.start <= address).checked_sub(1)?;
        pieces[index].range.contains(&address).then_some(index)
    };
    let crossings: Vec<_> =
        survey.crossings.iter().filter_map(|crossing| Some((crossing, piece_at(crossing.target)?))).collect();
    let mut is_part: Vec<bool> = pieces.iter().map(|piece| !piece.is_frameless_at(piece.range.start)).collect();
    // The part of a function that has no frame starts as a function does. But nothing calls it, and it is reached
    // by a conditional jump, or jumps back into the middle of its function.
    for &(crossing, to) in &crossings {
        let is_to_start = crossing.target == pieces[to].range.start;
        let suspect =
            if is_to_start { (!crossing.is_plain_jump).then_some(to) } else { (!is_part[to]).then_some(crossing.from) };
        suspect
            .filter(|&index| !survey.is_named(pieces[index].range.start) && (is_to_start || index < to))
            .into_iter()
            .for_each(|index| is_part[index] = true);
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
