//! Whether a process brought about its own end, or something outside it did.

use crate::model::facts::{Ending, Signal};
use crate::model::timeline::Timeline;

/// The signals that a runner, a terminal, a timer or a limit sends to a whole process.
const SIGNALS_FROM_OUTSIDE: [i32; 7] =
    [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGALRM, libc::SIGXCPU];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CauseOfEnd {
    /// A fault, a panic, or a signal that the process sent to itself.
    Itself,
    /// The timeout of `coretrace run`.
    Timeout,
    /// Another process signalled the whole process.
    OtherProcess,
    /// The kernel signalled the whole process, for a timer, a limit or a terminal.
    Kernel,
    /// One thread got a signal, which another process sent or may have sent.
    SignalToThread,
    /// The process is alive, or exited.
    NoSignal,
}

impl CauseOfEnd {
    /// `timeline` must be of one process alone, or the threads of a signal's sender would pass for the victim's.
    pub fn of(timeline: &Timeline) -> Self {
        if timeline.fault.is_some() || timeline.ending == Ending::Panicked {
            return Self::Itself;
        }
        if timeline.ending == Ending::TimedOut {
            return Self::Timeout;
        }
        let Some(Signal { number, code, sender, .. }) = timeline.signal else { return Self::NoSignal };
        match sender {
            Some(sender) if timeline.is_own_pid(sender) => Self::Itself,
            Some(_) if code == Some(libc::SI_TKILL) => Self::SignalToThread,
            Some(_) => Self::OtherProcess,
            // An input that lacks the signal's code lacks its sender too.
            None if SIGNALS_FROM_OUTSIDE.contains(&number) && code.is_none() => Self::OtherProcess,
            None if SIGNALS_FROM_OUTSIDE.contains(&number) => Self::Kernel,
            None if code.is_none() => Self::SignalToThread,
            None => Self::Itself,
        }
    }

    /// Whether a timeout or a watchdog may have ended the process because it hung.
    pub fn may_be_for_a_hang(self) -> bool {
        matches!(self, Self::Timeout | Self::OtherProcess | Self::SignalToThread)
    }

    /// Whether the end came wherever the process happened to be. The kernel gives a signal for a whole process to any
    /// thread that will take it, so that thread means nothing.
    pub fn is_at_any_place(self) -> bool {
        matches!(self, Self::Timeout | Self::OtherProcess | Self::Kernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::InnerTid;

    /// Process 500, which is process 7 in its PID namespace, has got SIGABRT.
    fn aborted(code: i32, sender: u32) -> Sketch {
        let mut sketch = Sketch::of_process(500, &["check"]);
        sketch.lane(500).inner_tid = InnerTid(7);
        sketch.timeline.signal = Some(Signal::with_details(libc::SIGABRT, code, 0, sender));
        sketch
    }

    #[test]
    fn an_abort_in_a_pid_namespace_is_no_hang() {
        for code in [libc::SI_TKILL, libc::SI_USER] {
            assert_eq!(CauseOfEnd::of(&aborted(code, 7).timeline), CauseOfEnd::Itself);
            assert!(!aborted(code, 7).case().is_given_up());
        }
    }

    #[test]
    fn a_watchdog_may_be_inside_the_namespace_or_outside() {
        for sender in [0, 1] {
            assert_eq!(CauseOfEnd::of(&aborted(libc::SI_USER, sender).timeline), CauseOfEnd::OtherProcess);
            assert!(aborted(libc::SI_USER, sender).case().is_given_up());
        }
        assert_eq!(CauseOfEnd::of(&aborted(libc::SI_TKILL, 1).timeline), CauseOfEnd::SignalToThread);
    }
}
