//! The reports that `run` has yet to print, and its counts of the deaths that get none. The command shares standard
//! output, and may be in the middle of a line at any moment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::console;
use super::deliver::{Explained, Filing};
use super::expected::Expectations;
use crate::base::error::Error;
use crate::model::timeline::Timeline;

/// Further repeats of a crash are only counted.
const REPORTS_OF_EACH_SIGNATURE: usize = 5;

#[derive(Default)]
pub struct Backlog<'a> {
    reports: Vec<String>,
    notes: Vec<Error>,
    files: Vec<PathBuf>,
    /// How many deaths each rule has expected.
    expected: BTreeMap<&'a str, usize>,
    /// How often each unexpected death has come.
    counts: BTreeMap<Repeat, usize>,
}

/// What the repeats of one crash share. A signature such as `SIGSEGV in main` can be that of many.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Repeat {
    hash: String,
    program: Option<String>,
    lines: Vec<Option<u32>>,
}

impl Repeat {
    fn of(timeline: &Timeline) -> Self {
        let stack = timeline.crashed_thread().and_then(|lane| lane.stack.as_ref());
        let frames = stack.and_then(|stack| stack.frames.get(..=stack.blamed?)).unwrap_or_default();
        let lines = frames.last().into_iter().chain(frames.first()).map(|frame| timeline.place(frame).line).collect();
        Self { hash: timeline.signature.hash(), program: timeline.program.clone(), lines }
    }
}

fn deaths(count: usize) -> String {
    format!("{count} {}", if count == 1 { "death" } else { "deaths" })
}

impl<'a> Backlog<'a> {
    /// The death's files are written at once, in case this process is killed with the command.
    pub fn add(&mut self, death: Explained, expectations: &'a Expectations, filing: &Filing) {
        if let Some(rule) = expectations.rule_for(&death.explanation.timeline, death.command.as_ref()) {
            *self.expected.entry(rule).or_default() += 1;
            return;
        }
        let count = self.counts.entry(Repeat::of(&death.explanation.timeline)).or_default();
        *count += 1;
        if *count > REPORTS_OF_EACH_SIGNATURE {
            return;
        }
        let delivered = filing.file(death, "");
        self.reports.push(filing.spell_under_signature(&delivered));
        self.files.extend(delivered.files);
        self.notes.extend(delivered.failure);
    }

    pub fn add_note(&mut self, note: Error) {
        self.notes.push(note);
    }

    pub fn print(&mut self) {
        self.reports.drain(..).try_for_each(console::print).unwrap_or_else(console::say);
        self.notes.drain(..).for_each(console::say);
    }

    /// Drops the reports and removes their files, for a command that has succeeded.
    pub fn discard(&mut self) {
        for file in self.files.drain(..) {
            std::fs::remove_file(file).ok();
        }
        self.reports.clear();
        let count = std::mem::take(&mut self.counts).values().sum::<usize>() + std::mem::take(&mut self.notes).len();
        if count > 0 {
            console::say(format!("{} left unreported, since the command succeeded", deaths(count)));
        }
    }

    /// Prints the reports that are left, and then the counts.
    pub fn finish(mut self) {
        self.print();
        for (Repeat { hash, .. }, count) in self.counts {
            if count > REPORTS_OF_EACH_SIGNATURE {
                console::say(format!(
                    "a crash with the signature {hash} came {count} times; the first {REPORTS_OF_EACH_SIGNATURE} are reported"
                ));
            }
        }
        for (rule, count) in self.expected {
            console::say(format!("{} as expected by `{rule}`", deaths(count)));
        }
    }
}
