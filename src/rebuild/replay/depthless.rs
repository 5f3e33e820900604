//! The events of a recorder that logs no depths. Which call a return ends has to be told from its function.

use super::Replay;
use crate::model::timeline::{End, FunctionId, Nanos, Start};
use crate::rebuild::jumps;

impl Replay<'_> {
    fn position_of(&self, function: FunctionId) -> Option<usize> {
        if self.open_counts[function.index()] > 0 {
            return self.open.iter().rposition(|open| open.function == function);
        }
        // Without extents, the addresses of a call and of its return look like two functions.
        let is_vague = |function| !self.names.properties_of(function).has_extent;
        self.open.len().checked_sub(1).filter(|&top| is_vague(function) && is_vague(self.open[top].function))
    }

    pub(super) fn exit(&mut self, function: FunctionId, time: Nanos, ended: End) {
        match self.position_of(function) {
            Some(position) => self.return_from(position, time, ended),
            None if self.names.properties_of(function).is_thunk => {}
            None if self.floor.1 == Start::Unrecorded && !self.open.is_empty() => self.stray_return(function, time),
            None => {
                let survivors =
                    self.open.iter().rposition(|open| open.frame_address.is_some()).map_or(0, |last| last + 1);
                self.abandon_from(survivors, Some(function), time);
                self.inferred.push(self.without_entry(function, time, ended));
                self.returned_to = None;
                if self.floor.1 == Start::Unrecorded {
                    self.floor.1 = Start::BeforeRing;
                }
            }
        }
    }

    fn return_from(&mut self, position: usize, time: Nanos, ended: End) {
        self.abandon_from(position + 1, Some(self.open[position].function), time);
        self.close_innermost(time, ended);
        while self.open.last().is_some_and(|open| open.has_jumped) {
            self.close_innermost(time, ended);
        }
    }

    pub(super) fn jump_to_next(&mut self, function: FunctionId, time: Nanos) {
        match self.position_of(function) {
            Some(position) => {
                self.abandon_from(position + 1, Some(function), time);
                self.open[position].has_jumped = true;
            }
            None => self.exit(function, time, End::TailCall),
        }
    }

    /// Handles a return that names only its caller. The innermost call ends, unless that caller shows that a jump has
    /// left some calls behind.
    pub(super) fn exit_to_caller(&mut self, caller: Option<FunctionId>, time: Nanos) {
        let Some(innermost) = self.open.len().checked_sub(1) else {
            let returning = std::mem::replace(&mut self.returned_to, caller);
            if let Some(function) = returning.filter(|&function| self.names.properties_of(function).is_instrumented) {
                self.inferred.push(self.without_entry(function, time, End::Observed));
            }
            return;
        };
        let is_open = caller.is_some_and(|caller| self.open_counts[caller.index()] > 0);
        let below = is_open.then(|| self.open[..innermost].iter().rposition(|open| Some(open.function) == caller));
        let below = below.flatten();
        // Either the call that returns was left behind by the others, or it came after they had been left.
        let is_callee = |&position: &usize| {
            caller.is_some_and(|caller| self.names.calls_directly(caller, self.open[position].function))
        };
        let lowest = below.map_or(innermost.saturating_sub(jumps::MAX_SEARCH), |below| below + 1);
        let mut position =
            (lowest..=innermost).rev().find(is_callee).unwrap_or(below.map_or(innermost, |below| below + 1));
        while position < innermost && self.open[position].has_jumped {
            position += 1;
        }
        self.return_from(position, time, End::Observed);
        match below {
            Some(below) => self.abandon_from(below + 1, caller, time),
            None => self.returned_to = caller,
        }
    }

    pub(super) fn catch(&mut self, catcher: Option<FunctionId>, time: Nanos) {
        match catcher
            .filter(|catcher| self.open_counts[catcher.index()] > 0)
            .and_then(|catcher| self.position_of(catcher))
        {
            Some(position) => {
                let position = position + self.open[position..].iter().rposition(|open| open.is_guarded).unwrap_or(0);
                self.abandon_from(position + 1, Some(self.open[position].function), time);
            }
            None if self.open.last().is_some_and(|open| open.is_guarded) => {}
            None => self.clues.untraced_catches.push(time),
        }
    }

    /// The open calls from `position` on turn out to have been left by a jump, at `time` or before.
    fn abandon_from(&mut self, position: usize, survivor: Option<FunctionId>, time: Nanos) {
        if position < self.open.len() {
            let dead: Vec<usize> = self.open[position..].iter().map(|open| open.index).collect();
            jumps::end_abandoned(&mut self.calls, &dead, survivor, time, &self.clues, self.names);
            while self.open.len() > position {
                self.pop();
            }
        }
    }
}
