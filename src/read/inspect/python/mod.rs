//! CPython's frames, values and locks. None of it needs debug information: the interpreter exports the address of its
//! state, and `layout` knows the rest.

mod code;
mod constants;
mod discover;
mod frames;
mod layout;
mod locks;
mod objects;
mod own_code;
mod placing;
mod runtime;
mod tables;
mod tests_in_progress;

pub use locks::{Lock, LockKind};
pub use objects::Objects;
pub use runtime::Python;

use crate::base::count::count_of;
use crate::base::diagnostic::{Diagnostic, PYTHON_DAMAGED, PYTHON_UNKNOWN};
use crate::base::limits::{MAX_INTERPRETED_FRAMES, MAX_INTERPRETED_FRAMES_OF_THREAD};
use crate::model::capture::InterpretedFrame;
use crate::model::inspection::sighting::Sighting;
use crate::model::interpreter::{InterpretedLine, Interpreter, InterpreterState, ObjectAllocator};
use crate::read::image::Image;
use crate::read::target::startup::Environment;
use crate::read::target::{Memory, Process, StoppedThread};
use crate::read::unwind::Unwound;
use frames::FrameReader;
use runtime::Runtime;

impl Python {
    /// Adds Python's frames to `stacks`, which has one stack for each of the process's threads. `None` if no thread is
    /// in CPython.
    pub fn read(
        process: &Process,
        memory: &dyn Memory,
        image: &Image,
        environment: &Environment,
        stacks: &mut [Unwound],
    ) -> Option<Self> {
        let module = discover::interpreters_module(image, stacks)?;
        let facts = Interpreter { code: own_code::of(module, image), ..Interpreter::default() };
        let mut python =
            Self { facts, runtime: None, threads: vec![Vec::new(); stacks.len()], diagnostics: Vec::new() };
        match discover::runtime(module, image, memory) {
            Ok((runtime, state)) => {
                python.facts.state = Some(state);
                python.facts.allocator = allocator_of(&runtime, environment);
                python.read_threads(&runtime, process, memory, stacks);
                python.runtime = Some(runtime);
            }
            Err(what) => python.diagnostics.push(
                PYTHON_UNKNOWN.because(format!("{} is {what}, so Python's frames are not shown.", module.name())),
            ),
        }
        Some(python)
    }

    fn read_threads(&mut self, runtime: &Runtime, process: &Process, memory: &dyn Memory, stacks: &mut [Unwound]) {
        let (states, is_list_whole) = runtime.thread_states(memory);
        let mut reader = FrameReader::new(runtime.objects(memory));
        let (mut room, mut incomplete) = (MAX_INTERPRETED_FRAMES, 0);
        for ((thread, unwound), frames) in process.threads.iter().zip(stacks).zip(&mut self.threads) {
            let (mut placed, mut is_whole) = (Vec::new(), true);
            // A thread has a state in each subinterpreter that it has entered.
            for state in states.iter().filter(|state| state.is_of(thread)) {
                let chain = reader.chain_of(state.address, room.min(MAX_INTERPRETED_FRAMES_OF_THREAD));
                let places =
                    placing::places_of(chain.frames.iter().map(|frame| frame.anchor), &unwound.stack, &self.facts);
                room -= chain.frames.len();
                is_whole &= chain.is_whole && places.len() == chain.frames.len();
                placed.extend(places.into_iter().zip(chain.frames));
            }
            placed.sort_by_key(|&(runs_in, _)| runs_in);
            unwound.stack.interpreted = placed
                .iter()
                .map(|(runs_in, frame)| InterpretedFrame { runs_in: *runs_in, source: frame.source.clone() })
                .collect();
            *frames = placed.into_iter().map(|(_, frame)| frame).collect();
            incomplete += usize::from(!is_whole);
        }
        self.diagnostics.extend(note_on_damage(is_list_whole, incomplete));
    }
}

fn allocator_of(runtime: &Runtime, environment: &Environment) -> ObjectAllocator {
    match environment.get("PYTHONMALLOC") {
        _ if runtime.layout.is_free_threaded => ObjectAllocator::Fixed,
        Some(choice) if choice.starts_with(b"malloc") => ObjectAllocator::Malloc,
        _ => ObjectAllocator::Optional,
    }
}

fn note_on_damage(is_list_whole: bool, incomplete_threads: usize) -> Option<Diagnostic> {
    if !is_list_whole {
        return Some(
            PYTHON_DAMAGED
                .because("Python's list of threads cannot be read to its end, so some may lack Python's frames."),
        );
    }
    let threads = count_of(incomplete_threads, "thread");
    (incomplete_threads > 0)
        .then(|| PYTHON_DAMAGED.because(format!("Some of Python's frames cannot be read in {threads}.")))
}

/// The innermost lines of a stopped thread in another run of a program, whose module with the state starts at `base`.
pub fn lines_of_thread(
    state: &InterpreterState,
    base: u64,
    memory: &dyn Memory,
    thread: &StoppedThread,
) -> Vec<InterpretedLine> {
    let Ok(runtime) = Runtime::at(base.wrapping_add(state.offset), state.version, memory, Default::default()) else {
        return Vec::new();
    };
    let mut reader = FrameReader::new(runtime.objects(memory));
    let (states, _) = runtime.thread_states(memory);
    let own = states.iter().filter(|state| state.is_of(thread));
    let mut chains: Vec<_> =
        own.map(|state| reader.chain_of(state.address, Sighting::MAX_INTERPRETED).frames).collect();
    chains.retain(|frames| !frames.is_empty());
    // Only the native stack could tell which of two subinterpreters is the inner one.
    let [frames] = &chains[..] else { return Vec::new() };
    frames.iter().map(|frame| InterpretedLine::clone(&frame.source)).collect()
}
