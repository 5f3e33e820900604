//! Finds the first fault where the program's handler for it ran on, and the process ended in another way. That fault
//! counts as the crash.

use crate::base::diagnostic::{Diagnostic, FAULT_HANDLED};
use crate::model::capture::History;
use crate::model::facts::Signal;
use crate::read::image::Image;
use crate::read::ring::{HandledFault, Rings};
use crate::read::target::watch_log::WatchLog;
use crate::read::target::{Process, StoppedThread};
use crate::read::unwind::{Unwinder, Unwound};

/// What is about to become of a live process that has no fatal signal.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Prospect {
    #[default]
    Unknown,
    /// It is exiting, from what may be a handler for a fault.
    Exit,
    Kill,
}

/// A process at its end.
pub struct End<'a> {
    pub process: &'a Process,
    pub rings: &'a Rings,
    pub signal: Option<Signal>,
    /// The index of the thread that took that signal.
    pub signalled: Option<usize>,
    pub prospect: Prospect,
}

pub fn note() -> Diagnostic {
    FAULT_HANDLED.because(
        "A handler of the program ran after the fault. Values in memory and other threads' stacks are from its end.",
    )
}

/// Whether a signal of the kinds that faults raise was sent instead, as when a crash handler raises it again.
pub fn is_raised_again(signal: Signal) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal.number) && signal.sender.is_some()
}

impl End<'_> {
    fn history_of(&self, thread: &StoppedThread) -> Option<&History> {
        let mut histories =
            self.rings.recordings.iter().filter(|each| each.is_native()).flat_map(|each| &each.histories);
        histories.find(|history| !history.has_exited && history.thread_pointer == thread.registers.thread_pointer)
    }

    fn noted_fault_of(&self, thread: &StoppedThread) -> Option<&HandledFault> {
        let tid = self.history_of(thread)?.tid;
        self.rings.notes.as_ref()?.handled_faults.iter().find(|fault| fault.tid == tid)
    }

    /// Whether the thread's last act was to return from a handler for the very fault that has now killed it.
    fn has_faulted_again(&self, index: usize, signal: Signal, unwound: &Unwound) -> bool {
        let Some(noted) = self.noted_fault_of(&self.process.threads[index]) else { return false };
        let is_same_place = unwound.stack.frames.first().is_some_and(|frame| frame.pc == noted.pc);
        let is_same_address = noted.signal.address.is_none_or(|address| signal.address == Some(address));
        noted.has_returned
            && signal.sender.is_none()
            && noted.signal.number == signal.number
            && is_same_place
            && is_same_address
    }

    /// Finds the fault of a handler that has returned, to die of the same fault or of the signal that it raised again.
    pub fn recover_left_fault(&self, unwinder: &Unwinder, log: Option<&WatchLog>, stacks: &mut [Unwound]) {
        let (Some(index), Some(signal)) = (self.signalled, self.signal) else { return };
        if self.has_faulted_again(index, signal, &stacks[index]) {
            return stacks[index].set_fault_at(0, signal);
        }
        if !is_raised_again(signal) || stacks[index].stack.handled_fault.is_some() {
            return;
        }
        let fault = match self.rings.crash().and_then(|crash| crash.context) {
            Some(context) => unwinder.fault_in_context(context),
            None => unwinder.fault_in_left_frame(&self.process.threads[index].registers),
        };
        // A watchpoint that the handler hits wipes the kernel's note of the fault, but the tracer has seen that.
        let seen = log.and_then(|log| log.fault_raised_again(self.process.threads[index].tid)?.fault);
        if let Some(fault) = fault.or(seen) {
            stacks[index].set_fault_at(0, fault);
        }
    }

    /// Takes an `abort` for a fault where its handler keeps the process from dying of it. A signal's frame does not say
    /// which signal it is for, but the frames beneath it do.
    pub fn recover_handled_aborts(&self, image: &Image, stacks: &mut [Unwound]) {
        const FRAMES_OF_ABORT: usize = 6;
        if self.signal.is_some_and(|signal| signal.number == libc::SIGABRT) {
            return;
        }
        for unwound in stacks.iter_mut().filter(|unwound| unwound.stack.handled_fault.is_none()) {
            let frames = &unwound.stack.frames;
            let Some(interrupted) = frames.iter().rposition(|frame| frame.is_signal).map(|signal| signal + 1) else {
                continue;
            };
            let mut beneath = frames[interrupted..].iter().take(FRAMES_OF_ABORT);
            if beneath.any(|frame| image.symbols_at(frame.code_address()).contains(&"abort")) {
                unwound.set_fault_at(interrupted, Signal::plain(libc::SIGABRT));
            }
        }
    }

    /// Whether the thread's handler is the reason why the process ends or hangs. A runtime such as the JVM handles
    /// faults all the time, so being in a handler is not enough.
    fn is_dying_in_handler(&self, thread: &StoppedThread) -> bool {
        let is_blocked = thread.registers.system_call.is_some_and(|number| (number as i64) >= 0);
        if self.prospect == Prospect::Exit {
            return true;
        }
        let was_sent = self.signal.is_some_and(|signal| signal.sender.is_some() && signal.number != libc::SIGABRT);
        if (was_sent || self.prospect == Prospect::Kill) && is_blocked {
            return true;
        }
        let recording = self.rings.recordings.iter().find(|recording| recording.is_native());
        let a_second_ago = recording.and_then(|each| each.ended_ticks?.checked_sub(each.clock.ticks_per_second?));
        let has_lasted = self.noted_fault_of(thread).is_some_and(|fault| Some(fault.ticks) < a_second_ago);
        has_lasted && (self.signal.is_none() || was_sent)
    }

    /// The index of the thread whose handled fault is the crash.
    pub fn faulted_thread(&self, stacks: &[Unwound]) -> Option<usize> {
        let is_in_handler = |index: &usize| stacks[*index].stack.handled_fault.is_some();
        let mut others = (0..stacks.len()).filter(is_in_handler);
        let signalled = self.signalled.filter(is_in_handler);
        signalled.or_else(|| others.find(|&index| self.is_dying_in_handler(&self.process.threads[index])))
    }

    /// When the thread faulted: as the recorder noted it, or else just before the first call of its handler.
    pub fn ticks_of_fault(&self, index: usize, unwound: &Unwound) -> Option<u64> {
        let (thread, frames) = (&self.process.threads[index], &unwound.stack.frames);
        let faulting = unwound.faulting_frame()?;
        if let Some(noted) = self.noted_fault_of(thread).filter(|noted| noted.pc == frames[faulting].pc) {
            return Some(noted.ticks);
        }
        let of_handler = frames[0].stack_pointer?..frames[faulting.checked_sub(1)?].stack_pointer?;
        let calls = &self.history_of(thread)?.shadow.as_ref()?.calls;
        calls.iter().find(|call| of_handler.contains(&call.frame_address))?.ticks.checked_sub(1)
    }
}
