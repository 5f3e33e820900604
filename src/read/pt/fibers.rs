//! Follows `swapcontext`, which returns in another fiber. Each run of a fiber shows under the call that switched to it.
//!
//! The trace does not say which context was loaded. Fibers that stopped at the same address are told apart by the
//! returns that come next.

use super::stack::{Frame, Origin, Stack, Unexplained};
use super::steps::{Role, Step, StepKind};
use crate::model::capture::EventKind;

const MAX_LOOK_AHEAD: usize = 4096;
const MAX_SUSPENDED: usize = 1024;

/// The addresses that `step` and the later returns of the calls that were open before it go to, up to the next switch.
fn coming_returns(step: &Step, ahead: &[Step]) -> Vec<u64> {
    let (mut returns, mut depth) = (vec![step.address], 0);
    for step in ahead.iter().take(MAX_LOOK_AHEAD).take_while(|step| step.spot.role != Role::Switches) {
        match step.kind {
            StepKind::Call => depth += 1,
            StepKind::Return if depth > 0 => depth -= 1,
            StepKind::Return => returns.push(step.address),
            StepKind::Leap | StepKind::Lost => break,
            _ => {}
        }
    }
    returns
}

fn would_return_to(frames: &[Frame], returns: &[u64]) -> bool {
    let own = frames.iter().rev().filter(|frame| frame.origin != Origin::TailCall);
    let known = own.map_while(|frame| if let Origin::Call(address) = frame.origin { Some(address) } else { None });
    let mut pairs = known.zip(returns).peekable();
    pairs.peek().is_some() && pairs.all(|(address, &coming)| address == coming)
}

impl Stack<'_> {
    /// For a return from a function that switches. Returns false if it went to no fiber that is known.
    pub(super) fn switch_fibers(&mut self, step: &Step, ahead: &[Step]) -> Result<bool, Unexplained> {
        let ticks = step.ticks;
        if step.spot.is_entry {
            self.open(Frame::new(step.spot, Origin::Fiber, ticks), EventKind::Enter, ticks);
            return Ok(true);
        }
        let returns = coming_returns(step, ahead);
        let waits = |&depth: &usize| {
            self.frames[depth].role == Role::Switches && would_return_to(&self.frames[..=depth], &returns)
        };
        if let Some(depth) = self.depths().skip(1).find(waits) {
            let fibers = self.frames[depth + 1..].chunk_by(|_, next| next.origin != Origin::Fiber);
            self.suspended.extend(fibers.map(<[Frame]>::to_vec));
            self.suspended.drain(..self.suspended.len().saturating_sub(MAX_SUSPENDED));
            self.close_from(depth + 1, EventKind::Suspend, ticks);
        } else {
            let mut fitting =
                (0..self.suspended.len()).filter(|&index| would_return_to(&self.suspended[index], &returns));
            let Some(oldest) = fitting.next() else { return Ok(false) };
            let functions = |index: usize| self.suspended[index].iter().map(|frame| frame.function);
            if fitting.any(|other| !functions(other).eq(functions(oldest))) {
                return Err(Unexplained);
            }
            self.suspended.remove(oldest).into_iter().for_each(|frame| self.open(frame, EventKind::Resume, ticks));
        }
        self.close_from(self.base_of(self.frames.len() - 1), EventKind::Exit, ticks);
        Ok(true)
    }
}
