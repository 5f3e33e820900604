//! Gives the timeline's stacks the values that were read for them.

use crate::model::inspection::{InterpretedValues, ThreadValues};
use crate::model::names::Names;
use crate::model::timeline::Timeline;

/// How far beyond the last frame with values the next is looked for. Values come from the innermost frames only.
const REACH: usize = 4096;

pub fn attach(timeline: &mut Timeline, threads: &[ThreadValues], names: &Names) {
    for thread in threads {
        let mut lanes = timeline.lanes.iter_mut().filter(|lane| lane.tid == thread.tid);
        let Some(stack) = lanes.find_map(|lane| lane.stack.as_mut()) else { continue };
        stack.registers.clone_from(&thread.registers);
        if !thread.interpreted.is_empty() {
            let interpreted: Vec<usize> =
                (0..stack.frames.len()).filter(|&index| stack.frames[index].pc.is_none()).collect();
            let placed = |values: &InterpretedValues| Some((*interpreted.get(values.index)?, values.variables.clone()));
            stack.variables.extend(thread.interpreted.iter().filter_map(placed));
        }
        // Recursion gives many frames one place. The values are matched to them in order.
        let mut next = 0;
        for values in &thread.frames {
            let resolved = names.addresses.get(&values.code_address);
            let place = resolved.and_then(|resolved| resolved.places.clone().nth_back(values.inlining as usize));
            if let Some(skipped) = stack.frames[next..].iter().take(REACH).position(|frame| Some(frame.place) == place)
            {
                stack.variables.insert(next + skipped, values.variables.clone());
                next += skipped + 1;
            }
        }
    }
}
