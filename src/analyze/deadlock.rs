//! Cycles among threads that wait for one another's mutexes.

use std::collections::BTreeMap;

use crate::model::timeline::Timeline;

/// Each deadlock as the tids of its threads, in the order in which they wait for one another.
pub fn find(timeline: &Timeline) -> Vec<Vec<u32>> {
    cycles(timeline.lanes.iter().filter_map(|lane| Some((lane.tid, lane.wait.as_ref()?.mutex?.owner_tid))).collect())
}

/// `waits_for` maps each waiting thread to the owner of its mutex. Each cycle starts at its lowest tid.
fn cycles(mut waits_for: BTreeMap<u32, u32>) -> Vec<Vec<u32>> {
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
