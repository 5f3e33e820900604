//! The findings with which the report opens, and the leads, unusual calls, runs and rejections that follow.

use super::fold::MAX_RECENT;
use super::names::fitted_symbol;
use super::screen::{COLUMNS, Form, Part, Worth, width_of, without_middle};
use super::style::{ALARM, FAINT, HEADING, NOTICE};
use crate::base::text::fitted;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind, Lead, Rejection, RunSummary, UnusualCall};
use crate::model::timeline::{Lane, Timeline};
use crate::render::words;

const MAX_FINDINGS: usize = 4;
const MAX_LEADS: usize = 3;
/// The columns of a message that is printed whatever the room, and of one that is printed if there is room.
const LEAST_MESSAGE: usize = 4 * COLUMNS - 2;
const LONG_MESSAGE: usize = 10 * COLUMNS - 2;
const FEW_CLUES: usize = 4;
const MANY_CLUES: usize = 8;

/// How much is shown of a finding or a lead.
#[derive(Clone, Copy)]
struct Extent {
    message_columns: usize,
    clues: usize,
}

const WHOLE: Extent = Extent { message_columns: usize::MAX, clues: usize::MAX };

fn with_clues(clues: usize) -> Extent {
    Extent { message_columns: LONG_MESSAGE, clues }
}

fn finding_form(timeline: &Timeline, rank: usize, extent: Extent) -> Form {
    let (finding, mut form) = (&timeline.findings[rank], Form { findings: 1, ..Form::default() });
    let style = if finding.certainty == Certainty::Certain { ALARM } else { NOTICE };
    let heading = without_middle(&words::finding_heading(finding, rank), extent.message_columns / 4);
    form.line(format!("{}{style}{heading}{style:#}", if rank == 0 { "\n" } else { "" }));
    add_account(timeline, &finding.message, &finding.evidence, extent, &mut form);
    form
}

fn leads_form(timeline: &Timeline, leads: &[Lead], extent: Extent) -> Form {
    let mut form = Form { leads: leads.len(), ..Form::default() };
    if !leads.is_empty() {
        form.line(format!("\n{HEADING}Leads{HEADING:#} {FAINT}(nothing shows that these are involved){FAINT:#}"));
    }
    leads.iter().for_each(|lead| add_account(timeline, &lead.message, &lead.evidence, extent, &mut form));
    form
}

fn add_account(timeline: &Timeline, message: &str, evidence: &[Clue], extent: Extent, form: &mut Form) {
    // One line, which the terminal wraps, so that a search for any part of the message finds it.
    form.line(format!("  {}", without_middle(&words::without_unscoped_callers(message), extent.message_columns)));
    for clue in evidence {
        form.threads.extend(clue.tid.filter(|tid| form.text.contains(&format!("thread {tid}"))));
        clue.places.iter().take(1).for_each(|place| form.mention(timeline, place));
        form.lacks_doer |= clue.hole_under(0).is_some();
        form.rests_on_calls |= clue.hole_under(0).is_some();
    }
    // Where the thread crashed is the next thing in the report, so that row alone would only repeat it.
    if extent.clues == 0 || evidence.iter().all(|clue| clue.time == Some(0) && clue.run.is_none()) {
        return;
    }
    let shown = if evidence.len() - 1 <= extent.clues { evidence } else { &evidence[..extent.clues] };
    let columns = if extent.clues == WHOLE.clues { usize::MAX } else { COLUMNS };
    add_rows(shown.iter().map(|clue| (words::clue_cells(clue), 1 + clue.helpers)), columns, form);
    form.threads.extend(shown.iter().filter_map(|clue| clue.tid));
    if shown.len() < evidence.len() {
        form.line(format!("  {FAINT}… {} more rows{FAINT:#}", evidence.len() - shown.len()));
    }
}

pub fn full(timeline: &Timeline) -> Form {
    let mut form = Form::default();
    (0..timeline.findings.len()).for_each(|rank| form.append(&finding_form(timeline, rank, WHOLE)));
    form.append(&leads_form(timeline, &timeline.leads, WHOLE));
    form
}

/// Whether a certain finding has named the cause, and every function that had a part in it. Guesses at the cause could
/// then only mislead.
fn is_settled(timeline: &Timeline) -> bool {
    let certain = timeline.findings.iter().filter(|finding| finding.certainty == Certainty::Certain);
    timeline.is_cause_known && certain.flat_map(|finding| &finding.evidence).all(|clue| clue.hole_under(0).is_none())
}

/// Whether a finding adds nothing to a settled cause: it is a guess at that, or only describes the faulting instruction.
/// One process may hang in several ways at once, so a suspected hang is no guess at another.
fn is_superseded(finding: &Finding) -> bool {
    match finding.certainty {
        Certainty::Suspect => !finding.kind.is_hang(),
        Certainty::Certain => matches!(finding.kind, FindingKind::NullPointer | FindingKind::BadPointer),
    }
}

/// A part for each finding that is worth the room, and one for the leads.
pub fn parts(timeline: &Timeline) -> Vec<Part> {
    if timeline.findings.is_empty() {
        return vec![leads_part(timeline)];
    }
    let is_settled = is_settled(timeline);
    let form = |rank: usize, clues: usize| finding_form(timeline, rank, with_clues(clues));
    let mut parts = vec![Part {
        least: finding_form(timeline, 0, Extent { message_columns: LEAST_MESSAGE, clues: 0 }),
        longer: vec![
            (Worth::Essential, form(0, 0)),
            (Worth::Findings, form(0, FEW_CLUES)),
            (Worth::Detail, form(0, MANY_CLUES)),
        ],
    }];
    let ranks = (1..timeline.findings.len()).filter(|&rank| !(is_settled && is_superseded(&timeline.findings[rank])));
    for rank in ranks.take(MAX_FINDINGS - 1) {
        // A second deadlock teaches less than the first, so its evidence can wait.
        let is_repeat = timeline.findings[..rank].iter().any(|earlier| earlier.kind == timeline.findings[rank].kind);
        let worths = if is_repeat { [Worth::Remedies, Worth::Detail] } else { [Worth::Findings, Worth::Remedies] };
        parts.push(Part::of([(worths[0], form(rank, 0)), (worths[1], form(rank, FEW_CLUES))]));
    }
    if !is_settled {
        parts.push(leads_part(timeline));
    }
    parts
}

fn leads_part(timeline: &Timeline) -> Part {
    let sizes = [
        (Worth::Remedies, 1, 0),
        (Worth::Circumstances, 1, FEW_CLUES),
        (Worth::Detail, 2, FEW_CLUES),
        (Worth::Spare, MAX_LEADS, FEW_CLUES),
    ];
    let leads = |count: usize| &timeline.leads[..count.min(timeline.leads.len())];
    Part::of(sizes.map(|(worth, count, clues)| (worth, leads_form(timeline, leads(count), with_clues(clues)))))
}

pub fn unusual_form<'a>(timeline: &Timeline, calls: impl Iterator<Item = &'a UnusualCall>) -> Form {
    let (calls, mut form) = (calls.collect::<Vec<_>>(), Form::default());
    if !calls.is_empty() {
        let end = timeline.end_name();
        form.line(format!("\n{HEADING}Unusual before {end}{HEADING:#} {FAINT}(as far back as the rings go){FAINT:#}"));
        form.rests_on_calls = true;
    }
    add_rows(calls.iter().map(|&call| (words::unusual_cells(call), 1)), usize::MAX, &mut form);
    form.threads.extend(calls.iter().filter_map(|unusual| unusual.call.tid));
    form
}

/// A rare call is a hint for want of a cause. It needs a name, and must not be among the last calls anyway.
pub fn unusual_part(timeline: &Timeline, focus: &Lane) -> Part {
    let recent = focus.calls_before_dying().iter().rev().take(MAX_RECENT).next_back().map(|call| call.start);
    let is_telling = |UnusualCall { call, .. }: &&UnusualCall| {
        let is_recent = call.tid == Some(focus.tid) && call.time >= recent;
        !timeline.is_cause_known && !is_recent && call.places.first().is_some_and(|place| !place.is_nameless)
    };
    let form = |count: usize| unusual_form(timeline, timeline.unusual_calls.iter().filter(is_telling).take(count));
    Part::of([(Worth::Context, form(1)), (Worth::Detail, form(2)), (Worth::Spare, form(4))])
}

/// The last `most` lines on the runs of `why`.
pub fn runs_form(runs: &[RunSummary], most: usize) -> Form {
    let mut form = Form::default();
    if runs.len() >= 2 {
        let lines = words::run_lines(runs);
        form.line(format!("\n{HEADING}Runs{HEADING:#}"));
        lines[lines.len().saturating_sub(most)..].iter().for_each(|line| form.line(format!("  {line}")));
    }
    form
}

pub fn runs_part(timeline: &Timeline) -> Part {
    Part::of([(Worth::Circumstances, runs_form(&timeline.runs, 3)), (Worth::Detail, runs_form(&timeline.runs, 8))])
}

pub fn rejections_form(rejections: &[Rejection]) -> Form {
    let mut form = Form::default();
    if !rejections.is_empty() {
        form.line(format!("\n{HEADING}Why not{HEADING:#}"));
    }
    let width = rejections.iter().map(|rejection| rejection.finder.len()).max().unwrap_or(0);
    rejections.iter().for_each(|Rejection { finder, message, .. }| form.line(format!("  {finder:<width$}  {message}")));
    form
}

/// A chain of callers within `columns`, as far as that leaves its first `least` functions and its interpreted line.
fn fitted_chain(chain: &str, least: usize, columns: usize) -> String {
    const GAP: &str = "…";
    let link = |(index, link): (usize, &str)| match link {
        words::UNSCOPED_CALL if index > 0 => GAP.into(),
        words::UNSCOPED_CALL => fitted_symbol(link, 64),
        _ => fitted(link, 64),
    };
    let mut links: Vec<String> = chain.split(" ‹ ").enumerate().map(link).collect();
    links.dedup_by(|outer, inner| outer == GAP && inner == GAP);
    let interpreted = links.pop_if(|last| last.contains(" at "));
    loop {
        links.pop_if(|last| last == GAP);
        let chain = links.iter().chain(&interpreted).map(String::as_str).collect::<Vec<_>>().join(" ‹ ");
        if width_of(&chain) <= columns || links.iter().filter(|link| *link != GAP).count() <= least {
            return chain;
        }
        links.pop();
    }
}

/// Each row comes with the number of functions that its chain must keep.
fn add_rows(rows: impl Iterator<Item = ([String; 5], usize)>, columns: usize, form: &mut Form) {
    const CHAIN: usize = 3;
    let (mut rows, least): (Vec<[String; 5]>, Vec<usize>) = rows.unzip();
    let width =
        |rows: &[[String; 5]], column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [roles, times, threads, locations] = [0, 1, 2, 4].map(|column| width(&rows, column));
    let room = columns.saturating_sub(roles + times + threads + locations + 10);
    rows.iter_mut().zip(least).for_each(|(row, least)| row[CHAIN] = fitted_chain(&row[CHAIN], least, room));
    let chains = width(&rows, CHAIN).min(room);
    let [roles, times, threads, chains] = [roles, times, threads, chains].map(|width| width.min(2 * COLUMNS));
    for [role, time, thread, chain, location] in rows {
        let line = format!("  {role:<roles$}  {time:>times$}  {thread:<threads$}  {chain:<chains$}  {location}");
        form.line(line.trim_end());
    }
}
