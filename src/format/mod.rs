//! What is stored or promised, as types of its own for each version, so that a change to the model cannot change a file.

pub mod bundle;
pub mod keys;
mod layouts;
pub mod patch_plan;
pub mod patching;
pub mod report;
pub mod ring;
pub mod summary;
