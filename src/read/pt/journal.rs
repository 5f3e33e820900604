//! Collects the steps of a chunk of trace, and gives them their times and threads.
//!
//! A packet tells the time of the branch that it is about. The direct calls on the way to that branch wrote no packet,
//! so their steps wait, and are spread evenly between the time before and this one.

use std::collections::BTreeMap;

use super::steps::{Step, StepKind};
use crate::model::ids::Tid;

/// The steps of one chunk, and the troubles that caused any to be missing.
#[derive(Default)]
pub struct Journal {
    pub steps: Vec<Step>,
    /// Each time that a thread came out of the kernel: its tid and the index of its first step. It may have run on
    /// another CPU since its last turn here.
    pub turns: Vec<(Tid, usize)>,
    pub troubles: Troubles,
    /// The latest time that the trace has told. The steps from index `timed` on get their times when the next one
    /// comes.
    pub ticks: u64,
    timed: usize,
    /// The steps before this index led to a place that the trace confirms.
    confirmed: usize,
}

#[derive(Default)]
pub struct Troubles {
    pub overflows: usize,
    /// How often bytes were no valid packet, or packets did not fit the code.
    pub misfits: usize,
    /// For each stretch of code that was missing, an address of it in the image.
    pub missing_code: BTreeMap<u64, u64>,
}

impl Troubles {
    pub fn add(&mut self, other: &Self) {
        self.overflows += other.overflows;
        self.misfits += other.misfits;
        self.missing_code.extend(&other.missing_code);
    }
}

impl Journal {
    pub fn begin_turn(&mut self, tid: Tid) {
        self.turns.push((tid, self.steps.len()));
    }

    /// Advances the time to `ticks`, and spreads the waiting steps evenly up to it. Later steps happened at `ticks` or
    /// after.
    #[inline]
    pub fn pass_time(&mut self, ticks: u64) {
        if ticks > self.ticks {
            let waiting = &mut self.steps[self.timed..];
            if !waiting.is_empty() {
                let interval = (ticks - self.ticks) / (waiting.len() as u64 + 1);
                (1..).zip(waiting).for_each(|(count, step)| step.ticks = (self.ticks + count * interval) | 1);
            }
            (self.ticks, self.timed) = (ticks, self.steps.len());
        }
    }

    /// Leaves the waiting steps at the last known time, for when the next one lies beyond the kernel's work or a gap.
    pub fn stop_waiting(&mut self) {
        self.timed = self.steps.len();
    }

    #[inline]
    pub fn add(&mut self, step: Step) {
        self.steps.push(Step { ticks: self.ticks | 1, ..step });
    }

    /// Says that the step since the last `pass_time`, if there is one, happened at exactly that time.
    #[inline]
    pub fn stamp(&mut self) {
        if let [step] = &mut self.steps[self.timed..] {
            step.ticks &= !1;
            self.timed += 1;
        }
    }

    #[inline]
    pub fn confirm(&mut self) {
        self.confirmed = self.steps.len();
    }

    /// Takes back the steps since the last place that the trace confirmed, since they led where it does not.
    pub fn retract(&mut self) {
        self.steps.truncate(self.confirmed);
        self.timed = self.timed.min(self.confirmed);
    }

    /// Takes back the last step if it is a branch, even one that the trace confirmed.
    pub fn retract_last_branch(&mut self) {
        if let Some(StepKind::Call | StepKind::Jump | StepKind::Return) = self.steps.last().map(|step| step.kind) {
            self.confirmed = self.steps.len() - 1;
            self.retract();
        }
    }

    pub fn lose(&mut self) {
        self.add(Step::placeless(StepKind::Lost, 0, 0));
        self.stop_waiting();
        self.confirm();
    }
}
