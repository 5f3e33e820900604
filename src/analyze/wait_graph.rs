//! The wait-for graph, in which each blocked thread leads through a resource to the threads that hold it.

use std::collections::BTreeMap;

use crate::model::ids::InnerTid;
use crate::model::inspection::waits::{Holding, Timeout, Wait};
use crate::model::timeline::{Awaited, Blocked, Lane, Timeline};
use crate::model::waiting::SystemCall;

pub struct WaitGraph<'a> {
    /// Each waiting thread and its wait, by the tid that resources know their holders by.
    waiters: BTreeMap<InnerTid, (&'a Lane, &'a Wait)>,
}

/// A thread, its wait, and one of the holds that are in its way.
#[derive(Clone, Copy)]
pub struct Edge<'a> {
    pub waiter: &'a Lane,
    pub wait: &'a Wait,
    pub holding: &'a Holding,
}

/// Each edge's holder is the next one's waiter, and the last leads back to the first.
pub struct Cycle<'a>(pub Vec<Edge<'a>>);

impl<'a> WaitGraph<'a> {
    pub fn new(timeline: &'a Timeline, waits: &'a [Wait]) -> Self {
        let with_lane = |wait: &'a Wait| {
            let lane = timeline.lanes.iter().find(|lane| is_waiter(lane, wait))?;
            Some((lane.inner_tid, (lane, wait)))
        };
        Self { waiters: waits.iter().filter_map(with_lane).collect() }
    }

    pub fn waiters(&self) -> impl Iterator<Item = (&'a Lane, &'a Wait)> {
        self.waiters.values().copied()
    }

    pub fn wait_of(&self, tid: InnerTid) -> Option<&'a Wait> {
        self.waiters.get(&tid).map(|&(_, wait)| wait)
    }

    /// Each cycle starts at its lowest tid. Threads that only wait behind a cycle are not in it.
    pub fn cycles(&self) -> Vec<Cycle<'a>> {
        let mut edges = self.edges_among_stuck();
        let mut cycles = Vec::new();
        while let Some((_, first)) = edges.pop_first() {
            let (mut path, mut holder) = (vec![first], first.holding.tid);
            while let Some(next) = edges.remove(&holder) {
                path.push(next);
                holder = next.holding.tid;
            }
            let Some(start) = path.iter().position(|edge| edge.waiter.inner_tid == holder) else { continue };
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index].waiter.tid).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(Cycle(cycle));
        }
        cycles
    }

    /// One edge for each thread that waits for another such thread. A writer may wait for several readers, and only a
    /// reader that is itself stuck can close a cycle.
    fn edges_among_stuck(&self) -> BTreeMap<InnerTid, Edge<'a>> {
        let mut stuck = self.waiters.clone();
        loop {
            let edge_of = |(&tid, &(waiter, wait)): (&InnerTid, &(&'a Lane, &'a Wait))| {
                let holders = wait.holdings.iter().filter_map(|holding| Some((holding, stuck.get(&holding.tid)?.1)));
                let (holding, _) = holders.min_by_key(|(_, its_wait)| its_wait.timeout == Timeout::Set)?;
                Some((tid, Edge { waiter, wait, holding }))
            };
            let edges: BTreeMap<_, _> = stuck.iter().filter_map(edge_of).collect();
            if edges.len() == stuck.len() {
                return edges;
            }
            stuck.retain(|tid, _| edges.contains_key(tid));
        }
    }
}

impl Cycle<'_> {
    /// Threads that back off after a timeout pass through cycles by design.
    pub fn has_timeout(&self) -> bool {
        self.0.iter().any(|edge| edge.wait.timeout == Timeout::Set)
    }

    pub fn may_be_recursion(&self) -> bool {
        matches!(&self.0[..], [only] if may_be_recursion(only.waiter, only.holding))
    }
}

/// Without the lock's own memory, taking a recursive lock again looks like waiting for oneself.
fn may_be_recursion(waiter: &Lane, holding: &Holding) -> bool {
    holding.tid == waiter.inner_tid && !holding.is_confirmed
}

fn is_waiter(lane: &Lane, wait: &Wait) -> bool {
    lane.tid == wait.tid && !lane.has_exited
}

/// Tells each waiting thread's lane what it waits for, and the timeline its deadlocks.
pub fn attach(timeline: &mut Timeline, waits: &[Wait]) {
    for wait in waits {
        let Some(index) = timeline.lanes.iter().position(|lane| is_waiter(lane, wait)) else { continue };
        let holdings = wait.holdings.iter().filter(|holding| !may_be_recursion(&timeline.lanes[index], holding));
        let outer_tid = |holding: &Holding| {
            let holder = timeline.lanes.iter().find(|lane| lane.inner_tid == holding.tid);
            holder.map_or(holding.tid.assume_outer(), |lane| lane.tid)
        };
        let (kind, address) = (wait.resource.kind, wait.resource.variable.address);
        let awaited = Awaited { kind, address, holders: holdings.map(outer_tid).collect() };
        // A ring file has no registers to show the system call.
        timeline.lanes[index].wait.get_or_insert(Blocked::of(SystemCall::Futex)).awaited = Some(awaited);
    }
    let cycles = WaitGraph::new(timeline, waits).cycles();
    let lasting = cycles.iter().filter(|cycle| !cycle.has_timeout() && !cycle.may_be_recursion());
    timeline.deadlocks = lasting.map(|cycle| cycle.0.iter().map(|edge| edge.waiter.tid).collect()).collect();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::ids::Tid;
    use crate::model::waiting::ResourceKind::{Exit, Mutex, ReadLock, WriteLock};

    fn with_threads(count: u32) -> Sketch {
        let mut sketch = Sketch::new();
        (1..=count).for_each(|tid| _ = sketch.thread(tid, &["work"]));
        sketch
    }

    fn deadlocks(sketch: &mut Sketch) -> Vec<Vec<u32>> {
        attach(&mut sketch.timeline, &sketch.capture.inspection.waiting.waits);
        sketch.timeline.deadlocks.iter().map(|cycle| cycle.iter().map(|tid| tid.0).collect()).collect()
    }

    #[test]
    fn threads_that_only_wait_behind_a_cycle_are_not_in_it() {
        let mut sketch = with_threads(8);
        for (waiter, holder) in [(1, 4), (4, 3), (3, 2), (2, 4), (5, 2), (6, 6), (7, 8)] {
            sketch.waits(waiter, Mutex, &[holder]);
        }
        assert_eq!(deadlocks(&mut sketch), [vec![2, 4, 3], vec![6]]);
    }

    #[test]
    fn a_cycle_may_pass_through_every_kind_of_resource() {
        let mut sketch = with_threads(5);
        sketch.waits(1, WriteLock, &[5, 2]);
        sketch.waits(2, Exit, &[3]);
        sketch.waits(3, ReadLock, &[4]);
        sketch.waits(4, Mutex, &[1]);
        assert_eq!(deadlocks(&mut sketch), [[1, 2, 3, 4]]);
    }

    #[test]
    fn a_reader_with_a_timeout_does_not_hide_one_without() {
        let mut sketch = with_threads(3);
        sketch.waits(1, WriteLock, &[2, 3]);
        sketch.waits(2, Mutex, &[1]).timeout = Timeout::Set;
        sketch.waits(3, Mutex, &[1]);
        assert_eq!(deadlocks(&mut sketch), [[1, 3]]);
    }

    #[test]
    fn holders_are_matched_by_their_inner_tid_and_shown_by_the_outer() {
        let mut sketch = with_threads(2);
        (sketch.lane(1).inner_tid, sketch.lane(2).inner_tid) = (InnerTid(2), InnerTid(7));
        sketch.waits(2, Mutex, &[2]);
        assert!(deadlocks(&mut sketch).is_empty());
        assert_eq!(sketch.lane(2).awaited_mutex().map(|(_, owner)| owner), Some(Tid(1)));
    }
}
