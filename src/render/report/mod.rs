//! The report: one screen for a person. It is styled with ANSI codes, which the caller strips off a terminal.

mod alike;
mod findings;
mod fold;
mod last_calls;
mod samples;
mod scheduling;
mod stack;
mod threads;
mod values;

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anstyle::{AnsiColor, Style};

use super::words;
use crate::base::short_name::without_copy_suffix;
use crate::base::text::{fitted, printable};
use crate::model::facts::FoundBy;
use crate::model::ids::Tid;
use crate::model::timeline::{Function, Lane, Place, Timeline};
use alike::Alike;

const ALARM: Style = AnsiColor::Red.on_default().bold();
const HEADING: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const NOTICE: Style = AnsiColor::Yellow.on_default();
const MAX_NOTES: usize = 8;
const MAX_PROCESSES: usize = 8;
const MAX_STACKS: usize = 6;

pub struct Report<'a> {
    pub timeline: &'a Timeline,
    pub files: &'a [PathBuf],
}

/// A function's name ends in what matters most, so a long one loses its outer scopes and its parameters first.
fn fitted_symbol(name: &str, width: usize) -> String {
    let name = without_copy_suffix(name);
    if name.chars().count() <= width { fitted(name, width) } else { fitted(&words::short_name(name), width) }
}

fn fitted_name(function: &Function, width: usize) -> String {
    if function.is_label() { fitted(&function.name, width) } else { fitted_symbol(&function.name, width) }
}

/// What the thread is blocked in, and since when as far as its ring tells.
fn waiting(timeline: &Timeline, thread: &Lane) -> Option<String> {
    let sentence = fitted(&words::wait_sentence(timeline, thread)?, 240);
    let at_least = if timeline.end_is_stamped { "" } else { "≥" };
    let since = words::silent_ns(thread).map(|ns| format!(", silent for {at_least}{}", words::duration(ns)));
    Some(sentence + &since.unwrap_or_default())
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let timeline = self.timeline;
        self.headline(out)?;
        self.other_processes(out)?;
        findings::write(&timeline.findings, out)?;
        findings::write_leads(&timeline.leads, out)?;
        let all = timeline.lanes_by_interest();
        if let Some((focus, others)) = all.split_first() {
            self.source_lines(&focus[0], out)?;
            let unshown = self.stacks(&all, out)?;
            values::write(timeline, &focus[0], others, out)?;
            // A ring that belongs to no thread may hold all there is to see.
            let unowned = others.iter().filter(|lanes| lanes[0].tid == Tid::UNKNOWN);
            let unowned = unowned.max_by_key(|lanes| Lane::last_event_of(lanes)).into_iter().copied().flatten();
            focus.iter().chain(unowned).try_for_each(|lane| last_calls::write(timeline, lane, out))?;
            findings::write_unusual(timeline, out)?;
            scheduling::write(timeline, &focus[0], out)?;
            samples::write(timeline, out)?;
            threads::write(timeline, &unshown, out)?;
        }
        findings::write_runs(&timeline.runs, out)?;
        findings::write_rejections(&timeline.rejections, out)?;
        self.notes(out)?;
        let files: Vec<_> = self.files.iter().map(|path| printable(&path.to_string_lossy()).into_owned()).collect();
        if files.is_empty() { Ok(()) } else { writeln!(out, "\n{HEADING}Wrote{HEADING:#} {}", files.join(", ")) }
    }
}

impl Report<'_> {
    fn headline(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let timeline = self.timeline;
        match timeline.fault.or(timeline.signal) {
            Some(signal) => writeln!(out, "{ALARM}{}{ALARM:#}", words::signal_sentence(timeline, signal))?,
            None => writeln!(out, "{HEADING}{}{HEADING:#}", words::without_signal(timeline))?,
        }
        if let Some(sequel) = words::after_fault(timeline) {
            writeln!(out, "{sequel}")?;
        }
        if let Some(hang) = words::hang_sentence(timeline) {
            writeln!(out, "{ALARM}{}{ALARM:#}", fitted(&hang, 400))?;
        }
        write!(out, "{}", printable(&words::program_name(timeline)))?;
        timeline.pid.map_or(Ok(()), |pid| write!(out, ", pid {pid}"))?;
        timeline.paused_ns.map_or(Ok(()), |ns| write!(out, ", paused for {}", words::duration(ns)))?;
        writeln!(out, "{}", words::end_time(timeline).map_or(String::new(), |time| format!(", {time}")))?;
        match (&timeline.test, timeline.command.as_deref().map(str::trim_end)) {
            (Some(test), _) => writeln!(out, "Test: {}", fitted(test, 200)),
            (None, Some(command)) if command.contains(' ') => writeln!(out, "Command: {}", fitted(command, 200)),
            _ => Ok(()),
        }
    }

    fn other_processes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let all = &self.timeline.other_processes;
        for process in all.iter().take(MAX_PROCESSES) {
            let role = if process.is_sender { ", which sent the signal" } else { "" };
            let name = process.command.clone().unwrap_or_else(|| words::name_of_program(process.program.as_ref()));
            writeln!(out, "With process {}{role}: {}", process.pid, fitted(name.trim_end(), 120))?;
        }
        match all.len().saturating_sub(MAX_PROCESSES) {
            0 => Ok(()),
            more => writeln!(out, "{FAINT}… {more} more processes, all in --json{FAINT:#}"),
        }
    }

    /// Writes the stack of the first of `threads`, and those of a hang's findings and of a signal's sender. Returns the
    /// threads that are left.
    fn stacks<'a>(&self, threads: &[&'a [Lane]], out: &mut Formatter<'_>) -> Result<Vec<Alike<'a>>, fmt::Error> {
        let (timeline, hanging) = (self.timeline, self.timeline.hanging_tids());
        let (mut shown, mut left) = (0, Vec::new());
        for group in alike::groups(timeline, threads) {
            let thread = &group.lanes[0];
            let is_sender = timeline.process_of(thread).is_some_and(|process| process.is_sender);
            let matters = thread.stack.is_some() && (hanging.contains(&thread.tid) || is_sender) && shown < MAX_STACKS;
            if shown > 0 && !matters {
                left.push(group);
                continue;
            }
            stack::write(timeline, &group, !thread.has_crashed && matters, out)?;
            shown += 1;
        }
        Ok(left)
    }

    /// The line of the blamed frame, and that of the interpreted code which called it.
    fn source_lines(&self, thread: &Lane, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(frame) = thread.blamed_frame().filter(|_| thread.has_crashed) else { return Ok(()) };
        self.source_line(self.timeline.place(frame), frame.found_by == FoundBy::FramePointer, out)?;
        self.timeline.interpreted_caller(thread).map_or(Ok(()), |caller| self.source_line(caller, false, out))
    }

    fn source_line(&self, place: &Place, is_guess: bool, out: &mut Formatter<'_>) -> fmt::Result {
        let (Some(file), Some(line)) = (&place.file, place.line) else { return Ok(()) };
        writeln!(out, "\n{}:{line} in {}", printable(file), fitted_symbol(&place.function, 80))?;
        if is_guess {
            writeln!(
                out,
                "{NOTICE}         This frame is a guess. The crash may be in a function that it called.{NOTICE:#}"
            )?;
        }
        let Some(source) = self.timeline.source_of(Some(file)) else { return Ok(()) };
        if let Some(text) = source.text.lines().nth((line as usize).wrapping_sub(1)) {
            writeln!(
                out,
                "{FAINT}{line:>6} |{FAINT:#} {HEADING}{}{HEADING:#}",
                fitted(&text.trim().replace('\t', " "), 110)
            )?;
        }
        match source.is_newer_than_binary {
            true => writeln!(
                out,
                "{NOTICE}         The file is newer than the binary, so the line may have moved.{NOTICE:#}"
            ),
            false => Ok(()),
        }
    }

    fn notes(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let all = &self.timeline.diagnostics;
        let mut kinds: Vec<(&_, usize)> = Vec::new();
        for diagnostic in all {
            match kinds
                .iter_mut()
                .find(|(first, _): &&mut (&crate::base::diagnostic::Diagnostic, _)| first.code == diagnostic.code)
            {
                Some((_, more)) if all.len() > MAX_NOTES => *more += 1,
                _ => kinds.push((diagnostic, 0)),
            }
        }
        if !kinds.is_empty() {
            writeln!(out, "\n{HEADING}Notes{HEADING:#}")?;
        }
        for (diagnostic, more) in kinds {
            let more = if more > 0 { format!(" ({more} more like it in --json)") } else { String::new() };
            writeln!(
                out,
                "  {NOTICE}{}{NOTICE:#}{more}\n    {}",
                printable(&diagnostic.message),
                printable(&diagnostic.remedy)
            )?;
        }
        Ok(())
    }
}
