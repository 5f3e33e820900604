//! The values that were read from one thread.

use serde::{Deserialize, Serialize};

use crate::model::ids::Tid;
use crate::model::values::{Content, Register, Variable};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ThreadValues {
    pub tid: Tid,
    /// The registers of the thread's innermost frame.
    pub registers: Vec<Register>,
    /// The frames whose variables were read, innermost first.
    pub frames: Vec<FrameValues>,
    #[serde(default)]
    pub interpreted: Vec<InterpretedValues>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InterpretedValues {
    /// The frame's index among the thread's interpreted ones.
    pub index: usize,
    /// The function's arguments, and then its locals.
    pub variables: Vec<Variable>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FrameValues {
    pub code_address: u64,
    /// 0 for the function whose machine code it is, 1 for a function that was inlined into that, and so on.
    pub inlining: u32,
    /// The function's arguments, and then its locals.
    pub variables: Vec<Variable>,
}

impl ThreadValues {
    /// The spelling of each variable and field that is known.
    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let variables = self.frames.iter_mut().flat_map(|frame| &mut frame.variables);
        variables
            .chain(self.interpreted.iter_mut().flat_map(|frame| &mut frame.variables))
            .flat_map(|variable| {
                variable.fields.iter_mut().map(|field| &mut field.content).chain([&mut variable.content])
            })
            .filter_map(|content| if let Content::Known(text) = content { Some(text) } else { None })
    }
}
