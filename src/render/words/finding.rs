//! The wording around a finding's own message.

use super::{UNSCOPED_CALL, duration, short_location, short_name};
use crate::base::text::printable;
use crate::model::findings::{Certainty, Clue, Finding, RunSummary, UnusualCall};
use crate::model::timeline::Place;

/// Such as `Cause: use after free (certain)`. `rank` is the finding's place among them all, from 0.
pub fn finding_heading(finding: &Finding, rank: usize) -> String {
    let title = printable(&finding.title);
    match finding.certainty {
        Certainty::Certain if rank == 0 => format!("Cause: {title} (certain)"),
        Certainty::Certain => format!("Also: {title} (certain)"),
        Certainty::Suspect => format!("Suspect: {title}"),
    }
}

/// A finding's message without the asides that name no caller, as in `close_all (called by operator())`.
pub fn without_unscoped_callers(message: &str) -> String {
    ["called by", "within"].into_iter().fold(message.into(), |message, relation| {
        let aside = format!("{relation} {UNSCOPED_CALL})");
        message.replace(&format!(" ({aside}"), "").replace(&format!(", {aside}"), ")")
    })
}

/// A row of evidence: what happened, when, in which thread, in which functions, and at which line.
pub fn clue_cells(clue: &Clue) -> [String; 5] {
    let time = clue.time.map(|time| if time == 0 { "0".into() } else { format!("-{}", duration(time.unsigned_abs())) });
    let name = clue.thread_name.as_ref().map(|name| format!("\"{name}\""));
    let run = clue.run.map(|number| format!("run {number}"));
    let thread: Vec<String> = run.or(clue.tid.map(|tid| tid.to_string())).into_iter().chain(name).collect();
    let function = |(index, place): (usize, &Place)| {
        format!("{}{}", if clue.hole_under(index).is_some() { "… ‹ " } else { "" }, short_name(&place.function))
    };
    let interpreted = clue.interpreted_caller.as_deref().map(Place::function_and_line);
    let functions: Vec<String> = clue.places.iter().enumerate().map(function).chain(interpreted).collect();
    let location = clue.doer().and_then(|place| short_location(place.file.as_ref(), place.line));
    [
        clue.role.to_string(),
        time.unwrap_or_default(),
        thread.join(" "),
        functions.join(" ‹ "),
        location.unwrap_or_default(),
    ]
    .map(|cell| printable(&cell).into())
}

/// Such as `Run 2, with guard pages after heap blocks: the same crash.` Runs in a row that went alike share a line.
pub fn run_lines(runs: &[RunSummary]) -> Vec<String> {
    let line = |alike: &[RunSummary]| {
        let RunSummary { number, purpose, outcome } = &alike[0];
        let last = alike[alike.len() - 1].number;
        let which = if last == *number { format!("Run {number}") } else { format!("Runs {number} to {last}") };
        format!("{which}, {}: {outcome}.", printable(purpose))
    };
    runs.chunk_by(|one, next| (&one.purpose, one.outcome) == (&next.purpose, next.outcome)).map(line).collect()
}

/// The row of an unusual call, in the columns of `clue_cells`: how rare it is comes first, and its callees with it.
pub fn unusual_cells(unusual: &UnusualCall) -> [String; 5] {
    let [_, time, thread, _, location] = clue_cells(&unusual.call);
    let rarity = if unusual.earlier_calls == 0 { "never before" } else { "once before" };
    let mut functions = unusual.call.places.first().map_or(String::new(), |place| short_name(&place.function));
    if !unusual.rare_callees.is_empty() {
        let callees: Vec<String> = unusual.rare_callees.iter().map(|name| short_name(name)).collect();
        functions += &format!(" › {}", callees.join(", "));
    }
    [rarity.into(), time, thread, printable(&functions).into(), location]
}
