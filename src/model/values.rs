//! The values of a frame's variables, and of a thread's registers.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub is_argument: bool,
    pub content: Content,
    /// The first members of the struct that it is or points to.
    pub fields: Vec<Field>,
    pub has_more_fields: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Spelled much as source code would, such as `250`, `"tea"` or `Some(3)`. Empty for a struct that has only its
    /// fields.
    Known(String),
    /// The compiler kept it nowhere at this instruction.
    OptimisedOut,
    /// It is in memory or a register that the input lacks, or has a type that coretrace cannot show.
    Unavailable,
}

impl Content {
    /// The word that the JSON report has for it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Known(_) => "known",
            Self::OptimisedOut => "optimised_out",
            Self::Unavailable => "unavailable",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Register {
    pub name: String,
    pub value: u64,
}

/// Stands for a string whose bytes are withheld.
pub fn length_of_text(length: usize) -> String {
    format!("<text of {}>", crate::base::count::count_of(length, "byte"))
}
