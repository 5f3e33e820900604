//! When a process that hangs went silent. The last 100 ms of a hang hold nothing, so its window must reach further.

use super::cause_of_end::CauseOfEnd;
use crate::base::limits::DEFAULT_WINDOW;
use crate::model::findings::Finding;
use crate::model::timeline::{Lane, Nanos, Timeline};

/// The earliest last event among the threads that hang. `None` for a crash, and for a process that is at work.
pub fn silent_since(timeline: &Timeline, cause_of_end: CauseOfEnd, findings: &[Finding]) -> Option<Nanos> {
    if matches!(cause_of_end, CauseOfEnd::Itself | CauseOfEnd::Kernel) {
        return None;
    }
    let is_silent = |time: &Nanos| u128::from(time.unsigned_abs()) > DEFAULT_WINDOW.as_nanos();
    let living = || timeline.lanes_by_thread().filter(|lanes| !lanes[0].has_exited);
    let last_events: Vec<Nanos> = living().filter_map(Lane::last_event_of).collect();
    if last_events.iter().all(is_silent) {
        return last_events.into_iter().min();
    }
    let is_in_finding = |lanes: &&[Lane]| {
        findings.iter().flat_map(|finding| &finding.evidence).any(|clue| clue.tid == Some(lanes[0].tid))
    };
    living().filter(is_in_finding).filter_map(Lane::last_event_of).min().filter(is_silent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::timeline::Coverage;

    const SECOND: Nanos = 1_000_000_000;

    fn since(mut sketch: Sketch, last_events: [Nanos; 2]) -> Option<Nanos> {
        for (tid, time) in (2..).zip(last_events) {
            sketch.thread(tid, &["work"]).coverage = Some(Coverage { last_event: Some(time), ..Coverage::default() });
        }
        silent_since(&sketch.timeline, CauseOfEnd::of(&sketch.timeline), &[])
    }

    #[test]
    fn only_a_process_whose_threads_have_all_stopped_is_silent() {
        assert_eq!(since(Sketch::new(), [-SECOND, -3 * SECOND]), Some(-3 * SECOND));
        assert_eq!(since(Sketch::new(), [-1000, -3 * SECOND]), None);
        assert_eq!(since(Sketch::crashed_in(&["main"]), [-SECOND, -3 * SECOND]), None);
    }
}
