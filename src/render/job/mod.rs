//! The summaries of all the crashes of a CI job or a fleet.

pub mod github;
pub mod junit;
pub mod markdown;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{json, report, words};
use crate::base::text::printable;
use crate::format::summary;
use crate::model::findings::{Certainty, Finding, Signature};
use crate::model::ids::Pid;
use crate::model::timeline::{Lane, Place, Timeline};

#[derive(Default)]
pub struct Job {
    crashes: Vec<Crash>,
    /// The indices of the crashes, by their signature.
    by_signature: BTreeMap<Signature, Vec<usize>>,
    /// How many deaths each rule has expected.
    pub expected: BTreeMap<String, usize>,
    /// Each file that gave no result, with why.
    pub unreadable: Vec<(PathBuf, String)>,
    /// Why there may be no cores, and which were passed over.
    pub notes: Vec<String>,
}

/// What the summaries need, so that timelines need not be kept.
struct Crash {
    core: PathBuf,
    program: String,
    pid: Option<Pid>,
    test: Option<String>,
    build_id: Option<String>,
    /// When the process died, in RFC 3339, so that sorting the text sorts the times.
    time: Option<String>,
    signal: Option<String>,
    headline: String,
    /// The strongest finding, without its evidence.
    finding: Option<Finding>,
    signature: Signature,
    brief_signature: String,
    place: Option<(String, u32)>,
    /// The interpreted line that led to the crash, such as `test_empty at suite.py:2`.
    interpreted_line: Option<String>,
    /// The text report. It is empty for a crash that is only counted.
    report: String,
    files: Vec<PathBuf>,
}

/// The crashes of one signature. The first has a report.
struct Group<'a>(Vec<&'a Crash>);

impl Crash {
    /// The message of the strongest finding, marked if that is only a suspect.
    fn cause(&self) -> Option<String> {
        self.finding.as_ref().map(|finding| match finding.certainty {
            Certainty::Certain => finding.message.clone(),
            Certainty::Suspect => format!("Suspect: {}", finding.message),
        })
    }

    /// The cause if one was found, the signal, and the interpreted line unless the cause has named it.
    fn message(&self) -> String {
        let message = self.cause().map_or(self.headline.clone(), |cause| format!("{cause} ({})", self.headline));
        match &self.interpreted_line {
            Some(line) if !message.contains(line) => format!("{message}, under {line}"),
            _ => message,
        }
    }
}

impl<'a> Group<'a> {
    /// The times of the group's first and last crash, among those that are known.
    fn times(&self) -> Option<(&'a str, &'a str)> {
        let times = self.0.iter().filter_map(|crash| crash.time.as_deref());
        times.clone().min().zip(times.max())
    }

    /// The builds that crashed, the most frequent first.
    fn builds(&self) -> Vec<summary::Build<'a>> {
        let mut counts = BTreeMap::new();
        for crash in &self.0 {
            *counts.entry((crash.program.as_str(), crash.build_id.as_deref())).or_default() += 1;
        }
        let build = |((program, build_id), count)| summary::Build { program, build_id, count };
        let mut builds: Vec<_> = counts.into_iter().map(build).collect();
        builds.sort_by_key(|build| std::cmp::Reverse(build.count));
        builds
    }

    /// Such as `from … to …, in server 1a2b3c4d (7×), server 5e6f7a8b (2×)`. Safe for a terminal.
    fn spread(&self) -> String {
        const MAX_BUILDS: usize = 4;
        let (builds, times) = (self.builds(), self.times());
        let word = |build: &summary::Build| {
            format!("{} {:.12} ({}×)", build.program, build.build_id.unwrap_or("without a build id"), build.count)
        };
        let more = builds.len().checked_sub(MAX_BUILDS + 1).map(|more| format!("{} more", more + 1));
        let builds: Vec<String> = builds.iter().take(MAX_BUILDS).map(word).chain(more).collect();
        let times = times.map_or(String::new(), |(first, last)| format!("from {first} to {last}, "));
        printable(&format!("{times}in {}", builds.join(", "))).into()
    }

    /// The group's count and signature, and for several crashes a line on their spread. It is safe for a terminal.
    fn lines(&self, is_full: bool) -> String {
        let (count, signature) = (self.0.len(), &self.0[0].signature);
        let description = if is_full { &signature.0 } else { &self.0[0].brief_signature };
        let line = format!("{count:>4} × {} [{}]", printable(description), signature.hash());
        if count > 1 { format!("{line}\n       {}", self.spread()) } else { line }
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}

impl Job {
    /// Adds a crash. Without `files` it is only counted, which is right only for a signature that the job knows.
    pub fn add(&mut self, core: &Path, timeline: &Timeline, files: Option<Vec<PathBuf>>) {
        let place = timeline.crashed_thread().and_then(Lane::blamed_frame).map(|frame| timeline.place(frame));
        let caller = timeline.crashed_thread().and_then(|lane| timeline.interpreted_caller(lane));
        let program = timeline.modules.iter().find(|module| Some(&module.path) == timeline.program.as_ref());
        let report = files.as_ref().map_or(String::new(), |files| report::full(timeline, files));
        let signature = timeline.signature.clone();
        self.by_signature.entry(signature.clone()).or_default().push(self.crashes.len());
        self.crashes.push(Crash {
            core: core.into(),
            program: words::program_name(timeline),
            pid: timeline.pid,
            test: timeline.test.clone(),
            build_id: program.and_then(|program| program.build_id.clone()),
            time: words::wall_time(timeline),
            signal: timeline.signal.map(|signal| signal.name()),
            headline: timeline
                .fault
                .or(timeline.signal)
                .map_or(words::without_signal(timeline).into(), |signal| words::signal_sentence(timeline, signal)),
            finding: timeline.findings.first().map(|finding| Finding { evidence: Vec::new(), ..finding.clone() }),
            signature,
            brief_signature: words::brief_signature(timeline),
            place: place.into_iter().chain(caller).find_map(|place| place.file.clone().zip(place.line)),
            interpreted_line: place
                .into_iter()
                .chain(caller)
                .find(|place| place.language.is_some())
                .map(Place::function_and_line),
            report: anstream::adapter::strip_str(&report).to_string(),
            files: files.unwrap_or_default(),
        });
    }

    pub fn has_crashes(&self) -> bool {
        !self.crashes.is_empty()
    }

    pub fn knows_signature_of(&self, timeline: &Timeline) -> bool {
        self.by_signature.contains_key(&timeline.signature)
    }

    /// The crashes grouped by signature, the largest group first.
    fn groups(&self) -> Vec<Group<'_>> {
        let group = |indices: &Vec<usize>| Group(indices.iter().map(|&index| &self.crashes[index]).collect());
        let mut groups: Vec<Group> = self.by_signature.values().map(group).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.0.len()));
        groups
    }

    pub fn tally(&self) -> String {
        let count = |number: usize, one: &str, many: &str| format!("{number} {}", if number == 1 { one } else { many });
        let mut tally = match self.crashes.len() {
            0 => "No crash found".into(),
            crashes => format!(
                "{} with {}",
                count(crashes, "crash", "crashes"),
                count(self.by_signature.len(), "signature", "signatures")
            ),
        };
        if !self.unreadable.is_empty() {
            tally += &format!(", and {}", count(self.unreadable.len(), "unreadable core", "unreadable cores"));
        }
        if !self.expected.is_empty() {
            tally += &format!(", besides {}", count(self.expected.values().sum(), "expected death", "expected deaths"));
        }
        tally
    }

    /// An entry for each signature, safe for a terminal.
    pub fn group_lines(&self, is_full: bool) -> Vec<String> {
        self.groups().iter().map(|group| group.lines(is_full)).collect()
    }

    /// A line for each rule that expected a death, safe for a terminal.
    pub fn expected_lines(&self) -> Vec<String> {
        self.expected.iter().map(|(rule, count)| format!("{count:>4} × expected by `{}`", printable(rule))).collect()
    }

    pub fn to_json(&self) -> String {
        let crashes = self.crashes.iter().map(|crash| summary::Crash {
            core: json::path(&crash.core),
            program: &crash.program,
            pid: crash.pid,
            test: crash.test.as_deref(),
            build_id: crash.build_id.as_deref(),
            time: crash.time.as_deref(),
            signal: crash.signal.as_deref(),
            cause: crash.finding.as_ref().map(|finding| summary::Cause {
                kind: finding.kind.key(),
                certainty: finding.certainty.key(),
                message: &finding.message,
            }),
            signature: crash.signature.hash(),
            file: crash.place.as_ref().map(|(file, _)| file.as_str()),
            line: crash.place.as_ref().map(|&(_, line)| line),
            files: crash.files.iter().map(|file| json::path(file)).collect(),
        });
        let groups = self.groups().into_iter().map(|group| summary::Group {
            signature: group.0[0].signature.hash(),
            description: &group.0[0].signature.0,
            count: group.0.len(),
            builds: group.builds(),
            first_time: group.times().map(|(first, _)| first),
            last_time: group.times().map(|(_, last)| last),
        });
        let unreadable =
            self.unreadable.iter().map(|(core, error)| summary::Unreadable { core: json::path(core), error });
        json::to_text(&summary::Summary {
            version: summary::VERSION,
            crashes: crashes.collect(),
            groups: groups.collect(),
            expected: self.expected.iter().map(|(rule, &count)| summary::Expected { rule, count }).collect(),
            unreadable: unreadable.collect(),
            notes: &self.notes,
        })
    }
}
