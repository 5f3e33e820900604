//! The target for the reader of Python's frames, values and locks.

use std::path::PathBuf;

use super::specimens::paths_in;
use super::stopped::Stopped;
use crate::base::secrets::Secrets;
use crate::read::inspect::python::Python;
use crate::read::inspect::{Scene, Strings};
use crate::read::target::startup::Environment;
use crate::read::unwind::Unwound;

thread_local! {
    /// A crash of each version.
    static PYTHONS: &'static [Stopped] = Vec::leak(paths_in("pythons").into_iter().map(open).collect());
}

fn open(folder: PathBuf) -> Stopped {
    Stopped::open(&folder, finds_frames).unwrap_or_else(|| panic!("{} has no frames of Python", folder.display()))
}

fn finds_frames(scene: Scene) -> bool {
    let copy = |unwound: &Unwound| Unwound { stack: unwound.stack.clone(), states: unwound.states.clone() };
    let (mut stacks, environment) = (Vec::from_iter(scene.stacks.iter().map(copy)), Environment::default());
    let python = Python::read(scene.process, scene.memory, scene.image, &environment, &mut stacks);
    for unwound in &stacks {
        let places: Vec<usize> = unwound.stack.interpreted.iter().map(|frame| frame.runs_in).collect();
        assert!(places.is_sorted() && places.iter().all(|&place| place <= unwound.stack.frames.len()));
    }
    // With no crashed thread, every thread's values and waits are read.
    let scene =
        Scene { stacks: &stacks, signal: None, crashed: None, is_paused: true, python: python.as_ref(), ..scene };
    let values = [Strings::Quoted, Strings::Measured].map(|strings| scene.values(&Secrets::default(), strings));
    std::hint::black_box((values, scene.running_tests(&environment), scene.inspect()));
    stacks.iter().any(|unwound| !unwound.stack.interpreted.is_empty())
}

pub fn python(input: &[u8]) {
    PYTHONS.with(|all| Stopped::read_edited(all, input));
}
