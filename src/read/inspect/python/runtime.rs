//! CPython's global state, and its lists of interpreters and threads.

use super::constants::Constants;
use super::frames::{Frame, follow};
use super::layout::{GilHome, Layout};
use super::objects::Objects;
use crate::base::diagnostic::Diagnostic;
use crate::base::limits::MAX_THREADS;
use crate::model::interpreter::Interpreter;
use crate::read::target::{Memory, PAGE, StoppedThread};

const MAX_INTERPRETERS: usize = 1024;

/// What has been read of the CPython in a process.
pub struct Python {
    pub facts: Interpreter,
    pub diagnostics: Vec<Diagnostic>,
    /// `None` for a version or a build that is not known.
    pub(super) runtime: Option<Runtime>,
    /// For each of the process's threads, the frames that its stack's `interpreted` has, in the same order.
    pub(super) threads: Vec<Vec<Frame>>,
}

pub struct Runtime {
    /// The address of `_PyRuntime`.
    address: u64,
    pub layout: Layout,
    constants: Constants,
}

pub struct ThreadState {
    pub address: u64,
    handle: u64,
    kernel_id: Option<u64>,
}

/// Whether a `pthread_t` is this thread's. It is the thread pointer, or on aarch64 lies just below that.
pub fn is_handle_of(handle: u64, thread: &StoppedThread) -> bool {
    thread.registers.thread_pointer.is_some_and(|pointer| pointer.wrapping_sub(handle) < PAGE)
}

impl Python {
    pub fn objects<'a>(&'a self, memory: &'a dyn Memory) -> Option<Objects<'a>> {
        Some(self.runtime.as_ref()?.objects(memory))
    }

    pub fn frames_of(&self, thread: usize) -> &[Frame] {
        &self.threads[thread]
    }
}

impl ThreadState {
    /// The kernel's id is the second choice, since it differs in a PID namespace, and some versions keep it over a fork.
    pub fn is_of(&self, thread: &StoppedThread) -> bool {
        match thread.registers.thread_pointer {
            Some(_) => is_handle_of(self.handle, thread),
            None => self.kernel_id == Some(thread.own_tid().0.into()),
        }
    }
}

impl Runtime {
    pub fn at(address: u64, version: u32, memory: &dyn Memory, constants: Constants) -> Result<Self, String> {
        Ok(Self { address, layout: Layout::of(version, address, memory)?, constants })
    }

    pub fn objects<'a>(&'a self, memory: &'a dyn Memory) -> Objects<'a> {
        Objects { memory, layout: &self.layout, constants: &self.constants }
    }

    fn interpreters(&self, objects: Objects) -> (Vec<u64>, bool) {
        let first = objects.word(self.address, self.layout.first_interpreter);
        follow(objects, first, self.layout.next_interpreter, MAX_INTERPRETERS)
    }

    /// The states of every interpreter's threads, and whether those are all.
    pub fn thread_states(&self, memory: &dyn Memory) -> (Vec<ThreadState>, bool) {
        let objects = self.objects(memory);
        let (mut states, (interpreters, mut are_all)) = (Vec::new(), self.interpreters(objects));
        for interpreter in interpreters {
            let first = objects.word(interpreter, self.layout.first_thread);
            let (addresses, is_whole) = follow(objects, first, self.layout.thread.next, MAX_THREADS - states.len());
            states.extend(addresses.into_iter().filter_map(|address| self.thread_state(objects, address)));
            are_all &= is_whole;
        }
        (states, are_all)
    }

    pub fn thread_state(&self, objects: Objects, address: u64) -> Option<ThreadState> {
        let kernel_id = self.layout.thread.kernel_id.and_then(|offset| objects.word(address, offset));
        Some(ThreadState { address, handle: objects.word(address, self.layout.thread.id)?, kernel_id })
    }

    /// The address of each interpreter's GIL.
    pub fn gils(&self, objects: Objects) -> Vec<u64> {
        match self.layout.gil {
            GilHome::InRuntime(offset) => vec![self.address.wrapping_add(offset)],
            GilHome::PointedTo(offset) => self
                .interpreters(objects)
                .0
                .into_iter()
                .filter_map(|interpreter| objects.word(interpreter, offset))
                .collect(),
        }
    }
}
