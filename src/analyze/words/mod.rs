//! How all findings name things, and which functions of a chain of callers they name.

mod library_calls;
mod missing_callers;
pub mod names;
pub mod recorded_calls;
mod wrappers;
