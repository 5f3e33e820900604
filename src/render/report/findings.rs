//! The findings with which the report opens, and the unusual calls that follow them.

use std::fmt::{self, Formatter};

use super::{ALARM, FAINT, HEADING, NOTICE, fitted};
use crate::model::findings::{Certainty, Finding};
use crate::model::timeline::Timeline;
use crate::render::words;

const MAX_FINDINGS: usize = 4;
const MAX_CLUES: usize = 6;
const MAX_MESSAGE: usize = 600;

pub fn write(findings: &[Finding], out: &mut Formatter<'_>) -> fmt::Result {
    if !findings.is_empty() {
        writeln!(out)?;
    }
    for (rank, finding) in findings.iter().take(MAX_FINDINGS).enumerate() {
        let style = if finding.certainty == Certainty::Certain { ALARM } else { NOTICE };
        writeln!(out, "{style}{}{style:#}", fitted(&words::finding_heading(finding, rank), 120))?;
        // One line, which the terminal wraps, so that a search for any part of the message finds it.
        writeln!(out, "  {}", fitted(&finding.message, MAX_MESSAGE))?;
        write_evidence(finding, out)?;
    }
    match findings.len().saturating_sub(MAX_FINDINGS) {
        0 => Ok(()),
        more => writeln!(out, "{FAINT}… {more} more findings, all in --json{FAINT:#}"),
    }
}

fn write_evidence(finding: &Finding, out: &mut Formatter<'_>) -> fmt::Result {
    // Where the thread crashed is the next thing in the report, so that row alone would only repeat it.
    if finding.evidence.iter().all(|clue| clue.time == Some(0)) {
        return Ok(());
    }
    write_rows(finding.evidence.iter().take(MAX_CLUES).map(words::clue_cells), out)?;
    match finding.evidence.len().saturating_sub(MAX_CLUES) {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {more} more, all in --json{FAINT:#}"),
    }
}

pub fn write_unusual(timeline: &Timeline, out: &mut Formatter<'_>) -> fmt::Result {
    if !timeline.unusual_calls.is_empty() {
        let end = timeline.end_name();
        writeln!(out, "\n{HEADING}Unusual before {end}{HEADING:#} {FAINT}(as far back as the rings go){FAINT:#}")?;
    }
    write_rows(timeline.unusual_calls.iter().map(words::unusual_cells), out)
}

fn write_rows(rows: impl Iterator<Item = [String; 5]>, out: &mut Formatter<'_>) -> fmt::Result {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| fitted(&cell, 64))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [roles, times, threads, chains] = [0, 1, 2, 3].map(width);
    rows.iter().try_for_each(|[role, time, thread, chain, location]| {
        let line = format!("  {role:<roles$}  {time:>times$}  {thread:<threads$}  {chain:<chains$}  {location}");
        writeln!(out, "{}", line.trim_end())
    })
}
