//! Decodes the newest part of each ring, on all cores, and sorts the steps by thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use rayon::prelude::*;

use super::blocks::Blocks;
use super::chunks::{Chunk, Chunks};
use super::clock::{Clock, Rates};
use super::flow::Walker;
use super::journal::{Journal, Troubles};
use super::packets::{Packet, Packets, Time};
use super::space::Space;
use super::steps::{Step, StepKind};
use crate::base::limits::MAX_TRACE_STEPS;
use crate::base::lock::lock;
use crate::model::ids::{Pid, Tid};
use crate::read::perf::{Census, PerfFile, Tenure, TraceBuffer};

/// Bounds the size of a batch of chunks, since all their steps are in memory before the limit on steps is checked.
const MAX_WORKERS: usize = 8;

/// How far back to decode. Decoding goes on until both are reached.
#[derive(Clone, Copy)]
pub struct Reach {
    pub steps: usize,
    /// How many ticks before the process's last step must be covered.
    pub window: u64,
}

#[derive(Default)]
pub struct Decoded {
    /// Each thread's steps, by its tid.
    pub threads: BTreeMap<Tid, ThreadSteps>,
    pub troubles: Troubles,
    /// Whether the limit on steps ended the decoding within the window.
    pub is_limited: bool,
}

#[derive(Default)]
pub struct ThreadSteps {
    pub steps: Vec<Step>,
    /// The times at which some of its trace is missing, though no step says so.
    pub losses: Vec<u64>,
}

/// The trace of one CPU, or of one thread.
struct Ring<'a> {
    /// Which thread ran when, in order, with the times in ticks.
    tenures: Vec<Tenure>,
    chunks: Chunks<'a>,
    /// The newest chunk that has not been decoded, with the time at which it begins.
    next: Option<(u64, Chunk<'a>)>,
    /// The decoded chunks, newest first, each with the time at which it begins and whether it follows a hole.
    journals: Vec<(u64, bool, Journal)>,
}

pub struct Subject<'a> {
    pub file: &'a PerfFile<'a>,
    pub census: &'a Census,
    pub space: &'a Space<'a>,
    pub rates: Rates,
    pub pid: Pid,
}

/// The time at which a chunk begins, or 0 in a trace without times.
fn start_of(chunk: &Chunk, rates: Rates) -> u64 {
    let mut clock = Clock::new(rates, chunk.reference);
    for packet in Packets::new(&chunk.bytes).take_while(|packet| *packet != Packet::SyncEnd).take(32) {
        if let Packet::Time(time @ Time::Counter(_)) = packet {
            clock.apply(time, false);
        }
    }
    clock.now()
}

impl<'a> Ring<'a> {
    fn take_chunk(&mut self, rates: Rates) -> Option<(u64, Chunk<'a>)> {
        let older = self.chunks.next().map(|chunk| (start_of(&chunk, rates), chunk));
        std::mem::replace(&mut self.next, older)
    }

    /// The thread that ran at a time. The kernel starts the trace before it logs the switch to a thread, so the time
    /// between two tenures belongs to the later one.
    fn thread_at(&self, ticks: u64) -> Option<Tid> {
        self.tenures.get(self.tenures.partition_point(|tenure| tenure.until < ticks)).map(|tenure| tenure.tid)
    }

    /// The times of which the ring has no decoded trace.
    fn holes(&self) -> Vec<Range<u64>> {
        let oldest = self.journals.last().map_or(u64::MAX, |&(start, ..)| start);
        let mut holes = Vec::from_iter(self.next.is_some().then_some(0..oldest));
        for (index, &(start, ..)) in self.journals.iter().enumerate().filter(|(_, (_, follows_hole, _))| *follows_hole)
        {
            holes.push(self.journals.get(index + 1).map_or(0, |(start, _, older)| older.ticks.max(*start))..start);
        }
        holes
    }
}

impl<'a> Subject<'a> {
    fn is_own(&self, tid: Tid) -> bool {
        self.census.tasks.get(&tid).is_some_and(|task| task.pid == self.pid)
    }

    /// The rings in which a thread of the process may have run.
    fn rings(&self) -> Vec<Ring<'a>> {
        let mut by_ring = BTreeMap::<u32, Vec<TraceBuffer>>::new();
        self.file.buffers.iter().for_each(|buffer| by_ring.entry(buffer.header.ring).or_default().push(*buffer));
        let mut by_cpu = BTreeMap::<u32, Vec<Tenure>>::new();
        for &Tenure { cpu, tid, from, until } in &self.census.tenures {
            let [from, until] = [from, until].map(|time| self.rates.ticks_at(time));
            by_cpu.entry(cpu).or_default().push(Tenure { cpu, tid, from, until });
        }
        let is_snapshot = self.file.trace_info.is_some_and(|info| info.is_snapshot != 0);
        let ring = |buffers: Vec<TraceBuffer<'a>>| {
            let (cpu, tid) = (buffers[0].header.cpu, Tid(buffers[0].header.tid));
            let tenures = by_cpu.remove(&cpu).unwrap_or_else(|| vec![Tenure { cpu, tid, from: 0, until: u64::MAX }]);
            if !tenures.iter().any(|tenure| self.is_own(tenure.tid)) {
                return None;
            }
            let mut ring =
                Ring { tenures, chunks: Chunks::new(buffers, is_snapshot), next: None, journals: Vec::new() };
            ring.take_chunk(self.rates);
            Some(ring)
        };
        by_ring.into_values().filter_map(ring).collect()
    }

    pub fn decode(&self, reach: Reach) -> Decoded {
        let started = self.census.tasks.get(&self.pid.first_thread()).and_then(|task| task.started());
        let started = self.rates.ticks_at(started.unwrap_or(0));
        let exits = self.census.threads_of(self.pid).map(|(_, task)| task.exited.unwrap_or(u64::MAX));
        let ended = self.rates.ticks_at(exits.max().unwrap_or(u64::MAX));
        let (mut rings, idle_blocks) = (self.rings(), Mutex::new(Vec::new()));
        let (mut count, mut newest, mut is_limited) = (0, 0, false);
        // The latest time of any trace that remains: that at which the ring's oldest decoded chunk begins.
        let frontier =
            |ring: &Ring| ring.next.as_ref().map(|_| ring.journals.last().map_or(u64::MAX, |&(start, ..)| start));
        let is_wanted = |ticks: u64| ticks == 0 || ticks >= started;
        while let Some(latest) = rings.iter().filter_map(frontier).max().filter(|&latest| is_wanted(latest)) {
            let is_in_window = latest.saturating_add(reach.window) >= newest;
            is_limited = is_in_window && count >= MAX_TRACE_STEPS;
            if is_limited || !is_in_window && count >= reach.steps {
                break;
            }
            let mut batch = Vec::new();
            while batch.len() < 2 * rayon::current_num_threads().min(MAX_WORKERS) {
                let Some((_, index)) =
                    rings.iter().zip(0..).filter_map(|(ring, index)| Some((frontier(ring)?, index))).max()
                else {
                    break;
                };
                let ring: &mut Ring = &mut rings[index];
                let Some((start, chunk)) = ring.take_chunk(self.rates) else { break };
                self.file.pass(chunk.length);
                if start <= ended {
                    ring.journals.push((start, chunk.follows_hole, Journal::default()));
                    batch.push((index, ring.journals.len() - 1, chunk));
                }
            }
            let walk = |(index, place, chunk): (usize, usize, Chunk)| {
                let thread_at =
                    |ticks| rings[index].thread_at(ticks).filter(|&tid| is_wanted(ticks) && self.is_own(tid));
                let idle = lock(&idle_blocks).pop();
                let mut blocks = idle.unwrap_or_else(|| Blocks::new(self.space));
                let journal = Walker::new(&mut blocks, &thread_at, Clock::new(self.rates, chunk.reference)).run(&chunk);
                lock(&idle_blocks).push(blocks);
                (index, place, journal)
            };
            for (index, place, journal) in batch.into_par_iter().with_max_len(1).map(walk).collect::<Vec<_>>() {
                count += journal.steps.len();
                newest = newest.max(journal.steps.last().map_or(0, |step| step.ticks));
                rings[index].journals[place].2 = journal;
            }
        }
        Decoded { is_limited, ..self.by_thread(&rings, started) }
    }

    /// Notes a loss for each tenure that began after its CPU's trace ends. A cut file lacks the end of some CPUs'
    /// traces, so what a thread did there is missing between what it did on others.
    fn add_cut_off_tenures(&self, rings: &[Ring], decoded: &mut Decoded) {
        let end_of = |ring: &Ring| Some((ring.tenures.first()?.cpu, ring.journals.first()?.2.ticks));
        let ends: BTreeMap<u32, u64> = rings.iter().filter_map(end_of).collect();
        for tenure in self.census.tenures.iter().filter(|each| self.is_own(each.tid) && !ends.contains_key(&u32::MAX)) {
            let until = self.rates.ticks_at(tenure.until);
            if ends.get(&tenure.cpu).is_none_or(|&end| end < self.rates.ticks_at(tenure.from)) {
                decoded.threads.entry(tenure.tid).or_default().losses.push(until);
            }
        }
    }

    fn by_thread(&self, rings: &[Ring], started: u64) -> Decoded {
        let (mut decoded, mut turns) = (Decoded::default(), Vec::<(u64, Tid, &[Step])>::new());
        let lost = [Step::placeless(StepKind::Lost, 1, 0)];
        for ring in rings {
            // A damaged time must not change the order of one ring's turns.
            let mut start = 0;
            for (_, follows_hole, journal) in ring.journals.iter().rev() {
                decoded.troubles.add(&journal.troubles);
                let ends = journal.turns.iter().skip(1).map(|&(_, first)| first).chain([usize::MAX]);
                for (&(tid, first), end) in journal.turns.iter().zip(ends) {
                    let steps = journal.steps.get(first..end.min(journal.steps.len())).unwrap_or_default();
                    start = steps.first().map_or(start, |step| step.ticks.max(start));
                    if *follows_hole && ring.tenures.len() == 1 && first == 0 {
                        turns.push((start, tid, &lost[..]));
                    }
                    turns.push((start, tid, steps));
                }
            }
            for hole in ring.holes().into_iter().filter(|hole| hole.end > started) {
                let tenures =
                    ring.tenures[ring.tenures.partition_point(|each| each.until <= hole.start.max(started))..].iter();
                for tenure in tenures.take_while(|each| each.from < hole.end).filter(|each| self.is_own(each.tid)) {
                    decoded.threads.entry(tenure.tid).or_default().losses.push(tenure.until.min(hole.end));
                }
            }
        }
        if !self.file.is_whole {
            self.add_cut_off_tenures(rings, &mut decoded);
        }
        turns.sort_by_key(|&(start, tid, _)| (tid, start));
        for own in turns.chunk_by(|a, b| a.1 == b.1) {
            let parts: Vec<&[Step]> = own.iter().map(|&(.., steps)| steps).collect();
            decoded.threads.entry(own[0].1).or_default().steps = parts.concat();
        }
        decoded
    }
}
