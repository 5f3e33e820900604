//! Stacks in which an interpreter runs: whose line led to the native code, and which frames only do the interpreting.

use super::{Frame, Lane, Place, Stack, Timeline};
use crate::base::files::name_of;
use crate::base::runtime_code::INTERPRETER_LOOP;
use crate::model::interpreter::InterpretedLine;

impl From<&InterpretedLine> for Place {
    fn from(source: &InterpretedLine) -> Self {
        let InterpretedLine { language, function, file, line } = source.clone();
        Self { language: Some(language), function, file, line, ..Self::default() }
    }
}

impl Place {
    /// Whether it is interpreted code, or the loop that runs such code. Native code further out did not call the native
    /// code further in.
    pub fn ends_native_calls(&self) -> bool {
        self.language.is_some() || self.is_in_interpreter && self.function.starts_with(INTERPRETER_LOOP)
    }

    /// Such as `test_empty at suite.py:2`.
    pub fn function_and_line(&self) -> String {
        let Some(file) = &self.file else { return self.function.clone() };
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{} at {}{line}", self.function, name_of(file.as_ref()))
    }

    /// Among places from the innermost outwards: the index of the first interpreted one that is the program's, or else of
    /// the first in the language's library.
    pub fn first_interpreted<'a>(places: impl Iterator<Item = &'a Self> + Clone) -> Option<usize> {
        let is_own = |place: &Self| place.language.is_some() && place.file.is_some() && !place.is_of_runtime();
        places.clone().position(is_own).or_else(|| places.into_iter().position(|place| place.language.is_some()))
    }
}

impl Stack {
    /// The index of the innermost frame that is running on behalf of the frame at `index`, short of any signal handler.
    pub fn innermost_under(&self, index: usize) -> usize {
        self.frames[..index].iter().rposition(|frame| frame.is_signal).map_or(0, |signal| signal + 1)
    }
}

impl Timeline {
    /// The index in `frames` of the interpreted frame that a reader should look at first.
    pub fn first_interpreted(&self, frames: &[Frame]) -> Option<usize> {
        self.interpreter.as_ref()?;
        Place::first_interpreted(frames.iter().map(|frame| self.place(frame)))
    }

    /// The interpreted line that led to the thread's blamed frame, if that one is native.
    pub fn interpreted_caller(&self, lane: &Lane) -> Option<&Place> {
        let stack = lane.stack.as_ref()?;
        let frames = stack.frames.get(stack.blamed?..)?;
        self.first_interpreted(frames).filter(|&index| index > 0).map(|index| self.place(&frames[index]))
    }

    /// The runs of a thread's stack that are worth a row. Interpreted frames stand for the interpreter's own, which stay
    /// only where the thread crashed in them, or where the blamed native code has called them.
    pub fn unfolded_runs<'a>(&self, lane: &'a Lane) -> Vec<(usize, &'a [Frame])> {
        let Some(stack) = &lane.stack else { return Vec::new() };
        let mut runs = stack.runs();
        let (Some(blamed), Some(_)) = (stack.blamed, self.first_interpreted(&stack.frames)) else { return runs };
        let start = stack.innermost_under(blamed);
        let is_beneath_program = |frame: &&Frame| {
            let place = self.place(frame);
            place.language.is_none() && (place.is_in_interpreter || place.is_of_runtime())
        };
        let depth =
            if lane.has_crashed { stack.frames[start..].iter().take_while(is_beneath_program).count() } else { 0 };
        let is_blamed_native = self.place(&stack.frames[blamed]).language.is_none();
        runs.retain(|&(index, run)| {
            let is_called = is_blamed_native && (index..=index + run.len()).contains(&blamed);
            !self.place(&run[0]).is_in_interpreter || is_called || (start..start + depth).contains(&index)
        });
        runs
    }
}
