//! What is stored or promised, with types of its own for each version, so that no change to the model changes a file.

pub mod bundle;
pub mod keys;
mod layouts;
pub mod patch_plan;
pub mod patching;
pub mod report;
pub mod ring;
pub mod summary;
