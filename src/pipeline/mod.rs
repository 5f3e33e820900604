//! Runs the stages in order. A `read_…` function turns one kind of input into `Readout`, and `explain` turns that
//! into the `Explanation` from which every output is written.

mod capture;
mod copies;
pub mod ctest;
mod debugged;
mod explain;
mod file;
mod first_fault;
mod later_run;
mod live;
pub mod output;
mod peers;
mod perf;
mod privacy;
mod readout;
mod ring_file;
pub mod ring_folder;
mod search_deaths;
mod stacks;
pub mod tree;

#[cfg(feature = "fuzzing")]
pub use capture::read_target;
pub use copies::Copies;
pub use debugged::read_gdb;
pub use explain::{ExplainOptions, Explanation, explain};
#[cfg(feature = "fuzzing")]
pub use file::read_bytes;
pub use file::{Input, read_file};
pub use live::{Occasion, read_process};
pub use perf::PerfOptions;
pub use readout::{ReadOptions, Readout};
pub use ring_file::{Origin, Witness};
pub use search_deaths::{Form, Found, explain_no_cores, find_deaths};

pub use crate::analyze::steering;
pub use crate::read::inspect::python::lines_of_thread;
pub use crate::read::ring::LayoutFile;
