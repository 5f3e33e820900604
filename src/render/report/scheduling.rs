//! The report's line on where a thread's time went.

use std::fmt::{self, Formatter};

use super::{FAINT, HEADING};
use crate::model::facts::ThreadState;
use crate::model::timeline::{Lane, Timeline};
use crate::render::words;

pub fn write(timeline: &Timeline, thread: &Lane, out: &mut Formatter<'_>) -> fmt::Result {
    let times = ThreadState::ALL.map(|state| timeline.time_in_state(thread, state));
    let known: u64 = times.iter().sum();
    if known == 0 {
        return Ok(());
    }
    let [running, runnable, sleeping] = times.map(words::duration);
    write!(out, "\n{HEADING}Scheduling{HEADING:#}: ran {running}, waited for a CPU {runnable}, slept {sleeping}")?;
    for (tally, (count, since)) in thread.tallies.iter().filter_map(|tally| Some((tally, timeline.growth_of(tally)?))) {
        write!(out, "; {}{count} {}", if since > timeline.start { "≥" } else { "" }, tally.kind.label())?;
    }
    writeln!(
        out,
        " {FAINT}(known for {} of {}){FAINT:#}",
        words::duration(known),
        words::duration(timeline.window_ns())
    )
}
