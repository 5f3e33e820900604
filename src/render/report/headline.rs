//! The report's first lines: how the process ended, and which process it was.

use super::screen::{COLUMNS, Form, Part, Worth, without_middle};
use super::style::{ALARM, FAINT, HEADING};
use crate::model::timeline::Timeline;
use crate::render::words;

/// `columns` is the room for one line.
fn opening(timeline: &Timeline, columns: usize) -> Form {
    let mut form = Form::default();
    match timeline.fault.or(timeline.signal) {
        Some(signal) => form.line(format!("{ALARM}{}{ALARM:#}", words::signal_sentence(timeline, signal))),
        None => form.line(format!("{HEADING}{}{HEADING:#}", words::without_signal(timeline))),
    }
    if let Some(sequel) = words::after_fault(timeline) {
        form.line(sequel);
    }
    if let Some(hang) = words::hang_sentence(timeline) {
        form.line(format!("{ALARM}{}{ALARM:#}", without_middle(&hang, columns.saturating_mul(3))));
    }
    let particulars = [
        Some(without_middle(&words::program_name(timeline), columns / 2)),
        timeline.pid.map(|pid| format!("pid {pid}")),
        timeline.paused_ns.map(|ns| format!("paused for {}", words::duration(ns))),
        words::end_time(timeline),
    ];
    form.line(particulars.into_iter().flatten().collect::<Vec<_>>().join(", "));
    let labelled = |label: &str, text: &str| without_middle(&format!("{label}: {text}"), columns.saturating_mul(2));
    match (&timeline.test, timeline.command.as_deref().map(str::trim_end)) {
        (Some(test), _) => form.line(labelled("Test", test)),
        (None, Some(command)) if command.contains(' ') => form.line(labelled("Command", command)),
        _ => {}
    }
    form
}

fn other_processes(timeline: &Timeline, most: usize, columns: usize) -> Form {
    let (mut form, all) = (Form::default(), &timeline.other_processes);
    // A line that stood for one process would take as much room.
    let shown = if all.len() - all.len().min(most) == 1 { all.len() } else { all.len().min(most) };
    for process in &all[..shown] {
        let role = if process.is_sender { ", which sent the signal" } else { "" };
        let name = process.command.clone().unwrap_or_else(|| words::name_of_program(process.program.as_ref()));
        let start = format!("With process {}{role}: ", process.pid);
        form.line(format!("{start}{}", without_middle(name.trim_end(), columns - start.len())));
    }
    if shown < all.len() {
        form.line(format!("{FAINT}With {} more processes{FAINT:#}", all.len() - shown));
    }
    form
}

pub fn full(timeline: &Timeline) -> Form {
    let mut form = opening(timeline, usize::MAX);
    form.append(&other_processes(timeline, usize::MAX, usize::MAX));
    form
}

pub fn parts(timeline: &Timeline) -> [Part; 2] {
    let sizes = [(Worth::Findings, 2), (Worth::Detail, 5)];
    [
        Part { least: opening(timeline, COLUMNS), longer: Vec::new() },
        Part::of(sizes.map(|(worth, most)| (worth, other_processes(timeline, most, COLUMNS)))),
    ]
}
