//! Writes a file in the format that its extension names.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::files::write_atomically;
use crate::format::bundle;
use crate::model::inspection::Disclosure;
use crate::pipeline::Explanation;
use crate::render;

/// The one output that is not made from the timeline.
pub const BUNDLE: &str = "ctb";

pub fn is_bundle(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(BUNDLE))
}

pub fn is_known(path: &Path) -> bool {
    is_bundle(path) || render::for_path(path, false).is_some()
}

pub fn choices() -> String {
    let known: Vec<String> = render::extensions().chain([BUNDLE]).map(|extension| format!(".{extension}")).collect();
    format!("the extension picks the format: {}", known.join(", "))
}

/// The choices that concern only one format each.
#[derive(Clone, Copy, Default)]
pub struct WriteOptions {
    /// A `.txt` lists the events of all threads in time order.
    pub interleave: bool,
    /// A bundle keeps what was copied from the process's heap and stacks.
    pub bundle_values: bool,
}

pub fn write(path: &Path, Explanation { capture, names, timeline }: &Explanation, options: WriteOptions) -> Result<()> {
    let disclosure = if options.bundle_values { Disclosure::Everything } else { Disclosure::NoMemory };
    match render::for_path(path, options.interleave) {
        Some(render) => write_atomically(path, |out| render(timeline, out)),
        None if is_bundle(path) => write_atomically(path, |out| bundle::write(capture, names, disclosure, out)),
        None => Err(Error::new(format!("{} names no format", path.display()), choices())),
    }
}
