//! A thread's final stack.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FunctionId, Nanos, Start};
use crate::base::runtime_code::{is_pythons_library, is_runtime_library, is_standard_library};
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::values::{Register, Variable};

#[derive(Debug)]
pub struct Stack {
    /// Innermost first. An inlined function has a frame of its own.
    pub frames: Vec<Frame>,
    pub end: StackEnd,
    /// The index of the frame that a reader should look at first, once `analyze` has chosen it.
    pub blamed: Option<usize>,
    /// The variables, by the index of their frame. Only the program's own innermost frames have any.
    pub variables: BTreeMap<usize, Vec<Variable>>,
    pub registers: Vec<Register>,
}

impl Stack {
    pub fn new(frames: Vec<Frame>, end: StackEnd) -> Self {
        Self { frames, end, blamed: None, variables: BTreeMap::new(), registers: Vec::new() }
    }

    pub fn variables_of(&self, frame: usize) -> &[Variable] {
        self.variables.get(&frame).map_or(&[], Vec::as_slice)
    }

    /// Groups neighbouring frames at one place, as in a recursion. Each group comes with its first frame's index.
    pub fn runs(&self) -> Vec<(usize, &[Frame])> {
        let mut next = 0;
        let number = |run: &[Frame], next: &mut usize| std::mem::replace(next, *next + run.len());
        self.frames.chunk_by(|a, b| a.place == b.place).map(|run| (number(run, &mut next), run)).collect()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    /// `None` for an interpreted frame.
    pub pc: Option<u64>,
    /// An index into the timeline's places.
    pub place: u32,
    pub found_by: FoundBy,
    pub is_signal: bool,
    /// When the call started, if the ring knows the call.
    pub running: Option<(Nanos, Start)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The function's name, for showing. `function_id` says which function it is.
    pub function: String,
    /// Every place that `resolve` has finished has one. An inlined function shares it with its own out-of-line copy.
    pub function_id: Option<FunctionId>,
    /// Whether `function` is only an offset in a module, such as `server+0x1234`, or an address in none.
    pub is_nameless: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    pub is_inlined: bool,
    pub is_in_program: bool,
    /// The language of interpreted code, such as `python`. `None` for machine code.
    pub language: Option<String>,
    /// Whether it is machine code of an interpreter, or of a module that comes with one.
    #[serde(skip)]
    pub is_in_interpreter: bool,
}

impl Place {
    /// Whether it is in the C library, a language's standard library, or the program's start-up code.
    pub fn is_of_runtime(&self) -> bool {
        let is_in_runtime = !self.is_in_program && self.module.as_deref().is_some_and(is_runtime_library);
        is_in_runtime || self.function == "_start" || self.is_standard_library()
    }

    pub fn is_standard_library(&self) -> bool {
        if self.language.is_some() {
            return self.file.as_deref().is_some_and(is_pythons_library);
        }
        is_standard_library(&self.function, self.file.as_deref().filter(|_| !self.is_merged_from_header()))
    }

    /// Whether clang has merged several inlined calls from a header of the C++ library into one. It leaves that code the
    /// header's name and no line, and gives it to the function that made the calls.
    pub fn is_merged_from_header(&self) -> bool {
        self.line.is_none() && self.file.as_ref().is_some_and(|file| file.contains("/include/c++/")) && !self.is_inlined
    }
}
