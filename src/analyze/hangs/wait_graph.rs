//! The wait-for graph of a process and its relatives. Each blocked thread leads through a lock to the threads that hold
//! it, or through a file or a child to the main threads of the processes at the other end.

use std::collections::BTreeMap;

use crate::analyze::case::Case;
use crate::base::platform::PAGE;
use crate::model::ids::{InnerTid, Pid, Tid};
use crate::model::inspection::waits::{Holding, Timeout, Wait};
use crate::model::timeline::{Awaited, Blocked, Lane, Timeline};
use crate::model::waiting::SystemCall;

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    /// The case of the thread's own process.
    pub case: &'a Case<'a>,
    pub lane: &'a Lane,
    /// Whether the graph has other processes, so that a message must say which one the thread is in.
    pub is_in_tree: bool,
}

pub struct WaitGraph<'a> {
    processes: Vec<&'a Case<'a>>,
    waiters: BTreeMap<Tid, (Thread<'a>, &'a Wait)>,
}

/// A thread, its wait, and one of the threads that are in its way.
#[derive(Clone, Copy)]
pub struct Edge<'a> {
    pub waiter: Thread<'a>,
    pub wait: &'a Wait,
    /// `None` where `next` stands for a process at the other end of a file, or for a child.
    pub holding: Option<&'a Holding>,
    pub next: Thread<'a>,
}

/// Each edge leads to the next one's waiter, and the last leads back to the first.
pub struct Cycle<'a>(pub Vec<Edge<'a>>);

impl PartialEq for Thread<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.lane, other.lane)
    }
}

impl Thread<'_> {
    pub fn pid(self) -> Option<Pid> {
        self.case.timeline.pid
    }
}

impl<'a> WaitGraph<'a> {
    pub fn new(case: &'a Case<'a>) -> Self {
        let mut graph =
            Self { processes: [case].into_iter().chain(case.relatives).collect(), waiters: BTreeMap::new() };
        for &process in &graph.processes {
            let live: BTreeMap<Tid, Thread> =
                graph.threads_of(process).map(|thread| (thread.lane.tid, thread)).collect();
            let waits = process.inspection.waiting.waits.iter();
            graph.waiters.extend(waits.filter_map(|wait| Some((wait.tid, (*live.get(&wait.tid)?, wait)))));
        }
        graph
    }

    /// The process that the report is about.
    pub fn case(&self) -> &'a Case<'a> {
        self.processes[0]
    }

    pub fn processes(&self) -> &[&'a Case<'a>] {
        &self.processes
    }

    pub fn process(&self, pid: Pid) -> Option<&'a Case<'a>> {
        self.processes.iter().find(|process| process.timeline.pid == Some(pid)).copied()
    }

    /// The live threads of a process.
    pub fn threads_of(&self, case: &'a Case<'a>) -> impl Iterator<Item = Thread<'a>> + use<'a> {
        let is_in_tree = self.processes.len() > 1;
        let live =
            case.timeline.lanes.iter().filter(|lane| !lane.has_exited && !lane.is_extra && lane.tid != Tid::UNKNOWN);
        live.map(move |lane| Thread { case, lane, is_in_tree })
    }

    /// The thread that the process began with, or if that has exited, its oldest.
    pub fn main_thread(&self, case: &'a Case<'a>) -> Option<Thread<'a>> {
        self.threads_of(case).min_by_key(|thread| (Some(Pid(thread.lane.tid.0)) != case.timeline.pid, thread.lane.tid))
    }

    /// A thread of this process, which may have exited.
    pub fn thread_in(&self, case: &'a Case<'a>, tid: InnerTid) -> Option<Thread<'a>> {
        Some(Thread { case, lane: case.lane_of(tid)?, is_in_tree: self.processes.len() > 1 })
    }

    pub fn waiters(&self) -> impl Iterator<Item = (Thread<'a>, &'a Wait)> {
        self.waiters.values().copied()
    }

    pub fn wait_of(&self, thread: Thread) -> Option<&'a Wait> {
        self.waiters.get(&thread.lane.tid).filter(|(waiter, _)| *waiter == thread).map(|&(_, wait)| wait)
    }

    /// The thread of a hold, and the hold as that thread's own process has it.
    pub fn holder(&self, waiter: Thread<'a>, wait: &Wait, holding: &'a Holding) -> Option<(Thread<'a>, &'a Holding)> {
        if let Some(own) = self.thread_in(waiter.case, holding.tid) {
            return Some((own, holding));
        }
        let holder = self.thread_in(self.process(wait.peers().first()?.pid)?, holding.tid)?;
        let mut holds = holder.case.inspection.waiting.shared_holds.iter();
        // Processes may map shared memory at different addresses, but a lock keeps its place within its page.
        let noted = holds.find(|hold| {
            hold.holding.tid == holding.tid && hold.address % PAGE == wait.resource.variable.address % PAGE
        });
        Some((holder, noted.map_or(holding, |hold| &hold.holding)))
    }

    pub fn edges_from(&self, waiter: Thread<'a>) -> Vec<Edge<'a>> {
        let Some(wait) = self.wait_of(waiter).filter(|wait| !wait.resource.kind.is_event()) else { return Vec::new() };
        if wait.resource.kind.is_kernels() {
            if !wait.details.has_lasted {
                return Vec::new();
            }
            let ends = wait.peers().iter().filter_map(|peer| self.main_thread(self.process(peer.pid)?));
            return ends.map(|next| Edge { waiter, wait, holding: None, next }).collect();
        }
        let holders = wait.holdings.iter().filter_map(|holding| self.holder(waiter, wait, holding));
        holders.map(|(next, holding)| Edge { waiter, wait, holding: Some(holding), next }).collect()
    }

    /// Each cycle starts at its lowest tid. Threads that only wait behind a cycle are not in it.
    pub fn cycles(&self) -> Vec<Cycle<'a>> {
        let mut edges = self.edges_among_stuck();
        let mut cycles = Vec::new();
        while let Some((_, first)) = edges.pop_first() {
            let (mut path, mut last) = (vec![first], first.next);
            while let Some(next) = edges.remove(&last.lane.tid) {
                path.push(next);
                last = next.next;
            }
            let Some(start) = path.iter().position(|edge| edge.waiter == last) else { continue };
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index].waiter.lane.tid).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(Cycle(cycle));
        }
        cycles
    }

    /// One edge for each thread that waits for another such thread. A writer may wait for several readers, and one that
    /// is stuck keeps it out. But any process at the other end of a file can end that wait, so all of those must be stuck.
    fn edges_among_stuck(&self) -> BTreeMap<Tid, Edge<'a>> {
        let mut stuck: BTreeMap<Tid, Vec<Edge>> =
            self.waiters().map(|(thread, wait)| (wait.tid, self.edges_from(thread))).collect();
        loop {
            let edge_of = |(&tid, edges): (&Tid, &Vec<Edge<'a>>)| {
                let to_stuck: Vec<&Edge> = edges
                    .iter()
                    .filter(|edge| !edge.next.lane.has_exited && stuck.contains_key(&edge.next.lane.tid))
                    .collect();
                let wait = edges.first()?.wait;
                if wait.resource.kind.is_kernels()
                    && (wait.details.has_other_ends || to_stuck.len() < wait.peers().len())
                {
                    return None;
                }
                // A cycle through another process says more than one that ends where it began.
                let rank = |edge: &&Edge| {
                    (
                        self.wait_of(edge.next).map(|wait| wait.timeout) == Some(Timeout::Set),
                        edge.holding.is_none() && edge.next == edge.waiter,
                    )
                };
                Some((tid, *to_stuck.into_iter().min_by_key(rank)?))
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
        matches!(&self.0[..], [only] if only.holding.is_some_and(|holding| may_be_recursion(only.waiter.lane, holding)))
    }
}

/// Without the lock's own memory, taking a recursive lock again looks like waiting for oneself.
fn may_be_recursion(waiter: &Lane, holding: &Holding) -> bool {
    holding.tid == waiter.inner_tid && !holding.is_confirmed && holding.frame.is_none()
}

/// Tells each waiting thread's lane what it waits for.
pub fn attach(timeline: &mut Timeline, waits: &[Wait]) {
    let live = timeline.lanes.iter().enumerate().rev().filter(|(_, lane)| !lane.has_exited);
    let indices: BTreeMap<Tid, usize> = live.map(|(index, lane)| (lane.tid, index)).collect();
    for wait in waits {
        let Some(&index) = indices.get(&wait.tid) else { continue };
        let (kind, variable) = (wait.resource.kind, &wait.resource.variable);
        let is_hold = |holding: &&Holding| {
            !kind.is_event() && !holding.is_queued && !may_be_recursion(&timeline.lanes[index], holding)
        };
        let outer_tid = |holding: &Holding| {
            let holder = timeline.lanes.iter().find(|lane| lane.inner_tid == holding.tid);
            holder.map_or(holding.tid.assume_outer(), |lane| lane.tid)
        };
        let mut peers: Vec<Pid> = wait.peers().iter().map(|peer| peer.pid).collect();
        peers.sort_by_key(|pid| pid.0);
        peers.dedup();
        // Beside other processes the waiter's own would be counted as one more to go and look at.
        if peers.len() > 1 {
            peers.retain(|&pid| Some(pid) != timeline.pid);
        }
        let holders = wait.holdings.iter().filter(is_hold).map(outer_tid).collect();
        let awaited =
            Awaited { kind, address: variable.address, name: variable.name.clone(), aim: wait.aim(), holders, peers };
        // A ring file has no registers to show the system call. A thread in the recorder's handler is not blocked.
        if timeline.lanes[index].wait.is_some() || kind.is_lock() {
            timeline.lanes[index].wait.get_or_insert(Blocked::of(SystemCall::Futex)).awaited = Some(awaited);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::peers::{Peer, Want};
    use crate::model::waiting::ResourceKind::{Exit, Message, Mutex, ReadLock, WriteLock};

    fn with_threads(count: u32) -> Sketch {
        let mut sketch = Sketch::new();
        (1..=count).for_each(|tid| _ = sketch.thread(tid, &["work"]));
        sketch
    }

    fn cycles(sketch: &Sketch) -> Vec<Vec<u32>> {
        let case = sketch.case();
        let cycles = case.wait_graph().cycles();
        cycles.iter().map(|cycle| cycle.0.iter().map(|edge| edge.waiter.lane.tid.0).collect()).collect()
    }

    #[test]
    fn threads_that_only_wait_behind_a_cycle_are_not_in_it() {
        let mut sketch = with_threads(8);
        for (waiter, holder) in [(1, 4), (4, 3), (3, 2), (2, 4), (5, 2), (6, 6), (7, 8)] {
            sketch.waits(waiter, Mutex, &[holder]);
        }
        assert_eq!(cycles(&sketch), [vec![2, 4, 3], vec![6]]);
    }

    #[test]
    fn a_cycle_may_pass_through_every_kind_of_resource() {
        let mut sketch = with_threads(5);
        sketch.waits(1, WriteLock, &[5, 2]);
        sketch.waits(2, Exit, &[3]);
        sketch.waits(3, ReadLock, &[4]);
        sketch.waits(4, Mutex, &[1]);
        assert_eq!(cycles(&sketch), [[1, 2, 3, 4]]);
    }

    #[test]
    fn the_senders_that_were_seen_need_not_be_all_that_a_channel_has() {
        let mut sketch = with_threads(1);
        sketch.waits(1, Message, &[1]);
        assert!(cycles(&sketch).is_empty());
    }

    #[test]
    fn a_reader_with_a_timeout_does_not_hide_one_without() {
        let mut sketch = with_threads(3);
        sketch.waits(1, WriteLock, &[2, 3]);
        sketch.waits(2, Mutex, &[1]).timeout = Timeout::Set;
        sketch.waits(3, Mutex, &[1]);
        assert_eq!(cycles(&sketch), [[1, 3]]);
    }

    #[test]
    fn the_waiters_own_process_is_a_peer_only_if_no_other_is() {
        let peers = |pids: &[u32]| {
            let mut sketch = Sketch::of_process(5, &["read_line"]);
            sketch.waits_for_process(Some((Want::Input, 3, 4)), 5);
            let peer = |&pid: &u32| Peer { pid: Pid(pid), name: "peer".into(), descriptor: Some(4) };
            sketch.capture.inspection.waiting.waits[0].details.peers = Some(pids.iter().map(peer).collect());
            attach(&mut sketch.timeline, &sketch.capture.inspection.waiting.waits);
            sketch.lane(5).wait.take().unwrap().awaited.unwrap().peers
        };
        assert_eq!(peers(&[5, 7, 7]), [Pid(7)]);
        assert_eq!(peers(&[5, 5]), [Pid(5)]);
    }

    #[test]
    fn holders_are_matched_by_their_inner_tid_and_shown_by_the_outer() {
        let mut sketch = with_threads(2);
        (sketch.lane(1).inner_tid, sketch.lane(2).inner_tid) = (InnerTid(2), InnerTid(7));
        sketch.waits(2, Mutex, &[2]);
        assert!(cycles(&sketch).is_empty());
        attach(&mut sketch.timeline, &sketch.capture.inspection.waiting.waits);
        assert_eq!(sketch.lane(2).awaited_mutex().map(|(_, owner)| owner), Some(Tid(1)));
    }
}
