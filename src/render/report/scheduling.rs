//! The report's line on where a thread's time went.

use super::screen::Form;
use super::style::{FAINT, HEADING};
use crate::model::facts::ThreadState;
use crate::model::timeline::{Lane, Timeline};
use crate::render::words;

pub fn form(timeline: &Timeline, thread: &Lane) -> Form {
    let times = ThreadState::ALL.map(|state| timeline.time_in_state(thread, state));
    let (known, mut form) = (times.iter().sum::<u64>(), Form::default());
    if known == 0 {
        return form;
    }
    let [running, runnable, sleeping] = times.map(words::duration);
    let mut line =
        format!("\n{HEADING}Scheduling{HEADING:#}: ran {running}, waited for a CPU {runnable}, slept {sleeping}");
    for (tally, (count, since)) in thread.tallies.iter().filter_map(|tally| Some((tally, timeline.growth_of(tally)?))) {
        line += &format!("; {}{count} {}", if since > timeline.start { "≥" } else { "" }, tally.kind.label());
    }
    let (known, window) = (words::duration(known), words::duration(timeline.window_ns()));
    form.line(format!("{line} {FAINT}(known for {known} of {window}){FAINT:#}"));
    form
}
