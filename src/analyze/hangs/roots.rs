//! Where a hang without a cycle begins: the threads to which the main threads' waits lead.
//!
//! A healthy program has idle workers and background loops that look just as stuck. So a thread counts only if the
//! program cannot end without it, or if it is the one that could end the wait of such a thread.

use super::thread_words::FEW;
use super::wait_graph::{Edge, Thread, WaitGraph};
use crate::model::findings::Clue;
use crate::model::inspection::loops::Use;
use crate::model::inspection::waits::Timeout;
use crate::model::timeline::Frame;
use crate::model::waiting::ResourceKind;

const MAX_ROOTS: usize = 3;
/// How many of the threads that wait behind a root are told of.
const MAX_FOLLOWERS: usize = 2;

pub struct Root<'a> {
    pub thread: Thread<'a>,
    /// How many more threads are at the same place.
    pub alike: usize,
    /// Whether it counts only since it might end another root's wait. It may then well be idle.
    pub is_secondary: bool,
}

impl Thread<'_> {
    pub fn is_running(self) -> bool {
        self.lane.wait.is_none() && !self.sleeps()
    }

    /// Whether it only lets time pass, or is between two pauses.
    pub fn sleeps(self) -> bool {
        match &self.lane.wait {
            Some(wait) => wait.system_call.is_sleep() && wait.awaited.is_none(),
            None => self.looping().is_some_and(|looping| looping.has_pauses),
        }
    }

    /// Whether it is the thread of Rust's test harness, which waits while the tests run.
    fn is_harness(self) -> bool {
        let is_of_harness = |frame: &Frame| self.case.timeline.place(frame).function.starts_with("test::");
        self.frames().iter().any(is_of_harness) && self.own_places(0).all(|(_, place)| place.function.ends_with("main"))
    }

    fn is_like(self, other: Self) -> bool {
        let places = |thread: Self| thread.own_places(0).map(|(_, place)| (&place.function, place.line));
        self.pid() == other.pid() && self.awaited_kind() == other.awaited_kind() && places(self).eq(places(other))
    }
}

impl<'a> WaitGraph<'a> {
    /// The most important first.
    pub fn roots(&self) -> Vec<Root<'a>> {
        let mut roots = Vec::<Root>::new();
        for (thread, is_secondary) in self.candidates() {
            let is_told = |root: &Root<'a>| root.thread.is_like(thread) || self.wait_for_same(root.thread, thread);
            if roots.len() < MAX_ROOTS && !roots.iter().any(is_told) {
                let alike =
                    self.threads_of(thread.case).filter(|&other| other != thread && other.is_like(thread)).count();
                roots.push(Root { thread, alike, is_secondary });
            }
        }
        roots
    }

    /// The running threads of the processes that were given up on, after those to which their main threads' waits lead.
    fn needed_threads(&self) -> Vec<Thread<'a>> {
        let given_up = || self.processes().iter().copied().filter(|process| process.is_given_up());
        let mains = given_up().filter_map(|process| self.main_thread(process));
        let mut needed: Vec<Thread> = mains.map(|main| self.end_of_waits(main)).collect();
        let edges = needed.iter().flat_map(|&root| self.edges_from(root));
        let is_to_idle_process = |edge: &Edge| edge.next.pid() != edge.waiter.pid() && self.is_idle(edge.next);
        let idle: Vec<Thread> = edges.filter(is_to_idle_process).map(|edge| edge.next).collect();
        needed.retain(|root| !idle.contains(root));
        needed.extend(given_up().flat_map(|process| self.threads_of(process)).filter(|thread| thread.is_running()));
        needed
    }

    /// The threads that may be roots, each with whether it is secondary. Those that are come last.
    fn candidates(&self) -> Vec<(Thread<'a>, bool)> {
        let needed = self.needed_threads();
        let enders: Vec<Thread> =
            needed.iter().flat_map(|&root| self.possible_enders(root)).map(|each| self.end_of_waits(each)).collect();
        let (passing, primary): (Vec<Thread>, Vec<Thread>) =
            needed.into_iter().partition(|&root| self.only_waits_for_the_rest(root));
        if primary.is_empty() && enders.is_empty() {
            return passing.into_iter().map(|each| (each, false)).collect();
        }
        // Nothing says which threads a scope or a harness waits for. Beside one that is stuck at work, the others may
        // be idle.
        let has_worker = enders.iter().any(|&each| self.is_stuck_at_work(each));
        let may_be_idle = |each: Thread| !primary.is_empty() || has_worker && !self.is_stuck_at_work(each);
        let mut ranked: Vec<(Thread, bool)> = primary.iter().map(|&each| (each, false)).collect();
        ranked.extend(enders.iter().map(|&each| (each, may_be_idle(each))));
        ranked.sort_by_key(|&(_, is_secondary)| is_secondary);
        ranked
    }

    /// Whether the thread waits for what no thread does while it has nothing to do.
    pub fn is_stuck_at_work(&self, thread: Thread) -> bool {
        let kind = self.wait_of(thread).map(|wait| wait.resource.kind);
        kind.is_some_and(|kind| kind.is_lock() || matches!(kind, ResourceKind::Future | ResourceKind::Barrier))
    }

    fn wait_for_same(&self, one: Thread, other: Thread) -> bool {
        let address =
            |thread| self.wait_of(thread).map(|wait| wait.resource.variable.address).filter(|&address| address != 0);
        one.pid() == other.pid() && address(one).is_some() && address(one) == address(other)
    }

    /// Whether the thread sleeps or pauses, and waits for nothing that the graph knows.
    fn is_idle(&self, thread: Thread) -> bool {
        !thread.is_running() && self.wait_of(thread).is_none()
    }

    /// The edge by which a thread's wait leads on. A process that has a file open and is merely idle is no root: whoever
    /// let it have the file is to blame.
    fn way_on(&self, thread: Thread<'a>) -> Option<Edge<'a>> {
        self.edges_from(thread).into_iter().find(|edge| match edge.wait.resource.kind {
            _ if edge.next.lane.has_exited => false,
            ResourceKind::Descriptor | ResourceKind::FileLock => {
                edge.next.pid() != thread.pid() && !self.is_idle(edge.next)
            }
            _ => true,
        })
    }

    fn end_of_waits(&self, start: Thread<'a>) -> Thread<'a> {
        let mut path = vec![start];
        while let Some(edge) = self.way_on(path[path.len() - 1]).filter(|edge| !path.contains(&edge.next)) {
            path.push(edge.next);
        }
        path[path.len() - 1]
    }

    /// Whether the thread is one that waits while the others do the work, and so says less than any of them.
    fn only_waits_for_the_rest(&self, thread: Thread<'a>) -> bool {
        thread.is_harness() || self.wait_of(thread).is_some_and(|wait| wait.resource.kind == ResourceKind::Scope)
    }

    /// The other blocked threads of a root's process that are known to have the code or the channel that can end its
    /// wait. If none is, and the main thread waits for a result, any may be meant to bring that.
    fn possible_enders(&self, root: Thread<'a>) -> Vec<Thread<'a>> {
        let (case, wait) = (root.case, self.wait_of(root));
        let is_blocked = |other: &Thread<'a>| {
            let is_for_good = self.wait_of(*other).is_some_and(|wait| wait.timeout == Timeout::Never);
            *other != root && is_for_good && other.own_places(0).next().is_some()
        };
        let others = self.threads_of(case).filter(|&other| other != root);
        if self.only_waits_for_the_rest(root) {
            return others.filter(|other| other.own_places(0).next().is_some()).collect();
        }
        let loops = case
            .inspection
            .waiting
            .looping
            .iter()
            .filter(|each| each.tid == root.lane.tid)
            .flat_map(|each| &each.loops);
        let of_loops = loops.flat_map(|each| &each.polled).flat_map(|polled| &polled.uses);
        let uses: Vec<Use> = wait.iter().flat_map(|wait| &wait.details.uses).chain(of_loops).cloned().collect();
        let has_other_end = |other: &Thread| {
            wait.is_some_and(|wait| wait.holdings.iter().any(|holding| holding.tid == other.lane.inner_tid))
        };
        // The code does not tell one channel from another, as their ends on the stacks do.
        let has_ends = wait.is_some_and(|wait| !wait.holdings.is_empty());
        let (known, unknown): (Vec<Thread>, Vec<Thread>) =
            others.partition(|other| if has_ends { has_other_end(other) } else { case.may_end_wait(*other, &uses) });
        let known: Vec<Thread> =
            known.into_iter().filter(|other| is_blocked(other) || has_other_end(other) || other.sleeps()).collect();
        let awaits_result = match wait {
            Some(wait) => {
                wait.resource.kind.is_event()
                    && wait.resource.kind != ResourceKind::Semaphore
                    && wait.holdings.is_empty()
            }
            None => root.sleeps() || root.lane.wait.as_ref().is_some_and(|wait| wait.system_call.waits_for_signal()),
        };
        if known.is_empty() && awaits_result && self.main_thread(case) == Some(root) {
            return unknown.into_iter().filter(is_blocked).collect();
        }
        known
    }

    /// Sentences on the threads that wait for a root, directly and then through one another, each after a space. One of
    /// them may have been meant to end its wait first.
    pub fn tell_followers(&self, root: Thread<'a>, evidence: &mut Vec<Clue>) -> String {
        let edges: Vec<Edge> = self.waiters().flat_map(|(waiter, _)| self.edges_from(waiter)).collect();
        let (mut told, mut sentences) = (vec![root], String::new());
        while told.len() <= MAX_FOLLOWERS {
            let leads_here = |edge: &&Edge<'a>| {
                let is_own_file = edge.holding.is_none() && edge.waiter.pid() == edge.next.pid();
                told.contains(&edge.next) && !is_own_file && !told.iter().any(|thread| thread.is_like(edge.waiter))
            };
            let Some(edge) = edges.iter().filter(leads_here).min_by_key(|edge| !edge.wait.resource.kind.is_lock())
            else {
                break;
            };
            sentences += &format!(" {}", self.tell_wait(edge.waiter, edge.wait, Some(edge), FEW, evidence));
            told.push(edge.waiter);
        }
        sentences
    }
}

impl Root<'_> {
    /// A sentence after a space, if other threads are at the same place.
    pub fn tell_alike(&self) -> String {
        match self.alike {
            0 => String::new(),
            1 => " One more thread is at the same place.".into(),
            more => format!(" {more} more threads are at the same place."),
        }
    }
}
