//! Threads that faulted together with the one that the process died of.

use super::Case;
use super::verdict::reasons;
use crate::model::facts::Signal;
use crate::model::findings::{Certainty, Finding, FindingKind};
use crate::model::timeline::Lane;

const MAX_TOLD: usize = 3;

reasons! {
    pub enum Rejected {
        NoCrash => "The process did not crash, so a handler that is running may only be doing its job.",
        NoOtherFault => "No other thread had faulted.",
    }
}

fn finding(case: &Case, lane: &Lane, signal: Signal, certainty: Certainty) -> Finding {
    let frames = lane.stack.iter().flat_map(|stack| &stack.frames);
    let beneath_handler = frames.enumerate().filter(|(_, frame)| frame.is_signal).last().map(|(index, _)| index + 1);
    let clue = case.clue_from("faulted", lane, beneath_handler.unwrap_or(0));
    let address = signal.address.map_or(String::new(), |address| format!(" at {address:#x}"));
    let (function, thread, name) = (clue.function(), clue.thread(), signal.name());
    let message = match certainty {
        Certainty::Certain => format!("{function} in {thread} also got a fatal {name}{address}."),
        Certainty::Suspect => format!("{function} in {thread} had got {name}{address}, and a handler was running."),
    };
    let title = "another thread faulted too".into();
    Finding { kind: FindingKind::LaterFault, certainty, title, message, evidence: vec![clue] }
}

/// A fault that only a stack shows is a suspect, since some programs handle faults as a matter of course.
pub fn find(case: &Case) -> Result<Vec<Finding>, Rejected> {
    if case.timeline.crashed_thread().is_none() {
        return Err(Rejected::NoCrash);
    }
    let stamped = &case.inspection.later_faults;
    let of_recorder =
        stamped.iter().filter_map(|fault| Some((case.lane_of(fault.tid)?, fault.signal, Certainty::Certain)));
    let of_stacks = case.capture.threads.iter().filter_map(|thread| {
        let signal = thread.stack.handled_fault?;
        let lane = case.timeline.lanes.iter().find(|lane| lane.tid == thread.tid && !lane.has_crashed)?;
        let is_stamped = stamped.iter().any(|fault| fault.tid == lane.inner_tid);
        (!is_stamped).then_some((lane, signal.without_wild_address(), Certainty::Suspect))
    });
    let all = of_recorder.chain(of_stacks).take(MAX_TOLD);
    let findings: Vec<Finding> = all.map(|(lane, signal, certainty)| finding(case, lane, signal, certainty)).collect();
    if findings.is_empty() { Err(Rejected::NoOtherFault) } else { Ok(findings) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::{Sketch, roles};
    use crate::model::ids::InnerTid;
    use crate::model::inspection::LaterFault;

    const FAULT: Signal = Signal { number: libc::SIGSEGV, code: Some(1), address: Some(8), sender: None };

    #[test]
    fn the_code_beneath_the_handler_is_named() {
        let mut sketch = Sketch::crashed_in(&["main"]);
        sketch.thread(2, &["on_fault", "restore", "scan"]).stack.as_mut().unwrap().frames[1].is_signal = true;
        assert_eq!(find(&sketch.case()).unwrap_err(), Rejected::NoOtherFault);
        sketch.capture.inspection.later_faults.push(LaterFault { tid: InnerTid(2), signal: FAULT });
        let finding = find(&sketch.case()).unwrap().remove(0);
        assert_eq!((finding.certainty, roles(&finding.evidence)), (Certainty::Certain, vec!["faulted: scan".into()]));
    }

    #[test]
    fn a_process_that_lives_on_has_no_later_fault() {
        let mut sketch = Sketch::new();
        sketch.thread(2, &["on_fault", "restore", "scan"]);
        assert_eq!(find(&sketch.case()).unwrap_err(), Rejected::NoCrash);
    }
}
