//! A fault in a recorder's own hook. The program's frames beneath it had only made a call, so none of them is blamed.

use super::verdict::{Conclusion, reasons};
use super::{Case, stack_overflow};
use crate::model::findings::{Certainty, Finding, FindingKind, Lead};

/// A hook is never further than this from the innermost frame.
const MAX_FRAMES_OF_RECORDER: usize = 12;
/// On a stack that overflows with less than this in use, the recorder's own frames can have made the difference.
const TIGHT_STACK: u64 = 4096;

reasons! {
    pub enum Rejected {
        NoFault => "The CPU did not refuse an instruction.",
        StackIsFull => "The stack overflowed, which a hook only happens to notice first.",
        NotInHook => "The fault is not in a recorder's hook.",
    }
}

pub fn find(case: &Case) -> Result<Conclusion, Rejected> {
    let (timeline, capture) = (case.timeline, case.capture);
    let signal = case.fatal_signal().ok_or(Rejected::NoFault)?;
    if ![libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal.number) || signal.sender.is_some() {
        return Err(Rejected::NoFault);
    }
    if timeline.is_stack_overflow {
        return tight_stack(case).map(Conclusion::Lead);
    }
    let thread = capture.threads.iter().find(|thread| Some(thread.tid) == capture.crashed_tid);
    let frames = thread.map_or(&[][..], |thread| &thread.stack.frames);
    let faulting = frames.iter().position(|frame| Some(frame.pc) == case.inspection.handled_fault_pc).unwrap_or(0);
    let mut innermost = frames[faulting..].iter().take(MAX_FRAMES_OF_RECORDER).take_while(|frame| !frame.is_signal);
    if !innermost.any(|frame| case.names.addresses.get(&frame.code_address()).is_some_and(|each| each.is_hook)) {
        return Err(Rejected::NotInHook);
    }
    let message = "The recorder itself faulted while it recorded a call, so no function of the program is blamed. \
                   Either something had written over the recorder's memory, or the recorder has a bug. \
                   Run the program unrecorded to see whether it crashes then.";
    Ok(Conclusion::Finding(Finding {
        kind: FindingKind::RecorderFault,
        certainty: Certainty::Certain,
        title: "the recorder faulted".into(),
        message: message.into(),
        evidence: Vec::new(),
    }))
}

/// The program may have needed more than such a stack by itself, so this is only a lead.
fn tight_stack(case: &Case) -> Result<Lead, Rejected> {
    let is_recorded = case.capture.recordings.iter().any(|recording| recording.is_native());
    if !is_recorded || stack_overflow::bytes_in_use(case).is_none_or(|bytes| bytes >= TIGHT_STACK) {
        return Err(Rejected::StackIsFull);
    }
    let message = "The stack was full with less than 4 KiB in use, and recording takes up to 1.5 KiB beneath a call. \
                   Run the program unrecorded to see whether it crashes then, or give it a larger stack.";
    let title = "the recorder may have filled this small stack".into();
    Ok(Lead { kind: FindingKind::RecorderFault, title, message: message.into(), evidence: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::capture::{CapturedThread, UnwoundFrame, UnwoundStack};
    use crate::model::facts::{FoundBy, StackEnd};
    use crate::model::ids::Tid;

    /// A fault with this stack, in which `hook` is a recorder's and `sigreturn` is a signal frame.
    fn crashed_in(stack: &[&str]) -> Sketch {
        let mut sketch = Sketch::crashed_in(stack);
        let hook = sketch.code("hook");
        sketch.names.addresses.get_mut(&hook).unwrap().is_hook = true;
        let frame = |name: &&str| UnwoundFrame {
            pc: sketch.code(name),
            stack_pointer: None,
            found_by: FoundBy::Registers,
            is_signal: *name == "sigreturn",
        };
        let frames = stack.iter().map(frame).collect();
        let stack = UnwoundStack { frames, end: StackEnd::Outermost, handled_fault: None, interpreted: Vec::new() };
        let thread =
            CapturedThread { tid: Tid(1), name: None, thread_pointer: None, inner_tid: None, stack, blocked_in: None };
        sketch.capture.threads.push(thread);
        sketch
    }

    #[test]
    fn a_fault_beneath_a_hook_is_the_recorders() {
        let Ok(Conclusion::Finding(finding)) = find(&crashed_in(&["append", "hook", "parse"]).case()) else { panic!() };
        assert_eq!((finding.certainty, finding.evidence.len()), (Certainty::Certain, 0));
    }

    #[test]
    fn a_handler_that_interrupted_a_hook_faults_by_itself() {
        let sketch = crashed_in(&["on_timer", "sigreturn", "hook", "parse"]);
        assert_eq!(find(&sketch.case()).err(), Some(Rejected::NotInHook));
    }

    #[test]
    fn a_stack_that_fills_up_in_a_hook_is_the_programs() {
        let mut sketch = crashed_in(&["hook", "descend", "descend"]);
        sketch.timeline.is_stack_overflow = true;
        assert_eq!(find(&sketch.case()).err(), Some(Rejected::StackIsFull));
    }
}
