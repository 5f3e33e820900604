//! From a readout to a timeline: the stages that come after reading.

use super::Readout;
use super::privacy::measure_marks;
use crate::analyze::{Relative, analyze};
use crate::base::error::Result;
use crate::base::files::Readers;
use crate::base::secrets::Secrets;
use crate::model::capture::Capture;
use crate::model::inspection::Disclosure;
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
    /// For the report and every file but a bundle.
    pub disclosure: Disclosure,
    /// Whether a bundle keeps what was copied from the process's heap and stacks, whatever `disclosure` is.
    pub bundle_values: bool,
    /// Whether the outputs go to the log of a job or a service. The values in coretrace's own environment are then
    /// masked too.
    pub is_for_log: bool,
    pub with_rejections: bool,
}

/// What the outputs are written from. A bundle stores the capture and the names; every other output reads the timeline.
pub struct Explanation {
    /// Cut down to what a bundle may hold.
    pub capture: Capture,
    pub names: Names,
    /// The capture and the names of each other process in the timeline.
    pub relatives: Vec<(Capture, Names)>,
    pub timeline: Timeline,
    /// Who may read what is written from the timeline, and who may read a bundle.
    pub readers: Readers,
    pub readers_of_bundle: Readers,
}

pub fn explain(
    Readout { mut capture, mut image, stored_names, privacy, relatives }: Readout,
    options: &ExplainOptions,
) -> Result<Explanation> {
    if image.catch_up() {
        capture.modules = image.modules().iter().map(Module::facts).collect();
    }
    if options.without_command_line {
        capture.command = None;
        // A test's name may spell out its parameters.
        capture.inspection.running_tests.clear();
    }
    let mut names = names_of(&capture, &image, stored_names, options.lines);
    resolve::entryless::identify(&mut names, &capture);
    // A ring file or a cut core holds no environment. Ours is likely to have the same secrets.
    let needs_own = options.is_for_log || privacy.secrets.is_none();
    let own = needs_own.then(|| Secrets::own(capture.program.as_deref().unwrap_or_default()));
    let secrets: Vec<&Secrets> = privacy.secrets.iter().chain(&own).collect();
    secrets.iter().for_each(|secrets| capture.mask(&mut names, secrets));
    let is_bundle_fuller = options.bundle_values && options.disclosure == Disclosure::NoStrings;
    let for_bundle = is_bundle_fuller.then(|| (capture.clone(), names.clone()));
    match options.disclosure {
        Disclosure::Everything => {}
        Disclosure::NoStrings => {
            capture.forget_strings(privacy.outlines);
            measure_marks(&mut capture, &mut names, &image);
            // The outlines have not been masked yet.
            secrets.iter().for_each(|secrets| capture.mask(&mut names, secrets));
        }
        less => capture.forget_memory(less),
    }
    let mut whole = rebuild(&capture, &names);
    if !options.without_source {
        // An upgrade of the C library must not hide that a source file has changed.
        let built_at = image.own_modules().filter_map(Module::built_at).max();
        whole.sources = resolve::sources::load(&names, &image.locator, built_at);
    }
    let unnarrowed = ExplainOptions { selection: Selection::default(), ..options.clone() };
    let (mut timelines, mut stored) = (Vec::new(), Vec::new());
    for relative in relatives {
        let Explanation { capture, names, timeline, .. } = explain(relative, &unnarrowed)?;
        timelines.push(timeline);
        stored.push((capture, names));
    }
    let relatives =
        timelines.into_iter().zip(&stored).map(|(timeline, (capture, names))| Relative { timeline, capture, names });
    let mut timeline = narrow(analyze(whole, &capture, &names, relatives.collect()), &options.selection)?;
    if !options.with_rejections {
        timeline.rejections.clear();
    }
    timeline.diagnostics.extend(image.locator.diagnostics());
    let readers_if = |has_memory| if has_memory { privacy.readers } else { Readers::Anyone };
    let readers = readers_if(options.disclosure == Disclosure::Everything);
    if !options.bundle_values {
        capture.forget_memory(Disclosure::NoMemory);
    }
    let has_copied_marks = capture.has_copied_marks() || stored.iter_mut().any(|(other, _)| other.has_copied_marks());
    let has_logged_strings = options.disclosure != Disclosure::NoStrings && has_copied_marks;
    let readers_of_bundle = readers_if(options.bundle_values || has_logged_strings);
    let (capture, names) = for_bundle.unwrap_or((capture, names));
    Ok(Explanation { capture, names, relatives: stored, timeline, readers, readers_of_bundle })
}

/// A bundle's own names stand. Files are read only for the names that it lacked when it was written.
fn names_of(capture: &Capture, image: &Image, stored: Option<Names>, lines: Lines) -> Names {
    let Some(mut stored) = stored else { return resolve::resolve(capture, image, lines) };
    if !stored.diagnostics.is_empty() {
        resolve::fill(&mut stored, &resolve::resolve(capture, image, lines));
    }
    stored
}
