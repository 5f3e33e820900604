//! The summaries of all the crashes of a CI job.

pub mod github;
pub mod junit;
pub mod markdown;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::report::Report;
use super::{json, signature, words};
use crate::base::text::printable;
use crate::format::summary;
use crate::model::findings::Certainty;
use crate::model::timeline::{Lane, Timeline};

#[derive(Default)]
pub struct Job {
    pub crashes: Vec<Crash>,
    /// Each core that gave no result, with why.
    pub unreadable: Vec<(PathBuf, String)>,
    /// Why there may be no cores.
    pub notes: Vec<String>,
}

/// What the summaries need, so that timelines need not be kept.
pub struct Crash {
    core: PathBuf,
    program: String,
    pid: Option<u32>,
    signal: Option<String>,
    headline: String,
    /// The message of the strongest finding, marked if that is only a suspect.
    cause: Option<String>,
    signature: String,
    place: Option<(String, u32)>,
    report: String,
    files: Vec<PathBuf>,
}

impl Crash {
    pub fn new(core: &Path, timeline: &Timeline, files: Vec<PathBuf>) -> Self {
        let place = timeline.crashed_thread().and_then(Lane::blamed_frame).map(|frame| timeline.place(frame));
        Self {
            core: core.into(),
            program: words::program_name(timeline),
            pid: timeline.pid,
            signal: timeline.signal.map(|signal| signal.name()),
            headline: timeline
                .fault
                .or(timeline.signal)
                .map_or(words::without_signal(timeline).into(), |signal| words::signal_sentence(timeline, signal)),
            cause: timeline.findings.first().map(|finding| match finding.certainty {
                Certainty::Certain => finding.message.clone(),
                Certainty::Suspect => format!("Suspect: {}", finding.message),
            }),
            signature: signature::describe(timeline),
            place: place.and_then(|place| place.file.clone().zip(place.line)),
            report: anstream::adapter::strip_str(&Report { timeline, files: &files }.to_string()).to_string(),
            files,
        }
    }

    /// The cause if one was found, and then the signal.
    fn message(&self) -> String {
        self.cause.as_ref().map_or(self.headline.clone(), |cause| format!("{cause} ({})", self.headline))
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}

impl Job {
    /// By signature, the most frequent first.
    fn groups(&self) -> Vec<Vec<&Crash>> {
        let mut crashes: Vec<&Crash> = self.crashes.iter().collect();
        crashes.sort_by_key(|crash| &crash.signature);
        let mut groups: Vec<_> = crashes.chunk_by(|a, b| a.signature == b.signature).map(<[_]>::to_vec).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        groups
    }

    pub fn tally(&self) -> String {
        let count = |number: usize, one: &str, many: &str| format!("{number} {}", if number == 1 { one } else { many });
        let mut tally = match self.crashes.len() {
            0 => "No crash found".into(),
            crashes => format!(
                "{} with {}",
                count(crashes, "crash", "crashes"),
                count(self.groups().len(), "signature", "signatures")
            ),
        };
        if !self.unreadable.is_empty() {
            tally += &format!(", and {}", count(self.unreadable.len(), "unreadable core", "unreadable cores"));
        }
        tally
    }

    /// One line for each group, safe for a terminal.
    pub fn group_lines(&self) -> Vec<String> {
        self.groups().iter().map(|group| format!("{:>4} × {}", group.len(), printable(&group[0].signature))).collect()
    }

    pub fn to_json(&self) -> Value {
        let crashes = self.crashes.iter().map(|crash| summary::Crash {
            core: json::path(&crash.core),
            program: &crash.program,
            pid: crash.pid,
            signal: crash.signal.as_deref(),
            cause: crash.cause.as_deref(),
            signature: signature::hash(&crash.signature),
            file: crash.place.as_ref().map(|(file, _)| file.as_str()),
            line: crash.place.as_ref().map(|&(_, line)| line),
            files: crash.files.iter().map(|file| json::path(file)).collect(),
        });
        let groups = self.groups().into_iter().map(|group| summary::Group {
            signature: signature::hash(&group[0].signature),
            description: &group[0].signature,
            count: group.len(),
        });
        let unreadable =
            self.unreadable.iter().map(|(core, error)| summary::Unreadable { core: json::path(core), error });
        json!(summary::Summary {
            version: summary::VERSION,
            crashes: crashes.collect(),
            groups: groups.collect(),
            unreadable: unreadable.collect(),
            notes: &self.notes,
        })
    }
}
