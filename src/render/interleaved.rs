//! `.txt` with `--interleave`: the events of all threads in time order, which is how a race is found.

use std::io::{self, Write};

use super::tree::{time, write_heading, write_notes};
use super::words;
use crate::base::text::printable;
use crate::model::timeline::{Call, Lane, Mark, Timeline};

enum What<'a> {
    Start(&'a Call),
    End(&'a Call),
    Gap(&'static str, u64),
    Mark(&'a Mark),
}

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    write_heading(timeline, "thread, and > for a call or < for its end", out)?;
    let mut events = Vec::new();
    for (index, thread) in timeline.lanes.iter().enumerate() {
        // At one moment, inner calls end first, and then outer ones start first.
        for call in timeline.calls_in_window(thread) {
            events.push((call.start, index, i64::from(call.depth), What::Start(call)));
            events.extend(call.ends_in_event().then(|| (call.end, index, -1 - i64::from(call.depth), What::End(call))));
        }
        for (reason, gap) in words::missing_spans(timeline, thread) {
            events.push((gap.start, index, i64::MAX, What::Gap(reason, gap.end.abs_diff(gap.start))));
        }
        events
            .extend(timeline.marks_in_window(thread).iter().map(|mark| (mark.time, index, i64::MAX, What::Mark(mark))));
    }
    // Rings whose clock compares with no other's come last, each recorder's apart.
    let own_clock =
        |thread: usize| timeline.lanes[thread].coverage.as_ref().filter(|it| it.has_own_clock).map(|it| &it.recorder);
    events.sort_by_key(|&(time, thread, order, _)| (own_clock(thread), time, thread, order));
    let title = |thread: &Lane| {
        printable(&format!("{} {}{}", thread.tid, thread.name.as_deref().unwrap_or_default(), words::ring_tag(thread)))
            .into()
    };
    let titles: Vec<String> = timeline.lanes.iter().map(title).collect();
    let width = titles.iter().map(|title| title.chars().count()).max().unwrap_or(0);
    let mut clock = None;
    for (at, thread, _, what) in events {
        if let Some(recorder) = own_clock(thread).filter(|&recorder| clock.replace(recorder) != Some(recorder)) {
            writeln!(out, "\nOn the clock of {}, before its own newest event:", printable(recorder))?;
        }
        write!(out, "{:>16}  {:<width$}  ", time(at), titles[thread])?;
        let name = |call: &Call| printable(&timeline.function(call.function).name);
        match what {
            What::Start(call) => {
                let values = words::values(timeline.lanes[thread].values_of(call));
                write!(out, "{:indent$}> {}{values}", "", name(call), indent = 2 * call.depth as usize)?;
                words::remarks(call).try_for_each(|remark| write!(out, " [{remark}]"))?;
            }
            What::End(call) => write!(
                out,
                "{:indent$}< {} ({})",
                "",
                name(call),
                words::call_duration(timeline, &timeline.lanes[thread], call),
                indent = 2 * call.depth as usize
            )?,
            What::Mark(mark) => write!(out, "◆ {}", words::mark_text(timeline, mark))?,
            What::Gap(reason, ns) => write!(out, "~~~ {reason} for {} ~~~", words::duration(ns))?,
        }
        writeln!(out)?;
    }
    write_notes(timeline, out)
}
