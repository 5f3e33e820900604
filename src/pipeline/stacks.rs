//! Unwinds the threads, and works out which of them died of what. The recorder's handler and a sanitizer's report are no
//! part of the program's stack, so they are taken off it.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::first_fault::{End, Prospect};
use crate::base::limits::{MAX_FRAMES, MAX_FRAMES_OF_OTHERS};
use crate::format::ring;
use crate::model::capture::{History, Shadow};
use crate::model::facts::Signal;
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::SanitizerError;
use crate::read::image::Image;
use crate::read::inspect::sanitizer;
use crate::read::ring::{Crash, Rings};
use crate::read::target::watch_log::WatchLog;
use crate::read::target::{Memory, Process, StoppedThread};
use crate::read::unwind::{Unwinder, Unwound};

/// A stopped process with one stack for each of its threads.
pub struct Threads<'a> {
    pub process: &'a Process,
    pub memory: &'a dyn Memory,
    pub image: &'a Image,
    pub rings: &'a Rings,
    pub stacks: &'a mut [Unwound],
}

/// How a process ended, if it did. A thread is given by its index among the process's threads.
pub struct Death {
    pub signal: Option<Signal>,
    pub crashed: Option<usize>,
    /// Known also where the input lacks the crashed thread.
    pub crashed_tid: Option<Tid>,
    /// The thread that waits in the recorder, or in a sanitizer, to be read.
    pub in_recorder: Option<usize>,
    /// The crashed thread, if the crash is a fault whose handler ran on.
    pub faulted: Option<usize>,
    pub fault_ticks: Option<u64>,
    pub sanitizer_error: Option<SanitizerError>,
}

pub fn unwind_all(process: &Process, memory: &dyn Memory, image: &Image) -> Vec<Unwound> {
    let unwind = |unwinder: &mut Unwinder, thread: &StoppedThread| {
        unwinder.stack(&thread.registers, max_frames(process, thread))
    };
    process.threads.par_iter().map_init(|| Unwinder::new(process, memory, image), unwind).collect()
}

fn max_frames(process: &Process, thread: &StoppedThread) -> usize {
    let share = (MAX_FRAMES_OF_OTHERS / process.threads.len().max(1)).min(MAX_FRAMES);
    if Some(thread.tid) == process.crashed_tid { MAX_FRAMES } else { share }
}

impl<'a> Threads<'a> {
    /// `told` is a sanitizer's error that the process sent to `coretrace run`.
    pub fn find_death(
        &mut self,
        told: Option<ring::SanitizerError>,
        prospect: Prospect,
        watch_log: Option<&WatchLog>,
    ) -> Death {
        let (process, rings) = (self.process, self.rings);
        let (crash, notes) = (rings.crash(), rings.notes.as_ref());
        let in_handler = crash.and_then(|crash| self.leave_handler(crash));
        for &later in notes.iter().flat_map(|notes| &notes.later_crashes) {
            self.leave_handler(later);
        }
        self.mend_stacks();

        let noted_error = told.or(notes.and_then(|notes| notes.sanitizer_error));
        let mut sanitizer_error = noted_error.as_ref().map(sanitizer::noted);
        let in_sanitizer = sanitizer_error.as_mut().and_then(|error| self.leave_sanitizer(error));
        let failed_tid = sanitizer_error.as_ref().filter(|error| !error.is_earlier).map(|error| error.tid);
        let recorded_tid = crash.map(|crash| crash.tid).or(failed_tid).map(|tid| self.outer_tid(tid));

        let (signal, signalled_tid) = (fatal_signal(process, crash), process.crashed_tid.or(recorded_tid));
        let signalled = process.threads.iter().position(|thread| Some(thread.tid) == signalled_tid);
        let end = End { process, rings, signal, signalled, prospect };
        end.recover_left_fault(&self.unwinder(), watch_log, self.stacks);
        end.recover_handled_aborts(self.image, self.stacks);
        let faulted = end.faulted_thread(self.stacks);
        Death {
            signal,
            crashed: faulted.or(signalled),
            crashed_tid: faulted.map(|index| process.threads[index].tid).or(signalled_tid),
            in_recorder: in_sanitizer.or(in_handler),
            faulted,
            fault_ticks: faulted.and_then(|index| end.ticks_of_fault(index, &self.stacks[index])),
            sanitizer_error,
        }
    }

    fn unwinder(&self) -> Unwinder<'a> {
        Unwinder::new(self.process, self.memory, self.image)
    }

    fn living_histories(&self) -> impl Iterator<Item = &'a History> + use<'a> {
        self.rings.recordings.iter().flat_map(|recording| &recording.histories).filter(|history| !history.has_exited)
    }

    /// Unwinds again from what the signal interrupted. Returns the thread, if it is still in the recorder's handler.
    fn leave_handler(&mut self, crash: Crash) -> Option<usize> {
        let index = self.thread_with_tid(crash.tid)?;
        let registers = &self.process.threads[index].registers;
        self.stacks[index] = self.unwinder().interrupted_stack(registers, crash.context?, MAX_FRAMES)?;
        Some(index)
    }

    /// Takes a sanitizer's frames off the dying thread's stack. Returns that thread, if it had any.
    fn leave_sanitizer(&mut self, error: &mut SanitizerError) -> Option<usize> {
        // A sanitizer that let the process run on ends it at its exit, which the first thread usually makes. A thread
        // that faulted before then is the dying one instead.
        let index = if error.is_earlier {
            self.stacks.iter().position(|unwound| unwound.stack.handled_fault.is_some()).unwrap_or(0)
        } else {
            self.thread_with_tid(error.tid)?
        };
        let thread = self.process.threads.get(index)?;
        if !sanitizer::take_off_stack(error, &mut self.stacks[index], self.image) {
            return None;
        }
        sanitizer::prefer_fault(error, &self.stacks[index], thread.own_tid());
        Some(index)
    }

    /// The rings are read while the stacks are unwound, so a stack that needs its thread's open calls is unwound twice.
    fn mend_stacks(&mut self) {
        let shadows: FxHashMap<u64, &Shadow> =
            self.living_histories().filter_map(|history| history.thread_pointer.zip(history.shadow.as_ref())).collect();
        let mut unwinder = self.unwinder();
        for (thread, unwound) in self.process.threads.iter().zip(&mut *self.stacks) {
            if let Some(shadow) = thread.registers.thread_pointer.and_then(|pointer| shadows.get(&pointer)) {
                unwinder.mend(unwound, &shadow.calls, max_frames(self.process, thread));
            }
        }
    }

    /// The thread for which the recorder stored this tid.
    fn thread_with_tid(&self, tid: InnerTid) -> Option<usize> {
        // The recorder stored the tid inside the PID namespace, so match the thread by its thread pointer.
        let pointer = self.living_histories().find(|history| history.tid == tid).and_then(|each| each.thread_pointer);
        let has_pointer = |thread: &StoppedThread| pointer.is_some() && thread.registers.thread_pointer == pointer;
        let threads = &self.process.threads;
        threads.iter().position(has_pointer).or_else(|| threads.iter().position(|thread| thread.own_tid() == tid))
    }

    fn outer_tid(&self, tid: InnerTid) -> Tid {
        self.thread_with_tid(tid).map_or(tid.assume_outer(), |index| self.process.threads[index].tid)
    }
}

/// The input's own signal, unless the recorder saw details of it that the input leaves out.
fn fatal_signal(process: &Process, crash: Option<Crash>) -> Option<Signal> {
    let adds_details =
        |signal: &Signal| process.signal.is_none_or(|known| known.code.is_none() && known.number == signal.number);
    crash.and_then(|crash| crash.signal).filter(adds_details).or(process.signal)
}
