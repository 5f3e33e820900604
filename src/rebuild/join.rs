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
//! | Smashed or unreadable stack | yes | stack ends | The call stays open, and `ring_frames` gives it a frame |
//! | Left by an unrecorded jump | yes | no | The call is unwound, and a diagnostic says so |
//! | Returned by a silent exit, or while switched off | yes | no | The call's end is unseen, and `bounds` cuts it back |
//! | Switched off since its entry | yes | yes | The frame may be a later call's, and has no start |

use super::frames::JoinableFrame;
use super::jumps::end_abandoned;
use super::matching::{Matcher, Matching, Sought};
use super::replay::Replay;
use super::unseen::Unseen;
use crate::model::capture::Shadow;
use crate::model::facts::StackEnd;
use crate::model::timeline::{Call, End, FunctionId, Nanos, Stack, Start};

/// Which of the replay's lists holds an open call, and where.
#[derive(Clone, Copy)]
enum Home {
    Ring(usize),
    Inferred(usize),
}

pub struct Join<'a, 'b> {
    replay: &'a mut Replay<'b>,
    unseen: &'a Unseen,
    /// The calls that were open at the end, outermost first.
    open: Vec<Sought>,
    /// Where each of `open` is kept, at the same index.
    homes: Vec<Home>,
}

impl<'a, 'b> Join<'a, 'b> {
    /// Gathers the open calls, and adds to the replay those that only the shadow stack knows.
    pub fn new(replay: &'a mut Replay<'b>, unseen: &'a Unseen) -> Self {
        let mut open = Vec::new();
        for (shadow, call) in replay.shadow_only() {
            let (depth, frame_address) = (Some(shadow.depth), Some(shadow.frame_address));
            let sought = Sought { function: call.function, depth, frame_address, has_jumped: false };
            open.push((sought, Home::Inferred(replay.inferred.len())));
            replay.inferred.push(call);
        }
        open.extend(replay.open.iter().map(|each| {
            let (depth, frame_address) = (each.depth, each.frame_address);
            (
                Sought { function: each.function, depth, frame_address, has_jumped: each.has_jumped },
                Home::Ring(each.index),
            )
        }));
        open.sort_by_key(|(sought, _)| sought.depth.unwrap_or(u16::MAX));
        let (open, homes) = open.into_iter().unzip();
        Self { replay, unseen, open, homes }
    }

    fn call(&mut self, position: usize) -> &mut Call {
        match self.homes[position] {
            Home::Ring(index) => &mut self.replay.calls[index],
            Home::Inferred(index) => &mut self.replay.inferred[index],
        }
    }

    /// The thread has exited, so its open calls ended, at a time that nothing recorded.
    pub fn with_exit(mut self) {
        let end = self.replay.last_event.map_or(0, |time| time + 1);
        for position in 0..self.open.len() {
            let call = self.call(position);
            (call.end, call.ended) = (end.max(call.start + 1), End::Lost);
        }
    }

    /// Gives the stack's frames their calls' starts. `frames` has one entry for each of them.
    /// Returns the functions of the open calls that turn out not to be on the stack.
    pub fn with_stack(
        mut self,
        stack: &mut Stack,
        frames: &[JoinableFrame],
        shadow: Option<&Shadow>,
    ) -> Vec<FunctionId> {
        let (floor, started) = self.replay.floor;
        let stack_is_whole = stack.end == StackEnd::Outermost;
        let matcher = Matcher {
            frames,
            names: self.replay.names,
            shadow,
            stack_is_whole,
            has_lost_entries: started != Start::Unrecorded,
            traces_everything: self.replay.history.follows_branches,
        };
        let Matching { frame_of_call, mut frames_without_entry } = matcher.run(&self.open);
        frames_without_entry
            .retain(|&frame| !frames[frame].function.is_some_and(|each| self.unseen.was_switched(each)));

        for &frame in &frames_without_entry {
            stack.frames[frame].running = Some((floor, started));
            self.replay.inferred.extend(frames[frame].function.map(|function| Call::open(function, floor, started)));
        }
        for (position, frame) in frame_of_call.iter().enumerate() {
            if let Some(frame) = *frame {
                let call = *self.call(position);
                stack.frames[frame].running =
                    self.unseen.switch_during(&call).is_none().then_some((call.start, call.started));
            }
        }
        // Only a whole stack, with no guessed frame, can prove that a call is over.
        if !stack_is_whole || frames.iter().any(|frame| !frame.is_sure) {
            return Vec::new();
        }
        let outer_caller = frames_without_entry.last().and_then(|&frame| frames[frame].function);
        let is_running = self.still_running(&frame_of_call);
        self.end_absent_calls(&is_running, outer_caller)
    }

    /// For each open call, whether it may really be running.
    fn still_running(&mut self, frame_of_call: &[Option<usize>]) -> Vec<bool> {
        let mut is_running = vec![false; self.open.len()];
        for (position, call) in self.open.iter().enumerate().rev() {
            // A tail call has no frame, and runs for as long as the function that it jumped to.
            let jumped_to_running = call.has_jumped && is_running.get(position + 1) == Some(&true);
            // A function of unknown extent cannot be recognized in a frame, so its absence proves nothing.
            let is_unrecognizable = !self.replay.names.properties_of(call.function).has_extent;
            is_running[position] = frame_of_call[position].is_some() || jumped_to_running || is_unrecognizable;
        }
        // A call that began within one that is over is over too. Its function's frame is then that of a later call.
        let mut over_before = Nanos::MIN;
        for (position, is_running) in is_running.iter_mut().enumerate() {
            let call = *self.call(position);
            let switch = self.unseen.switch_during(&call);
            *is_running &= switch.is_none() || call.start >= over_before;
            if *is_running {
                over_before = Nanos::MIN;
            } else if self.unseen.may_have_returned(&call) {
                over_before = over_before.max(switch.unwrap_or(0));
            }
        }
        is_running
    }

    /// A time by which a run of absent calls was over: the start of the next call, if that one is surely running.
    fn noticed_at(&mut self, run: &[usize]) -> Nanos {
        let (next, unseen) = (run[0] + run.len(), self.unseen);
        if next == self.open.len() {
            return 0;
        }
        let next = *self.call(next);
        let is_next_unsure = unseen.switch_during(&next).is_some();
        if is_next_unsure && run.iter().all(|&position| unseen.may_have_returned(self.call(position))) {
            return 0;
        }
        next.start
    }

    /// Ends the calls that an unrecorded jump left behind, and returns their functions.
    /// `outer_caller` called the outermost open call, if that is known.
    fn end_absent_calls(&mut self, is_running: &[bool], outer_caller: Option<FunctionId>) -> Vec<FunctionId> {
        let positions: Vec<usize> = (0..is_running.len()).collect();
        let mut absent = Vec::new();
        for run in positions.chunk_by(|&a, &b| is_running[a] == is_running[b]).filter(|run| !is_running[run[0]]) {
            let survivor = run[0].checked_sub(1).map(|before| self.open[before].function).or(outer_caller);
            let noticed = self.noticed_at(run);
            let mut in_ring = Vec::new();
            let (unseen, mut is_unseen) = (self.unseen, false);
            for &position in run.iter().rev() {
                // A call that has jumped ends as its target does.
                is_unseen = is_unseen && self.open[position].has_jumped
                    || unseen.may_have_returned(self.call(position))
                    || self.open[position].depth.is_some_and(|depth| self.replay.has_returned_unseen(depth));
                let call = self.call(position);
                (call.end, call.ended) =
                    (noticed.max(call.start + 1), if is_unseen { End::Unseen } else { End::Unwound });
            }
            for &position in run {
                if self.call(position).ended == End::Unseen {
                    continue;
                }
                if let Home::Ring(index) = self.homes[position] {
                    in_ring.push(index);
                }
                absent.push(self.open[position].function);
            }
            end_abandoned(&mut self.replay.calls, &in_ring, survivor, noticed, &self.replay.clues, self.replay.names);
        }
        absent
    }
}
