//! The true callers of a throw or of a large release, from the copy of the stack that the recorder took then.

use zerocopy::IntoBytes;

use super::code::is_watcher;
use super::record::Record;
use crate::format::ring::history::StackCopy;
use crate::model::inspection::history::RecordedCall;
use crate::read::inspect::Scene;
use crate::read::inspect::earlier::Earlier;
use crate::read::inspect::machine::Flow;

/// Adds the unwound callers to the latest call on an object, if there is a copy of its stack.
pub fn add_callers(record: &Record, object: u64, call: &mut RecordedCall) {
    if let Some(copy) = record.stack_copy_of(object).filter(|copy| copy.ticks >= call.ticks) {
        call.unwound_callers = callers(record.scene, &copy, call.code_address);
    }
}

/// An address in the call instruction of each frame outside the one at `code_address`, as far as the copy reaches.
pub fn callers(scene: &Scene, copy: &StackCopy, code_address: u64) -> Vec<u64> {
    let bytes = copy.words.get(..copy.count as usize).unwrap_or_default().as_bytes();
    let stack = Earlier { start: copy.sp, bytes, memory: scene.memory };
    let frames = stack.unwind_from_call(scene, copy.pc, copy.frame_pointer).stack.frames;
    let addresses: Vec<u64> = frames.iter().map(|frame| frame.code_address()).collect();
    // A function that jumped to the watcher has no frame.
    let watcher_after_jump = || {
        scene.instructions_from(code_address).next().filter(|instruction| matches!(instruction.flow, Flow::Jump(_)))?;
        addresses.iter().rposition(|&address| scene.image.symbols_at(address).into_iter().any(is_watcher))
    };
    let last_inside = addresses.iter().position(|&address| address == code_address).or_else(watcher_after_jump);
    last_inside.map(|index| addresses[index + 1..].to_vec()).unwrap_or_default()
}
