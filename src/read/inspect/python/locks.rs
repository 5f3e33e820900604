//! The GIL and the locks of `threading`: which one a blocked thread waits for, and who holds it.

use super::frames::Frame;
use super::objects::Objects;
use super::runtime::{Python, Runtime, is_handle_of};
use crate::base::bytes::words;
use crate::read::target::{Memory, Process};
use crate::read::unwind::Unwound;

/// Offsets in a GIL. A free-threaded build has one more word before them.
const GIL_HOLDER: u64 = 8;
const GIL_IS_LOCKED: u64 = 16;
const GIL_CONDITION: std::ops::Range<u64> = 32..80;
/// How much of a waiter's stack is searched for its lock, and how many of its frames' registers.
const STACK_SEARCHED: u64 = 2048;
const FRAMES_SEARCHED: usize = 10;
/// How many of a thread's innermost frames are searched for a `with` statement.
const FRAMES_WITH_LOCKS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    Gil,
    /// `threading.Lock`. It has no owner, and any thread may release it.
    Plain,
    /// `threading.RLock`.
    Reentrant,
}

pub struct Lock {
    pub kind: LockKind,
    pub address: u64,
    /// The variable that holds it.
    pub name: Option<String>,
    /// The index of the thread that holds it. For a plain lock, that of the one thread which is within a `with` of it.
    pub holder: Option<usize>,
}

impl Python {
    /// The GIL whose condition variable has a futex at this address.
    pub fn gil_with_futex(&self, futex: u64, process: &Process, memory: &dyn Memory) -> Option<Lock> {
        let runtime = self.runtime.as_ref()?;
        let objects = runtime.objects(memory);
        let shift = if runtime.layout.is_free_threaded { 8 } else { 0 };
        let mut gils = runtime.gils(objects).into_iter().map(|gil| gil.wrapping_add(shift));
        let address = gils.find(|&gil| GIL_CONDITION.contains(&futex.wrapping_sub(gil)))?;
        let holder = holder_of_gil(runtime, objects, address, process);
        Some(Lock { kind: LockKind::Gil, address, name: None, holder })
    }

    /// The lock of `threading` for which the thread with the index `waiter` waits on this futex.
    pub fn lock_with_futex(
        &self,
        futex: u64,
        waiter: usize,
        stack: &Unwound,
        process: &Process,
        memory: &dyn Memory,
    ) -> Option<Lock> {
        let objects = self.objects(memory)?;
        if self.threads[waiter].is_empty() {
            return None;
        }
        let (address, kind) = parked_on(objects, futex).or_else(|| owner_of_semaphore(objects, futex, stack))?;
        let holder = match kind {
            LockKind::Reentrant => {
                let owner = objects.field(address, 1)?;
                process.threads.iter().position(|thread| is_handle_of(owner, thread))
            }
            _ => self.only_thread_within(objects, address),
        };
        Some(Lock { kind, address, name: name_of(objects, address, &self.threads[waiter]), holder })
    }

    fn only_thread_within(&self, objects: Objects, lock: u64) -> Option<usize> {
        let is_within = |&thread: &usize| {
            let frames = &self.threads[thread][..self.threads[thread].len().min(FRAMES_WITH_LOCKS)];
            // Waiting on a condition variable gives up its lock, which may be this one, without leaving the `with`.
            let may_have_released = frames.iter().take(2).any(|frame| frame.is_in("/threading.py", "wait"));
            !may_have_released && frames.iter().any(|frame| is_within_with(objects, frame, lock))
        };
        let mut within = (0..self.threads.len()).filter(is_within);
        match (within.next(), within.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }
}

fn holder_of_gil(runtime: &Runtime, objects: Objects, gil: u64, process: &Process) -> Option<usize> {
    if objects.int(gil, GIL_IS_LOCKED)? != 1 {
        return None;
    }
    let state = runtime.thread_state(objects, objects.word(gil, GIL_HOLDER)?)?;
    process.threads.iter().position(|thread| state.is_of(thread))
}

fn kind_of(objects: Objects, object: u64) -> Option<LockKind> {
    match objects.type_name(object)?.as_str() {
        "_thread.lock" => Some(LockKind::Plain),
        "_thread.RLock" => Some(LockKind::Reentrant),
        _ => None,
    }
}

/// From 3.13 a lock may be one byte after its object's header. The waiter then has a semaphore of its own, which
/// follows the address of that byte.
fn parked_on(objects: Objects, futex: u64) -> Option<(u64, LockKind)> {
    if objects.layout.minor < 13 {
        return None;
    }
    let object = objects.word(futex.wrapping_sub(8), 0)?.wrapping_sub(objects.layout.header);
    Some((object, kind_of(objects, object)?))
}

/// An older lock points to a semaphore. The waiter has the lock in a register or near the tip of its stack.
fn owner_of_semaphore(objects: Objects, semaphore: u64, stack: &Unwound) -> Option<(u64, LockKind)> {
    let states = stack.states.iter().take(FRAMES_SEARCHED);
    let registers = states.flat_map(|state| (0..32).filter_map(|number| state.registers.get(number)));
    let tip = stack.stack.frames.first()?.stack_pointer?;
    let pieces =
        (0..STACK_SEARCHED).step_by(256).map_while(|offset| objects.memory.read(tip.wrapping_add(offset), 256).ok());
    let on_stack = pieces.flat_map(|bytes| words(&bytes).collect::<Vec<_>>());
    let mut candidates = registers.chain(on_stack).filter(|&word| objects.field(word, 0) == Some(semaphore));
    candidates.find_map(|object| Some((object, kind_of(objects, object)?)))
}

/// A `with` keeps its object's `__exit__` on the frame's stack: as a bound method, or from 3.14 as the method and then
/// the object.
fn is_within_with(objects: Objects, frame: &Frame, lock: u64) -> bool {
    let operands = frame.kept_operands(objects).unwrap_or_default();
    let is_bound = |&method: &u64| {
        objects.field(method, 1) == Some(lock) && objects.is_builtin(method, "builtin_function_or_method")
    };
    let is_pair = |pair: &[u64]| pair[1] == lock && objects.is_builtin(pair[0], "method_descriptor");
    operands.iter().any(is_bound) || operands.windows(2).any(is_pair)
}

/// The local or global variable by which the program's innermost frame knows an object.
fn name_of(objects: Objects, object: u64, frames: &[Frame]) -> Option<String> {
    let frame = frames.iter().find(|frame| frame.is_programs())?;
    let globals = frame.globals(objects).and_then(|globals| objects.entries(globals)).unwrap_or_default();
    // A global's name is the same in every thread, and an argument's is not.
    if let Some(&(key, _)) = globals.iter().find(|&&(_, value)| value == object) {
        return objects.name(key);
    }
    frame.variables(objects).into_iter().find(|&(_, word)| objects.untagged(word) == object)?.0.name
}
