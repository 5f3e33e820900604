//! Draws conclusions from the whole timeline, before it is narrowed to a window. It reads no file and no memory.

mod blame;
mod deadlock;

use crate::model::timeline::Timeline;

pub fn analyze(mut timeline: Timeline) -> Timeline {
    timeline.deadlocks = deadlock::find(&timeline);
    let blamed: Vec<_> = timeline.lanes.iter().map(|lane| blame::blamed_frame(&timeline, lane)).collect();
    for (lane, blamed) in timeline.lanes.iter_mut().zip(blamed) {
        lane.stack.iter_mut().for_each(|stack| stack.blamed = blamed);
    }
    timeline
}
