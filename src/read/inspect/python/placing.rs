//! Finds the place of each of Python's frames among the native ones.

use crate::model::capture::UnwoundStack;
use crate::model::facts::StackEnd;
use crate::model::interpreter::Interpreter;

/// For each frame's anchor, innermost first, the index of the native frame that it goes before. Frames that lie beyond
/// where unwinding stopped go last. The result ends early at a frame that cannot be on this stack.
pub fn places_of(anchors: impl Iterator<Item = Option<u64>>, stack: &UnwoundStack, python: &Interpreter) -> Vec<usize> {
    let frames = &stack.frames;
    // A signal's frame may reach from one stack to another, and so seem to hold everything between them.
    let holds = |index: usize, anchor: u64| {
        let extent = frames[index].stack_pointer.zip(frames[index + 1].stack_pointer);
        !frames[index].is_signal && extent.is_some_and(|(low, high)| (low..high).contains(&anchor))
    };
    let is_loop = |index: usize| python.has_code_at(frames[index].code_address());
    let (mut places, mut host) = (Vec::new(), 0);
    for anchor in anchors {
        let mut candidates = host..frames.len().saturating_sub(1);
        let found = match anchor {
            Some(anchor) => candidates.find(|&index| holds(index, anchor)),
            None => None,
        };
        match found {
            Some(index) => {
                host = index;
                // The instruction at which a thread stopped stays on top. A guessed frame may span the loop's.
                places.push(index + usize::from(frames[index].was_interrupted() || !is_loop(index)));
            }
            None if anchor.is_some() && stack.end == StackEnd::Outermost => break,
            // The list of frames is cut, so only their order is known. They are outside every frame placed so far.
            None if stack.end == StackEnd::Outermost => {
                let first = if places.is_empty() { 0 } else { host + 1 };
                let Some(index) = (first..frames.len()).find(|&index| is_loop(index)) else { break };
                places.push(places.last().map_or(index + usize::from(index == 0), |&last: &usize| last.max(index)));
            }
            None => {
                host = frames.len();
                places.push(host);
            }
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::capture::UnwoundFrame;
    use crate::model::facts::FoundBy;

    /// Each frame takes 100 bytes, from 0 up. Those marked `i` are the interpreter's.
    fn placed(kinds: &str, end: StackEnd, anchors: &[Option<u64>]) -> Vec<usize> {
        let frame = |(index, kind): (u64, char)| UnwoundFrame {
            pc: if kind == 'i' { 0x1080 } else { 0x2080 },
            stack_pointer: Some(100 * index),
            found_by: if index == 0 { FoundBy::Registers } else { FoundBy::Cfi },
            is_signal: false,
        };
        let frames = (0..).zip(kinds.chars()).map(frame).collect();
        let stack = UnwoundStack { frames, end, handled_fault: None, interpreted: Vec::new() };
        let python = Interpreter { code: std::iter::once(0x1000..0x2000).collect(), ..Interpreter::default() };
        places_of(anchors.iter().copied(), &stack, &python)
    }

    #[test]
    fn a_frame_goes_before_the_call_that_runs_it_unless_the_thread_stopped_there() {
        assert_eq!(placed("iixiii", StackEnd::Outermost, &[Some(50), Some(450), Some(450)]), [1, 4, 4]);
    }

    #[test]
    fn frames_beyond_a_broken_stack_go_last_and_those_of_another_stack_nowhere() {
        assert_eq!(placed("xii", StackEnd::BadReturnAddress(None), &[Some(150), Some(9000), None]), [1, 3, 3]);
        assert_eq!(placed("xii", StackEnd::Outermost, &[Some(150), Some(9000)]), [1]);
    }

    #[test]
    fn the_frames_of_a_cut_list_keep_their_order() {
        assert_eq!(placed("xxiixi", StackEnd::Outermost, &[None, None]), [2, 2]);
        assert_eq!(placed("xiixii", StackEnd::Outermost, &[Some(250), None]), [2, 4]);
    }
}
