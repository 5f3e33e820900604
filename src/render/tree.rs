//! `.txt`: every call of the window, as an indented tree.

use std::io::{self, Write};
use std::ops::Range;

use super::words;
use crate::base::text::printable;
use crate::model::timeline::{Gap, GapKind, Lane, Mark, Nanos, Timeline};

/// Microseconds, to the nanosecond.
pub fn time(time: Nanos) -> String {
    let ns = time.unsigned_abs();
    format!("-{}.{:03}", ns / 1000, ns % 1000)
}

/// A line that is no call.
enum Aside<'a> {
    Gap(&'static str, Range<Nanos>),
    DetailBegins,
    Mark(&'a Mark),
}

/// A thread's gaps and marks in order. Each has a time, and is printed before the calls that start from then on.
fn asides<'a>(timeline: &Timeline, thread: &'a Lane) -> Vec<(Nanos, Aside<'a>)> {
    // Slow calls go on within their gap, and other calls while functions are off, so those lines come at the start.
    let gap = |Gap { span, kind }| {
        (if kind == GapKind::SlowCallsOnly { span.start } else { span.end }, Aside::Gap(kind.label(), span))
    };
    let off = |span: Range<Nanos>| (span.start, Aside::Gap(words::SWITCHED_OFF, span));
    let mut asides: Vec<_> = timeline.gaps_in_window(thread).map(gap).collect();
    asides.extend(timeline.switched_off_in_window(thread).into_iter().map(off));
    asides.extend(
        thread.detail_start().filter(|&start| start > timeline.start).map(|start| (start, Aside::DetailBegins)),
    );
    asides.extend(timeline.marks_in_window(thread).iter().map(|mark| (mark.time, Aside::Mark(mark))));
    asides.sort_by_key(|&(at, _)| at);
    asides
}

fn write_aside(
    timeline: &Timeline,
    at: Nanos,
    aside: &Aside,
    open_ends: &mut Vec<Nanos>,
    out: &mut dyn Write,
) -> io::Result<()> {
    match aside {
        Aside::Gap(reason, span) => {
            let length = words::duration(span.end.abs_diff(span.start));
            writeln!(out, "{:>16} {length:>10}  ~~~ {reason} ~~~", time(span.start))
        }
        Aside::DetailBegins => writeln!(out, "{:>16} {:10}  ~~~ full detail begins ~~~", time(at), ""),
        Aside::Mark(mark) => {
            while open_ends.pop_if(|end| *end <= at).is_some() {}
            writeln!(
                out,
                "{:>16} {:10}  {:indent$}◆ {}",
                time(at),
                "",
                "",
                words::mark_text(timeline, mark),
                indent = 2 * open_ends.len()
            )
        }
    }
}

pub fn write_heading(timeline: &Timeline, columns: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}: {}", printable(&words::program_name(timeline)), words::end_label(timeline))?;
    writeln!(out, "Columns: µs before {}, {columns}.", timeline.end_name())
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    write_heading(timeline, "duration, call", out)?;
    let names: Vec<_> = timeline.functions.iter().map(|function| printable(&function.name)).collect();
    for thread in &timeline.lanes {
        let state = if thread.has_crashed {
            ", crashed"
        } else if thread.has_exited {
            ", exited"
        } else {
            ""
        };
        writeln!(
            out,
            "\nThread {}{}{}{state}: {}",
            words::thread_title(thread),
            words::process_tag(timeline, thread),
            printable(&words::ring_tag(thread)),
            words::coverage(timeline, thread)
        )?;
        let mut asides = asides(timeline, thread).into_iter().peekable();
        let mut open_ends = Vec::new();
        for call in timeline.calls_in_window(thread) {
            while let Some((at, aside)) = asides.next_if(|&(at, _)| at <= call.start) {
                write_aside(timeline, at, &aside, &mut open_ends, out)?;
            }
            open_ends.truncate(call.depth as usize);
            open_ends.push(call.end);
            let (start, duration, indent) =
                (time(call.start), words::call_duration(timeline, thread, call), 2 * call.depth as usize);
            write!(
                out,
                "{start:>16} {duration:>10}  {:indent$}{}{}",
                "",
                names[call.function.index()],
                words::values(thread.values_of(call))
            )?;
            words::remarks(call).try_for_each(|remark| write!(out, " [{remark}]"))?;
            writeln!(out)?;
        }
        asides.try_for_each(|(at, aside)| write_aside(timeline, at, &aside, &mut open_ends, out))?;
    }
    write_notes(timeline, out)
}

pub fn write_notes(timeline: &Timeline, out: &mut dyn Write) -> io::Result<()> {
    for (rank, finding) in timeline.findings.iter().enumerate() {
        writeln!(out, "\n{}. {}", words::finding_heading(finding, rank), printable(&finding.message))?;
    }
    for diagnostic in &timeline.diagnostics {
        writeln!(out, "\nNote: {} {}", printable(&diagnostic.message), printable(&diagnostic.remedy))?;
    }
    for sentence in words::switch_sentences(timeline) {
        writeln!(out, "  {}", printable(&sentence))?;
    }
    Ok(())
}
