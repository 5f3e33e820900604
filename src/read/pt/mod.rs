//! Decodes an Intel PT trace into the calls of one process.
//!
//! ```text
//! chunks -> packets -> flow, over blocks -> steps -> threads -> stretches, over a stack -> events
//! ```

mod blocks;
mod chunks;
mod clock;
mod fibers;
mod flow;
mod journal;
mod packets;
mod space;
mod stack;
mod steps;
mod stretches;
mod survivors;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::base::count::count_of;
use crate::base::diagnostic::{Diagnostic, TRACE_CODE_MISSING, TRACE_MISFITS, TRACE_OVERFLOWED, TRACE_TOO_LONG};
use crate::model::capture::{CapturedThread, History, UnwoundFrame, UnwoundStack};
use crate::model::facts::{FoundBy, StackEnd};
use crate::model::ids::Tid;
use crate::read::image::{Image, Module};
use crate::read::perf::Life;
pub use clock::Rates;
pub use space::Space;
use stack::Origin;
pub use stretches::Stop;
pub use threads::{Reach, Subject};

pub struct TracedThread {
    pub history: History,
    /// The time of its last step.
    pub last_ticks: u64,
    pub stop: Option<Stop>,
    open_calls: usize,
}

impl TracedThread {
    /// The stack that the trace ends with, for when there is no core. It is empty if the trace ends in a gap.
    pub fn stack(&self, space: &Space) -> UnwoundStack {
        let mut frames = Vec::new();
        if let Some(stop) = &self.stop {
            let frame = |address: u64, found_by| UnwoundFrame {
                pc: space.in_image(address, stop.ticks),
                stack_pointer: None,
                found_by,
                is_signal: false,
            };
            frames.push(frame(stop.address, if stop.is_interrupt { FoundBy::Registers } else { FoundBy::Ring }));
            frames.extend(stop.callers.iter().filter_map(|&origin| match origin {
                Origin::Call(address) => Some(frame(address, FoundBy::Ring)),
                // A caller's frame is looked up one byte before its pc, so add one to the address that the signal
                // interrupted.
                Origin::Signal(address) => Some(frame(address.wrapping_add(1), FoundBy::Ring)),
                _ => None,
            }));
        }
        UnwoundStack { frames, end: StackEnd::NoRegisters, handled_fault: None, interpreted: Vec::new() }
    }

    /// Takes a core's word for where the thread was at the end. If its trace ends elsewhere, the rest is a gap.
    pub fn end_at(&mut self, address: u64) {
        if self.stop.as_ref().is_none_or(|stop| !stack::is_same_place(stop.address, address)) {
            self.stop = None;
            self.history.events.push(stretches::gap(std::mem::take(&mut self.open_calls), 0));
        }
    }
}

/// Decodes the trace into a history for each of the process's threads that has any step in it.
pub fn read(
    subject: &Subject,
    life: &Life,
    in_core: &[CapturedThread],
    reach: Reach,
) -> (Vec<TracedThread>, Vec<Diagnostic>) {
    let mut decoded = subject.decode(reach);
    for &(tid, time) in &life.losses {
        decoded.threads.entry(tid).or_default().losses.push(subject.rates.ticks_at(time));
    }
    let diagnostics = diagnostics(&decoded, life, subject.space.image);
    let tell = |(tid, thread): (Tid, threads::ThreadSteps)| {
        let (first, last_ticks) = (thread.steps.first()?, thread.steps.last()?.ticks);
        let is_whole = subject.census.tasks.get(&tid)?.started().is_some()
            && first.kind != steps::StepKind::Lost
            && thread.losses.iter().all(|&loss| loss > first.ticks);
        let history = History {
            tid: tid.assume_inner(),
            is_whole,
            is_sampled: true,
            follows_branches: true,
            ..History::default()
        };
        let final_stack = in_core.iter().find(|thread| thread.tid == tid).map(|thread| &thread.stack);
        let (history, open_calls, stop) = stretches::tell(thread, history, subject.space.image, final_stack);
        Some(TracedThread { history, last_ticks, stop, open_calls })
    };
    (decoded.threads.into_par_iter().filter_map(tell).collect(), diagnostics)
}

fn diagnostics(decoded: &threads::Decoded, life: &Life, image: &Image) -> Vec<Diagnostic> {
    let journal::Troubles { overflows, misfits, ref missing_code } = decoded.troubles;
    let overflow = (overflows > 0).then(|| {
        TRACE_OVERFLOWED.because(format!("The CPU dropped packets {}. Each is a gap.", count_of(overflows, "time")))
    });
    let loss = (!life.losses.is_empty()).then(|| {
        let message = format!("The trace's buffer was full {}. Each is a gap.", count_of(life.losses.len(), "time"));
        TRACE_OVERFLOWED
            .because(message)
            .with_remedy("Record with --snapshot=e, or with a larger buffer, as in -m,64M.")
    });
    let misfit = (misfits > 0).then(|| {
        TRACE_MISFITS
            .because(format!("The trace does not fit the code in {}. Each is a gap.", count_of(misfits, "place")))
    });
    let modules: BTreeMap<Option<String>, Option<&Module>> = missing_code
        .values()
        .map(|&address| image.module_at(address))
        .map(|module| (module.map(Module::name), module))
        .collect();
    let missing = modules.into_iter().map(|(name, module)| {
        let code = name.map_or("Some code that is in no file".into(), |name| format!("The code of {name}"));
        let note = TRACE_CODE_MISSING.because(format!("{code} is not at hand, so the trace has gaps where it ran."));
        match module.filter(|module| module.identity.path.is_absolute()).and_then(Module::trouble) {
            Some(trouble) => {
                TRACE_CODE_MISSING.because(format!("{} {}", note.message, trouble.message)).with_remedy(trouble.remedy)
            }
            None => note,
        }
    });
    let limit = decoded
        .is_limited
        .then(|| TRACE_TOO_LONG.because("The window holds more calls than are decoded, so it starts later."));
    [overflow, loss, misfit, limit].into_iter().flatten().chain(missing).collect()
}
