//! Decides which frame of the final stack belongs to which open call. It changes neither.

use rustc_hash::FxHashSet;

use super::align::{Anchor, align};
use super::frames::JoinableFrame;
use crate::model::capture::Shadow;
use crate::model::names::Names;
use crate::model::timeline::FunctionId;

/// What is known of an open call whose frame is sought.
#[derive(Clone, Copy)]
pub struct Sought {
    pub function: FunctionId,
    /// `None` if the recorder keeps no depths, or the call is deeper than it can count.
    pub depth: Option<u16>,
    pub frame_address: Option<u64>,
    /// It made a tail call, and so has no frame any more.
    pub has_jumped: bool,
}

/// Frames are given by their index in the stack, where the innermost is 0.
pub struct Matching {
    /// The frame of each open call, if it has one.
    pub frame_of_call: Vec<Option<usize>>,
    /// The frames of traced functions whose entry the ring has lost, outermost first.
    pub frames_without_entry: Vec<usize>,
}

pub struct Matcher<'a> {
    pub frames: &'a [JoinableFrame],
    pub names: &'a Names,
    pub shadow: Option<&'a Shadow>,
    /// Whether the unwinder reached the outermost frame.
    pub stack_is_whole: bool,
    /// Whether the ring has wrapped or has a gap, so that a running call may lack its entry.
    pub has_lost_entries: bool,
    /// Whether every function has events, and not only those that were built or patched to log them.
    pub traces_everything: bool,
}

impl Matcher<'_> {
    /// Pairs the open calls, which come outermost first, with the stack's frames.
    pub fn run(&self, calls: &[Sought]) -> Matching {
        let outermost_first: Vec<usize> = (0..self.frames.len()).rev().collect();
        // The outermost call is known if a shadow stack kept it, or the ring lost nothing.
        let knows_outermost = self.stack_is_whole && (self.shadow.is_some() || !self.has_lost_entries);
        if let Some(shadow) = self.shadow.filter(|shadow| shadow.excess > 0 && knows_outermost) {
            return self.beyond_shadow_stack(calls, &outermost_first, shadow.excess as usize);
        }
        let anchor = if knows_outermost { Anchor::Outermost } else { Anchor::Innermost };
        let frame_of_call = self.pair(calls, &outermost_first, anchor);

        // Without a shadow stack, traced frames outside the outermost known call are calls whose entries were lost.
        let outermost_match = frame_of_call.iter().flatten().next();
        let outer = outermost_first.iter().take_while(|&frame| Some(frame) != outermost_match);
        let frames_without_entry = match self.shadow {
            None if self.has_lost_entries => outer.copied().filter(|&frame| self.is_traced(frame)).collect(),
            _ => Vec::new(),
        };
        Matching { frame_of_call, frames_without_entry }
    }

    /// For a thread that went `excess` calls deeper than its shadow stack reaches:
    ///
    /// ```text
    /// outermost  | on the shadow stack | known only by their number | entered within the ring |  innermost
    /// ```
    fn beyond_shadow_stack(&self, calls: &[Sought], outermost_first: &[usize], excess: usize) -> Matching {
        let frames_inside =
            |frame: Option<&usize>| &outermost_first[frame.map_or(0, |frame| self.frames.len() - frame)..];
        let (on_shadow_stack, in_ring) = calls.split_at(calls.partition_point(|call| call.depth.is_some()));
        let mut frame_of_call = self.pair(on_shadow_stack, outermost_first, Anchor::Outermost);
        let last_on_shadow_stack = frame_of_call.iter().flatten().last().copied();

        let lost = if self.has_lost_entries { excess.saturating_sub(in_ring.len()) } else { 0 };
        let deeper = frames_inside(last_on_shadow_stack.as_ref()).iter().copied();
        let frames_without_entry: Vec<usize> = deeper.filter(|&frame| self.is_traced(frame)).take(lost).collect();

        let deepest = frames_inside(frames_without_entry.last().or(last_on_shadow_stack.as_ref()));
        frame_of_call.extend(self.pair(in_ring, deepest, Anchor::Outermost));
        Matching { frame_of_call, frames_without_entry }
    }

    fn is_traced(&self, frame: usize) -> bool {
        let frame = &self.frames[frame];
        let logs = |id| self.traces_everything && !frame.is_signal || self.names.properties_of(id).is_instrumented;
        !frame.is_inlined && frame.function.is_some_and(logs)
    }

    /// Inlined frames take part only if that pairs more calls, since most inlined functions log nothing.
    fn pair(&self, calls: &[Sought], candidates: &[usize], anchor: Anchor) -> Vec<Option<usize>> {
        let unpaired = |frame_of_call: &[Option<usize>]| frame_of_call.iter().filter(|frame| frame.is_none()).count();
        let real_frames = candidates.iter().copied().filter(|&frame| !self.frames[frame].is_inlined);
        let plain = self.pair_in_order(calls, real_frames, anchor);
        if unpaired(&plain) == 0 {
            return plain;
        }
        let with_inlined = self.pair_in_order(calls, candidates.iter().copied(), anchor);
        if unpaired(&with_inlined) < unpaired(&plain) { with_inlined } else { plain }
    }

    fn pair_in_order(
        &self,
        calls: &[Sought],
        candidates: impl Iterator<Item = usize>,
        anchor: Anchor,
    ) -> Vec<Option<usize>> {
        let called: FxHashSet<FunctionId> = calls.iter().map(|call| call.function).collect();
        let may_fit =
            |frame: &JoinableFrame| self.is_nameless(frame) || frame.function.is_some_and(|id| called.contains(&id));
        let candidates: Vec<usize> = candidates.filter(|&frame| may_fit(&self.frames[frame])).collect();
        let fits = |call: usize, candidate: usize| self.fits(&calls[call], &self.frames[candidates[candidate]]);
        let aligned = align(calls.len(), candidates.len(), anchor, &fits);
        aligned.into_iter().map(|candidate| Some(candidates[candidate?])).collect()
    }

    /// The frame address decides where both sides have one. It also pairs a call with a frame in stripped code.
    fn fits(&self, call: &Sought, frame: &JoinableFrame) -> bool {
        match call.frame_address.and_then(|address| frame.holds(address)) {
            Some(holds) => holds && (frame.function == Some(call.function) || self.is_nameless(frame)),
            None => frame.function == Some(call.function) && !call.has_jumped,
        }
    }

    fn is_nameless(&self, frame: &JoinableFrame) -> bool {
        frame.function.is_some_and(|id| !self.names.properties_of(id).has_symbol)
    }
}
