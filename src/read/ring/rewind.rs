//! Cuts the recorder's rings off at a fault, after which the program's handler and other threads ran on.

use super::Rings;
use crate::model::capture::{EventKind, History, Recording};

/// A handler that made more events than this is left out altogether.
const MAX_EVENTS_OF_HANDLER: usize = 256;

impl Rings {
    /// Makes `ticks` the end. The thread with the pointer `in_handler` keeps its handler's calls. Nothing changes if
    /// another recorder has rings too, since the clocks have then been related to the true end.
    pub fn rewind_to_fault(&mut self, ticks: u64, in_handler: Option<u64>) {
        if !self.recordings.iter().all(Recording::is_native) {
            return;
        }
        for recording in &mut self.recordings {
            recording.ended_ticks = Some(ticks);
            recording.switches.retain(|switch| switch.first_off_ticks <= ticks);
            for history in &mut recording.histories {
                rewind(history, ticks, history.thread_pointer == in_handler && !history.has_exited);
            }
        }
    }
}

fn rewind(history: &mut History, ticks: u64, has_faulted: bool) {
    history.exited_ticks.take_if(|exited| *exited > ticks);
    history.marks.older.retain(|mark| mark.ticks <= ticks);
    if let Some(slow) = &mut history.slow {
        slow.calls.retain(|call| call.end_ticks <= ticks);
    }
    let last_before = history.events.iter().rposition(|event| event.kind() != EventKind::Gap && event.ticks <= ticks);
    let before = last_before.map_or(0, |index| index + 1);
    let later = &mut history.events[before..];
    let is_whole = later.iter().all(|event| !matches!(event.kind(), EventKind::Gap | EventKind::Pause));
    if has_faulted && is_whole && later.len() <= MAX_EVENTS_OF_HANDLER {
        later.iter_mut().for_each(|event| event.ticks = ticks);
        for call in history.shadow.iter_mut().flat_map(|shadow| &mut shadow.calls) {
            call.ticks = call.ticks.min(ticks);
        }
        history.events_of_handler = later.len();
        return;
    }
    history.ran_past_end = !has_faulted && !later.is_empty();
    history.events.truncate(before);
    if let Some(shadow) = &mut history.shadow {
        shadow.calls.retain(|call| call.ticks <= ticks);
    }
}
