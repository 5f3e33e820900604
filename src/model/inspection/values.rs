//! The values that were read from one thread.

use crate::model::values::{Register, Variable};

#[derive(Debug, Clone)]
pub struct ThreadValues {
    pub tid: u32,
    /// Those of its innermost frame.
    pub registers: Vec<Register>,
    /// Innermost first.
    pub frames: Vec<FrameValues>,
}

#[derive(Debug, Clone)]
pub struct FrameValues {
    pub code_address: u64,
    /// 0 for the function whose machine code it is, 1 for a function that was inlined into that, and so on.
    pub inlining: u32,
    /// Arguments first.
    pub variables: Vec<Variable>,
}
