//! The words that a hang waits on and whose holder is unknown, and what a watchpoint saw of them.

use super::{homes, writes};
use crate::model::inspection::Inspection;
use crate::model::inspection::runs::TrapFacts;
use crate::model::inspection::waits::Variable;
use crate::model::inspection::watch::{Part, Word};
use crate::read::inspect::Scene;
use crate::read::target::Arch;
use crate::read::target::watch_log::WatchLog;

pub fn facts(scene: &Scene, inspection: &Inspection, log: Option<&WatchLog>) -> TrapFacts {
    let word = |part, Variable { address, name }: &Variable, size: u8| {
        // A debug register needs an aligned word, and parking_lot's mutex is one byte.
        let size = if size.is_power_of_two() && address.is_multiple_of(size.into()) { size } else { 1 };
        Word { part, address: *address, size, expression: name.clone(), home: homes::home_of(scene, None, *address) }
    };
    let waiting = &inspection.waiting;
    let unheld = waiting.waits.iter().filter(|wait| wait.resource.kind.is_lock() && wait.holdings.is_empty());
    let mut words: Vec<Word> = unheld.map(|wait| word(Part::Lock, &wait.resource.variable, 4)).collect();
    let polled = || waiting.looping.iter().flat_map(|each| &each.loops).flat_map(|each| &each.polled);
    words.extend(
        polled().map(|each| word(if each.is_spin_lock { Part::Lock } else { Part::Polled }, &each.variable, each.size)),
    );
    words.sort_by_key(|word| (word.part != Part::Lock, word.address));
    words.dedup_by_key(|word| word.address);

    let mut watched = log.map(|log| writes::of_words(scene, inspection, None, log, &mut words)).unwrap_or_default();
    for lock in watched.iter_mut().filter(|each| each.word.part == Part::Lock) {
        let is_spin_lock = polled().any(|each| each.variable.address == lock.word.address);
        let free = match scene.process.arch {
            // glibc counts a spin lock down from 1 there.
            Arch::X86_64 => u64::from(is_spin_lock),
            Arch::Aarch64 => 0,
        };
        // Waiters write to the word too, but only a taker finds it free.
        lock.writes.retain(|write| write.before.value == Some(free));
    }
    TrapFacts { words, watched, ..TrapFacts::default() }
}
