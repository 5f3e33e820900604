#![doc = include_str!("../docs/library.md")]
#![warn(missing_docs)]

mod analyze;
mod base;
mod cli;
mod format;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzz;
mod launch;
mod library;
mod model;
mod pipeline;
mod read;
mod rebuild;
mod render;
mod resolve;

pub use base::error::Error;
// Only for the binary: `run` takes over its process's children.
#[doc(hidden)]
pub use cli::run_command_line;
pub use library::{
    Call, CallEnd, CallStart, Certainty, Diagnostic, Evidence, Finding, FindingKind, FoundBy, Frame, Gap, GapReason,
    Lead, Options, OtherProcess, Place, Report, Ring, Run, Thread, extract,
};
