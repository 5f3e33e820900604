//! The findings with which the report opens, and the leads, rejections and unusual calls that follow.

use std::fmt::{self, Formatter};

use super::{ALARM, FAINT, HEADING, NOTICE, fitted};
use crate::model::findings::{Certainty, Clue, Finding, Lead, Rejection, RunSummary};
use crate::model::timeline::Timeline;
use crate::render::words;

const MAX_FINDINGS: usize = 4;
const MAX_LEADS: usize = 3;
const MAX_CLUES: usize = 6;
const MAX_MESSAGE: usize = 1200;

pub fn write(findings: &[Finding], out: &mut Formatter<'_>) -> fmt::Result {
    if !findings.is_empty() {
        writeln!(out)?;
    }
    for (rank, finding) in findings.iter().take(MAX_FINDINGS).enumerate() {
        let style = if finding.certainty == Certainty::Certain { ALARM } else { NOTICE };
        writeln!(out, "{style}{}{style:#}", fitted(&words::finding_heading(finding, rank), 120))?;
        // One line, which the terminal wraps, so that a search for any part of the message finds it.
        writeln!(out, "  {}", fitted(&finding.message, MAX_MESSAGE))?;
        write_evidence(&finding.evidence, out)?;
    }
    match findings.len().saturating_sub(MAX_FINDINGS) {
        0 => Ok(()),
        more => writeln!(out, "{FAINT}… {more} more findings, all in --json{FAINT:#}"),
    }
}

pub fn write_leads(leads: &[Lead], out: &mut Formatter<'_>) -> fmt::Result {
    if !leads.is_empty() {
        writeln!(out, "\n{HEADING}Leads{HEADING:#} {FAINT}(nothing shows that these are involved){FAINT:#}")?;
    }
    for lead in leads.iter().take(MAX_LEADS) {
        writeln!(out, "  {}", fitted(&lead.message, MAX_MESSAGE))?;
        write_evidence(&lead.evidence, out)?;
    }
    match leads.len().saturating_sub(MAX_LEADS) {
        0 => Ok(()),
        more => writeln!(out, "  {FAINT}… {more} more leads, all in --json{FAINT:#}"),
    }
}

pub fn write_runs(runs: &[RunSummary], out: &mut Formatter<'_>) -> fmt::Result {
    if runs.len() < 2 {
        return Ok(());
    }
    writeln!(out, "\n{HEADING}Runs{HEADING:#}")?;
    words::run_lines(runs).iter().try_for_each(|line| writeln!(out, "  {}", fitted(line, MAX_MESSAGE)))
}

pub fn write_rejections(rejections: &[Rejection], out: &mut Formatter<'_>) -> fmt::Result {
    if !rejections.is_empty() {
        writeln!(out, "\n{HEADING}Why not{HEADING:#}")?;
    }
    let width = rejections.iter().map(|rejection| rejection.finder.len()).max().unwrap_or(0);
    rejections.iter().try_for_each(|Rejection { finder, message, .. }| writeln!(out, "  {finder:<width$}  {message}"))
}

fn write_evidence(evidence: &[Clue], out: &mut Formatter<'_>) -> fmt::Result {
    // Where the thread crashed is the next thing in the report, so that row alone would only repeat it.
    if evidence.iter().all(|clue| clue.time == Some(0) && clue.run.is_none()) {
        return Ok(());
    }
    write_rows(evidence.iter().take(MAX_CLUES).map(words::clue_cells), out)?;
    match evidence.len().saturating_sub(MAX_CLUES) {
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
    // The function that matters may be the last of a chain, so each is fitted by itself.
    let fit = |cell: String| cell.split(" ‹ ").map(|part| fitted(part, 64)).collect::<Vec<_>>().join(" ‹ ");
    let rows: Vec<_> = rows.map(|row| row.map(fit)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [roles, times, threads, chains] = [0, 1, 2, 3].map(width);
    rows.iter().try_for_each(|[role, time, thread, chain, location]| {
        let line = format!("  {role:<roles$}  {time:>times$}  {thread:<threads$}  {chain:<chains$}  {location}");
        writeln!(out, "{}", line.trim_end())
    })
}
