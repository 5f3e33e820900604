//! One file or folder for each output.

mod chrome;
pub mod funtrace;
mod html;
mod interleaved;
pub mod job;
pub mod json;
mod perfetto;
mod pipe;
pub mod report;
mod tree;
mod words;

use std::io::{self, Write};
use std::path::Path;

use crate::model::timeline::Timeline;

pub type Render = fn(&Timeline, &mut (dyn Write + Send)) -> io::Result<()>;

/// By extension. Adding an output takes a module and a line here.
const FORMATS: &[(&str, Render)] = &[
    ("html", html::write),
    ("raw", funtrace::write),
    ("pftrace", perfetto::write),
    ("json", chrome::write),
    ("txt", tree::write),
];

pub fn for_path(path: &Path, interleave: bool) -> Option<Render> {
    let extension = path.extension()?;
    if interleave && extension.eq_ignore_ascii_case("txt") {
        return Some(interleaved::write);
    }
    FORMATS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|&(_, render)| render)
}

pub fn extensions() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|&(extension, _)| extension)
}
