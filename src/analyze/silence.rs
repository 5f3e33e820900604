//! When a process that hangs went silent. The last 100 ms of a hang hold nothing, so its window must reach further.

use crate::base::limits::DEFAULT_WINDOW;
use crate::model::facts::{Ending, Signal};
use crate::model::findings::Finding;
use crate::model::timeline::{Lane, Nanos, Timeline};

/// The earliest last event among the threads that hang. `None` for a crash, and for a process that is at work.
pub fn silent_since(timeline: &Timeline, findings: &[Finding]) -> Option<Nanos> {
    // A watchdog ends a hang with a signal, which then comes from another process.
    let is_own =
        |signal: Signal| signal.code.is_some() && signal.sender.is_none_or(|sender| Some(sender) == timeline.pid);
    let has_crashed = timeline.signal.is_some_and(is_own) || timeline.ending == Ending::Panicked;
    let last_event = |lanes: &[Lane]| Lane::last_event_of(lanes).filter(|_| !lanes[0].has_exited);
    let is_in_finding = |lanes: &&[Lane]| {
        findings.iter().flat_map(|finding| &finding.evidence).any(|clue| clue.tid == Some(lanes[0].tid))
    };
    let is_silent = |time: Nanos| u128::from(time.unsigned_abs()) > DEFAULT_WINDOW.as_nanos();
    let all = || timeline.lanes_by_thread().filter_map(last_event);
    let of_findings = timeline.lanes_by_thread().filter(is_in_finding).filter_map(last_event).min();
    let since = if all().all(is_silent) { all().min() } else { of_findings };
    since.filter(|&time| is_silent(time) && !has_crashed)
}
