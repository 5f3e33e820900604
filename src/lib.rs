//! coretrace finds the per-thread trace rings in a core file and rebuilds the last milliseconds before the crash.
//!
//! The library does what `coretrace extract` does:
//!
//! ```
//! let mut options = coretrace::Options::default();
//! options.last = Some(std::time::Duration::from_millis(20));
//! let report = coretrace::extract("testdata/formats/v1.ctb", &options)?;
//! assert!(report.text().starts_with("SIGSEGV at 0x8"));
//!
//! let facts: serde_json::Value = serde_json::from_str(&report.json())?;
//! assert_eq!(facts["threads"][0]["stack"][0]["function"], "serve");
//!
//! let folder = tempfile::tempdir()?;
//! report.write(folder.path().join("crash.html"))?;
//! # assert!(std::fs::read_to_string(folder.path().join("crash.html"))?.contains("<canvas"));
//! # assert!(report.write(folder.path().join("crash.png")).unwrap_err().to_string().contains(".pftrace"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
    Options, Place, Report, Ring, Thread, extract,
};
