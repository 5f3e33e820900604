//! From a readout to a timeline: the stages that come after reading.

use super::Readout;
use crate::analyze::analyze;
use crate::base::error::Result;
use crate::model::capture::Capture;
use crate::model::names::Names;
use crate::model::timeline::Timeline;
use crate::read::image::{Image, Module};
use crate::rebuild::{Selection, narrow, rebuild};
use crate::resolve::{self, Lines};

/// How much of the readout goes into the outputs.
#[derive(Debug, Clone, Default)]
pub struct ExplainOptions {
    pub selection: Selection,
    pub lines: Lines,
    pub without_source: bool,
    pub without_command_line: bool,
    pub without_values: bool,
    pub with_rejections: bool,
}

/// What the outputs are written from. A bundle stores the capture and the names; every other output reads the timeline.
pub struct Explanation {
    pub capture: Capture,
    pub names: Names,
    pub timeline: Timeline,
}

pub fn explain(
    Readout { mut capture, mut image, stored_names }: Readout,
    options: &ExplainOptions,
) -> Result<Explanation> {
    if image.catch_up() {
        capture.modules = image.modules().iter().map(Module::facts).collect();
    }
    capture.command.take_if(|_| options.without_command_line);
    if options.without_values {
        capture.forget_values();
    }
    let mut names = names_of(&capture, &image, stored_names, options.lines);
    resolve::inlined::identify(&mut names);
    let mut whole = rebuild(&capture, &names);
    if !options.without_source {
        // An upgrade of the C library must not hide that a source file has changed.
        let own_modules = image.modules().iter().filter(|module| !module.is_language_runtime());
        whole.sources = resolve::sources::load(&names, &image.locator, own_modules.filter_map(Module::built_at).max());
    }
    let mut timeline = narrow(analyze(whole, &capture, &names), &options.selection)?;
    if !options.with_rejections {
        timeline.rejections.clear();
    }
    timeline.diagnostics.extend(image.locator.diagnostics());
    Ok(Explanation { capture, names, timeline })
}

/// A bundle's own names stand. Files are read only for the names that it lacked when it was written.
fn names_of(capture: &Capture, image: &Image, stored: Option<Names>, lines: Lines) -> Names {
    let Some(mut stored) = stored else { return resolve::resolve(capture, image, lines) };
    if !stored.diagnostics.is_empty() {
        resolve::fill(&mut stored, &resolve::resolve(capture, image, lines));
    }
    stored
}
