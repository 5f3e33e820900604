//! Matches two ordered sequences: the open calls and the frames of the final stack, both outermost first.

/// Beyond this many cells, the exact match gives way to a greedy one.
const MAX_TABLE: usize = 1 << 22;

/// The end at which the two sequences are known to agree. It settles which of a recursion's frames match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    Outermost,
    Innermost,
}

/// Gives each of `calls` calls the index of a frame that it fits, in order, so that as many as possible have one.
pub fn align(calls: usize, frames: usize, anchor: Anchor, fits: &dyn Fn(usize, usize) -> bool) -> Vec<Option<usize>> {
    if anchor == Anchor::Innermost {
        let mirrored =
            align(calls, frames, Anchor::Outermost, &|call, frame| fits(calls - 1 - call, frames - 1 - frame));
        return mirrored.into_iter().rev().map(|frame| frame.map(|frame| frames - 1 - frame)).collect();
    }
    let mut matches = vec![None; calls];
    let (mut call, mut frame) = (0, 0);
    while call < calls && frame < frames {
        if fits(call, frame) {
            matches[call] = Some(frame);
            (call, frame) = (call + 1, frame + 1);
        } else if (calls - call + 1).saturating_mul(frames - frame + 1) <= MAX_TABLE {
            for (skipped_calls, skipped_frames) in
                longest_match(calls - call, frames - frame, |i, j| fits(call + i, frame + j))
            {
                matches[call + skipped_calls] = Some(frame + skipped_frames);
            }
            break;
        } else if (frame..frames).take(64).any(|later| fits(call, later)) || frames - frame > calls - call {
            frame += 1;
        } else {
            call += 1;
        }
    }
    matches
}

/// The longest common subsequence.
fn longest_match(calls: usize, frames: usize, fits: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
    let at = |call: usize, frame: usize| call * (frames + 1) + frame;
    let mut lengths = vec![0u16; at(calls, frames) + 1];
    for call in (0..calls).rev() {
        for frame in (0..frames).rev() {
            lengths[at(call, frame)] = match fits(call, frame) {
                true => lengths[at(call + 1, frame + 1)] + 1,
                false => lengths[at(call + 1, frame)].max(lengths[at(call, frame + 1)]),
            };
        }
    }
    let mut pairs = Vec::new();
    let (mut call, mut frame) = (0, 0);
    while call < calls && frame < frames {
        if fits(call, frame) {
            pairs.push((call, frame));
            (call, frame) = (call + 1, frame + 1);
        } else if lengths[at(call + 1, frame)] > lengths[at(call, frame + 1)] {
            call += 1;
        } else {
            frame += 1;
        }
    }
    pairs
}
