//! The report's notes. A brief report has only those that limit what it shows.

use std::collections::BTreeSet;

use super::names::fitted_name;
use super::screen::{Allowance, COLUMNS, Form, without_middle};
use super::style::{HEADING, NOTICE};
use crate::base::count::count_of;
use crate::base::diagnostic::*;
use crate::base::files::name_of;
use crate::base::text::printable;
use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};

/// Further notes of one kind are only counted.
const MAX_OF_KIND: usize = 3;
const MAX_SWITCHED_NAMED: usize = 4;

/// When a note limits a brief report.
enum Bearing {
    Always,
    Never,
    /// If the report has code of one of these modules.
    OnModules(Vec<String>),
    OnThread(Tid),
    OnCalls,
    OnMissingDoer,
}

pub struct Notes<'a> {
    timeline: &'a Timeline,
    /// One for each of the timeline's diagnostics.
    bearings: Vec<Bearing>,
}

/// Whether `message` has the file's name as a word, or at the end of a path.
fn names_file(message: &str, name: &str) -> bool {
    let is_whole = |(at, _): (usize, &str)| {
        (at == 0 || message[..at].ends_with('/')) && message[at + name.len()..].starts_with(' ')
    };
    message.match_indices(name).any(is_whole)
}

/// The thread that a note on one thread names, as in `The clock of thread 12 jumped`.
fn thread_in(message: &str) -> Option<Tid> {
    let (_, rest) = message.split_once("hread ")?;
    rest.split(|each: char| !each.is_ascii_digit()).next()?.parse().ok().map(Tid)
}

/// Whether the record has calls in the module of the thread's blamed frame.
fn has_calls_at_blame(timeline: &Timeline, focus: &Lane) -> bool {
    let (Some(stack), Some(blamed)) = (&focus.stack, focus.blamed_frame()) else { return false };
    let module = &timeline.place(blamed).module;
    stack.frames.iter().any(|frame| frame.running.is_some() && timeline.place(frame).module == *module)
}

/// A kind of note that is not listed here, such as one from a later release, is always shown.
fn bearing_of(note: &Diagnostic, timeline: &Timeline, focus: Option<&Lane>, modules: &BTreeSet<String>) -> Bearing {
    let is_any = |problems: &[Problem]| problems.iter().any(|problem| problem.is_kind_of(note));
    let always_if = |is_so: bool| if is_so { Bearing::Always } else { Bearing::Never };
    let is_open = !timeline.is_cause_known;
    if is_any(&[RECURSION_FOLDED, CALLS_DROPPED, BUDGET_EXCEEDED]) {
        // These are about the files, or about what recording cost.
        Bearing::Never
    } else if is_any(&[NO_RINGS, RINGS_SHRUNK, THREADS_FORGOTTEN, GUARD_FULL, WATCH_REFUSED]) {
        // These say why the cause may be unknown.
        always_if(is_open)
    } else if is_any(&[TIMED_OUT]) {
        always_if(is_open && timeline.fault.is_none())
    } else if is_any(&[MODULES_UNPATCHED]) {
        always_if(is_open && !focus.is_some_and(|focus| has_calls_at_blame(timeline, focus)))
    } else if is_any(&[FUNCTIONS_UNPATCHED]) {
        // Where functions were switched off too, that note accounts for what is missing.
        if timeline.switched.is_empty() { Bearing::OnMissingDoer } else { Bearing::Never }
    } else if is_any(&[FUNCTIONS_SWITCHED, FUNCTIONS_SKIPPED, XRAY_ERASES_CALLS]) {
        Bearing::OnCalls
    } else if is_any(&[STACK_DISAGREES, RETURNS_UNMATCHED, CLOCK_STEPPED]) {
        thread_in(&note.message).map_or(Bearing::Always, Bearing::OnThread)
    } else if is_any(&[NO_SYMBOLS, NO_LINES, MODULE_MISSING, MODULE_MISMATCHED]) {
        let named: Vec<String> = modules.iter().filter(|name| names_file(&note.message, name)).cloned().collect();
        if named.is_empty() { Bearing::Always } else { Bearing::OnModules(named) }
    } else {
        Bearing::Always
    }
}

impl<'a> Notes<'a> {
    pub fn of(timeline: &'a Timeline, focus: Option<&Lane>) -> Self {
        let of_places = timeline.places.iter().filter_map(|place| place.module.clone());
        let modules = timeline.modules.iter().map(|module| name_of(module.path.as_ref())).chain(of_places).collect();
        let bearings = timeline.diagnostics.iter().map(|note| bearing_of(note, timeline, focus, &modules)).collect();
        Self { timeline, bearings }
    }

    /// The notes that limit `body`, the gravest first. Those on modules are in the order in which it mentions them.
    fn limiting(&self, body: &Form) -> Vec<&'a Diagnostic> {
        let rank = |bearing: &Bearing| match bearing {
            Bearing::Always => Some(0),
            Bearing::Never => None,
            Bearing::OnModules(named) => body.modules.iter().position(|module| named.contains(module)),
            Bearing::OnThread(tid) => (body.rests_on_calls && body.threads.contains(tid)).then_some(0),
            Bearing::OnCalls => body.rests_on_calls.then_some(usize::MAX),
            Bearing::OnMissingDoer => body.lacks_doer.then_some(usize::MAX),
        };
        let all = self.bearings.iter().zip(&self.timeline.diagnostics);
        let mut ranked: Vec<_> = all.filter_map(|(bearing, note)| Some((rank(bearing)?, note))).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, note)| note).collect()
    }

    /// The names of the functions that were switched off if they are few, and else their number.
    fn switched_functions(&self) -> String {
        let switched = &self.timeline.switched;
        if switched.len() > MAX_SWITCHED_NAMED {
            return count_of(switched.len(), "hot function");
        }
        let names = switched.iter().map(|each| fitted_name(self.timeline.function(each.function), COLUMNS / 4));
        names.collect::<Vec<_>>().join(", ")
    }

    /// A note's message and remedy. The lists and counts of those on unrecorded functions tell a reader nothing.
    fn words_of(&self, note: &Diagnostic) -> (String, String) {
        if FUNCTIONS_SWITCHED.is_kind_of(note) {
            let message = format!("The budget switched off {}, whose calls may be missing.", self.switched_functions());
            return (message, "A budget of `none` keeps every call.".into());
        }
        if FUNCTIONS_UNPATCHED.is_kind_of(note) {
            let message = "Some functions could not be patched in full, so their calls may be missing.";
            return (message.into(), "A build with `coretrace cc` needs no patches.".into());
        }
        // The stack shows both the offsets and the reason why it ends.
        let repeated = [(NO_SYMBOLS, ", so its functions"), (STACK_CUT, ": ")];
        let start = repeated
            .iter()
            .find(|(problem, _)| problem.is_kind_of(note))
            .and_then(|(_, rest)| note.message.split_once(rest));
        let message = start.map_or(note.message.clone(), |(start, _)| format!("{start}."));
        (without_middle(&message, 4 * COLUMNS), without_middle(&note.remedy, 4 * COLUMNS))
    }

    /// The section for `body`, and how many of all the notes it does not spell out. A note that limits the report and
    /// has no room is named by its code.
    pub fn bearing_on(&self, body: &Form, allowance: Allowance) -> (String, usize) {
        let mut kept: Vec<(&Diagnostic, usize)> = Vec::new();
        for note in self.limiting(body) {
            let mut alike: Vec<_> = kept.iter_mut().filter(|(earlier, _)| earlier.code == note.code).collect();
            match alike.get_mut(MAX_OF_KIND - 1) {
                Some((_, more)) => *more += 1,
                None => kept.push((note, 0)),
            }
        }
        let (spelled, rest) = kept.split_at(allowance.messages.min(kept.len()));
        let mut form = Form::default();
        if !kept.is_empty() {
            form.line(format!("\n{HEADING}Notes{HEADING:#}"));
        }
        for (rank, &(note, more)) in spelled.iter().enumerate() {
            let (message, remedy) = self.words_of(note);
            let more = if more > 0 { format!(" ({more} more like it)") } else { String::new() };
            let remedy = if rank < allowance.remedies { format!(" {remedy}") } else { String::new() };
            form.line(format!("  {NOTICE}{message}{NOTICE:#}{more}{remedy}"));
        }
        let codes: BTreeSet<&str> = rest.iter().map(|(note, _)| note.code.as_str()).collect();
        if !codes.is_empty() {
            let line = format!("These limit this report too: {}", Vec::from_iter(codes).join(", "));
            form.line(format!("  {NOTICE}{}{NOTICE:#}", without_middle(&line, 4 * COLUMNS - 2)));
        }
        (form.text, self.timeline.diagnostics.len() - spelled.len())
    }
}

pub fn full(timeline: &Timeline) -> String {
    let mut form = Form::default();
    if !timeline.diagnostics.is_empty() {
        form.line(format!("\n{HEADING}Notes{HEADING:#}"));
    }
    for Diagnostic { message, remedy, .. } in &timeline.diagnostics {
        form.line(format!("  {NOTICE}{}{NOTICE:#}\n    {}", printable(message), printable(remedy)));
    }
    form.text
}
