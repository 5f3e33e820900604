//! Fits a report on one screen. Each part offers forms of growing length, and room goes to the most useful first.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use crate::base::text::{printable, without_commands};
use crate::model::ids::Tid;
use crate::model::timeline::{FunctionId, Place, Timeline};

pub const ROWS: usize = 40;
pub const COLUMNS: usize = 120;

/// Of how much use a form is to someone who must fix the bug, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// What went wrong, and where.
    Essential,
    /// What limits the report.
    Notes,
    /// The evidence, and the further findings.
    Findings,
    /// What to do about the notes, what may be involved, and the last calls before a crash.
    Remedies,
    /// The first values, and the runs of `why`.
    Circumstances,
    Context,
    Detail,
    /// Worth reading only while the cause is unknown.
    Spare,
}

impl Worth {
    const ALL: [Self; 8] = [
        Self::Essential,
        Self::Notes,
        Self::Findings,
        Self::Remedies,
        Self::Circumstances,
        Self::Context,
        Self::Detail,
        Self::Spare,
    ];
}

/// Some lines of a report, with what they speak of. That decides which notes bear on them, and what is left out.
#[derive(Default, Clone)]
pub struct Form {
    pub text: String,
    /// The modules whose symbols or lines it has or lacks, in the order of their first mention.
    pub modules: Vec<String>,
    pub threads: BTreeSet<Tid>,
    /// Whether it would read otherwise if the record had more calls.
    pub rests_on_calls: bool,
    /// Whether it has an event whose function is missing from the record.
    pub lacks_doer: bool,
    pub findings: usize,
    pub leads: usize,
}

impl Form {
    pub fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{line}").ok();
    }

    pub fn mention(&mut self, timeline: &Timeline, place: &Place) {
        // A place from the ring names no module.
        let of_function = || {
            let id =
                place.function_id.filter(|id| id.index() < timeline.functions.len() && place.language.is_none())?;
            timeline.place_of(id, true).module
        };
        self.modules.extend(place.module.clone().or_else(of_function));
    }

    /// A call has no line in the report, so its module's files matter only if it lacks a name.
    pub fn mention_call(&mut self, timeline: &Timeline, function: FunctionId) {
        self.rests_on_calls = true;
        if timeline.function(function).is_nameless {
            self.mention(timeline, &timeline.place_of(function, true));
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.text += &other.text;
        self.modules.extend_from_slice(&other.modules);
        self.threads.extend(&other.threads);
        self.rests_on_calls |= other.rests_on_calls;
        self.lacks_doer |= other.lacks_doer;
        self.findings += other.findings;
        self.leads += other.leads;
    }
}

/// The forms of one section, shortest first.
#[derive(Default)]
pub struct Part {
    /// It is printed whatever the room, so its length must not depend on the input.
    pub least: Form,
    pub longer: Vec<(Worth, Form)>,
}

impl Part {
    /// A part that may be left out.
    pub fn of(longer: impl IntoIterator<Item = (Worth, Form)>) -> Self {
        Self { least: Form::default(), longer: longer.into_iter().collect() }
    }
}

/// How many notes are spelled out, and how many of those get their remedy.
#[derive(Default, Clone, Copy)]
pub struct Allowance {
    pub messages: usize,
    pub remedies: usize,
}

impl Allowance {
    /// The next larger one, if that is worth as much as `worth`.
    fn raised(self, worth: Worth) -> Option<Self> {
        let most_remedies = match worth {
            Worth::Essential => return None,
            Worth::Notes | Worth::Findings => 0,
            Worth::Remedies | Worth::Circumstances | Worth::Context => 2,
            Worth::Detail | Worth::Spare => ROWS,
        };
        if self.messages < ROWS {
            return Some(Self { messages: self.messages + 1, ..self });
        }
        (self.remedies < most_remedies).then_some(Self { remedies: self.remedies + 1, ..self })
    }
}

/// At most how many columns a terminal gives a character. Only those from U+1100 on can be wide, and the punctuation,
/// arrows and shapes among them are not.
fn width_of_character(character: char) -> usize {
    match character {
        ..'\u{1100}' | '\u{2000}'..='\u{22ff}' | '\u{25a0}'..='\u{25fc}' => 1,
        _ => 2,
    }
}

pub fn width_of(text: &str) -> usize {
    text.chars().map(width_of_character).sum()
}

/// How many rows of the screen the text takes as it is printed, with its long lines wrapped.
pub fn rows_of(text: &str) -> usize {
    let printed = without_commands(&anstream::adapter::strip_str(text).to_string());
    printed.lines().map(|line| width_of(line).div_ceil(COLUMNS).max(1)).sum()
}

/// Makes text safe for a terminal, and cuts out the middle of what is wider than `columns`. A message says what
/// happened at its start and has its doubts at its end, so both stay, as whole sentences where it has several.
pub fn without_middle(text: &str, columns: usize) -> String {
    const CUT: &str = " […] ";
    let text = printable(text);
    if width_of(&text) <= columns {
        return text.into();
    }
    let half = (columns - width_of(CUT)) / 2;
    let length_within_half = |characters: &mut dyn Iterator<Item = char>| {
        let mut used = 0;
        let fits = |&character: &char| {
            used += width_of_character(character);
            used <= half
        };
        characters.take_while(fits).map(char::len_utf8).sum::<usize>()
    };
    let start = &text[..length_within_half(&mut text.chars())];
    let end = &text[text.len() - length_within_half(&mut text.chars().rev())..];
    let start = start.rfind(". ").map_or(start, |stop| &start[..=stop]);
    let end = end.split_once(". ").map_or(end, |(_, sentences)| sentences);
    format!("{start}{CUT}{end}")
}

/// The parts in the longest forms that fit, followed by the `ending` for what they show. No form is worth less than
/// `least_worth`. Parts take turns among the forms of equal worth.
pub fn fit(parts: &[Part], least_worth: Worth, ending: impl Fn(&Form, Allowance) -> String) -> String {
    let compose = |steps: &[usize], allowance: Allowance| {
        let mut body = Form::default();
        for (part, &steps) in parts.iter().zip(steps) {
            body.append(part.longer[..steps].last().map_or(&part.least, |(_, form)| form));
        }
        let ending = ending(&body, allowance);
        body.text + &ending
    };
    let fits = |steps: &[usize], allowance: Allowance| rows_of(&compose(steps, allowance)) <= ROWS;
    let (mut steps, mut allowance) = (vec![0; parts.len()], Allowance::default());
    let mut growing: Vec<usize> = (0..parts.len()).collect();
    for worth in Worth::ALL.into_iter().filter(|&worth| worth <= least_worth) {
        while let Some(raised) = allowance.raised(worth).filter(|&raised| fits(&steps, raised)) {
            allowance = raised;
        }
        let is_due = |part: usize, steps: &[usize]| parts[part].longer.get(steps[part]).is_some_and(|it| it.0 <= worth);
        while growing.iter().any(|&part| is_due(part, &steps)) {
            growing.retain(|&part| {
                if !is_due(part, &steps) {
                    return true;
                }
                steps[part] += 1;
                let has_room = fits(&steps, allowance);
                steps[part] -= usize::from(!has_room);
                has_room
            });
        }
    }
    compose(&steps, allowance)
}
