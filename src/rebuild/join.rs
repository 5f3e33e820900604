//! Joins a thread's open calls with its final stack. The stack gives frames, never times.
//!
//! | Case | Open call | Frame | Result |
//! |---|---|---|---|
//! | Traced function, or its `.cold` part | yes | yes | The frame gets the call's start |
//! | Recursion | many | many | Paired by frame address, or else in order from the anchored end |
//! | Untraced function, signal frame | no | yes | The frame has no start |
//! | Inlined, then instrumented | no | inlined | The frame has no start |
//! | Instrumented, then inlined | yes | inlined | Paired by name, if plain frames leave calls over |
//! | Tail call | yes | no | The call stays open |
//! | Entry overwritten | no | instrumented | A call is restored, with an unknown start |
//! | Smashed or unreadable stack | yes | stack ends | The call stays open |
//! | Left by an unrecorded jump | yes | no | The call is unwound, and a diagnostic says so |

use rustc_hash::FxHashSet;

use super::align::{Anchor, align};
use super::frames::JoinableFrame;
use super::jumps::end_abandoned;
use super::replay::Replay;
use crate::model::capture::Shadow;
use crate::model::facts::StackEnd;
use crate::model::timeline::{Call, End, FunctionId, Stack, Start};

/// An open call, wherever it is kept.
#[derive(Clone, Copy)]
struct Candidate {
    home: Home,
    function: FunctionId,
    depth: Option<u16>,
    frame_address: Option<u64>,
    has_jumped: bool,
}

#[derive(Clone, Copy)]
enum Home {
    Ring(usize),
    Inferred(usize),
}

pub struct Join<'a, 'b> {
    replay: &'a mut Replay<'b>,
    /// Outermost first.
    open: Vec<Candidate>,
}

impl<'a, 'b> Join<'a, 'b> {
    /// Adds the calls that only the shadow stack knows.
    pub fn new(replay: &'a mut Replay<'b>) -> Self {
        let mut open = Vec::new();
        let adopted: Vec<_> = replay.shadow_only().map(|(shadow, call)| (*shadow, call)).collect();
        for (shadow, call) in adopted {
            let (home, depth) = (Home::Inferred(replay.inferred.len()), Some(shadow.depth));
            open.push(Candidate {
                home,
                function: call.function,
                depth,
                frame_address: Some(shadow.frame_address),
                has_jumped: false,
            });
            replay.inferred.push(call);
        }
        open.extend(replay.open.iter().map(|each| Candidate {
            home: Home::Ring(each.index),
            function: each.function,
            depth: each.depth,
            frame_address: each.frame_address,
            has_jumped: each.has_jumped,
        }));
        open.sort_by_key(|each| each.depth.unwrap_or(u16::MAX));
        Self { replay, open }
    }

    fn call(&mut self, candidate: Candidate) -> &mut Call {
        match candidate.home {
            Home::Ring(index) => &mut self.replay.calls[index],
            Home::Inferred(index) => &mut self.replay.inferred[index],
        }
    }

    /// The thread is gone, so nothing is open.
    pub fn with_exit(mut self) {
        let end = self.replay.last_event.map_or(0, |time| time + 1);
        for candidate in std::mem::take(&mut self.open) {
            let call = self.call(candidate);
            (call.end, call.ended) = (end.max(call.start + 1), End::Lost);
        }
    }

    /// `joinable` has one entry for each frame. Returns the functions of the calls that are not on the stack.
    pub fn with_stack(
        mut self,
        stack: &mut Stack,
        joinable: &[JoinableFrame],
        shadow: Option<&Shadow>,
    ) -> Vec<FunctionId> {
        let frames: Vec<usize> = (0..joinable.len()).rev().collect();
        let has_lost_entries = self.replay.floor.1 != Start::Unrecorded;
        let counted = self.open.partition_point(|each| each.depth.is_some());
        let is_instrumented = |frame: &usize| {
            !joinable[*frame].is_inlined
                && joinable[*frame].function.is_some_and(|id| self.replay.names.properties_of(id).is_instrumented)
        };

        let anchor = if stack.end == StackEnd::Outermost && (shadow.is_some() || !has_lost_entries) {
            Anchor::Outermost
        } else {
            Anchor::Innermost
        };
        let (matches, restored): (Vec<_>, Vec<usize>) = match shadow {
            // Between the shadow stack and the ring lie calls of which only the number is known.
            Some(shadow) if shadow.excess > 0 && anchor == Anchor::Outermost => {
                let mut matches = self.pair(&self.open[..counted], &frames, joinable, anchor);
                let inner = |than: Option<&usize>| &frames[than.map_or(0, |frame| frames.len() - frame)..];
                let missing =
                    (shadow.excess as usize).saturating_sub(self.open.len() - counted) * usize::from(has_lost_entries);
                let deeper = inner(matches.iter().flatten().last());
                let restored: Vec<usize> = deeper.iter().copied().filter(is_instrumented).take(missing).collect();
                let rest = if restored.is_empty() { deeper } else { inner(restored.last()) };
                matches.extend(self.pair(&self.open[counted..], rest, joinable, anchor));
                (matches, restored)
            }
            _ => {
                let matches = self.pair(&self.open, &frames, joinable, anchor);
                let outermost_match = matches.iter().flatten().next().copied();
                let may_restore = shadow.is_none() && has_lost_entries;
                let outer = frames.iter().copied().take_while(|&frame| may_restore && Some(frame) != outermost_match);
                (matches, outer.filter(is_instrumented).collect())
            }
        };

        let (floor, started) = self.replay.floor;
        for &frame in &restored {
            stack.frames[frame].running = Some((floor, started));
            self.replay.inferred.extend(joinable[frame].function.map(|function| Call::open(function, floor, started)));
        }
        for (candidate, frame) in self.open.clone().into_iter().zip(&matches) {
            if let Some(frame) = *frame {
                let call = self.call(candidate);
                stack.frames[frame].running = Some((call.start, call.started));
            }
        }
        let caller = restored.last().and_then(|&frame| joinable[frame].function);
        self.end_absent_calls(
            &matches,
            caller,
            stack.end == StackEnd::Outermost && joinable.iter().all(|each| each.is_sure),
        )
    }

    fn pair(
        &self,
        calls: &[Candidate],
        frames: &[usize],
        joinable: &[JoinableFrame],
        anchor: Anchor,
    ) -> Vec<Option<usize>> {
        let wanted: FxHashSet<FunctionId> = calls.iter().map(|call| call.function).collect();
        let is_nameless =
            |frame: &JoinableFrame| frame.function.is_some_and(|id| !self.replay.names.properties_of(id).has_symbol);
        let attempt = |with_inlined: bool| {
            let is_relevant = |frame: &JoinableFrame| {
                (with_inlined || !frame.is_inlined)
                    && (is_nameless(frame) || frame.function.is_some_and(|id| wanted.contains(&id)))
            };
            let frames: Vec<usize> = frames.iter().copied().filter(|&frame| is_relevant(&joinable[frame])).collect();
            let fits = |call: usize, frame: usize| {
                let (call, frame) = (&calls[call], &joinable[frames[frame]]);
                match call.frame_address.and_then(|address| frame.holds(address)) {
                    Some(holds) => holds && (frame.function == Some(call.function) || is_nameless(frame)),
                    None => frame.function == Some(call.function) && !call.has_jumped,
                }
            };
            align(calls.len(), frames.len(), anchor, &fits)
                .into_iter()
                .map(|frame| frame.map(|frame| frames[frame]))
                .collect::<Vec<_>>()
        };
        let unpaired = |matches: &[Option<usize>]| matches.iter().filter(|frame| frame.is_none()).count();
        let plain = attempt(false);
        match (unpaired(&plain) > 0).then(|| attempt(true)) {
            Some(inlined) if unpaired(&inlined) < unpaired(&plain) => inlined,
            _ => plain,
        }
    }

    /// Only a whole, sure stack can prove that a call is over.
    fn end_absent_calls(
        &mut self,
        matches: &[Option<usize>],
        mut survivor: Option<FunctionId>,
        is_proof: bool,
    ) -> Vec<FunctionId> {
        let mut is_alive = vec![!is_proof; self.open.len()];
        for (index, each) in self.open.iter().enumerate().rev() {
            let jumped_to_live = each.has_jumped && is_alive.get(index + 1) == Some(&true);
            is_alive[index] |= matches[index].is_some()
                || jumped_to_live
                || !self.replay.names.properties_of(each.function).has_extent;
        }
        let mut absent = Vec::new();
        let mut position = 0;
        for run in is_alive.chunk_by(|a, b| a == b) {
            let calls = self.open[position..][..run.len()].to_vec();
            position += run.len();
            if run[0] {
                survivor = calls.last().map(|call| call.function);
                continue;
            }
            let noticed = self.open.get(position).copied().map_or(0, |next| self.call(next).start);
            let mut in_ring = Vec::new();
            for candidate in &calls {
                let call = self.call(*candidate);
                (call.end, call.ended) = (noticed.max(call.start + 1), End::Unwound);
                in_ring.extend(if let Home::Ring(index) = candidate.home { Some(index) } else { None });
            }
            end_abandoned(&mut self.replay.calls, &in_ring, survivor, noticed, &self.replay.clues, self.replay.names);
            absent.extend(calls.iter().map(|call| call.function));
        }
        absent
    }
}
