//! The stages that need the memory of the process. What they find is copied into a capture.

pub mod image;
pub mod inspect;
pub mod perf;
pub mod pt;
pub mod ring;
pub mod target;
pub mod unwind;
