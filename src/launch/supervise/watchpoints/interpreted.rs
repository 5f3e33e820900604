//! The interpreted lines at which a thread has set off a watchpoint. They lie in the heap, so unlike its native frames
//! they cannot be had later from a copy of its stack.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::launch::supervise::mappings::start_of_mapping;
use crate::model::ids::{Pid, Tid};
use crate::model::interpreter::{InterpretedLine, InterpreterState};
use crate::pipeline::lines_of_thread;
use crate::read::target::{Paged, Registers, StoppedThread};

/// The interpreter in a traced process.
pub struct Interpreter {
    state: InterpreterState,
    /// Where its module starts.
    base: u64,
}

impl Interpreter {
    /// `None` while its module is not loaded.
    pub fn find(pid: Pid, state: &InterpreterState) -> Option<Self> {
        Some(Self { state: state.clone(), base: start_of_mapping(pid, state.module.as_ref())? })
    }

    /// `memory` is the process's `/proc/PID/mem`.
    pub fn lines_of(&self, tid: Tid, registers: &Registers, memory: &File) -> Vec<InterpretedLine> {
        let memory = Paged::new(|address, length| {
            let mut bytes = vec![0; length];
            let size = memory.read_at(&mut bytes, address).unwrap_or(0);
            bytes.truncate(size);
            bytes
        });
        let thread = StoppedThread { tid, inner_tid: None, name: None, registers: registers.clone() };
        lines_of_thread(&self.state, self.base, &memory, &thread)
    }
}
