//! Writes a crash's files and prints its report.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use super::console;
use super::options::Reading;
use crate::base::error::{Error, Result};
use crate::base::files::create_folder;
use crate::base::text::without_commands;
use crate::model::inspection::Disclosure;
use crate::model::timeline::Timeline;
use crate::pipeline::output::{self, BUNDLE, is_bundle};
use crate::pipeline::{ExplainOptions, Explanation, Readout, explain};
use crate::render::{self, report};
use crate::resolve::Lines;

const DEFAULT_OUTPUTS: &[&str] = &["pftrace", "html"];

/// What goes into the outputs.
#[derive(Args, Clone)]
pub struct Content {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    /// Print the whole report, and not only the 40 lines that matter most
    #[arg(long)]
    pub full: bool,
    /// Leave source text out of every output
    #[arg(long)]
    no_source: bool,
    /// Leave the process's command line out of every output
    #[arg(long)]
    no_command_line: bool,
    /// Leave the values of variables, registers and marks, and the process's own messages, out of every output
    #[arg(long)]
    no_values: bool,
    /// Keep values in a bundle too. They are copies of the process's heap and stacks
    #[arg(long, conflicts_with = "no_values")]
    bundle_values: bool,
    /// Say why each kind of finding was not given
    #[arg(long)]
    why_not: bool,
}

/// For the commands that report on one process.
#[derive(Args, Clone)]
pub struct Writing {
    /// A file to write: .html, .pftrace (Perfetto), .json (Chrome, vizviewer), .txt (call tree), .raw (funtrace)
    /// or .ctb (bundle). Repeatable [default: <input name>.pftrace and .html]
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = parse_output)]
    outputs: Vec<PathBuf>,
    /// In .txt, list the events of all threads in time order in place of a tree for each
    #[arg(long)]
    interleave: bool,
    #[command(flatten)]
    content: Content,
}

/// For the commands that report on any number.
#[derive(Args, Clone)]
pub struct Filing {
    /// The folder for the timelines and bundles
    #[arg(long, value_name = "DIR", default_value = "coretrace-reports")]
    pub out: PathBuf,
    /// Show the bytes of strings, and not only their lengths. The files are then as private as the process or its core
    #[arg(long, conflicts_with = "no_values")]
    show_strings: bool,
    #[command(flatten)]
    pub content: Content,
}

// `run`, `ci` and `recover` write no .txt, but are promised to accept every option of `extract` that version 0.1 had.
#[derive(Args)]
pub struct IgnoredOptions {
    #[arg(long = "interleave", hide = true)]
    _interleave: bool,
}

/// A death whose files have not been written yet.
pub struct Explained {
    name: String,
    /// The process's command line, even if the outputs leave it out.
    pub command: Option<String>,
    pub explanation: Explanation,
}

pub struct Delivered {
    pub timeline: Timeline,
    pub files: Vec<PathBuf>,
    /// A file that cannot be written costs neither the others nor the report.
    pub failure: Option<Error>,
}

fn parse_output(text: &str) -> std::result::Result<PathBuf, String> {
    if output::is_known(text.as_ref()) { Ok(text.into()) } else { Err(output::choices()) }
}

fn with_extensions<'a>(stem: &Path, extensions: impl IntoIterator<Item = &'a &'a str>) -> Vec<PathBuf> {
    extensions.into_iter().map(|extension| stem.with_added_extension(extension)).collect()
}

/// Writes every file that can be written. Of several failures, all but the last are said at once.
fn write_files(explanation: Explanation, outputs: &[PathBuf], interleave: bool) -> Delivered {
    let (mut files, mut failure) = (Vec::new(), None);
    for path in outputs {
        let Err(error) = output::write(path, &explanation, interleave) else {
            files.push(path.clone());
            continue;
        };
        if let Some(earlier) = failure.replace(error) {
            console::say(earlier);
        }
    }
    Delivered { timeline: explanation.timeline, files, failure }
}

impl Content {
    /// A bundle and the JSON report need the line of every function.
    fn options(&self, reading: &Reading, has_bundle: bool) -> ExplainOptions {
        ExplainOptions {
            selection: reading.selection(),
            lines: if self.json || has_bundle { Lines::Everywhere } else { Lines::AroundCrash },
            without_source: self.no_source,
            without_command_line: self.no_command_line,
            disclosure: if self.no_values { Disclosure::Nothing } else { Disclosure::Everything },
            bundle_values: self.bundle_values,
            is_for_log: false,
            with_rejections: self.why_not,
        }
    }

    /// Only a report for a person gets the `heading`.
    fn spell(&self, delivered: &Delivered, heading: &str, spell_json: fn(&Value) -> String) -> String {
        let Delivered { timeline, files, .. } = delivered;
        if self.json {
            spell_json(&render::json::report(timeline, files))
        } else if self.full {
            without_commands(&format!("{heading}{}", report::full(timeline, files)))
        } else {
            without_commands(&report::brief(timeline, files, heading))
        }
    }
}

impl Writing {
    /// Default files are `stem` with an extension added.
    pub fn deliver(&self, readout: Readout, reading: &Reading, stem: &Path) -> Result<()> {
        let outputs = if self.outputs.is_empty() { &with_extensions(stem, DEFAULT_OUTPUTS) } else { &self.outputs };
        let options = self.content.options(reading, outputs.iter().any(|path| is_bundle(path)));
        let explanation = explain(readout, &options)?;
        let delivered = write_files(explanation, outputs, self.interleave);
        console::print(self.content.spell(&delivered, "", render::json::to_text))?;
        delivered.failure.map_or(Ok(()), Err)
    }
}

impl Filing {
    /// The report as it is to be printed.
    pub fn spell(&self, delivered: &Delivered, heading: &str) -> String {
        self.content.spell(delivered, heading, render::json::to_line)
    }

    /// The report for an output that the command shares.
    pub fn spell_under_signature(&self, delivered: &Delivered) -> String {
        self.spell(delivered, &report::signature_heading(&delivered.timeline, self.content.full))
    }

    pub fn explain(&self, readout: Readout, reading: &Reading) -> Result<Explained> {
        let (name, command) = (readout.process_name(), readout.capture().command.clone());
        let mut options = ExplainOptions { is_for_log: true, ..self.content.options(reading, true) };
        if !self.show_strings {
            options.disclosure = options.disclosure.min(Disclosure::NoStrings);
        }
        Ok(Explained { name, command, explanation: explain(readout, &options)? })
    }

    /// The files of one crash.
    pub fn files_of(&self, stem: &str) -> Vec<PathBuf> {
        with_extensions(&self.out.join(stem), DEFAULT_OUTPUTS.iter().chain([&BUNDLE]))
    }

    /// Writes a crash's files without replacing those of another crash. Pids repeat, above all in containers.
    pub fn file(&self, Explained { name, explanation, .. }: Explained, prefix: &str) -> Delivered {
        let name = format!("{prefix}{name}");
        let stems = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let files = stems.map(|stem| self.files_of(&stem)).find(|files| !files.iter().any(|file| file.exists()));
        match create_folder(&self.out) {
            Ok(()) => write_files(explanation, &files.unwrap_or_default(), false),
            Err(error) => Delivered { timeline: explanation.timeline, files: Vec::new(), failure: Some(error) },
        }
    }
}
