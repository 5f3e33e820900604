//! Tells a second death from a second file of the same one. apport keeps a core both bare and in its report, and a
//! process may leave a core, a ring file and a bundle.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use super::Form;
use crate::model::capture::Capture;

#[derive(Default)]
pub struct Copies {
    hasher: RandomState,
    /// For each process, how many files of each form have been seen.
    counts: BTreeMap<(u64, Form), u32>,
}

impl Copies {
    /// Whether this death has already been seen in a file of another form. Pids and addresses repeat in containers, so
    /// two files of one form are always two deaths.
    pub fn is_copy(&mut self, form: Form, capture: &Capture) -> bool {
        let program = capture.modules.iter().find(|module| Some(&module.path) == capture.program.as_ref());
        let crash_ticks = capture.recordings.iter().find_map(|recording| recording.ended_ticks);
        let place = program.map(|program| (program.bias, &program.build_id));
        let process = self.hasher.hash_one((capture.pid, place, crash_ticks));
        let count = *self.counts.entry((process, form)).and_modify(|count| *count += 1).or_insert(1);
        let mut of_process = self.counts.range((process, Form::Core)..).take_while(|(key, _)| key.0 == process);
        of_process.any(|(key, &other_count)| key.1 != form && other_count >= count)
    }
}
