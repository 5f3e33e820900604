//! The stages that read a process, a core or a recording, and its files. What they find is copied into a capture.

pub mod image;
pub mod inspect;
pub mod perf;
pub mod pt;
pub mod ring;
pub mod target;
pub mod unwind;
