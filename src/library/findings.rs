//! The public form of a report's findings, of the runs and processes behind them, and of its notes.

use super::{Certainty, FindingKind};
use crate::base::diagnostic;
use crate::model::{findings, timeline};

/// A cause of the crash or the hang, with the evidence for it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// What the finding is about.
    pub kind: FindingKind,
    /// Whether the record proves it.
    pub certainty: Certainty,
    /// A few words for a heading, such as `use after free`.
    pub title: &'a str,
    /// Whole sentences that name every function, thread, variable, lock and file involved.
    pub message: &'a str,
    /// The events on which the finding rests.
    pub evidence: Vec<Evidence<'a>>,
}

/// Something that may be involved, though nothing shows that it is. Unlike a finding, it blames nobody.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Lead<'a> {
    /// The kind of finding that it would be if it were borne out.
    pub kind: FindingKind,
    /// A few words for a heading.
    pub title: &'a str,
    /// Whole sentences that say what is known and what is not.
    pub message: &'a str,
    /// The events that it speaks of.
    pub evidence: Vec<Evidence<'a>>,
}

/// One event on which a finding or a lead rests.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Evidence<'a> {
    /// What happened, in a word or two, such as `freed`.
    pub role: &'a str,
    /// The number of the later run of `coretrace why` that showed it. Its time is then from that run's end.
    pub run: Option<u32>,
    /// The thread in which it happened. `None` also for a thread of a later run, which is not among the report's.
    pub tid: Option<u32>,
    /// The name that the thread gave itself, if it is known.
    pub thread_name: Option<&'a str>,
    /// When it happened, in nanoseconds from the end.
    pub time_ns: Option<i64>,
    /// The function in which it happened, and then that function's callers.
    pub places: Vec<Place<'a>>,
    /// The indices of the `places` that may have called functions which the record lacks. If 0 is among them, the first
    /// place may be only a caller of the function in which it happened.
    pub holes: Vec<usize>,
    /// The line of interpreted code, such as Python's, that called the native code of `places`.
    pub interpreted_caller: Option<Place<'a>>,
}

/// One of the runs of a command that `coretrace why` made.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Run<'a> {
    /// Its number, from 1, by which evidence refers to it.
    pub number: u32,
    /// What it was made for, in words for a person, such as `with guard pages after heap blocks`.
    pub purpose: &'a str,
    /// How it ended, in words for a person, such as `the same crash`.
    pub outcome: &'a str,
}

/// Another process that bears on the hang or the crash. Its threads are among the report's.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct OtherProcess<'a> {
    /// The pid that its threads have.
    pub pid: u32,
    /// The path of its executable.
    pub program: Option<&'a str>,
    /// Its command line.
    pub command: Option<&'a str>,
    /// Whether it sent the signal that ended the report's own process.
    pub sent_signal: bool,
}

/// A place in the program's code.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Place<'a> {
    /// The function's whole name, or `module+0x1234` if it has no symbol.
    pub function: &'a str,
    /// The source file's path, as the debug information has it.
    pub file: Option<&'a str>,
    /// The line in that file, from 1.
    pub line: Option<u32>,
}

/// A note on something that is missing or doubtful in a report.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Diagnostic<'a> {
    /// One of the codes that `coretrace manual diagnostics` lists, such as `core-cut`.
    pub code: &'a str,
    /// What is missing or doubtful.
    pub message: &'a str,
    /// What would mend it.
    pub remedy: &'a str,
}

impl<'a> Finding<'a> {
    pub(super) fn of(finding: &'a findings::Finding) -> Self {
        Self {
            kind: finding.kind,
            certainty: finding.certainty,
            title: &finding.title,
            message: &finding.message,
            evidence: finding.evidence.iter().map(Evidence::of).collect(),
        }
    }
}

impl<'a> Lead<'a> {
    pub(super) fn of(lead: &'a findings::Lead) -> Self {
        let evidence = lead.evidence.iter().map(Evidence::of).collect();
        Self { kind: lead.kind, title: &lead.title, message: &lead.message, evidence }
    }
}

impl<'a> Evidence<'a> {
    fn of(clue: &'a findings::Clue) -> Self {
        Self {
            role: &clue.role,
            run: clue.run,
            tid: clue.tid.map(|tid| tid.0),
            thread_name: clue.thread_name.as_deref(),
            time_ns: clue.time,
            places: clue.places.iter().map(Place::of).collect(),
            holes: clue.holes.iter().map(|hole| hole.under).collect(),
            interpreted_caller: clue.interpreted_caller.as_deref().map(Place::of),
        }
    }
}

impl<'a> Run<'a> {
    pub(super) fn of(run: &'a findings::RunSummary) -> Self {
        Self { number: run.number, purpose: &run.purpose, outcome: run.outcome }
    }
}

impl<'a> OtherProcess<'a> {
    pub(super) fn of(process: &'a timeline::OtherProcess) -> Self {
        Self {
            pid: process.pid.0,
            program: process.program.as_deref(),
            command: process.command.as_deref(),
            sent_signal: process.is_sender,
        }
    }
}

impl<'a> Place<'a> {
    pub(super) fn of(place: &'a timeline::Place) -> Self {
        Self { function: &place.function, file: place.file.as_deref(), line: place.line }
    }
}

impl<'a> Diagnostic<'a> {
    pub(super) fn of(note: &'a diagnostic::Diagnostic) -> Self {
        Self { code: &note.code, message: &note.message, remedy: &note.remedy }
    }
}
