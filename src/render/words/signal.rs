//! A fatal signal in plain words.

use crate::model::facts::{Ending, Signal};
use crate::model::findings::Certainty;
use crate::model::ids::Pid;
use crate::model::timeline::Timeline;

const NULL_PAGE: u64 = 4096;

/// What is plainly so of a signal that has several usual causes, where a certain finding says which it was.
fn without_alternatives(timeline: &Timeline, signal: Signal) -> Option<&'static str> {
    let is_explained =
        timeline.findings.iter().any(|finding| finding.certainty == Certainty::Certain && !finding.kind.is_hang());
    if !is_explained || signal.sender.is_some() || timeline.is_stack_overflow {
        return None;
    }
    match (signal.number, signal.code, signal.address) {
        (libc::SIGSEGV, Some(1), Some(1..NULL_PAGE)) if timeline.is_pointer_null.is_none() => {
            Some("access to unmapped memory near address 0")
        }
        (libc::SIGBUS, Some(libc::BUS_ADRERR), _) => Some("access to memory with nothing behind it"),
        (libc::SIGFPE, Some(1), _) => Some("failed integer division"),
        (libc::SIGILL, ..) => Some("illegal instruction"),
        (libc::SIGKILL, ..) => Some("killed"),
        _ => None,
    }
}

pub fn signal_meaning(timeline: &Timeline, signal: Signal) -> String {
    if let Some(sender) = signal.sender.filter(|&sender| !timeline.is_own_pid(sender)) {
        return if sender == Pid(0) {
            "sent from outside the process's namespace".into()
        } else {
            format!("sent by process {sender}")
        };
    }
    if let Some(meaning) = without_alternatives(timeline, signal) {
        return meaning.into();
    }
    let meaning = match (signal.number, signal.code, signal.address) {
        (libc::SIGABRT, ..) if timeline.has_go() => {
            "the Go runtime gave up, as after a panic, a fault or an abort in C"
        }
        (libc::SIGABRT, ..) if timeline.fault.is_some_and(|fault| fault.number != libc::SIGABRT) => {
            "abort() was called by a signal handler"
        }
        (libc::SIGABRT, ..) if !timeline.findings.is_empty() => "abort() was called",
        (libc::SIGABRT, ..) => "abort() was called, as by a failed assertion, an uncaught exception or a damaged heap",
        _ if signal.sender.is_some() => "raised by the process itself",
        (libc::SIGSEGV, Some(Signal::TAG_FAULT), _) => {
            "the pointer's memory tag is not the memory's, as after a free or past the end of a block"
        }
        (libc::SIGSEGV, Some(Signal::LATE_TAG_FAULT), _) => {
            "a memory tag did not match some time earlier; asynchronous checks give neither the address nor the place"
        }
        (libc::SIGSEGV, _, Some(_)) if timeline.is_stack_overflow => "stack overflow",
        (libc::SIGSEGV, _, None) if timeline.is_stack_overflow => {
            "stack overflow, which left no room to run the program's signal handler"
        }
        (libc::SIGSEGV, _, Some(0)) => "access through a null pointer",
        (libc::SIGSEGV, _, Some(..NULL_PAGE)) => match timeline.is_pointer_null {
            Some(true) => "access through a null pointer",
            Some(false) => "access to unmapped memory near address 0",
            None => "access through a null pointer, or through a small number that was taken for a pointer",
        },
        (libc::SIGSEGV, Some(1), _) => "access to unmapped memory",
        (libc::SIGSEGV, Some(2), _) => "access that the page's permissions forbid",
        (libc::SIGSEGV, Some(4), _) => "access that a protection key forbids",
        (libc::SIGSEGV, Some(10), _) => "a return address differs from the one on the CPU's shadow stack",
        (libc::SIGSEGV | libc::SIGBUS, Some(libc::SI_KERNEL), _) if !timeline.findings.is_empty() => {
            "protection fault, for which the CPU gives no address"
        }
        (libc::SIGSEGV | libc::SIGBUS, Some(libc::SI_KERNEL), _) => {
            "a wild pointer or a misaligned vector access; the CPU gives no address"
        }
        (libc::SIGSEGV, ..) => "invalid memory access",
        (libc::SIGBUS, Some(libc::BUS_ADRALN), _) => "misaligned access",
        (libc::SIGBUS, Some(libc::BUS_MCEERR_AR | libc::BUS_MCEERR_AO), _) => "hardware memory error",
        (libc::SIGBUS, ..) => "access to memory with nothing behind it, as past the end of a mapped file",
        (libc::SIGFPE, Some(1), _) => "integer division by zero, or of the smallest integer by -1",
        (libc::SIGFPE, ..) => "arithmetic error",
        (libc::SIGILL, ..) => "illegal instruction, as from __builtin_trap or code for another CPU",
        (libc::SIGTRAP, ..) => "breakpoint or trap",
        (libc::SIGSYS, ..) => "forbidden system call",
        (libc::SIGQUIT, ..) => "quit from the terminal",
        (libc::SIGXCPU, ..) => "CPU time limit exceeded",
        (libc::SIGXFSZ, ..) => "file size limit exceeded",
        (libc::SIGKILL, ..) => "killed, as by the out-of-memory killer or a timeout",
        (libc::SIGPIPE, ..) => "write to a closed pipe or socket",
        _ => "terminated by a signal",
    };
    meaning.into()
}

/// Such as `SIGSEGV at 0x8: access through a null pointer`.
pub fn signal_sentence(timeline: &Timeline, signal: Signal) -> String {
    let address = signal.address.map_or(String::new(), |address| format!(" at {address:#x}"));
    format!("{}{address}: {}", signal.name(), signal_meaning(timeline, signal))
}

/// How the process ended, after the fault that its handler was dealing with.
pub fn after_fault(timeline: &Timeline) -> Option<String> {
    let fault = timeline.fault?;
    Some(match (timeline.signal, timeline.ending) {
        (Some(signal), _)
            if signal.number == fault.number && signal.sender.is_some_and(|sender| timeline.is_own_pid(sender)) =>
        {
            "Then the program's handler raised the signal again".into()
        }
        (Some(signal), _)
            if signal.number == fault.number && signal.code == fault.code && signal.address == fault.address =>
        {
            "Then the program's handler ran, and the fault came again".into()
        }
        (Some(signal), _) => format!("Then {}", signal_sentence(timeline, signal)),
        (None, Ending::Exited(status)) => format!("Then the program's handler exited with status {status}"),
        (None, Ending::TimedOut) => "Then the program's handler ran until the timeout".into(),
        (None, Ending::Sanitized) => "Then a sanitizer ended the process".into(),
        (None, _) => "The program's handler for it is still running".into(),
    })
}
