//! The `perf.data` that `perf record` writes: which threads ran where and when, what they had mapped, and their
//! samples. `pt` decodes the Intel PT trace in it. All times here are on perf's clock, in nanoseconds.

mod census;
mod file;
mod format;
mod process;
mod records;

use std::collections::VecDeque;

pub use census::{Census, Tenure};
pub use file::{PerfFile, TraceBuffer, is_perf_data};
pub use format::TraceInfo;
pub use process::Life;

/// Appends an item, and drops the oldest if the list is at its limit. Memory must not grow with the file, and the end
/// of a recording is what matters.
fn keep_newest<T>(list: &mut VecDeque<T>, item: T, limit: usize) {
    if list.len() >= limit {
        list.pop_front();
    }
    list.push_back(item);
}
