//! `coretrace extract` for Rust programs. The stages stay private, since what is public is promised.

mod findings;
mod threads;

use std::fmt::{self, Debug};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::Result;
use crate::base::limits::{DEFAULT_MAX_CALLS, DEFAULT_WINDOW};
use crate::model::inspection::Disclosure;
use crate::model::timeline::Timeline;
use crate::pipeline::output;
use crate::pipeline::{ExplainOptions, Explanation, Input, PerfOptions, ReadOptions, explain, read_file};
use crate::rebuild::Selection;
use crate::render::{json, report};
pub use findings::{Diagnostic, Evidence, Finding, Lead, OtherProcess, Place, Run};
pub use threads::{Call, Frame, Gap, Ring, Thread};

pub use crate::model::facts::FoundBy;
pub use crate::model::findings::{Certainty, FindingKind};
pub use crate::model::timeline::{End as CallEnd, GapKind as GapReason, Start as CallStart};

/// How to read an input. Each field is the option of `coretrace extract` with that name, and has its default.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The program, if it is no longer where it ran.
    pub binary: Option<PathBuf>,
    /// With a perf.data: the core of the same run.
    pub core: Option<PathBuf>,
    /// The process to read from a perf.data. `None` is the one that crashed, or else the one that ended last.
    pub pid: Option<u32>,
    /// The window before the crash. `None` keeps everything. For a hang, the default reaches back to before the silence.
    pub last: Option<Duration>,
    /// Tids or names. Empty keeps every thread.
    pub threads: Vec<String>,
    /// Beyond this many calls, the shortest old ones are dropped. `None` keeps every call.
    pub max_calls: Option<usize>,
    /// A copy of the crashed machine's file system.
    pub sysroot: Option<PathBuf>,
    /// Folders to search for binaries and debug files, by build id.
    pub search_dirs: Vec<PathBuf>,
    /// What was under the first folder is now under the second.
    pub substitute_paths: Vec<(PathBuf, PathBuf)>,
    /// Layout files that describe in-house rings.
    pub layouts: Vec<PathBuf>,
    /// Leaves the values of variables, registers and marks, and the process's own messages, out of every output.
    pub no_values: bool,
    /// Keeps values in a bundle too. They are copies of the process's heap and stacks.
    pub bundle_values: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            binary: None,
            core: None,
            pid: None,
            last: Some(DEFAULT_WINDOW),
            threads: Vec::new(),
            max_calls: Some(DEFAULT_MAX_CALLS),
            sysroot: None,
            search_dirs: Vec::new(),
            substitute_paths: Vec::new(),
            layouts: Vec::new(),
            no_values: false,
            bundle_values: false,
        }
    }
}

impl Options {
    pub(crate) fn read_options(&self) -> Result<ReadOptions> {
        let search = crate::read::image::Search {
            binary: self.binary.clone(),
            sysroot: self.sysroot.clone(),
            folders: self.search_dirs.clone(),
            substitutions: self.substitute_paths.clone(),
            ..Default::default()
        };
        let layouts = self.layouts.iter().map(|path| crate::pipeline::LayoutFile::load(path));
        Ok(ReadOptions { search, layouts: layouts.collect::<Result<_>>()?, watch_log: None })
    }

    pub(crate) fn selection(&self) -> Selection {
        Selection {
            last: self.last,
            reaches_before_silence: self.last == Some(DEFAULT_WINDOW),
            threads: self.threads.clone(),
            max_calls: self.max_calls,
        }
    }
}

/// A process's last milliseconds, and what was found in them.
///
/// Times are nanoseconds from the end, which is the crash if there was one, so they are never above zero. Names and
/// messages may hold any text from the process, control characters too: escape them before you show them.
pub struct Report {
    explanation: Explanation,
}

/// Reads a core, a `perf.data`, a ring file, a bundle or a `funtrace.raw`.
///
/// # Errors
///
/// Only when there is no result at all. What a partial result lacks is among its diagnostics.
pub fn extract(input: impl AsRef<Path>, options: &Options) -> Result<Report> {
    let perf = PerfOptions { pid: options.pid, core: options.core.as_deref(), last: options.last };
    let readout = read_file(&Input { perf, ..Input::new(input.as_ref()) }, options.read_options()?)?;
    let explain_options = ExplainOptions {
        selection: options.selection(),
        disclosure: if options.no_values { Disclosure::Nothing } else { Disclosure::Everything },
        bundle_values: options.bundle_values,
        ..ExplainOptions::default()
    };
    Ok(Report { explanation: explain(readout, &explain_options)? })
}

impl Report {
    /// The causes that were found, strongest first.
    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.explanation.timeline.findings.iter().map(Finding::of)
    }

    /// What may be involved, though nothing shows that it is.
    pub fn leads(&self) -> impl Iterator<Item = Lead<'_>> {
        self.explanation.timeline.leads.iter().map(Lead::of)
    }

    /// The runs that `coretrace why` made, if the input is a bundle that it wrote.
    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.explanation.timeline.runs.iter().map(Run::of)
    }

    /// The other processes that a bundle holds: those of the same hang, and the one that sent the fatal signal.
    pub fn other_processes(&self) -> impl Iterator<Item = OtherProcess<'_>> {
        self.explanation.timeline.other_processes.iter().map(OtherProcess::of)
    }

    /// The threads, the crashed one first.
    pub fn threads(&self) -> impl Iterator<Item = Thread<'_>> {
        let timeline = &self.explanation.timeline;
        timeline.lanes_by_thread().map(move |lanes| Thread { timeline, lanes })
    }

    /// The notes on what is missing or doubtful.
    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic<'_>> {
        self.explanation.timeline.diagnostics.iter().map(Diagnostic::of)
    }

    /// The whole report for a person, as `--full` prints it, without colours.
    pub fn text(&self) -> String {
        let styled = report::full(&self.explanation.timeline, &[]);
        crate::base::text::without_commands(&anstream::adapter::strip_str(&styled).to_string())
    }

    /// The JSON report, which `coretrace manual json` describes.
    pub fn json(&self) -> String {
        json::to_text(&json::report(&self.explanation.timeline, &[]))
    }

    /// Writes a `.html`, `.pftrace`, `.json`, `.txt`, `.raw` or `.ctb` file, whole or not at all.
    ///
    /// # Errors
    ///
    /// If the extension is another one, or the file cannot be written.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        output::write(path.as_ref(), &self.explanation, false)
    }
}

impl Debug for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timeline { program, pid, .. } = &self.explanation.timeline;
        formatter
            .debug_struct("Report")
            .field("program", program)
            .field("pid", &pid.map(|pid| pid.0))
            .finish_non_exhaustive()
    }
}
