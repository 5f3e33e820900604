//! What is stored or promised: the bundle, the recorder's blocks and the JSON.

pub mod bundle;
pub mod keys;
mod layouts;
pub mod patch_plan;
pub mod patching;
pub mod report;
pub mod ring;
pub mod summary;
