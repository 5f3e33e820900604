//! The arguments and locals of the program's own innermost frames, and the registers of their threads.

mod library;
mod locate;
mod object;
mod python;
mod spell;
mod text;

use std::sync::Arc;

use super::Scene;
use crate::base::bytes::words;
use crate::base::runtime_code::{is_machinery, is_standard_library};
use crate::base::secrets::Secrets;
use crate::model::inspection::{FrameValues, ThreadValues};
use crate::model::values::{Register, Variable};
use crate::model::waiting::SystemCall;
use crate::read::image::{Image, LocalVariable, Scope, SourceFrame};
use crate::read::target::{Memory, PAGE};
use locate::Frame;
pub(super) use object::Object;
use text::Speller;
pub use text::Strings;

const FRAMES_OF_CRASH: usize = 12;
/// How many threads get values if none crashed. It is small, since a live process is stopped while they are read.
const THREADS_WITHOUT_CRASH: usize = 8;
const FRAMES_WITHOUT_CRASH: usize = 3;
const MAX_VARIABLES: usize = 48;

impl<'a> Scene<'a> {
    pub fn values(&self, secrets: &Secrets, strings: Strings) -> Vec<ThreadValues> {
        let speller = Speller { memory: self.memory, image: self.image, secrets, strings };
        if let Some(crashed) = self.crashed {
            return vec![self.values_of(crashed, FRAMES_OF_CRASH, &speller)];
        }
        let mut threads: Vec<usize> = (0..self.stacks.len()).collect();
        threads.sort_by_cached_key(|&thread| {
            let thread = &self.process.threads[thread];
            let rank = |call| (self.waits_for_mutex(thread), call == SystemCall::Futex);
            std::cmp::Reverse(self.blocked_in(&thread.registers).map(rank))
        });
        threads
            .into_iter()
            .take(THREADS_WITHOUT_CRASH)
            .map(|thread| self.values_of(thread, FRAMES_WITHOUT_CRASH, &speller))
            .collect()
    }

    fn values_of(&self, thread: usize, max_frames: usize, speller: &Speller) -> ThreadValues {
        let states = &self.stacks[thread].states;
        let (names, pc) = self.process.arch.register_names();
        let registers = states.first().into_iter().flat_map(|state| {
            let general = (0..).zip(names.clone()).map(|(number, name)| (name, state.registers.get(number)));
            [(pc.into(), state.registers.pc)].into_iter().chain(general)
        });
        let frames = (0..states.len()).filter(|&index| !self.overflowed_in(thread, index));
        let frames = frames.filter_map(|index| self.frame_with_scope(thread, index));
        ThreadValues {
            tid: self.process.threads[thread].tid,
            registers: registers
                .filter_map(|(name, value)| Some(Register { name, value: value? }))
                .filter(|register| !speller.withholds_as_text(register.value))
                .collect(),
            frames: frames.flat_map(|frame| values_in(&frame, speller)).take(max_frames).collect(),
            interpreted: self
                .python
                .map(|python| python::values_of(python, thread, max_frames, speller))
                .unwrap_or_default(),
        }
    }

    /// Whether the frame is the interpreter's, and not the one that crashed.
    fn only_interprets(&self, thread: usize, index: usize) -> bool {
        let frame = &self.stacks[thread].stack.frames[index];
        self.is_interpreters(frame.code_address()) && !(self.crashed == Some(thread) && frame.was_interrupted())
    }

    /// The variables of the program's own functions in one frame of a thread, each with its name.
    pub(super) fn own_variables(&self, thread: usize, index: usize) -> Vec<(String, Object)> {
        let Some(frame) = self.frame_with_scope(thread, index) else { return Vec::new() };
        let own = frame.scope.functions.iter().enumerate().filter(|(_, function)| is_own_function(function));
        let variables = own.flat_map(|(function, _)| visible_variables(&frame.scope, function));
        variables.map(|each| (each.name.clone(), Object::new(frame.storage_of(each), each.of_type.clone()))).collect()
    }

    fn frame_with_scope(&self, thread: usize, index: usize) -> Option<Frame<'_>> {
        let unwound = &self.stacks[thread];
        let (state, code_address) = (unwound.states.get(index)?, unwound.stack.frames[index].code_address());
        if self.only_interprets(thread, index) {
            return None;
        }
        let module = self.own_module_at(code_address)?;
        let address = module.file_address(code_address);
        // A live process does not wait while DWARF is read. It gets what `rehearse` has read before.
        let scope = if self.is_paused && self.crashed.is_none() {
            module.known_scope_at(address)
        } else {
            module.scope_at(address)
        }?;
        Some(Frame { scene: self, thread, index, state, code_address, module, scope })
    }

    /// Whether the frame is the one for which the stack had no room. Its variables were never stored.
    fn overflowed_in(&self, thread: usize, index: usize) -> bool {
        let unwound = &self.stacks[thread];
        let state = &unwound.states[index];
        let fault = unwound.stack.handled_fault.or(self.signal).filter(|fault| fault.number == libc::SIGSEGV);
        let extent = state.registers.get(self.process.arch.stack_pointer()).zip(state.cfa);
        let holds = |(address, (low, high)): (u64, (u64, u64))| (low.saturating_sub(PAGE)..high).contains(&address);
        unwound.stack.frames[index].was_interrupted()
            && (fault.and_then(|fault| fault.address).zip(extent).is_some_and(holds) || self.has_full_stack())
    }
}

fn is_own_function(function: &SourceFrame) -> bool {
    let name = function.function.as_deref().unwrap_or_default();
    !is_standard_library(name, function.file.as_deref()) && !is_machinery(name)
}

/// The variables of each of the program's own functions in the frame, innermost inlined function first.
fn values_in(frame: &Frame, speller: &Speller) -> Vec<FrameValues> {
    let functions = frame.scope.functions.iter().enumerate().filter(|(_, function)| is_own_function(function));
    let values = functions.map(|(index, _)| FrameValues {
        code_address: frame.code_address,
        inlining: (frame.scope.functions.len() - 1 - index) as u32,
        variables: visible_variables(&frame.scope, index)
            .into_iter()
            .map(|each| value_of(frame, each, speller))
            .collect(),
    });
    values.filter(|values| !values.variables.is_empty()).collect()
}

/// The variables to show for one function, arguments first. A local that is declared further down is left out, since it
/// holds only leftovers, and so is one that an inner variable shadows.
fn visible_variables(scope: &Scope, function: usize) -> Vec<&LocalVariable> {
    let line = scope.functions[function].line.map_or(u64::MAX, u64::from);
    let is_declared = |variable: &&LocalVariable| variable.is_parameter || variable.line.is_none_or(|own| own <= line);
    let mut visible: Vec<&LocalVariable> = Vec::new();
    for variable in
        scope.variables.iter().filter(|each| each.function == function).filter(is_declared).take(8 * MAX_VARIABLES)
    {
        if visible.iter().all(|inner| inner.name != variable.name) {
            visible.push(variable);
        }
    }
    visible.sort_by_key(|variable| !variable.is_parameter);
    visible.truncate(MAX_VARIABLES);
    visible
}

fn value_of(frame: &Frame, variable: &LocalVariable, speller: &Speller) -> Variable {
    let object = Object::new(frame.storage_of(variable), variable.of_type.clone());
    let (content, fields, has_more_fields) = speller.describe(&object);
    Variable { name: variable.name.clone(), is_argument: variable.is_parameter, content, fields, has_more_fields }
}

/// While a process still runs, reads the DWARF that the values of its blocked threads will need. Their registers are
/// not known yet, so every word near the tip of a stack that points into the program's code is taken as a return
/// address.
pub fn rehearse(memory: &dyn Memory, image: &Image, stack_pointers: &[u64]) {
    const REACH: u64 = 32 << 10;
    const SCOPES_OF_THREAD: usize = 24;
    for &start in stack_pointers {
        let pages = (start..start.saturating_add(REACH)).step_by(PAGE as usize / 8);
        let bytes = pages.map_while(|address| memory.read(address, PAGE as usize / 8).ok());
        let scopes = bytes
            .flat_map(|bytes| words(&bytes).collect::<Vec<_>>())
            .filter_map(|word| rehearse_scope(image, word.wrapping_sub(1)));
        scopes.filter(|scope| scope.functions.iter().any(is_own_function)).take(SCOPES_OF_THREAD).for_each(drop);
    }
}

fn rehearse_scope(image: &Image, code_address: u64) -> Option<Arc<Scope>> {
    let module = image.module_at(code_address)?;
    let address = module.file_address(code_address);
    if !module.binary()?.is_code(address) || module.is_language_runtime() {
        return None;
    }
    module.known_scope_at(address).or_else(|| {
        let scope = module.scope_at(address)?;
        scope.variables.iter().for_each(|variable| variable.of_type.read_ahead());
        scope.call();
        module.may_reenter(&scope);
        Some(scope)
    })
}
