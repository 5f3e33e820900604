//! The findings with which the report opens.

use std::fmt::{self, Formatter};

use super::{ALARM, FAINT, NOTICE, fitted};
use crate::model::findings::{Certainty, Finding};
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
    let shown = finding.evidence.iter().take(MAX_CLUES);
    let rows: Vec<_> = shown.map(|clue| words::clue_cells(clue).map(|cell| fitted(&cell, 64))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [roles, times, threads, chains] = [0, 1, 2, 3].map(width);
    for [role, time, thread, chain, location] in &rows {
        let line = format!("  {role:<roles$}  {time:>times$}  {thread:<threads$}  {chain:<chains$}  {location}");
        writeln!(out, "{}", line.trim_end())?;
    }
    match finding.evidence.len() - rows.len() {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {more} more, all in --json{FAINT:#}"),
    }
}
