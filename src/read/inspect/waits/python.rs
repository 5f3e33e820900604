//! Python's GIL, and the locks of its `threading` module.

use crate::model::inspection::waits::{Holding, Resource, Timeout, Variable, Wait, WaitDetails};
use crate::model::waiting::ResourceKind;
use crate::read::inspect::Scene;
use crate::read::inspect::python::{Lock, LockKind};

/// The C library's frames under a timed wait are at most this many.
const FRAMES_OF_WAIT: usize = 4;
const FUTEX_ON_X86_64: u64 = 202;

/// Puts the waits for Python's locks among `waits`, in place of those for what such a lock is built of.
pub fn add_to(waits: &mut Vec<Wait>, scene: &Scene) {
    if scene.python.is_none() {
        return;
    }
    for wait in (0..scene.process.threads.len()).filter_map(|thread| read(scene, thread)) {
        waits.retain(|other| other.tid != wait.tid);
        waits.push(wait);
    }
}

fn read(scene: &Scene, index: usize) -> Option<Wait> {
    let (python, thread) = (scene.python?, &scene.process.threads[index]);
    let (Lock { kind, address, name, holder }, timeout) = match awaited_gil(scene, index) {
        // The thread wakes every few milliseconds, but only to wait again.
        Some(gil) => (gil, Timeout::Never),
        None => {
            let futex = scene.futex(&thread.registers)?;
            let lock =
                python.lock_with_futex(futex.address, index, &scene.stacks[index], scene.process, scene.memory)?;
            (lock, if futex.has_timeout { Timeout::Set } else { Timeout::Never })
        }
    };
    // A `with` statement only suggests who holds a plain lock, since any thread may have released that.
    let is_confirmed = kind != LockKind::Plain;
    let holding = |holder: usize| Holding {
        tid: scene.inner_tid(&scene.process.threads[holder]),
        is_confirmed,
        ..Holding::default()
    };
    let kind = if kind == LockKind::Gil { ResourceKind::Gil } else { ResourceKind::PythonLock };
    Some(Wait {
        tid: thread.tid,
        resource: Resource { kind, variable: Variable { address, name }, is_shared: false },
        timeout,
        holdings: holder.map(holding).into_iter().collect(),
        details: WaitDetails::default(),
    })
}

/// The GIL that the thread with this index waits for, also if it was stopped just as its timeout ran out.
fn awaited_gil(scene: &Scene, index: usize) -> Option<Lock> {
    let registers = &scene.process.threads[index].registers;
    // Outside the kernel the thread may hold the mutex that guards the GIL, for which the GIL's holder briefly waits.
    if registers.system_call != Some(FUTEX_ON_X86_64) && scene.futex(registers).is_none() {
        return None;
    }
    let futex = registers.get(scene.convention().arguments[0])?;
    let gil = scene.python?.gil_with_futex(futex, scene.process, scene.memory)?;
    // A thread that gives the GIL up also uses that futex, to wake a waiter.
    let mut innermost = scene.stacks[index].stack.frames.iter().take(FRAMES_OF_WAIT);
    innermost
        .any(|frame| scene.image.symbols_at(frame.code_address()).contains(&"pthread_cond_timedwait"))
        .then_some(gil)
}
