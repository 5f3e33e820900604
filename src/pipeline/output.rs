//! Writes a file in the format that its extension names.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::files::write_for;
use crate::format::bundle;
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

/// With `interleave`, a `.txt` lists the events of all threads in time order.
pub fn write(path: &Path, explanation: &Explanation, interleave: bool) -> Result<()> {
    let Explanation { capture, names, relatives, timeline, readers, readers_of_bundle } = explanation;
    match render::for_path(path, interleave) {
        Some(render) => write_for(*readers, path, |out| render(timeline, out)),
        None if is_bundle(path) => {
            write_for(*readers_of_bundle, path, |out| bundle::write(capture, names, relatives, out))
        }
        None => Err(Error::new(format!("{} names no format", path.display()), choices())),
    }
}
