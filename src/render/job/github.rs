//! GitHub Actions' workflow commands.

use std::path::Path;

use super::{Group, Job};
use crate::base::text::printable;

/// The size of the largest summary that GitHub takes from one step. It drops a larger one whole.
pub const MAX_SUMMARY_SIZE: usize = 1 << 20;

fn message(text: &str) -> String {
    crate::base::text::without_commands(&printable(text)).replace('%', "%25")
}

fn property(text: &str) -> String {
    message(text).replace(':', "%3A").replace(',', "%2C")
}

/// An error on the crashing line of each group. GitHub wants paths relative to the repository.
pub fn annotations(job: &Job, workspace: &Path) -> String {
    let annotate = |Group(group): Group| {
        let crash = group[0];
        let place = crash.place.as_ref().map_or(String::new(), |(file, line)| {
            let file = Path::new(file).canonicalize().unwrap_or_else(|_| file.into());
            format!("file={},line={line},", property(&file.strip_prefix(workspace).unwrap_or(&file).to_string_lossy()))
        });
        let title = property(&format!("{} crashed ({}×)", crash.program, group.len()));
        format!("::error {place}title={title}::{}%0A{}\n", message(&crash.message()), message(&crash.signature.0))
    };
    job.groups().into_iter().map(annotate).collect()
}
