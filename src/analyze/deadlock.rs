//! Cycles among threads that wait for one another's locks, or for one another's exit.

use std::collections::BTreeMap;

use super::case::Case;
use super::waits::last_event;
use crate::model::findings::{Certainty, Clue, Finding, FindingKind};
use crate::model::ids::{InnerTid, Tid};
use crate::model::inspection::history::{Awaited, Holding, LockWait};
use crate::model::timeline::Timeline;

const MAX_SIDES_TOLD: usize = 6;

pub fn find(case: &Case) -> Vec<Finding> {
    let mut waits: BTreeMap<InnerTid, &LockWait> = case
        .inspection
        .history
        .lock_waits
        .iter()
        .filter_map(|wait| Some((case.waiter(wait)?.inner_tid, wait)))
        .collect();
    // Drop the waits whose holders can all still run. A writer may wait for several readers, and only a reader that is
    // itself stuck can close a cycle.
    loop {
        let is_free = |wait: &LockWait| !wait.holdings.iter().any(|holding| waits.contains_key(&holding.tid));
        let free: Vec<InnerTid> = waits.iter().filter(|(_, wait)| is_free(wait)).map(|(&tid, _)| tid).collect();
        if free.is_empty() {
            break;
        }
        free.iter().for_each(|tid| _ = waits.remove(tid));
    }
    let side_of = |tid: InnerTid| {
        let wait = *waits.get(&tid)?;
        Some((wait, wait.holdings.iter().find(|holding| waits.contains_key(&holding.tid))?))
    };
    let edges = waits.keys().filter_map(|&tid| Some((tid, side_of(tid)?.1.tid))).collect();
    let sides_of = |cycle: Vec<InnerTid>| cycle.into_iter().map(side_of).collect::<Option<Vec<_>>>();
    cycles(edges).into_iter().filter_map(|cycle| finding(case, &sides_of(cycle)?)).collect()
}

/// A sentence on one thread's wait. It adds where that thread waits, and where the other took the lock, to `evidence`.
fn tell_side(case: &Case, wait: &LockWait, holding: &Holding, evidence: &mut Vec<Clue>) -> Option<String> {
    let waits = case.final_clue("waits", case.waiter(wait)?);
    let taken = holding.taken.as_ref().map(|call| case.clue_of("locked", call));
    let other = match holding.tid == case.waiter(wait)?.inner_tid {
        true => "that same thread".into(),
        false => case.final_clue("", case.lane_of(holding.tid)?).thread(),
    };
    let obstacle = match (wait.awaited, &taken) {
        (Awaited::Exit, _) => format!(" {other}"),
        (_, Some(taken)) => format!(", which {other} took in {}", taken.function_and_caller()),
        (_, None) => format!(", which {other} holds"),
    };
    let sentence = format!("{} in {} waits {}{obstacle}.", waits.function_and_caller(), waits.thread(), wait.aim());
    let aim = if wait.awaited == Awaited::Exit { format!("{} {other}", wait.aim()) } else { wait.aim() };
    evidence.extend([Clue { aim: Some(aim), ..waits }].into_iter().chain(taken));
    Some(sentence)
}

fn finding(case: &Case, sides: &[(&LockWait, &Holding)]) -> Option<Finding> {
    // Threads that back off after a timeout pass through such cycles by design.
    let has_timeout = sides.iter().any(|(wait, _)| wait.has_timeout);
    let is_overdue = |(wait, _): &(&LockWait, _)| case.is_overdue(case.waiter(wait).and_then(last_event));
    // Without the lock's own memory, taking a recursive mutex again looks like waiting for oneself.
    let may_be_recursive = matches!(sides, [(_, holding)] if !holding.is_confirmed);
    if (has_timeout || may_be_recursive) && !sides.iter().all(is_overdue) {
        return None;
    }
    let mut evidence = Vec::new();
    let told = sides.iter().map(|(wait, holding)| tell_side(case, wait, holding, &mut evidence));
    let mut sentences = told.collect::<Option<Vec<_>>>()?;
    if sides.len() > MAX_SIDES_TOLD {
        sentences.truncate(MAX_SIDES_TOLD);
        sentences.push(format!("The cycle has {} threads in all.", sides.len()));
    }
    sentences.extend(has_timeout.then(|| "A timeout will end one of these waits.".into()));
    let is_proven = !has_timeout && sides.iter().all(|(_, holding)| holding.is_confirmed);
    Some(Finding {
        kind: FindingKind::Deadlock,
        certainty: if is_proven { Certainty::Certain } else { Certainty::Suspect },
        title: "deadlock".into(),
        message: sentences.join(" "),
        evidence,
    })
}

/// Each cycle of mutexes that no timeout will break, as the tids of its threads in the order in which they wait.
pub fn mutex_cycles(timeline: &Timeline, lock_waits: &[LockWait]) -> Vec<Vec<Tid>> {
    let mut waits_for: BTreeMap<Tid, Tid> =
        timeline.lanes.iter().filter_map(|lane| Some((lane.tid, Tid(lane.wait.as_ref()?.mutex?.owner_tid)))).collect();
    lock_waits.iter().filter(|wait| wait.has_timeout).for_each(|wait| _ = waits_for.remove(&wait.tid));
    cycles(waits_for)
}

/// The cycles in `waits_for`, which maps each waiting thread to the thread in its way. Each starts at its lowest tid.
fn cycles<Id: Ord + Copy>(mut waits_for: BTreeMap<Id, Id>) -> Vec<Vec<Id>> {
    let mut cycles = Vec::new();
    while let Some((first, mut owner)) = waits_for.pop_first() {
        let mut path = vec![first];
        while let Some(next) = waits_for.remove(&owner) {
            path.push(std::mem::replace(&mut owner, next));
        }
        if let Some(start) = path.iter().position(|&tid| tid == owner) {
            let mut cycle = path.split_off(start);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    #[test]
    fn threads_that_only_wait_behind_a_cycle_are_not_in_it() {
        let waits = [(1, 4), (4, 3), (3, 2), (2, 4), (5, 2), (6, 6), (7, 8)];
        assert_eq!(super::cycles(waits.into()), [vec![2, 4, 3], vec![6]]);
    }
}
