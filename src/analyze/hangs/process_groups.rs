//! Which processes of a tree belong in one report. Most of a hung tree only waits for the one process that is stuck.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::capture::Capture;
use crate::model::ids::{Pid, Tid};
use crate::model::inspection::peers::Peer;
use crate::model::inspection::waits::{Timeout, Wait};
use crate::model::waiting::ResourceKind;

/// The highest of the descriptors for standard input, output and errors.
const STANDARD_ERROR: i32 = 2;

/// A wait of one process for another.
struct Link<'a> {
    to: usize,
    wait: &'a Wait,
    peer: &'a Peer,
}

struct Tree<'a> {
    captures: &'a [&'a Capture],
    links: Vec<Vec<Link<'a>>>,
    /// The processes that each one waits for, directly or not.
    reach: Vec<BTreeSet<usize>>,
}

pub fn has_lock_waits(capture: &Capture) -> bool {
    capture.inspection.waiting.waits.iter().any(|wait| wait.resource.kind.is_lock() && wait.timeout != Timeout::Set)
}

fn is_blocked(capture: &Capture) -> bool {
    capture.threads.iter().all(|thread| thread.blocked_in.is_some())
}

/// Whether a process that has children is a shell or a runner, which only waits for the one that hangs.
pub fn is_bystander(capture: &Capture) -> bool {
    let waits_for_child =
        capture.threads.iter().all(|thread| thread.blocked_in.is_some_and(|call| call.may_wait_for_child()));
    !has_lock_waits(capture) && (waits_for_child || is_blocked(capture) && !capture.is_recorded())
}

/// The last wait on the way from the main thread through the holders in its own process.
fn main_wait(capture: &Capture) -> Option<&Wait> {
    let (waiting, mut tid) = (&capture.inspection.waiting, capture.pid?.first_thread());
    let mut seen: Vec<Tid> = Vec::new();
    loop {
        let wait = waiting.wait_of(tid)?;
        let holding = if wait.resource.kind.is_event() { None } else { wait.holdings.first() };
        let holder = holding.and_then(|holding| capture.threads.iter().find(|thread| thread.own_tid() == holding.tid));
        seen.push(tid);
        match holder {
            Some(holder) if !seen.contains(&holder.tid) => tid = holder.tid,
            _ => return Some(wait),
        }
    }
}

/// One list of indices for each hang, with the process that its report is about first.
pub fn tangles(captures: &[&Capture]) -> Vec<Vec<usize>> {
    let tree = Tree::new(captures);
    let mut tangles: Vec<BTreeSet<usize>> = Vec::new();
    for process in (0..captures.len()).filter(|&process| tree.is_stuck_itself(process)) {
        let mut tangle = tree.involved_with(process);
        let overlapping: Vec<_> = tangles.extract_if(.., |other| !other.is_disjoint(&tangle)).collect();
        tangle.extend(overlapping.into_iter().flatten());
        tangles.push(tangle);
    }
    // Where some process is stuck on a lock or in a cycle, the idle ones beside it are only waiting for it.
    let is_knot = |process: &usize| has_lock_waits(captures[*process]) || tree.is_in_cycle(*process);
    if tangles.iter().flatten().any(is_knot) {
        let matters =
            |process: &usize| is_knot(process) || captures[*process].is_recorded() || !is_blocked(captures[*process]);
        tangles.retain(|tangle| tangle.iter().any(matters));
    }
    tangles.into_iter().map(|tangle| tree.in_order(tangle)).collect()
}

/// The process of a tree that a report on all of it should be about: one on a lock or in a cycle, or else the first.
pub fn most_stuck(captures: &[&Capture]) -> usize {
    let tree = Tree::new(captures);
    (0..captures.len())
        .min_by_key(|&process| (!has_lock_waits(captures[process]), !tree.is_in_cycle(process)))
        .unwrap_or(0)
}

impl<'a> Tree<'a> {
    fn new(captures: &'a [&'a Capture]) -> Self {
        let indices: BTreeMap<Pid, usize> =
            captures.iter().zip(0..).filter_map(|(each, index)| Some((each.pid?, index))).collect();
        let links_of = |(from, capture): (usize, &&'a Capture)| {
            let wait = main_wait(capture).filter(|wait| {
                wait.details.has_lasted || wait.timeout == Timeout::Set || !wait.resource.kind.is_kernels()
            });
            let peers = wait.into_iter().flat_map(|wait| wait.peers().iter().map(move |peer| (wait, peer)));
            let links = peers.filter_map(|(wait, peer)| Some(Link { to: *indices.get(&peer.pid)?, wait, peer }));
            links.filter(|link| link.to != from).collect()
        };
        let links: Vec<Vec<Link>> = captures.iter().enumerate().map(links_of).collect();
        let reach_of = |start: usize| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
            while let Some(process) = pending.pop() {
                pending.extend(links[process].iter().map(|link| link.to).filter(|&next| reached.insert(next)));
            }
            reached
        };
        Self { captures, reach: (0..captures.len()).map(reach_of).collect(), links }
    }

    fn parent_of(&self, process: usize) -> Option<usize> {
        let parent = self.captures[process].inspection.waiting.parent?;
        self.captures.iter().position(|capture| capture.pid == Some(parent))
    }

    fn is_in_cycle(&self, process: usize) -> bool {
        self.reach[process].contains(&process)
    }

    fn is_stuck_itself(&self, process: usize) -> bool {
        let capture = self.captures[process];
        let has_children = || self.captures.iter().any(|other| other.inspection.waiting.parent == capture.pid);
        let waits_for_none = self.links[process].is_empty() && !(is_bystander(capture) && has_children());
        waits_for_none || self.is_in_cycle(process) || has_lock_waits(capture)
    }

    /// Whether a process waits for another in the way of a shell, a runner or a pipeline, which is no fault of its own.
    fn is_downstream(&self, from: usize, link: &Link) -> bool {
        let is_standard = |descriptor: i32| descriptor <= STANDARD_ERROR;
        let mut ancestors =
            std::iter::successors(self.parent_of(link.to), |&each| self.parent_of(each)).take(self.captures.len());
        match link.wait.resource.kind {
            ResourceKind::Child => true,
            ResourceKind::Descriptor if link.peer.descriptor.is_some_and(is_standard) => {
                link.wait.details.files.iter().all(|file| is_standard(file.descriptor))
                    || ancestors.any(|each| each == from)
            }
            _ => false,
        }
    }

    /// A stuck process, those that it waits for, those that wait for it through a fault of their own, and the parent that
    /// forked it.
    fn involved_with(&self, process: usize) -> BTreeSet<usize> {
        let has_fault =
            |&from: &usize| self.links[from].iter().any(|link| link.to == process && !self.is_downstream(from, link));
        let is_same_program = |&parent: &usize| self.captures[parent].program == self.captures[process].program;
        let waiters = (0..self.captures.len()).filter(has_fault);
        let parent = self.parent_of(process).filter(is_same_program);
        self.reach[process].iter().copied().chain([process]).chain(waiters).chain(parent).collect()
    }

    fn in_order(&self, tangle: BTreeSet<usize>) -> Vec<usize> {
        let mut processes: Vec<usize> = tangle.into_iter().collect();
        // A process that has a file open and only sleeps says less than the one that waits for that file.
        let is_idle =
            |process: usize| main_wait(self.captures[process]).is_none() && is_blocked(self.captures[process]);
        let waits_for_file = |process: usize| {
            self.links[process].iter().any(|link| link.wait.resource.kind != ResourceKind::Child && is_idle(link.to))
        };
        processes.sort_by_key(|&each| {
            (
                !has_lock_waits(self.captures[each]),
                !self.is_in_cycle(each),
                !waits_for_file(each),
                !self.is_stuck_itself(each),
            )
        });
        processes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use crate::model::inspection::peers::Want;

    /// The file that is waited on, if it is no exit, and the pid of the other process.
    type WaitFor = (Option<(Want, i32, i32)>, u32);

    /// Each process has its index plus one for a pid. It comes with its program, its parent, and what it waits for.
    fn of(processes: &[(&str, u32, Option<WaitFor>)]) -> Vec<Vec<usize>> {
        let capture = |(pid, &(program, parent, wait)): (u32, &(&str, u32, Option<_>))| {
            let mut sketch = Sketch::of_process(pid, &["main"]);
            if let Some((file, peer)) = wait {
                sketch.waits_for_process(file, peer);
            }
            sketch.capture.inspection.waiting.parent = Some(Pid(parent));
            Capture { program: Some(program.into()), ..sketch.capture }
        };
        let captures: Vec<Capture> = (1..).zip(processes).map(capture).collect();
        tangles(&Vec::from_iter(&captures))
    }

    #[test]
    fn a_shell_and_the_rest_of_its_pipeline_are_left_out() {
        assert_eq!(
            of(&[("sh", 0, Some((None, 3))), ("test", 1, None), ("tee", 1, Some((Some((Want::Input, 0, 1)), 2)))]),
            [[1]]
        );
    }

    #[test]
    fn a_cycle_is_one_report_without_the_shell_above_it() {
        let writes = Some((Some((Want::Room, 1, 3)), 2));
        assert_eq!(of(&[("sh", 0, Some((None, 2))), ("make", 1, Some((None, 3))), ("ls", 2, writes)]), [[1, 2]]);
    }

    #[test]
    fn a_reader_stays_with_the_stranger_that_has_inherited_its_pipe() {
        assert_eq!(of(&[("test", 0, Some((Some((Want::Input, 3, 4)), 2))), ("daemon", 0, None)]), [[0, 1]]);
    }

    #[test]
    fn hangs_that_do_not_touch_stay_apart() {
        assert_eq!(of(&[("make", 0, Some((None, 2))), ("one", 1, None), ("other", 1, None)]), [[1], [2]]);
    }
}
