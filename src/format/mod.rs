//! What is stored or promised: the bundle, the recorder's blocks and the JSON.

pub mod bundle;
mod layouts;
pub mod patch_plan;
pub mod patching;
pub mod report;
pub mod ring;
pub mod summary;
