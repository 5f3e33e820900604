//! Groups the threads that are at the same place, as the workers of a pool are.

use rustc_hash::FxHashMap;

use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};

const MAX_FRAMES: usize = 64;
const MAX_BRIEF_TIDS: usize = 3;

/// A thread's lanes, and the first lanes of the later threads that are like it.
pub struct Alike<'a> {
    pub lanes: &'a [Lane],
    pub others: Vec<&'a Lane>,
}

/// Threads are alike if they are blocked under the same frames of one process, for the same thing. The order is kept.
pub fn groups<'a>(timeline: &Timeline, threads: &[&'a [Lane]]) -> Vec<Alike<'a>> {
    let (mut groups, mut indices) = (Vec::<Alike>::new(), FxHashMap::default());
    for &lanes in threads {
        let thread = &lanes[0];
        // In a crash, what each thread ran last matters more than where it is.
        let key = thread.stack.as_ref().zip(thread.wait.as_ref()).filter(|_| timeline.crashed_thread().is_none()).map(
            |(stack, wait)| {
                let places: Vec<u32> = stack.frames.iter().take(MAX_FRAMES).map(|frame| frame.place).collect();
                (places, wait.awaited.as_ref().map(|awaited| &awaited.aim))
            },
        );
        match key.map(|key| *indices.entry(key).or_insert(groups.len())).and_then(|index| groups.get_mut(index)) {
            Some(group) => group.others.push(thread),
            None => groups.push(Alike { lanes, others: Vec::new() }),
        }
    }
    groups
}

impl Alike<'_> {
    pub fn tids(&self) -> impl Iterator<Item = Tid> {
        self.lanes.iter().take(1).chain(self.others.iter().copied()).map(|lane| lane.tid)
    }

    /// Such as `13, 14, 15 and 2 more`.
    pub fn other_tids(&self, is_brief: bool) -> Option<String> {
        let most = if is_brief { MAX_BRIEF_TIDS } else { usize::MAX };
        let tids: Vec<String> = self.others.iter().take(most).map(|lane| lane.tid.to_string()).collect();
        match self.others.len() - tids.len() {
            _ if tids.is_empty() => None,
            0 => Some(tids.join(", ")),
            more => Some(format!("{} and {more} more", tids.join(", "))),
        }
    }
}
