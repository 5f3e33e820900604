//! What kind of memory a watched word lies in, by which another run finds it again.

use super::guard::Guard;
use crate::model::inspection::watch::Home;
use crate::read::inspect::Scene;

/// A stack without a mapping of its own, such as a fiber's, may lie in the heap. It counts as a stack this far down.
const NEAR_STACK_POINTER: u64 = 1 << 20;

pub fn home_of(scene: &Scene, guard: Option<&Guard>, address: u64) -> Home {
    if let Some(home) = guard.and_then(|guard| guard.home_of(address)) {
        return home;
    }
    if let Some(module) = scene.image.module_at(address) {
        let (path, offset) = (module.identity.path.display().to_string(), address - module.identity.range.start);
        return Home::Module { path, offset };
    }
    match thread_with_stack_at(scene, address) {
        Some(index) => Home::Stack {
            is_first_threads: Some(scene.process.threads[index].tid) == scene.process.pid.map(|pid| pid.first_thread()),
        },
        None => Home::Elsewhere,
    }
}

/// The index of the thread whose stack holds an address, in a frame or beneath them all.
pub fn thread_with_stack_at(scene: &Scene, address: u64) -> Option<usize> {
    let region = &scene.process.region_at(address)?.range;
    scene.stacks.iter().position(|unwound| {
        let mut pointers = unwound.stack.frames.iter().filter_map(|frame| frame.stack_pointer);
        let outermost = pointers.clone().filter(|pointer| region.contains(pointer)).max();
        let innermost = pointers.find(|pointer| region.contains(pointer));
        innermost.zip(outermost).is_some_and(|(low, high)| {
            (low.saturating_sub(NEAR_STACK_POINTER)..high.saturating_add(NEAR_STACK_POINTER / 16)).contains(&address)
        })
    })
}
