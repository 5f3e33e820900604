//! A fault in a recorder's own hook. The program's frames beneath it had only made a call, so none of them is blamed.

use super::Case;
use super::verdict::reasons;
use crate::model::findings::{Certainty, Finding, FindingKind};

/// A hook is never further than this from the innermost frame.
const MAX_FRAMES_OF_RECORDER: usize = 12;

reasons! {
    pub enum Rejected {
        NoFault => "The CPU did not refuse an instruction.",
        StackIsFull => "The stack overflowed, which a hook only happens to notice first.",
        NotInHook => "The fault is not in a recorder's hook.",
    }
}

pub fn find(case: &Case) -> Result<Finding, Rejected> {
    let (timeline, capture) = (case.timeline, case.capture);
    let signal = timeline.fault.or(timeline.signal).ok_or(Rejected::NoFault)?;
    if ![libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal.number) || signal.sender.is_some() {
        return Err(Rejected::NoFault);
    }
    if timeline.is_stack_overflow {
        return Err(Rejected::StackIsFull);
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
    Ok(Finding {
        kind: FindingKind::RecorderFault,
        certainty: Certainty::Certain,
        title: "the recorder faulted".into(),
        message: message.into(),
        evidence: Vec::new(),
    })
}
